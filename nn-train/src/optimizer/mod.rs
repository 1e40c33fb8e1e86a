//! SGD with momentum, Adam, AdamW, and gradient clipping.

use crate::flow::is_owned;
use crate::precision::{in_dtype, widen};
use crate::recording::{Watched, refuse};
use crate::{Counter, Module, State, Var, ensure};
use nn_host::graph::{effect, varying};
use nn_host::params::{Adam, Sgd};
use nn_host::{Result, Scalar, Tensor};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Sgd,
    Adam,
    AdamW,
}

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    method: Method,
    lr: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    max_norm: Option<f64>,
}

impl Settings {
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

    /// Adam's `rate`, `v_scale` and `decay` for a parameter that has had so many steps.
    fn adam_numbers(&self, steps: u64) -> [f64; 3] {
        let [first, second] = self.betas.map(|beta| 1.0 - libm::pow(beta, steps as f64 + 1.0));
        let is_decoupled = self.method == Method::AdamW;
        let decay = if is_decoupled { 1.0 - self.lr * self.weight_decay } else { 1.0 };
        [self.lr / first, 1.0 / second, decay]
    }
}

/// An optimizer as the graphs see it that have recorded its step.
struct Shared {
    settings: Mutex<Settings>,
    slots: Vec<Slot>,
}

impl Shared {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
pub struct Optimizer(Arc<Shared>);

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
        let settings =
            Settings { method, lr, betas: [beta, 0.999], eps: 1e-8, weight_decay, max_norm: None };
        settings.check()?;
        Ok(Self(Arc::new(Shared { settings: Mutex::new(settings), slots })))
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
        self.change(|settings| settings.betas = [first, second]);
        self
    }

    /// Sets what Adam adds to its divisor. The default is 1e-8.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        self.change(|settings| settings.eps = eps);
        self
    }

    /// Sets the weight decay.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        self.change(|settings| settings.weight_decay = weight_decay);
        self
    }

    /// Scales the gradients down before each step, so that their joint Euclidean norm is at most
    /// `max_norm`. Nothing is read back from the device for it.
    #[must_use]
    pub fn clip_norm(self, max_norm: f64) -> Self {
        self.change(|settings| settings.max_norm = Some(max_norm));
        self
    }

    /// The learning rate.
    pub fn lr(&self) -> f64 {
        refuse("the learning rate was read", "Read it outside the step.");
        self.0.settings().lr
    }

    /// Changes the learning rate, as a schedule does. Call it outside a [replayed](crate::Replay) step.
    pub fn set_lr(&mut self, lr: f64) {
        self.change(|settings| settings.lr = lr);
    }

    fn change(&self, edit: impl FnOnce(&mut Settings)) {
        refuse("a setting of an optimizer was changed", "Change it outside the step.");
        edit(&mut self.0.settings());
    }

    fn watch(&self) -> Watched<Shared> {
        Watched::new(&self.0, "an Optimizer")
    }

    /// The Euclidean norm of all the gradients together, on the device. `None` if there are none.
    pub fn grad_norm(&self) -> Result<Option<Tensor>> {
        let mut total: Option<Tensor> = None;
        for gradient in self.0.slots.iter().filter_map(|slot| slot.parameter.grad()) {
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
        let settings = *self.0.settings();
        settings.check()?;
        self.watch().require(move |shared| {
            let now = *shared.settings();
            now.check()?;
            ensure!(
                Settings { lr: settings.lr, ..now } == settings,
                Stale,
                "replay: a setting of the optimizer other than its rate has changed. Record again."
            );
            Ok(())
        });
        let mut clip = None;
        if let Some(max_norm) = settings.max_norm
            && let Some(norm) = self.grad_norm()?
        {
            clip = Some(norm.add(1e-6)?.rdiv(max_norm)?.minimum(1)?);
        }
        for (index, slot) in self.0.slots.iter().enumerate() {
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
            self.update(index, &settings, gradient)?;
            self.count_step(index);
        }
        Ok(())
    }

    /// The gradient of a 16-bit parameter may be f32.
    fn update(&self, index: usize, settings: &Settings, mut gradient: Tensor) -> Result<()> {
        let Settings { method, betas: [beta1, beta2], eps, weight_decay, .. } = *settings;
        let slot = &self.0.slots[index];
        let parameter = slot.parameter.value();
        let shared = self.watch();
        let Some(second) = &slot.second else {
            if weight_decay != 0.0 {
                gradient = widen(parameter.clone())?.mul(weight_decay)?.add(&widen(gradient)?)?;
            }
            let gradient = in_dtype(gradient, parameter.dtype())?;
            let next = move || Ok([shared.get()?.settings().lr.into()]);
            return varying(["lr"], next, |[lr]| {
                parameter.sgd_update(&gradient, &slot.first, Sgd::new(lr.to_f64()).momentum(beta1))
            });
        };
        let gradient = in_dtype(gradient, parameter.dtype())?;
        let next = move || {
            let shared = shared.get()?;
            let numbers = shared.settings().adam_numbers(shared.slots[index].steps.get());
            Ok(numbers.map(Scalar::from))
        };
        varying(["rate", "v_scale", "decay"], next, |numbers| {
            let [rate, v_scale, decay] = numbers.map(Scalar::to_f64);
            let adam = Adam::new(rate).beta1(beta1).beta2(beta2).eps(eps).v_scale(v_scale);
            let l2 = if method == Method::Adam { weight_decay } else { 0.0 };
            parameter.adam_update(&gradient, &slot.first, second, adam.decay(decay).l2(l2))
        })
    }

    /// Counts a parameter's update. After a failed replay, that stands only if it got that far.
    fn count_step(&self, index: usize) {
        let watched = self.watch();
        effect(move || {
            let before = watched.get().map(|shared| {
                let slot = &shared.slots[index];
                (slot.steps.advance(1), slot.first.write_count())
            });
            let watched = watched.clone();
            move || {
                let (Ok(shared), Ok((steps, writes))) = (watched.get(), before) else { return };
                let slot = &shared.slots[index];
                if slot.first.write_count() == writes {
                    slot.steps.set(steps);
                } else if let Some(node) = &slot.parameter.node {
                    node.note_spent();
                }
            }
        });
    }

    /// The backward pass of a loss, and then a [`step`](Self::step).
    pub fn minimize(&mut self, loss: &Var) -> Result<()> {
        loss.backward()?;
        self.step()
    }

    /// Removes the gradients without a step.
    pub fn zero_grad(&self) {
        self.0.slots.iter().for_each(|slot| drop(slot.parameter.take_grad()));
    }
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { method, lr, betas, eps, weight_decay, max_norm } = *self.0.settings();
        f.debug_struct("Optimizer")
            .field("method", &method)
            .field("lr", &lr)
            .field("betas", &betas)
            .field("eps", &eps)
            .field("weight_decay", &weight_decay)
            .field("max_norm", &max_norm)
            .field("slots", &self.0.slots)
            .finish()
    }
}

impl Module for Optimizer {
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
        let method = self.0.settings().method;
        let first = if method == Method::Sgd { "velocity" } else { "first_moment" };
        for slot in &self.0.slots {
            let parts: [(&str, &dyn Module); 3] =
                [("steps", &slot.steps), (first, &slot.first), ("second_moment", &slot.second)];
            for (name, part) in parts {
                (name.to_owned(), part).visit_as(path, &slot.path, each);
            }
        }
    }
}
