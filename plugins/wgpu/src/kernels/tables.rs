//! Rows of a table, by index. A table larger than one binding is served a piece at a time.

use super::copies::{as_bits, copy};
use crate::plan::{Fold, Operands, Plan, Tensor, Walk, narrow};
use crate::shader::Access;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, operands};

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
        let [rows, width] = self.tensor.dims()?;
        let [row_step, column_step] = self.tensor.steps();
        let mut walk = Walk::new(op.name(), &[indices.shape()[0], width])?;
        walk.read_as("index", indices.placed(2, &[0])?, DType::I64)?;
        walk.position("column", &[0, column_step], 0)?.word("table_step", row_step as usize);
        walk.word("first_row", self.first_row).word("rows", rows).launch.checks_indices(op, bound);
        Ok(walk)
    }
}

pub fn gather_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::gather_rows::{INDICES, TABLE, out};
    let table = as_bits(call.source(TABLE)?);
    let indices = call.source(INDICES)?;
    let y = as_bits(call.target(out::Y)?);
    for piece in Piece::all(plan, &table)? {
        let mut walk = piece.walk(call.op(), &indices, table.shape()[0])?;
        let y = piece.columns(&y)?;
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

pub fn scatter_add_rows(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::scatter_add_rows::{INDICES, ROWS, out};
    let table = call.target(out::TABLE)?;
    let indices = call.source(INDICES)?;
    let rows = call.source(ROWS)?;
    let [count, width] = rows.dims()?;
    if !table.dtype.is_half() || count <= chunk_length(plan, &rows) {
        return scatter(plan, table, indices, rows);
    }
    // Each chunk would round the table to 16 bits again, so the chunks first add up in f32.
    let table_rows = table.shape()[0];
    let sums = plan.temporary(DType::F32, &[count.min(table_rows), width])?;
    copy(plan, Tensor::float(0.0), sums)?;
    if table_rows <= count {
        scatter(plan, sums, indices, rows)?;
        let mut walk = Walk::new("add sums", table.shape())?;
        walk.write("y", table.with_factor(1.0))?.read("sum", sums)?;
        return walk.map(plan, "y = sum;");
    }
    // One use of each index gets its whole sum, and the others add zeros.
    let chosen = choose_uses(plan, indices, table_rows)?;
    scatter(plan, sums, chosen, rows)?;
    scatter(plan, table, indices, sums)
}

/// For each index, the place of one of its uses, which is the same for all of them.
fn choose_uses(plan: &mut Plan, indices: Tensor, bound: usize) -> Result<Tensor> {
    let by_row = plan.temporary(DType::I32, &[bound])?;
    let chosen = plan.temporary(DType::I32, indices.shape())?;
    let mut reading = Walk::new("choose uses", indices.shape())?;
    reading.read_as("index", indices, DType::I64)?.coordinate("place", 0)?.word("bound", bound);

    let mut writing = reading.clone();
    let written = Access { written: true, ..Access::new("by_row".into(), DType::I32) };
    writing.launch.access(written, &by_row, plan.limits)?;
    writing.map(plan, "if in_bounds(index) { by_row_put(index.x, i32(place)); }")?;

    reading.write("chosen", chosen)?.launch.table("by_row", &by_row, plan.limits)?;
    reading
        .map(plan, "chosen = i32(place); if in_bounds(index) { chosen = by_row_get(index.x); }")?;
    Ok(chosen)
}

/// How many of these rows one pair of launches scatters.
fn chunk_length(plan: &Plan, rows: &Tensor) -> usize {
    let row_bytes = (rows.steps::<2>()[0] as usize).max(rows.shape()[1]) * rows.dtype.size();
    (plan.limits.binding_bytes / 2 / row_bytes.max(1)).clamp(1, CHUNK)
}

/// Floats have no atomic addition everywhere, and its order would vary. So the uses of each index
/// are linked into a chain, and the thread of the first one adds them all, in order.
fn scatter(plan: &mut Plan, table: Tensor, indices: Tensor, rows: Tensor) -> Result<()> {
    let count = rows.shape()[0];
    let chunk = chunk_length(plan, &rows);
    // For each index, the next use of it and whether there is an earlier one.
    let links = plan.temporary(DType::I32, &[chunk.min(count), 2])?;
    let pieces = Piece::all(plan, &table)?;
    for start in (0..count).step_by(chunk) {
        let length = chunk.min(count - start);
        let indices = indices.slice(0, start, length)?;
        let links = links.slice(0, 0, length)?;
        link(plan, &indices, &links)?;
        for piece in &pieces {
            let rows = piece.columns(&rows.slice(0, start, length)?)?;
            let [row_step, column_step] = rows.steps();
            let mut walk = piece.walk(Op::ScatterAddRows, &indices, table.shape()[0])?;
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
