//! Running a plugin's kernel, after giving it operands that its row's flags allow.

use super::execute::Job;
use super::plan::{Plan, Spec};
use super::{Arg, Form, Request, packed};
use crate::context::Queue;
use crate::error::error;
use crate::table::Row;
use crate::{DType, Op, Result, Tensor};
use nn_plugin_api::abi::{self, NnCall, NnOperand, NnView, Void};
use nn_plugin_api::{Layout, MAX_RANK};
use smallvec::SmallVec;
use std::ptr::{from_ref, null, null_mut};

pub(super) const ABSENT: NnOperand = NnOperand {
    kind: abi::NN_ABSENT,
    reserved: 0,
    view: NnView {
        buffer: null_mut(),
        dtype: 0,
        reserved: 0,
        offset: 0,
        rank: 0,
        shape: [0; MAX_RANK],
        strides: [0; MAX_RANK],
    },
    scalar: 0,
    factor: 0.0,
};

#[inline]
pub(super) fn view(buffer: *mut Void, dtype: DType, layout: &Layout, factor: f64) -> NnOperand {
    NnOperand { kind: abi::NN_VIEW, view: layout.to_abi(buffer, dtype), factor, ..ABSENT }
}

#[inline]
pub(super) fn scalar(dtype: DType, bits: u64, layout: &Layout) -> NnOperand {
    NnOperand {
        kind: abi::NN_SCALAR,
        view: layout.to_abi(null_mut(), dtype),
        scalar: bits,
        ..ABSENT
    }
}

/// Lends a call's descriptor to `body`.
#[inline]
pub(super) fn describe<R>(
    request: &Request,
    plan: &Plan,
    inputs: &[NnOperand],
    outputs: &[NnOperand],
    body: impl FnOnce(&NnCall) -> R,
) -> R {
    let program = request.program.map(|program| program.abi());
    let params = plan.params.as_ref().or(request.params);
    body(&NnCall {
        size: size_of::<NnCall>(),
        op: request.op.code(),
        dtype: plan.dtype.code(),
        inputs: inputs.as_ptr(),
        input_count: inputs.len(),
        outputs: outputs.as_ptr(),
        output_count: outputs.len(),
        operand_size: size_of::<NnOperand>(),
        params: params.map_or(null(), |params| params.words().as_ptr().cast()),
        program: program.as_ref().map_or(null(), from_ref),
    })
}

/// A layout after an input's steps, unless strides cannot express that.
#[inline]
pub(super) fn formed(plan: &Plan, input: usize, layout: &Layout) -> Option<Layout> {
    plan.forms(input).try_fold(*layout, |layout, form| match form {
        Form::Broadcast(shape) => layout.broadcast(shape),
        Form::Reshape(shape) => layout.reshape(shape),
        Form::Dropped => None,
    })
}

/// A layout as the kernel sees an output.
#[inline]
pub(super) fn kernel_layout(spec: &Spec, layout: &Layout) -> Option<Layout> {
    spec.kernel.map_or(Some(*layout), |shape| layout.reshape(&shape))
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
    #[inline]
    pub(super) fn launch(&self, row: Row, job: Job) -> Result<()> {
        let (operands, exposed, temporaries) = (SmallVec::new(), SmallVec::new(), Vec::new());
        let mut launch = Launch { queue: self, row, job, operands, exposed, temporaries };
        let output_count = job.outputs.len();
        for index in 0..output_count {
            launch.add_output(index)?;
        }
        let def = job.request.op.def();
        for index in (0..job.request.inputs.len()).take_while(|&index| def.input(index).is_some()) {
            launch.add_input(index)?;
        }
        let (outputs, inputs) = launch.operands.split_at(output_count);
        describe(job.request, job.plan, inputs, outputs, |call| {
            // SAFETY: the context is open and locked. The rule has checked the shapes, every view
            // lies inside a live storage of this kind of memory, and the operands are as the row's
            // flags allow.
            self.enter(|context, error| unsafe { (row.kernel)(context, call, error) })
        })?;
        self.state.tally.of(job.request.op).kernels.add();
        if !self.context.table.uses_host_memory() {
            launch.mark_written();
        }
        for (temporary, output) in &launch.temporaries {
            if let Some((index, target)) =
                output.and_then(|index| Some((index, job.target(index)?)))
            {
                self.copy(temporary, target, job.request.factor(index))?;
            }
        }
        Ok(())
    }
}

impl<'a> Launch<'a> {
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
                && !(is_old && self.exposed.iter().any(|(_, other)| other.may_overlap(target)));
            if let Some(layout) =
                kernel_layout(spec, target.layout()).filter(|l| fits && takes(row, l))
            {
                self.operands.push(view(target.storage().handle(), spec.dtype, &layout, factor));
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
        let temporary = self.queue.allocate(spec.dtype, &packed(spec.layout.shape())?)?;
        if let Some(target) = self.job.target(index).filter(|_| self.job.updates(index).is_some()) {
            self.queue.copy(target, &temporary, 0.0)?;
        }
        let layout = kernel_layout(spec, temporary.layout()).ok_or_else(misfit)?;
        self.operands.push(view(temporary.storage().handle(), spec.dtype, &layout, 0.0));
        self.temporaries.push((temporary, Some(index)));
        Ok(())
    }

