//! The one path that every call takes: request, check, lower, commands, run.
//!
//! 1. A `request` is what the caller asked.
//! 2. `check` validates it, with the operation's `rule` in `ops`. It needs no backend.
//! 3. `lower` reads the plugin's table, and turns the checked call into commands: a kernel with
//!    the copies that it needs, or a composition, or a fallback. It touches no memory.
//! 4. Each `command` goes to a sink as soon as it is known.
//! 5. The sink in `run` runs it, the one in `support` only asks the plugin about it, and the one in
//!    `keep` stores it for a graph.
//!
//! Tensors' methods and the `builder` come in through `eager`, which tries the `shortcut` first.

mod builder;
mod check;
mod command;
mod compiled;
mod eager;
mod job;
mod keep;
mod list;
mod lower;
mod packing;
mod prepared;
mod remedy;
mod request;
mod rule;
mod run;
mod shortcut;
mod support;

pub use builder::Call;
pub(crate) use check::{Batch, Step, check_each_slot, check_slots};
pub(crate) use command::{CachedOperands, Command};
pub(crate) use compiled::Compiled;
pub(crate) use eager::{is_traced, traced};
pub(crate) use job::{Job, Outputs, inconsistent};
pub(crate) use keep::{Kept, Lowered};
pub(crate) use list::List;
pub use lower::Support;
pub(crate) use lower::{Composition, Detour, Lowering, can_widen, takes, widen};
pub(crate) use packing::{Packer, Wish};
pub(crate) use prepared::Prepared;
pub(crate) use remedy::holds;
pub(crate) use request::{Arg, Request};
pub use request::{Input, Out};
pub(crate) use rule::Rule;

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
