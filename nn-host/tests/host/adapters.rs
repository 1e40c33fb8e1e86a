//! What the host does for a row that lacks a flag: strides, scalars, factors and aliasing.

use crate::mocks::{Plain, all, assert_fails, counting, open, values};
use nn_host::params::{BatchNorm, Sgd};
use nn_host::{DType, ErrorKind, Op, Out, Tensor};

#[test]
fn strides_broadcasts_and_scalars_are_made_real() {
    for backend in all() {
        let x = counting(&backend, [2, 3]);
        let y = x.transpose().unwrap().add(&counting(&backend, [2])).unwrap().mul(2.0).unwrap();
        assert_eq!(values(&y), [4.0, 12.0, 6.0, 14.0, 8.0, 16.0], "{backend:?}");
        assert_eq!(y.strides(), [1, 3], "an output keeps its input's stride order");
    }
}

#[test]
fn batches_broadcast_in_a_flattened_product() {
    for backend in all() {
        let (a, b) = (counting(&backend, [2, 1, 1, 2]), counting(&backend, [2, 2, 1]));
        let y = a.matmul(&b).unwrap();
        assert_eq!((y.shape(), values(&y)), (&[2, 2, 1, 1][..], vec![5.0, 11.0, 11.0, 25.0]));
    }
}

#[test]
fn a_factor_scales_the_old_contents_and_zero_never_reads_them() {
    for backend in all() {
        let x = counting(&backend, [2]);
        let y = backend.tensor(&[[f32::NAN, 7.0], [f32::NAN, 7.0]]).unwrap();
        let column = y.select(1, 0).unwrap();
        for (factor, expected) in [(0.0, [-1.0, 7.0, -2.0, 7.0]), (3.0, [-4.0, 7.0, -8.0, 7.0])] {
            backend.call(Op::Neg).input(&x).output(Out::Accumulate(&column, factor)).run().unwrap();
            assert_eq!(values(&y), expected, "{backend:?}");
        }
    }
}

/// Every pair of small views of one storage, as input and output, with and without a factor.
#[test]
fn any_overlap_reads_the_inputs_as_they_were() {
    let layouts = [[2, 1], [1, 2], [3, 1], [1, 3], [4, 2], [2, 3]];
    let views: Vec<_> = layouts.iter().flat_map(|&at| (0..3).map(move |by| (at, by))).collect();
    let places =
        |([down, along], at): ([usize; 2], usize)| [at, at + along, at + down, at + down + along];
    let sources = || views.iter().copied().chain([([0, 1], 1), ([0, 0], 2), ([1, 1], 0)]);
    for backend in all() {
        for (from, to) in sources().flat_map(|from| views.iter().map(move |&to| (from, to))) {
            for (op, sign, factor) in
                [(Op::Neg, -1.0, 0.0), (Op::Copy, 1.0, 2.0), (Op::Abs, 1.0, 0.5)]
            {
                if op == Op::Abs && backend.name() == "plain" {
                    continue; // That kernel fills a megabyte of scratch.
                }
                let storage = counting(&backend, [9]);
                let old = values(&storage);
                let mut expected = old.clone();
                for (x, y) in places(from).into_iter().zip(places(to)) {
                    expected[y] = factor * old[y] + sign * old[x];
                }
                let [x, y] =
                    [from, to].map(|(at, by)| storage.as_strided(&[2, 2], &at, by).unwrap());
                backend
                    .call(op)
                    .input(&x)
                    .output(Out::Accumulate(&y, factor.into()))
                    .run()
                    .unwrap();
                assert_eq!(values(&storage), expected, "{op} {from:?} to {to:?} on {backend:?}");
            }
        }
    }
}

#[test]
fn cat_can_write_over_its_own_parts() {
    for backend in all() {
        let x = counting(&backend, [4]);
        let parts = [x.slice(0, 2..).unwrap(), x.slice(0, ..2).unwrap()];
        backend.call(Op::Cat).inputs(&parts).param("axis", 0).output(&x).run().unwrap();
        assert_eq!(values(&x), [3.0, 4.0, 1.0, 2.0], "{backend:?}");
    }
}

