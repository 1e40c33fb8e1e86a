//! A training step that all ranks make together.

use crate::buckets::{Buckets, stride_order};
use crate::library::Floats;
use crate::world::Topic;
use crate::{World, invalid, state};
use nn_host::{DType, Result, Tensor};
use nn_train::{Module, Optimizer, Replay, State, Var};
use std::fmt;

/// Keeps one model the same on all ranks, while each learns from its shard of a batch.
///
/// The ranks' gradients are weighted by their rows, or by what [`counting`](Self::counting) says. So a
/// step is that of the whole batch on one rank, apart from rounding. The exception is batch norm: each
/// rank normalizes by the statistics of its own rows, so it may need two. The running statistics,
/// like any float buffer that a step writes, are averaged.
pub struct DataParallel {
    world: World,
    topic: Topic,
    steps: u64,
    /// What the next loss is a mean over, if not its rows.
    count: Option<f64>,
    optimizer: Optimizer,
    gradients: Buckets,
    /// What this rank's pass found: the loss, and then for each parameter 1 if it has a gradient.
    report: Tensor,
    buffers: Vec<Tensor>,
    /// The buffers that the last step wrote on any rank.
    moved: (Vec<bool>, Buckets),
    /// The parameters that had a gradient on any rank in the last step, and their update.
    update: (Vec<bool>, Replay),
    norm: Tensor,
}

fn assign(target: &Tensor, source: &Tensor) -> Result<()> {
    if source.dtype() == target.dtype() {
        target.copy_from(source)
    } else {
        target.copy_from(&source.cast(target.dtype())?)
    }
}

impl DataParallel {
    /// Gives all ranks the model and the optimizer's state that rank 0 has. So to resume a run, on any
    /// number of ranks, let rank 0 load its checkpoint first.
    ///
    /// Each rank then adds its number to the model's counters called `seed`, so that its dropout is its own.
    ///
    /// # Errors
    /// On every rank: they differ in their models, their optimizers' settings or their backends, or
    /// the model is on several backends.
    pub fn new(world: &World, model: &impl Module, optimizer: Optimizer) -> Result<Self> {
        world.broadcast(model)?;
        world.expect_same("optimizers", optimizer.describe())?;
        world.broadcast(&optimizer)?;
        let trained = optimizer.trained();
        let parameters = Vec::from_iter(trained.iter().map(Var::value));
        let backend = parameters[0].backend();
        world.expect_same("backends", backend.name())?;
        let orders =
            parameters.iter().map(|tensor| format!("the axes {:?}\n", stride_order(tensor)));
        world.expect_same("orders of their weights", String::from_iter(orders))?;

        let mut buffers = Vec::new();
        for (path, state) in model.state() {
            match state {
                State::Buffer(tensor) if tensor.dtype().is_float() => buffers.push(tensor),
                State::Counter(seed) if path.rsplit('.').next() == Some("seed") => {
                    seed.advance(world.rank() as u64);
                }
                _ => {}
            }
        }
        let allocate = || {
            if parameters.iter().copied().chain(&buffers).any(|tensor| tensor.backend() != backend)
            {
                return Err(invalid("DataParallel: a rank's model must be on one backend"));
            }
            let gradients = Buckets::new(&parameters)?;
            let dtype = gradients.places[0].dtype();
            Ok((backend.zeros(1 + parameters.len(), dtype)?, backend.zeros((), dtype)?, gradients))
        };
        let (report, norm, gradients) = world.agree(allocate())?;
        let (moved, update) = Default::default();
        Ok(Self {
            world: world.clone(),
            topic: world.new_topic(),
            steps: 0,
            count: None,
            optimizer,
            gradients,
            report,
            buffers,
            moved,
            update,
            norm,
        })
    }

    /// Its optimizer, as for a checkpoint.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// Changes the learning rate. All ranks must give the same.
    pub fn set_lr(&mut self, lr: f64) {
        self.optimizer.set_lr(lr);
    }

