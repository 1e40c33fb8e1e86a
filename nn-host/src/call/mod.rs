//! The one path that every call takes.
//!
//! `request` checks what the table of operations says, and the operation's rule in `ops` fills a
//! `plan`. `execute` finds the outputs and picks the way: `launch` adapts the operands to a row's
//! flags and runs its kernel; failing that, `compose` uses other kernels; failing that,
//! `fallback` uses another backend. `shortcut` skips all that where there is nothing to decide.

mod builder;
mod compiled;
mod compose;
mod copy;
mod execute;
mod fallback;
mod launch;
mod list;
mod plan;
mod remedy;
mod request;
mod shortcut;
mod split;
mod support;
mod transfer;

pub use builder::Call;
pub(crate) use compiled::Compiled;
pub(crate) use execute::Outputs;
pub(crate) use list::List;
pub(crate) use plan::{Form, Rule, dense_like, packed};
pub(crate) use remedy::holds;
pub(crate) use request::{Arg, Request};
pub use request::{Input, Out};
pub(crate) use shortcut::PlainOperands;
pub(crate) use split::Batch;
pub use support::Support;
pub(crate) use transfer::zeroed;

/// Appends an item that is made in its place. Operands, specs and tensors are some 200 bytes each,
/// and `push` would copy them through the stack.
#[inline(always)]
fn push_with<A: smallvec::Array>(list: &mut smallvec::SmallVec<A>, make: impl FnOnce() -> A::Item) {
    let len = list.len();
    if len == list.capacity() {
        list.reserve(1);
    }
    // SAFETY: there is room for one more item, and it counts only once it is written.
    unsafe {
        list.as_mut_ptr().add(len).write(make());
        list.set_len(len + 1);
    }
}
