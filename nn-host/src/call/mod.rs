//! The one path that every call takes.
//!
//! `request` checks what the table of operations says, and the operation's rule in `ops` fills a
//! `plan`. `execute` finds the outputs and picks the way: `launch` adapts the operands to a row's
//! flags and runs its kernel; failing that, `compose` uses other kernels; failing that,
//! `fallback` uses another backend.

mod builder;
mod compiled;
mod compose;
mod execute;
mod fallback;
mod launch;
mod plan;
mod request;
mod support;
mod transfer;

pub use builder::Call;
pub(crate) use compiled::Compiled;
pub(crate) use execute::Outputs;
pub(crate) use plan::{Form, Rule, dense_like, packed};
pub(crate) use request::{Arg, Request};
pub use request::{Input, Out};
pub use support::Support;
pub(crate) use transfer::zeroed;
