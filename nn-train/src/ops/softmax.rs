//! Softmax and its logarithm.

use crate::Var;
use nn_host::{Int, Result};

/// Softmax.
impl Var {
    /// `exp(x) / sum(exp(x))` along an axis.
    pub fn softmax(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.softmax(axis)?, axis.as_i64());
        self.chain("softmax", y.clone(), y, move |y, dy| y.softmax_backward(&dy, axis))
    }

    /// The logarithm of softmax, computed without overflow.
    pub fn log_softmax(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.log_softmax(axis)?, axis.as_i64());
        self.chain("log_softmax", y.clone(), y, move |y, dy| y.log_softmax_backward(&dy, axis))
    }
}
