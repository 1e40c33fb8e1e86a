//! The memory behind a plan's buffers. A home is one storage, which temporaries may use in turn.

use super::Life;
use crate::context::Queue;
use crate::graph::boundary::Boundary;
use crate::graph::ir::{Ir, Role, View};
use crate::memory::{Lease, Storage};
use crate::{Result, Tensor};
use nn_plugin_api::abi::Void;
use std::sync::Arc;

struct Home {
    role: Role,
    /// For a temporary: whether each run makes a new storage, which goes to the caller.
    is_output: bool,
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
    is_acquired: bool,
}

// SAFETY: the handles are only names, of memory that the homes' storages keep alive.
unsafe impl Send for Homes {}

impl Homes {
    /// `hosts` names for each buffer the one whose home it shares, which may be itself.
    pub fn new(ir: &Ir, lives: &[Option<Life>], hosts: Option<Vec<usize>>) -> Self {
        let host = |buffer: usize| hosts.as_ref().map_or(buffer, |hosts| hosts[buffer]);
        let used = || (0..lives.len()).filter(|&buffer| lives[buffer].is_some());
        let mut sizes = vec![0; lives.len()];
        used().for_each(|buffer| sizes[host(buffer)] = ir.bytes(buffer).max(sizes[host(buffer)]));
        let mut homes = Vec::new();
        let mut numbers = vec![0; lives.len()];
        for buffer in used().filter(|&buffer| host(buffer) == buffer) {
            numbers[buffer] = homes.len();
            let idle = Storage::unbound(&ir.backend, sizes[buffer]);
            homes.push(Home {
                role: ir.buffers[buffer].role.clone(),
                is_output: lives[buffer].as_ref().is_some_and(|life| life.is_visible),
                storage: idle.clone(),
                idle,
                start: 0,
                lease: Lease::default(),
            });
        }
        used().for_each(|buffer| numbers[buffer] = numbers[host(buffer)]);
        let handles = vec![std::ptr::null_mut(); homes.len()];
        Self { homes, numbers, handles, is_acquired: false }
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

    /// Gives every home its memory, so that a run cannot lack it halfway.
    pub fn acquire(&mut self, queue: &Queue, boundary: &Boundary) -> Result<()> {
        self.release();
        self.is_acquired = true;
        for home in &mut self.homes {
            if let Some(bound) = boundary.bound(&home.role) {
                home.storage = bound.storage.clone();
                home.start = bound.start;
            } else if let Role::Constant(storage, _) = &home.role {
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
            queue.bind(&home.storage)?;
            home.lease = home.storage.lease();
            *handle = home.storage.handle().wrapping_byte_add(home.start);
        }
        Ok(())
    }

    /// Lets go of all memory that only a run needs.
    pub fn release(&mut self) {
        if !std::mem::take(&mut self.is_acquired) {
            return;
        }
        for home in self.homes.iter_mut().rev() {
            match Arc::ptr_eq(&home.storage, &home.idle) {
                true => home.idle.unbind(),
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
