//! Elements and slices along an axis, picked by index.

use super::compose::doublings;
use super::{around, with_length};
use crate::call::{Job, Lowering, Request, Rule, Support, inconsistent};
use crate::error::ensure;
use crate::params::{Axis, Scatter, Sort};
use crate::{DType, Dims, Input, Int, Op, Out, Result, ScatterReduction, Tensor, ints};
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

/// The view of a tensor in which an axis comes first.
fn axis_first(tensor: &Tensor, axis: i64) -> Result<Tensor> {
    if tensor.rank() == 0 { tensor.view(1) } else { tensor.swap_axes(0, axis) }
}

/// A tensor as a table, with a row for each position of its first axis.
fn table(lowering: &Lowering, tensor: &Tensor) -> Result<Tensor> {
    let shape = around(tensor.shape(), 0);
    lowering.reshape(tensor, &shape[1..])
}

/// A tensor's elements as a table of width 1.
fn column(lowering: &Lowering, tensor: &Tensor) -> Result<Tensor> {
    lowering.reshape(tensor, &[tensor.len(), 1])
}

/// The column of the elements of a column at a column of positions.
fn take(lowering: &Lowering, from: &Tensor, positions: &Tensor) -> Result<Tensor> {
    lowering.binary(Op::GatherRows, from, &positions.squeeze(1)?)
}

/// Adds rows to `table`, which holds the elements of `target` as a view or as a copy.
fn add_rows(
    lowering: &Lowering,
    target: &Tensor,
    [table, indices, rows]: [&Tensor; 3],
) -> Result<()> {
    lowering.call(Request::new(Op::ScatterAddRows, &[table, indices, rows].map(Input::from)))?;
    match table.shares_storage(target) {
        true => Ok(()),
        false => lowering.copy(&table.view(target.shape())?, target, 0.0),
    }
}

pub(super) fn index_select_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    let axis = job.params::<Axis>()?.axis;
    let x = table(lowering, &axis_first(job.input(X)?, axis)?)?;
    let rows = lowering.binary(Op::GatherRows, &x, job.input(INDICES)?)?;
    let y = job.target(out::Y).ok_or_else(inconsistent)?;
    let rows = rows.view(axis_first(y, axis)?.shape())?;
    lowering.deliver(job, &[Some(rows.swap_axes(0, axis)?)])
}

pub(super) fn index_add_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    let axis = job.params::<Axis>()?.axis;
    let target = axis_first(job.input(TARGET)?, axis)?;
    let rows = table(lowering, &axis_first(job.input(SOURCE)?, axis)?)?;
    let indices = job.input(INDICES)?.view(-1)?;
    add_rows(lowering, &target, [&table(lowering, &target)?, &indices, &rows])
}

pub(super) fn index_add_by_scatter(lowering: &Lowering, job: Job) -> Result<()> {
    let axis = job.params::<Axis>()?.axis;
    let source = job.input(SOURCE)?;
    let indices = job.input(INDICES)?;
    let along = with_length(&source.layout().shape().map(|_| 1), axis as usize, indices.len());
    let indices = indices.view(along)?.expand(source.shape())?;
    let params = Scatter::new(axis).reduce(ScatterReduction::Add);
    lowering.with(Op::Scatter, &[job.input(TARGET)?, &indices, source], params).map(drop)
}

/// The column of the row-major numbers of the elements of x that a gather or a scatter reaches.
fn places(lowering: &Lowering, job: Job, axis: i64) -> Result<Tensor> {
    let shape = around(job.input(X)?.shape(), axis as usize);
    let [outer, len, inner] = [shape[0], shape[1], shape[2]];
    // Looking an index up, where a product would do, is what finds one that is out of range.
    let offsets = lowering.steps(0, len, inner as i64)?.unsqueeze(1)?;
    let indices = column(lowering, job.input(INDICES)?)?;
    let along = take(lowering, &offsets, &indices)?.view([outer as i64, -1, inner as i64])?;
    let starts = lowering.steps(0, outer, (len * inner) as i64)?.view([outer, 1, 1])?;
    let starts = lowering.binary(Op::Add, &starts, &lowering.steps(0, inner, 1)?)?;
    column(lowering, &lowering.binary(Op::Add, &along, &starts)?)
}

