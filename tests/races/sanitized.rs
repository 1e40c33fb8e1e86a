//! The tests of the host's unsafe code and of `cpu`'s thread pool, for ThreadSanitizer.

#![allow(dead_code, unused_imports, reason = "the modules have more users in their own crates")]

#[path = "../../plugins/cpu/src/threads/mod.rs"]
mod cpu_threads;

#[path = "../../nn-host/tests/host"]
mod host {
    mod adapters;
    mod builders;
    mod failures;
    mod memory;
    pub mod mocks;
    mod routes;
    mod sharing;
    mod support;
    mod tensors;
    pub mod threads;
}

use host::{mocks, threads};
