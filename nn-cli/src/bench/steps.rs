//! Whole training steps with AdamW, as eager calls or as replays.

use super::data::Data;
use super::workloads::{Amount, Sizes, Workload, product, unknown};
use nn_host::params::CrossEntropy;
use nn_host::{Result, Tensor};
use nn_train::layers::Linear;
use nn_train::models::{Cnn, Gpt, GptConfig, Mlp};
use nn_train::{Init, Module, Optimizer, Replay, Var};
use std::cell::RefCell;
use std::rc::Rc;

const CLASSES: usize = 10;
const LSTM_INPUTS: usize = 128;
const LSTM_STEPS: usize = 64;

/// An LSTM in plain operations, which classifies its last state.
struct Lstm {
    input: Linear,
    hidden: Linear,
    head: Linear,
}
nn_train::module!(Lstm: input, hidden, head);

impl Lstm {
    fn new(init: &Init, width: usize) -> Result<Self> {
        Ok(Self {
            input: Linear::new(init, LSTM_INPUTS, 4 * width)?,
            hidden: Linear::new(init, width, 4 * width)?,
            head: Linear::new(init, width, CLASSES)?,
        })
    }

    /// Takes `[steps, batch, inputs]` to the logits.
    fn forward(&self, x: &Tensor) -> Result<Var> {
        let [steps, batch, _] = x.dims()?;
        let width = self.hidden.weight.shape()[1];
        let mut state = Var::from(x.backend().zeros([batch, width], x.dtype())?);
        let mut cell = state.clone();
        for step in 0..steps {
            let gates = self.input.forward(&x.select(0, step)?.into())?;
            let gates = gates.add(&self.hidden.forward(&state)?)?;
            let gate = |index: usize| gates.slice(1, index * width..(index + 1) * width);
            let input = gate(0)?.sigmoid()?;
            let forget = gate(1)?.sigmoid()?;
            let candidate = gate(2)?.tanh()?;
            let output = gate(3)?.sigmoid()?;
            cell = forget.mul(&cell)?.add(&input.mul(&candidate)?)?;
            state = output.mul(&cell.tanh()?)?;
        }
        self.head.forward(&state)
    }
}

/// What a step learns from, and how it runs.
struct Task {
    /// The data and its labels.
    batch: [Tensor; 2],
    flops: f64,
    is_replayed: bool,
}

impl Task {
    fn train<M: Module + 'static>(
        self,
        model: M,
        loss: impl Fn(&M, &Tensor, &Tensor) -> Result<Var> + 'static,
    ) -> Result<Workload> {
        let mut optimizer = Optimizer::adamw(&model, 1e-3, 0.01)?;
        let mut step = move |[x, labels]: [&Tensor; 2]| {
            let loss = loss(&model, x, labels)?;
            optimizer.minimize(&loss)?;
            Ok([loss.into_value()])
        };
        let replay = self.is_replayed.then(|| Rc::new(RefCell::new(Replay::new())));
        let own = replay.clone();
        let workload = Workload::new(Some(Amount::Flops(self.flops)), move || match &own {
            Some(replay) => replay.borrow_mut().run(self.batch.each_ref(), &mut step),
            None => step(self.batch.each_ref()),
        })?;
        Ok(Workload { replay, ..workload })
    }
}

fn classify(logits: Var, labels: &Tensor) -> Result<Var> {
    logits.cross_entropy(labels, None, CrossEntropy::new())
}

/// A product is done three times in a step, or twice where its input needs no gradient.
pub fn build(data: &Data, kind: &str, sizes: Sizes, is_replayed: bool) -> Result<Workload> {
    let init = Init::new(data.backend, 0);
    let batch = sizes.batch.unwrap_or(match kind {
        "gpt" => 16,
        "lstm" => 32,
        _ => 128,
    });
    let labels = data.labels(batch, CLASSES)?;
    let task = |batch, factors: &[usize]| Task { batch, flops: product(factors), is_replayed };
    match kind {
        "mlp" => {
            let width = sizes.channels.unwrap_or(256);
            let x = data.normal([batch, 784])?;
            let model = Mlp::new(&init, 784, width, CLASSES)?;
            task([x, labels], &[2, batch, width, 2 * 784 + 3 * CLASSES])
                .train(model, |mlp, x, labels| classify(mlp.forward(&x.into())?, labels))
        }
        "cnn" => {
            let width = sizes.channels.unwrap_or(32);
            let x = data.image([batch, 1, 28, 28])?;
            let per_channel = 2 * 784 * 9 + 3 * 196 * 9 * 2 * width + 3 * 49 * 2 * CLASSES;
            let model = Cnn::new(&init, [1, 28, 28], [width, 2 * width], CLASSES)?;
            task([x, labels], &[2, batch, width, per_channel])
                .train(model, |cnn, x, labels| classify(cnn.forward(&x.into(), true)?, labels))
        }
        "gpt" => {
            let mut config = GptConfig::default();
            config.width = sizes.channels.unwrap_or(config.width);
            let GptConfig { tokens, positions, width, layers, .. } = config;
            let text = || data.labels([batch, positions], tokens);
            // Causal attention has two products, each over half of the positions.
            let per_channel = layers * (12 * width + positions) + tokens;
            task([text()?, text()?], &[2 * 3, batch, positions, width, per_channel])
                .train(Gpt::new(&init, config)?, Gpt::loss)
        }
        "lstm" => {
            let width = sizes.channels.unwrap_or(128);
            let x = data.normal([LSTM_STEPS, batch, LSTM_INPUTS])?;
            // The first state needs no gradient either.
            let per_gate = 2 * LSTM_STEPS * LSTM_INPUTS + (3 * LSTM_STEPS - 1) * width;
            task([x, labels], &[2, batch, width, 4 * per_gate + 3 * CLASSES])
                .train(Lstm::new(&init, width)?, |lstm, x, labels| {
                    classify(lstm.forward(x)?, labels)
                })
        }
        _ => Err(unknown()),
    }
}

/// Records, optimizes and runs a step of at least so many calls, on tensors whose kernels take no time.
pub fn record(data: &Data, calls: &str) -> Result<Workload> {
    const CALLS_PER_STEP: usize = 30;
    let steps = calls.parse::<usize>().map_err(|_| unknown())?.div_ceil(CALLS_PER_STEP);
    let batch = [data.normal([steps, 2, LSTM_INPUTS])?, data.labels(2, CLASSES)?];
    let lstm = Lstm::new(&Init::new(data.backend, 0), 4)?;
    let mut optimizer = Optimizer::adamw(&lstm, 1e-3, 0.01)?;
    Workload::new(None, move || {
        Replay::new().run(batch.each_ref(), |[x, labels]| {
            optimizer.minimize(&classify(lstm.forward(x)?, labels)?).map(|()| [])
        })
    })
}
