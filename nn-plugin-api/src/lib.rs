//! The boundary between nn and its backends.
//!
//! - [`abi`] holds the `repr(C)` types that cross it. `nn_plugin.h` is generated from them.
//! - [`Op`] is the one table that defines the operations. [`operands`] names their operands, and
//!   [`params`] holds their parameters.
//! - [`program`] is the checked form of the pointwise language.
//! - [`sdk`] lets a Rust plugin be one trait and one macro, with no `unsafe`.
//!
//! The host validates every call, so a kernel reports only what a caller could not foresee.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("nn needs a 64-bit target: shapes cross the ABI as 64-bit integers");

pub mod abi;
mod blocks;
mod choices;
mod definition;
mod dtype;
mod layout;
mod operations;
pub mod params;
pub mod program;
mod records;
mod scalar;
pub mod sdk;

pub use blocks::BlockFormat;
pub use choices::{
    Activation, Choice, DeviceKind, Distribution, Interpolation, PadMode, ParamKind, Reduction,
    ScatterReduction,
};
pub use definition::{Key, OpDef, Slot};
pub use dtype::{DType, DTypes, Element};
pub use half::{bf16, f16};
pub use layout::{Dims, Layout, MAX_RANK, Offsets};
pub use operations::{Op, operands};
pub use scalar::Scalar;
