//! One device: its buffers, its pipelines and its queue.

mod adapters;
mod exit;
mod groups;
mod health;
mod kept;
mod pipelines;
mod queue;
mod tally;
#[cfg(test)]
mod tests;
mod timing;
mod transfers;
mod tuner;

pub use adapters::{Api, describe};
pub use exit::Guarded;
pub use kept::KeptLaunch;
pub use tuner::Tuner;

use crate::options::Options;
use crate::plan::{BINDING_ALIGNMENT, Limits, Matrices, Place};
use adapters::BUFFER_ALIGNMENT;
use groups::{Dropped, Groups};
use health::Health;
use nn_plugin_api::sdk::{Error, Level, Result, Timing, log};
use pipelines::Pipelines;
use queue::Queue;
use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use wgpu::{BufferUsages, Features};

/// Finds the buffer behind a place of the running call.
pub type Resolve<'a> = dyn Fn(Place) -> Result<&'a Buffer> + 'a;

/// A buffer on the device.
pub struct Buffer {
    raw: wgpu::Buffer,
    /// Never reused within a context.
    id: u64,
    /// The last batch that has a dispatch on it.
    batch: Cell<u64>,
    dropped: Dropped,
    /// It begins with the drop, and as the last field lasts until `raw` is freed.
    visit: Option<exit::Visit>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.dropped.add(self.id);
        self.visit = exit::Visit::begin().ok();
        if self.visit.is_none() {
            std::mem::forget(self.raw.clone());
        }
    }
}

pub struct Runtime {
    pub limits: Limits,
    queue: Queue,
    pipelines: Pipelines,
    groups: Groups,
    buffers: u64,
    /// The record of bad indices, and whether a kernel may have written it since it was read.
    faults: Buffer,
    unchecked: bool,
    /// What reads go through, and a small one that serves where memory is full.
    staging: wgpu::Buffer,
    least_staging: wgpu::Buffer,
    timings: Vec<Timing>,
    immediate_bytes: usize,
    largest_buffer: u64,
    health: Health,
    device: Arc<wgpu::Device>,
}

/// The value of one of wgpu's futures, which outside a browser are ready at once.
fn ready<T>(future: impl Future<Output = T>) -> Result<T> {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Ok(value),
        Poll::Pending => Err(Error::internal("wgpu did not answer at once")),
    }
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

impl Buffer {
    fn new(device: &wgpu::Device, size: u64, id: u64, dropped: &Dropped) -> Self {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Self {
            raw: create_buffer(device, size, usage),
            id,
            batch: Cell::new(0),
            dropped: dropped.clone(),
            visit: None,
        }
    }
}

