//! What an optimizer remembers of one parameter.

use super::settings::{Group, Method};
use crate::precision::widen;
use crate::{Counter, Module, State, Var, ensure};
use nn_host::{DType, Result, Tensor};

/// A parameter and its state, which has the parameter's stride order.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub path: String,
    pub parameter: Var,
    pub group: Group,
    pub steps: Counter,
    /// The velocity, the momentum buffer, or the first moment.
    pub first: Tensor,
    pub second: Option<Tensor>,
    /// In mixed precision, a 16-bit parameter in f32.
    pub master: Option<Tensor>,
    /// In mixed precision, how many of Adam's steps were not skipped, which only the device knows.
    pub updates: Option<Tensor>,
}

impl Slot {
    pub fn new(path: String, parameter: Var, method: Method) -> Result<Self> {
        let is_leaf = parameter.node.as_ref().and_then(|node| node.with_gradient(|_| ())).is_some();
        ensure!(
            is_leaf && parameter.value.is_writable(),
            Invalid,
            "optimizer: {path:?} cannot be updated. Keep in the model what Var::parameter gave for a \
             writable tensor, and cast or transpose that in each forward pass."
        );
        let first = parameter.value.zeros_like()?;
        let second = method.is_adam().then(|| first.zeros_like()).transpose()?;
        let (group, steps) = Default::default();
        Ok(Self { path, parameter, group, steps, first, second, master: None, updates: None })
    }

    pub fn in_mixed_precision(self) -> Result<Self> {
        let value = self.parameter.value();
        let count = |_: &Tensor| value.backend().full((), self.steps.get(), DType::I32);
        Ok(Self {
            master: value.dtype().is_half().then(|| value.cast(DType::F32)).transpose()?,
            updates: self.second.as_ref().map(count).transpose()?,
            first: widen(self.first)?,
            second: self.second.map(widen).transpose()?,
            ..self
        })
    }

    pub fn visit(&self, path: &str, method: Method, each: &mut dyn FnMut(&str, State)) {
        let parts: [(&str, &dyn Module); 5] = [
            ("steps", &self.steps),
            (method.first_name(), &self.first),
            ("second_moment", &self.second),
            ("master", &self.master),
            ("updates", &self.updates),
        ];
        for (name, part) in parts {
            (name.to_owned(), part).visit_as(path, &self.path, each);
        }
    }
}
