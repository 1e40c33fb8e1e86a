//! The stretches that networks consist of, and that passes rewrite. The draft's slips make near
//! misses of them.

use super::draft::Draft;
use super::forms::{Form, full, list};
use super::program::{Arg, Call, Dest, Id, Role};
use nn_host::{DType, Op, Tensor};

pub const FORMS: &[Form] =
    &[product, product, siblings, images, images, rms_norm, rope, attention, recurrence];

fn float(draft: &mut Draft) -> DType {
    use DType::*;
    draft.pick(&[F32, F32, F32, F32, F32, F32, F32, F16, Bf16, F64])
}

fn length(draft: &mut Draft) -> usize {
    let usual = draft.pick(&[2, 3, 4, 4, 5, 8, 16, 17]);
    draft.or(usual, &[1, 1, 0, 33])
}

/// An earlier float tensor of a rank, or else an input.
fn start(draft: &mut Draft, shape: &[usize]) -> Option<Id> {
    let earlier = draft.earlier(|it| it.dtype().is_float() && it.rank() == shape.len());
    let dtype = float(draft);
    earlier.filter(|_| draft.one_in(3)).or_else(|| draft.fresh(Role::Input, dtype, shape))
}

/// The role of a layer's weights.
fn weight_role(draft: &mut Draft) -> Role {
    draft.pick(&[Role::Constant, Role::Constant, Role::Constant, Role::State, Role::Input])
}

fn weight(draft: &mut Draft, role: Role, dtype: DType, shape: &[usize]) -> Option<Id> {
    if draft.slip() { draft.operand(dtype, shape) } else { draft.fresh(role, dtype, shape) }
}

fn unary(draft: &mut Draft, op: Op, x: Id) -> Option<Id> {
    let op = draft.or(op, &[Op::Neg, Op::Abs, Op::Tanh, Op::Copy]);
    draft.call(Call::new(op, [x]))
}

fn binary(draft: &mut Draft, op: Op, a: impl Into<Arg>, b: impl Into<Arg>) -> Option<Id> {
    let mut inputs = [a.into(), b.into()];
    if (matches!(op, Op::Add | Op::Mul) && draft.one_in(3)) || draft.slip() {
        inputs.reverse();
    }
    let op = draft.or(op, &[Op::Add, Op::Sub, Op::Mul, Op::Maximum]);
    draft.call(Call::new(op, inputs))
}

fn cast(draft: &mut Draft, x: Id, dtype: DType) -> Option<Id> {
    match draft.dtype(x) == dtype {
        true => Some(x),
        false => draft.call(Call::new(Op::Cast, [x]).with("dtype", dtype.name())),
    }
}

fn activation_name(draft: &mut Draft) -> &'static str {
    if draft.one_in(5) { draft.pick(&["relu", "tanh", "gelu", "relu6"]) } else { "identity" }
}

fn activation(draft: &mut Draft, x: Id) -> Option<Id> {
    use Op::*;
    match draft.bytes().below(8) {
        0 => {
            let gate = unary(draft, Sigmoid, x)?;
            binary(draft, Mul, x, gate)
        }
        1 => {
            let max = draft.or(6, &[1, 0]);
            draft.call(Call::new(Clamp, [x]).with("min", 0).with("max", max))
        }
        2 => draft.call(Call::new(Relu, [x]).to(Dest::Into(x, 0.0))),
        3 => binary(draft, Maximum, x, 0.0),
        _ => {
            let all =
                [Relu, Relu, Relu6, Tanh, Sigmoid, Silu, Gelu, GeluTanh, Hardswish, Hardsigmoid];
            let op = draft.pick(&all);
            unary(draft, op, x)
        }
    }
}

