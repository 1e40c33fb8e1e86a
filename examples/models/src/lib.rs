//! What the example programs share: the published models, text generation, and timing.

#[cfg(feature = "pretrained")]
pub mod chat;
pub mod generate;
pub mod gpt2;
#[cfg(feature = "hub")]
pub mod hub;
pub mod llama;
pub mod resnet;

use nn_host::{Backend, Tensor};
use serde_json::{Value, json};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// A result with any error.
pub type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Prints a program's error, and gives its exit status.
pub fn finish(result: Result) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

/// Puts a file's name before an error.
pub fn in_file<T>(path: &Path, result: Result<T, impl std::fmt::Display>) -> Result<T> {
    result.map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Reads a JSON file.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    in_file(path, serde_json::from_slice(&in_file(path, std::fs::read(path))?))
}

/// Overwrites a model's tensor with a published one of the same shape, in any float dtype.
fn assign(target: &Tensor, source: &Tensor, name: &str) -> Result {
    let (wanted, found) = (target.shape(), source.shape());
    if wanted != found {
        return Err(
            format!("the tensor {name:?} is {found:?}, but the model needs {wanted:?}").into()
        );
    }
    match source.dtype() == target.dtype() {
        true => Ok(target.copy_from(source)?),
        false => Ok(target.copy_from(&source.cast(target.dtype())?)?),
    }
}

/// The median of some times, in seconds.
pub fn median(times: &mut [Duration]) -> f64 {
    times.sort();
    times.get(times.len() / 2).map_or(f64::NAN, Duration::as_secs_f64)
}

/// Times warm runs of `work`, and gives a line like those of `nn bench --json`: the median seconds
/// and the counts for each of the `units` that a run does.
pub fn benchmark(
    name: &str,
    backend: &Backend,
    runs: u32,
    units: usize,
    mut work: impl FnMut() -> Result,
) -> Result<Value> {
    work()?;
    let (before, mut times) = (backend.counters(), Vec::new());
    for _ in 0..runs.max(1) {
        let start = Instant::now();
        work()?;
        backend.sync()?;
        times.push(start.elapsed());
    }
    let after = backend.counters();
    let all_units = times.len() * units;
    let each = |count: u64| count as f64 / all_units as f64;
    Ok(json!({
        "name": name,
        "seconds": median(&mut times) / units as f64,
        "fallbacks": each(after.fallbacks - before.fallbacks),
        "allocations": each(after.allocations - before.allocations),
        "dispatches": each(after.dispatches - before.dispatches),
        "readbacks": each(after.readbacks - before.readbacks),
    }))
}
