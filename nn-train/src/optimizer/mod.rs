//! SGD, Adam and AdamW, with groups, schedules, gradient clipping and mixed precision.

mod scaler;
mod schedule;
mod settings;
mod slot;
mod step;
mod update;

pub use schedule::Schedule;
pub use settings::Group;

use crate::module::vars;
use crate::recording::{Watched, refuse};
use crate::{Counter, Module, State, Var, ensure, paths};
use nn_host::{Result, Tensor};
use scaler::Scaler;
use settings::{Method, Settings};
use slot::Slot;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An optimizer as the graphs see it that have recorded its step.
struct Shared {
    settings: Mutex<Settings>,
    slots: Vec<Slot>,
    /// Each path of a parameter that has a slot, with that slot. A tied one has several.
    paths: Vec<(String, usize)>,
    /// The parameters that were frozen when it was made.
    left_out: Vec<(String, Var)>,
    scheduled_steps: Counter,
    scaler: Option<Scaler>,
}

impl Shared {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn scheduled_lr(&self) -> f64 {
        let Settings { lr, schedule, .. } = self.settings().clone();
        schedule.map_or(lr, |schedule| lr * schedule.factor(self.scheduled_steps.get()))
    }
}

/// Updates a model's parameters from their gradients, with one kernel for each.
///
/// The formulas and the defaults are PyTorch's. Its state is a [`Module`]'s, so it goes into
/// checkpoints; its settings do not.
///
/// ```
/// use nn_train::{Group, Init, Optimizer, Schedule, models::Mlp};
///
/// let model = Mlp::new(&Init::new(&nn_host::open("cpu")?, 0), 4, 8, 2)?;
/// let optimizer = Optimizer::adamw(&model, 1e-4, 0.01)?
///     .group("output", Group::new().lr_scale(10.0))?
///     .group("*.bias", Group::new().weight_decay(0.0))?
///     .schedule(Schedule::cosine(1000).warm_up(50))
///     .clip_norm(1.0);
/// # Ok::<(), nn_host::Error>(())
/// ```
pub struct Optimizer(Arc<Shared>);

impl Optimizer {
    fn new(
        model: &dyn Module,
        method: Method,
        lr: f64,
        beta: f64,
        weight_decay: f64,
    ) -> Result<Self> {
        let slot = |(path, parameter)| Slot::new(path, parameter, method);
        let slots = model.parameters().into_iter().map(slot).collect::<Result<Vec<_>>>()?;
        ensure!(!slots.is_empty(), Invalid, "optimizer: the model has no parameters");
        let betas = [beta, 0.999];
        let settings =
            Settings { method, lr, betas, eps: 1e-8, weight_decay, max_norm: None, schedule: None };
        settings.check()?;
        let node = |var: &Var| var.node.as_ref().map(Arc::as_ptr);
        let places =
            HashMap::<_, _>::from_iter(slots.iter().map(|slot| node(&slot.parameter)).zip(0..));
        let place = |(path, var): (String, Var)| Some((path, *places.get(&node(&var))?));
        let is_frozen = |var: &Var| var.node.is_some() && !var.requires_grad();
        Ok(Self(Arc::new(Shared {
            settings: Mutex::new(settings),
            slots,
            paths: vars(model).into_iter().filter_map(place).collect(),
            left_out: vars(model).into_iter().filter(|(_, var)| is_frozen(var)).collect(),
            scheduled_steps: Counter::default(),
            scaler: None,
        })))
    }

    /// The same optimizer with other parts. The graphs that have recorded this one become stale.
    fn rebuilt(self, slots: Vec<Slot>, scaler: Option<Scaler>) -> Self {
        refuse("a setting of an optimizer was changed", "Change it outside the step.");
        Self(Arc::new(Shared {
            settings: Mutex::new(self.0.settings().clone()),
            slots,
            paths: self.0.paths.clone(),
            left_out: self.0.left_out.clone(),
            scheduled_steps: self.0.scheduled_steps.clone(),
            scaler,
        }))
    }

