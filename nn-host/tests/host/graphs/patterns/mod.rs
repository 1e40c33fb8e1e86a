//! The passes that find patterns: what each makes of its pattern, and that it leaves near misses.

mod attention;
mod epilogue;
mod frozen_norm;
mod image_order;
mod rms_norm;
mod rope;
mod siblings;

use super::*;
use nn_host::graph::Pass;
use nn_host::params::{BatchNorm, Conv2d};
use nn_host::{Activation, Op, Support};

/// Checks the calls that a pass leaves on `cpu`, and that replays agree with the eager calls after
/// that pass alone and after all. These tensors are constants.
#[track_caller]
fn check<const N: usize, const M: usize>(
    (pass, backend, constants): (Pass, &Backend, &[&Tensor]),
    shapes: [&[usize]; N],
    expected: Expected,
    body: impl Fn([&Tensor; N]) -> Result<[Tensor; M]>,
) -> Graph {
    let recorder = Recorder::new().constants(constants.iter().copied());
    replayed(&recorder, backend, shapes, &body);
    let alone = replayed(&recorder.clone().passes([pass]), backend, shapes, &body);
    let Some(expected) = expected else {
        assert_eq!(alone.optimized().to_string(), alone.recorded().to_string());
        return alone;
    };
    let graph = replayed(&recorder.passes([pass, Pass::Dead, Pass::Fold]), backend, shapes, &body);
    assert_eq!(calls(graph.optimized()).join(" "), expected, "{}", graph.optimized());
    graph
}

/// The operations of a graph, with spaces between them.
type Expected = Option<&'static str>;

const UNCHANGED: Expected = None;

fn padded() -> Conv2d {
    Conv2d::new().padding([1, 1])
}

/// The gamma, beta, mean and variance of a batch norm.
fn statistics(backend: &Backend, channels: usize) -> [Tensor; 4] {
    let [gamma, beta, mean, spread] =
        [50, 51, 52, 53].map(|seed| normal(backend, &[channels], seed));
    [gamma, beta, mean, spread.abs().unwrap().add(0.5).unwrap()]
}

fn frozen(x: &Tensor, [gamma, beta, mean, var]: &[Tensor; 4]) -> Result<Tensor> {
    Ok(x.batch_norm(Some(gamma), Some(beta), Some([mean, var]), BatchNorm::new(false))?.0)
}

#[test]
fn a_plugin_gets_only_the_calls_that_it_has_kernels_for() {
    for backend in all() {
        let graph = replayed(&Recorder::new(), &backend, [&[3, 4], &[4, 4], &[4]], |[x, w, b]| {
            Ok([x.matmul(w)?.softmax(-1)?.matmul(w)?, x.matmul(&w.neg()?)?.add(b)?])
        });
        for op in [Op::Attention, Op::Linear] {
            let is_native = backend.supports(op, DType::F32) == Support::Native;
            assert_eq!(calls(graph.optimized()).contains(&op.name()), is_native, "{op}");
        }
    }
}
