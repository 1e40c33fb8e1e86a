//! A plugin's own operations.

mod calls;
mod declarations;
mod inference;
