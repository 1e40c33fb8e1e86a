//! `matmul(softmax(scale * matmul(q, transpose(k)) + mask), v)` becomes attention, which never holds
//! the scores. The scale may also be on q or k, and the mask may put minus infinity in their place.
//!
//! A query that sees no key gives NaN in the plain calls, and zeros in the operation. So unless the
//! mask is a constant with no such row, the NaN is put back where lse is minus infinity.

use super::matching::{Approved, Made, Matcher, Rewrite, apply};
use crate::graph::ir::{Ir, Node, Operand, Role, View};
use crate::memory::zeroed;
use crate::params::{Attention, Axis, Cast, Full, MaskedFill};
use crate::{DType, Op, Result, Scalar, Tensor, ints};
use nn_plugin_api::Layout;
use nn_plugin_api::operands::softmax::X;
use nn_plugin_api::operands::{masked_fill, matmul, r#where};

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    let mut masks = CheckedMasks::default();
    apply(ir, |m, call| attention(m, call.of(Op::Matmul)?, &mut masks));
}

const MANY_HEADS: usize = 128;
const FEW_KEYS: usize = 16;

#[derive(Clone, Copy)]
enum Mask {
    /// As the operation takes it: added, or true where a query attends.
    Ready(View),
    /// True where it does not.
    Hidden(View),
}

/// A walk from the result back to q, k and v.
#[derive(Clone)]
struct Trail<'a> {
    m: &'a Matcher<'a>,
    dtype: DType,
    absorbed: Vec<usize>,
    scale: f64,
}

fn attention(m: &Matcher, last: Made, masks: &mut CheckedMasks) -> Option<Approved> {
    let mut trail = Trail { m, dtype: last.result.dtype, absorbed: Vec::new(), scale: 1.0 };
    let [weights, v] = factors(&last)?;
    let softmax = m.made_by(Op::Softmax, trail.before_casts(weights))?;
    let shape = softmax.result.shape();
    let axis = ints::axis(softmax.node.params::<Axis>()?.axis, shape.len()).ok()?;
    if axis + 1 != shape.len() || !is_whole_result(&softmax) {
        return None;
    }
    trail.absorbed.push(softmax.at);
    let masked = trail.before_casts(*softmax.node.input(X)?);
    let (mut trail, product, mask) =
        maskings(m, masked).into_iter().find_map(|(scores, mask)| {
            let mut trail = trail.clone();
            trail.absorbed.extend(mask.map(|(at, _)| at));
            let product = m.made_by(Op::Matmul, trail.before_scales(scores, true))?;
            is_whole_result(&product).then_some((trail, product, mask.map(|(_, mask)| mask)))
        })?;
    trail.absorbed.push(product.at);

    // The softmax tells batches from heads, which the products may have as one axis.
    let (batches, &[queries, _]) = shape.split_last_chunk()?;
    let (&heads, leading) = batches.split_last().unwrap_or((&1, &[]));
    let batch = leading.iter().product();
    let by_head = |view: View| {
        let &[rows, columns] = view.shape().last_chunk()?;
        view.reshape(&[batch, heads, rows, columns])
    };
    let [q, k] = factors(&product)?;
    let q = trail.before_scales(by_head(q)?, false);
    let k = trail.before_scales(by_head(k.transposed()?)?, false);
    let v = trail.before_copies(by_head(v)?);
    let [k, v] = trail.before_repeats([k, v]).unwrap_or([k, v]);
    let y = by_head(*last.result)?;
    // The kernel takes each head apart, so products are quicker for many that are tiny or share keys.
    let shares_keys = k.layout.axes().take(2).all(|(len, stride)| len == 1 || stride == 0);
    let is_splintered = batch * heads >= MANY_HEADS && (k.shape()[2] <= FEW_KEYS || shares_keys);
    if is_splintered || q.dtype != trail.dtype || !(trail.scale as f32).is_normal() {
        return None;
    }

    let mut rewrite = m.rewrite(&last, trail.absorbed);
    let (operand, can_blind) = match mask {
        None => (None, false),
        Some(Mask::Ready(mask)) => (Some(by_head(mask)?), masks.can_blind(m.ir, mask, false)),
        Some(Mask::Hidden(mask)) => {
            let attended = inverted(&mut rewrite, by_head(mask)?)?;
            (Some(attended), masks.can_blind(m.ir, mask, true))
        }
    };
    let lse = rewrite.temporary(y.dtype.widened(), Layout::contiguous(&[batch, heads, queries])?);
    let call = |y: View| {
        let inputs = vec![q.into(), k.into(), v.into(), operand.into()];
        let node = Node::new(Op::Attention, inputs, vec![Some(y.into()), Some(lse.into())]);
        node.with(Attention::new().scale(Some(trail.scale)))
    };
    if !can_blind {
        return m.approve(rewrite, call(y));
    }
    let unfilled = rewrite.temporary(y.dtype, Layout::contiguous(y.shape())?);
    rewrite.prepare(call(unfilled));
    let nans = nan_where_blind(&mut rewrite, lse.reshape(&[batch, heads, queries, 1])?, y.dtype)?;
    let sum = Node::new(Op::Add, vec![unfilled.into(), nans.into()], vec![Some(y.into())]);
    m.approve(rewrite, sum)
}

