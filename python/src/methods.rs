//! A method for each operation, made from the table when the module loads.

use crate::backend::Backend;
use crate::call::{run, set};
use crate::error::Result;
use crate::outputs::Outputs;
use crate::tensor::{Tensor, tensor};
use crate::values::Few;
use nn_host::Op;
use nn_host::params::{FieldDef, Kind, Value};
use nn_plugin_api::{Slot, operands};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};

/// Adds the operations that have no method of their own: to `Tensor`, or with no inputs to `Backend`.
pub fn install(py: Python) -> PyResult<()> {
    for &op in Op::ALL {
        let method = Operation::new(op);
        let class = match method.receiver {
            Some(_) => py.get_type::<Tensor>(),
            None => py.get_type::<Backend>(),
        };
        let is_variadic = op.def().inputs.iter().any(|slot| slot.variadic);
        if is_variadic || class.hasattr(op.name())? {
            continue;
        }
        let (doc, signature, types) = (method.doc(), method.signature(), method.annotations(py)?);
        let object = Bound::new(py, method)?;
        object.setattr("__name__", op.name())?;
        object.setattr("__doc__", doc)?;
        object.setattr("__text_signature__", signature)?;
        object.setattr("__annotations__", types)?;
        class.setattr(op.name(), object)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Argument {
    Input(usize, &'static Slot),
    Param(&'static FieldDef),
}

impl Argument {
    fn name(self) -> &'static str {
        match self {
            Self::Input(_, slot) => slot.name,
            Self::Param(field) => field.name,
        }
    }

    fn is_required(self) -> bool {
        match self {
            Self::Input(_, slot) => !slot.optional,
            Self::Param(field) => field.required,
        }
    }
}

/// An operation as a method. It takes the other inputs and then the parameters.
#[pyclass(frozen, dict, module = "nn_host._native")]
struct Operation {
    op: Op,
    /// The input that `self` is, as in Rust.
    receiver: Option<usize>,
    arguments: Vec<Argument>,
    /// How many of them can be positional. Parameters cannot where an optional input comes first.
    positional: usize,
    /// The outputs that it returns. Only `Backend.call` gives those that come on request, and the
    /// updated operands of an operation that has new results too.
    returned: Vec<usize>,
}

impl Operation {
    fn new(op: Op) -> Self {
        let def = op.def();
        let receiver = match op {
            Op::LinearBackward => Some(operands::linear_backward::DY),
            Op::Conv2dBackward => Some(operands::conv2d_backward::DY),
            Op::NllLossBackward => Some(operands::nll_loss_backward::DY),
            _ => def.inputs.first().map(|_| 0),
        };
        let inputs = def.inputs.iter().enumerate().filter(|&(at, _)| Some(at) != receiver);
        let mut arguments: Vec<_> = inputs.map(|(at, slot)| Argument::Input(at, slot)).collect();
        let only_inputs = arguments.iter().any(|it| !it.is_required()).then_some(arguments.len());
        arguments.extend(def.params.iter().flat_map(|params| params.fields).map(Argument::Param));
        let positional = only_inputs.unwrap_or(arguments.len());

        let is_in_place = def.outputs.iter().all(|slot| slot.updates.is_some());
        let is_returned = |slot: &Slot| !slot.on_request && slot.updates.is_some() == is_in_place;
        let returned = (0..def.outputs.len()).filter(|&at| is_returned(&def.outputs[at])).collect();
        Self { op, receiver, arguments, positional, returned }
    }

    fn takes_out(&self) -> bool {
        self.op.def().outputs.iter().any(|slot| slot.updates.is_none())
    }

    /// A parameter's default, as Python writes it. `None` stands for a list's.
    fn default(&self, name: &str) -> String {
        let defaults = self.op.def().params.map(|params| params.defaults());
        match defaults.and_then(|all| all.values().find(|&(known, _)| known == name)) {
            Some((_, Value::Bool(truth))) => if truth { "True" } else { "False" }.into(),
            Some((_, Value::List(pair))) if !pair.is_empty() => pair[0].to_string(),
            None | Some((_, Value::List(_))) => "None".into(),
            Some((_, value)) => value.to_string(),
        }
    }

    fn signature(&self) -> String {
        let text = |argument: &Argument| match argument.name() {
            name if argument.is_required() => name.into(),
            name => format!("{name}={}", self.default(name)),
        };
        let mut parts: Vec<String> = self.arguments.iter().map(text).collect();
        parts.extend(self.takes_out().then(|| "out=None".into()));
        if parts.len() > self.positional {
            parts.insert(self.positional, "*".into());
        }
        format!("($self, /, {})", parts.join(", "))
    }

    /// The types, as the stubs write them.
    fn annotations<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let types = PyDict::new(py);
        for &argument in &self.arguments {
            let given = match argument {
                Argument::Input(_, slot) if slot.scalar => "Tensor | float",
                Argument::Input(..) => "Tensor",
                Argument::Param(field) => match field.kind {
                    Kind::Real | Kind::Number => "float",
                    Kind::Bool => "bool",
                    Kind::Pair | Kind::List => "_Ints",
                    Kind::Choice(..) => "str",
                    _ => "int",
                },
            };
            let takes_none = !argument.is_required() && self.default(argument.name()) == "None";
            types.set_item(
                argument.name(),
                [given, if takes_none { " | None" } else { "" }].concat(),
            )?;
        }
        types.set_item("out", "_Out")?;
        // These give only the gradients that their inputs allow.
        let is_partial = matches!(self.op, Op::LinearBackward | Op::Conv2dBackward);
        let result = if is_partial { "Tensor | None" } else { "Tensor" };
        let results = vec![result; self.returned.len()].join(", ");
        let is_one = self.returned.len() == 1;
        types.set_item("return", if is_one { results } else { format!("tuple[{results}]") })?;
        Ok(types)
    }

    fn doc(&self) -> String {
        let line = |doc: &str| doc.split_whitespace().collect::<Vec<_>>().join(" ");
        let def = self.op.def();
        let results: Vec<_> = self.returned.iter().map(|&at| def.outputs[at].name).collect();
        let own = self.receiver.map(|at| format!(" with this tensor as {}", def.inputs[at].name));
        let verb = if self.takes_out() { "gives" } else { "updates and gives" };
        let kernel = Op::CHOICES.iter().find(|choice| choice.name == self.op.name());
        let mut doc = format!(
            "Runs {}{}, and {verb} {}.\n\nIts kernel, which sees the operands flattened and broadcast: {}\n",
            self.op,
            own.unwrap_or_default(),
            results.join(", "),
            line(kernel.map_or("", |choice| choice.doc)),
        );
        for field in def.params.iter().flat_map(|params| params.fields) {
            doc += &format!("\n{}: {}", field.name, line(field.doc));
        }
        doc
    }

    fn mistake(&self, what: String) -> PyErr {
        let signature = self.signature().replace("$self, /, ", "");
        PyTypeError::new_err(format!("{}{signature} {what}", self.op))
    }
}

#[pymethods]
impl Operation {
    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: &Bound<'py, PyAny>,
        _class: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        match instance.is_none() {
            true => Ok(this.into_any()),
            false => METHOD.import(this.py(), "types", "MethodType")?.call1((this, instance)),
        }
    }

    #[pyo3(signature = (receiver, /, *positional, out = None, **keywords))]
    fn __call__<'py>(
        &self,
        receiver: &Bound<'py, PyAny>,
        positional: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, def) = (receiver.py(), self.op.def());
        if positional.len() > self.positional {
            return Err(self
                .mistake(format!("got {} positional arguments", positional.len()))
                .into());
        }
        let mut given: Few<_> = self.arguments.iter().copied().zip(positional).collect();
        for (name, value) in keywords.into_iter().flatten() {
            let name: &str = name.extract()?;
            match self.arguments.iter().position(|argument| argument.name() == name) {
                Some(at) if at >= positional.len() => given.push((self.arguments[at], value)),
                Some(_) => return Err(self.mistake(format!("got {name} twice")).into()),
                None => return Err(self.mistake(format!("has no argument {name:?}")).into()),
            }
        }

        let mut inputs: Few<_> = def.inputs.iter().map(|_| py.None().into_bound(py)).collect();
        let backend = match self.receiver {
            Some(at) => {
                inputs[at] = receiver.clone();
                tensor(receiver)?.backend()
            }
            None => &receiver.cast::<Backend>().map_err(PyErr::from)?.get().0,
        };
        let mut call = backend.call(self.op);
        for (argument, value) in given {
            match argument {
                Argument::Input(at, _) => inputs[at] = value,
                Argument::Param(field) => call = set(call, def, field.name, &value)?,
            }
        }
        let all = run(py, call, def, &inputs, &Outputs::new(out))?;
        Ok(match self.returned[..] {
            _ if self.returned.len() == def.outputs.len() => all,
            [only] => all.get_item(only)?,
            _ => {
                let results = self.returned.iter().map(|&at| all.get_item(at));
                PyTuple::new(py, results.collect::<PyResult<Few<_>>>()?)?.into_any()
            }
        })
    }

    fn __repr__(&self) -> String {
        format!("<operation {}>", self.op)
    }
}
