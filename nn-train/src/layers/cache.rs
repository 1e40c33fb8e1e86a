//! The key-value cache.
//!
//! A graph's shapes are fixed. So a recorded step attends over the cache's whole room, with a mask
//! for the rows that are not in use, and is recorded again when the room grows. That mask is causal,
//! so a step that adds positions in any other way is not replayed.

use crate::precision::in_dtype;
use crate::recording::{Watched, refuse};
use crate::{ensure, error};
use nn_host::graph::{effect, is_recording, recording_id, require, varying};
use nn_host::params::Attention;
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
    /// How often the tensors were replaced. A user's views can keep the old ones alive for a graph.
    generation: usize,
}

fn lock(stores: &Mutex<Stores>) -> MutexGuard<'_, Stores> {
    stores.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The keys and values that one attention layer has seen. Its room doubles as needed.
#[derive(Default)]
pub struct KvCache {
    stores: Arc<Mutex<Stores>>,
    len: Length,
    dtype: Option<DType>,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache that keeps them in this dtype, such as f16, and not in their own. Attention
    /// then rounds its queries and its result to that too.
    pub fn with_dtype(dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..Self::default() }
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

    /// The positions of the next `count` entries, as i32. They follow the length in a replay.
    pub fn next_positions(&self, backend: &Backend, count: usize) -> Result<Tensor> {
        self.len.next_positions(backend, count)
    }

    /// Its keys and its values as `[batch, groups, positions, head width]`, unless it is empty. They
    /// are views, which later calls may overwrite.
    #[doc(hidden)]
    pub fn keys_and_values(&self) -> Result<Option<[Tensor; 2]>> {
        if self.is_empty() { Ok(None) } else { self.held() }
    }

    fn held(&self) -> Result<Option<[Tensor; 2]>> {
        let part = |store: &Tensor| store.slice(POSITIONS, ..self.len.peek());
        let stores = lock(&self.stores);
        stores.tensors.as_ref().map(|[keys, values]| Ok([part(keys)?, part(values)?])).transpose()
    }

    /// Makes item i of the batch what item `items[i]` was, as a beam search does. The batch takes the
    /// length of `items`, a list of i32 or i64.
    ///
    /// # Errors
    /// An item is out of range, or memory is out. The cache is then as it was.
    pub fn reorder(&mut self, items: &Tensor) -> Result<()> {
        refuse("a cache was reordered", "Reorder it outside the step.");
        let Some(held) = self.held()?.filter(|_| self.len.peek() > 0) else { return Ok(()) };
        let [keys, values] = held.each_ref().map(|old| old.index_select(items, 0));
        let picked = [keys?, values?];
        if picked[0].shape() == held[0].shape() {
            // In place, so that graphs which use the stores stay valid.
            return held.iter().zip(&picked).try_for_each(|(held, picked)| held.copy_from(picked));
        }
        lock(&self.stores).replace(picked, self.len.peek());
        Ok(())
    }

    /// For a layer of your own: adds keys and values, and gives the [attention](Tensor::attention) of
    /// q to all that it then holds.
    ///
    /// # Errors
    /// Those of attention, or it holds another batch. The cache is then as it was.
    pub fn attend(
        &mut self,
        q: &Tensor,
        new: [&Tensor; 2],
        mask: Option<&Tensor>,
        params: Attention,
    ) -> Result<Tensor> {
        self.attend_then(q, Some(new), mask, params, Ok)
    }

    /// The same, where the new positions count only once `finish` has succeeded.
    pub(super) fn attend_then<T>(
        &mut self,
        q: &Tensor,
        new: Option<[&Tensor; 2]>,
        mask: Option<&Tensor>,
        params: Attention,
        finish: impl FnOnce(Tensor) -> Result<T>,
    ) -> Result<T> {
        let dtype = self.dtype.unwrap_or(q.dtype());
        ensure!(dtype.is_float(), DType, "a cache holds floats, not {dtype}");
        let narrow = |x: &Tensor| match x.dtype() == q.dtype() {
            true => in_dtype(x.clone(), dtype),
            false => Ok(x.clone()),
        };
        let added = new.map_or(Ok([0; 4]), |[keys, _]| keys.dims())?[POSITIONS];
        let is_plain = params.causal && mask.is_none() && q.shape().get(POSITIONS) == Some(&added);
        let ([k, v], room_mask) = match new {
            Some([keys, values]) => self.stage([&narrow(keys)?, &narrow(values)?], is_plain)?,
            None => (self.held()?.ok_or_else(|| error!(Invalid, "the cache is empty"))?, None),
        };
        self.require_same_stores();
        let params = params.causal(params.causal && room_mask.is_none());
        let mask = mask.map(narrow).transpose()?.or(room_mask);
        let (y, _) = narrow(q)?.attention(&k, &v, mask.as_ref(), params)?;
        let result = finish(in_dtype(y, q.dtype())?)?;
        self.len.advance(added);
        Ok(result)
    }

    fn require_same_stores(&self) {
        if is_recording() {
            let generation = lock(&self.stores).generation;
            Watched::new(&self.stores, NAME).require(move |stores| {
                let is_same = lock(stores).generation == generation;
                ensure!(is_same, Stale, "replay: the cache has moved. Record again.");
                Ok(())
            });
        }
    }

    /// Whether it has any positions. A replay must find as many.
    pub(super) fn is_filled(&self) -> bool {
        let len = self.len.peek();
        Watched::new(&self.len.count, NAME).require(move |count| {
            let now = count.load(Relaxed);
            ensure!(
                now == len,
                Stale,
                "replay: the cache has {now} positions, not {len}. Record again."
            );
            Ok(())
        });
        len > 0
    }

    /// Writes new keys and values after the others, without counting them yet. It gives all of them.
    /// While plain causal attention is recorded, it gives the whole room and the mask for that.
    fn stage(
        &mut self,
        new: [&Tensor; 2],
        is_plain: bool,
    ) -> Result<([Tensor; 2], Option<Tensor>)> {
        let [keys, values] = new.map(Tensor::shape);
        ensure!(
            keys == values,
            Shape,
            "a cache needs keys and values of one shape, not {keys:?} and {values:?}"
        );
        let stores = self.make_room(new)?;
        if is_plain && is_recording() {
            let mask = self.record_append(&stores, new)?;
            return Ok((stores, Some(mask)));
        }
        require(|| {
            Err(error!(Stale, "record: only plain causal attention can add to a cache in a replay"))
        });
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
        own.replace(grown.clone(), len);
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
    fn replace(&mut self, tensors: [Tensor; 2], written: usize) {
        *self = Self { tensors: Some(tensors), written, generation: self.generation + 1 };
    }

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
