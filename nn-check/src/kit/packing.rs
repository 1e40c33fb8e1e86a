//! The extension for packed weights: a case that is right eagerly must be right with its weight packed.

use super::trial::Trial;
use super::{MOST_FAILURES, Progress};
use crate::invalid;
use crate::report::Row;
use crate::run::Pace;
use nn_host::graph::{Pass, Recorder};
use nn_host::params::Conv2d;
use nn_host::{Activation, Backend, DType, ErrorKind, Op, Out, Result, Tensor};
use nn_plugin_api::sdk::Packing;

/// Adds a case to the row, if the plugin packs its weight.
pub fn check(row: &mut Row, backend: &Backend, trial: &Trial, progress: &mut dyn FnMut(Progress)) {
    let has_weight = Packing::OPS.contains(&trial.case.op) && !trial.is_refused();
    if !has_weight || row.failures.len() >= MOST_FAILURES || !backend.packs_weights() {
        return;
    }
    let name = format!("packing: {}", trial.case.name);
    progress(Progress::Case(&name));
    let result = trial.case.run_at(backend, Pace::Packed);
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
        return;
    }
    match trial.judge(&result) {
        Ok(()) => row.passed += 1,
        // `nn eval` packs nothing, so the case's line would not show the fault.
        Err(reason) => row.fail(name, reason, None),
    }
}

/// One call on a weight that other calls use too.
struct Use {
    op: Op,
    /// What sets it apart from the other uses by this operation.
    detail: String,
    /// The input, or in a backward operation the output's gradient.
    operand: Tensor,
    /// In a convolution, the parameters and the input.
    convolution: Option<(Conv2d, Tensor)>,
}

impl Use {
    fn run(&self, w: &Tensor) -> Result<Tensor> {
        let Self { op, operand, .. } = self;
        let only_dx = [Out::New, Out::Skip, Out::Skip];
        let [dx, ..] = match (op, &self.convolution) {
            (Op::Matmul, _) => return operand.matmul(w),
            (Op::Linear, _) => return operand.linear(w, None, Activation::Identity),
            (Op::Conv2d, Some((params, _))) => return operand.conv2d(w, None, *params),
            (_, Some((params, x))) => {
                operand.conv2d_backward(Some(x), Some(w), *params, only_dx)?
            }
            (_, None) => operand.linear_backward(None, Some(w), only_dx)?,
        };
        dx.ok_or_else(|| invalid(format!("{op} gave no gradient")))
    }
}

/// Values from -1 to 1, which no transposition leaves as they are.
fn varied(backend: &Backend, shape: &[usize]) -> Result<Tensor> {
    let value = |i: usize| (i * (i % 97) % 17) as f32 / 8.0 - 1.0;
    backend.tensor(&Vec::from_iter((0..shape.iter().product()).map(value)))?.reshape(shape)
}

/// A square matrix, whose forms may well be of one size, and its uses.
fn products(backend: &Backend, side: usize) -> Result<(Tensor, Vec<Use>)> {
    let mut uses = Vec::new();
    for batch in [2, side] {
        for op in [Op::Linear, Op::Matmul, Op::LinearBackward] {
            let operand = varied(backend, &[batch, side])?;
            uses.push(Use { op, detail: format!("{batch} rows"), operand, convolution: None });
        }
    }
    Ok((varied(backend, &[side, side])?, uses))
}

/// A filter with as many outputs as inputs, and its uses.
fn convolutions(backend: &Backend, channels: usize, side: usize) -> Result<(Tensor, Vec<Use>)> {
    let mut uses = Vec::new();
    for (stride, groups) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
        let params = Conv2d::new().stride([stride; 2]).padding([1; 2]).groups(groups);
        let x = varied(backend, &[1, groups * channels, side, side])?;
        let dy = varied(backend, &[1, channels, side / stride, side / stride])?;
        for (op, operand) in [(Op::Conv2d, x.clone()), (Op::Conv2dBackward, dy)] {
            let detail = format!("stride {stride} and {groups} groups");
            uses.push(Use { op, detail, operand, convolution: Some((params, x.clone())) });
        }
    }
    Ok((varied(backend, &[channels, channels, 3, 3])?, uses))
}

/// Replays the uses as one graph, and says whether the plugin packed the weight for several.
fn share(w: &Tensor, uses: &[Use]) -> Result<bool> {
    let mut served = Vec::new();
    for call in uses {
        match call.run(w) {
            Ok(result) => served.push((call, result.to_vec::<f32>()?)),
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) => return Err(error),
        }
    }
    let recorder = Recorder::new().constants([w]).passes([Pass::Pack]);
    let recording = recorder.begin(w.backend(), [])?;
    let recorded = served.iter().map(|(call, _)| call.run(w)).collect::<Result<Vec<_>>>()?;
    let mut graph = recording.finish(&recorded)?;
    if let Some(fault) = w.backend().take_packing_fault() {
        return Err(invalid(format!("pack failed: {fault}")));
    }
    for ((Use { op, detail, .. }, want), got) in served.iter().zip(graph.run([])?) {
        let got = got.to_vec::<f32>()?;
        // The cases have checked the rounding. A wrong form is off by as much as the values.
        let bound = 1e-3 * want.iter().fold(1.0, |most, want| want.abs().max(most));
        let is_close = |i: &usize| (got[*i] - want[*i]).abs() <= bound;
        if let Some(i) = (0..want.len()).find(|i| !is_close(i)) {
            return Err(invalid(format!(
                "element {i} of {op} with {detail} is {}, not {}. Calls that want different forms \
                 need different keys",
                got[i], want[i]
            )));
        }
    }
    Ok(graph.packed_calls() > 1)
}

/// A key must name its form, since all the calls of a graph that give one key get the same bytes.
pub fn check_shared(
    row: &mut Row,
    backend: &Backend,
    right: &[(Op, DType)],
    is_small: bool,
    progress: &mut dyn FnMut(Progress),
) {
    if row.passed == 0 || !row.failures.is_empty() {
        return;
    }
    let mut run = |name: &str, weight: Result<(Tensor, Vec<Use>)>| {
        let name = format!("packing: one {name} in several calls");
        progress(Progress::Case(&name));
        let outcome = weight.and_then(|(w, mut uses)| {
            uses.retain(|call| right.contains(&(call.op, DType::F32)));
            if uses.is_empty() { Ok(false) } else { share(&w, &uses) }
        });
        match outcome {
            Ok(was_packed) => row.passed += usize::from(was_packed),
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) => row.fail(name, error, None),
        }
    };
    let (width, channels, side) = if is_small { (16, 4, 6) } else { (192, 64, 16) };
    run("matrix", products(backend, width));
    run("filter", convolutions(backend, channels, side));
}
