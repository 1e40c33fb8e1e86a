//! Any bytes are a sequence of views and calls, on which `cpu` must agree with `reference`.

#![no_main]

#[path = "../../../nn-check/tests/check/sequences/mod.rs"]
mod sequences;

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(sequences::run(data)));
