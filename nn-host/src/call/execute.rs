//! From a request to its results: validation, the outputs, and the choice of a way to compute them.

use super::plan::{Plan, Spec};
use super::{Input, Out, Request, push_with};
use crate::context::Queue;
use crate::error::{ensure, error, rarely};
use crate::memory::Storage;
use crate::params::Full;
use crate::table::Row;
use crate::{Backend, DType, Error, Op, Result, Tensor};
use nn_plugin_api::{Layout, abi};
use smallvec::SmallVec;
use std::sync::Arc;
use tracing::level_filters::LevelFilter;

/// A call's results, with `None` for each one that was skipped.
pub(crate) type Outputs = SmallVec<[Option<Tensor>; 1]>;

/// A validated request with its outputs in place.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub request: &'a Request<'a>,
    pub plan: &'a Plan,
    pub outputs: &'a [Option<Tensor>],
}

impl<'a> Job<'a> {
    /// An output that is wanted and has elements.
    #[inline]
    pub fn target(&self, index: usize) -> Option<&'a Tensor> {
        self.outputs.get(index)?.as_ref().filter(|tensor| !tensor.is_empty())
    }

    /// Each such output with its number.
    #[inline]
    pub fn targets(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        (0..self.outputs.len()).filter_map(|index| Some((index, self.target(index)?)))
    }

    /// Those that the call changes: all but the statistics that it only reads.
    #[inline]
    pub fn changed(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        self.targets().filter(|&(index, _)| !self.is_frozen(index))
    }

    #[inline]
    pub fn is_frozen(&self, output: usize) -> bool {
        self.plan.frozen && self.updates(output).is_some()
    }

    /// The input that an output updates in place.
    #[inline]
    pub fn updates(&self, output: usize) -> Option<usize> {
        self.request.op.def().output(output)?.updates
    }
}

impl Backend {
    #[inline]
    pub(crate) fn run_into(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        let in_place = || Ok(self.try_in_place(request)?.cloned());
        let Some(result) = self.try_shortcut(request, Some, in_place)? else {
            return self.run_planned(request, outputs);
        };
        outputs.push(Some(result));
        Ok(())
    }

    fn run_planned(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        let run = |outputs: &mut Outputs| {
            request.check_backend(self)?;
            self.queue()?.run_into(request, outputs)
        };
        let outcome = match is_traced() {
            true => rarely(|| {
                let span = tracing::trace_span!(target: "nn::call", "call", op = request.op.name());
                span.in_scope(|| run(outputs))
            }),
            false => run(outputs),
        };
        outcome.map_err(|error| error.during(request.op))
    }

    /// Runs a request, and gives its first `N` results.
    pub(crate) fn run<const N: usize>(&self, request: Request) -> Result<[Option<Tensor>; N]> {
        let mut outputs = Outputs::new();
        self.run_into(&request, &mut outputs)?;
        Ok(std::array::from_fn(|i| outputs.get_mut(i).and_then(Option::take)))
    }

    /// Runs a request whose first `N` results are all wanted.
    pub(crate) fn run_all<const N: usize>(&self, request: Request) -> Result<[Tensor; N]> {
        let found: SmallVec<[Tensor; N]> = self.run::<N>(request)?.into_iter().flatten().collect();
        found.into_inner().map_err(|_| skipped().during(request.op))
    }

    /// Runs a request, and gives its first result.
    #[inline(always)]
    pub(crate) fn run_one(&self, request: Request) -> Result<Tensor> {
        self.try_shortcut(&request, |result| result, || self.run_one_planned(&request))
    }

    fn run_one_planned(&self, request: &Request) -> Result<Tensor> {
        let mut outputs = Outputs::new();
        self.run_planned(request, &mut outputs)?;
        outputs.first_mut().and_then(Option::take).ok_or_else(|| skipped().during(request.op))
    }

    /// Runs a request for what it writes.
    #[inline(always)]
    pub(crate) fn run_void(&self, request: Request) -> Result<()> {
        match self.try_in_place(&request)? {
            Some(_) => Ok(()),
            None => self.run_planned(&request, &mut Outputs::new()),
        }
    }
}

/// Whether a subscriber may want a span for each call.
#[inline]
pub(super) fn is_traced() -> bool {
    LevelFilter::current() == LevelFilter::TRACE
}

/// Makes a tensor in its place. Out of line, the compiler knows that the two references are apart,
/// and copies the layout only once.
#[inline(never)]
fn place(output: &mut Option<Tensor>, storage: Arc<Storage>, spec: &Spec) {
    output.get_or_insert_with(|| Tensor::new(storage, spec.dtype, &spec.layout));
}

