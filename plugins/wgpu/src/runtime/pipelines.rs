//! Compiled shaders.

use super::{Health, ready};
use crate::options::Options;
use crate::shader::Shader;
use nn_plugin_api::sdk::{Error, Level, Result, log};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

/// Past this many pipelines, the half that was used longest ago is dropped.
const MOST_PIPELINES: usize = 2048;

pub struct Pipeline {
    /// Never reused within a context.
    pub id: u64,
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub label: &'static str,
    pub parameter_bytes: usize,
    /// Whether the parameters are immediates, and not in the uniform buffer.
    pub immediates: bool,
}

pub struct Pipelines {
    device: wgpu::Device,
    health: Health,
    checks: bool,
    dump: Option<PathBuf>,
    /// Each pipeline, and the tick of its last use.
    known: FxHashMap<Shader, (Arc<Pipeline>, u64)>,
    tick: u64,
    pub compiled: u64,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device, health: &Health, options: &Options) -> Self {
        Self {
            device: device.clone(),
            health: health.clone(),
            checks: options.checks,
            dump: options.dump.clone(),
            known: FxHashMap::default(),
            tick: 0,
            compiled: 0,
        }
    }

    pub fn get(&mut self, shader: &Shader, parameter_bytes: usize) -> Result<Arc<Pipeline>> {
        self.tick += 1;
        if let Some((pipeline, used)) = self.known.get_mut(shader) {
            *used = self.tick;
            return Ok(pipeline.clone());
        }
        if self.known.len() >= MOST_PIPELINES {
            let mut ticks: Vec<u64> = self.known.values().map(|entry| entry.1).collect();
            let middle = *ticks.select_nth_unstable(MOST_PIPELINES / 2).1;
            self.known.retain(|_, entry| entry.1 > middle);
        }
        let pipeline = Arc::new(self.compile(shader, parameter_bytes)?);
        self.known.insert(shader.clone(), (pipeline.clone(), self.tick));
        Ok(pipeline)
    }

    fn compile(&mut self, shader: &Shader, parameter_bytes: usize) -> Result<Pipeline> {
        let label = Some(shader.label);
        let source = shader.source();
        self.write_out(shader.label, &source);
        let checks = wgpu::ShaderRuntimeChecks::all(self.checks);
        let module =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        // SAFETY: without checks, a shader must index in bounds, end its loops and divide by
        // nothing that is 0. The text is ours alone. Its addresses come from layouts that the host
        // has validated, indices from tensors pass `check_index`, loops are counted, and a divisor
        // from a tensor is guarded.
        let module = unsafe { self.device.create_shader_module_trusted(module, checks) };
        let failure = |why: String| {
            Error::internal(format!("the shader {:?} did not compile: {why}", shader.label))
        };
        if let Err(error) = self.health.check() {
            self.health.check()?;
            let messages = ready(module.get_compilation_info())?.messages.into_iter();
            return Err(failure(
                messages.fold(error.to_string(), |all, m| all + "\n" + &m.message),
            ));
        }

        let layout = self.layout(shader);
        let whole = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: if shader.immediates { parameter_bytes as u32 } else { 0 },
        });
        let raw = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&whole),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                // Every kernel writes its shared memory before it reads it.
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        if let Err(error) = self.health.check() {
            self.health.check()?;
            return Err(failure(error.to_string()));
        }
        self.compiled += 1;
        let Shader { label, immediates, .. } = *shader;
        Ok(Pipeline { id: self.tick, raw, layout, label, parameter_bytes, immediates })
    }

    fn layout(&self, shader: &Shader) -> wgpu::BindGroupLayout {
        let storage =
            |b: &crate::shader::Binding| wgpu::BufferBindingType::Storage { read_only: !b.written };
        let uniform = (!shader.immediates).then_some(wgpu::BufferBindingType::Uniform);
        let types = shader.bindings.iter().map(storage).chain(uniform);
        let entries = (0..).zip(types).map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: ty == wgpu::BufferBindingType::Uniform,
                min_binding_size: None,
            },
            count: None,
        });
        let entries = &entries.collect::<Vec<_>>();
        self.device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries })
    }

    fn write_out(&self, label: &str, source: &str) {
        let Some(folder) = &self.dump else { return };
        let mut hasher = FxHasher::default();
        source.hash(&mut hasher);
        let path =
            folder.join(format!("{}-{:016x}.wgsl", label.replace(' ', "_"), hasher.finish()));
        if let Err(why) =
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, source))
        {
            log(Level::Warn, &format!("cannot write {}: {why}", path.display()));
        }
    }
}
