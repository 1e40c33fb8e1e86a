//! Running a case on a backend.

use crate::case::{Case, Input, Outputs, Target};
use crate::data::{Data, row_major};
use crate::invalid;
use crate::parse::{folded, integer, number, unexpected};
use crate::print::Element;
use nn_host::graph::{Pass, Recorder};
use nn_host::params::Value;
use nn_host::{Backend, Error, ErrorKind, Op, Out, Result, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::sdk::Packing;
use serde_json::Value as Json;

/// A larger input is not read back to see that it is unchanged.
const LARGEST_WATCHED: usize = 1 << 26;

/// What happens between a call and the reading of its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Nothing. Afterwards, all that the call had no right to write must be as it was.
    Patient,
    /// The same, but the call is the replay of one that was recorded, and has run, on other buffers.
    Replayed,
    /// The inputs are overwritten and dropped, and their memory is used again.
    Hurried,
    /// As for `Patient`, but the results are those of a graph in which the weight is a packed
    /// constant. Where the plugin packs none, the call is `Unsupported`.
    Packed,
}

/// Whether an error says that a call is wrong, and not that the backend is unable or broken.
pub(crate) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{DType, Invalid, OutOfMemory, Program, Shape};
    matches!(error.kind(), Shape | DType | Invalid | Program | OutOfMemory)
}

/// A case's tensor on a backend.
struct Placed<'a> {
    data: &'a Data,
    storage: Tensor,
    view: Tensor,
}

impl<'a> Placed<'a> {
    fn new(backend: &Backend, data: &'a Data) -> Result<Self> {
        let storage = backend.from_bytes(&data.bytes, data.dtype, data.storage_len())?;
        Self::within(storage, data)
    }

    fn within(storage: Tensor, data: &'a Data) -> Result<Self> {
        let view = storage.as_strided(data.shape(), data.layout.strides(), data.layout.offset())?;
        Ok(Self { data, storage, view })
    }

    fn is_watched(&self) -> bool {
        self.data.bytes.len() <= LARGEST_WATCHED
    }

    /// Reads the storage back, and checks that nothing changed but what `is_written` allows.
    fn fetch(&self, name: &str, is_written: bool) -> Result<Data> {
        let mut after = self.data.clone();
        self.storage.read_bytes(&mut after.bytes)?;
        let Some(place) = self.data.first_change(&after, is_written) else { return Ok(after) };
        let [old, new] = [self.data, &after].map(|data| Element(data.dtype, data.value_at(place)));
        let what = if is_written { "wrote outside" } else { "changed" };
        Err(Error::new(
            ErrorKind::Plugin,
            format!(
                "the backend {what} {name}, which is {:?}: place {place} of its storage was {old} \
                 and is {new}",
                self.data.layout
            ),
        ))
    }
}

/// A new tensor's elements. It is read in its own stride order, which needs no kernel.
fn download(tensor: &Tensor) -> Result<Data> {
    let view = Layout::new(tensor.shape(), tensor.strides(), 0).unwrap_or_default();
    let order = view.stride_order();
    let layout =
        Layout::ordered(tensor.shape(), &order).map_or_else(|| row_major(tensor.shape()), Ok)?;
    let mut data = Data::filled(tensor.dtype(), layout, 0, 0)?;
    tensor.permute(&order[..])?.read_bytes(&mut data.bytes)?;
    Ok(data)
}

fn parameter(name: &str, json: &Json) -> Result<Value> {
    let value = match (json, number(json)) {
        (Json::Bool(truth), _) => Some(Value::Bool(*truth)),
        (_, Some(number)) => Some(Value::Number(number)),
        (Json::String(text), _) => Some(Value::Text(folded(text))),
        (Json::Array(list), _) => list.iter().map(integer).collect::<Option<_>>().map(Value::List),
        _ => None,
    };
    value.ok_or_else(|| unexpected(name, "a number, a name or a list of 64-bit integers", json))
}

impl Case {
    pub fn run(&self, backend: &Backend) -> Result<Outputs> {
        self.run_at(backend, Pace::Patient)
    }

    pub fn run_at(&self, backend: &Backend, pace: Pace) -> Result<Outputs> {
        self.attempt(backend, pace).map_err(|error| {
            // An error that the device has yet to report must not land on the next case.
            let _ = backend.sync();
            match error.op() {
                Some(_) => error,
                // A device names the operation of queued work that failed.
                None if error.to_string().starts_with(&format!("{}: ", self.op_name())) => error,
                None => Error::new(error.kind(), format!("{}: {error}", self.op_name())),
            }
        })
    }

