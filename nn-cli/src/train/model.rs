//! The networks that `nn train` fits, and one step of their training.

use nn_host::params::CrossEntropy;
use nn_host::{Backend, DType, Error, ErrorKind, Result, Tensor};
use nn_mpi::{DataParallel, World};
use nn_train::models::{Cnn, Mlp};
use nn_train::{Checkpoint, Init, Module, Optimizer, Replay, Var, no_grad};

const HIDDEN: usize = 256;
const CHANNELS: [usize; 2] = [32, 64];
const LEARNING_RATE: f64 = 1e-3;
const WEIGHT_DECAY: f64 = 0.01;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// One hidden layer of 256, with relu
    Mlp,
    /// Two stages of convolution, batch norm, relu and pooling, with 32 and 64 channels
    Cnn,
}

impl Kind {
    /// As `--model` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mlp => "mlp",
            Self::Cnn => "cnn",
        }
    }
}

enum Network {
    Mlp(Box<Mlp>),
    Cnn(Box<Cnn>, [usize; 2]),
}

impl Network {
    fn module(&self) -> &dyn Module {
        match self {
            Self::Mlp(mlp) => mlp,
            Self::Cnn(cnn, _) => cnn,
        }
    }

    fn forward(&self, x: &Tensor, training: bool) -> Result<Var> {
        match self {
            Self::Mlp(mlp) => mlp.forward(&x.into()),
            Self::Cnn(cnn, [height, width]) => {
                cnn.forward(&x.view([x.shape()[0], 1, *height, *width])?.into(), training)
            }
        }
    }
}

/// An optimizer, by itself or as one of several ranks'.
enum Learner {
    Alone(Optimizer),
    Parallel(Box<DataParallel>),
}

/// A network with its optimizer, AdamW. Its input is `[images, height * width]`.
pub struct Model {
    network: Network,
    learner: Learner,
    pub replay: Replay,
}

impl Model {
    pub fn new(
        kind: Kind,
        backend: &Backend,
        size: [usize; 2],
        classes: usize,
        seed: u64,
    ) -> Result<Self> {
        let (init, [height, width]) = (Init::new(backend, seed), size);
        let network = match kind {
            Kind::Mlp => Network::Mlp(Mlp::new(&init, height * width, HIDDEN, classes)?.into()),
            Kind::Cnn if height.min(width) < 4 => {
                let text = format!(
                    "the cnn needs images of at least 4 by 4 pixels, not {height} by {width}. Use --model mlp."
                );
                return Err(Error::new(ErrorKind::Shape, text));
            }
            Kind::Cnn => {
                Network::Cnn(Cnn::new(&init, [1, height, width], CHANNELS, classes)?.into(), size)
            }
        };
        let optimizer = Optimizer::adamw(&network.module(), LEARNING_RATE, WEIGHT_DECAY)?;
        Ok(Self { network, learner: Learner::Alone(optimizer), replay: Replay::new() })
    }

    /// Makes it the same on all ranks, from now on.
    pub fn shared(mut self, world: &World) -> Result<Self> {
        if let Learner::Alone(optimizer) = self.learner {
            let parallel = DataParallel::new(world, &self.network.module(), optimizer)?;
            self.learner = Learner::Parallel(parallel.into());
        }
        Ok(self)
    }

    fn optimizer(&self) -> &Optimizer {
        match &self.learner {
            Learner::Alone(optimizer) => optimizer,
            Learner::Parallel(parallel) => parallel.optimizer(),
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new().with("model", &self.network.module()).with("optimizer", self.optimizer())
    }

    /// A NaN or an infinity among its numbers, with its tensor's name in a checkpoint.
    pub fn first_non_finite(&self) -> Result<Option<(String, f32)>> {
        for (part, module) in [("model", self.network.module()), ("optimizer", self.optimizer())] {
            for (name, state) in module.state() {
                let values = state.tensor().map_or(Ok(Vec::new()), Tensor::to_vec::<f32>)?;
                if let Some(value) = values.into_iter().find(|value| !value.is_finite()) {
                    return Ok(Some((format!("{part}.{name}"), value)));
                }
            }
        }
        Ok(None)
    }

    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        no_grad(|| self.network.forward(x, false)).map(Var::into_value)
    }

    /// Learns from a batch, or from this rank's shard of one, and gives the batch's mean loss. Alone,
    /// it does not wait for the device.
    pub fn step(&mut self, x: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let loss = |[x, labels]: [&Tensor; 2]| {
            self.network.forward(x, true)?.cross_entropy(labels, None, CrossEntropy::new())
        };
        match &mut self.learner {
            Learner::Parallel(parallel) => x.backend().full(
                (),
                parallel.replay(&mut self.replay, [x, labels], loss)?,
                DType::F32,
            ),
            Learner::Alone(optimizer) => {
                let [loss] = self.replay.run([x, labels], |inputs| {
                    let loss = loss(inputs)?;
                    optimizer.minimize(&loss)?;
                    Ok([loss.into_value()])
                })?;
                Ok(loss)
            }
        }
    }
}
