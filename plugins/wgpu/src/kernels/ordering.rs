//! Sorting and top-k, on `[outer, length, inner]`.

use super::copies::copy;
use crate::plan::{Operands, Order, Plan, Sort, Tensor, halves};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Op, operands, params};

/// The sorted axis, once it has been put last.
const AXIS: usize = 2;

pub fn sort_or_topk(plan: &mut Plan, call: &Call) -> Result<()> {
    // topk has the same operands.
    use operands::sort::{X, out};
    let descending = match call.op() {
        Op::Topk => call.params::<params::Topk>()?.largest,
        _ => call.params::<params::Sort>()?.descending,
    };
    let order = if descending { Order::Descending } else { Order::Ascending };
    let rows = |tensor: Tensor| tensor.permute(&[0, 2, 1]);
    let x = rows(call.source(X)?)?;
    let values = rows(call.target(out::VALUES)?)?;
    let places = rows(call.target(out::INDICES)?)?;
    sort_in_pieces(plan, Sort { order, x, values, places })
}

/// Cuts a sort into sets of rows that each fit in a binding.
fn sort_in_pieces(plan: &mut Plan, sort: Sort) -> Result<()> {
    let Sort { order, x, values, places } = sort;
    let limits = plan.limits;
    // Such a row reaches past a binding only because other rows lie within it.
    let is_spread =
        |t: &Tensor| t.oversize_axis(limits) == Some(AXIS) && t.layout.strides()[AXIS] > 1;
    if is_spread(&x) {
        let packed = plan.temporary(x.dtype, x.shape())?;
        copy(plan, x, packed)?;
        return sort_in_pieces(plan, Sort { x: packed, ..sort });
    }
    if is_spread(&values) || is_spread(&places) {
        let packed_values = plan.temporary(values.dtype, values.shape())?;
        let packed_places = plan.temporary(places.dtype, places.shape())?;
        sort_in_pieces(plan, Sort { values: packed_values, places: packed_places, ..sort })?;
        copy(plan, packed_values, values)?;
        return copy(plan, packed_places, places);
    }

    let oversize = [x, values, places].iter().find_map(|tensor| tensor.oversize_axis(limits));
    let crowded = x.dtype.size().max(4) * x.layout.len() > limits.binding_bytes;
    let longer = usize::from(x.shape()[1] > x.shape()[0]);
    match oversize.or(crowded.then_some(longer)) {
        Some(axis) if axis != AXIS && x.shape()[axis] > 1 => {
            halves(x.shape()[axis]).into_iter().try_for_each(|(start, length)| {
                let [x, values, places] = [x, values, places].map(|t| t.slice(axis, start, length));
                sort_in_pieces(plan, Sort { order, x: x?, values: values?, places: places? })
            })
        }
        _ => sort.plan(plan),
    }
}
