//! A use of each public item that came with 0.1.1. It passes by compiling.
#![allow(dead_code, unused_imports, reason = "naming an item is the whole check")]
#![allow(clippy::all, reason = "the lines repeat signatures, whatever their style")]

/// Checks that each type has these traits.
macro_rules! implement {
    ($($rust:ty),* => $($traits:tt)*) => {
        const _: () = {
            const fn check<T: ?Sized + $($traits)*>() {}
            $(check::<$rust>();)*
        };
    };
}

// One item to a line is easier to search than rustfmt's three or more.
#[rustfmt::skip] mod backend_cpu;
#[rustfmt::skip] mod check;
#[rustfmt::skip] mod host;
#[rustfmt::skip] mod mpi;
#[rustfmt::skip] mod plugin_api;
#[rustfmt::skip] mod train;

mod outside;
