//! Discovery and the `nn` program, as a user meets them.
#![cfg(unix)]

mod bench;
mod check;
mod choosing;
mod eval;
mod folder;
mod frozen;
mod idx;
mod install;
mod libraries;
mod manifests;
mod profile;
mod search;
mod train;