/// Some of a bias along an axis, a scale, a residual and an activation.
fn epilogue(draft: &mut Draft, mut y: Id, role: Role, axis: usize) -> Option<Id> {
    let mut steps =
        Vec::from_iter((0..4).filter(|&step| draft.one_in(2) && (step != 1 || draft.one_in(2))));
    if draft.slip() {
        steps.push(draft.bytes().below(4));
        steps.rotate_right(1);
    }
    for step in steps {
        let dtype = draft.dtype(y);
        let shape = draft.shape(y);
        let axis = draft.or(axis, &[0, shape.len() - 1]);
        let mut channels = vec![1; shape.len() - axis];
        channels[0] = shape[axis];
        y = match step {
            0 | 1 => {
                let each = weight(draft, role, dtype, &channels)?;
                binary(draft, [Op::Add, Op::Mul][step], y, each)?
            }
            2 => {
                let larger = [&[2], &shape[..]].concat();
                let shape = draft.or(shape, &[larger]);
                let residual = draft.operand(dtype, &shape)?;
                match draft.one_in(4) {
                    true => draft
                        .call(Call::new(Op::Add, [residual, y]).to(Dest::Into(residual, 0.0)))?,
                    false => binary(draft, Op::Add, y, residual)?,
                }
            }
            _ => activation(draft, y)?,
        };
    }
    Some(y)
}

/// A weight of `[outputs, inputs]` and perhaps a bias, for `linear` or for `matmul`.
#[derive(Clone, Copy)]
struct Dense {
    op: Op,
    w: Id,
    b: Option<Id>,
}

impl Dense {
    fn draw(draft: &mut Draft, op: Op, role: Role, x: Id, outputs: usize) -> Option<Self> {
        let dtype = draft.dtype(x);
        let inputs = *draft.shape(x).last()?;
        let stored = if dtype == DType::F32 { draft.or(dtype, &[DType::Bf16]) } else { dtype };
        let is_transposed = draft.one_in(if op == Op::Linear { 8 } else { 2 });
        let mut shape = [outputs, inputs];
        shape.rotate_left(usize::from((op == Op::Matmul) != is_transposed));
        let mut w = weight(draft, role, stored, &shape)?;
        if is_transposed {
            w = draft.method(w, Tensor::transpose)?;
        }
        let has_bias = op == Op::Linear && draft.one_in(2);
        Some(Self { op, w, b: has_bias.then(|| weight(draft, role, dtype, &[outputs])).flatten() })
    }

    fn call(self, draft: &mut Draft, x: Id) -> Call {
        let call = Call::new(self.op, [x, self.w]);
        match self.op {
            Op::Linear => call.and(self.b).with("activation", activation_name(draft)),
            _ => call,
        }
    }

    fn apply(self, draft: &mut Draft, x: Id) -> Option<Id> {
        let call = self.call(draft, x);
        draft.call(call)
    }
}

fn rows(draft: &mut Draft) -> Option<Id> {
    let shape = [draft.pick(&[1, 2, 3]), length(draft), length(draft)];
    let first = draft.pick(&[1, 1, 0]);
    start(draft, &shape[first..])
}

/// One or two dense layers.
fn product(draft: &mut Draft) -> Option<Id> {
    let role = weight_role(draft);
    let mut x = rows(draft)?;
    for _ in 0..draft.pick(&[1, 1, 2]) {
        let op = draft.pick(&[Op::Linear, Op::Matmul]);
        let outputs = length(draft);
        let shape = draft.shape(x);
        // As PyTorch multiplies a batch: flat, with the axes restored afterwards.
        let is_flattened = shape.len() == 3 && draft.one_in(2);
        if is_flattened {
            let flat = [shape[0] * shape[1], shape[2]];
            x = draft.method(x, move |x| x.reshape(flat))?;
        }
        let mut y = Dense::draw(draft, op, role, x, outputs)?.apply(draft, x)?;
        if is_flattened {
            y = draft.method(y, move |y| y.view([shape[0], shape[1], outputs]))?;
        }
        if draft.slip() {
            y = draft.method(y, Tensor::transpose)?;
        }
        if draft.tensor(y).rank() == 2 && draft.one_in(5) {
            y = frozen_norm(draft, y, role)?;
        }
        x = epilogue(draft, y, role, draft.tensor(y).rank() - 1)?;
    }
    Some(x)
}

