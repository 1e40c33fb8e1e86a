//! Rows of a table, picked by index.

use crate::call::{Batch, Rule};
use crate::{Dims, Op, Result, Tensor};
use nn_plugin_api::operands::scatter_add_rows::{INDICES, ROWS, TABLE};

/// Checks the table and the indices, and gives the shape of the picked rows: the caller's and the
/// kernel's.
fn picked(rule: &mut Rule) -> Result<(Vec<usize>, Dims)> {
    let [rows, width] = rule.dims(TABLE, "[rows, width]")?;
    let indices = rule.indices(INDICES, rows)?;
    rule.reshape([INDICES], [indices.len()].into());
    Ok(([indices.shape(), &[width]].concat(), [indices.len(), width].into()))
}

pub(super) fn gather_rows(rule: &mut Rule) -> Result<()> {
    let (shape, seen) = picked(rule)?;
    rule.output_packed(&shape, Some(seen))
}

pub(super) fn scatter_add_rows(rule: &mut Rule) -> Result<()> {
    let (shape, seen) = picked(rule)?;
    rule.expect(ROWS, &shape)?;
    rule.reshape([ROWS], seen);
    rule.set_batch(Batch::leading(shape.len() - 1, &[INDICES, ROWS], &[]));
    rule.output_updated(TABLE);
    Ok(())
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
