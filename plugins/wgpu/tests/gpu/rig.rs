//! Opening the backend, and comparing it with `reference`.

use nn_host::{Backend, DType, Ints, Options, Registry, Result, Tensor};
use nn_plugin_api::sdk::Plugin;
use nn_test_support::{Need, TempDir, have};

#[cfg(target_os = "macos")]
pub use nn_plugin_wgpu::{Metal as Native, Vulkan as Foreign};
#[cfg(not(target_os = "macos"))]
pub use nn_plugin_wgpu::{Metal as Foreign, Vulkan as Native};

pub const NAME: &str = Native::NAME;

/// The backend under some settings.
pub struct Rig {
    pub registry: Registry,
    pub options: Options,
    shaders: TempDir,
}

impl Rig {
    /// Nothing, with a notice, where there is no driver.
    pub fn new(settings: &[(&str, &str)]) -> Option<Self> {
        if !cfg!(target_os = "macos") && !have(Need::VULKAN) {
            return None;
        }
        let shaders = nn_test_support::folder();
        let options = Options::new().strict(true).set("tune", "off");
        let options = options.set("dump", shaders.path().display());
        let options =
            settings.iter().fold(options, |options, (key, value)| options.set(key, value));
        Some(Self { registry: Registry::empty().with_plugin::<Native>(), options, shaders })
    }

    pub fn open(&self) -> Backend {
        self.registry.open_with(NAME, &self.options).unwrap()
    }

    /// The WGSL of each shader that was compiled so far.
    pub fn sources(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.shaders.path()).unwrap();
        entries.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for source in self.sources().iter().filter(|_| !std::thread::panicking()) {
            crate::metal::translate(source).unwrap_or_else(|why| panic!("{why}\n{source}"));
        }
    }
}

/// The same numbers from -1 to 1 on every backend, made on the host.
pub fn noise(backend: &Backend, shape: &[usize], seed: u32) -> Result<Tensor> {
    let value = |i: usize| {
        let word = (i as u32).wrapping_add(seed << 24).wrapping_mul(0x9e37_79b9);
        ((word ^ word >> 15).wrapping_mul(0x85eb_ca6b) >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    backend.from_slice(&(0..shape.iter().product()).map(value).collect::<Vec<_>>(), shape)
}

/// `count` indices below `bound`, with repeats.
pub fn indices(backend: &Backend, count: usize, bound: usize) -> Result<Tensor> {
    let values: Vec<i64> = (0..count).map(|i| ((i * i * 7 + i * 13) % bound) as i64).collect();
    backend.from_slice(&values, [count])
}

/// The same values, stored with the axes in this order.
pub fn stored(tensor: Result<Tensor>, order: impl Ints) -> Result<Tensor> {
    tensor?.copy_in_order(order)
}

/// A tensor's values, widened on the host.
pub fn values(tensor: &Tensor) -> Vec<f64> {
    let here = tensor.to_backend(&nn_check::reference().unwrap()).unwrap();
    here.cast(DType::F64).unwrap().to_vec().unwrap()
}

/// Asserts that `work` gives on the backend what it gives on `reference`, within 2e-5 of each
/// result's largest magnitude. It gives the backend's results.
#[track_caller]
pub fn agree<const N: usize>(
    gpu: &Backend,
    what: &str,
    work: impl Fn(&Backend) -> Result<[Tensor; N]>,
) -> [Vec<f64>; N] {
    let got = work(gpu).unwrap_or_else(|error| panic!("{what}: {error}"));
    let want = work(&nn_check::reference().unwrap()).unwrap();
    std::array::from_fn(|output| {
        assert_eq!(got[output].shape(), want[output].shape(), "{what}");
        let share = if want[output].dtype().is_float() { 2e-5 } else { 0.0 };
        let (got, want) = (values(&got[output]), values(&want[output]));
        let largest = want.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        for (i, (got, want)) in got.iter().zip(&want).enumerate() {
            let close = got == want || (got - want).abs() <= share * largest;
            assert!(close, "{what}: element {i} of result {output} is {got}, not {want}");
        }
        got
    })
}

/// The outputs of a call that skips none.
pub fn all<const N: usize>(outputs: impl IntoIterator<Item = Option<Tensor>>) -> [Tensor; N] {
    outputs.into_iter().flatten().collect::<Vec<_>>().try_into().unwrap()
}
