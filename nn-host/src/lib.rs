//! Tensors for neural networks, on backends that are loaded as plugins.
//!
//! ```
//! let backend = nn_host::open("auto")?;
//! let x = backend.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?;
//! let y = x.matmul(&x.transpose()?)?.relu()?;
//! assert_eq!(y.to_string(), "[[ 5.0, 11.0],\n [11.0, 25.0]]");
//! # Ok::<(), nn_host::Error>(())
//! ```
//!
//! [`open`] finds a [`Backend`], which makes each [`Tensor`]. Operations are the tensor's methods.
//! A [`Call`] runs any of them into given outputs, and a [`Registry`] chooses where plugins come
//! from. The `cpu` backend is built in, so nothing has to be installed. Calls that repeat run
//! faster as a [`graph`], and a [`Profile`] shows where the time goes.
//!
//! # Design rules
//!
//! - **The host validates, once.** A wrong shape, dtype or parameter is an [`Error`] that names the
//!   cause, and leaves every tensor as it was. Bad input never panics.
//! - **Nothing is implicit.** No dtype is promoted and no tensor moves between backends unasked. A
//!   backend that is asked for by name is never replaced by another.
//! - **Every backend runs every [`Op`].** What it has no kernel for is composed from its other
//!   kernels, or else falls back to the CPU. A fallback is logged, shows in
//!   [`Backend::counters`], and is an error under [`Options::strict`]. A plugin's own operation,
//!   a [`CustomOp`], runs only there.
//! - **Clones and views share storage**, and [`Tensor::copy`] does not. Outputs may overlap inputs
//!   in any way: the result is as if the inputs were read first.
//! - **A backend is one in-order queue** that any thread can use. On a GPU a call may return before
//!   it has run, and reading waits. A failure of queued work clings to the tensors that it may have
//!   spoiled, so no reader misses it.
//! - **Memory is pooled.** A repeated step asks the device for none once it is warm. Running out is
//!   an error that the backend survives.
//! - **A plugin is trusted code**, like any shared library that a program loads.
//!
//! # Features
//!
//! Both are on by default.
//!
//! - `builtin-cpu` links the `cpu` backend in.
//! - `ndarray` converts tensors to and from the arrays of ndarray 0.17.

mod backend;
mod call;
mod context;
mod counters;
mod custom;
mod derived;
pub mod discovery;
#[doc(hidden)]
pub mod dlpack;
mod error;
mod extensions;
pub mod graph;
mod ints;
mod layouts;
mod memory;
mod ops;
mod options;
mod profile;
mod program;
mod sync;
mod table;
mod tensor;
mod watch;

pub use backend::Backend;
pub use call::{Call, Input, Out, Support};
pub use counters::{Counters, OpCounters};
pub use custom::{CustomOp, CustomParam};
pub use discovery::{Registry, available, names, open};
pub use error::{Error, ErrorKind, Result, printable};
pub use ints::{Int, Ints};
pub use memory::MemoryUse;
/// The version of ndarray that [`Backend::from_ndarray`] and [`Tensor::to_ndarray`] use.
#[cfg(feature = "ndarray")]
#[doc(no_inline)]
pub use ndarray;
pub use nn_plugin_api::sdk::{Accelerates, Device, Timing};
pub use nn_plugin_api::{
    Activation, BlockFormat, DType, DeviceKind, Dims, Distribution, Element, Interpolation,
    MAX_RANK, Op, PadMode, ParamKind, Reduction, Scalar, ScatterReduction, bf16, f16,
};
pub use ops::{conv_output_size, pool_output_size};
pub use options::Options;
pub use profile::{Profile, ProfileRow};
pub use program::Pointwise;
pub use tensor::{Nested, SharedTensor, Tensor};

/// The parameters of the operations. Each struct has a constructor for its required fields, and a
/// method that sets each other one: `Conv2d::new().stride([2, 2])`.
pub mod params {
    pub use crate::derived::{Conv1d, Conv3d, Pool1d};
    pub use nn_plugin_api::params::*;
}
