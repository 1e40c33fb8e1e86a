//! Timestamps round each dispatch.

use super::create_buffer;
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Result, Timing};
use wgpu::BufferUsages as Usage;

/// The most timings that are kept for a caller who never takes them.
const MOST_TIMINGS: usize = 1 << 20;

/// The timestamps of one batch, and the timings of those before it.
pub struct Clock {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    pending: Vec<(Op, &'static str)>,
    pub timings: Vec<Timing>,
}

impl Clock {
    /// A clock for batches of up to `passes` passes.
    pub fn new(device: &wgpu::Device, passes: usize) -> Self {
        let count = 2 * passes as u32;
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let buffer = |usage| create_buffer(device, 8 * u64::from(count), usage);
        Self {
            queries: device.create_query_set(&descriptor),
            resolved: buffer(Usage::QUERY_RESOLVE | Usage::COPY_SRC),
            readable: buffer(Usage::MAP_READ | Usage::COPY_DST),
            pending: Vec::new(),
            timings: Vec::new(),
        }
    }

    /// The timestamps for the next pass.
    pub fn time(&mut self, op: Op, label: &'static str) -> wgpu::ComputePassTimestampWrites<'_> {
        let first = 2 * self.pending.len() as u32;
        self.pending.push((op, label));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Ends a batch with a copy of its timestamps.
    pub fn resolve(&self, encoder: &mut wgpu::CommandEncoder) {
        let count = 2 * self.pending.len() as u32;
        if count > 0 {
            encoder.resolve_query_set(&self.queries, 0..count, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(
                &self.resolved,
                0,
                &self.readable,
                0,
                8 * u64::from(count),
            );
        }
    }

    /// Keeps the timings of the batch that was just submitted. `period` is the nanoseconds of a tick,
    /// and `fetch` waits for the batch and gives the first bytes of a buffer.
    pub fn collect(
        &mut self,
        period: f32,
        fetch: impl FnOnce(&wgpu::Buffer, usize) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let nanoseconds = |ticks: u64| (ticks as f64 * f64::from(period)) as u64;
        let bytes = fetch(&self.readable, 16 * pending.len().max(1))?;
        let room = MOST_TIMINGS.saturating_sub(self.timings.len());
        for ((op, label), pair) in pending.into_iter().zip(bytes.chunks_exact(16)).take(room) {
            let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(pair);
            let length = nanoseconds(end.saturating_sub(start));
            self.timings.push(Timing::new(op, label, nanoseconds(start), length));
        }
        Ok(())
    }
}
