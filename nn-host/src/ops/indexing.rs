//! Elements and slices along an axis, picked by index.

use super::with_length;
use crate::call::{Job, Lowering, Request, Rule, Support};
use crate::error::ensure;
use crate::params::{Axis, Scatter};
use crate::{Dims, Input, Int, Op, Result, ScatterReduction, Tensor, ints};
use nn_plugin_api::DTypes;
// x and target have one position, as have the indices of all four.
use nn_plugin_api::operands::gather::{INDICES, X, out};
use nn_plugin_api::operands::scatter::{SOURCE, TARGET};

/// A tensor's shape as a kernel sees it, where rank 0 is `[1]`.
fn seen(tensor: &Tensor) -> Dims {
    if tensor.rank() == 0 { [1].into() } else { *tensor.layout().shape() }
}

/// Lets the kernel see each input with at least one axis, and checks the indices' dtype. It gives
/// the axis.
fn prepare(rule: &mut Rule, axis: i64) -> Result<usize> {
    let x = rule.tensor(X)?;
    let axis = ints::axis(axis, x.rank())?;
    rule.indices(INDICES, seen(x)[axis])?;
    for input in [X, INDICES, SOURCE] {
        if let Some(tensor) = rule.request.tensor(input) {
            rule.reshape([input], seen(tensor));
        }
    }
    Ok(axis)
}

/// Checks that the indices are no longer than an input on any axis but `free`. Where they are
/// shorter, only a corner of that input takes part.
fn expect_within(rule: &mut Rule, input: usize, free: Option<usize>) -> Result<()> {
    let (indices, tensor) = (rule.tensor(INDICES)?, rule.tensor(input)?);
    let (wanted, own) = (seen(indices), seen(tensor));
    let mut bound = (0..own.len()).filter(|&axis| Some(axis) != free);
    ensure!(
        wanted.len() == own.len() && bound.clone().all(|axis| wanted[axis] <= own[axis]),
        Shape,
        "indices is {:?} and {} is {:?}: indices must have that rank, and be no longer on any axis{}",
        indices.shape(),
        rule.request.input_name(input),
        tensor.shape(),
        free.map(|axis| format!(" but {axis}")).unwrap_or_default()
    );
    if bound.any(|axis| wanted[axis] < own[axis]) {
        rule.set_detour(in_corners);
    }
    Ok(())
}

/// Lowers a gather or a scatter on the parts of its operands that the indices cover.
fn in_corners(lowering: &Lowering, job: Job) -> Result<Support> {
    let lengths = seen(job.input(INDICES)?);
    let corner = |input: usize, free: Option<usize>| {
        let tensor = job.input(input)?;
        let mut bound = (0..tensor.rank()).filter(|&axis| Some(axis) != free);
        bound.try_fold(tensor.clone(), |part, axis| part.slice(axis, ..lengths[axis]))
    };
    let (axis, source) = match job.request.op {
        Op::Gather => (job.params::<Axis>()?.axis, None),
        _ => (job.params::<Scatter>()?.axis, Some(corner(SOURCE, None)?)),
    };
    let x = corner(X, Some(axis as usize))?;
    let inputs: [Input; 3] = [(&x).into(), job.input(INDICES)?.into(), source.as_ref().into()];
    let outputs = [if source.is_some() { (&x).into() } else { job.out(out::Y) }];
    Ok(lowering.call(Request { inputs: &inputs, outputs: &outputs, ..*job.request })?.0)
}

/// Adds the target as the output. With no indices it stays as it is.
fn update_target(rule: &mut Rule) -> Result<()> {
    rule.expect_dtype(SOURCE, rule.dtype())?;
    if rule.tensor(INDICES)?.is_empty() {
        rule.set_detour(|_, _| Ok(Support::Native));
    }
    rule.output_updated(TARGET, Some(seen(rule.tensor(TARGET)?)));
    Ok(())
}

