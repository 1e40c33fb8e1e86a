//! nn-train, through its public API.

mod attention;
mod auto;
mod checkpoints;
mod custom;
mod derived;
mod differences;
mod edges;
mod engine;
mod fine_tuning;
mod gradients;
mod halves;
mod indexing;
mod layers;
mod losses;
mod messages;
mod mixed;
mod optimizers;
mod padding;
mod programs;
mod published;
mod quantized;
mod recompute;
mod recurrent;
mod replays;
mod steps;

use nn_host::{Backend, DType, Ints, Options, Registry, Result, Tensor};
use nn_test_support::{self as support, Need, TempDir, have};
use nn_train::Var;
use std::sync::LazyLock;

static HAVE_VULKAN: LazyLock<bool> = LazyLock::new(|| have(Need::VULKAN));

/// `cpu`, `reference`, and `vulkan` where there is a driver.
fn registry() -> Registry {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        support::plugins(if *HAVE_VULKAN { &["cpu", "vulkan"] } else { &["cpu"] })
    });
    Registry::in_folders([FOLDER.path()]).with_plugin::<nn_backend_reference::Reference>()
}

fn reference() -> Backend {
    Registry::empty().with_plugin::<nn_backend_reference::Reference>().open("reference").unwrap()
}

fn cpu() -> Backend {
    nn_host::open("cpu").unwrap()
}

/// The fast backends, in strict mode.
fn fast_backends() -> Vec<Backend> {
    let names: &[&str] = if *HAVE_VULKAN { &["cpu", "vulkan"] } else { &["cpu"] };
    names
        .iter()
        .map(|name| registry().open_with(name, &Options::new().strict(true)).unwrap())
        .collect()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::F64 => tensor.to_vec().unwrap(),
        _ => tensor
            .cast(DType::F32)
            .unwrap()
            .to_vec::<f32>()
            .unwrap()
            .into_iter()
            .map(f64::from)
            .collect(),
    }
}

fn noise(backend: &Backend, shape: impl Ints, seed: u64) -> Tensor {
    backend.uniform(shape, -1.0, 1.0, seed).unwrap()
}

fn parameter(backend: &Backend, data: &[f64]) -> Var {
    Var::parameter(backend.tensor(data).unwrap()).unwrap()
}

fn grad(var: &Var) -> Vec<f64> {
    values(&var.grad().expect("it has no gradient"))
}

#[track_caller]
fn assert_close(what: &str, got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (at, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(
            (got - want).abs() <= tolerance * (1.0 + want.abs()),
            "{what}: element {at} is {got}, not {want}"
        );
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("it succeeded, and should fail with {parts:?}") };
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)),
        "{error} lacks one of {parts:?}"
    );
}