/// NaN for each query that sees no key, and 0 for the others.
fn nan_where_blind(rewrite: &mut Rewrite, lse: View, dtype: DType) -> Option<View> {
    let lowest = Operand::Scalar(f64::NEG_INFINITY.into());
    let is_blind = rewrite.compute(Op::Eq, &[lse.into(), lowest], None, DType::Bool)?.into();
    let flags = rewrite.compute(Op::Cast, &[is_blind], Some(Cast::new(dtype).into()), dtype)?;
    let nan = MaskedFill::new(f64::NAN.into());
    rewrite.compute(Op::MaskedFill, &[flags.into(), is_blind], Some(nan.into()), dtype)
}

/// Both sides of a matmul, with the batch axes of its result.
fn factors(product: &Made) -> Option<[View; 2]> {
    let (batch, _) = product.result.shape().split_last_chunk::<2>()?;
    let factor = |input| {
        let view = product.node.input(input)?;
        view.broadcast(&[batch, view.shape().last_chunk::<2>()?].concat())
    };
    Some([factor(matmul::A)?, factor(matmul::B)?])
}

/// Whether the view has the matrices of the result, each once and in their order.
fn is_whole_result(Made { view, result, .. }: &Made) -> bool {
    let [own, other] = [view, *result].map(|view| view.shape().last_chunk::<2>());
    own.is_some() && own == other && view.reshape(result.shape()) == Some(**result)
}

