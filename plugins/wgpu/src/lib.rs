//! The GPU runtime and the WGSL kernels behind nn's `vulkan` and `metal` backends.
//!
//! A call goes one way:
//!
//! - `kernels` turns it into a plan, from its shapes and the device's limits alone.
//! - `plan` has the shapes that nearly every kernel takes: map, fold, scan, sort and tiled product.
//! - `shader` generates the WGSL for a launch, around the functions in `wgsl/`.
//! - `runtime` compiles, caches, records and submits.
//!
//! `calls` keeps the plans of single calls, and `graph` those of a whole list, so that a call which
//! comes again only records and submits. `self_test` tries a device before it is trusted.
//!
//! The features `vulkan` and `metal` each turn on that backend of wgpu.

mod calls;
mod graph;
mod kernels;
mod options;
mod plan;
mod runtime;
mod self_test;
mod shader;

use nn_plugin_api::sdk::{
    Call, Definition, Device, DeviceMemory, Error, Open, Plugin, Result, Timing,
};
use nn_plugin_api::{DeviceKind, Op};
use options::Options;
use plan::{Limits, Plan, Tiles};
use runtime::{Api, Guarded, Runtime, Tuner};
use std::cell::{Cell, RefCell};

pub use runtime::Buffer;

/// The `vulkan` backend.
pub type Vulkan = Gpu<false>;

/// The `metal` backend.
pub type Metal = Gpu<true>;

/// A context on one GPU. Name it as [`Vulkan`] or [`Metal`].
pub struct Gpu<const METAL: bool> {
    limits: Limits,
    calls: RefCell<calls::Calls>,
    runtime: Guarded<Runtime>,
    tuner: RefCell<Tuner>,
    programs: shader::Programs,
    /// How many times a call was planned.
    plans: Cell<u64>,
}

impl<const METAL: bool> Gpu<METAL> {
    const API: &Api = if METAL { &Api::METAL } else { &Api::VULKAN };

    fn plan<'a>(&'a self, call: &Call, tiles: &'a Tiles) -> Result<Plan<'a>> {
        let kernel = kernels::kernel(call.op()).ok_or_else(|| Error::unsupported("no kernel"))?;
        self.plans.update(|count| count + 1);
        let mut plan = Plan::new(self.limits, tiles, &self.programs);
        (kernel.planner)(&mut plan, call)?;
        Ok(plan)
    }
}

impl<const METAL: bool> Plugin for Gpu<METAL> {
    const NAME: &'static str = Self::API.name;
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.version(env!("CARGO_PKG_VERSION"));
        plugin.platforms(Self::API.platforms);
        plugin.automatic(DeviceKind::Discrete, 0);
        plugin.device_memory();
        plugin.graphs();
        for (op, kernel) in Op::kernels().filter_map(|op| Some((op, kernels::kernel(op)?))) {
            plugin.kernel(&[op], kernel.dtypes, kernel.flags, Self::run_call);
        }
    }

    fn devices() -> Result<Vec<Device>> {
        Ok(Self::API.driver()?.adapters()?.iter().map(runtime::describe).collect())
    }

    fn open(request: &Open) -> Result<Self> {
        let options = Options::read(request)?;
        let driver = Self::API.driver()?;
        let adapter = driver.adapter(request.device())?;
        let open = if options.verify { self_test::open } else { Runtime::open };
        let mut runtime = open(&adapter, &options)?;
        runtime.finish_opening()?;
        Ok(Self {
            limits: runtime.limits,
            tuner: RefCell::new(Tuner::new(&adapter.get_info(), runtime.limits, &options)),
            calls: RefCell::default(),
            runtime: Guarded::new(runtime),
            programs: shader::Programs::default(),
            plans: Cell::new(0),
        })
    }

    fn supports(&self, call: &Call) -> bool {
        self.plan(call, &Tiles::default()).is_ok()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = self.runtime.enter().map(|it| it.counters()).unwrap_or_default();
        counters.push(("tunings", self.tuner.borrow().tunings));
        counters.push(("plans", self.plans.get()));
        counters
    }

    fn trim(&self) {
        if let Ok(mut runtime) = self.runtime.enter() {
            runtime.trim();
        }
    }

    fn set_timing(&self, on: bool) -> Result<()> {
        self.runtime.enter()?.set_timing(on)
    }

    fn take_timings(&self) -> Result<Vec<Timing>> {
        Ok(self.runtime.enter()?.take_timings())
    }
}

impl<const METAL: bool> DeviceMemory for Gpu<METAL> {
    type Buffer = Buffer;

    fn alloc(&self, bytes: u64) -> Result<Buffer> {
        self.runtime.enter()?.alloc(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, source: &[u8]) -> Result<()> {
        self.runtime.enter()?.write(buffer, offset as usize, source)
    }

    fn read(&self, buffer: &Buffer, offset: u64, target: &mut [u8]) -> Result<()> {
        self.runtime.enter()?.read(buffer, offset as usize, target)
    }

    fn sync(&self) -> Result<()> {
        self.runtime.enter()?.sync()
    }

    fn flush(&self) -> Result<()> {
        self.runtime.enter()?.flush()
    }
}