#[cold]
fn skipped() -> crate::Error {
    error!(Invalid, "the result that was asked for is skipped or cannot be computed")
}

impl Queue<'_> {
    /// A new tensor with arbitrary contents. `layout` has no gaps.
    #[inline]
    pub(crate) fn allocate(&self, dtype: DType, layout: &Layout) -> Result<Tensor> {
        Ok(Tensor::new(self.storage(layout.len() * dtype.size())?, dtype, layout))
    }

    #[inline(always)]
    pub(super) fn storage(&self, bytes: usize) -> Result<Arc<Storage>> {
        let attempt = || Storage::pooled(self.backend, bytes).map_err(|error| self.noted(error));
        attempt().or_else(|error| self.retry(error, &attempt))
    }

    /// Runs a request as a part of another, and gives all its results.
    pub(crate) fn run(&self, request: Request) -> Result<Outputs> {
        let mut outputs = Outputs::new();
        self.run_into(&request, &mut outputs)?;
        Ok(outputs)
    }

    /// The same for the first result alone.
    pub(crate) fn run_one(&self, request: Request) -> Result<Tensor> {
        self.run(request)?.swap_remove(0).ok_or_else(skipped)
    }

    fn run_into(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        let mut plan = Plan::empty();
        plan.make(self.context, request)?;
        let mut writes_old = false;
        for (index, spec) in plan.outputs.iter().enumerate() {
            push_with(outputs, || None);
            let (Some(spec), Some(output)) = (spec, outputs.last_mut()) else { continue };
            if let Some(old) = existing_output(request, &plan, index, spec)? {
                writes_old = true;
                *output = Some(old.clone());
            } else if !request.skips(index) {
                place(output, self.storage(spec.layout.len() * spec.dtype.size())?, spec);
            }
        }
        let job = Job { request, plan: &plan, outputs };
        if writes_old && job.outputs.len() > 1 {
            check_distinct(job)?;
        }
        if !self.context.table.uses_host_memory() {
            let accumulated = job.targets().filter(|&(index, _)| request.factor(index) != 0.0);
            let mut read =
                request.inputs.iter().filter_map(Input::tensor).chain(accumulated.map(|(_, t)| t));
            read.try_for_each(|tensor| tensor.storage().check())?;
        }
        self.execute(job)
    }

    #[inline]
    fn execute(&self, job: Job) -> Result<()> {
        let (op, plan) = (job.request.op, job.plan);
        if job.outputs.iter().flatten().all(Tensor::is_empty) {
            return Ok(());
        }
        if plan.outputs.len() > 1 && lacks_required_output(job) {
            return if plan.frozen { self.frozen_statistics(job) } else { self.zero_outputs(job) };
        }
        if op == Op::AttentionBackward && (5..7).any(|input| job.request.tensor(input).is_none()) {
            return self.attention_from_scratch(job);
        }
        let row = self.row_for(job.request, plan);
        let needs_row_major = row.is_some_and(|row| !row.has(abi::NN_ROW_STRIDED));
        if let Some(batch) = plan.batch.as_ref()
            && (needs_row_major || !plan.forms.is_empty())
            && let Some((axis, step)) = batch.cut(job, row)
        {
            return self.run_in_pieces(job, batch, axis, step);
        }
        if op == Op::GatherRows && self.would_copy_table(job, needs_row_major) {
            return self.gather_apart(job);
        }
        let mut refusal = None;
        if let Some(row) = row {
            refusal = self.launch(row, job)?;
            if refusal.is_none() {
                return Ok(());
            }
        }
        self.do_without_kernel(job, refusal)
    }

    #[cold]
    fn do_without_kernel(&self, job: Job, refusal: Option<Error>) -> Result<()> {
        let (op, plan) = (job.request.op, job.plan);
        if self.can_compose(job.request, plan) {
            self.compose(job)?;
            self.state.tally.of(op).composed.add();
            return Ok(());
        }
        if op == Op::Copy {
            // It goes through the plugin's read and write, and needs no other backend.
            return self.compose(job);
        }
        self.fall_back(job, refusal)
    }

    /// The plugin's kernel for a call, unless the call holds something that it was not built for.
    #[inline]
    pub(super) fn row_for(&self, request: &Request, plan: &Plan) -> Option<Row> {
        let table = &self.context.table;
        let row = table.row(request.op, plan.dtype)?;
        // A scalar that is made real has the tensor's dtype, and would lose its f32 precision.
        let loses_scalar = || {
            let has_scalar =
                request.inputs.iter().any(|input| matches!(input.0, super::Arg::Scalar(_)));
            has_scalar && !row.has(abi::NN_ROW_SCALARS)
        };
        let unfit = plan.must_widen
            || (plan.half_weights && !row.has(abi::NN_ROW_HALF_WEIGHTS))
            || (plan.dtype.is_half() && loses_scalar())
            || (table.abi_minor < abi::NN_ABI_MINOR && since(request, plan) > table.abi_minor);
        (!unfit).then_some(row)
    }

    /// Where an output that a kernel cannot do without is empty, the others are sums of nothing.
    #[cold]
    fn zero_outputs(&self, job: Job) -> Result<()> {
        for (index, target) in job.targets().filter(|&(index, _)| job.updates(index).is_none()) {
            let shape = target.layout().shape().map(|len| len as i64);
            let zeros = Full::new(shape, 0.into()).dtype(target.dtype()).into();
            self.run(Request::new(Op::Full, &[]).with(&zeros).to(&[job.out(index)]))?;
        }
        Ok(())
    }
}

