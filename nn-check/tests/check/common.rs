//! Backends and assertions.

use nn_host::{Backend, DType, Options, Registry, Result, Tensor};
use nn_test_support::{Need, TempDir, have, plugins};

fn open(registry: &Registry, name: &str) -> Option<Backend> {
    Some(registry.open_with(name, &Options::new().strict(false)).unwrap())
}

pub fn reference() -> Option<Backend> {
    Some(nn_check::reference().unwrap())
}

pub fn cpu() -> Option<Backend> {
    open(&Registry::in_folders([""; 0]), "cpu")
}

/// Nothing on a machine without Vulkan.
pub fn vulkan() -> Option<Backend> {
    static LOADED: std::sync::LazyLock<Registry> = std::sync::LazyLock::new(|| {
        let folder: TempDir = plugins(&["vulkan"]);
        let registry = Registry::in_folders([folder.path()]).with_plugin::<nn_check::Reference>();
        // Once it is loaded, its files may go.
        assert!(registry.available().contains(&"vulkan".into()));
        registry
    });
    have(Need::VULKAN).then(|| open(&LOADED, "vulkan")).flatten()
}

/// The elements of a tensor of any dtype.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_backend(&nn_check::reference()?)?.cast(DType::F64)?.to_vec()
}

/// Asserts a tensor's shape, and its elements to five digits.
#[track_caller]
pub fn assert_is(tensor: &Tensor, shape: &[usize], want: impl IntoIterator<Item: Into<f64>>) {
    let want: Vec<f64> = want.into_iter().map(Into::into).collect();
    let got = values(tensor).unwrap();
    let near = |(got, want): (&f64, &f64)| {
        got == want
            || (got - want).abs() <= 2e-5 * (0.1 + want.abs())
            || (got.is_nan() && want.is_nan())
    };
    assert_eq!(tensor.shape(), shape);
    assert!(got.len() == want.len() && got.iter().zip(&want).all(near), "{got:?} is not {want:?}");
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}
