//! Launches that are compiled once and queued often.

use super::pipelines::Pipeline;
use super::queue::Dispatch;
use super::{Buffer, Runtime};
use crate::plan::{Launch, Parameters, Place};
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Error, Result};
use std::sync::{Arc, Weak};

/// Where a binding's buffer is found in each run.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// At this position of the run's buffers.
    Table(usize),
    /// It is the context's record of bad indices.
    Faults,
}

impl Source {
    fn find<'a>(self, table: &[&'a Buffer], faults: &'a Buffer) -> &'a Buffer {
        match self {
            Self::Table(position) => table[position],
            Self::Faults => faults,
        }
    }
}

struct Window {
    source: Source,
    start: usize,
    /// The id of the buffer that the launch's group binds.
    bound: u64,
}

pub struct KeptLaunch {
    pub parameters: Parameters,
    op: Op,
    pipeline: Arc<Pipeline>,
    windows: Vec<Window>,
    group: Weak<wgpu::BindGroup>,
    groups: u32,
    work: u64,
}

impl Runtime {
    /// Compiles a launch. Unequal sources must be different buffers, unless both are only read.
    pub fn keep(
        &mut self,
        op: Op,
        mut launch: Launch,
        source: impl Fn(Place) -> Result<Source>,
    ) -> Result<KeptLaunch> {
        self.health.check()?;
        let sources = launch.windows.iter().map(|window| source(window.0));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let pipeline = self.compile(&mut launch, &sources)?;
        let Launch { parameters, windows, groups, work, .. } = launch;
        let window = |(source, (_, start))| Window { source, start, bound: 0 };
        let windows = sources.into_iter().zip(windows).map(window).collect();
        Ok(KeptLaunch { parameters, op, pipeline, windows, group: Weak::new(), groups, work })
    }

    /// Gives each launch a group of these buffers, unless it has one. It queues nothing.
    pub fn bind<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a mut KeptLaunch>,
        table: &[&Buffer],
    ) -> Result<()> {
        self.health.check()?;
        for KeptLaunch { pipeline, windows, group, .. } in launches {
            let find = |window: &Window| window.source.find(table, &self.faults);
            if group.strong_count() > 0 && windows.iter().all(|it| it.bound == find(it).id) {
                continue;
            }
            let wanted = windows.iter().map(|window| (find(window), window.start));
            *group = Arc::downgrade(&self.groups.get(pipeline, wanted)?);
            windows.iter_mut().for_each(|window| window.bound = find(window).id);
        }
        Ok(())
    }

    /// Queues launches that were just bound to these buffers.
    pub fn replay<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a KeptLaunch>,
        table: &[&Buffer],
    ) -> Result<()> {
        for launch in launches {
            let KeptLaunch { op, ref pipeline, ref parameters, groups, work, .. } = *launch;
            let unbound = || Error::internal(format!("{op} has lost its bind group"));
            let group = &launch.group.upgrade().ok_or_else(unbound)?;
            let sources = launch.windows.iter().map(|window| window.source);
            self.unchecked |= sources.clone().any(|source| source == Source::Faults);
            let buffers = sources.map(|source| source.find(table, &self.faults));
            let dispatch =
                Dispatch { op, pipeline, group, parameters, groups, work, is_replayed: true };
            self.queue.dispatch(&dispatch, buffers)?;
        }
        Ok(())
    }
}
