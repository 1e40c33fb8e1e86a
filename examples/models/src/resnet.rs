//! ResNet-18 and ResNet-34 for inference, from timm's weights.
//!
//! Each batch norm is folded into the convolution before it, and each residual and relu is part of
//! a convolution's kernel, so a block is two kernels, or three where it changes size.

use crate::{Result, assign, in_file};
use nn_host::params::{self, Pool2d};
use nn_host::{Activation, Backend, Tensor};
use nn_train::layers::{Conv2d, Linear};
use nn_train::{Init, Var, Weights, no_grad};
use std::path::Path;

const EPS: f64 = 1e-5;

struct BasicBlock {
    first: Conv2d,
    second: Conv2d,
    shortcut: Option<Conv2d>,
}

/// A residual network of basic blocks.
pub struct ResNet {
    stem: Conv2d,
    blocks: Vec<BasicBlock>,
    classifier: Linear,
}

struct Loader<'a> {
    file: Weights,
    backend: &'a Backend,
}

impl Loader<'_> {
    fn read(&self, layer: &str, kind: &str) -> Result<Tensor> {
        Ok(self.file.tensor(&format!("{layer}.{kind}"), self.backend)?.cast(nn_host::DType::F32)?)
    }

    fn folded(
        &self,
        conv: &str,
        norm: &str,
        stride: usize,
        activation: Activation,
    ) -> Result<Conv2d> {
        let weight = self.read(conv, "weight")?;
        let [outputs, inputs, height, width] = weight.dims()?;
        let scale =
            self.read(norm, "weight")?.div(&self.read(norm, "running_var")?.add(EPS)?.sqrt()?)?;
        let shift = self.read(norm, "bias")?.sub(&self.read(norm, "running_mean")?.mul(&scale)?)?;
        let params = params::Conv2d::new()
            .stride([stride; 2])
            .padding([height / 2, width / 2])
            .activation(activation);
        let mut layer =
            Conv2d::new(&Init::blank(self.backend), inputs, outputs, [height, width], params)?;
        assign(layer.weight.value(), &weight.mul(&scale.view([outputs, 1, 1, 1])?)?, conv)?;
        layer.bias = Some(shift.into());
        Ok(layer)
    }

    fn has(&self, layer: &str) -> bool {
        self.file.shape(&format!("{layer}.weight")).is_some()
    }

    fn block(&self, name: &str, stride: usize) -> Result<BasicBlock> {
        let part = |part: &str| format!("{name}.{part}");
        let fold = |conv, norm, stride, activation| {
            self.folded(&part(conv), &part(norm), stride, activation)
        };
        let shortcut = || fold("downsample.0", "downsample.1", stride, Activation::Identity);
        Ok(BasicBlock {
            first: fold("conv1", "bn1", stride, Activation::Relu)?,
            second: fold("conv2", "bn2", 1, Activation::Relu)?,
            shortcut: self.has(&part("downsample.0")).then(shortcut).transpose()?,
        })
    }
}

impl ResNet {
    /// Loads a `model.safetensors`.
    pub fn load(backend: &Backend, weights: &Path) -> Result<Self> {
        let loader = Loader { file: Weights::open(weights)?, backend };
        if loader.has("layer1.0.conv3") {
            return in_file(weights, Err("it has bottleneck blocks. Use resnet18 or resnet34."));
        }
        let stem = loader.folded("conv1", "bn1", 2, Activation::Relu)?;
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            blocks.push(loader.block(&format!("layer{stage}.0"), if stage == 1 { 1 } else { 2 })?);
            let names = (1..).map(|index| format!("layer{stage}.{index}"));
            for name in names.take_while(|name| loader.has(&format!("{name}.conv1"))) {
                blocks.push(loader.block(&name, 1)?);
            }
        }
        let weight = loader.read("fc", "weight")?;
        let [classes, features] = weight.dims()?;
        let mut classifier = Linear::new(&Init::blank(backend), features, classes)?;
        (classifier.weight, classifier.bias) =
            (weight.into(), Some(loader.read("fc", "bias")?.into()));
        Ok(Self { stem, blocks, classifier })
    }

    /// Takes normalized images, `[batch, 3, height, width]`, to `[batch, classes]`.
    pub fn logits(&self, images: &Tensor) -> Result<Tensor> {
        no_grad(|| {
            let pool = Pool2d::new([3, 3], [2, 2]).padding([1, 1]);
            let mut x = self.stem.forward(&Var::from(images))?.max_pool2d(pool)?;
            for BasicBlock { first, second, shortcut } in &self.blocks {
                let residual = shortcut.as_ref().map_or(Ok(x.clone()), |conv| conv.forward(&x))?;
                x = second.forward_residual(&first.forward(&x)?, &residual)?;
            }
            Ok(self.classifier.forward(&x.mean([2, 3])?)?.into_value())
        })
    }
}
