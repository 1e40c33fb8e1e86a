//! An optimizer's numbers, which are not saved.

use super::Schedule;
use crate::ensure;
use nn_host::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// SGD whose velocity includes the rate.
    Velocity,
    Momentum,
    Nesterov,
    Adam,
    AdamW,
}

impl Method {
    pub fn is_adam(self) -> bool {
        matches!(self, Self::Adam | Self::AdamW)
    }

    /// The name of a parameter's first tensor of state.
    pub fn first_name(self) -> &'static str {
        match self {
            Self::Velocity => "velocity",
            Self::Momentum | Self::Nesterov => "momentum_buffer",
            Self::Adam | Self::AdamW => "first_moment",
        }
    }
}

/// Settings for some of an optimizer's parameters: see [`Optimizer::group`](crate::Optimizer::group).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Group {
    lr_scale: Option<f64>,
    weight_decay: Option<f64>,
}

impl Group {
    /// One that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes its learning rate this multiple of the optimizer's, so that it follows a schedule too.
    pub fn lr_scale(self, scale: f64) -> Self {
        Self { lr_scale: Some(scale), ..self }
    }

    /// Gives it a weight decay of its own.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// These settings, and the earlier ones that they leave open.
    pub(super) fn over(&self, earlier: &Self) -> Self {
        Self {
            lr_scale: self.lr_scale.or(earlier.lr_scale),
            weight_decay: self.weight_decay.or(earlier.weight_decay),
        }
    }

    pub(super) fn scale(&self) -> f64 {
        self.lr_scale.unwrap_or(1.0)
    }

    pub(super) fn decay(&self, settings: &Settings) -> f64 {
        self.weight_decay.unwrap_or(settings.weight_decay)
    }

    pub(super) fn check(&self) -> Result<()> {
        check_size("a group's lr_scale", self.scale())?;
        check_size("a group's weight decay", self.weight_decay.unwrap_or(0.0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub method: Method,
    pub lr: f64,
    pub betas: [f64; 2],
    pub eps: f64,
    pub weight_decay: f64,
    pub max_norm: Option<f64>,
    pub schedule: Option<Schedule>,
}

fn check_size(name: &str, value: f64) -> Result<()> {
    ensure!(
        value.is_finite() && value >= 0.0,
        Invalid,
        "optimizer: {name} must be finite and at least 0, not {value}"
    );
    Ok(())
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        check_size("the learning rate", self.lr)?;
        check_size("eps", self.eps)?;
        check_size("the weight decay", self.weight_decay)?;
        check_size("the largest norm", self.max_norm.unwrap_or(0.0))?;
        for beta in self.betas {
            ensure!(
                (0.0..1.0).contains(&beta),
                Invalid,
                "optimizer: a momentum or beta must be at least 0 and below 1, not {beta}"
            );
        }
        self.schedule.iter().try_for_each(Schedule::check)
    }
}
