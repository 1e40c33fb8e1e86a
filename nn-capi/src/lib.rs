//! libnn: nn-host behind `include/nn.h`, which documents every function here.
//!
//! A function's signature states what the header asks of its caller. A handle is a `Box`, a
//! borrowed one is an `Option<&T>`, and the other pointers are the types of `pointers`, which only
//! C can make. Every body runs inside `error::guard`.

mod backends;
mod by_name;
mod discovery;
mod dlpack;
mod error;
mod graphs;
mod log;
mod pointers;
mod programs;
mod request;
mod tensors;
mod typed;

use pointers::Out;
use std::ffi::c_char;

const API_MAJOR: u32 = 1;
const API_MINOR: u32 = 1;

#[unsafe(no_mangle)]
extern "C" fn nn_version(major: Out<u32>, minor: Out<u32>) -> *const c_char {
    major.offer(API_MAJOR);
    minor.offer(API_MINOR);
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