    /// Says that this rank's next loss is a mean over `count`, and not over its rows: the tokens that are
    /// not ignored, or the sum of its labels' weights. Write `parallel.counting(tokens).step(...)`.
    pub fn counting(&mut self, count: f64) -> &mut Self {
        self.count = Some(count);
        self
    }

    /// Makes a step, and gives the loss of the whole batch.
    ///
    /// `inputs` are this rank's [shard](World::shard), whose rows are the first axis of the first. `loss`
    /// gives the mean over those rows. A rank that has no rows does not call it, and adds nothing.
    ///
    /// # Errors
    /// On every rank: one has failed, none has a row, or their learning rates differ. Unless the update
    /// itself failed, no parameter has changed. After steps 1, 2, 4, 8 and so on, also: their weights differ.
    pub fn step<const N: usize>(
        &mut self,
        inputs: [&Tensor; N],
        loss: impl FnOnce([&Tensor; N]) -> Result<Var>,
    ) -> Result<f64> {
        let writes = self.buffer_writes();
        let count = self.take_count(&inputs);
        let outcome = match count {
            Ok(count) if count > 0.0 => loss(inputs).and_then(|loss| self.store_gradients(loss)),
            _ => Ok(()),
        };
        self.finish(outcome.and(count), &writes)
    }

    /// [`step`](Self::step), with the forward and backward passes run by a [`Replay`], under its rules.
    #[track_caller]
    pub fn replay<const N: usize>(
        &mut self,
        replay: &mut Replay,
        inputs: [&Tensor; N],
        loss: impl FnOnce([&Tensor; N]) -> Result<Var>,
    ) -> Result<f64> {
        let writes = self.buffer_writes();
        let count = self.take_count(&inputs);
        let outcome = match count {
            Ok(count) if count > 0.0 => replay
                .run(inputs, |inputs| self.store_gradients(loss(inputs)?).map(|()| []))
                .map(drop),
            _ => Ok(()),
        };
        self.finish(outcome.and(count), &writes)
    }

    /// What this rank's loss is a mean over.
    fn take_count(&mut self, inputs: &[&Tensor]) -> Result<f64> {
        let rows = inputs.first().and_then(|first| first.shape().first()).map(|&rows| rows as f64);
        let count = self.count.take().or(rows).filter(|count| (0.0..f64::INFINITY).contains(count));
        count.ok_or_else(|| {
            invalid("DataParallel: a step needs a first input with an axis of rows, or a finite count from 0 up")
        })
    }

    fn buffer_writes(&self) -> Vec<u64> {
        self.buffers.iter().map(Tensor::write_count).collect()
    }

    /// Runs the backward pass into the buckets and the report, with calls that can be replayed.
    fn store_gradients(&self, loss: Var) -> Result<()> {
        self.optimizer.backward(&loss)?;
        self.report.fill_(1)?;
        assign(&self.report.select(0, 0)?, &loss.value().reshape(())?)?;
        let gradients = self.optimizer.take_gradients()?;
        for (index, (place, gradient)) in self.gradients.places.iter().zip(gradients).enumerate() {
            match gradient {
                Some(gradient) => assign(place, &gradient)?,
                None => place.fill_(0).and_then(|()| self.report.select(0, 1 + index)?.fill_(0))?,
            }
        }
        Ok(())
    }