/// Products that share their input or their weight.
fn siblings(draft: &mut Draft) -> Option<Id> {
    let role = weight_role(draft);
    let op = draft.pick(&[Op::Linear, Op::Linear, Op::Matmul]);
    let mut x = rows(draft)?;
    let outputs = length(draft);
    let mut dense = Dense::draw(draft, op, role, x, outputs)?;
    let first = dense.apply(draft, x)?;
    let shares_weight = draft.one_in(3);
    let mut total = first;
    for _ in 0..draft.pick(&[1, 2]) {
        if shares_weight {
            x = draft.operand(draft.dtype(x), &draft.shape(x))?;
        } else {
            let outputs = draft.pick(&[outputs, outputs, 3]);
            dense = Dense::draw(draft, op, role, x, outputs)?;
        }
        if draft.one_in(3) {
            total = activation(draft, total)?;
        }
        let y = dense.apply(draft, x)?;
        let flat = if draft.one_in(4) { draft.method(y, |y| y.view([-1])) } else { None };
        match flat.is_none().then(|| binary(draft, Op::Mul, total, y)).flatten() {
            Some(product) => total = product,
            None => {
                let squashed = unary(draft, Op::Tanh, flat.unwrap_or(y))?;
                draft.program.outputs.push(squashed);
            }
        }
    }
    Some(total)
}

/// A batch norm with fixed statistics, as one call or as plain ones.
fn frozen_norm(draft: &mut Draft, x: Id, role: Role) -> Option<Id> {
    let dtype = draft.dtype(x);
    let mut channels = vec![draft.shape(x)[1]];
    if draft.one_in(4) {
        channels.resize(draft.tensor(x).rank() - 1, 1);
        let [gamma, beta, mean] = [(); 3].map(|()| weight(draft, role, dtype, &channels));
        let variance = draft.positive(role, dtype, &channels)?;
        let variance = binary(draft, Op::Add, variance, 1e-3)?;
        let rstd = unary(draft, Op::Rsqrt, variance)?;
        let steps = [(Op::Sub, mean?), (Op::Mul, rstd), (Op::Mul, gamma?), (Op::Add, beta?)];
        return steps.into_iter().try_fold(x, |y, (op, each)| binary(draft, op, y, each));
    }
    let is_training = draft.slip();
    let statistics = if is_training { Role::State } else { role };
    let mut call = Call::new(Op::BatchNorm, [x]).with("training", is_training);
    for _ in ["gamma", "beta"] {
        call = call.and(weight(draft, role, dtype, &channels).filter(|_| !draft.one_in(6)));
    }
    call = call.and(weight(draft, statistics, dtype.widened(), &channels));
    call = call.and(draft.positive(statistics, dtype.widened(), &channels));
    let call =
        call.with("eps", draft.pick(&[1e-5, 0.25])).with("activation", activation_name(draft));
    draft.call(call)
}

fn convolution(draft: &mut Draft, x: Id, role: Role) -> Option<Id> {
    let dtype = draft.dtype(x);
    let channels = draft.shape(x)[1];
    let groups = draft.pick(&[1, 1, 1, channels.max(1)]);
    let outputs = groups * if groups == 1 { draft.pick(&[channels, 2, 4, 8]) } else { 1 };
    let side = draft.pick(&[1, 3, 3, 2]);
    let w = weight(draft, role, dtype, &[outputs, channels / groups, side, side])?;
    let b = draft.one_in(2).then(|| weight(draft, role, dtype, &[outputs])).flatten();
    let geometry = [
        ("groups", groups.into()),
        ("padding", list(&[draft.pick(&[side / 2, side / 2, 0]); 2])),
        ("stride", list(&[draft.pick(&[1, 1, 1, 2]); 2])),
    ];
    let call = Call { params: geometry.to_vec(), ..Call::new(Op::Conv2d, [x, w]) };
    let call = call.and(b).with("activation", activation_name(draft));
    let y = draft.call(call)?;
    if draft.one_in(6) {
        let dy = activation(draft, y)?;
        let call = Call { params: geometry.to_vec(), ..Call::new(Op::Conv2dBackward, [x, w, dy]) };
        let mut gradients = draft.call_all(call)?;
        gradients.retain(|_| draft.one_in(2));
        draft.program.outputs.extend(gradients.into_iter().flatten());
    }
    let y = if draft.one_in(2) { frozen_norm(draft, y, role)? } else { y };
    epilogue(draft, y, role, 1)
}

