//! Recording and replay.

mod boundaries;
mod listings;
mod packing;
mod passes;
mod patterns;
mod refusals;

use crate::mocks::*;
use nn_host::graph::{Graph, Listing, Recorder};
use nn_host::{Backend, DType, Result, Tensor};

fn cpu() -> Backend {
    nn_host::open("cpu").unwrap()
}

fn normal(backend: &Backend, shape: &[usize], seed: u64) -> Tensor {
    backend.normal(shape, 0.0, 1.0, seed).unwrap()
}

/// The operations in a listing.
fn calls(listing: Listing) -> Vec<&'static str> {
    listing.calls().map(|(name, _)| name).collect()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    let tolerance = if found.dtype().is_half() { 2e-2 } else { 2e-5 };
    let [found, expected] = [found, expected].map(|y| values(&y.cast(DType::F32).unwrap()));
    for (a, b) in found.iter().zip(&expected) {
        let is_close = a == b || (a - b).abs() <= tolerance * (1.0 + b.abs());
        assert!(is_close || (a.is_nan() && b.is_nan()), "{found:?} is not {expected:?}");
    }
}

/// Records `body` on random f32 inputs, and checks two replays on others against its own calls.
#[track_caller]
fn replayed<const N: usize, const M: usize>(
    recorder: &Recorder,
    backend: &Backend,
    shapes: [&[usize]; N],
    body: impl Fn([&Tensor; N]) -> Result<[Tensor; M]>,
) -> Graph {
    let draw =
        |run: usize| std::array::from_fn(|at| normal(backend, shapes[at], (run * N + at) as u64));
    let first: [Tensor; N] = draw(0);
    let (mut graph, _) = recorder.record(first.each_ref(), &body).unwrap();
    for run in 1..3 {
        let [own, other] = [draw(run), draw(run)];
        let found = graph.run(&own).unwrap();
        let expected = body(other.each_ref()).unwrap();
        assert_eq!(found.len(), M);
        for (found, expected) in found.iter().chain(&own).zip(expected.iter().chain(&other)) {
            assert_close(found, expected);
        }
    }
    graph
}
