//! Small backends that are linked into the tests. `reference` serves their fallbacks.

mod heap;
mod plain;
mod preparing;
mod queued;
mod strided;
mod vendor;

pub use heap::heap_balance;
pub use plain::{Older, Plain};
pub use preparing::{Lists, Preparing};
pub use queued::{Bare, Controls, Fault, LARGEST_BUFFER, Queued};
pub use strided::Strided;
pub use vendor::Vendor;

use nn_backend_reference::Reference;
use nn_host::{Backend, DType, ErrorKind, Options, Registry, Result, Tensor};
use nn_plugin_api::sdk::Plugin;
use std::sync::Arc;

pub fn options(strict: bool) -> Options {
    Options::new().strict(strict)
}

pub fn open_with<P: Plugin>(options: &Options) -> Backend {
    let registry = Registry::empty().with_plugin::<P>().with_plugin::<Reference>();
    registry.open_with(P::NAME, options).unwrap()
}

pub fn open<P: Plugin>() -> Backend {
    open_with::<P>(&options(false))
}

pub fn strict<P: Plugin>() -> Backend {
    open_with::<P>(&options(true))
}

/// A device with a strided copy, and the controls of its context.
pub fn device() -> (Backend, Arc<Controls>) {
    (open::<Queued>(), Controls::of_last_opened())
}

/// A backend of each kind: what the host does for the mocks must not change any result.
pub fn all() -> [Backend; 4] {
    [open::<Reference>(), open::<Plain>(), open::<Queued>(), open::<Bare>()]
}

/// An f32 tensor of 1, 2, 3 and so on.
pub fn counting<const N: usize>(backend: &Backend, shape: [usize; N]) -> Tensor {
    let data: Vec<f32> = (1..=shape.iter().product()).map(|i: usize| i as f32).collect();
    backend.from_slice(&data, shape).unwrap()
}

#[track_caller]
pub fn values(tensor: &Tensor) -> Vec<f32> {
    match tensor.dtype() {
        DType::F16 => tensor.to_vec::<nn_host::f16>().unwrap().iter().map(|v| v.to_f32()).collect(),
        _ => tensor.to_vec().unwrap(),
    }
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}
