//! Another backend's kernel, for what a plugin can neither do nor have composed.

use crate::call::command::Missing;
use crate::call::{Input, Job, Outputs, Request, inconsistent};
use crate::context::Queue;
use crate::discovery::Source;
use crate::layouts::dense_like;
use crate::{Backend, Options, Result, Tensor};

impl Queue<'_> {
    /// Counts a fallback, and logs an operation's first.
    pub(super) fn count_fallback(&self, why: Missing) {
        if self.state.tally.of(why.op).fallbacks.add() == 0 {
            let why = why.describe(self.backend);
            tracing::warn!(target: "nn::fallback", "{why}: it falls back to the CPU");
        }
        tracing::trace!(target: "nn::fallback", op = why.op.name());
        crate::profile::note_fallback(why.op.name());
    }

    /// The backend of this one's fallbacks. It works in host memory, and has none of its own.
    fn helper(&self) -> Result<Option<&Backend>> {
        if self.state.helper.get().is_none()
            && let Some(table) = self.context.fallback_table()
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
    pub(super) fn fall_back(&self, job: Job, why: Missing) -> Result<()> {
        let none = || why.error(self.backend, "there is no backend to fall back on");
        let helper = self.helper()?.ok_or_else(none)?.queue()?;
        self.count_fallback(why);
        match self.context.table.uses_host_memory() {
            // Buffers are addresses on both sides, and this context's lock guards them.
            true => helper.run(&job.request.to(&job.outs()), &mut Outputs::new()),
            false => self.compute_elsewhere(job, &helper),
        }
    }

    /// Brings the operands to the host, and the results back.
    fn compute_elsewhere(&self, job: Job, helper: &Queue) -> Result<()> {
        let fetch = |tensor: &Tensor, keep: bool| -> Result<Tensor> {
            let copy =
                helper.allocate(tensor.dtype(), &dense_like(tensor.shape(), tensor.layout())?)?;
            if keep {
                self.copy_on_host(tensor, &copy, 0.0)?;
            }
            Ok(copy)
        };
        let request = job.request;
        let fetch_input = |tensor: &Tensor| tensor.map_distinct(|distinct| fetch(distinct, true));
        let fetched = request.inputs.iter().map(|x| x.tensor().map(fetch_input).transpose());
        let fetched = fetched.collect::<Result<Vec<_>>>()?;
        let staged =
            job.outputs.iter().enumerate().map(|(index, target)| match request.updates(index) {
                Some(input) => Ok(fetched.get(input).cloned().flatten()),
                None => target.as_ref().map(|t| fetch(t, request.factor(index) != 0.0)).transpose(),
            });
        let staged = staged.collect::<Result<Vec<_>>>()?;

        let inputs = Input::replaced(request.inputs, &fetched);
        let outputs = Job { outputs: &staged, ..job }.outs();
        let moved = Request { inputs: &inputs, outputs: &outputs, ..*request };
        helper.run(&moved, &mut Outputs::new())?;
        for (index, target) in job.changed() {
            self.copy_on_host(staged[index].as_ref().ok_or_else(inconsistent)?, target, 0.0)?;
        }
        Ok(())
    }
}
