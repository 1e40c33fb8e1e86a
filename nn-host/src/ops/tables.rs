//! Rows of a table, picked by index.

use crate::call::{Batch, Command, Job, Lowering, Request, Rule, Support, can_widen, takes};
use crate::layouts::packed;
use crate::tensor::unbroadcast;
use crate::{Dims, Op, Result, Tensor};
use nn_plugin_api::operands::gather_rows::{INDICES, TABLE, out};
use nn_plugin_api::operands::scatter_add_rows::ROWS;

/// The bytes of a table from which a copy costs more than a detour.
const LARGE_TABLE: usize = 1 << 20;
/// The same for the rows that are added to one.
const LARGE_ROWS: usize = 16 << 20;

/// Checks the table and the indices, and gives the shape of the picked rows: the caller's and the
/// kernel's.
fn picked(rule: &mut Rule) -> Result<(Vec<usize>, Dims)> {
    picked_from(rule, rule.dims(TABLE, "[rows, width]")?)
}

/// The same for a table that has been checked, and stands for a matrix of this shape.
pub(super) fn picked_from(
    rule: &mut Rule,
    [rows, width]: [usize; 2],
) -> Result<(Vec<usize>, Dims)> {
    let indices = rule.indices(INDICES, rows)?;
    rule.reshape([INDICES], [indices.len()].into());
    Ok(([indices.shape(), &[width]].concat(), [indices.len(), width].into()))
}

pub(super) fn gather_rows(rule: &mut Rule) -> Result<()> {
    let (shape, seen) = picked(rule)?;
    let table = rule.tensor(TABLE)?;
    let may_be_copied = !table.is_contiguous() || rule.request.given(out::Y).is_some();
    if may_be_copied && table.bytes() > LARGE_TABLE && seen[0] < table.shape()[0] {
        rule.set_detour(sample);
    }
    rule.output_packed(&shape, Some(seen))
}

/// Picks a few rows of a large table, without the copy of it that an adapter might make.
fn sample(lowering: &Lowering, job: Job) -> Result<Support> {
    let (table, indices) = (job.input(TABLE)?, job.input(INDICES)?);
    if job.target(out::Y).is_some_and(|y| y.may_overlap(table)) {
        let (support, rows) = lowering.call(job.request.to(&[]))?;
        lowering.deliver(job, &rows)?;
        return Ok(support);
    }
    let fits = lowering.row(job).is_none_or(|row| takes(row, table.layout()));
    if fits || !lowering.table.uses_host_memory() {
        return lowering.route(job);
    }
    let rows = lowering.temporary(table.dtype(), &packed(&[indices.len(), table.shape()[1]])?);
    lowering.emit(Command::HostGather { table, indices, rows: &rows })?;
    lowering.deliver(job, &[Some(rows)])?;
    lowering.emit(Command::Composed(Op::GatherRows))?;
    Ok(Support::Composed)
}

pub(super) fn scatter_add_rows(rule: &mut Rule) -> Result<()> {
    let (shape, seen) = picked(rule)?;
    rule.expect(ROWS, &shape)?;
    rule.reshape([ROWS], seen);
    let (table, rows) = (rule.tensor(TABLE)?, rule.tensor(ROWS)?);
    // Rows of one element are no larger than their indices, and are what a detour tries those with.
    if rows.bytes() > LARGE_ROWS && seen[1] > 1 && !rows.is_contiguous() {
        if table.dtype().is_half() {
            rule.set_detour(scatter_halves);
        } else {
            rule.set_batch(Batch::leading(shape.len() - 1, &[INDICES, ROWS], &[]));
            rule.set_detour(scatter_in_pieces);
        }
    }
    rule.output_updated(TABLE, None);
    Ok(())
}

/// Each piece would round a 16-bit table. So rows that would be copied go in pieces only through
/// f32, where that takes less memory than the copy.
fn scatter_halves(lowering: &Lowering, job: Job) -> Result<Support> {
    let (table, rows) = (job.input(TABLE)?, job.input(ROWS)?);
    let fits = rows.layout().reshape(&[job.input(INDICES)?.len(), table.shape()[1]]).is_some();
    let is_smaller = 2 * (table.len() + unbroadcast(rows.layout()).len()) < rows.len();
    if fits || !is_smaller || !can_widen(lowering.table, Op::ScatterAddRows, table.dtype()) {
        return lowering.route(job);
    }
    lowering.widen_with(job, |wide| Ok(lowering.call(wide)?.0))
}

/// Tries all the indices on a column of no use first, so that a bad one leaves the table as it was.
fn scatter_in_pieces(lowering: &Lowering, job: Job) -> Result<Support> {
    let (table, indices) = (job.input(TABLE)?, job.input(INDICES)?);
    let column = lowering.temporary(table.dtype(), &packed(&[table.shape()[0], 1])?);
    let any = lowering
        .temporary(table.dtype(), &packed(&[1])?)
        .expand([indices.shape(), &[1]].concat())?;
    lowering.call(Request::new(
        Op::ScatterAddRows,
        &[(&column).into(), indices.into(), (&any).into()],
    ))?;
    lowering.route(job)
}

/// Tables. This tensor is `[rows, width]`, and indices are i32 or i64 of any shape.
impl Tensor {
    /// The rows at these indices, in the shape of the indices and then the width.
    pub fn gather_rows(&self, indices: &Tensor) -> Result<Tensor> {
        self.apply(Op::GatherRows, &[self.into(), indices.into()])
    }

    /// In place, adds each of `rows` to the row at its index. Repeated indices add up.
    pub fn scatter_add_rows(&self, indices: &Tensor, rows: &Tensor) -> Result<()> {
        self.assign(Op::ScatterAddRows, &[self.into(), indices.into(), rows.into()], None)
    }
}
