//! The memory behind a plan's buffers. A home is one storage, and a moment is one kernel's turn.

use super::Life;
use crate::context::Queue;
use crate::error::error;
use crate::graph::boundary::Boundary;
use crate::graph::ir::{Ir, Role, View};
use crate::memory::{Lease, Storage};
use crate::{Error, Result, Tensor};
use nn_plugin_api::abi::Void;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// How temporaries come to use the same memory.
pub(super) enum Sharing {
    None,
    /// Each has a buffer of the pool just while it is needed, which takes the least memory.
    Pool,
    /// Each uses the home of the buffer named here, which may be itself. All homes last through a
    /// run, as a plugin that takes the calls as one list needs.
    Hosts(Vec<usize>),
}

/// The homes that are first and last needed at one moment.
#[derive(Clone, Default)]
struct Moment {
    first: SmallVec<[usize; 2]>,
    last: SmallVec<[usize; 2]>,
}

struct Home {
    role: Role,
    /// For a temporary: whether each run makes a new storage, which goes to the caller.
    is_output: bool,
    /// Whether it gets its memory at a moment of the run, and not before.
    is_late: bool,
    /// For a temporary, it has memory only during a run. Otherwise, between runs, it has the size.
    idle: Arc<Storage>,
    /// The storage during a run, and the byte of it with which the home begins.
    storage: Arc<Storage>,
    start: usize,
    /// The pool's buffer in the last run. Taking the same one again spares a GPU its bind groups.
    lease: Lease,
}

pub(super) struct Homes {
    homes: Vec<Home>,
    /// By buffer. That of a buffer that nothing uses means nothing.
    numbers: Vec<usize>,
    /// By home, during a run.
    handles: Vec<*mut Void>,
    /// Empty unless the sharing is the pool's.
    moments: Vec<Moment>,
    is_acquired: bool,
}

// SAFETY: the handles are only names, of memory that the homes' storages keep alive.
unsafe impl Send for Homes {}

impl Homes {
    /// `end` is the moment after the last kernel's.
    pub fn new(ir: &Ir, lives: &[Option<Life>], end: usize, sharing: Sharing) -> Self {
        let host = |buffer: usize| match &sharing {
            Sharing::Hosts(hosts) => hosts[buffer],
            Sharing::None | Sharing::Pool => buffer,
        };
        let mut moments =
            vec![Moment::default(); if matches!(sharing, Sharing::Pool) { end } else { 0 }];
        let used = || (0..lives.len()).filter(|&buffer| lives[buffer].is_some());
        let mut sizes = vec![0; lives.len()];
        used().for_each(|buffer| sizes[host(buffer)] = ir.bytes(buffer).max(sizes[host(buffer)]));
        let mut homes = Vec::new();
        let mut numbers = vec![0; lives.len()];
        for buffer in used().filter(|&buffer| host(buffer) == buffer) {
            numbers[buffer] = homes.len();
            let late =
                lives[buffer].filter(|life| ir.is_temporary(buffer) && life.first < moments.len());
            if let Some(life) = late {
                moments[life.first].first.push(homes.len());
                moments.get_mut(life.last).into_iter().for_each(|last| last.last.push(homes.len()));
            }
            let idle = Storage::unbound(&ir.backend, sizes[buffer]);
            homes.push(Home {
                role: ir.buffers[buffer].role.clone(),
                is_output: lives[buffer].as_ref().is_some_and(|life| life.is_visible),
                is_late: late.is_some(),
                storage: idle.clone(),
                idle,
                start: 0,
                lease: Lease::default(),
            });
        }
        used().for_each(|buffer| numbers[buffer] = numbers[host(buffer)]);
        let handles = vec![std::ptr::null_mut(); homes.len()];
        Self { homes, numbers, handles, moments, is_acquired: false }
    }

    /// A buffer's home.
    pub fn of(&self, buffer: usize) -> usize {
        self.numbers[buffer]
    }

    /// The size of a home's largest buffer.
    pub fn bytes(&self, home: usize) -> usize {
        self.homes[home].idle.bytes()
    }

    /// Whether only the plan's own steps see a home.
    pub fn is_hidden(&self, home: usize) -> bool {
        matches!(self.homes[home], Home { role: Role::Temporary, is_output: false, .. })
    }

    /// Gives each home that lasts through the run its memory.
    pub fn acquire(&mut self, queue: &Queue, boundary: &Boundary) -> Result<()> {
        self.release();
        self.is_acquired = true;
        for home in &mut self.homes {
            if let Some(bound) = boundary.bound(&home.role) {
                home.storage = bound.storage.clone();
                home.start = bound.start;
            } else if let Role::Constant(storage, _) = &home.role {
                if !queue.backend.uses_host_memory() {
                    storage.check().map_err(failed_constant)?;
                }
                home.storage = storage.clone();
            } else {
                if home.is_output {
                    home.storage = Storage::unbound(queue.backend, home.idle.bytes());
                }
                home.storage.reclaim(home.lease);
            }
        }
        // Only now, so that no home takes the buffer that another has had.
        for (home, handle) in self.homes.iter_mut().zip(&mut self.handles) {
            if home.is_late {
                continue;
            }
            queue.bind(&home.storage)?;
            home.lease = home.storage.lease();
            *handle = home.storage.handle().wrapping_byte_add(home.start);
        }
        Ok(())
    }

    /// Gives the homes that are first needed at a moment their memory, unless they have it.
    #[inline]
    pub fn enter(&mut self, queue: &Queue, moment: usize) -> Result<()> {
        for &home in self.moments.get(moment).map_or(&[][..], |moment| &moment.first) {
            queue.bind(&self.homes[home].storage)?;
            self.handles[home] = self.homes[home].storage.handle();
        }
        Ok(())
    }

    /// Returns the memory of those that are last needed at these moments.
    #[inline]
    pub fn leave(&self, moments: Range<usize>) {
        let moments = self.moments.get(moments).unwrap_or_default();
        for &home in moments.iter().flat_map(|moment| &moment.last) {
            self.homes[home].idle.unbind();
        }
    }

    /// Lets go of all memory that only a run needs.
    pub fn release(&mut self) {
        if !std::mem::take(&mut self.is_acquired) {
            return;
        }
        for home in self.homes.iter_mut().rev() {
            match Arc::ptr_eq(&home.storage, &home.idle) {
                true if home.idle.is_bound() => home.idle.unbind(),
                true => {}
                false => home.storage = home.idle.clone(),
            }
        }
    }

    /// The handle of each home during a run. In host memory it is the address at which the home
    /// begins. On a device, kept kernels get only homes that begin with their storage.
    pub fn handles(&self) -> &[*mut Void] {
        &self.handles
    }

    pub fn storage(&self, home: usize) -> &Storage {
        &self.homes[home].storage
    }

    pub fn tensor(&self, view: &View) -> Tensor {
        let home = &self.homes[self.of(view.buffer)];
        view.at(view.layout.offset() + home.start / view.dtype.size()).of(&home.storage)
    }
}

/// The failure may be that of any work which was queued beside the constant's own.
#[cold]
fn failed_constant(why: Error) -> Error {
    error!(
        Stale,
        "replay: work failed while the graph's constants were computed ({why}). Record again."
    )
}
