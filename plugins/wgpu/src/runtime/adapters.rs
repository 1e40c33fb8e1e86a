//! Finding devices.
//!
//! A process has one instance, which is never dropped, so that a driver is loaded once. One thread
//! at a time uses it: NVIDIA's driver can crash where two make instances or devices at once.

use super::exit::Visit;
use super::ready;
use crate::plan::Matrices;
use nn_plugin_api::DeviceKind;
use nn_plugin_api::sdk::{Accelerates, Device, Error, Result};
use std::sync::{Mutex, MutexGuard, PoisonError};
use wgpu::{Adapter, Backends, DeviceType, Features};

/// What the sizes of buffers are a multiple of, so that a last vector is whole.
pub const BUFFER_ALIGNMENT: u64 = 16;

/// The percentage of the driver's memory budget past which a new buffer is refused. What is left
/// serves the driver's own objects, where wgpu takes a lack of memory for the loss of the device.
const MOST_OF_BUDGET: u8 = 95;

/// Each instance, with its backend and the process that made it. A forked child needs its own.
type Instances = Vec<((Backends, u32), wgpu::Instance)>;
static INSTANCES: Mutex<Instances> = Mutex::new(Vec::new());

/// The use of a backend's instance, which other threads wait for.
pub struct Driver {
    api: &'static Api,
    instance: wgpu::Instance,
    _lock: MutexGuard<'static, Instances>,
    _visit: Visit,
}

/// One of wgpu's backends.
pub struct Api {
    pub name: &'static str,
    pub platforms: &'static [&'static str],
    backends: Backends,
    /// Why there is no device on another platform, and what to do.
    elsewhere: &'static str,
    /// The same where the platform is right.
    missing: &'static str,
}

impl Api {
    pub const VULKAN: Self = Self {
        name: "vulkan",
        platforms: &["linux", "windows"],
        backends: Backends::VULKAN,
        elsewhere: "this build has no Vulkan, which runs on Linux and Windows. On macOS, use metal",
        missing: "Vulkan found no device. If a driver is installed, it failed to load or serves \
                  no GPU here, and `VK_LOADER_DEBUG=error` tells why. The packages libvulkan1 and \
                  mesa-vulkan-drivers have drivers, a software one too",
    };

    pub const METAL: Self = Self {
        name: "metal",
        platforms: &["macos"],
        backends: Backends::METAL,
        elsewhere: "this build has no Metal, which runs only on macOS. Elsewhere, use vulkan",
        missing: "no Metal device. A virtual machine needs GPU support turned on",
    };

    pub fn driver(&'static self) -> Result<Driver> {
        if !wgpu::Instance::enabled_backend_features().contains(self.backends) {
            return Err(Error::unsupported(self.elsewhere));
        }
        let _visit = Visit::begin()?;
        let mut instances = INSTANCES.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.backends, std::process::id());
        let position = instances.iter().position(|known| known.0 == key).unwrap_or_else(|| {
            instances.push((key, self.instance()));
            instances.len() - 1
        });
        Ok(Driver { api: self, instance: instances[position].1.clone(), _lock: instances, _visit })
    }

    fn instance(&self) -> wgpu::Instance {
        wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: self.backends,
            flags: wgpu::InstanceFlags::empty().with_env(),
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: Some(MOST_OF_BUDGET),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        })
    }
}

impl Driver {
    /// The devices that can run the kernels, the best kind first.
    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        let found = ready(self.instance.enumerate_adapters(self.api.backends))?;
        let (mut usable, weak): (Vec<_>, Vec<_>) = found.into_iter().partition(is_usable);
        usable.sort_by_cached_key(|adapter| {
            let info = adapter.get_info();
            (std::cmp::Reverse(kind(info.device_type)), info.name, info.device_pci_bus_id)
        });
        match weak.first() {
            _ if !usable.is_empty() => Ok(usable),
            None => Err(Error::unsupported(self.api.missing)),
            Some(adapter) => Err(Error::unsupported(format!(
                "{} lacks workgroups of 256 threads with 16 KiB of memory and 8 buffers. Update \
                 its driver, or use cpu",
                adapter.get_info().name
            ))),
        }
    }

    pub fn adapter(&self, index: usize) -> Result<Adapter> {
        let adapters = self.adapters()?;
        let count = adapters.len();
        let missing = || Error::invalid(format!("there is no device {index}: {count} were found"));
        adapters.into_iter().nth(index).ok_or_else(missing)
    }
}

fn is_usable(adapter: &Adapter) -> bool {
    let limits = adapter.limits();
    limits.max_compute_invocations_per_workgroup >= 256
        && limits.max_compute_workgroup_size_x >= 256
        && limits.max_compute_workgroup_storage_size >= 16 << 10
        && limits.max_storage_buffers_per_shader_stage >= 8
}

fn kind(device_type: DeviceType) -> DeviceKind {
    match device_type {
        DeviceType::DiscreteGpu => DeviceKind::Discrete,
        DeviceType::Cpu => DeviceKind::SoftwareGpu,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => {
            DeviceKind::Integrated
        }
    }
}

/// The largest cooperative matrices that are square and add in f32.
pub fn matrices(adapter: &Adapter) -> Matrices {
    use wgpu::CooperativeScalarType::{F16, F32};
    let offered = adapter.cooperative_matrix_properties();
    let side = |factors| {
        let square = offered.iter().filter(|it| it.m_size == it.n_size && it.n_size == it.k_size);
        let plain = square.filter(|it| !it.saturating_accumulation);
        let suiting = plain.filter(|it| (it.ab_type, it.cr_type) == (factors, F32));
        suiting.map(|it| it.m_size as usize).max()
    };
    let info = adapter.get_info();
    // wgpu states one range for all of Metal's devices.
    let is_apple = info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple");
    let subgroup = if is_apple { 32 } else { info.subgroup_max_size as usize };
    let shared_bytes = adapter.limits().max_compute_workgroup_storage_size as usize;
    match subgroup <= Matrices::LARGEST_SUBGROUP && shared_bytes >= Matrices::SHARED_BYTES {
        true => Matrices { f16: side(F16), f32: side(F32), subgroup },
        false => Matrices::default(),
    }
}

pub fn describe(adapter: &Adapter) -> Device {
    let info = adapter.get_info();
    let mut device = Device::new(info.name, kind(info.device_type));
    device.driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    device.largest_buffer =
        Some(adapter.limits().max_buffer_size / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT);
    device.alignment = BUFFER_ALIGNMENT;
    device.accelerates = Accelerates::MATMUL | Accelerates::CONVOLUTION;
    if adapter.features().contains(Features::SUBGROUP) {
        device.accelerates = device.accelerates | Accelerates::SIMD;
    }
    // With channels last, a convolution loads both factors as whole vectors.
    (device.image_order, device.weight_order) = ([0, 2, 3, 1], [0, 2, 3, 1]);
    device
}
