//! The reference against the case files, the kit against faulty plugins, and the public API of
//! nn-host on every backend.

/// Makes three tests of each function that takes a backend: on `reference`, `cpu` and `vulkan`.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        on_every_backend!(@on reference, cpu, vulkan: { $($test),* });
    };
    (@on $($backend:ident),*: $tests:tt) => {
        $(on_every_backend!(@module $backend $tests);)*
    };
    (@module $backend:ident { $($test:ident),* }) => {
        mod $backend {$(
            #[test]
            fn $test() -> nn_host::Result<()> {
                crate::common::$backend().map_or(Ok(()), |backend| super::$test(&backend))
            }
        )*}
    };
}

mod bad_input;
mod cases;
mod common;
mod custom;
mod faults;
mod format;
mod gradients;
mod graphs;
mod lists;
mod minors;
mod packing;
mod properties;
mod sequences;
mod systems;
mod textbook;
