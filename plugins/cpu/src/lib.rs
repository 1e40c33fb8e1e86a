//! nn's CPU backend: SIMD and threads, chosen at run time.
//!
//! - Kernels are written once over `simd::Lanes`, and compiled for each instruction set.
//! - `gemm` is the one matrix kernel. Products, convolutions and attention all describe their
//!   operands to it.
//! - `engine` runs elementwise work in blocks that stay in the first-level cache. Named operations
//!   and users' programs share it.
//! - `ops` has a file for each family of operations. Those take plain slices from `work`, which
//!   copies an operand only where its order or dtype does not suit them.
//!
//! Its options are `threads`, and `isa` (also the variable `NN_CPU_ISA`): `avx2`, `avx512`, `neon`
//! or `portable`. For a given instruction set and thread count, results never vary.

mod engine;
mod gemm;
mod machine;
mod ops;
mod simd;
mod threads;
mod transpose;
mod view;
mod work;

use nn_plugin_api::DeviceKind;
use nn_plugin_api::sdk::{
    Accelerates, Definition, Device, Error, Level, Open, Plugin, Result, log,
};
use simd::Isa;

const MOST_THREADS: usize = 1024;

/// The backend.
pub struct Cpu {
    isa: Isa,
    cache: usize,
    pool: threads::Pool,
}

impl Plugin for Cpu {
    const NAME: &'static str = "cpu";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.version(env!("CARGO_PKG_VERSION"));
        plugin.automatic(DeviceKind::Cpu, 100);
        ops::define(plugin);
    }

    fn devices() -> Result<Vec<Device>> {
        let all = Isa::available();
        let mut device = Device::new(machine::name(), DeviceKind::Cpu);
        device.driver = all.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        device.memory = machine::memory();
        device.alignment = 64;
        device.accelerates =
            Accelerates::MATMUL | Accelerates::CONVOLUTION | Accelerates::F64 | Accelerates::I64;
        if !matches!(all[0].1, Isa::Portable) {
            device.accelerates = device.accelerates | Accelerates::SIMD | Accelerates::F16;
        }
        device.image_order = view::CHANNELS_LAST;
        device.weight_order = ops::WEIGHT_ORDER;
        Ok(vec![device])
    }

    fn open(request: &Open) -> Result<Self> {
        let threads = request
            .option::<usize>("threads")?
            .filter(|&threads| threads > 0)
            .unwrap_or_else(machine::threads);
        if threads > MOST_THREADS {
            return Err(Error::invalid(format!(
                "threads must be at most {MOST_THREADS}, not {threads}"
            )));
        }
        let asked = request.option::<String>("isa")?.or_else(|| std::env::var("NN_CPU_ISA").ok());
        let (name, isa) =
            Isa::choose(asked.as_deref().map(str::trim).filter(|name| !name.is_empty()))?;
        log(Level::Info, &format!("cpu runs {name} on {threads} threads"));
        Ok(Self { isa, cache: machine::cache(), pool: threads::Pool::new(threads) })
    }
}
