//! Host memory from the system. It starts as zeros, so that no byte of a tensor is ever unset.
//!
//! Large buffers are mapped directly: they go back to the system when they are freed, and can lie
//! on huge pages, which spares matrix kernels most of their TLB misses.

use std::alloc::Layout;
use std::ptr::null_mut;

const ALIGNMENT: usize = 64;
#[cfg(unix)]
const MAPPED: usize = 128 << 10;

/// `size` zero bytes, or null. `size` is not 0.
pub(super) fn allocate(size: usize) -> *mut u8 {
    #[cfg(unix)]
    if size >= MAPPED {
        return map(size);
    }
    // SAFETY: the size is not 0.
    Layout::from_size_align(size, ALIGNMENT)
        .map_or(null_mut(), |l| unsafe { std::alloc::alloc_zeroed(l) })
}

#[cfg(unix)]
fn map(size: usize) -> *mut u8 {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a new anonymous mapping touches no memory that is in use.
    let start = unsafe { libc::mmap(null_mut(), size, access, kind, -1, 0) };
    if start == libc::MAP_FAILED {
        return null_mut();
    }
    // SAFETY: this is only advice about the new mapping, and may be refused.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::madvise(start, size, libc::MADV_HUGEPAGE)
    };
    start.cast()
}

/// # Safety
/// `allocate(size)` gave `start`, and nothing uses it again.
pub(super) unsafe fn release(start: *mut u8, size: usize) {
    // SAFETY: each branch undoes the one of `allocate` for this size.
    unsafe {
        #[cfg(unix)]
        if size >= MAPPED {
            libc::munmap(start.cast(), size);
            return;
        }
        std::alloc::dealloc(start, Layout::from_size_align_unchecked(size, ALIGNMENT));
    }
}
