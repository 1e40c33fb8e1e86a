//! From a plan to a case with its right answer and a bound on each element's error.
//!
//! The reference runs the plan with new outputs. What factors, in-place use and skipping make of
//! those results is worked out here, so that the answer does not rest on the host's adapters.

use super::draw::{Draw, Flavor, NAN, Role};
use super::plan::{Accuracy, Plan};
use super::recipes;
use crate::case::{Case, Expected, Input, Outputs, Target, compare};
use crate::data::Data;
use crate::print::Line;
use nn_host::{Backend, DType, Op, Result, Scalar};
use serde_json::{Value as Json, json};

/// The error allowed to arithmetic in f32, as a share of the magnitude: about 80 roundings.
const SINGLE: f64 = 1e-5;
/// The same for f64.
const DOUBLE: f64 = 1e-12;

/// A case that is ready to run.
pub struct Trial {
    pub case: Case,
    /// The right results, or nothing if the call must be refused.
    want: Option<Outputs>,
    /// For each element of each output, how far off it may be. An empty list allows nothing.
    bounds: Vec<Vec<f64>>,
}

/// What rounding to a dtype may add to an error: a share of the value, and an amount near zero.
/// Devices may flush what is too small for a normal f32.
fn rounding(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (2_f64.powi(-9), 2_f64.powi(-23)),
        DType::Bf16 => (2_f64.powi(-6), f32::MIN_POSITIVE.into()),
        DType::F32 => (0.0, f32::MIN_POSITIVE.into()),
        _ => (0.0, f64::MIN_POSITIVE),
    }
}

fn finite(x: f64) -> f64 {
    if x.is_finite() { x.abs() } else { 0.0 }
}

impl Trial {
    /// Draws a case.
    ///
    /// # Errors
    /// The reference refused a case that was meant to be valid: a fault of the kit or the host.
    pub fn new(draw: &mut Draw, oracle: &Backend) -> Result<Self> {
        let plan = recipes::plan(draw, oracle)?;
        let mut case = plan.case(draw.op);
        case.name = format!("{} {} {}", draw.op, draw.dtype, draw.number);
        let fresh = match case.run(oracle) {
            Ok(fresh) => fresh,
            Err(error) if draw.flavor == Flavor::Empty || draw.has_bad_index() => {
                return match crate::run::is_refusal(&error) {
                    true => Ok(Self { case, want: None, bounds: Vec::new() }),
                    false => Err(error),
                };
            }
            Err(error) => return Err(error),
        };
        let factors = choose_targets(draw, &mut case, &fresh)?;
        let terms = match plan.accuracy {
            Accuracy::Terms(_) if draw.dtype.is_float() => {
                magnitudes(&plan, draw.op)?.run(oracle)?
            }
            _ => Vec::new(),
        };
        let (mut want, mut bounds) = (Vec::new(), Vec::new());
        for (output, fresh) in fresh.into_iter().enumerate() {
            let old = match case.into.get(output) {
                Some(Target::Tensor(old)) => Some(old),
                Some(Target::Input(input)) => case.inputs[*input].data(),
                _ => None,
            };
            let kept: Vec<f64> = match old {
                Some(old) if factors[output] != 0.0 => {
                    old.floats().map(|old| factors[output] * old).collect()
                }
                _ => Vec::new(),
            };
            let mut fresh = fresh.filter(|_| !matches!(case.into.get(output), Some(Target::Skip)));
            let terms = terms.get(output).and_then(Option::as_ref);
            let allowed = |fresh| allowance(&plan, draw.dtype, output, fresh, terms, &kept);
            bounds.push(fresh.as_ref().map(allowed).unwrap_or_default());
            if let Some(fresh) = fresh.as_mut().filter(|_| !kept.is_empty()) {
                let sums = fresh.floats().zip(&kept).map(|(fresh, kept)| fresh + kept);
                *fresh = Data::of_floats(fresh.dtype, fresh.shape(), sums)?;
            }
            want.push(fresh);
        }
        drop_needless_inputs(draw, &mut case);
        Ok(Self { case, want: Some(want), bounds })
    }

    /// Whether the call must be an error.
    pub fn is_refused(&self) -> bool {
        self.want.is_none()
    }

