//! Recorders, and each thread's recording. That has no handle, so no other thread can reach it.

use super::{NnGraph, is_shareable};
use crate::backends::Device;
use crate::error::{Status, guard, invalid, release};
use crate::pointers::{Count, Items, New, Text, present};
use crate::tensors::{In, Made, tensors};
use nn_host::graph::{Pass, Recorder, Recording, Variable, is_recording, varying};
use nn_host::{Call, Error, ErrorKind, Result, Tensor};
use nn_plugin_api::{Key, OpDef};
use std::cell::RefCell;

const _: () = is_shareable::<Recorder>();

struct Current {
    recording: Recording,
    bindings: Vec<Binding>,
}

/// What `nn_record_vary` has said, until it is taken back.
struct Binding {
    parameter: String,
    variable: Variable,
    is_used: bool,
}

impl Binding {
    /// A name that no call had is likely misspelt, and its number would be baked in.
    fn close(self) -> Result<()> {
        let Self { parameter, is_used, .. } = self;
        if is_used {
            return Ok(());
        }
        Err(invalid(format!(
            "{parameter:?} was to vary, but no call had a parameter of that name. nn_operations \
             lists the names. For an input, or a program's weight, use nn_variable_tensor."
        )))
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

fn not_recording() -> Error {
    invalid("this thread is not recording. Call nn_record_begin on it first.")
}

fn with_current<R>(body: impl FnOnce(&mut Current) -> Result<R>) -> Result<R> {
    let outcome = CURRENT.try_with(|current| current.borrow_mut().as_mut().map(body));
    outcome.ok().flatten().ok_or_else(not_recording)?
}

fn take_current() -> Option<Current> {
    CURRENT.try_with(RefCell::take).ok()?
}

/// The pass with this name.
fn pass(name: &str) -> Result<Pass> {
    Pass::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
        let known = Vec::from_iter(Pass::ALL.iter().map(|pass| pass.name())).join(", ");
        invalid(format!("there is no pass {name:?}, only {known}"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_recorder_new(
    constants: Items<In>,
    constant_count: Count,
    passes: Text,
    recorder: New<Recorder>,
) -> Status {
    recorder.make("nn_recorder_new", || {
        let recorder = Recorder::new().constants(tensors("constants", constants, constant_count)?);
        if passes.is_null() {
            return Ok(recorder);
        }
        let names = passes.get("passes")?.split(',').map(str::trim).filter(|name| !name.is_empty());
        Ok(recorder.passes(names.map(pass).collect::<Result<Vec<_>>>()?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_recorder_free(recorder: Option<Box<Recorder>>) {
    release("nn_recorder_free", recorder);
}

#[unsafe(no_mangle)]
extern "C" fn nn_record_begin(
    recorder: Option<&Recorder>,
    backend: Device,
    inputs: Items<In>,
    stand_ins: Made,
    input_count: Count,
) -> Status {
    stand_ins.make_each("nn_record_begin", "stand_ins", input_count, || {
        let inputs = tensors("inputs", inputs, input_count)?;
        let first = inputs.first().map(|input| input.backend());
        let backend = present("backend", backend.map(|handle| &handle.backend).or(first))?;
        if is_recording() {
            return Err(invalid(
                "this thread is recording already. Call nn_record_finish or nn_record_cancel first.",
            ));
        }
        let recording = recorder.cloned().unwrap_or_default().begin(backend, inputs)?;
        let stand_ins = recording.inputs().to_vec();
        let current = Current { recording, bindings: Vec::new() };
        let stored = CURRENT.try_with(|own| own.replace(Some(current)));
        stored.map(|_| stand_ins).map_err(|_| invalid("the thread is ending"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_record_vary(parameter: Text, variable: Option<&Variable>) -> Status {
    guard("nn_record_vary", || {
        let parameter = parameter.get("parameter")?;
        with_current(|Current { bindings, .. }| {
            let position = bindings.iter().position(|binding| binding.parameter == parameter);
            match position {
                Some(position) => bindings.remove(position).close()?,
                None if variable.is_none() => {
                    return Err(invalid(format!(
                        "variable is NULL, but {parameter:?} does not vary"
                    )));
                }
                None => {}
            }
            let bind = |variable| Binding { parameter: parameter.into(), variable, is_used: false };
            bindings.extend(variable.cloned().map(bind));
            Ok(())
        })
    })
}

/// Runs a call of an operation, whose parameters take the variables that this thread gave them.
pub(crate) fn with_variables(def: &OpDef, call: Call) -> Result<Vec<Option<Tensor>>> {
    let Some(params) = def.params.filter(|_| is_recording()) else { return call.run() };
    let applies =
        |binding: &&mut Binding| params.fields.iter().any(|f| f.name == binding.parameter);
    let claim = |binding: &mut Binding| {
        if def.key == Key::View {
            return Err(invalid(format!(
                "a view's {0} cannot vary between runs. Call nn_record_vary(\"{0}\", NULL) first, \
                 or take this view outside the graph and make it an input.",
                binding.parameter
            )));
        }
        binding.is_used = true;
        Ok((binding.parameter.clone(), binding.variable.clone()))
    };
    let claimed: Vec<_> =
        with_current(|current| current.bindings.iter_mut().filter(applies).map(claim).collect())?;
    run_varying(call, &claimed)
}

fn run_varying(call: Call, variables: &[(String, Variable)]) -> Result<Vec<Option<Tensor>>> {
    let [(parameter, variable), rest @ ..] = variables else { return call.run() };
    let variable = variable.clone();
    let next = move || Ok([variable.get()]);
    varying([parameter.as_str()], next, |[value]| run_varying(call.param(parameter, value), rest))
}

#[unsafe(no_mangle)]
extern "C" fn nn_record_finish(
    outputs: Items<In>,
    output_count: Count,
    graph: New<NnGraph>,
) -> Status {
    let status = graph.make("nn_record_finish", || {
        let Current { recording, bindings } = take_current().ok_or_else(not_recording)?;
        bindings.into_iter().try_for_each(Binding::close)?;
        let outputs = tensors("outputs", outputs, output_count)?;
        Ok(NnGraph::new(recording.finish(outputs).map_err(in_terms_of_c)?, output_count.get()))
    });
    // With no place for the graph, the recording ends too.
    nn_record_cancel();
    status
}

fn in_terms_of_c(error: Error) -> Error {
    if error.kind() != ErrorKind::Stale {
        return error;
    }
    let remedy = "Before nn_record_finish, call nn_tensor_free on each handle to a tensor that was \
                  made while recording, views included, unless that very handle is in outputs. \
                  Keep the tensors from before.";
    Error::new(ErrorKind::Stale, format!("{error} {remedy}"))
}

#[unsafe(no_mangle)]
extern "C" fn nn_record_cancel() {
    release("nn_record_cancel", take_current());
}
