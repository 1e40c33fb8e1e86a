//! The two usual ways to write a rotary embedding become rope, with pairs (a, b) that lie in the
//! halves of the last axis or next to each other:
//!
//! ```text
//! x * cos + cat(-b, a) * sin
//! cat(a * cos - b * sin, b * cos + a * sin)
//! ```
//!
//! In the first, cos and sin are as wide as x, and must be the same for both sides of a pair.

use super::matching::{Approved, Made, Matcher, apply};
use crate::graph::ir::{Ir, Node, Operand, View};
use crate::params::{Axis, Rope};
use crate::{Dims, Op, ints};
use nn_plugin_api::Layout;
use nn_plugin_api::operands::neg::X;
use nn_plugin_api::operands::sub::{A, B};

/// Through how many calls two tensors are followed to show that they are equal.
const DEPTH: usize = 8;

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    apply(ir, |m, call| match call.node.op {
        Op::Add => call.either_way().find_map(|terms| sum_of_wholes(m, call, terms)),
        Op::Cat => cat_of_sides(m, call),
        _ => None,
    });
}

fn sum_of_wholes(m: &Matcher, add: Made, [kept, turned]: [View; 2]) -> Option<Approved> {
    let kept = m.made_by(Op::Mul, kept)?;
    let turned = m.made_by(Op::Mul, turned)?;
    let attempt = |[x, cos]: [View; 2], [swapped, sin]: [View; 2], interleaved| {
        let cat = m.made_by(Op::Cat, swapped)?;
        let [a, b] = sides(x, interleaved)?;
        let [first, second] = sides(swapped, interleaved)?;
        let neg = m.made_by(Op::Neg, in_part(&cat, first)?)?;
        if neg.operand(X)? != b || in_part(&cat, second)? != a {
            return None;
        }
        let half = |table| {
            let [first, second] = sides(table, interleaved)?;
            are_equal(m, first, second, DEPTH).then_some(first)
        };
        let node = rope([x, half(cos)?, half(sin)?], *add.result, interleaved);
        m.approve(m.rewrite(&add, [kept.at, turned.at, cat.at, neg.at]), node)
    };
    kept.either_way().find_map(|kept| {
        turned.either_way().find_map(|turned| {
            [false, true].into_iter().find_map(|interleaved| attempt(kept, turned, interleaved))
        })
    })
}

fn cat_of_sides(m: &Matcher, cat: Made) -> Option<Approved> {
    let [Operand::View(first), Operand::View(second)] = cat.node.inputs[..] else { return None };
    let axis = axis(&cat)?;
    let len = first.shape()[axis];
    // A stack has its parts along an axis of their own.
    let side = |view: View| if len == 1 { view.without(axis) } else { view };
    let places = [0, len].map(|start| cat.result.slice(axis, start, len).map(side));
    let sub = m.made_by(Op::Sub, side(first))?;
    let add = m.made_by(Op::Add, side(second)).filter(|_| first.shape() == second.shape())?;
    let terms = [sub.operand(A), sub.operand(B), add.operand(A), add.operand(B)];
    let [a_cos, b_sin, third, fourth] = terms.map(|term| m.made_by(Op::Mul, term?));
    let (a_cos, b_sin, third, fourth) = (a_cos?, b_sin?, third?, fourth?);

    let is_product = |mul: &Made, factors| mul.either_way().any(|own| own == factors);
    let attempt = |[a, cos]: [View; 2], [b, sin]: [View; 2], interleaved| {
        let is_sum = |p: &Made, q: &Made| is_product(p, [b, cos]) && is_product(q, [a, sin]);
        if !is_sum(&third, &fourth) && !is_sum(&fourth, &third) {
            return None;
        }
        let x = joined([a, b], interleaved)?;
        let y = joined([places[0]?, places[1]?], interleaved)?;
        let absorbed = [sub, add, a_cos, b_sin, third, fourth].map(|call| call.at);
        m.approve(m.rewrite(&cat, absorbed), rope([x, cos, sin], y, interleaved))
    };
    a_cos.either_way().find_map(|a_cos| {
        b_sin.either_way().find_map(|b_sin| {
            [false, true].into_iter().find_map(|interleaved| attempt(a_cos, b_sin, interleaved))
        })
    })
}

fn rope(inputs: [View; 3], y: View, interleaved: bool) -> Node {
    let node = Node::new(Op::Rope, inputs.map(Operand::from).into(), vec![Some(y.into())]);
    node.with(Rope::new().interleaved(interleaved))
}

/// The first and the second element of each pair.
fn sides(pairs: View, interleaved: bool) -> Option<[View; 2]> {
    let half = pairs.shape().last().filter(|width| width.is_multiple_of(2))? / 2;
    let (second, step) = if interleaved { (1, 2) } else { (half, 1) };
    let side = |start| {
        Some(View { layout: pairs.layout.slice(pairs.rank() - 1, start, half, step)?, ..pairs })
    };
    Some([side(0)?, side(second)?])
}

/// The tensor that has these sides.
fn joined([a, b]: [View; 2], interleaved: bool) -> Option<View> {
    let mut shape = *a.layout.shape();
    let mut strides = Dims::new(a.layout.strides())?;
    let distance = b.layout.offset().checked_sub(a.layout.offset())?;
    *strides.last_mut()? =
        if interleaved { distance } else { distance.checked_div(*shape.last()?)? };
    *shape.last_mut()? *= 2;
    let pairs = View { layout: Layout::new(&shape, &strides, a.layout.offset())?, ..a };
    (sides(pairs, interleaved)? == [a, b]).then_some(pairs)
}

fn axis(cat: &Made) -> Option<usize> {
    ints::axis(cat.node.params::<Axis>()?.axis, cat.result.rank()).ok()
}

/// Where a view of a cat's result comes from, if that is one of two parts.
fn in_part(cat: &Made, view: View) -> Option<View> {
    let [Operand::View(first), Operand::View(second)] = cat.node.inputs[..] else { return None };
    let axis = axis(cat)?;
    [(first, 0), (second, first.shape()[axis])].into_iter().find_map(|(part, start)| {
        view.carried(&cat.result.slice(axis, start, part.shape()[axis])?, &part)
    })
}

/// Whether two views that one call reads surely hold the same values.
fn are_equal(m: &Matcher, a: View, b: View, depth: usize) -> bool {
    if a == b {
        return true;
    }
    let Some((a, b)) = m.maker(a).zip(m.maker(b)).filter(|(a, b)| a.at == b.at && depth > 0) else {
        return false;
    };
    let both = |a: Option<View>, b| a.zip(b).is_some_and(|(a, b)| are_equal(m, a, b, depth - 1));
    let op = a.node.op;
    if op == Op::Cat {
        return both(in_part(&a, a.view), in_part(&b, b.view));
    }
    let is_elementwise =
        matches!(op, Op::Copy | Op::Cast) || Op::UNARY.contains(&op) || Op::BINARY.contains(&op);
    let mut tensors = a.node.inputs.iter().filter_map(Operand::view);
    is_elementwise && tensors.all(|tensor| both(a.beside(tensor), b.beside(tensor)))
}
