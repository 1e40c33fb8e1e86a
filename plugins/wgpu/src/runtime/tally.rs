//! A count of the submissions that ran to their end.
//!
//! On Metal, wgpu reports a submission that faulted, or that the watchdog ended, as done. So each
//! one ends by adding 1 to a word on the device, which every read compares with the host's count.

use super::create_buffer;
use wgpu::BufferUsages as Usage;

const SHADER: &str = "@group(0) @binding(0) var<storage, read_write> count: u32;
@compute @workgroup_size(1) fn main() { count += 1u; }";

pub struct Tally {
    pub buffer: wgpu::Buffer,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    /// What the buffer holds once all that was submitted has run. It wraps.
    pub expected: u32,
    confirmed: u32,
}

impl Tally {
    pub fn new(device: &wgpu::Device) -> Self {
        let label = Some("tally");
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let buffer = create_buffer(device, 4, Usage::STORAGE | Usage::COPY_SRC);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }],
        });
        Self { buffer, pipeline, group, expected: 0, confirmed: 0 }
    }

    /// The count that a read must find.
    pub fn confirm(&mut self) -> u32 {
        self.confirmed = self.expected;
        self.expected
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed == self.expected
    }

    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }
}
