//! Another backend's kernel, for what a plugin can neither do nor have composed.

use super::execute::Job;
use super::launch::misfit;
use super::{Input, Out, Request, dense_like};
use crate::context::Queue;
use crate::discovery::Source;
use crate::error::error;
use crate::{Backend, DType, Error, Op, Options, Result, Tensor};

impl Queue<'_> {
    /// Counts a fallback and logs an operation's first, or refuses it in strict mode. `refusal`
    /// is why the plugin's own kernel declined, if it has one.
    pub(super) fn admit_fallback(
        &self,
        op: Op,
        dtype: DType,
        refusal: Option<&Error>,
    ) -> Result<()> {
        let lack = || self.lack(op, dtype, refusal);
        if self.context.options.strict {
            return Err(error!(Unsupported, "{}, and strict mode forbids a fallback", lack()));
        }
        if self.state.tally.of(op).fallbacks.add() == 0 {
            tracing::warn!(target: "nn::fallback", "{}: it falls back to the CPU", lack());
        }
        tracing::trace!(target: "nn::fallback", op = op.name());
        Ok(())
    }

    fn lack(&self, op: Op, dtype: DType, refusal: Option<&Error>) -> String {
        let name = self.backend.name();
        match refusal {
            Some(why) => format!("backend {name:?} declined {op} in {dtype} ({why})"),
            None => format!("backend {name:?} has no kernel for this call of {op} in {dtype}"),
        }
    }

    /// The backend of this one's fallbacks. It works in host memory, and has none of its own.
    pub(super) fn helper(&self) -> Result<Option<&Backend>> {
        if self.state.helper.get().is_none()
            && let Some(table) =
                (self.context.find_fallback)().filter(|table| table.uses_host_memory())
        {
            let threads = self.context.options.settings.iter().filter(|(key, _)| key == "threads");
            let options =
                threads.fold(Options::new().strict(false), |all, (key, value)| all.set(key, value));
            let helper = Backend::open(table, Source::BuiltIn, 0, &options, || None)?;
            self.state.helper.get_or_init(|| helper);
        }
        Ok(self.state.helper.get())
    }

    #[cold]
    pub(super) fn fall_back(&self, job: Job, refusal: Option<Error>) -> Result<()> {
        let (op, dtype, refusal) = (job.request.op, job.plan.dtype, refusal.as_ref());
        let helper = if self.context.options.strict { None } else { self.helper()? };
        if helper.is_none() && !self.context.options.strict {
            let lack = self.lack(op, dtype, refusal);
            return Err(error!(Unsupported, "{lack}, and there is no backend to fall back on"));
        }
        self.admit_fallback(op, dtype, refusal)?;
        let Some(helper) = helper.map(Backend::queue).transpose()? else { return Ok(()) };
        if self.context.table.uses_host_memory() {
            // Buffers are addresses on both sides, and this context's lock guards them.
            let outputs: Vec<_> = (0..job.outputs.len()).map(|index| job.out(index)).collect();
            return helper.run(job.request.to(&outputs)).map(drop);
        }
        self.compute_elsewhere(job, &helper)
    }

    /// Brings the operands to the host, and the results back.
    fn compute_elsewhere(&self, job: Job, helper: &Queue) -> Result<()> {
        let fetch = |tensor: &Tensor, keep: bool| -> Result<Tensor> {
            let copy = helper.allocate(tensor.dtype(), &dense_like(tensor.shape(), tensor)?)?;
            if keep {
                self.copy_on_host(tensor, &copy, 0.0)?;
            }
            Ok(copy)
        };
        let request = job.request;
        let fetch_input = |tensor: &Tensor| tensor.map_distinct(|distinct| fetch(distinct, true));
        let fetched =
            request.inputs.iter().map(|input| input.tensor().map(fetch_input).transpose());
        let fetched = fetched.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<Input> = request
            .inputs
            .iter()
            .zip(&fetched)
            .map(|(&own, copy)| copy.as_ref().map_or(own, Input::from))
            .collect();
        let staged =
            job.outputs.iter().enumerate().map(|(index, target)| match job.updates(index) {
                Some(input) => Ok(fetched.get(input).cloned().flatten()),
                None => target.as_ref().map(|t| fetch(t, request.factor(index) != 0.0)).transpose(),
            });
        let staged = staged.collect::<Result<Vec<_>>>()?;
        let outputs: Vec<Out> =
            (0..staged.len()).map(|index| Job { outputs: &staged, ..job }.out(index)).collect();
        helper.run(Request { inputs: &inputs, outputs: &outputs, ..*request })?;
        for (index, target) in job.changed() {
            self.copy_on_host(staged[index].as_ref().ok_or_else(misfit)?, target, 0.0)?;
        }
        Ok(())
    }
}
