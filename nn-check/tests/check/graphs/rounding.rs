//! Tells rounding from a fault.
//!
//! Most replays give the very bits of the eager calls. Where one does not, those calls run again
//! many times, with every result that they round moved at random by about its rounding error. An
//! element may then be off by twice the most that this has moved it. So each has a bound of its own,
//! which is wide only after a cancellation or at a threshold, and is zero where nothing rounds.

use super::program::{Action, Call, Data, Machine, Program};
use super::rounds::{Outcome, Round};
use nn_host::{Backend, DType, Op, Result, Tensor};

/// The most runs with moved results.
const MOST_TRIALS: u64 = 48;

/// The bounds for one round's elements, which are found only as far as they are needed.
pub struct Bounds<'a> {
    backend: &'a Backend,
    program: &'a Program,
    round: &'a Round,
    expected: &'a Outcome,
    trials: u64,
    /// How far each element has moved.
    moves: Vec<Vec<f64>>,
}

impl<'a> Bounds<'a> {
    pub fn new(
        backend: &'a Backend,
        program: &'a Program,
        round: &'a Round,
        expected: &'a Outcome,
    ) -> Self {
        let moves = expected.data.iter().map(|data| vec![0.0; data.bits.len()]).collect();
        Self { backend, program, round, expected, trials: 0, moves }
    }

    /// The first difference that rounding does not explain.
    pub fn check(&mut self, found: &Outcome) -> Result<(), String> {
        let expected = self.expected;
        if found.layouts != expected.layouts {
            return Err(format!(
                "the outputs are {:#?}, not {:#?}",
                found.layouts, expected.layouts
            ));
        }
        for (tensor, (found, expected)) in found.data.iter().zip(&expected.data).enumerate() {
            for at in 0..found.bits.len() {
                while distance(found, expected, at) > 2.0 * self.moves[tensor][at] {
                    if self.trials == MOST_TRIALS {
                        return Err(self.describe(tensor, at, found));
                    }
                    self.try_again();
                }
            }
        }
        Ok(())
    }

    fn describe(&self, tensor: usize, at: usize, found: &Data) -> String {
        let name = match tensor.checked_sub(self.round.storages.len()) {
            Some(output) => format!("output {output}"),
            None => format!("storage {tensor}"),
        };
        let (found, expected) = (found.number(at), self.expected.data[tensor].number(at));
        let bound = 2.0 * self.moves[tensor][at];
        format!("element {at} of {name} is {found:?}, not {expected:?} to within {bound:?}")
    }

    fn try_again(&mut self) {
        self.trials += 1;
        let mut noise = super::noise(self.trials).map(|byte| f64::from(byte) / 127.5 - 1.0);
        let mut products = Vec::new();
        let perform = |action: &Action, machine: &Machine| match action {
            Action::Call(call) => run_roughly(call, machine, &mut noise, &mut products),
            Action::Method(..) => action.run(machine),
        };
        // An index that was computed from floats may now be out of range.
        let Ok(outcome) = self.round.run(self.backend, self.program, perform) else { return };
        for (moves, (found, expected)) in
            self.moves.iter_mut().zip(outcome.data.iter().zip(&self.expected.data))
        {
            for (at, most) in moves.iter_mut().enumerate() {
                *most = most.max(distance(found, expected, at));
            }
        }
    }
}

/// How far apart two elements are. NaN is infinitely far from a number.
fn distance(a: &Data, b: &Data, at: usize) -> f64 {
    if a.bits[at] == b.bits[at] {
        return 0.0;
    }
    match (a.number(at), b.number(at)) {
        // Large integers can be one f64.
        (a_whole, b_whole) if !a.dtype.is_float() => (a_whole - b_whole).abs().max(1.0),
        (a, b) if a.is_nan() != b.is_nan() => f64::INFINITY,
        (a, _) if a.is_nan() => 0.0,
        (a, b) => (a - b).abs(),
    }
}

/// What the rounding error of a call's result is in proportion to.
#[derive(PartialEq)]
enum Error {
    None,
    Itself,
    /// The call's largest operand, since its terms may cancel.
    Largest,
}