/// The ways to read a softmax's input: as scores, and a mask with the call that applies it.
fn maskings(m: &Matcher, masked: View) -> Vec<(View, Option<(usize, Mask)>)> {
    let mut ways = vec![(masked, None)];
    let Some(call) = m.maker(masked) else { return ways };
    let mut add = |scores: Option<View>, mask: Option<Mask>| {
        ways.extend(scores.zip(mask).map(|(scores, mask)| (scores, Some((call.at, mask)))));
    };
    let hides = |input: usize| {
        let is_lowest = |number: Scalar| number.to_f64() == f64::NEG_INFINITY;
        match call.node.inputs[input] {
            Operand::Scalar(number) => is_lowest(number),
            Operand::View(view) => {
                let full = m.made_by(Op::Full, view).and_then(|full| full.node.params());
                full.is_some_and(|full: Full| is_lowest(full.value))
            }
            _ => false,
        }
    };
    match call.node.op {
        Op::Add => call.either_way().for_each(|[a, b]| add(Some(a), Some(Mask::Ready(b)))),
        Op::MaskedFill if call.node.params() == Some(MaskedFill::new(f64::NEG_INFINITY.into())) => {
            add(call.operand(masked_fill::X), call.operand(masked_fill::MASK).map(Mask::Hidden));
        }
        Op::Where if hides(r#where::B) => {
            add(call.operand(r#where::A), call.operand(r#where::CONDITION).map(Mask::Ready));
        }
        Op::Where if hides(r#where::A) => {
            add(call.operand(r#where::B), call.operand(r#where::CONDITION).map(Mask::Hidden));
        }
        _ => {}
    }
    ways
}

impl Trail<'_> {
    /// Goes back over each call that `step` gives an operand of, while nothing else needs its result.
    fn back(&mut self, mut view: View, step: impl Fn(&Made) -> Option<(View, f64)>) -> View {
        while let Some(call) = self.m.maker(view).filter(|call| self.m.only_reader(call).is_some())
            && let Some((operand, factor)) = step(&call)
            && self.m.uses.writes(operand.buffer).last().is_none_or(|&write| write < call.at)
        {
            self.absorbed.push(call.at);
            self.scale *= factor;
            view = operand;
        }
        view
    }

    fn before_copies(&mut self, view: View) -> View {
        self.back(view, |call| Some((call.of(Op::Copy)?.operand(X)?, 1.0)))
    }

    fn before_casts(&mut self, view: View) -> View {
        let dtype = self.dtype;
        self.back(view, |call| Some((unrounded(call, dtype)?, 1.0)))
    }

    fn before_scales(&mut self, view: View, takes_casts: bool) -> View {
        let dtype = self.dtype;
        self.back(view, |call| match call.node.op {
            Op::Mul => call.with_number(),
            Op::Div => call.with_number().map(|(x, divisor)| (x, 1.0 / divisor)),
            Op::Cast if !takes_casts => None,
            _ => Some((unrounded(call, dtype)?, 1.0)),
        })
    }

    /// k and v with fewer heads, if both are copies that repeat each head equally often.
    fn before_repeats(&mut self, repeated: [View; 2]) -> Option<[View; 2]> {
        let [k, v] = repeated.map(|view| {
            let copy =
                self.m.made_by(Op::Copy, view).filter(|c| self.m.only_reader(c).is_some())?;
            let source = copy.node.input(X)?.broadcast(copy.result.shape())?;
            let (times, _) = source.layout.axes().find(|&(len, stride)| len > 1 && stride == 0)?;
            let &[batch, heads, keys, width] = view.shape() else { return None };
            let runs = view.reshape(&[batch, heads / times, times, keys, width])?;
            let runs = runs.carried(copy.result, &source).filter(|r| r.layout.strides()[2] == 0)?;
            Some((copy.at, runs.without(2)))
        });
        let ((k_at, k), (v_at, v)) =
            k.zip(v).filter(|((_, k), (_, v))| k.shape()[1] == v.shape()[1])?;
        self.absorbed.extend([k_at, v_at]);
        Some([k, v])
    }
}

/// The operand of a copy, or of a cast between a dtype and the one that the operation computes in.
fn unrounded(call: &Made, dtype: DType) -> Option<View> {
    let x = call.of(Op::Copy).or(call.of(Op::Cast))?.operand(X)?;
    (x.dtype == dtype || x.dtype == dtype.widened()).then_some(x)
}

/// A view with length 1 on the axes that it is broadcast along.
fn distinct(view: View) -> Option<View> {
    let mut axes = view.layout.strides().iter().enumerate();
    axes.try_fold(
        view,
        |view, (axis, &stride)| if stride == 0 { view.slice(axis, 0, 1) } else { Some(view) },
    )
}

fn inverted(rewrite: &mut Rewrite, mask: View) -> Option<View> {
    let inputs = [distinct(mask)?.into(), Operand::Scalar(0.into())];
    rewrite.compute(Op::Eq, &inputs, None, DType::Bool)
}

/// The last mask that was read, whether it hides where it is true, and what was found. The layers of
/// a model share one.
#[derive(Default)]
struct CheckedMasks(Option<(View, bool, bool)>);

impl CheckedMasks {
    /// Whether a mask may hide all the keys from a query.
    fn can_blind(&mut self, ir: &Ir, mask: View, hides: bool) -> bool {
        let (Role::Constant(storage, _), Some(mask)) =
            (&ir.buffers[mask.buffer].role, distinct(mask))
        else {
            return true;
        };
        let known = self.0.filter(|&(own, own_hides, _)| (own, own_hides) == (mask, hides));
        let found = known.map_or_else(
            || has_blind_row(&mask.of(storage), hides).unwrap_or(true),
            |(.., found)| found,
        );
        self.0 = Some((mask, hides, found));
        found
    }
}

fn has_blind_row(mask: &Tensor, hides: bool) -> Result<bool> {
    let dtype = mask.dtype();
    let hidden = match dtype {
        DType::Bool => Some(u64::from(hides)),
        _ => Scalar::from(f64::NEG_INFINITY).to_bits(dtype),
    };
    let hidden = &hidden.unwrap_or_default().to_le_bytes()[..dtype.size()];
    let mut bytes = zeroed::<u8>(mask.len() * dtype.size())?;
    mask.read_bytes(&mut bytes)?;
    let keys = mask.shape().last().copied().unwrap_or(1);
    Ok(bytes
        .chunks(keys * dtype.size())
        .any(|row| row.chunks(dtype.size()).all(|own| own == hidden)))
}
