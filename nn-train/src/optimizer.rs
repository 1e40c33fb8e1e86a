//! SGD with momentum, Adam, AdamW, and gradient clipping.

use crate::flow::is_owned;
use crate::precision::{in_dtype, widen};
use crate::{Counter, Module, State, Var, ensure};
use nn_host::params::{Adam, Sgd};
use nn_host::{Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Sgd,
    Adam,
    AdamW,
}

/// A parameter, and what its optimizer remembers of it, in the parameter's stride order.
#[derive(Debug)]
struct Slot {
    path: String,
    parameter: Var,
    steps: Counter,
    /// The velocity, or the first moment.
    first: Tensor,
    second: Option<Tensor>,
}

/// Updates a model's parameters from their gradients, with one kernel for each.
///
/// The formulas and the defaults are PyTorch's. Its state is a [`Module`]'s, so it goes into
/// checkpoints; its settings do not. For settings that differ between parameters, use an optimizer
/// for each group.
#[derive(Debug)]
pub struct Optimizer {
    method: Method,
    lr: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    max_norm: Option<f64>,
    slots: Vec<Slot>,
}

/// A number in the dtype of another tensor and on its backend, as parameters may differ in both.
fn beside(number: Tensor, other: &Tensor) -> Result<Tensor> {
    if number.backend() == other.backend() {
        return in_dtype(number, other.dtype());
    }
    in_dtype(number, other.dtype())?.to_backend(other.backend())
}

impl Optimizer {
    fn new(
        model: &dyn Module,
        method: Method,
        lr: f64,
        beta: f64,
        weight_decay: f64,
    ) -> Result<Self> {
        let slot = |(path, parameter): (String, Var)| {
            let is_leaf =
                parameter.node.as_ref().and_then(|node| node.with_gradient(|_| ())).is_some();
            ensure!(
                is_leaf && parameter.value.is_writable(),
                Invalid,
                "optimizer: {path:?} cannot be updated. Keep in the model what Var::parameter gave for a \
                 writable tensor, and cast or transpose that in each forward pass."
            );
            let zeros = || parameter.value.zeros_like();
            let (first, second) = (zeros()?, (method != Method::Sgd).then(zeros).transpose()?);
            Ok(Slot { path, parameter, steps: Counter::default(), first, second })
        };
        let slots = model.parameters().into_iter().map(slot).collect::<Result<Vec<_>>>()?;
        ensure!(!slots.is_empty(), Invalid, "optimizer: the model has no parameters");
        let optimizer = Self {
            method,
            lr,
            betas: [beta, 0.999],
            eps: 1e-8,
            weight_decay,
            max_norm: None,
            slots,
        };
        optimizer.check().map(|()| optimizer)
    }

    /// Stochastic gradient descent: `v = momentum * v - lr * g`, and then `p += v`. While the rate
    /// stays the same, that equals PyTorch's.
    pub fn sgd(model: &impl Module, lr: f64, momentum: f64) -> Result<Self> {
        Self::new(model, Method::Sgd, lr, momentum, 0.0)
    }

    /// Adam, whose weight decay is added to the gradient.
    pub fn adam(model: &impl Module, lr: f64) -> Result<Self> {
        Self::new(model, Method::Adam, lr, 0.9, 0.0)
    }

    /// AdamW, whose weight decay shrinks the parameters directly.
    pub fn adamw(model: &impl Module, lr: f64, weight_decay: f64) -> Result<Self> {
        Self::new(model, Method::AdamW, lr, 0.9, weight_decay)
    }

    /// Sets how much of each of Adam's moments is kept. The defaults are 0.9 and 0.999. For SGD,
    /// the first is the momentum.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Sets what Adam adds to its divisor. The default is 1e-8.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Sets the weight decay.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Scales the gradients down before each step, so that their joint Euclidean norm is at most
    /// `max_norm`. Nothing is read back from the device for it.
    #[must_use]
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// The learning rate.
    pub fn lr(&self) -> f64 {
        self.lr
    }

    /// Changes the learning rate, as a schedule does.
    pub fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

