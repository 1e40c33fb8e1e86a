//! Tensors for neural networks, on backends that are loaded as plugins.

pub mod discovery;
mod error;
mod options;
mod table;

pub use discovery::{Registry, available, names};
#[doc(hidden)]
pub use error::printable;
pub use error::{Error, ErrorKind, Result};
pub use nn_plugin_api::sdk::{Accelerates, Device};
pub use nn_plugin_api::{
    Activation, DType, DeviceKind, Distribution, Element, Interpolation, MAX_RANK, Op, Reduction,
    Scalar, bf16, f16, params,
};
pub use options::Options;
