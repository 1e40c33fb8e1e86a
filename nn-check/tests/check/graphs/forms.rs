//! The general stretches of which a program consists. One that turns out invalid ends early.

use super::draft::Draft;
use super::networks;
use super::program::{Action, Arg, Call, Dest, Id, Program, Role};
use nn_host::params::{Kind, Value};
use nn_host::{Backend, DType, Op, Scalar, Tensor};

/// Adds some lines, and gives their result.
pub type Form = fn(&mut Draft) -> Option<Id>;

const GENERAL: &[Form] = &[
    chain,
    chain,
    chain,
    any,
    any,
    any,
    any,
    view,
    repeat,
    assign,
    parts,
    join,
    vary,
    from_constants,
];

/// The program that the bytes stand for.
pub fn draw(backend: &Backend, bytes: &[u8]) -> Program {
    let draft = &mut Draft::new(backend, bytes);
    let networks = draft.pick(&[0, 1, 3]);
    for _ in 0..draft.pick(&[1, 2, 3, 5, 8, 12]) {
        let forms = if draft.bytes().below(4) < networks { networks::FORMS } else { GENERAL };
        let result = draft.pick(forms)(draft);
        let is_output = !draft.one_in(3);
        draft.program.outputs.extend(result.filter(|_| is_output));
    }
    for _ in 0..draft.pick(&[1, 1, 2, 3]) {
        let output = draft.earlier(|_| true);
        draft.program.outputs.extend(output);
    }
    Program { is_deferred: draft.one_in(2), ..std::mem::take(&mut draft.program) }
}

pub fn list(values: &[usize]) -> Value {
    Value::List(values.iter().map(|&value| value as i64).collect())
}

pub fn full(shape: &[usize], dtype: DType) -> Call {
    Call::new(Op::Full, None::<Id>).with("shape", list(shape)).with("dtype", dtype.name())
}

fn any_dtype(draft: &mut Draft) -> DType {
    use DType::*;
    draft.pick(&[F32, F32, F32, F32, F32, F32, F16, F16, Bf16, F64, I32, I64, U8, Bool])
}

fn any_shape(draft: &mut Draft) -> Vec<usize> {
    (0..draft.pick(&[2, 2, 2, 3, 3, 1, 1, 0, 4])).map(|_| draft.bytes().length()).collect()
}

/// An earlier tensor, or a new one.
fn start(draft: &mut Draft) -> Option<Id> {
    if let Some(earlier) = draft.earlier(|_| true).filter(|_| !draft.one_in(4)) {
        return Some(earlier);
    }
    let role = draft.role();
    let dtype = any_dtype(draft);
    let shape = any_shape(draft);
    draft.fresh(role, dtype, &shape)
}

fn number(draft: &mut Draft, dtype: DType) -> f64 {
    match dtype {
        DType::Bool => draft.pick(&[0.0, 1.0]),
        _ if dtype.is_float() => draft.pick(&[0.0, 1.0, 2.0, -1.0, 0.5, 0.1, -1.3]),
        _ => draft.pick(&[0.0, 1.0, 2.0, 3.0, 100.0]),
    }
}

/// A tensor that broadcasts to x's shape.
fn beside(draft: &mut Draft, x: Id, dtype: DType) -> Option<Id> {
    let mut shape = draft.shape(x);
    if draft.one_in(3) {
        shape.drain(..draft.bytes().below(shape.len() + 1));
        shape.iter_mut().filter(|_| draft.one_in(3)).for_each(|length| *length = 1);
    }
    if draft.one_in(8) {
        let value = number(draft, dtype);
        return draft.call(full(&shape, dtype).with("value", value));
    }
    draft.operand(dtype, &shape)
}

/// The same, or a number.
fn other(draft: &mut Draft, x: Id) -> Option<Arg> {
    let dtype = draft.dtype(x);
    Some(if draft.one_in(3) {
        number(draft, dtype).into()
    } else {
        beside(draft, x, dtype)?.into()
    })
}

/// Programs of two tensors and a weight.
const CODES: &[&str] = &[
    "y0 = w0 * x0 + x1;",
    "y0 = x0 > x1 ? w0 : x0 - x1; y1 = x0 * x1;",
    "y0 = x1; y1 = x0 + w0;",
    "y0 = floor(x0 * w0) + x1;",
    "y0 = x0 * w0 + index.s[-1] - x1;",
    "y0 = (int)(x0 * 4) % 3 + w0;",
];

