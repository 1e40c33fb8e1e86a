//! The key-value cache.
//!
//! A graph's shapes are fixed. So a recorded step attends over the cache's whole room, with a mask
//! for the rows that are not in use, and is recorded again when the room grows.

use crate::ensure;
use crate::recording::{Watched, refuse};
use nn_host::graph::{effect, is_recording, recording_id, varying};
use nn_host::{Backend, DType, Result, Scalar, Tensor};
use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const NAME: &str = "a cache";
/// The axis of the positions in keys and values.
const POSITIONS: usize = 2;

/// The number of positions in a cache, which replays advance too.
#[derive(Default)]
pub(crate) struct Length {
    count: Arc<AtomicUsize>,
    /// The latest recording that has advanced it, and by how much.
    recorded: (Option<u64>, usize),
}

impl Length {
    /// For code whose calls do not depend on the result, or that says how they do.
    pub fn peek(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn get(&self) -> usize {
        refuse("a cache's length was read", "Do that outside the step, or in graph::varying.");
        self.peek()
    }

    pub fn truncate(&mut self, len: usize) {
        refuse("a cache was truncated", "Truncate it outside the step.");
        self.count.fetch_min(len, Relaxed);
    }

    pub fn advance(&mut self, by: usize) {
        self.recorded = (recording_id(), self.ahead() + by);
        let count = Arc::downgrade(&self.count);
        effect(move || {
            let before = count.upgrade().map(|count| count.fetch_add(by, Relaxed));
            let count = count.clone();
            move || {
                count.upgrade().zip(before).into_iter().for_each(|(c, old)| c.store(old, Relaxed))
            }
        });
    }

    /// How far the current recording has advanced it.
    fn ahead(&self) -> usize {
        if self.recorded.0.is_some() && self.recorded.0 == recording_id() {
            self.recorded.1
        } else {
            0
        }
    }

    /// States that a replay needs `added` more positions to fit in `room`.
    pub fn require_room(&self, added: usize, room: usize) {
        // A replay checks before it advances anything, while the first check, now, comes after.
        let replays_ahead = self.ahead();
        let ahead = Cell::new(0);
        Watched::new(&self.count, NAME).require(move |count| {
            ensure!(
                count.load(Relaxed) + ahead.replace(replays_ahead) + added <= room,
                Stale,
                "replay: the cache has outgrown the {room} positions of the graph. Record again."
            );
            Ok(())
        });
    }

    /// The next `added` positions as i32, which follow the length in each replay.
    pub fn next_positions(&self, backend: &Backend, added: usize) -> Result<Tensor> {
        let count = Watched::new(&self.count, NAME);
        let next = move || Ok([count.get()?.load(Relaxed).into()]);
        let first = varying(["value"], next, |[len]| backend.full((), len, DType::I32))?;
        backend.arange(0, added, 1, DType::I32)?.add(&first)
    }
}

impl fmt::Debug for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count.fmt(f)
    }
}

#[derive(Default)]
struct Stores {
    /// The keys and the values. Each is `[batch, groups, room, head width]`.
    tensors: Option<[Tensor; 2]>,
    /// The rows from here on are zeros.
    written: usize,
}

fn lock(stores: &Mutex<Stores>) -> MutexGuard<'_, Stores> {
    stores.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The keys and values that one [`SelfAttention`](super::SelfAttention) has seen. Its room doubles as
/// needed.
#[derive(Default)]
pub struct KvCache {
    stores: Arc<Mutex<Stores>>,
    len: Length,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of positions in it.
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Whether it has no positions.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets the positions from `len` on, and keeps the memory.
    pub fn truncate(&mut self, len: usize) {
        self.len.truncate(len);
    }

    /// Writes new keys and values after the others, without counting them yet. It gives all of them,
    /// and while recording the mask that they need.
    pub(super) fn stage(&mut self, new: [&Tensor; 2]) -> Result<([Tensor; 2], Option<Tensor>)> {
        let stores = self.make_room(new)?;
        if is_recording() {
            let mask = self.record_append(&stores, new)?;
            return Ok((stores, Some(mask)));
        }
        let len = self.len.peek();
        let end = len + new[0].shape()[POSITIONS];
        let mut own = lock(&self.stores);
        own.written = own.written.max(end);
        let append = |which: usize| {
            stores[which].slice_assign(new[which], POSITIONS, len, 0.0)?;
            stores[which].slice(POSITIONS, ..end)
        };
        Ok(([append(0)?, append(1)?], None))
    }

    /// Counts the positions that were staged.
    pub(super) fn commit(&mut self, added: usize) {
        self.len.advance(added);
    }

    /// Gives stores that the new keys and values fit into.
    fn make_room(&mut self, new: [&Tensor; 2]) -> Result<[Tensor; 2]> {
        let [batch, groups, added, width] = new[0].dims()?;
        let len = self.len.peek();
        let end = len + added;
        let mut own = lock(&self.stores);
        let old = own.tensors.as_ref().filter(|[keys, _]| {
            matches!(*keys.shape(), [b, g, _, w] if [b, g, w] == [batch, groups, width])
                && keys.dtype() == new[0].dtype()
                && keys.backend() == new[0].backend()
        });
        ensure!(
            old.is_some() || len == 0,
            Shape,
            "the cache holds another batch or another layer's keys. Keep a cache for each layer, and \
             begin a new batch with empty ones."
        );
        if let Some(old) = old.filter(|[keys, _]| keys.shape()[POSITIONS] >= end) {
            return Ok(old.clone());
        }
        let shape = [batch, groups, end.next_power_of_two().max(64), width];
        let grow = |which: usize| {
            let store = new[which].backend().zeros(shape, new[which].dtype())?;
            if let Some(old) = old.filter(|_| len > 0) {
                store.slice_assign(&old[which].slice(POSITIONS, ..len)?, POSITIONS, 0, 0.0)?;
            }
            Result::<Tensor>::Ok(store)
        };
        let grown = [grow(0)?, grow(1)?];
        *own = Stores { tensors: Some(grown.clone()), written: len };
        Ok(grown)
    }

    /// Appends at a position that varies, and gives which rows of the room each new position sees.
    fn record_append(&self, stores: &[Tensor; 2], new: [&Tensor; 2]) -> Result<Tensor> {
        let backend = new[0].backend();
        let added = new[0].shape()[POSITIONS];
        let room = stores[0].shape()[POSITIONS];
        self.len.require_room(added, room);
        let count = Watched::new(&self.len.count, NAME);
        let shared = Watched::new(&self.stores, NAME);
        let next = move || {
            let len = count.get()?.load(Relaxed);
            lock(&*shared.get()?).clear_from(len + added)?;
            Ok([len.into()])
        };
        varying(["start"], next, |[start]: [Scalar; 1]| {
            let start = start.to_f64() as usize;
            (0..2)
                .try_for_each(|which| stores[which].slice_assign(new[which], POSITIONS, start, 0.0))
        })?;
        let queries = self.len.next_positions(backend, added)?.unsqueeze(1)?;
        backend.arange(0, room, 1, DType::I32)?.le(&queries)
    }
}

impl Stores {
    /// Zeroes the rows from `end` on that were written and then forgotten. A mask gives them a weight
    /// of 0, which would not hide a NaN.
    fn clear_from(&mut self, end: usize) -> Result<()> {
        for store in self.tensors.iter().flatten().filter(|_| self.written > end) {
            store.slice(POSITIONS, end..self.written)?.fill_(0)?;
        }
        self.written = end;
        Ok(())
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stores = &lock(&self.stores).tensors;
        f.debug_struct("KvCache").field("stores", stores).field("len", &self.len).finish()
    }
}
