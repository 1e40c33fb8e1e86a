//! The network that `nn train` fits, and one step of its training.

use nn_host::params::{Adam, CrossEntropy};
use nn_host::{Activation, Backend, DType, Out, Result, Tensor};

const HIDDEN: usize = 256;
const LEARNING_RATE: f64 = 1e-3;
const WEIGHT_DECAY: f64 = 0.01;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// One hidden layer of 256, with relu
    Mlp,
}

/// A network with its optimizer, AdamW. Its input is `[images, height * width]`.
pub struct Model {
    hidden: Layer,
    output: Layer,
    steps: u32,
}

impl Model {
    pub fn new(
        kind: Kind,
        backend: &Backend,
        size: [usize; 2],
        classes: usize,
        seed: u64,
    ) -> Result<Self> {
        let Kind::Mlp = kind;
        Ok(Self {
            hidden: Layer::new(backend, size[0] * size[1], HIDDEN, seed)?,
            output: Layer::new(backend, HIDDEN, classes, seed.wrapping_add(1))?,
            steps: 0,
        })
    }

    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.hidden.forward(x, Activation::Relu)?, Activation::Identity)
    }

    /// Learns from a batch, and gives its mean loss without waiting for the device.
    pub fn step(&mut self, x: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let hidden = self.hidden.forward(x, Activation::Relu)?;
        let logits = self.output.forward(&hidden, Activation::Identity)?;
        let (loss, dlogits) = logits.cross_entropy(labels, None, CrossEntropy::new())?;

        self.steps += 1;
        let correction = |beta: f64| 1.0 / (1.0 - beta.powf(self.steps.into()));
        let mut adam = Adam::new(LEARNING_RATE).decay(1.0 - LEARNING_RATE * WEIGHT_DECAY);
        adam.rate *= correction(adam.beta1);
        adam.v_scale = correction(adam.beta2);
        if let Some(dhidden) = self.output.learn(&hidden, &dlogits, Out::New, adam)? {
            let dy = hidden.activation_backward(&dhidden, Activation::Relu)?;
            self.hidden.learn(x, &dy, Out::Skip, adam)?;
        }
        Ok(loss)
    }
}

struct Layer {
    weight: Parameter,
    bias: Parameter,
}

impl Layer {
    fn new(backend: &Backend, inputs: usize, outputs: usize, seed: u64) -> Result<Self> {
        let bound = (inputs as f64).sqrt().recip();
        Ok(Self {
            weight: Parameter::new(backend.uniform([outputs, inputs], -bound, bound, seed)?)?,
            bias: Parameter::new(backend.zeros([outputs], DType::F32)?)?,
        })
    }

    fn forward(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        x.linear(&self.weight.value, Some(&self.bias.value), activation)
    }

    /// Updates the layer from the gradient of its output, and gives that of its input if asked.
    fn learn(&self, x: &Tensor, dy: &Tensor, dx: Out, adam: Adam) -> Result<Option<Tensor>> {
        let outputs = [dx, (&self.weight.gradient).into(), (&self.bias.gradient).into()];
        let [dx, ..] = dy.linear_backward(Some(x), Some(&self.weight.value), outputs)?;
        for Parameter { value, gradient, m, v } in [&self.weight, &self.bias] {
            value.adam_update(gradient, m, v, adam)?;
        }
        Ok(dx)
    }
}

struct Parameter {
    value: Tensor,
    gradient: Tensor,
    m: Tensor,
    v: Tensor,
}

impl Parameter {
    fn new(value: Tensor) -> Result<Self> {
        let zeros = || value.zeros_like();
        Ok(Self { gradient: zeros()?, m: zeros()?, v: zeros()?, value })
    }
}
