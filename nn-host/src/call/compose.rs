//! Operations put together from other kernels on the same device.

use super::execute::Job;
use super::launch::{misfit, takes};
use super::plan::Plan;
use super::{Input, Out, Request, dense_like, packed};
use crate::context::Queue;
use crate::params::{self, Packed};
use crate::{Activation, DType, Distribution, Op, Result, Scalar, Tensor};

impl Queue<'_> {
    /// Whether there is a recipe for an operation, and the plugin has its main ingredient.
    pub(super) fn has_recipe(&self, op: Op, dtype: DType) -> bool {
        let has = |op, dtype| self.context.table.row(op, dtype).is_some();
        match op {
            Op::Copy => self.context.table.uses_host_memory(),
            Op::Cat | Op::SliceAssign => {
                self.context.table.uses_host_memory() || has(Op::Copy, dtype)
            }
            _ if dtype.is_half() => self.can_widen(op, dtype),
            Op::Linear | Op::LinearBackward => has(Op::Matmul, dtype),
            _ => false,
        }
    }

    /// Whether an operation can go through f32, with its f16 or bf16 operands cast on the device.
    fn can_widen(&self, op: Op, half: DType) -> bool {
        let has = |op, dtype| self.context.table.row(op, dtype).is_some();
        // A cast is the means, and a program is compiled for its operands' dtypes.
        !matches!(op, Op::Cast | Op::Pointwise | Op::PointwiseReduce)
            && has(Op::Cast, half)
            && has(Op::Cast, DType::F32)
            && (has(op, DType::F32) || self.has_recipe(op, DType::F32))
    }

    pub(super) fn can_compose(&self, request: &Request, plan: &Plan) -> bool {
        match request.tensor(1).filter(|_| plan.half_weights) {
            Some(weight) => self.can_widen(request.op, weight.dtype()),
            None => self.has_recipe(request.op, plan.dtype),
        }
    }

    #[cold]
    pub(super) fn compose(&self, job: Job) -> Result<()> {
        match job.request.op {
            Op::Copy | Op::Cat => self.copy_parts(job),
            Op::SliceAssign => self.assign_slice(job),
            _ if job.plan.dtype.is_half() || job.plan.half_weights => self.widen(job),
            Op::Linear => self.linear_by_matmul(job),
            _ => self.linear_backward_by_matmul(job),
        }
    }

    fn apply(&self, op: Op, inputs: &[Input], out: Out) -> Result<Tensor> {
        self.run_one(Request::new(op, inputs).to(&[out]))
    }

    /// Copies each input to its place in the output.
    fn copy_parts(&self, job: Job) -> Result<()> {
        let target = job.target(0).ok_or_else(misfit)?;
        let cat = job.plan.params.and_then(|params| params.get::<params::Axis>());
        let mut parts = Vec::new();
        let mut start = 0;
        for part in job.request.inputs.iter().filter_map(Input::tensor) {
            let part = match part.may_overlap(target) {
                true => part.map_distinct(|distinct| self.row_major_copy(distinct))?,
                false => part.clone(),
            };
            parts.push(match cat.map(|cat| cat.axis as usize) {
                Some(axis) => {
                    let len = part.shape()[axis];
                    start += len;
                    (
                        part,
                        target.with_layout(
                            target.layout().slice(axis, start - len, len, 1).ok_or_else(misfit)?,
                        ),
                    )
                }
                None => (part.expand(target.shape())?, target.clone()),
            });
        }
        let factor = job.request.factor(0);
        parts.iter().try_for_each(|(part, place)| self.check_copy(part, place, factor))?;
        parts.iter().try_for_each(|(part, place)| self.copy(part, place, factor))?;
        if factor == 0.0 {
            self.mark_replaced(target);
        }
        Ok(())
    }

    fn assign_slice(&self, job: Job) -> Result<()> {
        let assign = job.plan.params.and_then(|params| params.get::<params::SliceAssign>());
        let found = assign.zip(job.target(0)).zip(job.request.tensor(1));
        let ((assign, target), source) = found.ok_or_else(misfit)?;
        let (axis, start) = (assign.axis as usize, assign.start as usize);
        let place =
            target.layout().slice(axis, start, source.shape()[axis], 1).ok_or_else(misfit)?;
        let place = target.with_layout(place);
        if place.dtype().is_float() || assign.scale == 0.0 {
            return self
                .apply(Op::Copy, &[source.into()], Out::Accumulate(&place, assign.scale))
                .map(drop);
        }
        let scaled = self.apply(Op::Mul, &[(&place).into(), assign.scale.into()], Out::New)?;
        self.apply(Op::Add, &[(&scaled).into(), source.into()], Out::Into(&place)).map(drop)
    }

    fn cast(&self, tensor: &Tensor, dtype: DType, out: Out) -> Result<Tensor> {
        let params = params::Cast::new(dtype).into();
        self.run_one(Request::new(Op::Cast, &[tensor.into()]).with(&params).to(&[out]))
    }

    /// Computes in f32, and rounds each result once.
    fn widen(&self, job: Job) -> Result<()> {
        let request = job.request;
        let widen = |tensor: &Tensor| tensor.map_distinct(|x| self.cast(x, DType::F32, Out::New));
        let is_half = |tensor: &&Tensor| tensor.dtype().is_half();
        let wide = request
            .inputs
            .iter()
            .map(|input| input.tensor().filter(is_half).map(widen).transpose());
        let wide = wide.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<Input> = request
            .inputs
            .iter()
            .zip(&wide)
            .map(|(&own, wide)| wide.as_ref().map_or(own, Input::from))
            .collect();
        let staged = job.outputs.iter().enumerate().map(|(index, target)| {
            match target.as_ref().filter(is_half) {
                None => Ok(target.clone()),
                Some(_) if job.updates(index).is_some() => {
                    Ok(job.updates(index).and_then(|i| wide[i].clone()))
                }
                Some(target) if request.factor(index) != 0.0 => widen(target).map(Some),
                Some(target) => {
                    self.allocate(DType::F32, &dense_like(target.shape(), target)?).map(Some)
                }
            }
        });
        let staged = staged.collect::<Result<Vec<_>>>()?;
        let narrowed = || job.changed().filter(|(_, target)| target.dtype().is_half());
        let cast = self.context.table.row(Op::Cast, DType::F32).ok_or_else(misfit)?;
        for (index, target) in narrowed() {
            let result = staged[index].as_ref().ok_or_else(misfit)?;
            for tensor in [result, target].into_iter().filter(|t| !takes(cast, t.layout())) {
                self.check_copy(tensor, tensor, 0.0)?;
            }
        }
        let outputs: Vec<Out> =
            (0..staged.len()).map(|index| Job { outputs: &staged, ..job }.out(index)).collect();
        let mut params = request.params.copied();
        if let Some(params) = params.as_mut().filter(|_| request.op.def().inputs.is_empty()) {
            params.set("dtype", &DType::F32.name().into()).map_err(|_| misfit())?;
        }
        self.run(Request {
            inputs: &inputs,
            outputs: &outputs,
            params: params.as_ref(),
            ..*request
        })?;
        for (index, target) in narrowed() {
            let result = staged[index].as_ref().ok_or_else(misfit)?;
            if let Some(bound) =
                uniform_bound(request.params, target.dtype()).filter(|_| request.factor(0) == 0.0)
            {
                let below = params::Clamp::new().max(Some(bound)).into();
                self.run(
                    Request::new(Op::Clamp, &[result.into()]).with(&below).to(&[result.into()]),
                )?;
            }
            self.cast(result, target.dtype(), Out::Into(target))?;
        }
        Ok(())
    }

    /// A tensor as rows of its last axis.
    fn as_rows(&self, tensor: &Tensor) -> Result<Tensor> {
        let (&width, leading) = tensor.shape().split_last().ok_or_else(misfit)?;
        let shape = [leading.iter().product(), width];
        match tensor.layout().reshape(&shape) {
            Some(layout) => Ok(tensor.with_layout(layout)),
            None => self.row_major_copy(tensor)?.view(shape),
        }
    }

    /// Gives each output its result. No output changes before all the results exist.
    fn deliver(&self, job: Job, results: &[Option<Tensor>]) -> Result<()> {
        [Self::check_copy, Self::copy].into_iter().try_for_each(|step| {
            job.targets().try_for_each(|(index, target)| {
                let result = results[index].as_ref().ok_or_else(misfit)?.view(target.shape())?;
                step(self, &result, target, job.request.factor(index))
            })
        })
    }

    fn linear_by_matmul(&self, job: Job) -> Result<()> {
        let request = job.request;
        let (x, w) = request.tensor(0).zip(request.tensor(1)).ok_or_else(misfit)?;
        let pre = self.apply(
            Op::Matmul,
            &[(&self.as_rows(x)?).into(), (&w.transpose()?).into()],
            Out::New,
        )?;
        for term in [request.tensor(2), request.tensor(3)].into_iter().flatten() {
            self.apply(Op::Add, &[(&pre).into(), (&self.as_rows(term)?).into()], Out::Into(&pre))?;
        }
        let linear = request.params.and_then(Packed::get::<params::Linear>).ok_or_else(misfit)?;
        let y = match linear.activation {
            Activation::Identity => pre.clone(),
            activation => self.apply(activation.op(), &[(&pre).into()], Out::New)?,
        };
        self.deliver(job, &[Some(y), Some(pre)])
    }

    fn linear_backward_by_matmul(&self, job: Job) -> Result<()> {
        let request = job.request;
        let dy = self.as_rows(request.tensor(2).ok_or_else(misfit)?)?;
        let product =
            |a: &Tensor, b: &Tensor| self.apply(Op::Matmul, &[a.into(), b.into()], Out::New);
        let dx = job.target(0).and(request.tensor(1)).map(|w| product(&dy, w));
        let dw = job
            .target(1)
            .and(request.tensor(0))
            .map(|x| product(&dy.transpose()?, &self.as_rows(x)?));
        let down = params::Reduce::new().axes([0].into()).into();
        let db =
            job.target(2).map(|_| self.run_one(Request::new(Op::Sum, &[(&dy).into()]).with(&down)));
        self.deliver(job, &[dx.transpose()?, dw.transpose()?, db.transpose()?])
    }

    /// Whether a gather picks few rows of a large table, all of which would be copied for its kernel.
    pub(super) fn would_copy_table(&self, job: Job, needs_row_major: bool) -> bool {
        const LARGE: usize = 1 << 20;
        job.request.tensor(0).zip(job.target(0)).is_some_and(|(table, y)| {
            let unfit = needs_row_major && !table.is_contiguous();
            table.bytes() > y.bytes().max(LARGE)
                && (y.may_overlap(table) || (unfit && self.context.table.uses_host_memory()))
        })
    }

    /// Gathers into a temporary: by the kernel if only the output was in its way, else on the host.
    #[cold]
    pub(super) fn gather_apart(&self, job: Job) -> Result<()> {
        let found = job.request.tensor(0).zip(job.request.tensor(1));
        let (table, indices) = found.ok_or_else(misfit)?;
        if job.target(0).is_some_and(|y| y.may_overlap(table)) {
            return self.deliver(job, &self.run(job.request.to(&[]))?);
        }
        let rows = self.allocate(table.dtype(), &packed(&[indices.len(), table.shape()[1]])?)?;
        self.gather_on_host(table, indices, &rows)?;
        self.deliver(job, &[Some(rows)])?;
        self.state.tally.of(Op::GatherRows).composed.add();
        Ok(())
    }

    /// Gives the mean and rstd of a frozen batch_norm whose x is empty. They do not depend on x, so
    /// any one row stands in for it.
    #[cold]
    pub(super) fn frozen_statistics(&self, job: Job) -> Result<()> {
        let request = job.request;
        let channels = request.tensor(3).ok_or_else(misfit)?.len();
        let row = self.allocate(job.plan.dtype, &packed(&[1, channels])?)?;
        let inputs = [&[(&row).into()], &request.inputs[1..]].concat();
        let outputs = [Out::Skip, job.out(1), job.out(2)];
        self.run(Request { inputs: &inputs, outputs: &outputs, ..*request }).map(drop)
    }

    /// Runs attention for the y and lse that the caller of its backward left out.
    #[cold]
    pub(super) fn attention_from_scratch(&self, job: Job) -> Result<()> {
        let request = job.request;
        // A y that is rounded to 16 bits would cost the gradients most of theirs.
        if job.plan.dtype.is_half() && self.can_widen(request.op, job.plan.dtype) {
            return self.widen(job);
        }
        let [q, k, v, dy, mask] = std::array::from_fn(|index| Input::from(request.tensor(index)));
        let saved = self.run(Request {
            op: Op::Attention,
            inputs: &[q, k, v, mask],
            outputs: &[],
            ..*request
        })?;
        let inputs = [q, k, v, dy, mask, saved[0].as_ref().into(), saved[1].as_ref().into()];
        let outputs = [0, 1, 2].map(|index| job.out(index));
        self.run(Request { inputs: &inputs, outputs: &outputs, ..*request }).map(drop)
    }
}

/// For a uniform draw, the largest value of a 16-bit dtype below the bound that it must stay under.
fn uniform_bound(params: Option<&Packed>, dtype: DType) -> Option<Scalar> {
    let random = params?.get::<params::Random>()?;
    if random.distribution != Distribution::Uniform || random.p1 >= random.p2 {
        return None;
    }
    let nearest = Scalar::from(random.p2).to_bits(dtype)?;
    let value = Scalar::from_bits(dtype, nearest);
    Some(match value.to_f64() {
        below if below < random.p2 => value,
        0.0 => Scalar::from_bits(dtype, 0x8001),
        positive if positive > 0.0 => Scalar::from_bits(dtype, nearest - 1),
        _ => Scalar::from_bits(dtype, nearest + 1),
    })
}
