//! A bias, a residual and an activation after a product become a part of it, and so does an
//! activation after a batch norm.
//!
//! A product moves down to a sum, since the other term may be computed after it. An activation moves
//! up to its product.

use super::matching::{Approved, Made, Matcher, apply};
use super::products::Product;
use crate::graph::ir::{Ir, View};
use crate::params::{BatchNorm, Clamp};
use crate::{Activation, Op, Scalar};
use nn_plugin_api::operands::relu::{X, out};

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    apply(ir, |m, call| if call.node.op == Op::Add { sum(m, call) } else { activation(m, call) });
}

/// Of two products, the one whose input is more recent takes the other as its residual. The other
/// is then free to run earlier, as are the projections of all the inputs of a recurrent layer.
fn sum(m: &Matcher, add: Made) -> Option<Approved> {
    let mut orders = add.either_way().map(|[own, term]| Some((m.maker(own)?, term)));
    let mut candidates = [orders.next()?, orders.next()?];
    candidates.sort_by_key(|candidate| {
        let (call, _) = candidate.as_ref()?;
        let writes = m.uses.writes(call.node.input(X)?.buffer);
        Some((writes[..writes.partition_point(|&at| at < call.at)].last().copied(), call.at))
    });
    candidates.into_iter().rev().flatten().find_map(|(call, term)| add_term(m, add, call, term))
}

fn add_term(m: &Matcher, add: Made, call: Made, term: View) -> Option<Approved> {
    let mut product = Product::of(call.node).filter(Product::is_sum)?;
    let term = call.arrange(&term)?;
    match term.along(product.channels()) {
        Some(bias) if product.bias.is_none() && !bias.repeats() => product.bias = Some(bias),
        _ if product.residual.is_none() && !term.repeats() => product.residual = Some(term),
        _ => return None,
    }
    product.y = call.arrange(add.result)?;
    m.approve(m.rewrite(&add, [call.at]), product.node()?)
}

fn activation(m: &Matcher, last: Made) -> Option<Approved> {
    let Function { kind, x, helper } = function(m, &last)?;
    let is_helper = |reader: Made| function(m, &reader).is_some_and(|f| f.helper == Some(last.at));
    if kind == Activation::Sigmoid && m.only_reader(&last).is_some_and(is_helper) {
        return None;
    }
    let call = m.maker(x)?;
    let y = call.arrange(last.result)?;
    let approve = |node| m.approve(m.rewrite(&call, helper.into_iter().chain([last.at])), node);
    if call.node.op == Op::BatchNorm {
        let norm = call.node.params::<BatchNorm>()?;
        let mut node = call.node.clone().with(norm.activation(kind));
        node.outputs[out::Y] = Some(y.into());
        return approve(node).filter(|_| norm.activation == Activation::Identity);
    }
    let plain = Product::of(call.node).filter(Product::is_sum)?;
    let fused = Product { activation: kind, y, ..plain };
    let with_pre = Product { pre: Some(plain.y), ..fused };
    approve(fused.node()?).or_else(|| approve(with_pre.node().filter(|_| plain.window.is_none())?))
}

/// An activation of x, as one call computes it, or two.
struct Function {
    kind: Activation,
    x: View,
    /// The earlier of the two.
    helper: Option<usize>,
}

fn function(m: &Matcher, call: &Made) -> Option<Function> {
    let alone = |kind, x| Some(Function { kind, x, helper: None });
    match call.node.op {
        Op::Copy => None,
        Op::Clamp => {
            let Clamp { min, max, .. } = call.node.params()?;
            match (min?.to_f64(), max.map_or(f64::INFINITY, Scalar::to_f64)) {
                (0.0, f64::INFINITY) => alone(Activation::Relu, call.operand(X)?),
                (0.0, 6.0) => alone(Activation::Relu6, call.operand(X)?),
                _ => None,
            }
        }
        Op::Maximum => {
            let (x, _) = call.with_number().filter(|&(_, least)| least == 0.0)?;
            alone(Activation::Relu, x)
        }
        Op::Mul => call.either_way().find_map(|[x, gate]| {
            let sigmoid = m.made_by(Op::Sigmoid, gate).filter(|call| call.operand(X) == Some(x))?;
            Some(Function { kind: Activation::Silu, x, helper: Some(sigmoid.at) })
        }),
        op => alone(*Activation::ALL.iter().find(|kind| kind.op() == op)?, call.operand(X)?),
    }
}
