//! Discovery and the `nn` program, as a user meets them.
#![cfg(unix)]

mod choosing;
mod folder;
mod idx;
mod install;
mod libraries;
mod manifests;
mod search;
mod train;