    #[inline]
    fn add_input(&mut self, index: usize) -> Result<()> {
        let (job, row) = (self.job, self.row);
        let operand = match job.request.inputs[index].0 {
            Arg::Absent => ABSENT,
            Arg::Tensor(tensor) => {
                if let Some(output) =
                    (0..job.outputs.len()).find(|&o| job.updates(o) == Some(index))
                {
                    self.operands[output]
                } else {
                    match formed(job.plan, index, tensor.layout()) {
                        Some(layout) if takes(row, &layout) && !self.clashes(tensor, &layout) => {
                            view(tensor.storage().handle(), tensor.dtype(), &layout, 0.0)
                        }
                        _ => self.adapted(index, tensor)?,
                    }
                }
            }
            Arg::Scalar(value) => {
                let dtype = job.plan.dtype.widened();
                let bits = value.to_bits(dtype).ok_or_else(misfit)?;
                if row.has(abi::NN_ROW_SCALARS) {
                    scalar(
                        dtype,
                        bits,
                        &formed(job.plan, index, &Layout::default()).ok_or_else(misfit)?,
                    )
                } else {
                    let single = self.queue.allocate(dtype, &Layout::default())?;
                    self.queue.upload(&single, &bits.to_le_bytes()[..dtype.size()])?;
                    self.adapted(index, &single)?
                }
            }
            Arg::Typed(dtype, bits) => scalar(dtype, bits, &Layout::default()),
        };
        self.operands.push(operand);
        Ok(())
    }

    /// Whether an input, seen through `layout`, overlaps an output in a way that the row forbids.
    #[inline]
    fn clashes(&self, tensor: &Tensor, layout: &Layout) -> bool {
        self.exposed.iter().any(|&(index, output)| {
            let in_place = || {
                let spec = self.job.plan.outputs[index].as_ref();
                let seen = spec.and_then(|spec| kernel_layout(spec, output.layout()));
                self.row.has(abi::NN_ROW_IN_PLACE)
                    && output.is_same_view(tensor)
                    && seen.is_some_and(|seen| seen.at_origin().same_elements(&layout.at_origin()))
            };
            output.may_overlap(tensor) && !in_place()
        })
    }

    /// Takes an input through its steps, with a copy wherever one is needed.
    #[cold]
    fn adapted(&mut self, index: usize, tensor: &Tensor) -> Result<NnOperand> {
        if is_dropped(self.job.plan, index) {
            return Ok(ABSENT);
        }
        let queue = self.queue;
        let mut current = tensor.clone();
        if self.exposed.iter().any(|(_, output)| output.may_overlap(tensor)) {
            current = queue.row_major_copy(&current)?;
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
        let operand = view(current.storage().handle(), current.dtype(), current.layout(), 0.0);
        self.temporaries.push((current, None));
        Ok(operand)
    }

    /// Ties what the kernel writes to the outcome of the queued work.
    fn mark_written(&self) {
        let epoch = self.queue.state.epoch.borrow();
        let stood_in = |index| self.temporaries.iter().any(|(_, output)| *output == Some(index));
        for (index, target) in self.job.targets().filter(|&(index, _)| !stood_in(index)) {
            let keeps_old =
                self.job.request.factor(index) != 0.0 || self.job.updates(index).is_some();
            target.storage().mark(Some(&epoch), if keeps_old { 0 } else { target.bytes() });
        }
    }
}

#[cold]
pub(super) fn misfit() -> crate::Error {
    error!(Shape, "an operand does not fit the shape that its kernel needs")
}

impl Queue<'_> {
    pub(crate) fn row_major_copy(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.allocate(tensor.dtype(), &packed(tensor.shape())?)?;
        self.copy(tensor, &copy, 0.0)?;
        Ok(copy)
    }

    /// `target = factor * target + source`, for tensors of one shape that do not overlap. Unlike
    /// the operation, it never needs a copy itself.
    pub(crate) fn copy(&self, source: &Tensor, target: &Tensor, factor: f64) -> Result<()> {
        let row = self.context.table.row(Op::Copy, source.dtype()).filter(|&row| {
            let accumulates = factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE);
            accumulates && takes(row, source.layout()) && takes(row, target.layout())
        });
        if let Some(row) = row.filter(|_| !target.is_empty()) {
            let (inputs, outputs) = ([source.into()], [super::Out::Accumulate(target, factor)]);
            let (request, mut plan) = (Request::new(Op::Copy, &inputs).to(&outputs), Plan::empty());
            plan.make(self.context, &request)?;
            match self.launch(
                row,
                Job { request: &request, plan: &plan, outputs: &[Some(target.clone())] },
            ) {
                Err(error) if error.kind() == crate::ErrorKind::Unsupported => {}
                outcome => return outcome,
            }
        }
        if !self.context.table.uses_host_memory() && !target.is_empty() {
            self.admit_fallback(Op::Copy, source.dtype(), None)?;
        }
        self.copy_on_host(source, target, factor)
    }
}
