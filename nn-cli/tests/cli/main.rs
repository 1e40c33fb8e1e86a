//! Discovery and the `nn` program, as a user meets them.
#![cfg(unix)]

mod bench;
mod check;
mod checkpoints;
mod choosing;
mod drivers;
mod eval;
mod folder;
#[path = "../../../tests/frozen/0.1.0/rust/mod.rs"]
mod frozen_0_1_0;
#[path = "../../../tests/frozen/0.1.1/rust/mod.rs"]
mod frozen_0_1_1;
mod graphs;
mod idx;
mod ignored;
mod install;
mod libraries;
mod manifests;
mod mpi;
mod outputs;
mod profile;
mod remedies;
mod search;
mod train;