fn elementwise(draft: &mut Draft, x: Id) -> Option<Call> {
    use Op::*;
    let dtype = draft.dtype(x);
    Some(match draft.bytes().below(16) {
        0..3 => Call::new(draft.pick(Op::UNARY), [x]),
        choice @ 3..9 => {
            let op = draft.pick(if choice < 5 { Op::BINARY } else { &[Add, Add, Mul, Mul, Sub] });
            let mut inputs = [x.into(), other(draft, x)?];
            inputs.rotate_left(draft.pick(&[0, 0, 1]));
            Call::new(op, inputs)
        }
        9 if dtype == DType::Bool => {
            let dtype = any_dtype(draft);
            let a = beside(draft, x, dtype)?;
            Call::new(Where, [x, a]).and(other(draft, a)?)
        }
        9 => {
            let test = Call::new(draft.pick(&[Gt, Le, Eq]), [x]).and(other(draft, x)?);
            let mut sides = [x.into(), other(draft, x)?];
            sides.rotate_left(draft.bytes().below(2));
            Call::new(Where, [draft.call(test)?.into(), sides[0], sides[1]])
        }
        10 => {
            let mask = beside(draft, x, DType::Bool)?;
            Call::new(MaskedFill, [x, mask]).with("value", number(draft, dtype))
        }
        11 => {
            let bounds = draft.pick(&[&["min"][..], &["max"], &["min", "max"]]);
            let bound = |call: Call, &name| call.with(name, number(draft, dtype));
            bounds.iter().fold(Call::new(Clamp, [x]), bound)
        }
        12 => Call::new(Cast, [x]).with("dtype", any_dtype(draft).name()),
        13 => Call::new(Copy, [x]),
        14 => {
            let shape = draft.shape(x);
            let mut inputs = [x, draft.operand(dtype, &shape)?];
            inputs.rotate_left(draft.bytes().below(2));
            let kind = draft.pick(&["relu", "relu6", "tanh", "sigmoid", "gelu", "identity"]);
            Call::new(ActivationBackward, inputs).with("kind", kind)
        }
        _ => {
            let other_dtype = if draft.one_in(4) { any_dtype(draft) } else { dtype };
            let call = Call::new(Pointwise, [x, beside(draft, x, other_dtype)?]);
            Call { code: vec![draft.pick(CODES)], ..call.and(number(draft, dtype)) }
        }
    })
}

/// Elementwise calls with some views between them, and often a reduction at the end.
fn chain(draft: &mut Draft) -> Option<Id> {
    let first = start(draft)?;
    chain_from(draft, first)
}

fn chain_from(draft: &mut Draft, mut x: Id) -> Option<Id> {
    for _ in 0..draft.pick(&[1, 2, 3, 4, 6, 9]) {
        let next = match draft.bytes().below(12) {
            0 => view_of(draft, x),
            choice => elementwise(draft, x).and_then(|call| match choice {
                1 => draft.call(call.to(Dest::Into(x, 0.0))),
                _ => draft.call(call),
            }),
        };
        x = next.unwrap_or(x);
    }
    if !draft.one_in(3) {
        return Some(x);
    }
    let op = draft.pick(&[Op::Sum, Op::Sum, Op::SumAbs, Op::Mean, Op::Max, Op::Min, Op::Var]);
    let rank = draft.tensor(x).rank() as i64;
    let mut axes = Vec::from_iter((0..rank).filter(|_| draft.one_in(2)));
    axes.iter_mut().filter(|_| draft.one_in(2)).for_each(|axis| *axis -= rank);
    let call = Call::new(op, [x]).with("axes", Value::List(axes)).with("keepdim", draft.one_in(2));
    draft.call(call).or(Some(x))
}

fn view(draft: &mut Draft) -> Option<Id> {
    let x = start(draft)?;
    view_of(draft, x)
}

