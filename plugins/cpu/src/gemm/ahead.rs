//! Prefetching what a product needs next, a few cache lines at a time while its tiles are computed.
//!
//! A burst of prefetches would stall once the processor's queue of misses is full. Spread evenly,
//! they let memory and arithmetic overlap, which is what a product of few rows depends on.

use crate::simd::LINE;
use crate::threads::share;

/// Equal runs of bytes. Their addresses need not be valid.
#[derive(Clone, Copy, Default)]
pub struct Runs {
    start: usize,
    len: usize,
    step: usize,
    count: usize,
}

impl Runs {
    /// `count` runs of `len` elements, which start `step` elements apart.
    #[inline]
    pub fn new<T>(start: *const T, [count, len]: [usize; 2], step: usize) -> Self {
        let (count, len) = if step == len { (1, count * len) } else { (count, len) };
        let [len, step] = [len, step].map(|elements| elements.wrapping_mul(size_of::<T>()));
        Self { start: start.addr(), len, step, count: if len == 0 { 0 } else { count } }
    }

    /// A matrix with these strides, or nothing if it is contiguous along neither axis.
    #[inline]
    pub fn matrix<T>(start: *const T, [rows, columns]: [usize; 2], strides: [usize; 2]) -> Self {
        match strides {
            [down, 1] => Self::new(start, [rows, columns], down),
            [1, across] => Self::new(start, [columns, rows], across),
            _ => Self::default(),
        }
    }

    /// One of several nearly equal parts.
    #[inline]
    pub fn part(self, parts: usize, part: usize) -> Self {
        if parts == 1 || self.count == 0 {
            self
        } else if self.count < parts * 4 {
            let bytes = share(self.len, parts, part);
            Self { start: self.start.wrapping_add(bytes.start), len: bytes.len(), ..self }
        } else {
            let runs = share(self.count, parts, part);
            let start = self.start.wrapping_add(runs.start.wrapping_mul(self.step));
            Self { start, count: runs.len(), ..self }
        }
    }

    #[inline]
    fn lines(&self) -> usize {
        self.count * (self.start % LINE + self.len).div_ceil(LINE)
    }
}

/// Two sets of runs that are being prefetched, one after the other.
#[derive(Clone, Copy, Default)]
pub struct Ahead {
    /// A kernel works on a copy of this, which stays in registers while the rest is in memory.
    pub(super) cursor: Cursor,
    current: Runs,
    next: Runs,
}

/// What is left of one run.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    at: usize,
    end: usize,
    /// The lines of each turn, or 0 once all have been asked for.
    rate: usize,
}

impl Ahead {
    /// It will be done within this many [turns](Cursor::turn).
    #[inline]
    pub fn new([current, next]: [Runs; 2], turns: usize) -> Self {
        /// The processor could not take more lines at once.
        const MOST: usize = 16;
        let lines = current.lines() + next.lines();
        let mut ahead = Self { cursor: Cursor::default(), current, next };
        if lines > 0 {
            ahead.cursor = ahead.next_run(lines.div_ceil(turns.max(1)).min(MOST));
        }
        ahead
    }

    #[inline(always)]
    fn next_run(&mut self, rate: usize) -> Cursor {
        if self.current.count == 0 {
            self.current = self.next;
            self.next.count = 0;
        }
        let Runs { start, len, step, count } = self.current;
        self.current.start = start.wrapping_add(step);
        self.current.count = count.saturating_sub(1);
        let rate = if count == 0 { 0 } else { rate };
        Cursor { at: start / LINE * LINE, end: start.wrapping_add(len), rate }
    }
}

impl Cursor {
    #[inline(always)]
    pub fn turn(&mut self, ahead: &mut Ahead) {
        let mut left = self.rate;
        while left > 0 {
            prefetch_far(self.at);
            self.at = self.at.wrapping_add(LINE);
            left -= 1;
            if self.at >= self.end {
                rarely();
                *self = ahead.next_run(self.rate);
            }
        }
    }
}

/// Asks for a line in the second-level cache.
#[inline(always)]
fn prefetch_far(address: usize) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch(std::ptr::without_provenance(address), _MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Marks a branch as rare, so that the tile's registers go to the others.
#[cold]
#[inline]
fn rarely() {}
