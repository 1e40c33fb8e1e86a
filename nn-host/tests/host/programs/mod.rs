//! The pointwise language, on every backend that this machine can run.

mod calls;
mod functions;
mod generate;
mod random;

use nn_host::{Backend, DType, Options, Registry, Tensor};
use nn_test_support::{Need, PLUGINS, have, plugins};
use std::sync::LazyLock;

fn reference() -> Backend {
    let registry = Registry::empty().with_plugin::<nn_backend_reference::Reference>();
    registry.open_with("reference", &Options::new().strict(true)).unwrap()
}

/// In strict mode, so that no backend answers for another.
fn backends() -> Vec<Backend> {
    static ALL: LazyLock<Vec<Backend>> = LazyLock::new(|| {
        let gpu = have(Need::VULKAN).then_some(PLUGINS[2]);
        let folder = plugins(gpu.as_slice());
        let registry = Registry::in_folders([folder.path()]);
        let open = |name| registry.open_with(name, &Options::new().strict(true)).unwrap();
        ["cpu"].into_iter().chain(gpu).map(open).chain([reference()]).collect()
    });
    ALL.clone()
}

fn tensor(backend: &Backend, values: &[f64], dtype: DType, shape: &[usize]) -> Tensor {
    let exact = reference().from_slice(values, shape).unwrap();
    exact.cast(dtype).unwrap().to_backend(backend).unwrap()
}

fn values<T: nn_host::Element>(tensor: &Tensor) -> Vec<T> {
    tensor.to_backend(&reference()).unwrap().cast(T::DTYPE).unwrap().to_vec().unwrap()
}
