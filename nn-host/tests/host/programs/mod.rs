//! The pointwise language, on every backend that this machine can run.

mod calls;
mod functions;
mod generate;
mod random;

use crate::backends::{backends, reference, tensor, values};
