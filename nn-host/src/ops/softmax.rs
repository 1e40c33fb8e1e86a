//! Softmax, its logarithm, and their gradients.

use super::around;
use crate::call::Rule;
use crate::params::Axis;
use crate::{Int, Op, Result, Tensor, ints};

pub(super) fn softmax(rule: &mut Rule) -> Result<()> {
    let x = rule.tensor(0)?;
    let seen = around(x.shape(), ints::axis(rule.params::<Axis>()?.axis, x.rank())?);
    rule.expect(1, x.shape())?;
    rule.reshape([0, 1], seen);
    rule.set_params(Axis::new(1));
    rule.output_like(x, Some(seen))
}

/// Softmax.
impl Tensor {
    /// `exp(x) / sum(exp(x))` along an axis.
    pub fn softmax(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Softmax, &[self.into()], Axis::new(axis.as_i64()))
    }

    /// The logarithm of softmax, computed without overflow.
    pub fn log_softmax(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::LogSoftmax, &[self.into()], Axis::new(axis.as_i64()))
    }

    /// The gradient of softmax's input, where this tensor is its output.
    pub fn softmax_backward(&self, dy: &Tensor, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::SoftmaxBackward, &[self.into(), dy.into()], Axis::new(axis.as_i64()))
    }

    /// The gradient of log_softmax's input, where this tensor is its output.
    pub fn log_softmax_backward(&self, dy: &Tensor, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::LogSoftmaxBackward, &[self.into(), dy.into()], Axis::new(axis.as_i64()))
    }
}
