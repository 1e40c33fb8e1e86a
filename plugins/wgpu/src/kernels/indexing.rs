//! Elements and slices along an axis, picked by index.
//!
//! A list of indices is broadcast along the other axes, so there is one kernel that reads and one
//! that writes. The indexed tensor, the *table*, is served a binding at a time.

use super::copies::copy;
use crate::plan::{
    BINDING_ALIGNMENT, Fold, Operands, Order, Plan, Scan, Sort, Tensor, Walk, halves, narrow,
};
use crate::shader::{Access, field, suffix};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, MAX_RANK, Op, ScatterReduction, operands, params};

/// A table, and an index along one of its axes for each element of another tensor.
#[derive(Clone, Copy)]
pub struct Indexing {
    op: Op,
    table: Tensor,
    axis: usize,
    /// It has the shape of `elements`.
    indices: Tensor,
    /// What is gathered or scattered. It has the table's shape on the other axes.
    elements: Tensor,
}

/// A part of a table that one binding holds.
struct Piece {
    origin: [usize; MAX_RANK],
    tensor: Tensor,
    axis: usize,
}

impl Piece {
    /// What goes with this piece, of a tensor that has the table's shape on the other axes.
    fn beside(&self, tensor: &Tensor) -> Result<Tensor> {
        let mut others = (0..tensor.layout.rank()).filter(|&axis| axis != self.axis);
        others.try_fold(*tensor, |part, axis| {
            part.slice(axis, self.origin[axis], self.tensor.shape()[axis])
        })
    }
}

impl Indexing {
    /// `indices` has the shape of `elements`, or is a list along the axis.
    pub fn new(
        op: Op,
        table: Tensor,
        axis: usize,
        mut indices: Tensor,
        elements: Tensor,
    ) -> Result<Self> {
        narrow(table.shape()[axis])?;
        if indices.layout.rank() == 1 {
            indices = indices.placed(table.layout.rank(), &[axis])?.broadcast(elements.shape())?;
        }
        Ok(Self { op, table, axis, indices, elements })
    }

    fn pieces(&self, plan: &Plan) -> Result<Vec<Piece>> {
        let pieces = self.table.pieces(plan.limits)?.into_iter();
        Ok(pieces.map(|(origin, tensor)| Piece { origin, tensor, axis: self.axis }).collect())
    }

    /// The walk over the indices that go with a piece, for the functions of `tables.wgsl`. Its code
    /// finds `index`, and `row`, the address in the piece at which that index counts from.
    fn walk(&self, piece: &Piece, indices: &Tensor) -> Result<Walk> {
        let indices = piece.beside(indices)?;
        let Piece { origin, tensor, axis } = *piece;
        let mut walk = Walk::new(self.op.name(), indices.shape())?;
        walk.read_as("index", indices, DType::I64)?;
        walk.read("row", tensor.addresses(|other| other != axis)?)?;
        let step = tensor.layout.strides()[axis];
        walk.launch
            .vector("piece", [origin[axis], tensor.shape()[axis], step, 0].map(|n| n as isize));
        walk.launch.checks_indices(self.op, self.table.shape()[axis]);
        Ok(walk)
    }

    /// Fills the elements from the table. One whose index is out of range gets zero.
    pub fn gather(&self, plan: &mut Plan) -> Result<()> {
        if self.elements.layout.is_empty() {
            return Ok(());
        }
        let moved = |t: Tensor| if self.table.blocks.is_some() { t } else { t.as_bits() };
        for piece in self.pieces(plan)? {
            let y = moved(piece.beside(&self.elements)?);
            let mut walk = self.walk(&piece, &self.indices)?;
            walk.launch.table("table", &moved(piece.tensor), plan.limits)?;
            // A later piece keeps what the earlier ones found.
            let earlier = if piece.origin[self.axis] == 0 { Tensor::bits(y.dtype, 0) } else { y };
            walk.write("y", y)?.read("earlier", earlier)?;
            let code = "y = earlier; if in_piece(index) { y = table_get(in_row(row, index)); }";
            walk.map(plan, code)?;
        }
        Ok(())
    }

    /// Brings the elements to the table.
    ///
    /// Floats have no atomic addition everywhere, and its order would vary. So each row of indices
    /// is sorted, which makes the uses of an index neighbours and keeps them in order. A scan then
    /// joins the elements of such a run, however long it is, and the run's last thread stores.
    pub fn scatter(&self, plan: &mut Plan, reduce: ScatterReduction) -> Result<()> {
        if self.elements.layout.is_empty() {
            return Ok(());
        }
        let join = match reduce {
            ScatterReduction::None => None,
            _ if self.table.dtype == DType::F64 => {
                return Err(Error::unsupported("the GPU backends do not compute in f64"));
            }
            ScatterReduction::Add => Some(Op::Add),
            ScatterReduction::Max => Some(Op::Maximum),
            ScatterReduction::Min => Some(Op::Minimum),
            _ => return Err(Error::unsupported(format!("the reduction {reduce}"))),
        };
        self.scatter_in_parts(plan, join)
    }

    /// The rows of indices, without those that a broadcast repeats.
    fn distinct_rows(&self) -> Result<Tensor> {
        self.indices.first(|axis| axis != self.axis && self.indices.layout.strides()[axis] == 0)
    }