/// The oldest ABI minor that has everything in a call.
#[cold]
fn since(request: &Request, plan: &Plan) -> u32 {
    let def = request.op.def();
    let input = |index| Some(def.input(index)?.since.max(request.tensor(index)?.dtype().since()));
    let output = |(index, spec): (usize, &Option<Spec>)| {
        // A skipped output that the kernel cannot do without is sent all the same.
        let slot = def.output(index).filter(|slot| !(slot.optional && request.skips(index)))?;
        Some(slot.since.max(spec.as_ref()?.dtype.since()))
    };
    let operands = (0..request.inputs.len())
        .filter_map(input)
        .chain(plan.outputs.iter().enumerate().filter_map(output));
    let params = plan.params.as_ref().or(request.params).map(|params| params.since());
    operands.chain(params).chain(request.program.map(|program| program.since())).max().unwrap_or(0)
}

fn lacks_required_output(job: Job) -> bool {
    job.plan.outputs.iter().enumerate().any(|(index, spec)| {
        let required = job.request.op.def().output(index).is_some_and(|slot| !slot.optional);
        required && spec.as_ref().is_some_and(|spec| spec.layout.is_empty())
    })
}

/// The tensor that an output is written to, unless it is new or skipped.
#[inline(always)]
pub(super) fn existing_output<'a>(
    request: &Request<'a>,
    plan: &Plan,
    index: usize,
    spec: &Spec,
) -> Result<Option<&'a Tensor>> {
    let updated = request.op.def().output(index).and_then(|slot| request.tensor(slot.updates?));
    let Some(tensor) = updated.or(request.given(index)) else { return Ok(None) };
    check_output(request, plan, index, spec, tensor, updated.is_some()).map(|()| Some(tensor))
}

fn check_output(
    request: &Request,
    plan: &Plan,
    index: usize,
    spec: &Spec,
    tensor: &Tensor,
    is_updated: bool,
) -> Result<()> {
    let name = || request.output_name(index);
    let factor = request.factor(index);
    if is_updated {
        let same = match request.outputs.get(index) {
            None | Some(Out::New) => true,
            Some(out) => {
                out.tensor().is_some_and(|given| given.is_same_view(tensor)) && factor == 0.0
            }
        };
        ensure!(
            same,
            Invalid,
            "{} is updated in place: it cannot be skipped, moved or accumulated",
            name()
        );
    }
    let (dtype, shape) = (tensor.dtype(), tensor.layout().shape());
    ensure!(dtype == spec.dtype, DType, "{} must be {}, not {dtype}", name(), spec.dtype);
    ensure!(
        shape == spec.layout.shape(),
        Shape,
        "{} must be {:?}, not {shape:?}",
        name(),
        spec.layout.shape()
    );
    ensure!(
        factor == 0.0 || dtype.is_float(),
        DType,
        "{} is {dtype}, and only floats take a factor",
        name()
    );
    if !(plan.frozen && is_updated) {
        tensor.check_writable().map_err(|error| error!(Invalid, "{} {error}", name()))?;
    }
    Ok(())
}

fn check_distinct(job: Job) -> Result<()> {
    for (index, target) in job.changed() {
        if let Some((twin, _)) =
            job.changed().find(|&(i, other)| i < index && other.is_same_view(target))
        {
            let [first, second] = [twin, index].map(|i| job.request.output_name(i));
            return Err(error!(Invalid, "{first} and {second} are the same tensor"));
        }
    }
    Ok(())
}

impl<'a> Job<'a> {
    /// An output as a part of the call, or another backend, is to write it.
    pub fn out(&self, index: usize) -> Out<'a> {
        match self.outputs.get(index) {
            Some(Some(tensor)) => Out::Accumulate(tensor, self.request.factor(index)),
            _ => Out::Skip,
        }
    }
}
