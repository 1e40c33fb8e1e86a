//! `x * rsqrt(mean(x * x) + eps)` over the last axis becomes rms_norm, as does the division by the
//! root. That call then takes in the casts from and to 16 bits around it, and a scale after it.

use super::matching::{Approved, Made, Matcher, apply};
use crate::graph::ir::{Ir, Node, View};
use crate::params::{Reduce, RmsNorm};
use crate::{DType, Op, ints};
use nn_plugin_api::Layout;
use nn_plugin_api::operands::div::{A, B};
use nn_plugin_api::operands::rms_norm::{GAMMA, X, out};

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    apply(ir, |m, call| match call.node.op {
        Op::Div => norm(m, call, call.operand(A)?, m.made_by(Op::Sqrt, call.operand(B)?)?),
        Op::Mul => call.either_way().find_map(|[x, factor]| {
            let root = m.made_by(Op::Rsqrt, factor);
            root.and_then(|root| norm(m, call, x, root)).or_else(|| scale(m, call, x, factor))
        }),
        Op::Cast => narrow(m, call),
        _ => None,
    });
}

fn norm(m: &Matcher, last: Made, x: View, root: Made) -> Option<Approved> {
    let sum = m.made_by(Op::Add, root.operand(X)?)?;
    let (power, eps) = sum.with_number()?;
    let mean = m.made_by(Op::Mean, power)?;
    let squares = *mean.node.input(X)?;
    let &[axis] = &mean.node.params::<Reduce>()?.axes[..] else { return None };
    let (&width, leading) = squares.shape().split_last()?;
    let square = m.maker(squares)?;

    // Each element must meet the mean of its own row.
    let column = [leading, &[1]].concat();
    let means = mean.result.reshape(&column)?.broadcast(squares.shape())?;
    let is_norm = ints::axis(axis, squares.rank()).ok()? == leading.len()
        && x.shape().last() == Some(&width)
        && base(&square)?.reshape(x.shape())? == x
        && means.reshape(x.shape())? == power;
    // In f16 the squares overflow from 256 on, which those of the operation do not.
    if !is_norm || x.dtype == DType::F16 {
        return None;
    }

    let absorbed = [square.at, mean.at, sum.at, root.at];
    let node = |rstd: View| {
        let outputs = vec![Some((*last.result).into()), Some(rstd.into())];
        Node::new(Op::RmsNorm, vec![x.into()], outputs).with(RmsNorm::new(eps))
    };
    // A backward pass reads the factor too.
    let factors = root.view.slice(x.rank() - 1, 0, 1)?;
    let is_rstd = root.node.op == Op::Rsqrt && !x.dtype.is_half() && m.ir.is_whole(&factors);
    let mut rewrite = m.rewrite(&last, absorbed);
    let rstd = match is_rstd {
        true => factors,
        false => rewrite.temporary(x.dtype.widened(), Layout::contiguous(factors.shape())?),
    };
    m.approve(rewrite, node(rstd))
}

/// What a call takes the square of.
fn base(square: &Made) -> Option<View> {
    match square.node.op {
        Op::Pow => square.with_number().filter(|&(_, power)| power == 2.0).map(|(x, _)| x),
        Op::Mul => square.operand(A).filter(|&x| square.operand(B) == Some(x)),
        _ => None,
    }
}

/// The rms_norm with no scale that made `normal`, and its call with the result of `last`.
fn moved<'a>(m: &Matcher<'a>, last: &Made, normal: View) -> Option<(Made<'a>, Node)> {
    let norm = m.made_by(Op::RmsNorm, normal).filter(|norm| norm.node.input(GAMMA).is_none())?;
    let mut node = norm.node.clone();
    node.outputs[out::Y] = Some(norm.arrange(last.result)?.into());
    Some((norm, node))
}

fn scale(m: &Matcher, mul: Made, normal: View, factor: View) -> Option<Approved> {
    let (norm, mut node) = moved(m, &mul, normal)?;
    let gamma = norm.arrange(&factor)?.along(norm.result.rank() - 1)?;
    node.inputs = vec![node.inputs[X], gamma.into()];
    m.approve(m.rewrite(&mul, [norm.at]), node)
}

/// The operation computes in f32 by itself.
fn narrow(m: &Matcher, cast: Made) -> Option<Approved> {
    let (norm, mut node) = moved(m, &cast, cast.operand(X)?)?;
    let widening = m.made_by(Op::Cast, *node.input(X)?)?;
    let x = widening.operand(X).filter(|x| x.dtype == cast.result.dtype && x.dtype.is_half())?;
    node.inputs[X] = x.into();
    m.approve(m.rewrite(&cast, [widening.at, norm.at]), node)
}
