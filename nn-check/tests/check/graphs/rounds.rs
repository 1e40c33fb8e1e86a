//! The runs of a program: where its tensors lie in each, and what the eager calls make of them.

use super::program::{Action, Data, Given, Machine, Place, Program, Role};
use crate::sequences::operands::Bytes;
use nn_host::{Backend, Result, Tensor};
use std::sync::atomic::Ordering;

/// The recording, and the replays after it.
const ROUNDS: usize = 4;

/// The caller's tensors before a run.
#[derive(Clone)]
pub struct Round {
    pub number: usize,
    /// Both by given tensor.
    pub storages: Vec<Data>,
    pub places: Vec<Place>,
}

/// What a caller can see after a run.
pub struct Outcome {
    /// All the storages, and then the outputs.
    pub data: Vec<Data>,
    /// Each output's shape, strides and storage.
    pub layouts: Vec<String>,
}

impl Outcome {
    pub fn of(storages: &[Tensor], outputs: &[Tensor]) -> Self {
        let all = || storages.iter().chain(outputs);
        let layout = |y: &Tensor| {
            let (dtype, shape) = (y.dtype(), y.shape());
            if y.is_empty() {
                return format!("{dtype}{shape:?}");
            }
            let strides = shape
                .iter()
                .zip(y.strides())
                .map(|(&len, &stride)| if len > 1 { stride } else { 0 });
            let storage = all().position(|other| other.shares_storage(y));
            let (strides, offset) = (Vec::from_iter(strides), y.offset());
            let writable = y.is_writable();
            format!(
                "{dtype}{shape:?} by {strides:?} at {offset} of {storage:?}, writable: {writable}"
            )
        };
        Self { data: all().map(Data::of).collect(), layouts: outputs.iter().map(layout).collect() }
    }
}

impl Place {
    pub fn view(&self, storages: &[Tensor]) -> Tensor {
        storages[self.storage].as_strided(&self.shape, &self.strides, self.offset).unwrap()
    }

    fn span(&self) -> usize {
        let reaches = self.shape.iter().zip(&self.strides).map(|(len, stride)| (len - 1) * stride);
        if self.shape.contains(&0) { 0 } else { 1 + reaches.sum::<usize>() }
    }

    /// Whether each axis steps over all that the smaller strides reach.
    fn is_nested(&self) -> bool {
        let mut axes =
            Vec::from_iter(self.strides.iter().zip(&self.shape).filter(|axis| *axis.1 > 1));
        axes.sort();
        let widen = |reach, (&stride, len): (&usize, &usize)| {
            (stride > reach).then_some(reach + stride * (len - 1))
        };
        axes.into_iter().try_fold(0, widen).is_some()
    }

    fn has_strides_of(&self, other: &Self) -> bool {
        let mut axes = self.shape.iter().zip(self.strides.iter().zip(&other.strides));
        self.span() == 0 || axes.all(|(&len, (own, other))| len == 1 || own == other)
    }
}

/// So many of a storage's elements, in any order. Indices stay in range, and variances positive.
fn redraw(bytes: &mut Bytes, storage: &Data, count: usize) -> Data {
    let step = bytes.pick(&[1, 7, 11, 13]);
    let elements = storage.bits.iter().cycle().skip(bytes.below(256)).step_by(step);
    let mut data = Data { dtype: storage.dtype, bits: elements.take(count).copied().collect() };
    let scale = bytes.pick(&[1.0, 0.5, 0.9, 1.1]);
    data.map(|x| x * scale);
    data
}

impl Round {
    /// Gives each input new elements, and often another place.
    fn renew(&mut self, bytes: &mut Bytes, given: &[Given]) {
        let inputs = || given.iter().enumerate().filter(|(_, own)| own.role.is_input());
        // A replay refuses other strides together with an overlap.
        let overlaps = bytes.one_in(3);
        let restrides = !overlaps && self.number > 0 && bytes.one_in(2);
        for (at, own) in inputs() {
            let mut place = own.place.clone();
            let mut count = own.storage.bits.len();
            if own.role == Role::Input && place.span() > 0 && bytes.one_in(2) {
                if restrides && place.is_nested() {
                    let mut span = 1;
                    for axis in bytes.order(place.shape.len()) {
                        place.strides[axis] = span + bytes.pick(&[0, 0, 1]);
                        span = place.strides[axis] * place.shape[axis];
                    }
                }
                place.offset = bytes.pick(&[0, 1, 3, 64]);
                count = place.offset + place.span() + bytes.pick(&[0, 2]);
            }
            self.storages[at] = redraw(bytes, &own.storage, count);
            self.places[at] = place;
        }
        for (at, _) in inputs().filter(|_| overlaps) {
            self.overlap(bytes, given, at);
        }
    }

