//! Running a plugin's kernel, after giving it operands that its row's flags allow.

use super::execute::Job;
use super::plan::{Plan, Spec};
use super::{Arg, Form, Request, packed, push_with};
use crate::context::Queue;
use crate::error::error;
use crate::table::Row;
use crate::{DType, Error, ErrorKind, Op, Result, Scalar, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::abi::{self, NnCall, NnOperand, Void};
use smallvec::SmallVec;
use std::ptr::{from_ref, null, null_mut};

pub(super) const ABSENT: NnOperand = NnOperand::ABSENT;

#[inline]
pub(super) fn view(buffer: *mut Void, dtype: DType, layout: &Layout, factor: f64) -> NnOperand {
    NnOperand::of_view(layout.to_abi(buffer, dtype), factor)
}

#[inline]
pub(super) fn scalar(dtype: DType, bits: u64, layout: &Layout) -> NnOperand {
    NnOperand::of_scalar(layout.to_abi(null_mut(), dtype), bits)
}

/// Lends a call's descriptor to `body`.
#[inline(always)]
pub(super) fn describe<R>(
    request: &Request,
    plan: &Plan,
    inputs: &[NnOperand],
    outputs: &[NnOperand],
    body: impl FnOnce(&NnCall) -> R,
) -> R {
    let program = request.program.map(|program| program.abi());
    let params = plan.params.as_ref().or(request.params);
    let mut call = NnCall::new(request.op, plan.dtype, inputs, outputs);
    call.params = params.map_or(null(), |params| params.words().as_ptr().cast());
    call.program = program.as_ref().map_or(null(), from_ref);
    body(&call)
}

/// A layout after an input's steps, unless strides cannot express that. Where there are steps,
/// the result is kept in `room`.
#[inline]
pub(super) fn formed<'a>(
    plan: &Plan,
    input: usize,
    layout: &'a Layout,
    room: &'a mut Option<Layout>,
) -> Option<&'a Layout> {
    for form in plan.forms(input) {
        let before = room.as_ref().unwrap_or(layout);
        *room = Some(match form {
            Form::Broadcast(shape) => before.broadcast(shape)?,
            Form::Reshape(shape) => before.reshape(shape)?,
            Form::Dropped => return None,
        });
    }
    Some(room.as_ref().unwrap_or(layout))
}

/// A layout as the kernel sees an output, in the same way.
#[inline]
pub(super) fn kernel_layout<'a>(
    spec: &Spec,
    layout: &'a Layout,
    room: &'a mut Option<Layout>,
) -> Option<&'a Layout> {
    match &spec.kernel {
        Some(shape) if shape != layout.shape() => Some(room.insert(layout.reshape(shape)?)),
        _ => Some(layout),
    }
}

#[inline]
pub(super) fn takes(row: Row, layout: &Layout) -> bool {
    row.has(abi::NN_ROW_STRIDED) || layout.is_contiguous()
}

pub(super) fn is_dropped(plan: &Plan, input: usize) -> bool {
    plan.forms(input).any(|form| matches!(form, Form::Dropped))
}

/// The operands of one launch, and the temporaries behind them.
struct Launch<'a> {
    queue: &'a Queue<'a>,
    row: Row,
    job: Job<'a>,
    /// The outputs, and then the inputs.
    operands: SmallVec<[NnOperand; 10]>,
    /// The caller's own tensors that the kernel writes, by output: what an input can overlap.
    exposed: SmallVec<[(usize, &'a Tensor); 4]>,
    /// Each temporary, with the output that it stands in for, if any.
    temporaries: Vec<(Tensor, Option<usize>)>,
}

impl Queue<'_> {
    /// Runs a row's kernel. It gives `Some` reason where the call is declined with nothing written,
    /// and can be computed another way.
    pub(super) fn launch(&self, row: Row, job: Job) -> Result<Option<Error>> {
        let (operands, exposed, temporaries) = (SmallVec::new(), SmallVec::new(), Vec::new());
        let mut launch = Launch { queue: self, row, job, operands, exposed, temporaries };
        match launch.add_operands().and_then(|()| launch.run_kernel()) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Some(error)),
            outcome => outcome?,
        }
        if !launch.temporaries.is_empty() {
            launch.copy_back()?;
        }
        Ok(None)
    }

    /// # Safety
    /// The call is a valid one of `op` and of the row's dtype. Every view lies inside a live
    /// storage of this context, and the operands are as the row's flags allow.
    #[inline(always)]
    pub(super) unsafe fn call_kernel(&self, op: Op, row: Row, call: &NnCall) -> Result<()> {
        // SAFETY: the context is open and locked, and the rest is the caller's promise.
        self.enter(|context, error| unsafe { (row.kernel)(context, call, error) })?;
        self.state.tally.of(op).kernels.add();
        Ok(())
    }
}

