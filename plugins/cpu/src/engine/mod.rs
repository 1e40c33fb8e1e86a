//! Elementwise work, a block at a time.
//!
//! A [`Recipe`] is a list of steps, each a vector loop over one block. Blocks are small enough that
//! all the values of a recipe stay in the first-level cache, so memory is read once and written
//! once however long the recipe is. An operand that is contiguous is used where it lies; any other
//! is gathered into a block first.

mod blocks;
mod casts;
mod copy;
mod fold;
mod halves;
mod map;
mod pairs;
mod recipe;
pub mod steps;
mod walk;

pub use blocks::copy_rows;
pub use casts::{cast, read_line, round_to_odd, write_line};
pub use copy::convert;
pub use fold::Fold;
pub use map::{Formula, map, map_on_stack};
pub use recipe::{Recipe, Value};
pub use walk::Source;

use crate::simd::Isa;

/// The bytes of a block, in the widest dtype of its recipe.
pub const BLOCK_BYTES: usize = 4096;
/// How many elements of any dtype fit in a block.
pub const BLOCK: usize = BLOCK_BYTES / 8;

/// Computes `len` elements at `to` from those at each of `from` that it takes.
///
/// # Safety
/// Each pointer that it uses leads to `len` elements of its dtype. An argument is either apart
/// from the result, or is the same memory with the same element size.
pub type Step = unsafe fn(isa: Isa, len: usize, to: *mut u8, from: [*const u8; 3]);
