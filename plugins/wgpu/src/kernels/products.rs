//! Matrix products and linear layers.

use super::reduce::sum;
use crate::plan::{Contraction, Epilogue, Fold, Operands, Plan, Tensor, Walk, halves};
use crate::shader::{field, suffix};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Activation, operands, params};

/// The most multiply-adds in one launch: about a second on a small GPU, whose driver may reset it
/// after two.
const MOST_WORK: usize = 1 << 37;

pub fn matmul(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::matmul::{A, B, out};
    batched(plan, call.source(A)?, call.source(B)?, call.target(out::Y)?)
}

pub fn linear(plan: &mut Plan, call: &Call) -> Result<()> {
    let w = call.source(operands::linear::W)?;
    layer(plan, call, w, call.params::<params::Linear>()?.activation)
}

/// A linear layer with this weight, and the call's other operands.
pub fn layer(plan: &mut Plan, call: &Call, w: Tensor, activation: Activation) -> Result<()> {
    use operands::linear::{B, RESIDUAL, X, out};
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    let out = Epilogue {
        y,
        pre: call.target_or_nowhere(out::PRE),
        bias: call.source_or(B, 0.0).broadcast(y.shape())?,
        residual: call.source_or(RESIDUAL, 0.0),
        activation,
    };
    single(plan, x, w.permute(&[1, 0])?, out)
}

pub fn linear_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::linear_backward::{DY, W, X, out};
    let dy = call.source(DY)?;
    if let Some(dx) = call.maybe_target(out::DX) {
        single(plan, dy, call.source(W)?, Epilogue::plain(dx))?;
    }
    if let Some(dw) = call.maybe_target(out::DW) {
        single(plan, dy.permute(&[1, 0])?, call.source(X)?, Epilogue::plain(dw))?;
    }
    call.maybe_target(out::DB).map_or(Ok(()), |db| sum(plan, dy, &[0], db))
}

fn single(plan: &mut Plan, a: Tensor, b: Tensor, out: Epilogue) -> Result<()> {
    let lift = |tensor: &Tensor| tensor.placed(4, &[2, 3]);
    product(plan, lift(&a)?, lift(&b)?, out.view(lift)?)
}

/// Brings any number of batch axes down to two.
fn batched(plan: &mut Plan, a: Tensor, b: Tensor, y: Tensor) -> Result<()> {
    let rank = y.layout.rank() - 2;
    let batch = &y.shape()[..rank];
    let m = y.shape()[rank];
    let n = y.shape()[rank + 1];
    let count = batch.iter().product::<usize>();
    let k = a.shape()[rank + 1];
    // Where the whole batch shares b, it is only more rows.
    if b.layout.axes().take(rank).all(|(length, stride)| length == 1 || stride == 0)
        && let (Ok(a), Ok(y)) = (a.reshape(&[count * m, k]), y.reshape(&[count * m, n]))
    {
        let b = Tensor { layout: b.layout.keep_axes(|&axis| axis >= rank), ..b };
        return single(plan, a, b, Epilogue::plain(y));
    }
    for cut in 0..=rank {
        let [outer, inner] = [&batch[..cut], &batch[cut..]].map(|axes| axes.iter().product());
        let view = |tensor: &Tensor, rows, columns| tensor.reshape(&[outer, inner, rows, columns]);
        if let (Ok(a), Ok(b), Ok(y)) = (view(&a, m, k), view(&b, k, n), view(&y, m, n)) {
            return product(plan, a, b, Epilogue::plain(y));
        }
    }
    let longer = (0..rank).filter(|&axis| batch[axis] > 1);
    let axis = longer.min_by_key(|&axis| batch[axis]).unwrap_or(0);
    (0..batch[axis]).try_for_each(|i| {
        batched(plan, a.slice(axis, i, 1)?, b.slice(axis, i, 1)?, y.slice(axis, i, 1)?)
    })
}

/// `[outer, inner, m, k]` times `[outer, inner, k, n]`.
pub fn product(plan: &mut Plan, a: Tensor, b: Tensor, out: Epilogue) -> Result<()> {
    let [outer, inner, m, k] = a.dims()?;
    let n = b.shape()[3];
    let lengths = [outer, inner, m, n, k];
    let results = outer * inner * m * n;
    if results == 0 {
        return Ok(());
    }
    if m == 1 || n == 1 || !a.dtype.is_float() {
        return folded(plan, &lengths, a, b, out);
    }
    // The axis of `lengths` to cut, where one launch cannot do it all.
    let limits = plan.limits;
    let heavy =
        results * k > MOST_WORK || Contraction::least_scratch(results, k) > limits.binding_bytes;
    let cut = (out.tensors().iter().find_map(|tensor| tensor.oversize_axis(limits)))
        .or_else(|| heavy.then(|| (0..4).max_by_key(|&axis| lengths[axis])).flatten())
        .or_else(|| a.oversize_axis(limits).map(|axis| [0, 1, 2, 4][axis]))
        .or_else(|| b.oversize_axis(limits).map(|axis| [0, 1, 4, 3][axis]));
    let Some(axis) = cut else { return Contraction::of_matrices(a, b, out)?.tiled(plan) };

    let partials = if axis == 4 { Some(out.partials(plan, 2)?) } else { None };
    for (half, (start, length)) in halves(lengths[axis]).into_iter().enumerate() {
        let part = |tensor: &Tensor, axes: [usize; 4]| match axes.iter().position(|&a| a == axis) {
            Some(own) => tensor.slice(own, start, length),
            None => Ok(*tensor),
        };
        let out = match partials {
            Some(partials) => Epilogue::plain(partials.slice(0, half, 1)?.reshape(&lengths[..4])?),
            None => out.view(|tensor| part(tensor, [0, 1, 2, 3]))?,
        };
        product(plan, part(&a, [0, 1, 2, 4])?, part(&b, [0, 1, 4, 3])?, out)?;
    }
    partials.map_or(Ok(()), |partials| out.conclude(plan, partials))
}

/// With one row or column no element of the other factor is used twice, so a fold that streams
/// through it is as fast as memory. Integers go this way too.
fn folded(plan: &mut Plan, lengths: &[usize], a: Tensor, b: Tensor, out: Epilogue) -> Result<()> {
    let dtype = field(a.dtype);
    let mut walk = Walk::new("one-row product", lengths)?;
    walk.read_as("left", a.placed(5, &[0, 1, 2, 4])?, dtype)?;
    walk.read_as("right", b.placed(5, &[0, 1, 4, 3])?, dtype)?;
    let finish = out.view(|tensor| tensor.placed(5, &[0, 1, 2, 3]))?.join(&mut walk)?;
    let kind = suffix(dtype);
    let item = format!("a.v0 = mul_{kind}(left, right);");
    let combine = format!("a.v0 = add_{kind}(a.v0, b.v0);");
    Fold::new(&[dtype], item, combine).finish(finish).plan(plan, walk, &[4])
}
