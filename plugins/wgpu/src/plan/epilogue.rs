//! What happens to a sum of products on its way to memory.

use super::{Fold, Launch, Limits, Plan, Tensor, Walk};
use crate::shader::{Item, Section};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Activation, DType};

/// `pre = sum + bias + residual` and `y = activation(pre)`. The tensors have y's rank.
#[derive(Clone, Copy)]
pub struct Epilogue {
    pub y: Tensor,
    pub pre: Tensor,
    pub bias: Tensor,
    pub residual: Tensor,
    pub activation: Activation,
}

impl Epilogue {
    /// Only stores the sum.
    pub fn plain(y: Tensor) -> Self {
        let zero = Tensor::float(0.0);
        let activation = Activation::Identity;
        Self { y, pre: Tensor::nowhere(), bias: zero, residual: zero, activation }
    }

    pub fn tensors(&self) -> [Tensor; 4] {
        [self.y, self.pre, self.bias, self.residual]
    }

    /// The same view of each tensor.
    pub fn view(&self, view: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let [y, pre, bias, residual] = self.tensors().map(|tensor| view(&tensor));
        Ok(Self { y: y?, pre: pre?, bias: bias?, residual: residual?, ..*self })
    }

    /// Adds the operands to a walk, and gives the code that stores `a.v0`.
    pub fn join(&self, walk: &mut Walk) -> Result<&'static str> {
        walk.write("y", self.y)?;
        let bare = self.tensors()[1..].iter().all(|tensor| !tensor.in_memory());
        if bare && self.activation == Activation::Identity {
            return Ok("y = a.v0;");
        }
        walk.write("pre", self.pre)?.read("bias", self.bias)?.read("residual", self.residual)?;
        walk.word("activation", self.activation.code() as usize);
        Ok("pre = a.v0 + bias + residual; y = activate(p.activation, pre);")
    }

    /// A launch whose kernel stores its sums by `finish_four`. The first three axes are the outer ones.
    pub fn launch(
        &self,
        label: &'static str,
        may_vectorize: bool,
        limits: Limits,
    ) -> Result<Launch> {
        let mut walk = Walk::new(label, self.y.shape())?;
        walk.may_vectorize = may_vectorize;
        let store = self.join(&mut walk)?;
        let width = walk.width();
        let store = Section::new("finish", format!("a.v0 = four_sums[lane]; {store}"), width);
        let mut launch = walk.declare(Some(3), vec![store], limits)?;
        launch.item(Item::Accumulator(vec![DType::F32], "".into())).constant("WIDTH", width);
        Ok(launch)
    }

    /// A temporary for `parts` partial sums of each element, along a new first axis.
    pub fn partials(&self, plan: &mut Plan, parts: usize) -> Result<Tensor> {
        let shape: Vec<usize> = [parts].iter().chain(self.y.shape().iter()).copied().collect();
        plan.temporary(DType::F32, &shape)
    }

    /// Adds up [`partials`](Self::partials), in order, and stores the results.
    pub fn conclude(&self, plan: &mut Plan, partials: Tensor) -> Result<()> {
        let mut walk = Walk::new("join parts", partials.shape())?;
        walk.read("partial", partials)?;
        let finish = self.join(&mut walk)?;
        Fold::sums(1, "a.v0 = partial;").finish(finish).plan(plan, walk, &[0])
    }
}
