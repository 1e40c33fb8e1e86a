//! The graph extension. Each call of a list is planned and compiled once.
//!
//! A run first does all that can fail: it follows the parameters that vary, takes the scratch, tunes
//! and binds. Only then does it queue anything. Its table of buffers has the list's own, and then
//! the scratch buffers, which all its calls share.

use crate::calls::{KeptCall, Taken, operand};
use crate::plan::{Place, Plan, Tiles};
use crate::{Buffer, Gpu};
use nn_plugin_api::sdk::{Call, CallList, Error, Graphs, Replay, Result};
use std::cmp::Reverse;

/// What is kept for a list of calls.
pub struct Prepared {
    calls: Vec<KeptCall>,
    /// The calls whose parameters can change.
    varying: Vec<usize>,
    /// The calls that have a product whose tiles were not timed yet.
    untuned: Vec<usize>,
    /// The bytes of each scratch buffer.
    scratch: Vec<usize>,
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
            Place::Scratch(index) => self.scratch.get(index).copied(),
            _ => operand(self.call, place)?.buffer_number(),
        };
        position.ok_or_else(|| Error::internal(format!("{place:?} has no buffer")))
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
        let launches = self.runtime.enter()?.keep(call.op(), launches, |at| places.position(at))?;
        graph.calls[index] = KeptCall::new(&call, launches)?;
        Ok(is_untuned)
    }

    /// Brings the launches of the calls that vary up to date.
    fn follow_parameters(&self, list: &CallList, graph: &mut Prepared) -> Result<()> {
        for position in 0..graph.varying.len() {
            let index = graph.varying[position];
            if !graph.calls[index].follows(&list.call(index)?)? {
                self.keep(list, index, graph)?;
            }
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
            tuner.tune(&mut *self.runtime.enter()?, call.op(), &launches, &replan, &buffer)?;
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
            calls: std::iter::repeat_with(KeptCall::default).take(list.call_count()).collect(),
            varying: (0..list.call_count()).filter(|&index| list.varies(index)).collect(),
            untuned: Vec::new(),
            scratch: Vec::new(),
        };
        for index in 0..list.call_count() {
            if self.keep(list, index, &mut graph)? {
                graph.untuned.push(index);
            }
        }
        Ok(graph)
    }

    fn run(&self, graph: &mut Prepared, replay: &mut Replay) -> Result<()> {
        let list = replay.list();
        self.follow_parameters(&list, graph)?;
        let scratch = Taken::new(replay.scratch(), &graph.scratch)?;
        let listed = (0..list.buffers().len()).map(|number| replay.buffer(number));
        let table = scratch.after(listed.collect::<Result<_>>()?)?;
        self.tune(&list, graph, &table)?;
        let mut runtime = self.runtime.enter()?;
        runtime.bind(graph.calls.iter_mut().flat_map(|call| &mut call.launches), &table)?;
        runtime.dispatch(graph.calls.iter().flat_map(|call| &call.launches), &table, true)
    }
}
