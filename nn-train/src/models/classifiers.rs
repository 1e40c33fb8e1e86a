//! Two small image classifiers.

use crate::arguments::on_behalf_of;
use crate::layers::{BatchNorm, Conv2d, Linear, MaxPool2d};
use crate::{Init, Var, ensure, module};
use nn_host::{Activation, Result, params};

/// Two linear layers with a relu between them.
#[derive(Clone, Debug)]
pub struct Mlp {
    hidden: Linear,
    output: Linear,
}
module!(Mlp: hidden, output);

impl Mlp {
    /// A model with these three widths.
    pub fn new(init: &Init, inputs: usize, hidden: usize, classes: usize) -> Result<Self> {
        Ok(Self {
            hidden: Linear::new(init, inputs, hidden)?.activation(Activation::Relu),
            output: Linear::new(init, hidden, classes)?,
        })
    }

    /// Takes `[batch, inputs]` to the logits, `[batch, classes]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        on_behalf_of("Mlp", || self.output.forward(&self.hidden.forward(x)?), || Ok(()))
    }
}

#[derive(Clone, Debug)]
struct Stage {
    conv: Conv2d,
    norm: BatchNorm,
}
module!(Stage: conv, norm);

/// Twice a padded 3×3 convolution, batch norm, relu and 2×2 max pooling, and then a linear layer.
#[derive(Clone, Debug)]
pub struct Cnn {
    image: [usize; 3],
    stages: [Stage; 2],
    output: Linear,
}
module!(Cnn: stages, output);

impl Cnn {
    /// A model for images of `[channels, height, width]`, whose stages have these channels.
    pub fn new(
        init: &Init,
        image @ [inputs, height, width]: [usize; 3],
        channels: [usize; 2],
        classes: usize,
    ) -> Result<Self> {
        let stage = |inputs, outputs| {
            let conv =
                Conv2d::new(init, inputs, outputs, [3, 3], params::Conv2d::new().padding([1, 1]))?;
            let norm = BatchNorm::new(init, outputs)?.activation(Activation::Relu);
            Result::<Stage>::Ok(Stage { conv, norm })
        };
        let stages = [stage(inputs, channels[0])?, stage(channels[0], channels[1])?];
        let features = channels[1].saturating_mul(height / 4).saturating_mul(width / 4);
        Ok(Self { image, stages, output: Linear::new(init, features, classes)? })
    }

    /// Takes `[batch, channels, height, width]` to the logits, `[batch, classes]`.
    pub fn forward(&self, x: &Var, training: bool) -> Result<Var> {
        on_behalf_of("Cnn", || self.logits(x, training), || self.check(x))
    }

    fn check(&self, x: &Var) -> Result<()> {
        let [channels, height, width] = self.image;
        ensure!(
            x.shape().get(1..) == Some(&self.image),
            Shape,
            "x must be [batch, {channels}, {height}, {width}], not {:?}",
            x.shape()
        );
        Ok(())
    }

    fn logits(&self, x: &Var, training: bool) -> Result<Var> {
        let mut x = x.clone();
        for Stage { conv, norm } in &self.stages {
            x = MaxPool2d::new(2).forward(&norm.forward(&conv.forward(&x)?, training)?)?;
        }
        // The features go pixel by pixel, which needs no copy of a channels-last image.
        let [batch, channels, height, width] = x.value.dims()?;
        self.output.forward(&x.permute([0, 2, 3, 1])?.reshape([batch, height * width * channels])?)
    }
}
