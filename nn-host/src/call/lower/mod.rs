//! From a checked call and the plugin's table to commands. It touches no memory: a temporary gets
//! its own when the first command that uses it is run.

mod adapt;
mod copy;
mod custom;
mod pieces;
mod widen;

pub(crate) use widen::{can_widen, widen};

use super::check::check;
use super::command::{Command, Missing, Sink};
use super::{Arg, Input, Job, Out, Outputs, Request, inconsistent};
use crate::memory::Storage;
use crate::params::Full;
use crate::table::{Row, Table};
use crate::{Backend, DType, Error, Op, Result, Tensor};
use nn_plugin_api::{Layout, abi};

/// How a backend serves an operation, from the best way to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Support {
    /// With a kernel of its own, or as a view.
    Native,
    /// With other kernels on the same device.
    Composed,
    /// With another backend's kernel.
    Fallback,
    /// Not at all: the operation does not take that dtype, or there can be no fallback.
    Unsupported,
}

/// Lowers a call that its rule has found to be a special case. It may hand the call on to
/// [`Lowering::route`].
pub(crate) type Detour = fn(&Lowering, Job) -> Result<Support>;

/// A way to compute an operation without a kernel of its own.
#[derive(Clone, Copy)]
pub(crate) struct Composition {
    pub lower: fn(&Lowering, Job) -> Result<()>,
    /// `Composed`, unless the data has to leave the device.
    pub support: Support,
}

/// Turns calls into commands for a sink.
#[derive(Clone, Copy)]
pub(crate) struct Lowering<'a> {
    backend: &'a Backend,
    pub table: &'a Table,
    /// A rehearsal has none.
    sink: Option<&'a dyn Sink>,
}

impl<'a> Lowering<'a> {
    #[inline(always)]
    pub(super) fn new(backend: &'a Backend, sink: &'a dyn Sink) -> Self {
        Self { backend, table: &backend.context().table, sink: Some(sink) }
    }

    #[inline(always)]
    pub fn emit(&self, command: Command) -> Result<()> {
        self.sink.map_or(Ok(()), |sink| sink.take(command))
    }

    /// Lowers a call, and says which way it took.
    #[inline]
    pub(super) fn lower(&self, job: Job) -> Result<Support> {
        if job.outputs.iter().flatten().all(Tensor::is_empty) {
            return Ok(Support::Native);
        }
        match job.checked.detour {
            Some(detour) => self.rehearsed(job, |lowering| detour(lowering, job)),
            None => self.route(job),
        }
    }

    /// Takes the best way that is open: the plugin's kernel, a composition, or a fallback.
    pub fn route(&self, job: Job) -> Result<Support> {
        if job.outputs.len() > 1 && lacks_required_output(job) {
            return self.rehearsed(job, |lowering| lowering.zero_outputs(job));
        }
        let row = self.row(job);
        if let Some(cut) = job.checked.batch.as_ref().and_then(|batch| batch.cut(job, row)) {
            return self.rehearsed(job, |lowering| lowering.in_pieces(job, &cut));
        }
        let Some(row) = row else { return self.without_kernel(job, None) };
        match self.by_kernel(row, job)? {
            None => Ok(Support::Native),
            Some(refusal) => self.without_kernel(job, Some(&refusal)),
        }
    }

    /// The plugin's row for a call, unless the call holds something that it was not built for.
    #[inline]
    pub fn row(&self, job: Job) -> Option<Row> {
        let Job { request, checked, .. } = job;
        let (row, minor) = (self.table.row(request.op, checked.dtype)?, self.table.abi_minor);
        // A scalar that is made a tensor has the other's dtype, and would lose its f32 precision.
        let loses_scalar = || {
            let has_scalar = request.inputs.iter().any(|input| matches!(input.0, Arg::Scalar(_)));
            has_scalar && !row.has(abi::NN_ROW_SCALARS)
        };
        let unfit = checked.must_widen
            || (checked.half_weights.is_some() && !row.has(abi::NN_ROW_HALF_WEIGHTS))
            || (checked.dtype.is_half() && loses_scalar())
            || (minor < abi::NN_ABI_MINOR && checked.since(request) > minor);
        (!unfit).then_some(row)
    }

