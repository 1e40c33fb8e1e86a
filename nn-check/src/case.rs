//! One line of a case file, and how its results are judged.

use crate::data::Data;
use nn_host::params::Kind;
use nn_host::{CustomOp, Op, Result, Scalar};
use serde_json::{Map, Value as Json};

/// One call with its operands.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub name: String,
    pub op: Op,
    /// Which of a plugin's own operations `Op::Custom` stands for.
    pub custom: Option<&'static CustomOp>,
    pub args: Map<String, Json>,
    pub inputs: Vec<Input>,
    /// Outputs past the end are new tensors.
    pub into: Vec<Target>,
}

impl Case {
    pub fn op_name(&self) -> &'static str {
        self.custom.map_or(self.op.name(), CustomOp::name)
    }

    /// The oldest ABI minor that has its operation and the values that it chooses by name.
    pub fn since(&self) -> u32 {
        let fields = self.op.def().params.iter().flat_map(|params| params.fields);
        let chosen = fields.filter_map(|field| {
            let Kind::Choice(_, choices) = field.kind else { return None };
            let name = self.args.get(field.name)?;
            choices.iter().find(|choice| name == choice.name)
        });
        chosen.map(|choice| choice.since).fold(self.op.since(), u32::max)
    }
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly all inputs are tensors")]
pub(crate) enum Input {
    Absent,
    Scalar(Scalar),
    Tensor(Data),
}

impl Input {
    pub fn data(&self) -> Option<&Data> {
        match self {
            Self::Tensor(data) => Some(data),
            _ => None,
        }
    }
}

impl From<Data> for Input {
    fn from(data: Data) -> Self {
        Self::Tensor(data)
    }
}

impl From<Option<Data>> for Input {
    fn from(data: Option<Data>) -> Self {
        data.map_or(Self::Absent, Self::Tensor)
    }
}

/// Where an output goes.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly all targets are tensors")]
pub(crate) enum Target {
    Skip,
    Input(usize),
    Tensor(Data),
}

/// A call's results. One that was skipped, or that the call does not have, is `None`.
pub(crate) type Outputs = Vec<Option<Data>>;

/// What a test case should give.
#[derive(Clone, Debug)]
pub(crate) enum Expected {
    Error,
    Outputs { outputs: Outputs, rtol: f64, atol: f64 },
}

impl Expected {
    /// Says how a result departs from this.
    pub fn judge(&self, result: &Result<Outputs>) -> Result<(), String> {
        match (self, result) {
            (Self::Error, Ok(_)) => Err("it should be an error, and it succeeded".into()),
            (Self::Error, Err(error)) if crate::run::is_refusal(error) => Ok(()),
            (_, Err(error)) => Err(error.to_string()),
            (Self::Outputs { outputs, rtol, atol }, Ok(got)) => {
                compare(got, outputs, |_, _, want| atol + rtol * want.abs())
            }
        }
    }
}

/// Compares results with the wanted ones. `bound` takes an output's number, an element's number
/// and its wanted value, and gives how far off that element may be.
pub(crate) fn compare(
    got: &Outputs,
    want: &Outputs,
    bound: impl Fn(usize, usize, f64) -> f64,
) -> Result<(), String> {
    let kind = |data: Option<&Data>| match data {
        Some(data) => format!("{} {:?}", data.dtype, data.shape()),
        None => "absent".into(),
    };
    for (output, want) in want.iter().enumerate() {
        let (got, want) = (got.get(output).and_then(Option::as_ref), want.as_ref());
        if kind(got) != kind(want) {
            return Err(format!("output {output} is {}, not {}", kind(got), kind(want)));
        }
        let (Some(got), Some(want)) = (got, want) else { continue };
        let allowed = |i, want: Scalar| bound(output, i, want.to_f64());
        let pairs = got.values().zip(want.values()).enumerate();
        let mut wrong = pairs.filter(|&(i, (got, want))| !matches(got, want, allowed(i, want)));
        if let Some((i, (value, wanted))) = wrong.next() {
            let shown = |value| crate::print::Element(got.dtype, value);
            return Err(format!(
                "output {output} is {} at {:?} of {:?}, not {} within {:.1e} (wrong elements: {})",
                shown(value),
                coordinates(i, got.shape()),
                got.shape(),
                shown(wanted),
                allowed(i, wanted),
                1 + wrong.count(),
            ));
        }
    }
    Ok(())
}

fn matches(got: Scalar, want: Scalar, bound: f64) -> bool {
    match (got, want) {
        (Scalar::Float(got), Scalar::Float(want)) if want.is_finite() => {
            got == want || (got - want).abs() <= bound
        }
        (Scalar::Float(got), Scalar::Float(want)) => got == want || (got.is_nan() && want.is_nan()),
        _ => got
            .to_integer()
            .zip(want.to_integer())
            .is_some_and(|(got, want)| got == want || got.abs_diff(want) as f64 <= bound),
    }
}

fn coordinates(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = shape.to_vec();
    for coordinate in coordinates.iter_mut().rev() {
        (*coordinate, index) = (index % *coordinate, index / *coordinate);
    }
    coordinates
}
