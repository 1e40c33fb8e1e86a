//! One program, recorded and replayed with each set of passes.

use super::program::{Action, Data, Machine, Program, Role};
use super::rounding::Bounds;
use super::rounds::{Outcome, Round};
use nn_host::graph::{Graph, Pass, Recorder};
use nn_host::{Backend, Tensor};
use std::collections::{BTreeSet, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

/// What the programs have reached, so that a test can tell that it is not idle.
#[derive(Default)]
pub struct Reached {
    pub replays: usize,
    /// The operations that were recorded.
    pub operations: BTreeSet<&'static str>,
    /// A pass for each program that it has changed.
    pub changes: Vec<Pass>,
}

/// A recorded program, and the caller's tensors.
struct Session<'a> {
    program: &'a Program,
    machine: Machine,
    storages: Vec<Tensor>,
    graph: Graph,
}

impl<'a> Session<'a> {
    /// Gives the outputs of the first round too.
    fn record(
        backend: &Backend,
        program: &'a Program,
        round: &Round,
        passes: &[Pass],
    ) -> nn_host::Result<(Self, Vec<Tensor>)> {
        let storages = Vec::from_iter(round.storages.iter().map(|data| data.upload(backend)));
        let mut given = Vec::from_iter(round.places.iter().map(|place| place.view(&storages)));
        let constants = program.given.iter().zip(&given).filter(|it| it.0.role == Role::Constant);
        let recorder = Recorder::new().passes(passes.to_vec()).constants(constants.map(|it| it.1));
        let first = Vec::from_iter(inputs(program, &mut given).map(|input| input.clone()));
        let mut machine = Machine::new(backend);
        let body = |own: &[Tensor]| {
            inputs(program, &mut given).zip(own).for_each(|(input, own)| *input = own.clone());
            machine.run(program, given, Action::run)
        };
        let (outputs, graph) = if program.is_deferred {
            recorder.record_and_run(backend, &Vec::from_iter(&first), body)?
        } else {
            let recording = recorder.begin(backend, &first)?;
            let outputs = body(recording.inputs())?;
            let graph = recording.finish(&outputs);
            (outputs, graph)
        };
        Ok((Self { program, machine, storages, graph: graph? }, outputs))
    }

    /// Gives the outputs, and the most memory that the run took.
    fn replay(&mut self, round: &Round) -> nn_host::Result<(Vec<Tensor>, u64)> {
        let backend = &self.machine.backend;
        let storages = self.storages.iter_mut().zip(&round.storages);
        for (own, (storage, data)) in self.program.given.iter().zip(storages) {
            if own.role.is_input() {
                *storage = data.upload(backend);
            } else if own.role == Role::State && Data::of(storage) != *data {
                // It was found right to within rounding, which is not to add up.
                data.write(storage);
            }
        }
        // What a replay forgets to write must not be right by chance.
        let litter = |&bytes: &usize| backend.from_slice(&vec![0x55_u8; bytes], bytes);
        drop(self.program.sizes.iter().map(litter).collect::<nn_host::Result<Vec<_>>>()?);

        let mut given = Vec::from_iter(round.places.iter().map(|place| place.view(&self.storages)));
        self.machine.round.store(round.number, Ordering::Relaxed);
        backend.reset_peak_memory();
        let before = backend.memory().in_use;
        let outputs = self.graph.run(inputs(self.program, &mut given).map(|input| &*input))?;
        backend.sync()?;
        Ok((outputs, backend.memory().peak - before))
    }

    /// Where the inputs that the graph uses lie in a round.
    fn places(&self, round: &Round) -> String {
        let listing = self.graph.recorded().to_string();
        let places = self.program.given.iter().zip(&round.places).filter(|it| it.0.role.is_input());
        let named = places.enumerate().map(|(at, (_, place))| (format!("in{at}:"), place));
        let used = named.filter(|(name, _)| listing.contains(name));
        Vec::from_iter(used.map(|(name, place)| format!("{name} {place:?}"))).join("\n")
    }