/// Row-major images through convolutions, and what lies between those.
fn images(draft: &mut Draft) -> Option<Id> {
    let role = weight_role(draft);
    let shape =
        [&[1, 2], &[3, 4, 1, 8, 16][..], &[4, 5, 8], &[4, 6, 3, 8]].map(|it| draft.pick(it));
    let mut x = start(draft, &shape)?;
    for _ in 0..draft.pick(&[1, 2, 3]) {
        let y = convolution(draft, x, role)?;
        let pool = |op| Call::new(op, [y]).with("kernel", [2, 2]).with("stride", [2, 2]);
        let call = match draft.bytes().below(14) {
            0 | 1 => pool(Op::MaxPool2d),
            2 => pool(Op::AvgPool2d),
            3 => Call::new(Op::Upsample2d, [y]).with("size", [5, 4]),
            4 => Call::new(Op::AdaptiveAvgPool2d, [y]).with("size", [2, 1]),
            5 => Call::new(Op::Cat, [y, draft.pick(&[x, y])]).with("axis", 1),
            6 => Call::new(Op::GroupNorm, [y]).with("groups", 1),
            7 => Call::new(Op::Pad, [y]).with("axis", 3).with("before", 1).with("after", 0),
            8 => Call::new(Op::Add, [y, x]),
            9 => Call::new(Op::Copy, [draft.method(y, |y| y.slice(1, 1..))?]),
            _ => {
                x = y;
                continue;
            }
        };
        x = draft.call(call).unwrap_or(y);
    }
    let flat = match draft.bytes().below(4) {
        0 => draft.call(Call::new(Op::Mean, [x]).with("axes", [2, 3]))?,
        1 => draft.method(x, |x| x.reshape([x.shape()[0] as i64, -1]))?,
        _ => return Some(x),
    };
    Dense::draw(draft, Op::Linear, role, flat, 3)?.apply(draft, flat)
}

fn rms_norm(draft: &mut Draft) -> Option<Id> {
    let given = rows(draft)?;
    let dtype = draft.dtype(given);
    let x = if draft.one_in(4) { given } else { cast(draft, given, dtype.widened())? };
    let exponent = draft.or(2.0, &[4.0]);
    let square = match draft.one_in(2) {
        true => binary(draft, Op::Mul, x, x)?,
        false => draft.call(Call::new(Op::Pow, [x]).and(exponent))?,
    };
    let mean = Call::new(draft.or(Op::Mean, &[Op::Sum, Op::Max]), [square]);
    let mean = mean.with("axes", [draft.or(-1, &[0, -2])]).with("keepdim", !draft.slip());
    let mean = draft.call(mean)?;
    let eps = draft.pick(&[1e-5, 0.25]);
    let mean = binary(draft, Op::Add, mean, eps)?;
    let (root, scale) =
        draft.pick(&[(Op::Rsqrt, Op::Mul), (Op::Rsqrt, Op::Mul), (Op::Sqrt, Op::Div)]);
    let root = unary(draft, root, mean)?;
    let scaled = if draft.slip() { draft.operand(draft.dtype(x), &draft.shape(x))? } else { x };
    let y = binary(draft, scale, scaled, root)?;
    let y = cast(draft, y, dtype)?;
    if draft.one_in(4) {
        return Some(y);
    }
    let shape = draft.shape(y);
    let role = weight_role(draft);
    let first = draft.or(shape.len() - 1, &[0]);
    let gamma = weight(draft, role, dtype, &shape[first..])?;
    binary(draft, Op::Mul, y, gamma)
}