    /// The part of a step that follows this rank's passes.
    fn finish(&mut self, count: Result<f64>, writes: &[u64]) -> Result<f64> {
        let own = count.and_then(|count| Ok((count, self.read_report(count > 0.0)?)));
        let counts = self.world.meet(self.topic, own.as_ref().map(|(count, _)| count.to_bits()));
        let (count, mut report) = own.inspect_err(|_| self.optimizer.zero_grad())?;
        let total = counts?.into_iter().map(f64::from_bits).sum::<f64>();
        if total == 0.0 {
            return Err(invalid("DataParallel: no rank has a row of this batch"));
        }
        let share = count / total;
        report[0] *= share;
        let now = self.buffer_writes();
        report.extend(now.iter().zip(writes).map(|(now, before)| f64::from(now != before)));
        self.world.mpi().sum(Floats::F64(&mut report))?;
        let flags = Vec::from_iter(report[1..].iter().map(|&count| count > 0.0));
        let (has_gradient, is_moved) = flags.split_at(self.gradients.places.len());

        let squares = self.gradients.average(&self.world, share);
        let packed = squares.and_then(|squares| self.pack_buffers(is_moved).map(|()| squares));
        let lr = self.optimizer.scheduled_lr().to_bits();
        let rates = self.world.meet(self.topic, packed.as_ref().map(|_| lr));
        let squares = packed?;
        if rates?.iter().any(|&other| other != lr) {
            return Err(invalid("the ranks have different learning rates"));
        }
        let updated =
            self.average_buffers(share).and_then(|()| self.update(has_gradient, squares.sqrt()));
        self.world.agree(updated)?;
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.expect_same_weights()?;
        }
        Ok(report[0])
    }

    /// Each rank updates its own copy. Kernels that round differently would let those drift apart.
    fn expect_same_weights(&self) -> Result<()> {
        let own = state::checksum(&self.optimizer.trained());
        let sums = self.world.meet(self.topic, own.as_ref().copied());
        let own = own?;
        if sums?.iter().any(|&other| other != own) {
            return Err(invalid(
                "the ranks' weights have come to differ. Give all the same kind of GPU or the same \
                 NN_CPU_ISA, and change weights only on all of them.",
            ));
        }
        Ok(())
    }

    fn read_report(&self, has_run: bool) -> Result<Vec<f64>> {
        Ok(match (has_run, self.report.dtype()) {
            (false, _) => vec![0.0; self.report.len()],
            (_, DType::F64) => self.report.to_vec()?,
            _ => self.report.to_vec::<f32>()?.into_iter().map(f64::from).collect(),
        })
    }

    fn moved_buffers<'a>(buffers: &'a [Tensor], is_moved: &[bool]) -> Vec<&'a Tensor> {
        buffers
            .iter()
            .zip(is_moved)
            .filter(|(_, is_moved)| **is_moved)
            .map(|(buffer, _)| buffer)
            .collect()
    }

    fn pack_buffers(&mut self, is_moved: &[bool]) -> Result<()> {
        let moved = Self::moved_buffers(&self.buffers, is_moved);
        if self.moved.0 != is_moved {
            self.moved = (is_moved.into(), Buckets::new(&moved)?);
        }
        self.moved.1.places.iter().zip(moved).try_for_each(|(place, buffer)| assign(place, buffer))
    }

    fn average_buffers(&mut self, share: f64) -> Result<()> {
        let (is_moved, buckets) = &mut self.moved;
        buckets.average(&self.world, share)?;
        let moved = Self::moved_buffers(&self.buffers, is_moved);
        moved.into_iter().zip(&buckets.places).try_for_each(|(buffer, place)| assign(buffer, place))
    }

    fn update(&mut self, has_gradient: &[bool], norm: f64) -> Result<()> {
        if self.update.0 != has_gradient {
            self.update = (has_gradient.into(), Replay::new());
        }
        self.norm.fill_(norm)?;
        let present = self.gradients.places.iter().zip(has_gradient);
        let gradients = present.map(|(place, &is_present)| is_present.then(|| place.clone()));
        let step = |[norm]: [&Tensor; 1]| self.optimizer.step_on(gradients, norm).map(|()| []);
        self.update.1.run([&self.norm], step).map(drop)
    }
}

impl fmt::Debug for DataParallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataParallel").field("world", &self.world).finish_non_exhaustive()
    }
}
