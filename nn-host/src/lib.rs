//! Tensors for neural networks, on backends that are loaded as plugins.

mod backend;
mod call;
mod context;
mod counters;
pub mod discovery;
mod error;
mod ints;
mod memory;
mod ops;
mod options;
mod program;
mod table;
mod tensor;

pub use backend::Backend;
pub use call::{Call, Input, Out, Support};
pub use counters::{Counters, OpCounters};
pub use discovery::{Registry, available, names, open};
#[doc(hidden)]
pub use error::printable;
pub use error::{Error, ErrorKind, Result};
pub use ints::{Int, Ints};
pub use memory::MemoryUse;
pub use nn_plugin_api::sdk::{Accelerates, Device, Timing};
pub use nn_plugin_api::{
    Activation, DType, DeviceKind, Dims, Distribution, Element, Interpolation, MAX_RANK, Op,
    Reduction, Scalar, bf16, f16, params,
};
pub use ops::{conv_output_size, pool_output_size};
pub use options::Options;
pub use program::Pointwise;
pub use tensor::{Nested, Tensor};