/// A view, or a copy in another order.
fn view_of(draft: &mut Draft, x: Id) -> Option<Id> {
    let mut shape = draft.shape(x);
    let axis = draft.bytes().below(shape.len());
    let order = draft.bytes().order(shape.len());
    let at = draft.bytes().below(shape.get(axis).copied().unwrap_or(0));
    let count = draft.pick(&[1, 2, 2, 3]);
    match draft.bytes().below(12) {
        0 => draft.method(x, move |x| x.slice(axis, at..at + count)),
        1 => draft.method(x, move |x| x.slice_step(axis, at / 2.., count)),
        2 => draft.method(x, move |x| x.select(axis, at)),
        3 | 4 => draft.method(x, move |x| x.permute(&order[..])),
        5 if draft.tensor(x).len() < 1000 => {
            shape.insert(axis, count);
            draft.method(x, move |x| x.unsqueeze(axis)?.expand(&shape[..]))
        }
        6 => draft.method(x, |x| x.reshape([-1])),
        7 => {
            shape.reverse();
            draft.method(x, move |x| x.view(&shape[..]))
        }
        8 => draft.method(x, Tensor::contiguous),
        9 => draft.method(x, move |x| x.copy_in_order(&order[..])),
        10 => draft.method(x, move |x| {
            let y = x.backend().empty(x.shape(), x.dtype())?;
            y.slice(axis, at..)?.copy_from(&x.slice(axis, at..)?)?;
            y.slice(axis, ..at)?.copy_from(&x.slice(axis, ..at)?)?;
            Ok(y)
        }),
        _ => draft.strided(draft.dtype(x), &shape),
    }
}

/// A call of any operation.
fn any(draft: &mut Draft) -> Option<Id> {
    let mut call = draft.any_call()?;
    if draft.one_in(2) {
        call = draft.redirect(call)?;
    }
    let results = Vec::from_iter(draft.call_all(call)?.into_iter().flatten());
    results.get(draft.bytes().below(results.len())).copied()
}

/// An earlier call again, or one that differs from it in a number.
fn repeat(draft: &mut Draft) -> Option<Id> {
    let count = draft.program.lines.len();
    let at = draft.bytes().below(count);
    let line = draft.program.lines.get(at)?.clone();
    let Action::Call(mut call) = line.action else { return None };
    if draft.one_in(3) {
        let victim = call.tensors().chain(line.results.into_iter().flatten()).collect::<Vec<_>>();
        let victim = *victim.get(draft.bytes().below(victim.len()))?;
        draft.disturb(victim);
    }
    for input in &mut call.inputs {
        if matches!(input, Arg::Number(_)) && draft.one_in(3) {
            *input = 3.0.into();
        }
    }
    for (_, value) in &mut call.params {
        if matches!(value, Value::Number(_)) && draft.one_in(4) {
            *value = 1.into();
        }
    }
    let y = draft.call(call)?;
    chain_from(draft, y)
}

/// A result that is then copied into another tensor.
fn assign(draft: &mut Draft) -> Option<Id> {
    let y = draft.pick::<Form>(&[chain, any])(draft)?;
    let target = draft.operand(draft.dtype(y), &draft.shape(y))?;
    if draft.one_in(4) {
        draft.disturb(target);
    }
    draft.call(Call::new(Op::Copy, [y]).to(Dest::Into(target, 0.0)))
}

/// A filled tensor whose slices are written one by one, as a gradient's are.
fn parts(draft: &mut Draft) -> Option<Id> {
    let dtype = any_dtype(draft);
    let mut shape = vec![draft.bytes().length(), draft.bytes().length()];
    let axis = draft.bytes().below(2);
    let width = shape[axis];
    let count = draft.pick(&[2, 3, 4]);
    let step = draft.pick(&[1, 1, 1, count]);
    shape[axis] *= count;
    let value = draft.pick(&[0.0, 0.0, 0.0, 1.0]);
    let whole = draft.call(full(&shape, dtype).with("value", value))?;
    for part in draft.bytes().order(count) {
        let at = if step == 1 { part * width } else { part };
        let at = draft.or(at, &[at + 1, 0]);
        let slice =
            draft.method(whole, move |x| x.slice_step(axis, at..at + width * step, step))?;
        let x = draft.operand(dtype, &draft.shape(slice))?;
        let call = match draft.bytes().below(12) {
            0..4 => Call::new(Op::Add, [slice, x]).to(Dest::Into(slice, 0.0)),
            4..7 => elementwise(draft, x)?.to(Dest::Into(slice, draft.pick(&[1.0, 0.5, 0.0]))),
            7 => Call::new(draft.pick(Op::BINARY), [x, slice]).to(Dest::Into(slice, 0.0)),
            8 => Call::new(Op::Copy, [x]).to(Dest::Into(slice, 0.0)),
            9 => {
                let call = Call::new(Op::SliceAssign, [whole, x]).with("axis", axis);
                call.with("start", at).with("scale", draft.pick(&[0.0, 1.0]))
            }
            10 => Call::new(Op::Add, [x, draft.pick(&[slice, whole])]),
            _ => continue,
        };
        let y = draft.call(call).filter(|_| draft.one_in(6));
        draft.program.outputs.extend(y);
    }
    Some(whole)
}