    /// Stochastic gradient descent: `v = momentum * v - lr * g`, and then `p += v`. While the rate
    /// stays the same, that equals [`sgd_momentum`](Self::sgd_momentum).
    pub fn sgd(model: &impl Module, lr: f64, momentum: f64) -> Result<Self> {
        Self::new(model, Method::Velocity, lr, momentum, 0.0)
    }

    /// PyTorch's SGD: `b = momentum * b + g`, and then `p -= lr * b`.
    pub fn sgd_momentum(model: &impl Module, lr: f64, momentum: f64) -> Result<Self> {
        Self::new(model, Method::Momentum, lr, momentum, 0.0)
    }

    /// PyTorch's SGD with Nesterov's momentum: the same b, and then `p -= lr * (g + momentum * b)`.
    pub fn sgd_nesterov(model: &impl Module, lr: f64, momentum: f64) -> Result<Self> {
        Self::new(model, Method::Nesterov, lr, momentum, 0.0)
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

    /// Gives other settings to the parameters that match a pattern, as in [`Module::freeze_matching`]. Where
    /// groups overlap, a later one replaces only what it sets. The clipped norm is that of all groups.
    ///
    /// # Errors
    /// None of its parameters matches, or a setting is out of range.
    pub fn group(self, pattern: &str, group: Group) -> Result<Self> {
        group.check()?;
        let mut slots = self.0.slots.clone();
        for (_, index) in paths::matching("group", pattern, self.0.paths.clone())? {
            slots[index].group = group.over(&slots[index].group);
        }
        let scaler = self.0.scaler.clone();
        Ok(self.rebuilt(slots, scaler))
    }

    /// Multiplies the learning rate by a schedule's factor, from its step 0 on. The count of those
    /// steps goes into checkpoints.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        self.change(|settings| settings.schedule = Some(schedule));
        self.0.scheduled_steps.set(0);
        self
    }

    /// Readies it for a model that computes in f16 or bf16.
    ///
    /// - It keeps its state, and a master copy of each 16-bit parameter, in f32. So updates add up that
    ///   are too small for 16 bits. A parameter that is overwritten, as by a load, replaces its master.
    /// - [`backward`](Self::backward) multiplies the loss by a scale, so that small gradients survive,
    ///   and the step divides by it. A step with an infinity or a NaN among its gradients changes no
    ///   parameter, and halves the scale. 2,000 sound steps in a row double it.
    ///
    /// The scale starts at 65,536, so the first few steps may be skipped. Nothing is read back.
    pub fn mixed_precision(self) -> Result<Self> {
        if self.0.scaler.is_some() {
            return Ok(self);
        }
        let slots = self.0.slots.iter().cloned().map(Slot::in_mixed_precision);
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let scaler = Scaler::new(slots[0].parameter.backend())?;
        Ok(self.rebuilt(slots, Some(scaler)))
    }

    /// In mixed precision, the loss scale: one f32, which can also be written between steps.
    pub fn loss_scale(&self) -> Option<&Tensor> {
        self.0.scaler.as_ref().map(|scaler| &scaler.scale)
    }

    /// The learning rate of the next step, with the schedule's factor.
    pub fn scheduled_lr(&self) -> f64 {
        refuse("the learning rate was read", "Read it outside the step.");
        self.0.scheduled_lr()
    }

    /// The learning rate, without a schedule's factor.
    pub fn lr(&self) -> f64 {
        refuse("the learning rate was read", "Read it outside the step.");
        self.0.settings().lr
    }

    /// Changes the learning rate. Call it outside a [replayed](crate::Replay) step.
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
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.0.settings().clone();
        f.debug_struct("Optimizer")
            .field("settings", &settings)
            .field("slots", &self.0.slots)
            .finish()
    }
}

impl Module for Optimizer {
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
        let Settings { method, schedule, .. } = self.0.settings().clone();
        self.0.slots.iter().for_each(|slot| slot.visit(path, method, each));
        schedule.map(|_| &self.0.scheduled_steps).visit_as(path, "scheduled_steps", each);
        self.0.scaler.visit_as(path, "loss_scaler", each);
    }
}
