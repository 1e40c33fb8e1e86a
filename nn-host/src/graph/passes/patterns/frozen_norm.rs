//! A constant scale and shift of each channel, after a product with constant weights, go into those
//! weights and the bias. A batch norm on its running statistics is the usual case.
//!
//! The new weights are the results of new calls, which `fold` then computes once.

use super::matching::{Approved, Made, Matcher, Rewrite, apply};
use super::products::Product;
use crate::graph::ir::{Ir, Operand, View};
use crate::graph::passes::fold;
use crate::params::{BatchNorm, Cast};
use crate::{Activation, DType, Op};
use nn_plugin_api::operands::add::{A, B};
use nn_plugin_api::operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR, X};

/// The most calls that are folded at once.
const LONGEST_CHAIN: usize = 8;

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    let Some(known) = fold::known(ir) else { return };
    // A buffer that this pass has added holds weights.
    let is_known = |view: &View| known.get(view.buffer) != Some(&false);
    apply(ir, |m, last| {
        let chain = Chain::ending_at(m, last, &is_known)?;
        // Only the whole chain is folded, so that 16-bit weights are rounded once.
        let longer = m.only_reader(&last).and_then(|next| Chain::ending_at(m, next, &is_known));
        if longer.is_some() { None } else { chain.fold(m, &last) }
    });
}

/// What a call does to each channel, with a number for each.
#[derive(Clone, Copy)]
enum Step {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Divides by the root of the number plus this.
    Normalize(f64),
}

/// A product and what follows it.
struct Chain {
    /// Its y and its activation are those of the last call.
    product: Product,
    /// From the last to the first.
    steps: Vec<(Step, View)>,
    /// The calls before the last.
    absorbed: Vec<usize>,
}

impl Chain {
    fn ending_at(m: &Matcher, last: Made, is_known: &dyn Fn(&View) -> bool) -> Option<Self> {
        let activation = activation(&last);
        let mut steps = Vec::new();
        let mut absorbed = Vec::new();
        let mut call = last;
        let plain = loop {
            call = m.maker(take_steps(&call, is_known, &mut steps)?)?;
            absorbed.push(call.at);
            if m.only_reader(&call).is_none() || absorbed.len() > LONGEST_CHAIN {
                return None;
            }
            match Product::of(call.node) {
                Some(product) => break product,
                None if self::activation(&call) != Activation::Identity => return None,
                None => {}
            }
        };
        // Scaled weights of 16 bits beside f32 would lose what the calls keep, and those of f16
        // could leave its range.
        let suits = plain.is_sum()
            && plain.residual.is_none()
            && plain.w.dtype == plain.y.dtype
            && plain.w.dtype != DType::F16
            && plain.bias.iter().chain([&plain.w]).all(is_known);
        for (_, numbers) in &mut steps {
            *numbers = call.arrange(numbers)?.along(plain.channels())?;
        }
        let product = Product { y: call.arrange(last.result)?, activation, ..plain };
        suits.then_some(Self { product, steps, absorbed })
    }

    fn fold(self, m: &Matcher, last: &Made) -> Option<Approved> {
        let Self { mut product, steps, absorbed } = self;
        let dtype = product.w.dtype;
        let mut math = Math { rewrite: m.rewrite(last, absorbed), dtype: dtype.widened() };
        let mut scale = None;
        let mut shift = product.bias;
        for (step, numbers) in steps.into_iter().rev() {
            let factor = match step {
                Step::Add | Step::Subtract => {
                    let op = if matches!(step, Step::Add) { Op::Add } else { Op::Sub };
                    shift = Some(
                        math.call(op, &[shift.map_or(number(0.0), Into::into), numbers.into()])?,
                    );
                    continue;
                }
                Step::Multiply => numbers,
                Step::Divide => math.call(Op::Div, &[number(1.0), numbers.into()])?,
                Step::Normalize(eps) => {
                    let variance = math.call(Op::Add, &[numbers.into(), number(eps)])?;
                    math.call(Op::Rsqrt, &[variance.into()])?
                }
            };
            scale =
                Some(math.call(Op::Mul, &[factor.into(), scale.map_or(number(1.0), Into::into)])?);
            if let Some(old) = shift {
                shift = Some(math.call(Op::Mul, &[old.into(), factor.into()])?);
            }
        }
        // A shift alone is a bias, for the epilogue.
        let scales = scale?.spread(0, product.w.shape())?;
        let scaled = math.call(Op::Mul, &[product.w.into(), scales.into()])?;
        product.w = math.cast(scaled, dtype)?;
        if let Some(shift) = shift {
            product.bias = Some(math.cast(shift, dtype)?);
        }
        m.approve(math.rewrite, product.node()?)
    }
}

fn activation(call: &Made) -> Activation {
    call.node.params().map_or(Activation::Identity, |norm: BatchNorm| norm.activation)
}

/// Adds the steps of a call, last first, and gives what it applies them to.
fn take_steps(
    call: &Made,
    is_known: &dyn Fn(&View) -> bool,
    steps: &mut Vec<(Step, View)>,
) -> Option<View> {
    let step = match call.node.op {
        Op::Add => Step::Add,
        Op::Sub => Step::Subtract,
        Op::Mul => Step::Multiply,
        Op::Div => Step::Divide,
        Op::BatchNorm => {
            let norm = call.node.params::<BatchNorm>().filter(|norm| !norm.training)?;
            let parts = [
                (Step::Add, BETA),
                (Step::Multiply, GAMMA),
                (Step::Normalize(norm.eps), RUNNING_VAR),
                (Step::Subtract, RUNNING_MEAN),
            ];
            for (step, input) in parts {
                let Some(numbers) = call.node.input(input) else { continue };
                let numbers = numbers.spread(1, call.result.shape()).filter(is_known)?;
                steps.push((step, call.beside(&numbers)?));
            }
            return call.operand(X);
        }
        _ => return None,
    };
    let [x, numbers] = match step {
        _ if is_known(call.node.input(B)?) => [A, B],
        Step::Add | Step::Multiply if is_known(call.node.input(A)?) => [B, A],
        _ => return None,
    };
    steps.push((step, call.operand(numbers)?));
    call.operand(x)
}

fn number(value: f64) -> Operand {
    Operand::Scalar(value.into())
}

/// Calls in one dtype, to which their tensors are cast.
struct Math {
    rewrite: Rewrite,
    dtype: DType,
}

impl Math {
    fn cast(&mut self, x: View, dtype: DType) -> Option<View> {
        if x.dtype == dtype {
            return Some(x);
        }
        self.rewrite.compute(Op::Cast, &[x.into()], Some(Cast::new(dtype).into()), dtype)
    }

    fn call(&mut self, op: Op, inputs: &[Operand]) -> Option<View> {
        let mut inputs = inputs.to_vec();
        for input in &mut inputs {
            if let Operand::View(view) = input {
                *view = self.cast(*view, self.dtype)?;
            }
        }
        self.rewrite.compute(op, &inputs, None, self.dtype)
    }
}