impl<'a> Launch<'a> {
    #[inline]
    fn add_operands(&mut self) -> Result<()> {
        let Job { request, outputs, .. } = self.job;
        for index in 0..outputs.len() {
            self.add_output(index)?;
        }
        let def = request.op.def();
        for index in (0..request.inputs.len()).take_while(|&index| def.input(index).is_some()) {
            self.add_input(index)?;
        }
        Ok(())
    }

    #[inline]
    fn run_kernel(&self) -> Result<()> {
        let Self { queue, row, job, .. } = *self;
        let (outputs, inputs) = self.operands.split_at(job.outputs.len());
        let outcome = describe(job.request, job.plan, inputs, outputs, |call| {
            // SAFETY: the rule has checked the request, and `add_operands` has made views of live
            // tensors that fit the row's flags.
            unsafe { queue.call_kernel(job.request.op, row, call) }
        });
        // After any other failure, some of the outputs may have been written.
        if let Err(ErrorKind::Unsupported | ErrorKind::OutOfMemory) =
            outcome.as_ref().map_err(Error::kind)
        {
            return outcome;
        }
        for (_, target) in self.exposed.iter().filter(|(index, _)| !job.is_frozen(*index)) {
            target.storage().count_write();
        }
        if !queue.context.table.uses_host_memory() {
            self.mark_written(outcome.is_ok());
        }
        outcome
    }

    #[cold]
    fn copy_back(&self) -> Result<()> {
        for (index, target) in self.job.changed() {
            if let Some(stand_in) = self.stand_in(index) {
                self.queue.copy(stand_in, target, self.job.request.factor(index))?;
            }
        }
        Ok(())
    }

    fn stand_in(&self, output: usize) -> Option<&Tensor> {
        let found = self.temporaries.iter().find(|(_, index)| *index == Some(output));
        found.map(|(temporary, _)| temporary)
    }

    #[inline]
    fn add_view(&mut self, tensor: &Tensor, layout: &Layout, factor: f64) {
        let (buffer, dtype) = (tensor.storage().handle(), tensor.dtype());
        push_with(&mut self.operands, || view(buffer, dtype, layout, factor));
    }

