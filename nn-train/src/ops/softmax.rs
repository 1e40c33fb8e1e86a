//! Softmax and its logarithm.

use crate::Var;
use crate::precision::widen;
use nn_host::{Int, Result};

/// Softmax.
impl Var {
    /// `exp(x) / sum(exp(x))` along an axis.
    pub fn softmax(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.softmax(axis)?, axis.as_i64());
        let saved = self.unrounded(&y, |x| x.softmax(axis))?;
        self.chain("softmax", y, saved, move |y, dy| y.softmax_backward(&widen(dy)?, axis))
    }

    /// The logarithm of softmax, computed without overflow.
    pub fn log_softmax(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.log_softmax(axis)?, axis.as_i64());
        let saved = self.unrounded(&y, |x| x.log_softmax(axis))?;
        self.chain("log_softmax", y, saved, move |y, dy| y.log_softmax_backward(&widen(dy)?, axis))
    }
}