    fn check(&self) -> Result<()> {
        let sizes = [
            ("the learning rate", self.lr),
            ("eps", self.eps),
            ("the weight decay", self.weight_decay),
            ("the largest norm", self.max_norm.unwrap_or(0.0)),
        ];
        for (name, value) in sizes {
            ensure!(
                value.is_finite() && value >= 0.0,
                Invalid,
                "optimizer: {name} must be finite and at least 0, not {value}"
            );
        }
        for beta in self.betas {
            ensure!(
                (0.0..1.0).contains(&beta),
                Invalid,
                "optimizer: a momentum or beta must be at least 0 and below 1, not {beta}"
            );
        }
        Ok(())
    }

    /// The Euclidean norm of all the gradients together, on the device. `None` if there are none.
    pub fn grad_norm(&self) -> Result<Option<Tensor>> {
        let mut total: Option<Tensor> = None;
        for gradient in self.slots.iter().filter_map(|slot| slot.parameter.grad()) {
            let gradient = widen(gradient)?;
            let squares = gradient.mul(&gradient)?.sum(..)?;
            total = Some(match total {
                Some(total) => total.add(&beside(squares, &total)?)?,
                None => squares,
            });
        }
        total.map(|total| total.sqrt()).transpose()
    }

    /// Updates each parameter that has a gradient, and removes that gradient.
    ///
    /// # Errors
    /// A setting is out of range, in which case nothing has changed, or the backend fails.
    pub fn step(&mut self) -> Result<()> {
        self.check()?;
        let mut clip = None;
        if let Some(max_norm) = self.max_norm
            && let Some(norm) = self.grad_norm()?
        {
            clip = Some(norm.add(1e-6)?.rdiv(max_norm)?.minimum(1)?);
        }
        for slot in &self.slots {
            let Some(mut gradient) = slot.parameter.take_grad() else { continue };
            if let Some(clip) = &clip {
                gradient = widen(gradient)?;
                let clip = beside(clip.clone(), &gradient)?;
                if is_owned(&gradient) {
                    gradient.mul_(&clip)?
                } else {
                    gradient = gradient.mul(&clip)?
                }
            }
            self.update(slot, gradient)?;
            slot.steps.advance(1);
        }
        Ok(())
    }

    /// The gradient of a 16-bit parameter may be f32.
    fn update(&self, slot: &Slot, mut gradient: Tensor) -> Result<()> {
        let Self { lr, betas: [beta1, beta2], eps, weight_decay, .. } = *self;
        let parameter = slot.parameter.value();
        let Some(second) = &slot.second else {
            if weight_decay != 0.0 {
                gradient = widen(parameter.clone())?.mul(weight_decay)?.add(&widen(gradient)?)?;
            }
            let gradient = in_dtype(gradient, parameter.dtype())?;
            return parameter.sgd_update(&gradient, &slot.first, Sgd::new(lr).momentum(beta1));
        };
        let correction = |beta: f64| 1.0 - libm::pow(beta, slot.steps.get() as f64 + 1.0);
        let adam = Adam::new(lr / correction(beta1))
            .beta1(beta1)
            .beta2(beta2)
            .eps(eps)
            .v_scale(1.0 / correction(beta2));
        let adam = match self.method {
            Method::AdamW => adam.decay(1.0 - lr * weight_decay),
            _ => adam.l2(weight_decay),
        };
        parameter.adam_update(&in_dtype(gradient, parameter.dtype())?, &slot.first, second, adam)
    }

    /// The backward pass of a loss, and then a [`step`](Self::step).
    pub fn minimize(&mut self, loss: &Var) -> Result<()> {
        loss.backward()?;
        self.step()
    }

    /// Removes the gradients without a step.
    pub fn zero_grad(&self) {
        self.slots.iter().for_each(|slot| drop(slot.parameter.take_grad()));
    }
}

impl Module for Optimizer {
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
        let first = if self.method == Method::Sgd { "velocity" } else { "first_moment" };
        for slot in &self.slots {
            let parts: [(&str, &dyn Module); 3] =
                [("steps", &slot.steps), (first, &slot.first), ("second_moment", &slot.second)];
            for (name, part) in parts {
                (name.to_owned(), part).visit_as(path, &slot.path, each);
            }
        }
    }
}