/// A `cat` of new results, of the slices of one tensor, or of another `cat`.
fn join(draft: &mut Draft) -> Option<Id> {
    let x = if draft.one_in(4) { join(draft)? } else { start(draft)? };
    let shape = draft.shape(x);
    let axis = if draft.one_in(2) { 0 } else { draft.bytes().below(shape.len()) };
    let cut = draft.bytes().below(shape.get(axis)? + 1);
    let is_split = draft.one_in(3);
    let mut parts = Vec::new();
    for range in [draft.pick(&[0, 0, 1])..cut, draft.or(cut, &[0, cut + 1])..shape[axis]] {
        let part = match is_split {
            true => draft.method(x, move |x| x.slice(axis, range.clone()))?,
            false if draft.one_in(4) => x,
            false => {
                let call = elementwise(draft, x)?;
                draft.call(call).filter(|&y| draft.dtype(y) == draft.dtype(x)).unwrap_or(x)
            }
        };
        parts.push(part);
    }
    let y = draft.call(Call::new(Op::Cat, parts.clone()).with("axis", axis))?;
    if draft.one_in(3) {
        let victim = draft.pick(&[x, y, parts[0], parts[1]]);
        draft.disturb(victim);
    }
    if draft.one_in(2) { chain_from(draft, y) } else { Some(y) }
}

/// A call with a parameter that changes from round to round.
fn vary(draft: &mut Draft) -> Option<Id> {
    let x = start(draft)?;
    let dtype = draft.dtype(x);
    let shape = draft.shape(x);
    let state = |draft: &mut Draft| draft.positive(Role::State, dtype, &shape);
    let mut numbers = Vec::from_iter((0..3).map(|_| Scalar::from(number(draft, dtype))));
    let (call, name) = match draft.bytes().below(6) {
        0 => (full(draft.pick(&[&shape[..], &[]]), dtype), "value"),
        1 => {
            numbers = vec![0.into(), 5.into(), 1000.into()];
            (Call { op: Op::Random, ..full(&shape, dtype) }.with("seed", 7), "offset")
        }
        2 => {
            numbers = vec![0.into(), 2.into(), 1.into()];
            let longer = [&[shape.first()? + 2], &shape[1..]].concat();
            let mut cache = draft.operand(dtype, &longer)?;
            if draft.one_in(3) {
                cache = draft.call(full(&longer, dtype).with("value", 0))?;
            }
            let call = Call::new(Op::SliceAssign, [cache, x]).with("axis", 0);
            (call.with("scale", draft.pick(&[0.0, 1.0])), "start")
        }
        3 if dtype.is_float() => {
            (Call::new(Op::AdamUpdate, [state(draft)?, x, state(draft)?, state(draft)?]), "rate")
        }
        _ => {
            let call = draft.any_call()?;
            let mut fields = call.op.def().params?.fields.iter().rev();
            let field = fields.find(|field| matches!(field.kind, Kind::Real | Kind::Number))?;
            numbers = draft.pick(&[[1.0, 0.0, 0.5], [0.0, 1.0, 1.0]]).map(Scalar::from).into();
            (call, field.name)
        }
    };
    let y = draft.call(Call { varies: Some((name, numbers)), ..call })?;
    if draft.one_in(2) { chain_from(draft, y) } else { Some(y) }
}

/// A tensor that is computed from a constant, and then meets an input.
fn from_constants(draft: &mut Draft) -> Option<Id> {
    let dtype = any_dtype(draft);
    let shape = any_shape(draft);
    let constant = draft.fresh(Role::Constant, dtype, &shape)?;
    let y = chain_from(draft, constant)?;
    let x = draft.fresh(Role::Input, draft.dtype(y), &draft.shape(y))?;
    draft.call(Call::new(Op::Add, [x, y]))
}
