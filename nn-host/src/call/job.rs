//! A checked call together with the tensors that take its outputs.

use super::check::{Checked, OutputSpec};
use super::{Out, Request, push_with};
use crate::error::error;
use crate::memory::Storage;
use crate::params::Parameters;
use crate::{Backend, Error, Result, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;

/// A call's results, with `None` for each one that is skipped or cannot be computed.
pub(crate) type Outputs = SmallVec<[Option<Tensor>; 1]>;

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub request: &'a Request<'a>,
    pub checked: &'a Checked,
    pub outputs: &'a [Option<Tensor>],
}

impl<'a> Job<'a> {
    /// Fills `outputs`, which is empty. The new tensors among them have no memory yet.
    #[inline(always)]
    pub(super) fn new(
        backend: &Backend,
        request: &'a Request<'a>,
        checked: &'a Checked,
        outputs: &'a mut Outputs,
    ) -> Self {
        for (index, spec) in checked.outputs.iter().enumerate() {
            push_with(outputs, || None);
            let (Some(spec), Some(output)) = (spec, outputs.last_mut()) else { continue };
            if let Some(existing) = request.existing(index) {
                *output = Some(existing.clone());
            } else if !request.skips(index) {
                let bytes = spec.layout.len() * spec.dtype.size();
                place(output, Storage::unbound(backend, bytes), spec);
            }
        }
        Self { request, checked, outputs }
    }

    /// An input that the rule has found to be a tensor.
    pub fn input(&self, index: usize) -> Result<&'a Tensor> {
        self.request.tensor(index).ok_or_else(inconsistent)
    }

    /// The parameters as a kernel gets them.
    pub fn params<P: Parameters>(&self) -> Result<P> {
        let packed = self.checked.params.as_ref().or(self.request.params);
        packed.and_then(|packed| packed.get()).ok_or_else(inconsistent)
    }

    /// An output that is wanted and has elements.
    #[inline]
    pub fn target(&self, index: usize) -> Option<&'a Tensor> {
        self.outputs.get(index)?.as_ref().filter(|tensor| !tensor.is_empty())
    }

    /// Each such output with its position.
    #[inline]
    pub fn targets(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        (0..self.outputs.len()).filter_map(|index| Some((index, self.target(index)?)))
    }

    /// Those that the call changes: all but the statistics that it only reads.
    #[inline]
    pub fn changed(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        self.targets().filter(|&(index, _)| !self.only_reads(index))
    }

    #[inline]
    pub fn only_reads(&self, output: usize) -> bool {
        self.checked.only_reads(self.request, output)
    }

    /// Whether an output's old contents have no part in its new ones.
    #[inline]
    pub fn replaces(&self, output: usize) -> bool {
        self.request.factor(output) == 0.0 && self.request.updates(output).is_none()
    }

    /// What to ask of another call that is to write an output in this one's place.
    pub fn out(&self, index: usize) -> Out<'a> {
        match self.outputs.get(index) {
            Some(Some(tensor)) => Out::Accumulate(tensor, self.request.factor(index)),
            _ => Out::Skip,
        }
    }

    /// [`out`](Self::out) for every output.
    pub fn outs(&self) -> Vec<Out<'a>> {
        (0..self.outputs.len()).map(|index| self.out(index)).collect()
    }
}

/// Makes a tensor in its place. Out of line, the compiler knows that the two references are apart,
/// and copies the layout only once.
#[inline(never)]
fn place(output: &mut Option<Tensor>, storage: Arc<Storage>, spec: &OutputSpec) {
    output.get_or_insert_with(|| Tensor::new(storage, spec.dtype, &spec.layout));
}

/// The error for what a rule should have ruled out.
#[cold]
pub(crate) fn inconsistent() -> Error {
    error!(Shape, "an operand does not fit the shape that its kernel needs")
}