pub(super) fn gather(rule: &mut Rule) -> Result<()> {
    let axis = prepare(rule, rule.params::<Axis>()?.axis)?;
    expect_within(rule, X, Some(axis))?;
    rule.set_params(Axis::new(axis as i64));
    let indices = rule.tensor(INDICES)?;
    rule.output_packed(indices.shape(), Some(seen(indices)))
}

pub(super) fn scatter(rule: &mut Rule) -> Result<()> {
    let Scatter { axis, reduce, .. } = rule.params()?;
    let dtype = rule.dtype();
    ensure!(
        reduce == ScatterReduction::None || DTypes::ORDERED.contains(dtype),
        DType,
        "{dtype} has no arithmetic, so reduce must be none, not {reduce}"
    );
    let axis = prepare(rule, axis)?;
    expect_within(rule, TARGET, Some(axis))?;
    expect_within(rule, SOURCE, None)?;
    rule.set_params(Scatter::new(axis as i64).reduce(reduce));
    update_target(rule)
}

/// Checks a list of indices, and gives the shape of the slices that it picks.
fn picked(rule: &mut Rule) -> Result<Dims> {
    let axis = prepare(rule, rule.params::<Axis>()?.axis)?;
    let (x, indices) = (rule.tensor(X)?, rule.tensor(INDICES)?);
    ensure!(indices.rank() <= 1, Shape, "indices must be [count], not {:?}", indices.shape());
    ensure!(
        x.rank() > 0 || indices.len() == 1,
        Shape,
        "a tensor of rank 0 takes one index, not {:?}",
        indices.shape()
    );
    rule.set_params(Axis::new(axis as i64));
    Ok(with_length(x.layout().shape(), axis, indices.len()))
}

pub(super) fn index_select(rule: &mut Rule) -> Result<()> {
    let shape = picked(rule)?;
    rule.output_packed(&shape, shape.is_empty().then(|| [1].into()))
}

pub(super) fn index_add(rule: &mut Rule) -> Result<()> {
    let shape = picked(rule)?;
    rule.expect_shape(SOURCE, &shape)?;
    update_target(rule)
}

/// Indexing along an axis. Indices are i32 or i64, and not negative.
impl Tensor {
    /// For each index, the element at that position along the axis and at the index's own position
    /// along the others. `indices` has this rank, and is no longer on those others.
    ///
    /// ```
    /// let backend = nn_host::open("cpu")?;
    /// let x = backend.tensor(&[[1, 2, 3], [4, 5, 6]])?;
    /// let picked = x.gather(&backend.tensor(&[[2], [0]])?, 1)?;
    /// assert_eq!(picked.to_vec::<i32>()?, [3, 4]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn gather(&self, indices: &Tensor, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Gather, &[self.into(), indices.into()], Axis::new(axis.as_i64()))
    }

    /// In place, brings each element of `source` to the place that [`gather`](Self::gather) would
    /// read for its index. Without a reduction, the last one in row-major order wins.
    pub fn scatter(
        &self,
        indices: &Tensor,
        source: &Tensor,
        axis: impl Int,
        reduce: ScatterReduction,
    ) -> Result<()> {
        let params = Scatter::new(axis.as_i64()).reduce(reduce).into();
        self.assign(Op::Scatter, &[self.into(), indices.into(), source.into()], Some(&params))
    }

    /// The slices at a list of positions along an axis.
    pub fn index_select(&self, indices: &Tensor, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::IndexSelect, &[self.into(), indices.into()], Axis::new(axis.as_i64()))
    }

    /// In place, adds each slice of `source` to the one at its index. Repeated indices add up.
    pub fn index_add(&self, indices: &Tensor, source: &Tensor, axis: impl Int) -> Result<()> {
        let params = Axis::new(axis.as_i64()).into();
        self.assign(Op::IndexAdd, &[self.into(), indices.into(), source.into()], Some(&params))
    }
}
