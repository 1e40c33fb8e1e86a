//! Properties over random shapes, strides and offsets, against a model that only indexes a list.
//! The elements are small integers, so every backend must be exact.

use nn_host::params::Pad;
use nn_host::{Backend, Op, Out, PadMode, Result, ScatterReduction, Tensor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

const STORAGE: usize = 400;

/// Any view of a storage, whose elements may share places.
#[derive(Clone, Debug)]
struct View {
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

fn storage() -> Vec<f32> {
    (0..STORAGE).map(|place| (place * 37 % 101) as f32 - 50.0).collect()
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |all, &length| {
        all.iter().flat_map(|index| (0..length).map(|i| [&index[..], &[i]].concat())).collect()
    })
}

impl View {
    /// The place of an index. Axes are matched from the end, and those of length 1 broadcast.
    fn place(&self, index: &[usize]) -> usize {
        let axes = index.iter().rev().zip(self.shape.iter().zip(&self.strides).rev());
        self.offset + axes.map(|(i, (length, stride))| i % length * stride).sum::<usize>()
    }

    fn places(&self) -> Vec<usize> {
        indices(&self.shape).iter().map(|index| self.place(index)).collect()
    }

    fn overlaps_itself(&self) -> bool {
        let places = self.places();
        places.iter().collect::<std::collections::HashSet<_>>().len() < places.len()
    }

    fn of(&self, storage: &Tensor) -> Result<Tensor> {
        storage.as_strided(&self.shape, &self.strides, self.offset)
    }
}

fn shapes(least: usize) -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1 => Just(0), 15 => 1..5_usize], least..5)
}

fn views(shape: Vec<usize>) -> impl Strategy<Value = View> {
    (vec(0..30_usize, shape.len()), 0..30_usize).prop_map(move |(strides, offset)| View {
        shape: shape.clone(),
        strides,
        offset,
    })
}

/// A view that broadcasts to this shape.
fn narrower(shape: Vec<usize>) -> impl Strategy<Value = View> {
    (vec(any::<bool>(), shape.len()), 0..=shape.len()).prop_flat_map(move |(ones, dropped)| {
        let lengths = shape.iter().zip(ones).map(|(&length, one)| if one { 1 } else { length });
        views(lengths.skip(dropped).collect())
    })
}