/// A tensor of `[batch, heads, positions, width]`, often with its heads side by side in memory.
fn heads(
    draft: &mut Draft,
    dtype: DType,
    [batch, heads, positions, width]: [usize; 4],
) -> Option<Id> {
    if draft.one_in(2) {
        return draft.operand(dtype, &[batch, heads, positions, width]);
    }
    let x = draft.fresh(Role::Input, dtype, &[batch, positions, heads, width])?;
    draft.method(x, |x| x.swap_axes(1, 2))
}

fn rope(draft: &mut Draft) -> Option<Id> {
    let dtype = float(draft);
    let role = weight_role(draft);
    let half = draft.pick(&[1, 2, 4]);
    let positions = length(draft);
    let shape = [draft.pick(&[1, 2]), 2, positions, 2 * half];
    let x = heads(draft, dtype, shape)?;
    let is_interleaved = draft.one_in(3);
    let (cut, step, len) = if is_interleaved { (1, 2, 2 * half) } else { (half, 1, half) };
    let cut = draft.or(cut, &[0, half + 1]);
    let low = draft.method(x, move |x| x.slice_step(-1, ..len, step))?;
    let high = draft.method(x, move |x| x.slice_step(-1, cut..cut + len, step))?;
    let cat = |draft: &mut Draft, mut sides: [Id; 2]| {
        sides.rotate_left(draft.or(0, &[1]));
        if is_interleaved == draft.slip() {
            return draft.call(Call::new(Op::Cat, sides).with("axis", -1));
        }
        let mut shape = draft.shape(sides[0]);
        *shape.last_mut()? *= 2;
        let [a, b] = sides.map(|side| draft.method(side, |side| side.unsqueeze(-1)));
        let pairs = draft.call(Call::new(Op::Cat, [a?, b?]).with("axis", -1))?;
        draft.method(pairs, move |pairs| pairs.reshape(&shape[..]))
    };
    let [cos, sin] = [(); 2].map(|()| weight(draft, role, dtype, &[positions, half]));
    if draft.one_in(3) {
        let pairs = [(low, cos?), (high, sin?), (high, cos?), (low, sin?)];
        let [a, b, c, d] = pairs.map(|(x, angle)| binary(draft, Op::Mul, x, angle));
        let halves = [binary(draft, Op::Sub, a?, b?)?, binary(draft, Op::Add, c?, d?)?];
        return cat(draft, halves);
    }
    // Tables of the full width need not have equal halves.
    let [cos, sin] = [cos?, sin?].map(|table| match draft.one_in(2) {
        true => cat(draft, [table, table]),
        false => weight(draft, role, dtype, &[positions, 2 * half]),
    });
    let straight = binary(draft, Op::Mul, x, cos?)?;
    let negated = unary(draft, Op::Neg, high)?;
    let turned = cat(draft, [negated, low])?;
    let turned = binary(draft, Op::Mul, turned, sin?)?;
    binary(draft, Op::Add, straight, turned)
}

/// k or v, whose heads may be repeated by a copy.
fn shared_heads(draft: &mut Draft, dtype: DType, shape: [usize; 4], times: usize) -> Option<Id> {
    let x = heads(draft, dtype, shape)?;
    let [batch, count, keys, width] = shape;
    // At the wrong axis the heads take turns.
    let axis = draft.or(2, &[1]);
    let mut repeated = vec![batch, count, keys, width];
    repeated.insert(axis, times);
    draft.method(x, move |x| {
        x.unsqueeze(axis)?.expand(&repeated[..])?.reshape([batch, count * times, keys, width])
    })
}

/// A matmul of heads, sometimes with one batch axis as PyTorch makes it.
fn by_head(draft: &mut Draft, sides: [Id; 2]) -> Option<Id> {
    let [a, b] = sides.map(|side| draft.shape(side));
    if a[..2] != b[..2] || !draft.one_in(3) {
        return draft.call(Call::new(Op::Matmul, sides));
    }
    let flat = |x: &Tensor| x.reshape([-1, x.shape()[2] as i64, x.shape()[3] as i64]);
    let flat = [draft.method(sides[0], flat)?, draft.method(sides[1], flat)?];
    let y = draft.call(Call::new(Op::Matmul, flat))?;
    draft.method(y, move |y| y.view([a[0], a[1], a[2], b[3]]))
}

