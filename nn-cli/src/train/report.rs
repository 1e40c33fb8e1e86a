//! What `nn train` shows while it runs, and when it is done.

use crate::{Result, output};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// A bar on a terminal, and a line for each epoch, on standard error.
pub struct Progress {
    bar: ProgressBar,
    epochs: u32,
}

impl Progress {
    pub fn new(epochs: u32, steps: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left")?;
        let bar = ProgressBar::new(steps).with_style(style);
        Ok(Self { bar, epochs })
    }

    pub fn step(&self) {
        self.bar.inc(1);
    }

    pub fn epoch(&self, number: u64, loss: f64, seconds: f64) {
        let epochs = self.epochs.to_string();
        let line =
            format!("epoch {number:0$}/{epochs}  loss {loss:.4}  {seconds:.3} s", epochs.len());
        self.bar.suspend(|| output::note(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The result of a run.
#[derive(Serialize)]
pub struct Summary {
    pub backend: String,
    pub source: String,
    pub device: String,
    pub test_accuracy: f64,
    pub epoch_losses: Vec<f64>,
    pub first_losses: Vec<f32>,
    pub train_seconds: f64,
    pub fallbacks: u64,
    pub resumed_steps: u64,
    pub ranks: usize,
    pub trials: Vec<Trial>,
}

/// A backend that `auto` timed.
#[derive(Serialize)]
pub struct Trial {
    backend: String,
    step_seconds: Option<f64>,
    error: Option<String>,
}

impl From<nn_train::Trial> for Trial {
    fn from(trial: nn_train::Trial) -> Self {
        let error = trial.seconds.as_ref().err().map(ToString::to_string);
        Self { backend: trial.request, step_seconds: trial.seconds.ok(), error }
    }
}

impl Summary {
    pub fn print(&self, json: bool) -> Result {
        if json {
            return output::json(self);
        }
        let Self { backend, source, device, train_seconds, fallbacks, .. } = self;
        let percent = 100.0 * self.test_accuracy;
        output::line(format_args!(
            "test accuracy {percent:.2}% after {train_seconds:.2} s of training, with {fallbacks} fallbacks\n\
             backend {backend} on {device}, from {source}"
        ))
    }
}