pub(super) fn gather_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    let places = places(lowering, job, job.params::<Axis>()?.axis)?;
    let y = take(lowering, &column(lowering, job.input(X)?)?, &places)?;
    lowering.deliver(job, &[Some(y)])
}

/// Unless the plugin can add rows, this sorts the writers by place. Each element of the target
/// then searches for its last writer, into which the others have been folded.
pub(super) fn scatter_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    let Scatter { axis, reduce, .. } = job.params()?;
    let target = job.input(TARGET)?;
    let places = places(lowering, job, axis)?;
    let old = column(lowering, target)?;
    let source = column(lowering, job.input(SOURCE)?)?;
    let fold = match reduce {
        ScatterReduction::Add if lowering.table.row(Op::ScatterAddRows, old.dtype()).is_some() => {
            return add_rows(lowering, target, [&old, &places.squeeze(1)?, &source]);
        }
        ScatterReduction::Add => Some(Op::Add),
        ScatterReduction::Max => Some(Op::Maximum),
        ScatterReduction::Min => Some(Op::Minimum),
        _ => None,
    };
    let by_place = Sort::new(0).into();
    let (_, sorted) = lowering.call(Request::new(Op::Sort, &[(&places).into()]).with(&by_place))?;
    let [Some(places), Some(order)] = &sorted[..] else { return Err(inconsistent()) };
    let writers = take(lowering, &source, order)?;
    let (last, is_written) = last_writers(lowering, places, target.len())?;
    let new = match fold {
        Some(op) => {
            fold_runs(lowering, op, places, &writers)?;
            lowering.binary(op, &old, &take(lowering, &writers, &last)?)?
        }
        None => take(lowering, &writers, &last)?,
    };
    // `where` takes only ordered dtypes.
    let choice = "y0 = x0 ? index + w0 : index;";
    let choice = target.backend().pointwise(choice).input(&is_written).weight(target.len());
    let [choice] = choice.output_as(DType::I64).lowered(lowering)?;
    let result = take(lowering, &lowering.cat(&[&old, &new], 0)?, &choice)?;
    lowering.deliver(job, &[Some(result)])
}

/// For each of `count` places, by bisection: the last position in the sorted column `places` that
/// holds no later one, and whether that holds this very one.
fn last_writers(lowering: &Lowering, places: &Tensor, count: usize) -> Result<(Tensor, Tensor)> {
    let program = |text| places.backend().pointwise(text);
    let mut last = lowering.full([count, 1], 0.into(), DType::I64)?;
    for step in doublings(places.len()).rev() {
        let next = program("y0 = min(x0 + w0, w1);").input(&last).weights([step, places.len() - 1]);
        let [next] = next.lowered(lowering)?;
        let found = take(lowering, places, &next)?;
        let further = program("y0 = x2 <= index ? x1 : x0;").inputs([&last, &next, &found]);
        [last] = further.lowered(lowering)?;
    }
    let found = take(lowering, places, &last)?;
    let is_written = program("y0 = x0 == index;").input(&found).output_as(DType::Bool);
    let [is_written] = is_written.lowered(lowering)?;
    Ok((last, is_written))
}

/// Folds into each of `values` those before it that have the same place.
fn fold_runs(lowering: &Lowering, op: Op, places: &Tensor, values: &Tensor) -> Result<()> {
    for distance in doublings(places.len()) {
        let shifted = |column: &Tensor| -> Result<[Tensor; 2]> {
            Ok([column.slice(0, ..column.len() - distance)?, column.slice(0, distance..)?])
        };
        let [earlier, later] = shifted(values)?;
        let [from, to] = shifted(places)?;
        let is_same = lowering.binary(Op::Eq, &from, &to)?;
        let folded = lowering.binary(op, &earlier, &later)?;
        lowering.apply(
            Op::Where,
            &[&is_same, &folded, &later].map(Input::from),
            Out::Into(&later),
        )?;
    }
    Ok(())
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
