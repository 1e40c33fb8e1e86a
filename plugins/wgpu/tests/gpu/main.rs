//! The platform's GPU backend, linked in, against `reference`.
//!
//! Every shader that a test compiles is also translated to Metal when its [`rig::Rig`] is dropped.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod card;
mod conformance;
mod extremes;
mod features;
mod graphs;
mod large;
mod lists;
mod memory;
mod metal;
mod numbers;
mod rig;
mod runtime;
mod sampling;
mod tuner;
mod variants;
