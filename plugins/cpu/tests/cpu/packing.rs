//! Graphs with packed weights against the same calls without.

use crate::{bytes, instruction_sets, open, whole};
use nn_host::graph::{Graph, Pass, Recorder};
use nn_host::params::Conv2d;
use nn_host::{Activation, Backend, DType, Options, Out, Result, Tensor};

/// Each instruction set with 1, 2 and 5 threads, and a name for messages.
fn backends() -> Result<Vec<(String, Backend)>> {
    let mut all = Vec::new();
    for isa in instruction_sets()? {
        for threads in [1, 2, 5] {
            let backend = open(Options::new().set("isa", &isa).threads(threads))?;
            all.push((format!("{isa} with {threads} threads"), backend));
        }
    }
    Ok(all)
}

fn recorder(w: &Tensor) -> Recorder {
    Recorder::new().constants([w]).passes([Pass::Pack])
}

/// Whether the weight was packed. Either way, a replay has the bits of the eager call.
#[track_caller]
fn replays_exactly(
    name: &str,
    (x, w): (&Tensor, &Tensor),
    call: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<bool> {
    // Recording on other values leaves no right result in the pool.
    let (mut graph, _) = recorder(w).record([&x.zeros_like()?], |[x]| Ok([call(x)?]))?;
    let got = bytes(&graph.run([x])?[0]);
    assert!(got == bytes(&call(x)?), "{name}: {x:?} and {w:?}");
    Ok(graph.packed_calls() > 0)
}

/// The same values in row-major order, in column-major order, and with gaps along both axes.
fn layouts(w: &Tensor) -> Result<[Tensor; 3]> {
    let &[rows, columns] = w.shape() else { panic!("{w:?} is no matrix") };
    let room = w.backend().zeros([3 + rows * (2 * columns + 5)], w.dtype())?;
    let spread = room.as_strided(w.shape(), &[2 * columns + 5, 2], 3)?;
    spread.copy_from(w)?;
    Ok([w.copy()?, w.copy_in_order([1, 0])?, spread])
}

fn input_gradient(dy: &Tensor, w: &Tensor) -> Result<Tensor> {
    let dx = dy.backend().ones([dy.shape()[0], w.shape()[1]], dy.dtype())?;
    dy.linear_backward(None, Some(w), [Out::Accumulate(&dx, 0.5), Out::Skip, Out::Skip])?;
    Ok(dx)
}

#[test]
fn packed_products_have_the_bits_of_eager_ones() -> Result<()> {
    use DType::{Bf16, F16, F32, F64};
    let dtypes = [(F32, F32), (F64, F64), (F32, F16), (F32, Bf16), (F16, F16)];
    let shapes =
        [[32, 128, 200], [4, 1, 77], [7, 200, 131], [13, 900, 131], [11, 4100, 70], [103, 33, 270]];
    for (name, backend) in backends()? {
        for ([m, k, n], (dtype, weights)) in shapes.iter().flat_map(|&s| dtypes.map(|d| (s, d))) {
            let normal = |shape: &[usize], seed| backend.normal(shape, 0.0, 1.0, seed)?.cast(dtype);
            let x = normal(&[m, k], 1)?;
            let bias = normal(&[n], 2)?;
            let residual = normal(&[m, n], 3)?;
            for b in layouts(&normal(&[k, n], 4)?.cast(weights)?)? {
                let w = b.transpose()?;
                let layer =
                    |x: &Tensor| x.linear_residual(&w, Some(&bias), &residual, Activation::Gelu);
                assert!(replays_exactly(&name, (&x, &w), layer)?);
                assert!(replays_exactly(&name, (&x.copy_in_order([1, 0])?, &b), |x| x.matmul(&b))?);
                if dtype == weights {
                    assert!(replays_exactly(&name, (&x, &b), |dy| input_gradient(dy, &b))?);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_few_long_rows_have_the_same_bits_whichever_kernel_takes_them() -> Result<()> {
    for (name, backend) in backends()? {
        let normal = |shape: &[usize], seed| backend.normal(shape, 0.0, 1.0, seed);
        let w = normal(&[131, 900], 1)?.transpose()?;
        let rows = normal(&[7, 900], 2)?;
        let batches = normal(&[7, 3, 900], 3)?.permute([1, 0, 2])?;
        for (x, packs) in [(rows.copy_in_order([1, 0])?, true), (rows, false), (batches, true)] {
            assert_eq!(replays_exactly(&name, (&x, &w), |x| x.matmul(&w))?, packs, "{x:?}");
        }
        // Its 16 pixels are staged in slabs of fewer.
        let (x, w) = (normal(&[4, 256, 33, 33], 4)?, normal(&[64, 256, 1, 1], 5)?);
        let conv = Conv2d::new().stride([32, 32]);
        assert!(replays_exactly(&name, (&x, &w), |x| x.conv2d(&w, None, conv))?);
    }
    Ok(())
}

#[test]
fn batches_slabs_and_thin_halves_are_exact() -> Result<()> {
    for (name, backend) in backends()? {
        let w = whole(&backend, &[150, 90], 1)?;
        // These batches are not the rows of one matrix.
        let x = whole(&backend, &[9, 3, 150], 2)?.permute([1, 0, 2])?;
        assert!(replays_exactly(&name, (&x, &w), |x| x.matmul(&w))?);
        for (rows, dtype) in [(1, DType::F16), (2, DType::Bf16), (3, DType::F16)] {
            let x = whole(&backend, &[rows, 150], 3)?;
            for w in layouts(&w.cast(dtype)?)? {
                replays_exactly(&name, (&x, &w), |x| x.matmul(&w))?;
            }
        }
    }
    // Halves are staged in slabs, which cut the columns and then the depth.
    let backend = open(Options::new().threads(2))?;
    for [m, k, n] in [[300, 5, 7001], [300, 7001, 33]] {
        let x = whole(&backend, &[m, k], 1)?.cast(DType::F16)?;
        let w = whole(&backend, &[k, n], 2)?.cast(DType::F16)?;
        assert!(replays_exactly("slabs", (&x, &w), |x| x.matmul(&w))?);
    }
    Ok(())
}

#[test]
fn nothing_is_packed_where_that_gains_nothing() -> Result<()> {
    let backend = open(Options::new())?;
    // Thin, read in place, mostly padding, very tall, and a batch of different matrices.
    let cases: [[&[usize]; 2]; 5] = [
        [&[1, 200], &[200, 200]],
        [&[20, 200], &[200, 32]],
        [&[20, 200], &[200, 3]],
        [&[5000, 20], &[20, 100]],
        [&[2, 20, 100], &[2, 100, 100]],
    ];
    for [x, w] in cases {
        let x = whole(&backend, x, 1)?;
        let w = whole(&backend, w, 2)?;
        assert!(!replays_exactly("cpu", (&x, &w), |x| x.matmul(&w))?, "{x:?} and {w:?}");
    }
    Ok(())
}

#[test]
fn packed_convolutions_have_the_bits_of_eager_ones() -> Result<()> {
    let padded = Conv2d::new().padding([1, 1]);
    let cases = [
        // Winograd, and too few tiles for it.
        (padded, [17, 19], 3, 14),
        (padded, [70, 83], 3, 5),
        (padded.groups(3), [33, 111], 3, 6),
        (padded.groups(6), [48, 12], 3, 6),
        (padded.stride([2, 2]), [9, 75], 4, 9),
        (padded.groups(35), [35, 35], 3, 7),
        (Conv2d::new(), [130, 90], 1, 4),
    ];
    for (name, backend) in backends()? {
        for (conv, [inputs, outputs], window, side) in cases {
            for (dtype, order) in [
                (DType::F32, [0, 1, 2, 3]),
                (DType::F32, [2, 3, 1, 0]),
                (DType::F64, [0, 2, 3, 1]),
                (DType::F16, [2, 3, 1, 0]),
            ] {
                let normal =
                    |shape: &[usize], seed| backend.normal(shape, 0.0, 1.0, seed)?.cast(dtype);
                let x = normal(&[1, inputs, side, side], 1)?;
                let w = normal(&[outputs, inputs / conv.groups, window, window], 2)?;
                let w = w.copy_in_order(order)?;
                let bias = normal(&[outputs], 3)?;
                let forward =
                    |x: &Tensor| x.conv2d(&w, Some(&bias), conv.activation(Activation::Relu));
                let backward = |dy: &Tensor| {
                    let [dx, ..] = dy.conv2d_backward(Some(&x), Some(&w), conv, [Out::New; 3])?;
                    Ok(dx.expect("it was asked for"))
                };
                let dy = normal(forward(&x)?.shape(), 4)?;
                let is_packed = replays_exactly(&name, (&x, &w), forward)?;
                let is_packed_backward = replays_exactly(&name, (&dy, &w), backward)?;
                let is_in_order = dtype == DType::F32 && order == backend.device().weight_order;
                assert!(is_in_order || (is_packed && is_packed_backward), "{name}: {w:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn huge_values_on_either_side_keep_a_packed_convolution_from_winograd() -> Result<()> {
    let backend = open(Options::new())?;
    for side in 0..2 {
        let x = whole(&backend, &[1, 16, 14, 14], 1)?;
        let w = whole(&backend, &[16, 16, 3, 3], 2)?;
        [&x, &w][side].as_strided(&[], &[], 77)?.fill_(f32::INFINITY)?;
        let forward = |x: &Tensor| x.conv2d(&w, None, Conv2d::new().padding([1, 1]));
        assert!(replays_exactly("cpu", (&x, &w), forward)?);
    }
    Ok(())
}

#[test]
fn graphs_of_one_recorder_share_their_packed_weights_and_halves_stay_halves() -> Result<()> {
    let backend = open(Options::new())?;
    for dtype in [DType::F32, DType::F16] {
        let w = whole(&backend, &[256, 512], 1)?.cast(dtype)?;
        let size = (w.len() * dtype.size()) as u64;
        let before = backend.memory().in_use;
        let held = || backend.memory().in_use - before;
        let graph = |recorder: &Recorder, shape: &[usize]| -> Result<Graph> {
            Ok(recorder.record([&whole(&backend, shape, 2)?], |[x]| Ok([x.matmul(&w)?]))?.0)
        };
        let shared = recorder(&w);
        let first = graph(&shared, &[8, 256])?;
        let one = held();
        assert!((size..2 * size).contains(&one), "{one} bytes for a weight of {size}");
        let mut second = graph(&shared, &[3, 20, 256])?;
        assert_eq!((second.packed_calls(), held()), (1, one));
        let apart = graph(&recorder(&w), &[8, 256])?;
        assert!(held() >= one + size);
        drop((first, apart));
        let x = whole(&backend, &[3, 20, 256], 3)?;
        assert!(bytes(&second.run([&x])?[0]) == bytes(&x.matmul(&w)?));
        drop((second, x));
        assert_eq!(held(), 0);
    }
    Ok(())
}

#[test]
fn weights_that_leave_no_room_under_the_cap_stay_unpacked() -> Result<()> {
    const WEIGHT: u64 = 4 << 20;
    let backend = open(Options::new().threads(1).memory_cap(5 * WEIGHT + WEIGHT / 2))?;
    let weights = [(); 3].map(|()| backend.ones([1024, 1024], DType::F32).unwrap());
    let x = backend.ones([8, 1024], DType::F32)?;
    let layers = |x: &Tensor| weights.iter().try_fold(x.clone(), |x, w| x.matmul(w));
    let (mut graph, [want]) =
        Recorder::new().constants(&weights).record([&x], |[x]| Ok([layers(x)?]))?;
    assert_eq!(graph.packed_calls(), 2);
    assert!(bytes(&graph.run([&x])?[0]) == bytes(&want));
    Ok(())
}
