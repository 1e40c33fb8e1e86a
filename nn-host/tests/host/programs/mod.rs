//! The pointwise language, on every backend that this machine can run.

mod calls;
mod generate;
mod random;

use nn_host::{Backend, DType, Options, Registry, Tensor};

fn reference() -> Backend {
    let registry = Registry::empty().with_plugin::<nn_backend_reference::Reference>();
    registry.open_with("reference", &Options::new().strict(true)).unwrap()
}

/// In strict mode, so that no backend answers for another.
fn backends() -> Vec<Backend> {
    vec![reference()]
}

fn tensor(backend: &Backend, values: &[f64], dtype: DType, shape: &[usize]) -> Tensor {
    let exact = reference().from_slice(values, shape).unwrap();
    exact.cast(dtype).unwrap().to_backend(backend).unwrap()
}

fn values<T: nn_host::Element>(tensor: &Tensor) -> Vec<T> {
    tensor.to_backend(&reference()).unwrap().cast(T::DTYPE).unwrap().to_vec().unwrap()
}