    #[cold]
    fn without_kernel(&self, job: Job, refusal: Option<&Error>) -> Result<Support> {
        let (op, dtype) = (job.request.op, job.checked.dtype);
        let narrowest = job.checked.half_weights.unwrap_or(dtype);
        if let Some(composition) = crate::ops::composition(self.table, op, narrowest) {
            self.rehearsed(job, |lowering| (composition.lower)(lowering, job))?;
            if composition.support == Support::Composed {
                self.emit(Command::Composed(op))?;
            }
            return Ok(composition.support);
        }
        let why = Missing { op, dtype, refusal };
        self.allow_fallback(why)?;
        self.emit(Command::Fallback { job, why })?;
        Ok(Support::Fallback)
    }

    fn allow_fallback(&self, why: Missing) -> Result<()> {
        match self.backend.is_strict() {
            true => Err(why.error(self.backend, "strict mode forbids a fallback")),
            false => Ok(()),
        }
    }

    /// Where strict mode could refuse one of `steps` after another has written a tensor of the
    /// caller's, this finds that refusal first, by lowering them to no sink.
    fn rehearse<T>(&self, job: Job, steps: impl Fn(&Lowering) -> Result<T>) -> Result<()> {
        let is_needed = self.sink.is_some()
            && self.backend.is_strict()
            && job.request.written().next().is_some();
        if is_needed { steps(&Self { sink: None, ..*self }).map(drop) } else { Ok(()) }
    }

    #[cold]
    fn rehearsed<T>(&self, job: Job, steps: impl Fn(&Lowering) -> Result<T>) -> Result<T> {
        self.rehearse(job, &steps)?;
        steps(self)
    }

    /// Where an output that a kernel cannot do without is empty, the others are sums of nothing.
    fn zero_outputs(&self, job: Job) -> Result<Support> {
        let mut worst = Support::Native;
        for (index, y) in job.targets().filter(|&(index, _)| job.request.updates(index).is_none()) {
            let shape = y.layout().shape().map(|len| len as i64);
            let zeros = Full::new(shape, 0.into()).dtype(y.dtype()).into();
            let outputs = [job.out(index)];
            worst = worst.max(self.call(Request::new(Op::Full, &[]).with(&zeros).to(&outputs))?.0);
        }
        Ok(worst)
    }

    /// Checks and lowers a request as a part of a call. It gives the way taken, and the results.
    pub fn call(&self, request: Request) -> Result<(Support, Outputs)> {
        let mut outputs = Outputs::new();
        let support = check(&request, &self.backend.device().image_order, |checked| {
            self.lower(Job::new(self.backend, &request, checked, &mut outputs))
        })?;
        Ok((support, outputs))
    }

    /// The same for its first result.
    pub fn tensor(&self, request: Request) -> Result<Tensor> {
        self.call(request)?.1.swap_remove(0).ok_or_else(inconsistent)
    }

    /// The same for an operation with no parameters.
    pub fn apply(&self, op: Op, inputs: &[Input], out: Out) -> Result<Tensor> {
        self.tensor(Request::new(op, inputs).to(&[out]))
    }

    /// A tensor with arbitrary contents. `layout` has no gaps.
    pub fn temporary(&self, dtype: DType, layout: &Layout) -> Tensor {
        Tensor::new(Storage::unbound(self.backend, layout.len() * dtype.size()), dtype, layout)
    }
}

/// Whether a row's kernel takes a layout as it is.
#[inline]
pub(crate) fn takes(row: Row, layout: &Layout) -> bool {
    row.has(abi::NN_ROW_STRIDED) || layout.is_contiguous()
}

fn lacks_required_output(job: Job) -> bool {
    job.checked.outputs.iter().enumerate().any(|(index, spec)| {
        let required = job.request.op.def().output(index).is_some_and(|slot| !slot.optional);
        required && spec.as_ref().is_some_and(|spec| spec.layout.is_empty())
    })
}