fn error_of(call: &Call) -> Error {
    use Op::*;
    match call.op {
        _ if call.targets().any(|(_, factor)| factor != 0.0) => Error::Largest,
        Reshape | Permute | Expand | Slice | Full | Arange | Random => Error::None,
        Copy | Cast | Cat | Flip | Pad | Where | MaskedFill => Error::None,
        Gather | GatherRows | IndexSelect | Sort | Topk | Max | Min | MaxPool2d => Error::None,
        Neg | Abs | Sign | Floor | Ceil | Round | Relu | Relu6 => Error::None,
        Clamp => Error::None,
        Add | Sub | Mul | Div | Minimum | Maximum | Sqrt | Rsqrt | Exp | Pow => Error::Itself,
        _ => Error::Largest,
    }
}

/// The largest magnitude among finite floats.
fn largest<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> f64 {
    let floats = tensors.filter(|tensor| tensor.dtype().is_float()).map(Data::of);
    let numbers = floats.flat_map(|data| (0..data.bits.len()).map(move |at| data.number(at).abs()));
    numbers.filter(|x| x.is_finite()).fold(0.0, f64::max)
}

/// The spacing of a dtype's numbers near 1, its smallest positive one, and its largest.
fn limits(dtype: DType) -> [f64; 3] {
    match dtype {
        DType::F16 => [2_f64.powi(-10), 2_f64.powi(-24), 65504.0],
        DType::Bf16 => [2_f64.powi(-7), f32::MIN_POSITIVE.into(), 3.38e38],
        DType::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
        _ => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
    }
}

/// Runs a call, and moves its results by some units in the last place. `noise` is within ±1.
///
/// `products` are the results of products so far, and what was scaled or shifted from those. A scale
/// may be folded into the product's weights. Those are then rounded, and an infinite one gives NaN.
fn run_roughly(
    call: &Call,
    machine: &Machine,
    noise: &mut impl Iterator<Item = f64>,
    products: &mut Vec<Tensor>,
) -> Result<Vec<Option<Tensor>>> {
    use Op::{Add, BatchNorm, Conv2d, Div, Linear, Matmul, Mul, Sub};
    let is_product = |id| products.iter().any(|own| own.shares_storage(machine.get(id)));
    let follows_product = call.tensors().any(is_product);
    let may_fold = follows_product && matches!(call.op, Mul | Div | BatchNorm);
    let error = if may_fold { Error::Largest } else { error_of(call) };
    let accumulates = call.targets().any(|(_, factor)| factor != 0.0);
    let old = call.targets().filter(|&(_, factor)| factor != 0.0).map(|(id, _)| id);
    let operands = call.tensors().chain(old).map(|id| machine.get(id));
    let scale = largest(operands.filter(|_| error == Error::Largest));
    let results = call.run(machine)?;
    machine.backend.sync()?;
    let is_shift = follows_product && matches!(call.op, Add | Sub);
    if may_fold || is_shift || matches!(call.op, Linear | Matmul | Conv2d) {
        products.extend(results[0].clone());
    }
    let rounded = results.iter().flatten().filter(|y| y.dtype().is_float() && y.is_writable());
    for y in rounded.filter(|_| error != Error::None) {
        let scale = largest((error == Error::Largest).then_some(y).into_iter()).max(scale);
        // 16-bit results are computed in f32, and rounded once more.
        let [computed, ..] = limits(y.dtype().widened());
        let [stored, least, most] = limits(y.dtype());
        // A longer run in f32 has no 16-bit overflow. Attention gives zeros for a query whose scores
        // are all minus infinity, and softmax NaN.
        let may_be_finite = y.dtype() == DType::F16 || call.op == Matmul;
        // Whether terms that overflow give NaN depends on their order.
        let may_overflow = scale * scale > limits(y.dtype().widened())[2];
        let mut data = Data::of(y);
        data.map(|x| {
            let share = noise.next().unwrap();
            // A result may be rounded before it is added to the old one.
            let rounded = if may_fold || accumulates { scale } else { x.abs() };
            match x.is_finite() {
                true => {
                    x + share * (6.0 * computed * scale.max(x.abs()) + stored * rounded + least)
                }
                false if may_overflow && x.is_nan() && share < 0.0 => most,
                false if (may_overflow || may_fold) && share < -0.5 => f64::NAN,
                false if may_be_finite && share > 0.0 => x.clamp(-most, most),
                false => x,
            }
        });
        data.write(y);
    }
    Ok(results)
}