/// Scores with a mask of any kind, or with none.
fn masked(draft: &mut Draft, scores: Id) -> Option<Id> {
    let role = draft.role();
    let dtype = draft.dtype(scores);
    let shape = draft.shape(scores);
    let shape =
        draft.pick(&[&shape[2..], &shape[2..], &shape[3..], &[shape[0], 1, 1, shape[3]]]).to_vec();
    let hidden = draft.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, -1e4, -1.0]);
    let mut mask = weight(draft, role, DType::Bool, &shape)?;
    if draft.one_in(3) {
        let diagonal = draft.or(1, &[0, 2]);
        mask = draft.method(mask, move |mask| mask.ones_like()?.triu(diagonal)).unwrap_or(mask);
    }
    let hide = |x| Call::new(Op::MaskedFill, [x, mask]).with("value", hidden);
    let call = match draft.bytes().below(7) {
        0 => Call::new(Op::Add, [scores, weight(draft, role, dtype, &shape)?]),
        1 => {
            let zeros = draft.call(full(&shape, dtype).with("value", 0))?;
            Call::new(Op::Add, [scores, draft.call(hide(zeros))?])
        }
        2 => hide(scores),
        3 => Call::new(Op::Where, [mask, scores]).and(hidden),
        4 => Call::new(Op::Where, [mask]).and(hidden).and(scores),
        _ => return Some(scores),
    };
    draft.call(call)
}

fn attention(draft: &mut Draft) -> Option<Id> {
    let dtype = float(draft);
    let batch = draft.pick(&[1, 2]);
    let queries = draft.pick(&[1, 3, 4, 8]);
    let keys = draft.pick(&[queries, queries, 5]);
    let width = draft.pick(&[2, 4, 8]);
    let (query_heads, key_heads, times) = draft.pick(&[(2, 2, 1), (2, 2, 1), (2, 1, 1), (4, 2, 2)]);
    let mut q = heads(draft, dtype, [batch, query_heads, queries, width])?;
    let k = shared_heads(draft, dtype, [batch, key_heads, keys, width], times)?;
    let value_width = draft.or(width, &[3]);
    let v = shared_heads(draft, dtype, [batch, key_heads, keys, value_width], times)?;
    let scale = draft.pick(&[0.5, 0.3, 1.0, -0.5]);
    let scaling = draft.bytes().below(4);
    if scaling == 0 {
        q = binary(draft, Op::Mul, q, scale)?;
    }
    let k = draft.method(k, Tensor::transpose)?;
    let mut scores = by_head(draft, [q, k])?;
    if let Some(op) = [None, None, Some(Op::Mul), Some(Op::Div)][scaling] {
        scores = binary(draft, op, scores, scale)?;
    }
    // Masked scores are not tame, nor is the result of a query that sees no key.
    draft.wildly(|draft| {
        let scores = masked(draft, scores)?;
        let computed = draft.pick(&[dtype, dtype.widened()]);
        let scores = cast(draft, scores, computed)?;
        let softmax = Call::new(draft.or(Op::Softmax, &[Op::LogSoftmax]), [scores]);
        let softmax = softmax.with("axis", draft.or(-1, &[2, 3]));
        let weights = draft.call(softmax)?;
        let weights = cast(draft, weights, dtype)?;
        by_head(draft, [weights, v])
    })
}