impl Runtime {
    pub fn open(adapter: &wgpu::Adapter, options: &Options) -> Result<Self> {
        let mut wanted = Features::IMMEDIATES | Features::TIMESTAMP_QUERY;
        wanted.set(Features::SUBGROUP, options.subgroups);
        let matrices = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16;
        wanted.set(matrices, options.subgroups && adapter.features().contains(matrices));
        let (features, granted) = match options.baseline {
            true => {
                (Features::empty(), wgpu::Limits::default().or_worse_values_from(&adapter.limits()))
            }
            false => (wanted & adapter.features(), adapter.limits()),
        };
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            label: Some("nn"),
            required_features: features,
            required_limits: granted.clone(),
            // SAFETY: only cooperative matrices are asked for. One kernel of ours uses them, on
            // shared memory and within its bounds.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        });
        let info = adapter.get_info();
        let name = &info.name;
        let refused = |why| Error::internal(format!("{name} did not open: {why}"));
        let (device, queue) = ready(request)?.map_err(refused)?;
        let health = Health::watch(&device);

        // Below 2 GiB, every byte of a binding has a 31-bit index.
        let most = granted.max_storage_buffer_binding_size.min(i32::MAX as u64) as usize;
        let binding_bytes = options.binding_bytes.map_or(most, |bytes| bytes.min(most));
        // One slot stays free for the parameters.
        let buffers = granted.max_buffers_and_acceleration_structures_per_shader_stage - 1;
        let limits = Limits {
            binding_bytes: binding_bytes - binding_bytes % BINDING_ALIGNMENT,
            bindings: granted.max_storage_buffers_per_shader_stage.min(buffers).min(64) as usize,
            shared_bytes: granted.max_compute_workgroup_storage_size as usize,
            subgroups: features.contains(Features::SUBGROUP),
            unpacks_halves: true,
            matrices: match features.contains(matrices | Features::SUBGROUP) {
                true => adapters::matrices(adapter),
                false => Matrices::default(),
            },
            emulated: info.device_type == wgpu::DeviceType::Cpu && !options.card_shaders,
        };
        log(Level::Info, &format!("opened {name} with {limits:?} and {features}"));
        let queue = Queue::new(&device, queue, &health, options.verify);
        let groups = Groups::new(&device, &health, &queue.uniforms, limits);
        let least_staging = transfers::create_readable(&device, transfers::LEAST_STAGING);
        let runtime = Self {
            limits,
            queue,
            pipelines: Pipelines::new(&device, &health, options),
            faults: Buffer::new(&device, transfers::FAULT_BYTES as u64, 0, &groups.dropped),
            groups,
            buffers: 0,
            unchecked: false,
            staging: least_staging.clone(),
            least_staging,
            timings: Vec::new(),
            immediate_bytes: match features.contains(Features::IMMEDIATES) {
                true => granted.max_immediate_size as usize,
                false => 0,
            },
            largest_buffer: granted.max_buffer_size,
            health,
            device: Arc::new(device),
        };
        runtime.health.check()?;
        Ok(runtime)
    }

    /// Ends the opening, whose work is not the caller's.
    pub fn finish_opening(&mut self) -> Result<()> {
        self.have_exit_wait()?;
        (self.queue.dispatches, self.queue.submissions) = (0, 0);
        (self.pipelines.compiled, self.groups.made) = (0, 0);
        Ok(())
    }

    pub fn alloc(&mut self, bytes: u64) -> Result<Buffer> {
        self.health.check()?;
        let size = bytes.max(1).checked_next_multiple_of(BUFFER_ALIGNMENT);
        let Some(size) = size.filter(|&size| size <= self.largest_buffer) else {
            return Err(Error::out_of_memory(format!(
                "{bytes} bytes are more than this device's largest buffer, of {}",
                self.largest_buffer
            )));
        };
        self.groups.drop_stale();
        self.buffers += 1;
        self.queue.with_room(|device| Buffer::new(device, size, self.buffers, &self.groups.dropped))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.health.check()?;
        self.queue.submit()
    }

    pub fn trim(&mut self) {
        self.groups.clear();
        self.staging = self.least_staging.clone();
        // A failure here is a lost device, which the next call reports.
        let _ = self.queue.finish();
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let Queue { dispatches, submissions, .. } = self.queue;
        vec![
            ("dispatches", dispatches),
            ("submissions", submissions),
            ("shaders", self.pipelines.compiled),
            ("bind_groups", self.groups.made),
        ]
    }

    pub fn set_timing(&mut self, on: bool) -> Result<()> {
        if on && !self.device.features().contains(Features::TIMESTAMP_QUERY) {
            return Err(Error::unsupported("this device has no timestamp queries"));
        }
        self.flush()?;
        self.timings = self.take_timings();
        let clock = on.then(|| timing::Clock::new(&self.device, queue::MOST_COMMANDS));
        self.health.check()?;
        self.queue.clock = clock;
        Ok(())
    }

    pub fn take_timings(&mut self) -> Vec<Timing> {
        let mut timings = std::mem::take(&mut self.timings);
        timings.extend(self.queue.clock.iter_mut().flat_map(|clock| clock.timings.drain(..)));
        timings
    }
}