/// Runs a property on 150 cases from a fixed seed, each with a new copy of the storage.
fn holds<S: Strategy>(
    backend: &Backend,
    strategy: S,
    property: impl Fn(S::Value, &Tensor, &[f32]) -> std::result::Result<(), TestCaseError>,
) -> Result<()> {
    let config = Config { cases: 150, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let model = storage();
    let outcome = runner.run(&strategy, |value| property(value, &backend.tensor(&model)?, &model));
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    Ok(())
}

fn a_view_reads_copies_and_reshapes_in_row_major_order(backend: &Backend) -> Result<()> {
    holds(backend, shapes(0).prop_flat_map(views), |view, storage, model| {
        let want: Vec<_> = view.places().into_iter().map(|place| model[place]).collect();
        let x = view.of(storage)?;
        let reversed: Vec<_> = view.shape.iter().rev().copied().collect();
        for same in
            [x.clone(), x.copy()?, x.contiguous()?, x.reshape(want.len())?, x.reshape(&reversed)?]
        {
            prop_assert_eq!(&same.to_vec::<f32>()?, &want);
        }
        if let Ok(flat) = x.view(&reversed) {
            prop_assert!(flat.shares_storage(&x));
            prop_assert_eq!(flat.to_vec::<f32>()?, want);
        }
        Ok(())
    })
}

fn slices_join_into_the_whole(backend: &Backend) -> Result<()> {
    let cuts = (shapes(1).prop_flat_map(views), 0..4_usize, -5..6_i64);
    holds(backend, cuts, |(view, axis, cut), storage, _| {
        let (x, axis) = (view.of(storage)?, axis % view.shape.len());
        let joined = Tensor::cat([&x.slice(axis, ..cut)?, &x.slice(axis, cut..)?], axis)?;
        prop_assert_eq!(joined.shape(), x.shape());
        prop_assert_eq!(joined.to_vec::<f32>()?, x.to_vec::<f32>()?);
        Ok(())
    })
}

/// All three are views of one storage, so they overlap in every way.
fn a_result_is_right_whatever_it_overlaps(backend: &Backend) -> Result<()> {
    let operands = shapes(0).prop_flat_map(|shape| {
        (views(shape.clone()), narrower(shape.clone()), views(shape), any::<bool>(), 0..3_u8)
    });
    holds(backend, operands, |(a, b, y, in_place, factor), storage, model| {
        let y = if in_place { a.clone() } else { y };
        let (inputs, output) = ([a.of(storage)?, b.of(storage)?], y.of(storage)?);
        let call = backend.call(Op::Sub).inputs(&inputs);
        let outcome = call.output(Out::Accumulate(&output, factor.into())).run();
        prop_assert_eq!(outcome.is_err(), y.overlaps_itself());
        let mut want = model.to_vec();
        for index in indices(&y.shape).iter().filter(|_| outcome.is_ok()) {
            let [a, b, old] = [&a, &b, &y].map(|view| model[view.place(index)]);
            want[y.place(index)] = f32::from(factor) * old + a - b;
        }
        prop_assert_eq!(storage.to_vec::<f32>()?, want);
        Ok(())
    })
}

fn reductions_group_the_right_elements(backend: &Backend) -> Result<()> {
    let cases = (shapes(1).prop_flat_map(views), 1..16_usize);
    holds(backend, cases, |(view, chosen), storage, model| {
        let x = view.of(storage)?;
        let mut axes: Vec<_> = (0..x.rank()).filter(|axis| chosen >> axis & 1 == 1).collect();
        axes.extend(axes.is_empty().then_some(0));
        let part = |inside: bool| -> Vec<usize> {
            (0..x.rank())
                .map(|a| if axes.contains(&a) == inside { view.shape[a] } else { 1 })
                .collect()
        };
        let group = |kept: &Vec<usize>| -> Vec<f32> {
            let value =
                |along: Vec<usize>| model[view.place(kept) + view.place(&along) - view.offset];
            indices(&part(true)).into_iter().map(value).collect()
        };
        let groups: Vec<_> = indices(&part(false)).iter().map(group).collect();
        let sums: Vec<f32> = groups.iter().map(|group| group.iter().sum()).collect();
        prop_assert_eq!(x.sum_keepdim(&axes)?.shape().to_vec(), part(false));
        prop_assert_eq!(x.sum(&axes)?.to_vec::<f32>()?, sums);
        if part(true).contains(&0) {
            prop_assert!(x.max(&axes).is_err());
            return Ok(());
        }
        let largest = |group: &Vec<f32>| group.iter().copied().fold(f32::MIN, f32::max);
        prop_assert_eq!(
            x.max(&axes)?.to_vec::<f32>()?,
            groups.iter().map(largest).collect::<Vec<_>>()
        );
        if let [axis] = axes[..] {
            let first = |group| {
                Some(<[f32]>::iter(Vec::as_slice(group)).position(|&x| x == largest(group))? as i64)
            };
            let firsts: Option<Vec<_>> = groups.iter().map(first).collect();
            prop_assert_eq!(Some(x.argmax(axis)?.to_vec::<i64>()?), firsts);
        }
        Ok(())
    })
}

fn matmul_takes_any_strides_and_broadcasts_batches(backend: &Backend) -> Result<()> {
    let sizes = (vec(1..4_usize, 0..3), [0..5_usize, 0..5, 0..5], any::<bool>());
    let operands = sizes.prop_flat_map(|(batch, [m, k, n], shared)| {
        let b_batch = if shared { &batch[batch.len().min(1)..] } else { &batch };
        (views([&batch[..], &[m, k]].concat()), views([b_batch, &[k, n]].concat()))
    });
    holds(backend, operands, |(a, b), storage, model| {
        let y = a.of(storage)?.matmul(&b.of(storage)?)?;
        let element = |index: Vec<usize>| {
            let (batch, [i, j]) = index.split_last_chunk().unwrap();
            let at =
                |view: &View, row, column| model[view.place(&[batch, &[row, column]].concat())];
            (0..a.shape[a.shape.len() - 1]).map(|k| at(&a, *i, k) * at(&b, k, *j)).sum::<f32>()
        };
        prop_assert_eq!(
            y.to_vec::<f32>()?,
            indices(y.shape()).into_iter().map(element).collect::<Vec<_>>()
        );
        Ok(())
    })
}

/// Any view and one of its axes.
fn views_and_axes() -> impl Strategy<Value = (View, usize)> {
    shapes(1).prop_flat_map(|shape| (views(shape.clone()), 0..shape.len()))
}

/// The view's elements along an axis, through an index.
fn lane(view: &View, model: &[f32], index: &[usize], axis: usize) -> Vec<f32> {
    let start = view.place(index) - index[axis] * view.strides[axis];
    (0..view.shape[axis]).map(|i| model[start + i * view.strides[axis]]).collect()
}

fn a_sort_is_stable_and_its_indices_lead_there_and_back(backend: &Backend) -> Result<()> {
    holds(
        backend,
        (views_and_axes(), any::<bool>()),
        |((view, axis), descending), storage, model| {
            let x = view.of(storage)?;
            let source = |index: Vec<usize>| {
                let lane = lane(&view, model, &index, axis);
                let mut order: Vec<_> = (0..lane.len()).collect();
                order.sort_by_key(|&i| if descending { -lane[i] } else { lane[i] } as i32);
                order[index[axis]] as i64
            };
            let (values, order) = x.sort(axis, descending)?;
            let want: Vec<_> = indices(&view.shape).into_iter().map(source).collect();
            prop_assert_eq!(order.to_vec::<i64>()?, want);
            prop_assert_eq!(x.gather(&order, axis)?.to_vec::<f32>()?, values.to_vec::<f32>()?);
            let restored = x.zeros_like()?;
            restored.scatter(&order, &values, axis, ScatterReduction::None)?;
            prop_assert_eq!(restored.to_vec::<f32>()?, x.to_vec::<f32>()?);
            let k = view.shape[axis].div_ceil(2);
            let first = x.topk(k, axis, descending)?.1;
            prop_assert_eq!(first.to_vec::<i64>()?, order.slice(axis, ..k)?.to_vec::<i64>()?);
            Ok(())
        },
    )
}

fn scans_flips_and_pads_follow_their_axis(backend: &Backend) -> Result<()> {
    holds(backend, views_and_axes(), |(view, axis), storage, model| {
        let x = view.of(storage)?;
        let each = |pick: fn(&[f32], usize) -> f32| -> Vec<f32> {
            let all = indices(&view.shape).into_iter();
            all.map(|index| pick(&lane(&view, model, &index, axis), index[axis])).collect()
        };
        prop_assert_eq!(x.cumsum(axis)?.to_vec::<f32>()?, each(|lane, i| lane[..=i].iter().sum()));
        prop_assert_eq!(x.flip(axis)?.to_vec::<f32>()?, each(|lane, i| lane[lane.len() - 1 - i]));
        if view.shape[axis] > 1 {
            let shifted = x.pad(Pad::new(axis as i64, 1, -1).mode(PadMode::Reflect))?;
            prop_assert_eq!(shifted.to_vec::<f32>()?, each(|lane, i| lane[i.abs_diff(1)]));
        }
        Ok(())
    })
}

on_every_backend!(
    a_view_reads_copies_and_reshapes_in_row_major_order,
    slices_join_into_the_whole,
    a_result_is_right_whatever_it_overlaps,
    reductions_group_the_right_elements,
    matmul_takes_any_strides_and_broadcasts_batches,
    a_sort_is_stable_and_its_indices_lead_there_and_back,
    scans_flips_and_pads_follow_their_axis,
);