    /// Cuts the elements and their indices into parts that fit in a binding, and takes them in order.
    fn scatter_in_parts(&self, plan: &mut Plan, join: Option<Op>) -> Result<()> {
        let rows = self.distinct_rows()?;
        // Sorted, they have 64 bits each at most, and one more in each row.
        let room = (plan.limits.binding_bytes - BINDING_ALIGNMENT) / 16;
        let longest = (0..rows.layout.rank()).max_by_key(|&axis| rows.shape()[axis]);
        let oversize = [self.elements, rows].iter().find_map(|t| t.oversize_axis(plan.limits));
        let Some(cut) = oversize.or(longest.filter(|_| rows.layout.len() > room)) else {
            return self.scatter_whole(plan, join);
        };
        if cut == self.axis && join == Some(Op::Add) && self.table.dtype.is_half() {
            // Each part would round the table to 16 bits again.
            let table = plan.temporary(DType::F32, self.table.shape())?;
            copy(plan, self.table, table)?;
            Self { table, ..*self }.scatter_in_parts(plan, join)?;
            return copy(plan, table, self.table);
        }
        halves(self.elements.shape()[cut]).into_iter().try_for_each(|(start, length)| {
            let part = |tensor: Tensor| tensor.slice(cut, start, length);
            let table = if cut == self.axis { self.table } else { part(self.table)? };
            let (indices, elements) = (part(self.indices)?, part(self.elements)?);
            Self { table, indices, elements, ..*self }.scatter_in_parts(plan, join)
        })
    }

    /// Gives the indices in order along the axis, each one's successor, and where each one was.
    /// The successor of a row's last index is arbitrary.
    fn sort_indices(&self, plan: &mut Plan) -> Result<[Tensor; 3]> {
        let rows = self.distinct_rows()?;
        let count = rows.shape()[self.axis];
        let mut longer = *rows.shape();
        longer[self.axis] += 1;
        let spare = plan.temporary(rows.dtype, &longer)?;
        let sorted = spare.slice(self.axis, 0, count)?;
        let places = plan.temporary(DType::I32, rows.shape())?;

        let others = (0..longer.len()).filter(|&axis| axis != self.axis);
        let axis_last: Vec<usize> = others.chain([self.axis]).collect();
        let sort = Sort {
            order: Order::Indices,
            x: rows.permute(&axis_last)?,
            values: sorted.permute(&axis_last)?,
            places: places.permute(&axis_last)?,
        };
        sort.plan(plan)?;
        let all = |tensor: Tensor| tensor.broadcast(self.indices.shape());
        Ok([all(sorted)?, all(spare.slice(self.axis, 1, count)?)?, all(places)?])
    }

    fn scatter_whole(&self, plan: &mut Plan, join: Option<Op>) -> Result<()> {
        const ELEMENT: &str = "source_get(moved(at, here, place))";
        const ENDS_RUN: &str = "in_piece(index) && (here == p.last || any(next != index))";
        let [sorted, next, places] = self.sort_indices(plan)?;
        for piece in self.pieces(plan)? {
            let mut table = piece.tensor;
            let mut source = piece.beside(&self.elements)?;
            if join.is_none() {
                (table, source) = (table.as_bits(), source.as_bits());
            }
            let value = if join.is_some() { field(table.dtype) } else { table.dtype };
            let access = |name: &'static str, tensor: Tensor| Access {
                value,
                ..Access::new(name.into(), tensor.dtype)
            };
            let mut walk = self.walk(&piece, &sorted)?;
            walk.may_vectorize = false;
            let written = Access { written: true, ..access("table", table) };
            walk.launch.access(written, &table, plan.limits)?;
            walk.launch.access(access("source", source), &source, plan.limits)?;
            walk.read_as("next", piece.beside(&next)?, DType::I64)?;
            walk.read("place", piece.beside(&places)?)?.coordinate("here", self.axis)?;
            walk.read("at", source.addresses(|_| true)?)?;
            walk.word("step", source.layout.strides()[self.axis]);
            walk.word("last", source.shape()[self.axis] - 1);
            let Some(join) = join else {
                let store =
                    format!("if {ENDS_RUN} {{ table_put(in_row(row, index), {ELEMENT}); }}");
                walk.map(plan, store)?;
                continue;
            };

            walk.launch.access(access("old", table), &table, plan.limits)?;
            let join = format!("{join}_{}", suffix(value));
            // The accumulator is the last index, and what has been joined for that one.
            let item = format!("a = Acc(bitcast<i32>(word_of_long(index)), {ELEMENT});");
            let combine = format!("a = Acc(b.v0, select(b.v1, {join}(a.v1, b.v1), a.v0 == b.v0));");
            let store = format!(
                "if {ENDS_RUN} {{
                   let address = in_row(row, index);
                   table_put(address, {join}(old_get(address), a.v1));
                 }}"
            );
            let fold = Fold::new(&[DType::I32, value], item, combine);
            Scan::new(fold, "a.v0 = -1;", store).plan(plan, walk, self.axis)?;
        }
        Ok(())
    }
}

pub fn gather_or_select(plan: &mut Plan, call: &Call) -> Result<()> {
    // index_select has the same operands.
    use operands::gather::{INDICES, X, out};
    let axis = call.params::<params::Axis>()?.axis as usize;
    let y = call.target(out::Y)?;
    Indexing::new(call.op(), call.source(X)?, axis, call.source(INDICES)?, y)?.gather(plan)
}

fn into_target(call: &Call, axis: i64) -> Result<Indexing> {
    // index_add has the same operands.
    use operands::scatter::{INDICES, SOURCE, out};
    let target = call.target(out::TARGET)?;
    Indexing::new(call.op(), target, axis as usize, call.source(INDICES)?, call.source(SOURCE)?)
}

pub fn scatter(plan: &mut Plan, call: &Call) -> Result<()> {
    let params::Scatter { axis, reduce, .. } = call.params()?;
    into_target(call, axis)?.scatter(plan, reduce)
}

pub fn index_add(plan: &mut Plan, call: &Call) -> Result<()> {
    into_target(call, call.params::<params::Axis>()?.axis)?.scatter(plan, ScatterReduction::Add)
}
