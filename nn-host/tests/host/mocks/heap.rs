//! An allocator that keeps each thread's balance, so that a test can see a leak among others.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static BALANCE: Cell<isize> = const { Cell::new(0) });

/// The bytes that this thread has allocated, less those that it has freed.
pub fn heap_balance() -> isize {
    BALANCE.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work, and the counter needs no allocation.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BALANCE.set(BALANCE.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BALANCE.set(BALANCE.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
