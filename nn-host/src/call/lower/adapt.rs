//! A call as one kernel, with the copies before and after it that its row's flags make necessary.

use super::{Lowering, takes};
use crate::call::check::OutputSpec;
use crate::call::command::{Access, Command, Header, Operands};
use crate::call::{Arg, Job, Step, inconsistent};
use crate::layouts::packed;
use crate::table::Row;
use crate::{Error, ErrorKind, Result, Scalar, Tensor};
use nn_plugin_api::{Layout, abi};
use smallvec::SmallVec;

struct Adapter<'a> {
    lowering: &'a Lowering<'a>,
    row: Row,
    job: Job<'a>,
    operands: Operands<'a>,
    /// The caller's own tensors that the kernel writes, by output: what an input can overlap.
    exposed: SmallVec<[(usize, &'a Tensor); 4]>,
    /// The temporaries that the kernel writes in place of outputs, by output.
    stand_ins: Vec<(usize, Tensor)>,
}

impl Lowering<'_> {
    /// Lowers a call to a row's kernel. It gives `Some` reason where the call is declined with
    /// nothing written, and can be computed another way.
    pub(super) fn by_kernel(&self, row: Row, job: Job) -> Result<Option<Error>> {
        let mut adapter = Adapter {
            lowering: self,
            row,
            job,
            operands: Operands::new(),
            exposed: SmallVec::new(),
            stand_ins: Vec::new(),
        };
        match adapter.emit_kernel() {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Some(error)),
            outcome => outcome?,
        }
        // The kernel may have updated an operand, so from here on nothing is a reason to repeat it.
        if !adapter.stand_ins.is_empty() {
            adapter.copy_back(self)?;
        }
        Ok(None)
    }

    /// An input in the shape that its kernel would see: a view if strides allow, or else a copy.
    pub fn kernel_input(&self, job: Job, index: usize) -> Result<Tensor> {
        self.take_steps(job, index, job.input(index)?.clone())
    }

    fn take_steps(&self, job: Job, index: usize, input: Tensor) -> Result<Tensor> {
        job.checked.steps(index).try_fold(input, |current, step| match step {
            Step::Reshape(shape) => self.reshape(&current, shape),
            Step::Broadcast(shape) => current.expand(&shape[..]),
            Step::Omit => Ok(current),
        })
    }
}

impl<'a> Adapter<'a> {
    #[inline]
    fn emit_kernel(&mut self) -> Result<()> {
        let Job { request, checked, outputs } = self.job;
        for index in 0..outputs.len() {
            self.add_output(index)?;
        }
        let def = request.op.def();
        for index in (0..request.inputs.len()).take_while(|&index| def.input(index).is_some()) {
            self.add_input(index)?;
        }
        if checked.merges_batch && !self.row.has(abi::NN_ROW_STRIDED) {
            self.operands.merge_batch()?;
        }
        if !self.stand_ins.is_empty() {
            self.lowering.rehearse(self.job, |lowering| self.copy_back(lowering))?;
        }
        let header = Header {
            op: request.op,
            dtype: checked.dtype,
            row: self.row,
            params: checked.params.as_ref().or(request.params),
            program: request.program,
            output_count: outputs.len(),
        };
        // SAFETY: the rule has checked the request, and each operand was added as a view of a
        // tensor of this call, or of a temporary, that fits the row's flags.
        self.lowering.emit(Command::Kernel(unsafe { self.operands.kernel(header) }))
    }

