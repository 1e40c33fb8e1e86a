//! The composition that serves nearly every operation in f16 and bf16: through f32.

use super::Lowering;
use crate::call::{Input, Job, Out, Request, inconsistent};
use crate::layouts::dense_like;
use crate::params::Cast;
use crate::table::Table;
use crate::{DType, Op, Result, Tensor};

/// Whether a plugin can cast a 16-bit dtype to f32 and back, and compute an operation in between.
pub(crate) fn can_widen(table: &Table, op: Op, half: DType) -> bool {
    let has = |op, dtype| table.row(op, dtype).is_some();
    has(Op::Cast, half)
        && has(Op::Cast, DType::F32)
        && (has(op, DType::F32) || crate::ops::composition(table, op, DType::F32).is_some())
}

/// Computes a call in f32, and rounds each result once.
pub(crate) fn widen(lowering: &Lowering, job: Job) -> Result<()> {
    lowering.widen_with(job, |request| lowering.call(request).map(drop))
}

impl Lowering<'_> {
    /// [`widen`], where `compute` lowers the request that has f32 for each 16-bit operand.
    pub fn widen_with<T>(&self, job: Job, compute: impl Fn(Request) -> Result<T>) -> Result<T> {
        let request = job.request;
        let widen = |tensor: &Tensor| tensor.map_distinct(|x| self.cast(x, DType::F32, Out::New));
        let is_half = |tensor: &&Tensor| tensor.dtype().is_half();
        let wide = request.inputs.iter().map(|x| x.tensor().filter(is_half).map(widen).transpose());
        let wide = wide.collect::<Result<Vec<_>>>()?;
        let staged = job.outputs.iter().enumerate().map(|(index, target)| {
            match (target.as_ref().filter(is_half), request.updates(index)) {
                (None, _) => Ok(target.clone()),
                (Some(_), Some(input)) => Ok(wide[input].clone()),
                (Some(y), None) if request.factor(index) != 0.0 => widen(y).map(Some),
                (Some(y), None) => {
                    Ok(Some(self.temporary(DType::F32, &dense_like(y.shape(), y.layout())?)))
                }
            }
        });
        let staged = staged.collect::<Result<Vec<_>>>()?;

        let inputs = Input::replaced(request.inputs, &wide);
        let outputs = Job { outputs: &staged, ..job }.outs();
        let outcome = compute(Request { inputs: &inputs, outputs: &outputs, ..*request })?;
        for (index, target) in job.changed().filter(|(_, target)| target.dtype().is_half()) {
            let result = staged[index].as_ref().ok_or_else(inconsistent)?;
            self.cast(result, target.dtype(), Out::Into(target))?;
        }
        Ok(outcome)
    }

    fn cast(&self, tensor: &Tensor, dtype: DType, out: Out) -> Result<Tensor> {
        let params = Cast::new(dtype).into();
        self.tensor(Request::new(Op::Cast, &[tensor.into()]).with(&params).to(&[out]))
    }
}