    /// Says how a backend's result departs from the right one.
    pub fn judge(&self, result: &Result<Outputs>) -> Result<(), String> {
        match (&self.want, result) {
            (Some(want), Ok(got)) => compare(got, want, |output, i, _| {
                self.bounds[output].get(i).copied().unwrap_or(0.0)
            }),
            (Some(_), Err(error)) => Err(error.to_string()),
            (None, _) => Expected::Error.judge(result),
        }
    }

    /// Its line in a case file. The format has one tolerance for all elements, so the line's is
    /// as wide as the widest of theirs.
    pub fn line(&self) -> String {
        let Some(outputs) = self.want.clone() else {
            return Line(&self.case, &Expected::Error).to_string();
        };
        let dtypes = outputs.iter().flatten().map(|data| data.dtype);
        let exact = self.bounds.iter().all(Vec::is_empty) || !dtypes.clone().all(DType::is_float);
        let share = |dtype| rounding(dtype).0 + if dtype == DType::F64 { DOUBLE } else { SINGLE };
        let rtol = if exact { 0.0 } else { dtypes.map(share).fold(0.0, f64::max) };
        let rests = outputs.iter().zip(&self.bounds).filter_map(|(want, bounds)| {
            Some(
                want.as_ref()?
                    .floats()
                    .zip(bounds)
                    .map(|(want, bound)| bound - rtol * finite(want)),
            )
        });
        let atol = rests.flatten().fold(0.0, f64::max);
        Line(&self.case, &Expected::Outputs { outputs, rtol, atol }).to_string()
    }
}

/// How far off each element of an output may be. `kept` is the old contents times their factor.
fn allowance(
    plan: &Plan,
    row: DType,
    output: usize,
    fresh: &Data,
    terms: Option<&Data>,
    kept: &[f64],
) -> Vec<f64> {
    let floor = match &plan.accuracy {
        _ if !fresh.dtype.is_float() => return Vec::new(),
        Accuracy::Exact if kept.is_empty() => return Vec::new(),
        Accuracy::Exact => 0.0,
        Accuracy::Floors(floors) => floors.get(output).or(floors.last()).copied().unwrap_or(0.0),
        Accuracy::Terms(floor) => *floor,
    };
    let dtypes = plan.inputs.iter().filter_map(Input::data).map(|data| data.dtype);
    let is_single = |dtype: DType| dtype.widened() == DType::F32;
    let share = if dtypes.chain([fresh.dtype]).any(is_single) { SINGLE } else { DOUBLE };
    let share = share * ((plan.longest_sum as f64).sqrt() / 32.0).max(1.0)
        + plan.inherited_rounding * rounding(row).0;
    let (rounded, least) = rounding(fresh.dtype);
    let least = least + plan.slack;
    let mut terms = terms.into_iter().flat_map(Data::floats);
    let bound = |(i, fresh)| {
        let value = finite(fresh) + kept.get(i).copied().map_or(0.0, finite);
        share * (value + floor + terms.next().map_or(0.0, finite)) + rounded * value + least
    };
    fresh.floats().enumerate().map(bound).collect()
}

/// The plan's call in f64, on the magnitudes of its inputs and without its activation.
fn magnitudes(plan: &Plan, op: Op) -> Result<Case> {
    let mut case = plan.case(op);
    case.args.remove("activation");
    let widen = |data: &Data, f: fn(f64) -> f64| {
        Data::of_floats(DType::F64, data.shape(), data.floats().map(f))
    };
    for (index, input) in case.inputs.iter_mut().enumerate() {
        if let Some(data) = input.data().filter(|data| data.dtype.is_float()) {
            let only_selects = op == Op::MaxPool2dBackward && index == 0;
            *input = widen(data, if only_selects { |x| x } else { finite })?.into();
        }
    }
    let outputs = plan.outputs.iter().map(|data| widen(data, finite).map(Target::Tensor));
    case.into = outputs.collect::<Result<_>>()?;
    Ok(case)
}