/// A gated recurrent loop over the slices of one tensor, and mostly its backward pass.
fn recurrence(draft: &mut Draft) -> Option<Id> {
    let dtype = float(draft);
    let role = draft.pick(&[Role::State, Role::State, Role::Constant, Role::Input]);
    let steps = draft.pick(&[2, 3, 4, 5]);
    let batch = draft.pick(&[1, 2, 3]);
    let width = draft.pick(&[2, 3, 4]);
    let time = draft.bytes().below(2);
    let mut shape = vec![batch, draft.pick(&[width, 5])];
    shape.insert(time, steps);
    let xs = draft.operand(dtype, &shape)?;
    let mut h = match draft.one_in(2) {
        true => draft.call(full(&[batch, width], dtype).with("value", 0))?,
        false => draft.operand(dtype, &[batch, width])?,
    };
    let layers = [xs, h].map(|x| Dense::draw(draft, Op::Linear, role, x, 2 * width));
    let [from_x, from_h] = [layers[0]?, layers[1]?];
    let has_residual = draft.one_in(2);
    let gate = move |at: usize| move |x: &Tensor| x.slice(1, at * width..(at + 1) * width);

    let mut saved = Vec::new();
    for step in 0..steps {
        let at = draft.or(step, &[0, steps - 1]);
        let x = draft.method(xs, move |xs| xs.select(time, at))?;
        let a = draft.call(Call::new(Op::Linear, [x, from_x.w]).and(from_x.b))?;
        let call = Call::new(Op::Linear, [h, from_h.w]).and(from_h.b);
        let mut sum = draft.call(call.and(has_residual.then_some(a)))?;
        if !has_residual {
            sum = binary(draft, Op::Add, a, sum)?;
        }
        let mut gates = Vec::new();
        for (at, op) in [Op::Sigmoid, Op::Tanh].into_iter().enumerate() {
            let part = draft.method(sum, gate(at))?;
            gates.push(unary(draft, op, part)?);
        }
        let before = std::mem::replace(&mut h, binary(draft, Op::Mul, gates[0], gates[1])?);
        saved.push((step, x, before, gates));
    }
    if draft.one_in(4) {
        return Some(h);
    }

    let dxs = draft.call(full(&shape, dtype).with("value", 0))?;
    let wants_dx = draft.one_in(2);
    // For each layer, where dw and db go.
    let mut sums = [[Dest::New; 2]; 2];
    if draft.one_in(2) {
        let dw = draft.operand(dtype, &draft.shape(from_x.w))?;
        sums[0][0] = Dest::Into(dw, draft.pick(&[1.0, 0.0, 0.5]));
    }
    let mut dh = h;
    for (step, x, before, gates) in saved.into_iter().rev() {
        let dsum = draft.call(full(&[batch, 2 * width], dtype).with("value", 0))?;
        for (at, kind) in ["sigmoid", "tanh"].into_iter().enumerate() {
            let dy = binary(draft, Op::Mul, dh, gates[1 - at])?;
            let dy = draft
                .call(Call::new(Op::ActivationBackward, [gates[at], dy]).with("kind", kind))?;
            let part = draft.method(dsum, gate(at))?;
            draft.call(Call::new(Op::Add, [part, dy]).to(Dest::Into(part, 0.0)))?;
        }
        let dx = draft.method(dxs, move |dxs| dxs.select(time, step))?;
        let dx = if wants_dx { Dest::Into(dx, 1.0) } else { Dest::Skip };
        for (sums, (x, dense, dx)) in
            sums.iter_mut().zip([(x, from_x, dx), (before, from_h, Dest::New)])
        {
            let db = if dense.b.is_some() { sums[1] } else { Dest::Skip };
            let call = Call::new(Op::LinearBackward, [x, dense.w, dsum]).to(dx).to(sums[0]).to(db);
            let gradients = draft.call_all(call)?;
            for (sum, gradient) in sums.iter_mut().zip(&gradients[1..]) {
                let factor = draft.or(1.0, &[0.0, 0.5]);
                *sum = gradient.map_or(*sum, |id| Dest::Into(id, factor));
            }
            if matches!(dx, Dest::New) {
                dh = gradients[0]?;
            }
        }
    }
    for sum in sums.into_iter().flatten() {
        if let Dest::Into(id, _) = sum {
            draft.program.outputs.push(id);
        }
    }
    Some(if wants_dx { dxs } else { dh })
}
