//! Every backend that this machine can run.

use nn_host::{Backend, DType, Options, Registry, Tensor};
use nn_test_support::{Need, PLUGINS, TempDir, have, plugins};
use std::sync::{LazyLock, OnceLock};

pub fn reference() -> Backend {
    let registry = Registry::empty().with_plugin::<nn_backend_reference::Reference>();
    registry.open_with("reference", &Options::new().strict(true)).unwrap()
}

/// Newly opened, for a test that counts or fails. In strict mode, so that none answers for another.
pub fn own_backends() -> Vec<Backend> {
    let gpu = have(Need::VULKAN).then_some(PLUGINS[2]);
    static FOLDER: OnceLock<TempDir> = OnceLock::new();
    let registry = Registry::in_folders([FOLDER.get_or_init(|| plugins(gpu.as_slice())).path()]);
    let open = |name| registry.open_with(name, &Options::new().strict(true)).unwrap();
    ["cpu"].into_iter().chain(gpu).map(open).chain([reference()]).collect()
}

/// The same, shared between tests.
pub fn backends() -> Vec<Backend> {
    static ALL: LazyLock<Vec<Backend>> = LazyLock::new(own_backends);
    ALL.clone()
}

pub fn tensor(backend: &Backend, values: &[f64], dtype: DType, shape: &[usize]) -> Tensor {
    let exact = reference().from_slice(values, shape).unwrap();
    exact.cast(dtype).unwrap().to_backend(backend).unwrap()
}

pub fn values<T: nn_host::Element>(tensor: &Tensor) -> Vec<T> {
    tensor.to_backend(&reference()).unwrap().cast(T::DTYPE).unwrap().to_vec().unwrap()
}
