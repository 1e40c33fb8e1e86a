//! Operands as a kernel needs them, a region at a time.
//!
//! A kernel computes on one element type and on simple layouts, and its operands can be of any. A
//! region that already suits it is used where it lies. Any other is *staged*: converted into a
//! buffer before it is read, or out of one after it is written. Regions are bounded, so scratch
//! does not grow with an operand. There are two ways to go through them:
//!
//! - Each task stages *blocks* for itself, which stay in its cache. [`Rows`] does so for kernels
//!   that work row by row, and [`Boxes`] for those that slide a window over an image.
//! - Products and convolutions divide their work among threads in their own way. They go through
//!   [`Slab`]s one after another, and all threads stage and compute each one.

mod images;
mod operands;
mod rows;

pub use images::{Arrangement, BOX_LEN, Boxes, Image, ImageMut, Patch, PatchMut, Pieces};
pub use operands::{Input, Needs, Opened, Output, Slab};
pub use rows::{Rows, pieces};

/// How many elements of an operand a task stages at a time, unless a single row is longer.
pub const BLOCK_LEN: usize = 64 << 10;

/// Cuts memory into buffers of at least these lengths, each on cache lines of its own.
pub fn carve<T, const N: usize>(mut memory: &mut [T], lens: [usize; N]) -> [&mut [T]; N] {
    lens.map(|len| memory.split_off_mut(..carved_len(&[len])).expect("it has room for them all"))
}

/// How much memory [`carve`] needs, or the most that can be asked for.
pub fn carved_len(lens: &[usize]) -> usize {
    let rounded = lens.iter().map(|len| len.checked_next_multiple_of(32).unwrap_or(usize::MAX));
    rounded.fold(0, usize::saturating_add)
}
