//! The Rust side of the promise in docs/abi.md: a use of each public item of the first release.
//!
//! It passes by compiling. An addition to the API leaves it alone, and a removal or a changed
//! signature breaks it as it would break a user. Once a release is out, lines are only added here.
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
#[rustfmt::skip] mod abi;
#[rustfmt::skip] mod check;
#[rustfmt::skip] mod host;
#[rustfmt::skip] mod params;
#[rustfmt::skip] mod plugin_api;
#[rustfmt::skip] mod sdk;
#[rustfmt::skip] mod tensor;
#[rustfmt::skip] mod train;

mod outside;
