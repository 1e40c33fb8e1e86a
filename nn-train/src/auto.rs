//! Choosing the backend of a training run by timing its own steps.

use crate::error;
use nn_host::{Backend, DeviceKind, Error, Options, Registry, Result};
use std::cmp::Reverse;
use std::fmt;
use std::time::Instant;

/// A run that takes fewer seconds than this cannot repay a trial.
const SHORT_RUN: f64 = 2.0;
const TIMED_STEPS: usize = 3;
/// A backend whose first timed step is this many times the best so far gets no more.
const HOPELESS: f64 = 3.0;

/// The backend to train on, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The fastest one, newly opened.
    pub backend: Backend,
    /// What was timed, in order. It is empty if there was nothing to choose from, and has one entry
    /// if the run is too short for more.
    pub trials: Vec<Trial>,
}

/// How one backend did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// What was opened, such as `vulkan:0`.
    pub request: String,
    /// The seconds that a step took, or why there was none.
    pub seconds: Result<f64>,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.seconds {
            Ok(seconds) => write!(f, "{}: {:.3} ms a step", self.request, seconds * 1e3),
            Err(error) => write!(f, "{}: {error}", self.request),
        }
    }
}

/// Finds the fastest backend for a run of `steps` steps.
///
/// `prepare` builds a model of its own on the backend that it is given, and returns a function that
/// does one real step. Those models are thrown away, so the trial leaves no trace in the one that
/// you then build. The preferred CPU backend goes first. If it would finish within two seconds, it
/// is taken, and no GPU is opened. Otherwise every other device is tried, apart from software GPUs
/// and plugins that state no device kind. `NN_BACKEND` overrides all this.
///
/// ```
/// use nn_host::{DType, Options, Registry, params::CrossEntropy};
/// use nn_train::{Init, Optimizer, Var, models::Mlp};
///
/// let choice = nn_train::choose_backend(&Registry::discover(), &Options::new(), 500, |backend| {
///     let model = Mlp::new(&Init::new(backend, 0), 64, 32, 10)?;
///     let mut optimizer = Optimizer::adam(&model, 1e-3)?;
///     let x = Var::from(backend.normal([16, 64], 0.0, 1.0, 0)?);
///     let labels = backend.zeros(16, DType::I32)?;
///     Ok(move || {
///         optimizer.minimize(&model.forward(&x)?.cross_entropy(&labels, None, CrossEntropy::new())?)
///     })
/// })?;
/// choice.trials.iter().for_each(|trial| println!("{trial}"));
/// let model = Mlp::new(&Init::new(&choice.backend, 0), 64, 32, 10)?;
/// # Ok::<(), nn_host::Error>(())
/// ```
///
/// # Errors
/// No backend opens, or the steps fail on every one.
pub fn choose_backend<S: FnMut() -> Result<()>>(
    registry: &Registry,
    options: &Options,
    steps: u64,
    prepare: impl FnMut(&Backend) -> Result<S>,
) -> Result<Choice> {
    let mut plugins = registry.names();
    let declared =
        |name: &str| registry.manifest(name).and_then(|it| Some((it.device_kind?, it.priority)));
    plugins.retain(|name| declared(name).is_some_and(|(kind, _)| kind != DeviceKind::SoftwareGpu));
    plugins.sort_by_key(|name| {
        declared(name).map(|(kind, priority)| (kind != DeviceKind::Cpu, Reverse(priority)))
    });
    let untried =
        || Ok(Choice { backend: registry.open_with("auto", options)?, trials: Vec::new() });
    if plugins.len() < 2 || std::env::var_os("NN_BACKEND").is_some_and(|name| !name.is_empty()) {
        return untried();
    }
    // Listing a plugin's devices loads it, so that waits until the plugin's turn.
    let requests = plugins.iter().flat_map(|name| {
        let mut named = registry.candidates().iter().filter(|candidate| candidate.name() == name);
        let devices = named.find_map(|candidate| candidate.devices().ok()).unwrap_or_default();
        let real = devices
            .into_iter()
            .enumerate()
            .filter(|(_, device)| device.kind != DeviceKind::SoftwareGpu);
        real.map(move |(index, _)| format!("{name}:{index}"))
    });
    let mut requests = requests.peekable();
    if requests.peek().is_none() {
        // Its error gives each plugin's reason.
        return untried();
    }
    choose_among(registry, options, requests, steps, prepare)
}

/// [`choose_backend`] among requests such as `cpu` and `vulkan:1`. A short run takes the first one
/// that works.
pub fn choose_among<S: FnMut() -> Result<()>>(
    registry: &Registry,
    options: &Options,
    requests: impl IntoIterator<Item: Into<String>>,
    steps: u64,
    mut prepare: impl FnMut(&Backend) -> Result<S>,
) -> Result<Choice> {
    let (mut trials, mut best, mut winner) = (Vec::new(), f64::INFINITY, None);
    for request in requests.into_iter().map(Into::into) {
        let opened = registry.open_with(&request, options);
        let seconds = opened.and_then(|backend| time(&backend, prepare(&backend)?, best));
        let is_first = winner.is_none();
        if let Some(&seconds) = seconds.as_ref().ok().filter(|&&seconds| seconds < best) {
            (best, winner) = (seconds, Some(request.clone()));
        }
        trials.push(Trial { request, seconds });
        if is_first && best * (steps as f64) < SHORT_RUN {
            break;
        }
    }
    match (winner, trials.first()) {
        (Some(request), _) => {
            Ok(Choice { backend: registry.open_with(&request, options)?, trials })
        }
        (None, Some(Trial { seconds: Err(first), .. })) => {
            let all: Vec<String> = trials.iter().map(Trial::to_string).collect();
            Err(Error::new(
                first.kind(),
                format!("no backend can run this step.\n{}", all.join("\n")),
            ))
        }
        _ => Err(error!(Unavailable, "there is no backend to try. `nn list` says why.")),
    }
}

/// The quickest of a few steps, after one that compiles kernels and fills the pool.
fn time(backend: &Backend, mut step: impl FnMut() -> Result<()>, best: f64) -> Result<f64> {
    let mut once = || {
        let start = Instant::now();
        step()?;
        backend.sync().map(|()| start.elapsed().as_secs_f64())
    };
    once()?;
    let mut quickest = once()?;
    if quickest < HOPELESS * best {
        for _ in 1..TIMED_STEPS {
            quickest = quickest.min(once()?);
        }
    }
    Ok(quickest)
}
