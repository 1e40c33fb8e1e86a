//! Launches that are compiled once and queued often.

use super::pipelines::Pipeline;
use super::queue::Dispatch;
use super::{Buffer, Resolve, Runtime};
use crate::plan::{Launch, Parameters, Place};
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Error, Result};
use std::sync::{Arc, Weak};

/// Where a binding's buffer is found in each run.
#[derive(Clone, Copy, PartialEq)]
enum Source {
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
    pub(super) pipeline: Arc<Pipeline>,
    windows: Vec<Window>,
    group: Weak<wgpu::BindGroup>,
    groups: u32,
    work: u64,
}

impl Buffer {
    pub(crate) fn position_in(&self, table: &[&Self]) -> Option<usize> {
        table.iter().position(|known| known.id == self.id)
    }

    /// Its position in a table that has each buffer once. A new one goes at the end.
    pub(crate) fn enter_in<'a>(&'a self, table: &mut Vec<&'a Self>) -> usize {
        self.position_in(table).unwrap_or_else(|| {
            table.push(self);
            table.len() - 1
        })
    }
}

impl Runtime {
    /// Compiles launches. `position` tells where a place's buffer is in the table of each run. Two
    /// positions must hold different buffers, unless both are only read.
    pub fn keep(
        &mut self,
        op: Op,
        launches: Vec<Launch>,
        mut position: impl FnMut(Place) -> Result<usize>,
    ) -> Result<Vec<KeptLaunch>> {
        self.health.check()?;
        let keep = |Launch { mut shader, parameters, windows, groups, work, .. }| {
            let window = |(place, start)| {
                let source = match place {
                    Place::Faults => Source::Faults,
                    _ => Source::Table(position(place)?),
                };
                Ok(Window { source, start, bound: 0 })
            };
            let windows: Vec<Window> = windows.into_iter().map(window).collect::<Result<_>>()?;
            // wgpu refuses a buffer that is bound both to be read and to be written.
            for (index, window) in windows.iter().enumerate() {
                let mut all = windows.iter().zip(&shader.bindings);
                shader.bindings[index].written =
                    all.any(|(other, binding)| other.source == window.source && binding.written);
            }
            shader.immediates = parameters.bytes() <= self.immediate_bytes;
            let pipeline = self.pipelines.get(&shader, parameters.bytes())?;
            Ok(KeptLaunch { parameters, op, pipeline, windows, group: Weak::new(), groups, work })
        };
        launches.into_iter().map(keep).collect()
    }

    /// Compiles launches for these very buffers, and gives their table too.
    pub fn keep_for<'a>(
        &mut self,
        op: Op,
        launches: Vec<Launch>,
        buffer: &Resolve<'a>,
    ) -> Result<(Vec<KeptLaunch>, Vec<&'a Buffer>)> {
        let mut table = Vec::new();
        let kept = self.keep(op, launches, |place| Ok(buffer(place)?.enter_in(&mut table)))?;
        Ok((kept, table))
    }

    /// Queues launches that are not needed again.
    pub fn run_once(&mut self, op: Op, launches: Vec<Launch>, buffer: &Resolve) -> Result<()> {
        let (mut kept, table) = self.keep_for(op, launches, buffer)?;
        self.run(&mut kept, &table)
    }

    /// Queues a call's launches. All are bound first, so that a failure there writes nothing.
    pub fn run(&mut self, launches: &mut [KeptLaunch], table: &[&Buffer]) -> Result<()> {
        self.bind(launches.iter_mut(), table)?;
        self.dispatch(launches.iter(), table, false)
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
    pub fn dispatch<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a KeptLaunch>,
        table: &[&Buffer],
        is_replayed: bool,
    ) -> Result<()> {
        for launch in launches {
            let KeptLaunch { op, ref pipeline, ref parameters, groups, work, .. } = *launch;
            let unbound = || Error::internal(format!("{op} has lost its bind group"));
            let group = &launch.group.upgrade().ok_or_else(unbound)?;
            let sources = launch.windows.iter().map(|window| window.source);
            self.unchecked |= sources.clone().any(|source| source == Source::Faults);
            let buffers = sources.map(|source| source.find(table, &self.faults));
            let dispatch = Dispatch { op, pipeline, group, parameters, groups, work, is_replayed };
            self.queue.dispatch(&dispatch, buffers)?;
        }
        Ok(())
    }
}
