//! The books of a context's buffers. It never allocates or frees one itself.
//!
//! Sizes fall into classes an eighth of an octave apart. A request takes the latest buffer of its
//! class, or of the next few. The pool may grow to twice the peak in use, which a repeated step
//! does not reach; past that, the classes that have gone unused the longest are emptied.

use super::MemoryUse;
use crate::error::rarely;
use nn_plugin_api::abi::Void;

pub(super) const SMALLEST: usize = 256;
const STEPS: usize = 8;
/// How many larger classes a request may take from: up to half as large again.
const REACH: usize = 4;
/// What the pool may keep however little is in use.
const ALLOWANCE: usize = 64 << 20;

/// A plugin's handle or a host address, and the size in bytes.
pub(super) struct Buffer {
    pub handle: *mut Void,
    pub size: usize,
}

// SAFETY: a handle is only a name here. The context's lock guards every use of what it names.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// The smallest class whose size is at least `bytes`, and that size.
#[inline]
fn classify(bytes: usize) -> (usize, usize) {
    if bytes <= SMALLEST {
        return (0, SMALLEST);
    }
    let octave = (bytes - 1).ilog2();
    let shift = octave - STEPS.ilog2();
    let steps = ((bytes - 1) >> shift) + 1;
    let class = (octave - SMALLEST.ilog2()) as usize * STEPS + steps - STEPS;
    (class, steps.saturating_mul(1 << shift))
}

/// What to allocate for a request, so that the buffer can serve all others of its class.
pub(crate) fn class_size(bytes: usize) -> usize {
    classify(bytes).1
}

#[derive(Default)]
struct Class {
    buffers: Vec<Buffer>,
    /// The number of misses when a buffer last came back.
    used: u64,
}

#[derive(Default)]
pub(super) struct Pool {
    classes: Vec<Class>,
    /// The buffers that kernels hold as scratch.
    loans: Vec<Buffer>,
    in_use: usize,
    pooled: usize,
    peak: usize,
    misses: u64,
}

impl Pool {
    #[inline]
    pub fn reuse(&mut self, bytes: usize) -> Option<Buffer> {
        let first = classify(bytes).0;
        for class in first..first + 1 + REACH {
            let buffers = &mut self.classes.get_mut(class)?.buffers;
            if let Some(buffer) = buffers.pop_if(|buffer| buffer.size >= bytes) {
                self.pooled -= buffer.size;
                return Some(self.hand_out(buffer));
            }
        }
        None
    }

    /// The buffer with this handle and size, if it is here.
    pub fn reclaim(&mut self, handle: usize, size: usize) -> Option<Buffer> {
        let buffers = &mut self.classes.get_mut(classify(size).0)?.buffers;
        let is_it = |buffer: &Buffer| (buffer.handle.addr(), buffer.size) == (handle, size);
        let buffer = buffers.swap_remove(buffers.iter().rposition(is_it)?);
        self.pooled -= size;
        Some(self.hand_out(buffer))
    }

    /// Counts a new buffer as in use.
    pub fn adopt(&mut self, buffer: Buffer) -> Buffer {
        self.misses += 1;
        self.hand_out(buffer)
    }

    #[inline]
    fn hand_out(&mut self, buffer: Buffer) -> Buffer {
        self.in_use += buffer.size;
        self.peak = self.peak.max(self.in_use);
        buffer
    }

    #[inline]
    pub fn put_back(&mut self, buffer: Buffer) {
        let class = classify(buffer.size).0;
        if self.classes.len() <= class {
            rarely(|| self.classes.resize_with(class + 1, Class::default));
        }
        self.in_use -= buffer.size;
        self.pooled += buffer.size;
        self.classes[class].used = self.misses;
        self.classes[class].buffers.push(buffer);
    }

    pub fn lend(&mut self, buffer: Buffer) -> *mut Void {
        let handle = buffer.handle;
        self.loans.push(buffer);
        handle
    }

    /// A handle that was never lent is ignored.
    pub fn end_loan(&mut self, handle: *mut Void) {
        if let Some(at) = self.loans.iter().position(|buffer| buffer.handle == handle) {
            let buffer = self.loans.swap_remove(at);
            self.put_back(buffer);
        }
    }

    pub fn recall_loans(&mut self) {
        while let Some(buffer) = self.loans.pop() {
            self.put_back(buffer);
        }
    }

    /// Gives up the stalest buffers, until a new one of `size` keeps the total within bounds.
    pub fn make_room(&mut self, size: usize, cap: usize) -> Vec<Buffer> {
        let needed = self.in_use + size;
        let bound = self.peak.max(needed).saturating_mul(2).saturating_add(ALLOWANCE).min(cap);
        let mut stale = Vec::new();
        while needed + self.pooled > bound {
            let holding = self.classes.iter_mut().filter(|class| !class.buffers.is_empty());
            let Some(buffer) = holding.min_by_key(|class| class.used).and_then(|c| c.buffers.pop())
            else {
                break;
            };
            self.pooled -= buffer.size;
            stale.push(buffer);
        }
        stale
    }

    pub fn drain(&mut self) -> Vec<Buffer> {
        self.pooled = 0;
        self.classes.drain(..).flat_map(|class| class.buffers).collect()
    }

    pub fn usage(&self) -> MemoryUse {
        MemoryUse { in_use: self.in_use as u64, pooled: self.pooled as u64, peak: self.peak as u64 }
    }

    pub fn reset_peak(&mut self) {
        self.peak = self.in_use;
    }

    pub fn misses(&self) -> u64 {
        self.misses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_cover_their_requests_with_little_waste() {
        let mut last = 0;
        for bytes in (1..5000).chain([1 << 20, (1 << 20) + 1, 1 << 59]) {
            let (class, size) = classify(bytes);
            assert!(
                size >= bytes && size <= (bytes + bytes / STEPS).max(SMALLEST),
                "{bytes}: {size}"
            );
            assert_eq!(classify(size), (class, size));
            assert!(class >= last);
            last = class;
        }
    }
}
