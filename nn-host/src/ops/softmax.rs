//! Softmax, its logarithm, and their gradients.

use super::along_axis;
use crate::call::Rule;
use crate::params::Axis;
use crate::{Int, Op, Result, Tensor};
use nn_plugin_api::operands;

/// The rule of all four. In a backward, y stands in the place of x.
pub(super) fn softmax(rule: &mut Rule) -> Result<()> {
    use operands::{softmax::X, softmax_backward::DY};
    along_axis(rule, [X, DY])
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
