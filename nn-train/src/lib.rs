//! Autodiff, layers, optimizers and checkpoints on any of nn's backends.
//!
//! ```
//! use nn_host::{Activation, params::CrossEntropy};
//! use nn_train::{Init, Optimizer, Var, layers::Linear};
//!
//! struct Net {
//!     hidden: Linear,
//!     output: Linear,
//! }
//! nn_train::module!(Net: hidden, output);
//!
//! let backend = nn_host::open("cpu")?;
//! let init = Init::new(&backend, 1);
//! let net = Net {
//!     hidden: Linear::new(&init, 2, 16)?.activation(Activation::Tanh),
//!     output: Linear::new(&init, 16, 2)?,
//! };
//! let x = Var::from(backend.tensor(&[[0.0_f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])?);
//! let labels = backend.tensor(&[0, 1, 1, 0])?;
//!
//! let mut optimizer = Optimizer::adam(&net, 0.05)?;
//! for _ in 0..100 {
//!     let logits = net.output.forward(&net.hidden.forward(&x)?)?;
//!     optimizer.minimize(&logits.cross_entropy(&labels, None, CrossEntropy::new())?)?;
//! }
//! let logits = net.output.forward(&net.hidden.forward(&x)?)?;
//! assert_eq!(logits.value().argmax(1)?.to_vec::<i64>()?, [0, 1, 1, 0]);
//! # Ok::<(), nn_host::Error>(())
//! ```

// Only mapping a file needs any.
#![deny(unsafe_code)]

mod arguments;
mod auto;
mod checkpoint;
mod flow;
mod graph;
pub mod layers;
mod mode;
pub mod models;
mod module;
mod ops;
mod optimizer;
mod paths;
mod precision;
mod random;
mod recompute;
mod recording;
mod replay;
mod saved;
mod var;
mod weights;

pub use auto::{Choice, Trial, choose_among, choose_backend};
pub use checkpoint::Checkpoint;
pub use mode::{ad_enabled, no_grad};
pub use module::{Counter, Module, State};
pub use ops::Operand;
pub use optimizer::{Group, Optimizer, Schedule};
pub use random::{Init, Rng};
pub use replay::Replay;
pub use var::Var;
pub use weights::{LoadReport, Weights};

/// Makes an error from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($text:tt)*) => {
        nn_host::Error::new(nn_host::ErrorKind::$kind, format!($($text)*))
    };
}

/// Returns an error unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)*) => {
        if !bool::from($condition) {
            return Err($crate::error!($kind, $($text)*));
        }
    };
}
pub(crate) use {ensure, error};
