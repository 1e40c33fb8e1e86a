//! nn's CPU backend: SIMD and threads, chosen at run time.
//!
//! - Kernels are written once over `simd::Lanes`, and compiled for each instruction set.
//! - `gemm` is the one matrix kernel. Products, convolutions and attention all describe their
//!   operands to it.
//! - `blocks` decodes quantized weights, and multiplies by them in integers.
//! - `engine` runs elementwise work in blocks that stay in the first-level cache. Named operations
//!   and users' programs share it.
//! - `reduction` folds any view along any axes, for the reductions, the norms and biases' gradients.
//! - `staging` gives kernels their operands in the dtype and order that they need, a bounded region
//!   at a time.
//! - `lines` steps through strided operands where they lie, for the kernels that only move elements.
//! - `ops` has a file for each family of operations.
//!
//! Scratch is a block for each thread that has work, plus what an algorithm itself needs, such as
//! transformed weights or the pixels that one window spans.
//!
//! Its options are `threads`, `grain`, `winograd`, and `isa` (also the variable `NN_CPU_ISA`): `avx2`,
//! `avx512`, `neon` or `portable`. On one machine, the same options and operands give the same bits.

mod blocks;
mod engine;
mod gemm;
mod grid;
mod lines;
mod machine;
mod ops;
mod reduction;
mod simd;
mod staging;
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
    winograd_tile: usize,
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
            .unwrap_or_else(threads::cores);
        if threads > MOST_THREADS {
            return Err(Error::invalid(format!(
                "threads must be at most {MOST_THREADS}, not {threads}"
            )));
        }
        let grain = request.option::<usize>("grain")?.unwrap_or(threads::GRAIN);
        if !(1..=threads::GRAIN).contains(&grain) {
            let most = threads::GRAIN;
            return Err(Error::invalid(format!("grain must be from 1 to {most}, not {grain}")));
        }
        let asked = request.option::<String>("isa")?.or_else(|| std::env::var("NN_CPU_ISA").ok());
        let (name, isa) =
            Isa::choose(asked.as_deref().map(str::trim).filter(|name| !name.is_empty()))?;
        let winograd = request.option::<String>("winograd")?;
        let tile = request.option::<usize>("winograd_tile")?.unwrap_or(2);
        if !matches!(tile, 2 | 4) {
            return Err(Error::invalid(format!("winograd_tile must be 2 or 4, not {tile}")));
        }
        let winograd_tile = match winograd.map(|text| text.to_lowercase()).as_deref() {
            None | Some("on" | "true" | "yes" | "1") => tile,
            Some("off" | "false" | "no" | "0") => 0,
            Some(other) => {
                return Err(Error::invalid(format!("winograd must be on or off, not {other:?}")));
            }
        };
        log(Level::Info, &format!("cpu runs {name} on {threads} threads"));
        let pool = threads::Pool::with_grain(threads, grain);
        Ok(Self { isa, cache: machine::cache(), winograd_tile, pool })
    }
}