    /// One output's number from an argument that is either one for all outputs, or a list.
    pub fn per_output(&self, name: &str, output: usize) -> Result<Option<f64>> {
        let json = match self.args.get(name) {
            None | Some(Json::Null) => return Ok(None),
            Some(Json::Array(list)) if output < list.len() => &list[output],
            Some(json) => json,
        };
        let value = number(json).map(|value| Some(value.to_f64()));
        value.ok_or_else(|| unexpected(name, "a number, or a list with one for each output", json))
    }

    /// A reduction's program calls its factor beta.
    fn factor(&self, output: usize) -> Result<f64> {
        let beta = (self.op == Op::PointwiseReduce).then(|| self.per_output("beta", output));
        let beta = beta.transpose()?.flatten();
        Ok(self.per_output("factor", output)?.or(beta).unwrap_or(0.0))
    }

    fn may_take_indices(&self) -> bool {
        self.custom.is_some()
            || self.op.def().inputs.iter().any(|slot| matches!(slot.name, "indices" | "labels"))
    }

    /// Records the call on copies of its tensors, and replays it on those and then on `placed`.
    fn replay(&self, backend: &Backend, placed: &[Option<Placed>]) -> Result<Vec<Option<Tensor>>> {
        let present = || placed.iter().flatten();
        let copies = present().map(|tensor| Ok(Placed::new(backend, tensor.data)?.storage));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let recording = nn_host::graph::Recorder::new().passes([]).begin(backend, &copies)?;
        let mut inputs = recording.inputs().iter().cloned();
        let stand_ins = placed.iter().map(|slot| {
            let data = slot.as_ref()?.data;
            Some(Placed::within(inputs.next()?, data))
        });
        let stand_ins = stand_ins.map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let recorded = self.call(backend, &stand_ins)?;
        let mut graph = recording.finish(recorded.iter().flatten())?;
        // The call may have written over its own indices.
        let mut pairs = copies.iter().zip(present());
        pairs.try_for_each(|(copy, tensor)| copy.write_bytes(&tensor.data.bytes))?;
        graph.run(&copies)?;
        let mut results = graph.run(present().map(|tensor| &tensor.storage))?.into_iter();
        Ok(recorded.iter().map(|output| output.as_ref().and_then(|_| results.next())).collect())
    }

    /// Records `before` and then the call, and replays the two once.
    pub fn replay_after(
        &self,
        backend: &Backend,
        before: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let placed = self.place(backend)?;
        let recording = Recorder::new().passes([]).begin(backend, [])?;
        before()?;
        let recorded = self.call(backend, &placed)?;
        let mut graph = recording.finish(recorded.iter().flatten())?;
        // The call may have written over its own indices.
        placed.iter().flatten().try_for_each(|it| it.storage.write_bytes(&it.data.bytes))?;
        graph.run([])?;
        backend.sync()
    }