/// Decides where each output goes, and gives its factor.
fn choose_targets(draw: &mut Draw, case: &mut Case, fresh: &Outputs) -> Result<Vec<f64>> {
    let mut factors = vec![0.0; fresh.len()];
    let direct = draw.flavor == Flavor::Direct;
    // Every row meets these two forms, whatever the seed.
    let (must_share, must_accumulate) = (draw.number % 7 == 3, draw.number % 7 == 6);
    if case.into.is_empty() && !(direct || must_share || must_accumulate) && draw.one_in(3) {
        return Ok(factors);
    }
    let def = case.op.def();
    let updates = |output| def.output(output).is_some_and(|slot| slot.updates.is_some());
    let count = (0..fresh.len()).take_while(|&output| !updates(output)).count();
    // The first output of a program gives `dtype` its meaning.
    let is_program = def.outputs[0].variadic;
    let (needed, accumulates) = (draw.below(count), !direct && draw.one_in(4));
    // A factor would bring a tolerance to an exact case, and overflow to a huge one.
    let is_demanding = matches!(draw.flavor, Flavor::Demanding(_));
    case.into.clear();
    for (output, fresh) in fresh[..count].iter().enumerate() {
        let skipped = !direct && !is_program && output != needed && draw.one_in(3);
        let Some(fresh) = fresh.as_ref().filter(|_| !skipped) else {
            case.into.push(Target::Skip);
            continue;
        };
        if (accumulates || must_accumulate) && fresh.dtype.is_float() && !is_demanding {
            let choices = [1.0, 1.0, 0.5, -2.0, 0.0];
            factors[output] = draw.pick(&choices[..if must_accumulate { 4 } else { 5 }]);
        }
        let shares = output == 0 && !direct && (must_share || draw.one_in(5));
        let shared = shares.then(|| like(draw, case, fresh));
        case.into.push(match shared.flatten() {
            Some(input) => Target::Input(input),
            None => Target::Tensor(old_contents(draw, fresh, factors[output])?),
        });
    }
    if factors.iter().any(|&factor| factor != 0.0) {
        let given = &factors[..count];
        let same = given.iter().all(|&factor| factor == given[0]);
        case.args.insert("factor".into(), if same { json!(given[0]) } else { Json::from(given) });
    }
    Ok(factors)
}

/// An input that could hold this result, if there is one.
fn like(draw: &mut Draw, case: &Case, result: &Data) -> Option<usize> {
    let is_updated = |input| case.op.def().outputs.iter().any(|slot| slot.updates == Some(input));
    let fits = |data: &Data| {
        (data.dtype, data.shape()) == (result.dtype, result.shape())
            && !data.layout.strides().contains(&0)
    };
    let usable = |&input: &usize| case.inputs[input].data().is_some_and(fits) && !is_updated(input);
    let inputs: Vec<_> = (0..case.inputs.len()).filter(usable).collect();
    inputs.get(draw.below(inputs.len())).copied()
}

/// What an output holds beforehand. Where it must not be read, that is NaN, or else a value that
/// differs from the result in every element.
fn old_contents(draw: &mut Draw, result: &Data, factor: f64) -> Result<Data> {
    let dtype = result.dtype;
    let mut old = draw.tensor_of(dtype, result.shape(), Role::Output, |draw| match factor {
        0.0 => Scalar::Float(NAN),
        _ => draw.value(dtype),
    })?;
    if !dtype.is_float() {
        old.assign(result.bits().map(|bits| bits ^ 1));
    }
    Ok(old)
}

/// Leaves out, now and then, the inputs of a backward operation that its given outputs make
/// needless.
fn drop_needless_inputs(draw: &mut Draw, case: &mut Case) {
    let skips = |output| matches!(case.into.get(output), Some(Target::Skip));
    let needless = match case.op {
        _ if case.into.is_empty() || matches!(case.into[0], Target::Input(_)) => [false; 2],
        Op::LinearBackward | Op::Conv2dBackward => [skips(1), skips(0)],
        Op::AvgPool2dBackward | Op::AdaptiveAvgPool2dBackward | Op::Upsample2dBackward => {
            [true, false]
        }
        _ => [false; 2],
    };
    for (input, needless) in case.inputs.iter_mut().zip(needless) {
        if needless && draw.one_in(2) {
            *input = Input::Absent;
        }
    }
}