    #[cold]
    fn copy_back(&self, lowering: &Lowering) -> Result<()> {
        for (index, target) in self.job.changed() {
            if let Some((_, stand_in)) = self.stand_ins.iter().find(|(own, _)| *own == index) {
                lowering.copy(stand_in, target, self.job.request.factor(index))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn add_output(&mut self, index: usize) -> Result<()> {
        let (job, row) = (self.job, self.row);
        let Some(spec) = &job.checked.outputs[index] else {
            self.operands.push_absent();
            return Ok(());
        };
        if let Some(target) = job.target(index) {
            let factor = job.request.factor(index);
            let is_callers = job.request.existing(index).is_some();
            let fits = (factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE))
                && !(is_callers && self.overlaps_output(target))
                && (!job.only_reads(index) || target.is_writable())
                && !target.spans_foreign_bytes();
            let mut room = None;
            let layout = spec.kernel_layout(target.layout(), &mut room);
            if let Some(layout) = layout.filter(|layout| fits && takes(row, layout)) {
                let access = match job.replaces(index) {
                    true => Access::Replace(target.bytes()),
                    false if job.only_reads(index) => Access::Read,
                    false => Access::Update,
                };
                self.operands.push_view(target, layout, factor, access);
                if is_callers {
                    self.exposed.push((index, target));
                }
                return Ok(());
            }
        } else if job.request.def().output(index).is_some_and(|slot| slot.optional) {
            self.operands.push_absent();
            return Ok(());
        }
        self.add_stand_in(index, spec)
    }

    /// Lets the kernel write an output to a row-major temporary.
    #[cold]
    fn add_stand_in(&mut self, index: usize, spec: &OutputSpec) -> Result<()> {
        let stand_in = self.lowering.temporary(spec.dtype, &packed(spec.layout.shape())?);
        let updated = self.job.request.updates(index).and(self.job.target(index));
        if let Some(target) = updated {
            self.lowering.copy(target, &stand_in, 0.0)?;
        }
        let mut room = None;
        let layout = spec.kernel_layout(stand_in.layout(), &mut room).ok_or_else(inconsistent)?;
        self.operands.push_temporary(&stand_in, layout, Access::Update);
        self.stand_ins.push((index, stand_in));
        Ok(())
    }

    #[inline]
    fn add_input(&mut self, index: usize) -> Result<()> {
        let (job, row) = (self.job, self.row);
        match job.request.inputs[index].0 {
            Arg::Absent => self.operands.push_absent(),
            Arg::Tensor(tensor) => {
                let slots = job.request.op.def().outputs;
                if let Some(output) = slots.iter().position(|slot| slot.updates == Some(index)) {
                    self.operands.push_updated(output);
                    return Ok(());
                }
                let mut room = None;
                match job.checked.kernel_layout(index, tensor.layout(), &mut room) {
                    Some(layout) if takes(row, layout) && !self.clashes(tensor, layout) => {
                        self.operands.push_view(tensor, layout, 0.0, Access::Read)
                    }
                    _ => self.add_copy(index, tensor)?,
                }
            }
            Arg::Scalar(value) => self.add_scalar(index, value)?,
            Arg::Typed(dtype, bits) => self.operands.push_scalar(dtype, bits, &Layout::default()),
        }
        Ok(())
    }

    fn add_scalar(&mut self, index: usize, value: Scalar) -> Result<()> {
        let (dtype, point) = (self.job.checked.dtype.widened(), Layout::default());
        let bits = value.to_bits(dtype).ok_or_else(inconsistent)?;
        if !self.row.has(abi::NN_ROW_SCALARS) {
            let target = &self.lowering.temporary(dtype, &point);
            let bytes = &bits.to_le_bytes()[..dtype.size()];
            self.lowering.emit(Command::Upload { target, bytes })?;
            return self.add_copy(index, target);
        }
        let mut room = None;
        let layout = self.job.checked.kernel_layout(index, &point, &mut room);
        self.operands.push_scalar(dtype, bits, layout.ok_or_else(inconsistent)?);
        Ok(())
    }

    #[inline]
    fn overlaps_output(&self, tensor: &Tensor) -> bool {
        self.exposed.iter().any(|(_, output)| output.may_overlap(tensor))
    }

    /// Whether an input, seen through `layout`, overlaps an output in a way that the row forbids.
    #[inline]
    fn clashes(&self, tensor: &Tensor, layout: &Layout) -> bool {
        self.is_written_import(tensor)
            || self.exposed.iter().any(|&(index, output)| {
                let in_place = self.row.has(abi::NN_ROW_IN_PLACE)
                    && output.starts_like(tensor)
                    && self.operands.steps_like(index, layout);
                !in_place && output.may_overlap(tensor)
            })
    }

    /// Whether an input lies among the gaps of an import that the call writes.
    #[inline]
    fn is_written_import(&self, tensor: &Tensor) -> bool {
        tensor.spans_foreign_bytes() && self.job.targets().any(|(_, y)| y.may_overlap(tensor))
    }

    /// Takes an input through its steps, with a copy wherever one is needed.
    #[cold]
    fn add_copy(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        let (lowering, checked) = (self.lowering, self.job.checked);
        if checked.steps(index).any(|step| matches!(step, Step::Omit)) {
            self.operands.push_absent();
            return Ok(());
        }
        let mut current = tensor.clone();
        if self.overlaps_output(tensor) || self.is_written_import(tensor) {
            current = tensor.map_distinct(|distinct| lowering.row_major_copy(distinct))?;
        }
        current = lowering.take_steps(self.job, index, current)?;
        if !takes(self.row, current.layout()) {
            current = lowering.row_major_copy(&current)?;
        }
        self.operands.push_temporary(&current, current.layout(), Access::Read);
        Ok(())
    }
}