    /// Checks the first round's outputs and replays the others. It gives the most memory that one took.
    fn check(
        &mut self,
        first: Vec<Tensor>,
        rounds: &[(Round, Outcome)],
        bounds: &mut [Bounds],
    ) -> Result<u64, String> {
        let mut first = Some((first, 0));
        let mut peak = 0;
        let mut kept = Vec::new();
        for ((round, _), bounds) in rounds.iter().zip(bounds) {
            let ran = first.take().map_or_else(|| self.replay(round), Ok);
            let blame = |why| format!("round {}: {why}\n{}", round.number, self.places(round));
            let (outputs, bytes) = ran.map_err(|error| blame(error.to_string()))?;
            bounds.check(&Outcome::of(&self.storages, &outputs)).map_err(blame)?;
            peak = peak.max(bytes);
            let is_new = |y: &Tensor| !self.storages.iter().any(|own| own.shares_storage(y));
            kept.extend(outputs.into_iter().filter(is_new).map(|y| (Data::of(&y), y)));
        }
        match kept.iter().all(|(data, y)| Data::of(y) == *data) {
            true => Ok(peak),
            false => Err("a replay changed an earlier one's output".into()),
        }
    }
}

fn inputs<'a>(program: &Program, given: &'a mut [Tensor]) -> impl Iterator<Item = &'a mut Tensor> {
    let pairs = program.given.iter().zip(given);
    pairs.filter(|(own, _)| own.role.is_input()).map(|(_, tensor)| tensor)
}

/// What tells one graph of a program from another.
#[derive(Default)]
pub struct Traits {
    listing: String,
    /// If it was replayed: the most bytes that this took, and those that it holds between runs.
    peak: Option<u64>,
    held: u64,
}

pub struct Fault {
    pub passes: Vec<Pass>,
    pub text: String,
}

/// A program with its rounds, and what the eager calls give in those.
pub struct Trial<'a> {
    backend: &'a Backend,
    program: &'a Program,
    rounds: &'a [(Round, Outcome)],
    bounds: Vec<Bounds<'a>>,
    /// The listings that have been replayed, and with which of the passes that do not show there.
    checked: HashSet<(String, [bool; 2])>,
}

impl<'a> Trial<'a> {
    pub fn new(backend: &'a Backend, program: &'a Program, rounds: &'a [(Round, Outcome)]) -> Self {
        let bounds = |(round, outcome): &'a _| Bounds::new(backend, program, round, outcome);
        let bounds = rounds.iter().map(bounds).collect();
        Self { backend, program, rounds, bounds, checked: HashSet::new() }
    }

    /// Records with some passes, and checks the replays unless an equal graph has had them.
    pub fn with(&mut self, passes: &[Pass], reached: &mut Reached) -> Result<Traits, Fault> {
        let attempt = || {
            let Some((first, _)) = self.rounds.first() else { return Ok(Traits::default()) };
            let session = Session::record(self.backend, self.program, first, passes);
            let (mut session, outputs) = session.map_err(|error| error.to_string())?;
            let listing = session.graph.optimized().to_string();
            reached.operations.extend(session.graph.recorded().calls().map(|(name, _)| name));
            let unlisted = [Pass::Reuse, Pass::Pack].map(|pass| passes.contains(&pass));
            if !self.checked.insert((listing.clone(), unlisted)) {
                return Ok(Traits { listing, ..Traits::default() });
            }
            reached.replays += self.rounds.len() - 1;
            let peak = session.check(outputs, self.rounds, &mut self.bounds).map_err(|why| {
                format!("{why}\nrecorded:\n{}\nreplayed:\n{listing}", session.graph.recorded())
            })?;
            let in_use = self.backend.memory().in_use;
            drop(session.graph);
            Ok(Traits { listing, peak: Some(peak), held: in_use - self.backend.memory().in_use })
        };
        let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or(Err("a panic".into()));
        outcome.map_err(|text| Fault { passes: passes.into(), text })
    }

    /// Tries no pass, each alone, all of them, and all but one.
    pub fn with_each(&mut self, left_out: Pass, reached: &mut Reached) -> Result<(), Fault> {
        let plain = self.with(&[], reached)?;
        let mut changes = Vec::new();
        for &pass in Pass::ALL {
            let Traits { listing, peak, held } = self.with(&[pass], reached)?;
            let saves_memory = peak.zip(plain.peak).is_some_and(|(own, plain)| own * 3 < plain * 2);
            let has_changed = listing != plain.listing || saves_memory || held > plain.held;
            changes.extend(has_changed.then_some(pass));
        }
        // Some passes work only on what others have left.
        let best = self.with(Pass::ALL, reached)?;
        let others = Vec::from_iter(Pass::ALL.iter().copied().filter(|&pass| pass != left_out));
        if self.with(&others, reached)?.listing != best.listing && !changes.contains(&left_out) {
            changes.push(left_out);
        }
        reached.changes.append(&mut changes);
        Ok(())
    }
}