    #[inline]
    fn add_output(&mut self, index: usize) -> Result<()> {
        let (job, row) = (self.job, self.row);
        let Some(spec) = &job.plan.outputs[index] else {
            self.operands.push(ABSENT);
            return Ok(());
        };
        if let Some(target) = job.target(index) {
            let factor = job.request.factor(index);
            let is_old = job.request.given(index).is_some() || job.updates(index).is_some();
            let fits = (factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE))
                && !(is_old && self.exposed.iter().any(|(_, other)| other.may_overlap(target)))
                && (!job.is_frozen(index) || target.is_writable())
                && !target.spans_foreign_bytes();
            let mut reshaped = None;
            let layout = kernel_layout(spec, target.layout(), &mut reshaped);
            if let Some(layout) = layout.filter(|layout| fits && takes(row, layout)) {
                self.add_view(target, layout, factor);
                if is_old {
                    self.exposed.push((index, target));
                }
                return Ok(());
            }
        } else if job.request.op.def().output(index).is_some_and(|slot| slot.optional) {
            self.operands.push(ABSENT);
            return Ok(());
        }
        self.add_stand_in(index, spec)
    }

    /// Lets the kernel write an output to a row-major temporary.
    #[cold]
    fn add_stand_in(&mut self, index: usize, spec: &Spec) -> Result<()> {
        let (queue, job) = (self.queue, self.job);
        let temporary = queue.allocate(spec.dtype, &packed(spec.layout.shape())?)?;
        if let Some(target) = job.target(index) {
            if !job.is_frozen(index) {
                queue.check_copy(&temporary, target, job.request.factor(index))?;
            }
            if job.updates(index).is_some() {
                queue.copy(target, &temporary, 0.0)?;
            }
        }
        let mut reshaped = None;
        let layout = kernel_layout(spec, temporary.layout(), &mut reshaped).ok_or_else(misfit)?;
        self.add_view(&temporary, layout, 0.0);
        self.temporaries.push((temporary, Some(index)));
        Ok(())
    }

    #[inline]
    fn add_input(&mut self, index: usize) -> Result<()> {
        let (job, row) = (self.job, self.row);
        match job.request.inputs[index].0 {
            Arg::Absent => self.operands.push(ABSENT),
            Arg::Tensor(tensor) => {
                let slots = job.request.op.def().outputs;
                if let Some(output) = slots.iter().position(|slot| slot.updates == Some(index)) {
                    self.operands.push(self.operands[output]);
                    return Ok(());
                }
                let mut changed = None;
                match formed(job.plan, index, tensor.layout(), &mut changed) {
                    Some(layout) if takes(row, layout) && !self.clashes(tensor, layout) => {
                        self.add_view(tensor, layout, 0.0)
                    }
                    _ => self.add_adapted(index, tensor)?,
                }
            }
            Arg::Scalar(value) => self.add_scalar(index, value)?,
            Arg::Typed(dtype, bits) => {
                push_with(&mut self.operands, || scalar(dtype, bits, &Layout::default()))
            }
        }
        Ok(())
    }

    fn add_scalar(&mut self, index: usize, value: Scalar) -> Result<()> {
        let (dtype, point) = (self.job.plan.dtype.widened(), Layout::default());
        let bits = value.to_bits(dtype).ok_or_else(misfit)?;
        if !self.row.has(abi::NN_ROW_SCALARS) {
            let single = self.queue.allocate(dtype, &point)?;
            self.queue.upload(&single, &bits.to_le_bytes()[..dtype.size()])?;
            return self.add_adapted(index, &single);
        }
        let mut changed = None;
        let layout = formed(self.job.plan, index, &point, &mut changed).ok_or_else(misfit)?;
        push_with(&mut self.operands, || scalar(dtype, bits, layout));
        Ok(())
    }

    /// Whether an input, seen through `layout`, overlaps an output in a way that the row forbids.
    #[inline]
    fn clashes(&self, tensor: &Tensor, layout: &Layout) -> bool {
        self.is_written_import(tensor)
            || self.exposed.iter().any(|&(index, output)| {
                let in_place = || {
                    let seen = &self.operands[index].view;
                    let same = |axis: usize, (len, stride): (usize, usize)| {
                        seen.shape[axis] == len as i64
                            && (len == 1 || seen.strides[axis] == stride as i64)
                    };
                    self.row.has(abi::NN_ROW_IN_PLACE)
                        && output.starts_like(tensor)
                        && seen.rank == layout.rank() as i64
                        && layout.axes().enumerate().all(|(axis, own)| same(axis, own))
                };
                !in_place() && output.may_overlap(tensor)
            })
    }

    /// Whether an input lies among the gaps of an import that the call writes.
    #[inline]
    fn is_written_import(&self, tensor: &Tensor) -> bool {
        tensor.spans_foreign_bytes() && self.job.targets().any(|(_, y)| y.may_overlap(tensor))
    }

    /// Takes an input through its steps, with a copy wherever one is needed.
    #[cold]
    fn add_adapted(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        if is_dropped(self.job.plan, index) {
            self.operands.push(ABSENT);
            return Ok(());
        }
        let queue = self.queue;
        let mut current = tensor.clone();
        let overlaps = self.exposed.iter().any(|(_, output)| output.may_overlap(tensor));
        if overlaps || self.is_written_import(tensor) {
            current = tensor.map_distinct(|distinct| queue.row_major_copy(distinct))?;
        }
        for form in self.job.plan.forms(index) {
            let layout = match form {
                Form::Reshape(shape) => {
                    if current.layout().reshape(shape).is_none() {
                        current = queue.row_major_copy(&current)?;
                    }
                    current.layout().reshape(shape)
                }
                Form::Broadcast(shape) => current.layout().broadcast(shape),
                Form::Dropped => None,
            };
            current = current.with_layout(layout.ok_or_else(misfit)?);
        }
        if !takes(self.row, current.layout()) {
            current = queue.row_major_copy(&current)?;
        }
        self.add_view(&current, current.layout(), 0.0);
        self.temporaries.push((current, None));
        Ok(())
    }

    /// Ties what the kernel writes to the outcome of the queued work.
    fn mark_written(&self, completely: bool) {
        let (job, epoch) = (self.job, self.queue.state.epoch.borrow());
        for (index, target) in job.changed().filter(|&(index, _)| self.stand_in(index).is_none()) {
            let anew =
                completely && job.request.factor(index) == 0.0 && job.updates(index).is_none();
            target.storage().mark(Some(&epoch), if anew { target.bytes() } else { 0 });
        }
    }
}

#[cold]
pub(super) fn misfit() -> crate::Error {
    error!(Shape, "an operand does not fit the shape that its kernel needs")
}