#[test]
fn updates_reach_transposed_and_interleaved_operands() {
    for backend in all() {
        let both = counting(&backend, [2, 2, 2]);
        let [p, v] = [0, 1].map(|at| both.select(2, at).unwrap().transpose().unwrap());
        p.sgd_update(&counting(&backend, [2, 2]), &v, Sgd::new(2.0)).unwrap();
        assert_eq!(values(&both), [-1.0, -2.0, -3.0, -6.0, 1.0, -4.0, -1.0, -8.0], "{backend:?}");
    }
}

#[test]
fn a_parameter_can_be_its_own_gradient() {
    for backend in all() {
        let (p, v) = (counting(&backend, [2]), counting(&backend, [2]));
        p.sgd_update(&p, &v, Sgd::new(0.25)).unwrap();
        assert_eq!((values(&p), values(&v)), (vec![0.75, 1.5], vec![-0.25, -0.5]), "{backend:?}");
        assert_fails(p.sgd_update(&v, &p, Sgd::new(1.0)), ErrorKind::Invalid, "same tensor");
    }
}

#[test]
fn outputs_whose_elements_share_a_place_are_refused() {
    let x = counting(&open::<Plain>(), [16]);
    for (strides, writable) in [([0, 1], false), ([1, 1], false), ([2, 4], false), ([2, 3], true)] {
        let view = x.as_strided(&[3, 3], &strides, 0).unwrap();
        assert_eq!((view.is_writable(), view.neg_().is_ok()), (writable, writable), "{strides:?}");
    }
    assert_fails(x.reshape([4, 4]).unwrap().neg_(), ErrorKind::Invalid, "Use view or copy");
}

#[test]
fn an_output_that_the_kernel_needs_can_be_skipped() {
    for backend in all() {
        let x = counting(&backend, [2, 2]);
        let call = backend.call(Op::LayerNorm).input(&x);
        let results = call.outputs([Out::Skip, Out::New, Out::Skip]).run().unwrap();
        let [None, Some(mean), None] = &results[..] else { panic!("{results:?}") };
        assert_eq!(values(mean), [1.5, 3.5]);
    }
}

#[test]
fn the_write_count_follows_writes_through_any_view() {
    for backend in all() {
        let (x, other) = (counting(&backend, [2, 2]), counting(&backend, [2]));
        let column = x.select(1, 0).unwrap();
        let writes: [&dyn Fn() -> nn_host::Result<()>; 6] = [
            &|| x.neg_(),
            &|| column.neg_(),
            &|| column.fill_(1),
            &|| column.copy_from(&other),
            &|| column.write(&[1.0_f32, 2.0]),
            &|| x.write(&[0.0_f32; 4]),
        ];
        for (index, write) in writes.iter().enumerate() {
            let before = [x.write_count(), other.write_count()];
            x.add(&other).unwrap();
            x.add_(&counting(&backend, [3])).unwrap_err();
            assert_eq!([x.write_count(), other.write_count()], before);
            write().unwrap();
            assert!(x.write_count() > before[0], "write {index} on {backend:?}");
            assert_eq!(other.write_count(), before[1]);
        }
    }
}

#[test]
fn a_frozen_batch_norm_only_reads_its_statistics() {
    for (backend, dtype) in all().iter().flat_map(|b| [(b, DType::F32), (b, DType::F16)]) {
        let make = |data: &[f32], shape: &[usize]| {
            backend.from_slice(data, shape).unwrap().cast(dtype).unwrap()
        };
        let (x, mean) = (make(&[3.0, 8.0], &[1, 2]), make(&[1.0, 2.0], &[2]));
        let var = make(&[4.0], &[1]).expand([2]).unwrap();
        let counts = || [&mean, &var].map(Tensor::write_count);
        let before = counts();
        let frozen = BatchNorm::new(false).eps(0.0);
        let (y, ..) = x.batch_norm(None, None, Some([&mean, &var]), frozen).unwrap();
        assert_eq!((values(&y), counts()), (vec![1.0, 3.0], before), "{dtype} on {backend:?}");
        let none = x.slice(0, ..0).unwrap();
        let (_, used, rstd) = none.batch_norm(None, None, Some([&mean, &var]), frozen).unwrap();
        assert_eq!((values(&used), values(&rstd)), (vec![1.0, 2.0], vec![0.5, 0.5]));
        let batch = x.expand([2, 2]).unwrap();
        let training = batch.batch_norm(None, None, Some([&mean, &var]), BatchNorm::new(true));
        assert_fails(training, ErrorKind::Invalid, "running_var has elements that overlap");
    }
}
