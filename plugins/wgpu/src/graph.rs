//! The graph extension. Each call of a list is planned and compiled once.
//!
//! A run first does all that can fail: it follows the parameters that vary, takes the scratch, tunes
//! and binds. Only then does it queue anything. Its table of buffers has the list's own, and then
//! the scratch buffers, which all its calls share.

use crate::plan::{Place, Plan, Tiles};
use crate::runtime::{KeptLaunch, Source};
use crate::shader::Item;
use crate::{Buffer, Gpu, kernels};
use nn_plugin_api::sdk::{Call, CallList, Error, Graphs, Replay, Result, ScratchBuffer};
use std::cmp::Reverse;

/// What is kept for a list of calls.
pub struct Prepared {
    calls: Vec<KeptCall>,
    varying: Vec<Varying>,
    /// The calls that have a product whose tiles were not timed yet.
    untuned: Vec<usize>,
    /// The bytes of each scratch buffer.
    scratch: Vec<usize>,
}

type KeptCall = Vec<KeptLaunch>;

/// A call whose parameters can change, and what its launches were made from.
struct Varying {
    index: usize,
    words: Vec<u64>,
    /// What its [`kernels::constants`] declared.
    declared: Option<Vec<Item>>,
}

/// Where one call's places are in the table of buffers.
struct Places<'a> {
    call: &'a Call<'a>,
    /// For each scratch buffer of the plan, its position in the table.
    scratch: Vec<usize>,
}

impl<'a> Places<'a> {
    /// A plan's largest scratch buffer is the list's first, and so on. Those grow to suit it.
    fn new(list: &CallList, call: &'a Call<'a>, wanted: &[usize], shared: &mut Vec<usize>) -> Self {
        let mut by_size: Vec<usize> = (0..wanted.len()).collect();
        by_size.sort_by_key(|&index| Reverse(wanted[index]));
        shared.resize(shared.len().max(wanted.len()), 0);
        let mut scratch = vec![0; wanted.len()];
        for (rank, index) in by_size.into_iter().enumerate() {
            shared[rank] = shared[rank].max(wanted[index]);
            scratch[index] = list.buffers().len() + rank;
        }
        Self { call, scratch }
    }

    fn position(&self, place: Place) -> Result<usize> {
        let position = match place {
            Place::Input(index) => self.call.input(index)?.buffer_number(),
            Place::Output(index) => self.call.output(index)?.buffer_number(),
            Place::Scratch(index) => self.scratch.get(index).copied(),
            _ => None,
        };
        position.ok_or_else(|| Error::internal(format!("{place:?} has no buffer")))
    }

    fn source(&self, place: Place) -> Result<Source> {
        match place {
            Place::Faults => Ok(Source::Faults),
            _ => self.position(place).map(Source::Table),
        }
    }
}

/// Scratch that goes back in reverse order. The host's pool is a stack, so the next run then gets
/// the same buffers in the same positions.
struct Taken<'a>(Vec<ScratchBuffer<'a>>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.reverse();
    }
}

impl<const METAL: bool> Gpu<METAL> {
    /// Plans and compiles one call, and says whether it has a product that is still to be tuned.
    fn keep(&self, list: &CallList, index: usize, graph: &mut Prepared) -> Result<bool> {
        let call = list.call(index)?;
        let tuner = self.tuner.borrow();
        let Plan { launches, scratch, .. } = self.plan(&call, &tuner.tiles)?;
        let is_untuned = launches.iter().any(|launch| tuner.untuned(launch).is_some());
        let places = Places::new(list, &call, &scratch, &mut graph.scratch);
        let mut runtime = self.runtime.borrow_mut();
        let keep = |launch| runtime.keep(call.op(), launch, |place| places.source(place));
        graph.calls[index] = launches.into_iter().map(keep).collect::<Result<_>>()?;
        Ok(is_untuned)
    }

    /// Brings the launches of the calls that vary up to date.
    fn follow_parameters(&self, list: &CallList, graph: &mut Prepared) -> Result<()> {
        for position in 0..graph.varying.len() {
            let Varying { index, ref words, ref declared } = graph.varying[position];
            let new_words = list.call(index)?.param_words();
            if new_words == words {
                continue;
            }
            match kernels::constants(&list.call(index)?)? {
                Some(start) if declared.as_ref() == Some(&start.shader.items) => {
                    for launch in &mut graph.calls[index] {
                        launch.parameters.replace_first(&start.parameters);
                    }
                }
                start => {
                    self.keep(list, index, graph)?;
                    graph.varying[position].declared = start.map(|start| start.shader.items);
                }
            }
            new_words.clone_into(&mut graph.varying[position].words);
        }
        Ok(())
    }

    /// Times the tiles of new products, which takes real buffers, and plans their calls again.
    fn tune(&self, list: &CallList, graph: &mut Prepared, table: &[&Buffer]) -> Result<()> {
        while let Some(&index) = graph.untuned.last() {
            let call = list.call(index)?;
            let mut tuner = self.tuner.borrow_mut();
            let Plan { launches, scratch, .. } = self.plan(&call, &tuner.tiles)?;
            // The tile changes no scratch buffer, so those that were taken serve every plan.
            let places = Places::new(list, &call, &scratch, &mut graph.scratch);
            let buffer = |place| Ok(table[places.position(place)?]);
            let replan = |tiles: &Tiles| Ok(self.plan(&call, tiles)?.launches);
            tuner.tune(&mut self.runtime.borrow_mut(), call.op(), &launches, &replan, &buffer)?;
            drop(tuner);
            self.keep(list, index, graph)?;
            graph.untuned.pop();
        }
        Ok(())
    }
}

impl<const METAL: bool> Graphs for Gpu<METAL> {
    type Prepared = Prepared;

    fn prepare(&self, list: &CallList) -> Result<Prepared> {
        let mut graph = Prepared {
            calls: std::iter::repeat_with(Vec::new).take(list.call_count()).collect(),
            varying: Vec::new(),
            untuned: Vec::new(),
            scratch: Vec::new(),
        };
        for index in 0..list.call_count() {
            if self.keep(list, index, &mut graph)? {
                graph.untuned.push(index);
            }
            if list.varies(index) {
                let words = list.call(index)?.param_words().into();
                let start = kernels::constants(&list.call(index)?)?;
                let declared = start.map(|start| start.shader.items);
                graph.varying.push(Varying { index, words, declared });
            }
        }
        Ok(graph)
    }

    fn run(&self, graph: &mut Prepared, replay: &mut Replay) -> Result<()> {
        let list = replay.list();
        self.follow_parameters(&list, graph)?;
        // Taking scratch can call `alloc`, so the runtime is not borrowed yet.
        let scratch = graph.scratch.iter().map(|&bytes| replay.scratch().take(bytes));
        let scratch = Taken(scratch.collect::<Result<_>>()?);
        let listed = (0..list.buffers().len()).map(|number| replay.buffer(number));
        let all = listed.chain(scratch.0.iter().map(ScratchBuffer::buffer));
        let table = all.collect::<Result<Vec<&Buffer>>>()?;
        self.tune(&list, graph, &table)?;
        let mut runtime = self.runtime.borrow_mut();
        runtime.bind(graph.calls.iter_mut().flatten(), &table)?;
        runtime.replay(graph.calls.iter().flatten(), &table)
    }
}
