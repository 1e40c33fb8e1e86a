//! Bind groups. A group keeps its buffers' memory alive, so only this cache owns any: a kept launch
//! holds a weak reference.

use super::pipelines::Pipeline;
use super::{Buffer, Health};
use crate::plan::Limits;
use nn_plugin_api::sdk::{Error, Result};
use rustc_hash::FxHashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// After this many new groups, those that no kept launch uses are dropped.
pub const MOST_GROUPS: usize = 8192;

/// The ids of the buffers that were dropped, and that a group may still hold.
#[derive(Clone, Default)]
pub struct Dropped(Arc<Mutex<Vec<u64>>>);

impl Dropped {
    pub fn add(&self, id: u64) {
        self.ids().push(id);
    }

    fn ids(&self) -> MutexGuard<'_, Vec<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Groups {
    device: wgpu::Device,
    health: Health,
    uniforms: wgpu::Buffer,
    binding_bytes: u64,
    /// By each buffer's id and starting byte, and then the pipeline's id.
    known: FxHashMap<Vec<u64>, Arc<wgpu::BindGroup>>,
    /// The latest key, whose memory serves the next.
    key: Vec<u64>,
    /// The length of `known` at which it is thinned out.
    limit: usize,
    pub dropped: Dropped,
    pub made: u64,
}

impl Groups {
    pub fn new(
        device: &wgpu::Device,
        health: &Health,
        uniforms: &wgpu::Buffer,
        limits: Limits,
    ) -> Self {
        Self {
            device: device.clone(),
            health: health.clone(),
            uniforms: uniforms.clone(),
            binding_bytes: limits.binding_bytes as u64,
            known: FxHashMap::default(),
            key: Vec::new(),
            limit: MOST_GROUPS,
            dropped: Dropped::default(),
            made: 0,
        }
    }

    /// The group that binds each of these buffers from a starting byte.
    pub fn get<'a>(
        &mut self,
        pipeline: &Pipeline,
        windows: impl Iterator<Item = (&'a Buffer, usize)> + Clone,
    ) -> Result<Arc<wgpu::BindGroup>> {
        let pairs = windows.clone().flat_map(|(buffer, start)| [buffer.id, start as u64]);
        self.key.clear();
        self.key.extend(pairs.chain([pipeline.id]));
        if let Some(group) = self.known.get(&self.key) {
            return Ok(group.clone());
        }
        let group = Arc::new(self.make(pipeline, windows)?);
        if self.known.len() >= self.limit {
            self.known.retain(|_, group| Arc::weak_count(group) > 0);
            self.limit = self.known.len() + MOST_GROUPS;
        }
        self.known.insert(self.key.clone(), group.clone());
        Ok(group)
    }

    fn make<'a>(
        &mut self,
        pipeline: &Pipeline,
        windows: impl Iterator<Item = (&'a Buffer, usize)>,
    ) -> Result<wgpu::BindGroup> {
        let storage = windows.map(|(buffer, start)| {
            let offset = start as u64;
            let size = (buffer.raw.size() - offset).min(self.binding_bytes);
            wgpu::BufferBinding { buffer: &buffer.raw, offset, size: NonZero::new(size) }
        });
        let size = NonZero::new(pipeline.parameter_bytes as u64);
        let uniform = wgpu::BufferBinding { buffer: &self.uniforms, offset: 0, size };
        let entry = |(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        };
        let mut all: Vec<_> = storage.collect();
        all.extend(Some(uniform).filter(|_| !pipeline.immediates));
        let entries = &(0..).zip(all).map(entry).collect::<Vec<_>>();
        let layout = &pipeline.layout;
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries,
        });
        if let Err(error) = self.health.check() {
            self.health.check()?;
            return Err(Error::internal(format!("cannot bind the kernel's buffers: {error}")));
        }
        self.made += 1;
        Ok(group)
    }

    /// Drops the groups that hold a dropped buffer.
    pub fn drop_stale(&mut self) {
        let mut ids = std::mem::take(&mut *self.dropped.ids());
        if ids.is_empty() {
            return;
        }
        ids.sort_unstable();
        let is_dropped = |window: &[u64; 2]| ids.binary_search(&window[0]).is_ok();
        self.known.retain(|key, _| !key.as_chunks().0.iter().any(is_dropped));
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.limit = MOST_GROUPS;
    }
}
