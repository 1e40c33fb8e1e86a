//! Rows of a table, by index. A table larger than one binding is served a piece at a time.

use super::copies::as_bits;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk, narrow};
use crate::shader::Access;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op};

/// The most indices that one pair of launches scatters. The cost of linking is its square.
const CHUNK: usize = 2048;

/// A part of a table that one binding holds.
struct Piece {
    first_row: usize,
    first_column: usize,
    tensor: Tensor,
}

impl Piece {
    fn all(plan: &Plan, table: &Tensor) -> Result<Vec<Self>> {
        narrow(table.shape()[0])?;
        let pieces = table.pieces(plan.limits)?.into_iter();
        Ok(pieces
            .map(|(at, tensor)| Self { first_row: at[0], first_column: at[1], tensor })
            .collect())
    }

    /// The columns of this piece, in a tensor as wide as the table.
    fn columns(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.slice(1, self.first_column, self.tensor.shape()[1])
    }

    /// The walk over each index and each of the piece's columns. Its code finds the row within
    /// the piece as `index.x - p.first_row`, and the column's address as `column`.
    fn walk(&self, op: Op, indices: &Tensor, bound: usize) -> Result<Walk> {
        let ([rows, width], [row_step, column_step]) = (self.tensor.dims()?, self.tensor.steps());
        let mut walk = Walk::new(op.name(), &[indices.shape()[0], width])?;
        walk.read_as("index", indices.placed(2, &[0])?, DType::I64)?;
        walk.position("column", &[0, column_step], 0)?.word("table_step", row_step as usize);
        walk.word("first_row", self.first_row).word("rows", rows).launch.checks_indices(op, bound);
        Ok(walk)
    }
}

pub fn gather_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    let (table, indices, y) = (as_bits(call.source(0)?), call.source(1)?, as_bits(call.target(0)?));
    for piece in Piece::all(plan, &table)? {
        let (mut walk, y) =
            (piece.walk(call.op(), &indices, table.shape()[0])?, piece.columns(&y)?);
        walk.launch.table("table", &piece.tensor, plan.limits)?;
        // A later piece keeps what the earlier ones found.
        let earlier = if piece.first_row == 0 { Tensor::bits(y.dtype, 0) } else { y };
        walk.write("y", y)?.read("earlier", earlier)?;
        let code = "y = earlier; let row = index.x - p.first_row;
            if check_index(index) && row < p.rows { y = table_get(row * p.table_step + column); }";
        walk.map(plan, code)?;
    }
    Ok(())
}

/// Floats have no atomic addition everywhere, and its order would vary. So the uses of each index
/// are linked into a chain, and the thread of the first one adds them all, in order.
pub fn scatter_add_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    let (table, indices, rows) = (call.target(0)?, call.source(1)?, call.source(2)?);
    let [count, width] = rows.dims()?;
    let row_bytes = (rows.steps::<2>()[0] as usize).max(width) * rows.dtype.size();
    let chunk = (plan.limits.binding_bytes / 2 / row_bytes.max(1)).clamp(1, CHUNK);
    // For each index, the next use of it and whether there is an earlier one.
    let links = plan.temporary(DType::I32, &[chunk.min(count), 2])?;
    let pieces = Piece::all(plan, &table)?;
    for start in (0..count).step_by(chunk) {
        let length = chunk.min(count - start);
        let (indices, links) = (indices.slice(0, start, length)?, links.slice(0, 0, length)?);
        link(plan, &indices, &links)?;
        for piece in &pieces {
            let rows = piece.columns(&rows.slice(0, start, length)?)?;
            let [row_step, column_step] = rows.steps();
            let mut walk = piece.walk(call.op(), &indices, table.shape()[0])?;
            let written = Access { written: true, ..Access::new("table".into(), table.dtype) };
            walk.launch.access(written, &piece.tensor.with_factor(1.0), plan.limits)?;
            walk.launch.table("rows", &rows, plan.limits)?.table("links", &links, plan.limits)?;
            walk.coordinate("place", 0)?.position("source", &[0, column_step], 0)?;
            walk.word("row_step", row_step as usize).word("count", length);
            let code = "let row = index.x - p.first_row;
                if check_index(index) && row < p.rows && links_get(2u * place + 1u) == 0 {
                  table_put(row * p.table_step + column, sum_of_chain(place, source));
                }";
            walk.map(plan, code)?;
        }
    }
    Ok(())
}

fn link(plan: &mut Plan, indices: &Tensor, links: &Tensor) -> Result<()> {
    let count = indices.shape()[0];
    let mut walk = Walk::new("link indices", &[count, count])?;
    walk.read_as("theirs", *indices, DType::I64)?.coordinate("there", 1)?;
    walk.read_as("mine", indices.placed(2, &[0])?, DType::I64)?.coordinate("here", 0)?;
    walk.write("next", links.slice(1, 0, 1)?)?.write("repeats", links.slice(1, 1, 1)?)?;
    let item = "let same = eq_l(mine, theirs);
        a = Acc(select(0x7fffffff, i32(there), same && there > here), i32(same && there < here));";
    let fold = Fold::new(&[DType::I32; 2], item, "a = Acc(min(a.v0, b.v0), a.v1 | b.v1);");
    fold.finish("next = a.v0; repeats = a.v1;").plan(plan, walk, &[1])
}
