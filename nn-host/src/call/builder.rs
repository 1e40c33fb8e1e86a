//! Any operation, with everything that it allows.

use super::{Compiled, Input, List, Out, Outputs, Request, Support};
use crate::error::{ensure, error};
use crate::params::{Packed, Value};
use crate::{Backend, CustomOp, Error, ErrorKind, Op, Result, Tensor};
use nn_plugin_api::Key;

/// A call of any operation, put together piece by piece. It does what the methods of [`Tensor`]
/// do, and can also write into given tensors, accumulate, skip outputs and set parameters by name.
///
/// ```
/// use nn_host::{Op, Out};
///
/// let backend = nn_host::open("cpu")?;
/// let a = backend.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?;
/// let total = backend.tensor(&[10.0_f32, 20.0])?;
/// // total = 0.5 * total + the sum down each column
/// backend.call(Op::Sum).input(&a).param("axes", [0]).output(Out::Accumulate(&total, 0.5)).run()?;
/// assert_eq!(total.to_vec::<f32>()?, [9.0, 16.0]);
/// # Ok::<(), nn_host::Error>(())
/// ```
///
/// Inputs and outputs come in the order of [`Op::def`]. Optional inputs and any outputs can be left
/// off the end. A mistake is reported when the call is run.
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    backend: &'a Backend,
    op: Op,
    inputs: List<Input<'a>, 7>,
    outputs: List<Out<'a>, 5>,
    params: Option<Packed>,
    /// A bit for each parameter that has been given.
    given: u64,
    program: Option<&'a Compiled>,
    custom: Option<&'static CustomOp>,
    mistake: Option<Error>,
}

impl Backend {
    /// Starts a call. [`Op::from_name`] finds an operation by its name.
    pub fn call(&self, op: Op) -> Call<'_> {
        let (inputs, outputs) = (List::Empty, List::Empty);
        let params = op.def().params.map(|def| def.defaults());
        let (program, custom, mistake) = (None, None, None);
        Call { backend: self, op, inputs, outputs, params, given: 0, program, custom, mistake }
    }

    /// Starts a call of one of the plugin's [own operations](Self::custom_ops), whose parameters
    /// are set [by name](Call::param). A backend that lacks it gives an error, and no fallback.
    ///
    /// ```
    /// let backend = nn_host::open("cpu")?;
    /// let x = backend.tensor(&[1.0_f32, 2.0])?;
    /// let y = backend.call_custom("acme.softcap").input(&x).param("cap", 30.0).tensor();
    /// assert!(y.unwrap_err().to_string().contains("It has no operations of its own"));
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn call_custom(&self, name: &str) -> Call<'_> {
        let mut call = self.call(Op::Custom);
        match self.custom_op(name) {
            Ok(op) => {
                call.params = op.def().params.map(|def| def.defaults());
                call.custom = Some(op);
            }
            Err(error) => {
                call.mistake = Some(error.during_named(Op::Custom, &crate::printable(name)));
            }
        }
        call
    }
}

impl<'a> Call<'a> {
    /// Adds the next input: a tensor, an `Option` of one, or a number.
    pub fn input(mut self, input: impl Into<Input<'a>>) -> Self {
        self.inputs.push(input.into());
        self
    }

    /// Adds the next inputs.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item: Into<Input<'a>>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Says what becomes of the next output. A `&Tensor` stands for [`Out::Into`].
    pub fn output(mut self, output: impl Into<Out<'a>>) -> Self {
        self.outputs.push(output.into());
        self
    }

    /// Says what becomes of the next outputs.
    pub fn outputs(mut self, outputs: impl IntoIterator<Item: Into<Out<'a>>>) -> Self {
        self.outputs.extend(outputs.into_iter().map(Into::into));
        self
    }

    /// Sets all the parameters, from the operation's struct in [`params`](crate::params).
    pub fn params(mut self, params: impl Into<Packed>) -> Self {
        let params = params.into();
        let def = self.custom.map_or(self.op.def(), CustomOp::def);
        let (found, wanted) = (params.def().name, def.params.map(|def| def.name));
        if wanted != Some(found) {
            let wanted = wanted.unwrap_or("no");
            self.mistake
                .get_or_insert(error!(Invalid, "it takes {wanted} parameters, not {found}"));
        }
        (self.params, self.given) = (Some(params), u64::MAX);
        self
    }

    /// Sets one parameter by name.
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        let outcome = match &mut self.params {
            Some(params) if !params.def().fields.is_empty() => {
                params.set(name, &value.into()).map(|()| params.def().fields)
            }
            _ => Err(format!("it has no parameters, so none called {name:?}")),
        };
        match outcome {
            Ok(fields) => {
                self.given |= fields.iter().position(|f| f.name == name).map_or(0, |at| 1 << at)
            }
            Err(why) => drop(self.mistake.get_or_insert(error!(Invalid, "{why}"))),
        }
        self
    }

    pub(crate) fn program(mut self, program: &'a Compiled) -> Self {
        self.program = Some(program);
        self
    }

    pub(crate) fn request(&self) -> Result<Request<'_>> {
        let check = || {
            self.mistake.clone().map_or(Ok(()), Err)?;
            for (at, field) in self.params.iter().flat_map(|params| params.def().fields).enumerate()
            {
                ensure!(
                    !field.required || self.given & 1 << at != 0,
                    Invalid,
                    "the parameter {} is missing",
                    field.name
                );
            }
            Ok(())
        };
        check().map_err(|error| self.blame(error))?;
        let Self { op, program, custom, .. } = *self;
        Ok(Request {
            op,
            inputs: &self.inputs,
            outputs: &self.outputs,
            params: self.params.as_ref(),
            program,
            custom,
        })
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        Request { custom: self.custom, ..Request::new(self.op, &[]) }.blame(error)
    }

    fn finish(&self) -> Result<Outputs> {
        let request = self.request()?;
        let mut outputs = Outputs::new();
        if self.op.def().key == Key::View {
            outputs.push(
                crate::ops::view_by_name(self.backend, &request)
                    .map_err(|error| error.during(self.op))?,
            );
        } else {
            self.backend.run_into(&request, &mut outputs)?;
        }
        Ok(outputs)
    }

    /// Runs the call, and gives each of the operation's outputs: a new tensor, the one that was
    /// written to, or `None` where it was skipped or cannot be computed from these inputs.
    ///
    /// # Errors
    /// Anything wrong with the call, in which case no tensor has changed, or the backend's failure.
    pub fn run(self) -> Result<Vec<Option<Tensor>>> {
        Ok(self.finish()?.into_vec())
    }

    /// Runs the call, and gives its first output.
    ///
    /// # Errors
    /// As for [`run`](Self::run), or that output was skipped.
    pub fn tensor(self) -> Result<Tensor> {
        let first = self.finish()?.into_iter().next().flatten();
        first.ok_or_else(|| self.blame(error!(Invalid, "its first output was skipped")))
    }

    /// How the backend would serve this very call. It takes no memory and touches no data. A call
    /// of which any part would be refused is [`Unsupported`](Support::Unsupported).
    ///
    /// # Errors
    /// Anything wrong with the operands or the parameters.
    pub fn support(&self) -> Result<Support> {
        let request = match self.request() {
            // The backend has no own operation of that name.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Ok(Support::Unsupported);
            }
            request => request?,
        };
        if self.op.def().key == Key::View {
            return Ok(Support::Native);
        }
        self.backend.support(request).map_err(|error| self.blame(error))
    }
}