    /// Moves an input into another tensor's storage.
    fn overlap(&mut self, bytes: &mut Bytes, given: &[Given], input: usize) {
        let is_pinned = given[input].role == Role::PinnedInput;
        let dtype = self.storages[input].dtype;
        let span =
            if is_pinned { self.storages[input].bits.len() } else { self.places[input].span() };
        let suits = |&at: &usize| {
            let Data { dtype: own, bits } = &self.storages[at];
            *own == dtype && bits.len() >= span && given[at].role != Role::Constant
        };
        let hosts = Vec::from_iter((0..given.len()).filter(suits));
        let host = bytes.pick(&hosts);
        let room = self.storages[host].bits.len() - span;
        let mut offset = if bytes.one_in(2) {
            self.places[host].offset.min(room)
        } else {
            bytes.below(room + 1)
        };
        let is_captured = self.number == 0 && given[host].role == Role::State;
        // A pinned input's later storages must be as large as the recorded one.
        if is_pinned && (is_captured || (self.number == 0 && room > 0)) {
            return;
        }
        // A recording refuses a captured tensor that has an input's elements, but not one beside it.
        if is_captured {
            offset = room + span;
            let bits = self.storages[input].bits[..span].to_vec();
            self.storages[host].bits.extend(bits);
        }
        self.places[input].storage = host;
        if !is_pinned {
            self.places[input].offset = offset;
        }
    }

    /// Runs the program's own calls, each by `perform`.
    ///
    /// An input with other strides than recorded is copied first, as a replay says of itself. The
    /// program's views could otherwise mean something else.
    pub fn run(
        &self,
        backend: &Backend,
        program: &Program,
        perform: impl FnMut(&Action, &Machine) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<Outcome> {
        let storages = Vec::from_iter(self.storages.iter().map(|data| data.upload(backend)));
        let mut tensors = Vec::from_iter(self.places.iter().map(|place| place.view(&storages)));
        let mut copies = Vec::new();
        for ((tensor, place), own) in tensors.iter_mut().zip(&self.places).zip(&program.given) {
            if !place.has_strides_of(&own.place) {
                let room = backend.empty(own.place.span(), tensor.dtype())?;
                let copy = room.as_strided(&place.shape, &own.place.strides, 0)?;
                copy.copy_from(tensor)?;
                copies.push((std::mem::replace(tensor, copy.clone()), copy));
            }
        }
        let mut machine = Machine::new(backend);
        machine.round.store(self.number, Ordering::Relaxed);
        let outputs = machine.run(program, tensors, perform);
        let outputs = backend.sync().and(outputs)?;
        copies.iter().try_for_each(|(input, copy)| input.copy_from(copy))?;
        Ok(Outcome::of(&storages, &outputs))
    }
}

/// Rounds in which the state passes from each to the next, with what the eager calls give. They end
/// where a call fails, as for an index that has been overwritten.
pub fn draw(backend: &Backend, program: &Program, bytes: &[u8]) -> Vec<(Round, Outcome)> {
    let bytes = &mut Bytes(bytes);
    let mut round = Round {
        number: 0,
        storages: program.given.iter().map(|own| own.storage.clone()).collect(),
        places: program.given.iter().map(|own| own.place.clone()).collect(),
    };
    let mut rounds = Vec::new();
    while round.number < ROUNDS {
        round.renew(bytes, &program.given);
        let Ok(outcome) = round.run(backend, program, Action::run) else { break };
        let storages = outcome.data[..program.given.len()].to_vec();
        let next = Round { number: round.number + 1, storages, places: round.places.clone() };
        rounds.push((std::mem::replace(&mut round, next), outcome));
    }
    rounds
}