    /// Its inputs, and then its targets.
    fn place(&self, backend: &Backend) -> Result<Vec<Option<Placed<'_>>>> {
        let given = self.into.iter().map(|target| match target {
            Target::Tensor(data) => Some(data),
            _ => None,
        });
        let datas = self.inputs.iter().map(Input::data).chain(given);
        datas.map(|data| data.map(|data| Placed::new(backend, data)).transpose()).collect()
    }

    fn attempt(&self, backend: &Backend, pace: Pace) -> Result<Outputs> {
        let mut placed = self.place(backend)?;

        // For each output, its position in `placed`, unless it is new.
        let count = self.inputs.len();
        let home = |output: usize| {
            let updated = self.op.def().output(output).and_then(|slot| slot.updates);
            match self.into.get(output) {
                Some(Target::Tensor(_)) => Some(count + output),
                Some(Target::Input(input)) => Some(*input),
                _ => updated,
            }
        };
        let results = match pace {
            Pace::Packed => self.replay_packed(backend, &placed),
            Pace::Replayed => self.replay(backend, &placed),
            Pace::Patient | Pace::Hurried => self.call(backend, &placed),
        };
        let results = results.or_else(|error| {
            // Only a kernel finds a bad index, and it may have begun on the outputs by then.
            let may_have_begun = error.kind() == ErrorKind::Invalid && self.may_take_indices();
            for (index, tensor) in placed.iter().enumerate().filter(|_| is_refusal(&error)) {
                let Some(tensor) = tensor.as_ref().filter(|it| it.is_watched()) else { continue };
                let name = format!("operand {index} of a call that it refused");
                tensor.fetch(&name, may_have_begun)?;
            }
            Err(error)
        })?;
        let homes: Vec<_> = (0..results.len()).map(home).collect();

        let mut reused = Vec::new();
        for (index, slot) in placed.iter_mut().enumerate() {
            let Some(input) = slot.take_if(|_| !homes.contains(&Some(index))) else { continue };
            if pace == Pace::Hurried {
                let (data, junk) = (input.data, vec![0x4b; input.data.bytes.len()]);
                input.storage.write_bytes(&junk)?;
                drop(input);
                reused.push(backend.from_bytes(&junk, data.dtype, data.storage_len())?);
            } else if input.is_watched() {
                input.fetch(&format!("input {index}"), false)?;
            }
        }
        let fetch = |(output, result): (usize, &Option<Tensor>)| {
            let home = homes[output].and_then(|home| placed.get(home)?.as_ref());
            let fetch = |result| match home {
                Some(home) => home.fetch(&format!("output {output}"), true),
                None => download(result),
            };
            result.as_ref().map(fetch).transpose()
        };
        let mut outputs = results.iter().enumerate().map(fetch).collect::<Result<Outputs>>()?;
        let on_request = self.op.def().outputs.iter().position(|slot| slot.on_request);
        outputs.truncate(on_request.unwrap_or(usize::MAX).max(self.into.len()));
        backend.sync()?;
        Ok(outputs)
    }

    /// Records the call, and replays it twice from the same operands, since a kernel that spoils its
    /// packed weight gets the first run right.
    fn replay_packed(
        &self,
        backend: &Backend,
        placed: &[Option<Placed>],
    ) -> Result<Vec<Option<Tensor>>> {
        let unpacked = || Error::new(ErrorKind::Unsupported, "the weight is not packed");
        let is_written = |target: &Target| matches!(target, Target::Input(Packing::WEIGHT));
        let weight = self.inputs.get(Packing::WEIGHT).and(placed.get(Packing::WEIGHT));
        let weight = weight.and_then(Option::as_ref).filter(|_| !self.into.iter().any(is_written));
        let recorder = Recorder::new().constants([&weight.ok_or_else(unpacked)?.view]);
        let recording = recorder.passes([Pass::Pack]).begin(backend, [])?;
        let recorded = self.call(backend, placed)?;
        let mut graph = recording.finish(recorded.iter().flatten())?;
        if let Some(fault) = backend.take_packing_fault() {
            return Err(Error::new(ErrorKind::Plugin, format!("pack failed: {fault}")));
        }
        if graph.packed_calls() == 0 {
            return Err(unpacked());
        }
        let mut replay = || {
            let others = placed.iter().enumerate().filter(|&(index, _)| index != Packing::WEIGHT);
            for tensor in others.filter_map(|(_, tensor)| tensor.as_ref()) {
                tensor.storage.write_bytes(&tensor.data.bytes)?;
            }
            graph.run([])
        };
        replay()?;
        let mut results = replay()?.into_iter();
        Ok(recorded.iter().map(|output| output.as_ref().and_then(|_| results.next())).collect())
    }

    /// `placed` has an entry for each input, and then one for each target.
    fn call(&self, backend: &Backend, placed: &[Option<Placed>]) -> Result<Vec<Option<Tensor>>> {
        let views: Vec<_> = placed.iter().map(|placed| Some(&placed.as_ref()?.view)).collect();
        let (inputs, given) = views.split_at(self.inputs.len());
        let mut outs = Vec::new();
        for (output, target) in self.into.iter().enumerate() {
            let tensor = match *target {
                Target::Input(input) => {
                    Some(inputs.get(input).copied().flatten().ok_or_else(|| {
                        invalid(format!("into[{output}] names input {input}, which is no tensor"))
                    })?)
                }
                _ => given[output],
            };
            let slot = self.op.def().output(output);
            let is_updated = slot.is_some_and(|slot| slot.updates.is_some());
            outs.push(match tensor {
                None => Out::Skip,
                Some(tensor) if is_updated => Out::Into(tensor),
                Some(tensor) => Out::Accumulate(tensor, self.factor(output)?),
            });
        }
        if matches!(self.op, Op::Pointwise | Op::PointwiseReduce) {
            return crate::programs::call(self, backend, inputs, &outs);
        }
        let call = self.custom.map(|op| backend.call_custom(op.name()));
        let mut call = call.unwrap_or_else(|| backend.call(self.op)).outputs(outs);
        for (input, view) in self.inputs.iter().zip(inputs) {
            call = if let Input::Scalar(value) = input {
                call.input(*value)
            } else {
                call.input(*view)
            };
        }
        for (name, json) in
            self.args.iter().filter(|(name, json)| *name != "factor" && !json.is_null())
        {
            call = call.param(name, parameter(name, json)?);
        }
        call.run()
    }
}
