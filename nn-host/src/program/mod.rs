//! Programs in the pointwise language: a user's text, run as one fused pass on any backend.

mod cache;
mod compiler;

use crate::call::{Arg, Call, Compiled, List, Lowering};
use crate::error::{ensure, error};
use crate::params::Reduce;
use crate::{Backend, DType, Dims, Input, Ints, Op, Out, Result, Scalar, Tensor};
use compiler::{Backward, MAX_INPUTS, MAX_OUTPUTS, Signature, Source};
use smallvec::SmallVec;

type Few<T> = SmallVec<[T; 4]>;

/// A call of a program in the pointwise language, a loop-free subset of C.
///
/// The inputs are `x0`, `x1` and so on. They broadcast, and may differ in dtype. The weights `w0`,
/// `w1`, ... are scalars. The program sets the outputs `y0`, `y1`, ... for each element. It is
/// compiled once for each text, list of dtypes and rank. `docs/pointwise.md` has the language.
///
/// ```
/// let backend = nn_host::open("cpu")?;
/// let x = backend.tensor(&[-2.0_f32, 3.0])?;
///
/// let leaky = backend.pointwise("y0 = x0 > 0 ? x0 : w0 * x0;").input(&x).weight(0.25).tensor()?;
/// assert_eq!(leaky.to_vec::<f32>()?, [-0.5, 3.0]);
///
/// // An output can be an input: all inputs are read first.
/// backend.pointwise("y0 = x0 - x1;").inputs([&x, &leaky]).output(&x).run()?;
/// assert_eq!(x.to_vec::<f32>()?, [-1.5, 0.0]);
/// # Ok::<(), nn_host::Error>(())
/// ```
#[must_use = "a program does nothing until it is run"]
pub struct Pointwise<'a> {
    backend: &'a Backend,
    source: Source<'a>,
    inputs: List<&'a Tensor, 4>,
    weights: Few<(Scalar, Option<DType>)>,
    /// Each with its dtype, where the caller has settled that.
    outputs: List<(Out<'a>, Option<DType>), 4>,
    alphas: Few<f64>,
    axes: Option<Result<Dims<i64>>>,
}

impl Backend {
    /// Starts a call that runs `code` for each element.
    pub fn pointwise<'a>(&'a self, code: &'a str) -> Pointwise<'a> {
        Pointwise {
            backend: self,
            source: Source { body: code, fold: None },
            inputs: List::Empty,
            weights: Few::new(),
            outputs: List::Empty,
            alphas: Few::new(),
            axes: None,
        }
    }

    /// Starts a call that runs `code` for each element, and folds its results along some
    /// [`axes`](Pointwise::axes), which the outputs keep with length 1.
    ///
    /// `init` sets each `reduce_yN`, and `combine` folds `yN` into it. `combine` also merges partial
    /// results, in order, so it must be associative.
    ///
    /// ```
    /// let backend = nn_host::open("cpu")?;
    /// let x = backend.tensor(&[[3.0_f32, 4.0], [1.0, 1.0]])?;
    /// let squares = backend.pointwise_reduce("y0 = x0 * x0;", "reduce_y0 = 0;", "reduce_y0 += y0;");
    /// assert_eq!(squares.input(&x).axes(1).alpha(0.5).tensor()?.to_vec::<f32>()?, [12.5, 1.0]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn pointwise_reduce<'a>(
        &'a self,
        code: &'a str,
        init: &'a str,
        combine: &'a str,
    ) -> Pointwise<'a> {
        Pointwise {
            source: Source { body: code, fold: Some((init, combine)) },
            ..self.pointwise(code)
        }
    }
}

impl<'a> Pointwise<'a> {
    /// Adds the next input.
    pub fn input(self, input: &'a Tensor) -> Self {
        self.inputs([input])
    }

    /// Adds the next inputs.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        self.inputs.extend(inputs);
        self
    }

    /// Adds the next weight. It has y0's dtype, which is f32 for f16 and bf16.
    pub fn weight(self, value: impl Into<Scalar>) -> Self {
        self.weights([value])
    }

    /// Adds the next weights.
    pub fn weights(mut self, values: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        self.weights.extend(values.into_iter().map(|value| (value.into(), None)));
        self
    }

    /// Adds the next weight, with a dtype of its own.
    pub fn weight_as(mut self, value: impl Into<Scalar>, dtype: DType) -> Self {
        self.weights.push((value.into(), Some(dtype)));
        self
    }

    /// Says what becomes of the next output. A `&Tensor` is overwritten, and can have any dtype.
    /// The factor of [`Out::Accumulate`] is a reduction's beta.
    ///
    /// An output that the program sets and the call leaves out is a new tensor of x0's dtype.
    pub fn output(self, output: impl Into<Out<'a>>) -> Self {
        self.outputs([output])
    }

    /// Says what becomes of the next outputs.
    pub fn outputs(mut self, outputs: impl IntoIterator<Item: Into<Out<'a>>>) -> Self {
        let typed = |out: Out<'a>| (out, out.tensor().map(Tensor::dtype));
        self.outputs.extend(outputs.into_iter().map(Into::into).map(typed));
        self
    }

    /// Makes the next output a new tensor of this dtype.
    pub fn output_as(mut self, dtype: DType) -> Self {
        self.outputs.push((Out::New, Some(dtype)));
        self
    }

    /// The axes that a reduction folds. The default, and an empty list, is all of them.
    pub fn axes(mut self, axes: impl Ints) -> Self {
        self.axes = Some(axes.into_dims());
        self
    }

    /// What a reduction's next result is multiplied by, if it is a float. The default is 1.
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.alphas.push(alpha);
        self
    }

    /// How many outputs the program has with these operands. It runs nothing.
    ///
    /// # Errors
    /// A fault in the text, or too many operands.
    pub fn output_count(&self) -> Result<usize> {
        Ok(self.compile(None).map_err(|error| error.during(self.op()))?.0.outputs().len())
    }

    /// Runs the program, and gives each output: a new tensor, the one that was written to, or
    /// `None` where it was skipped.
    ///
    /// # Errors
    /// [`ErrorKind::Program`](crate::ErrorKind::Program), with a line, a column and a caret, for a
    /// fault in the text. Otherwise as for [`Call::run`](crate::Call::run).
    pub fn run(self) -> Result<Vec<Option<Tensor>>> {
        self.launch(None, |call| call.run()).map_err(|error| error.during(self.op()))
    }

    /// Runs a program, and gives the `N` outputs that it does not skip: `let [y, slope] = ...`.
    ///
    /// # Errors
    /// As for [`run`](Self::run), or it has another number of them. It has then not run.
    pub fn tensors<const N: usize>(self) -> Result<[Tensor; N]> {
        self.exactly(|call| call.run()).map_err(|error| error.during(self.op()))
    }

    /// The same as a part of a call that is being lowered.
    pub(crate) fn lowered<const N: usize>(self, lowering: &Lowering) -> Result<[Tensor; N]> {
        self.exactly(|call| Ok(lowering.call(call.request()?)?.1.into_vec()))
    }

    fn exactly<const N: usize>(
        &self,
        run: impl FnOnce(Call) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<[Tensor; N]> {
        let outputs = self.launch(Some(N), run)?;
        let outputs: SmallVec<[Tensor; N]> = outputs.into_iter().flatten().collect();
        outputs.into_inner().map_err(|all| miscounted(all.len(), N))
    }

    /// Runs a program with one output, and gives that.
    ///
    /// # Errors
    /// As for [`tensors`](Self::tensors).
    pub fn tensor(self) -> Result<Tensor> {
        self.tensors().map(|[only]| only)
    }

    /// Runs the program's backward pass in place of the program, as one fused pass. From `dy`, the
    /// gradient of that output, it gives the gradient of each input that is `wanted`. Those have dy's
    /// shape, and are f32 for f16 and bf16.
    ///
    /// # Errors
    /// As for [`run`](Self::run). It is a reduction, or one of those operands does not hold floats.
    #[doc(hidden)]
    pub fn gradients(
        self,
        output: usize,
        dy: &Tensor,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Tensor>> {
        let derive = || {
            let (forward, _) = self.compile(None)?;
            let wanted = Few::from_iter((0..self.inputs.len()).filter(|&input| wanted(input)));
            ensure!(
                self.source.fold.is_none()
                    && forward.outputs().get(output).is_some_and(|dtype| dtype.is_float())
                    && wanted.iter().all(|&input| self.inputs[input].dtype().is_float()),
                Invalid,
                "only floats have gradients, and not through a reduction"
            );
            ensure!(
                self.inputs.len() < MAX_INPUTS && (1..=MAX_OUTPUTS).contains(&wanted.len()),
                Invalid,
                "it can give 1 to {MAX_OUTPUTS} gradients, and only of fewer than {MAX_INPUTS} inputs"
            );
            let wanted = wanted.iter().map(|input| 1 << input).sum();
            let (compiled, weights) =
                self.compile(Some(Backward { output, dy: dy.dtype(), wanted }))?;
            let call = self.backend.call(Op::Pointwise).program(&compiled);
            let call = call.inputs(self.inputs.iter().copied()).input(dy);
            Ok(self.with_weights(call, &weights)?.run()?.into_iter().flatten().collect())
        };
        derive().map_err(|error: crate::Error| error.during(Op::Pointwise))
    }

    fn with_weights<'c>(&self, mut call: Call<'c>, dtypes: &[DType]) -> Result<Call<'c>> {
        for (n, (&(value, _), &dtype)) in self.weights.iter().zip(dtypes).enumerate() {
            let out_of_range = || {
                error!(
                    DType,
                    "w{n} is {value}, which is no value of {dtype}. Give the weight a dtype."
                )
            };
            call = call
                .input(Input(Arg::Typed(dtype, value.to_bits(dtype).ok_or_else(out_of_range)?)));
        }
        Ok(call)
    }

    fn op(&self) -> Op {
        if self.source.fold.is_some() { Op::PointwiseReduce } else { Op::Pointwise }
    }

    /// The program, and the dtypes of its weights.
    fn compile(&self, backward: Option<Backward>) -> Result<(Compiled, Few<DType>)> {
        for (count, most, what) in [
            (self.inputs.len(), MAX_INPUTS, "inputs"),
            (self.weights.len(), MAX_INPUTS, "weights"),
            (self.outputs.len(), MAX_OUTPUTS, "outputs"),
        ] {
            ensure!(count <= most, Invalid, "it has {count} {what}, and the limit is {most}");
        }
        let given = self.outputs.iter().find_map(|(out, _)| out.tensor());
        let first = self.inputs.first().copied().or(given);
        let default =
            first.ok_or_else(|| error!(Invalid, "it needs an input or a given output"))?.dtype();
        let inputs: Few<DType> = self.inputs.iter().map(|input| input.dtype()).collect();
        let outputs: Few<DType> =
            self.outputs.iter().map(|(_, dtype)| dtype.unwrap_or(default)).collect();
        let y0 = outputs.first().copied().unwrap_or(default);
        let weights: Few<DType> =
            self.weights.iter().map(|(_, dtype)| dtype.unwrap_or(y0).widened()).collect();
        let rank = self.inputs.iter().copied().chain(given).map(Tensor::rank).max().unwrap_or(0);
        let signature = Signature {
            inputs: &inputs,
            weights: &weights,
            outputs: &outputs,
            default,
            rank,
            backward,
        };
        Ok((cache::compiled(self.source, signature)?, weights))
    }

    fn launch(
        &self,
        wanted: Option<usize>,
        run: impl FnOnce(Call) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<Vec<Option<Tensor>>> {
        let (compiled, weight_dtypes) = self.compile(None)?;
        let skipped = self.outputs.iter().filter(|(out, _)| matches!(out, Out::Skip)).count();
        let kept = compiled.outputs().len() - skipped;
        if let Some(wanted) = wanted.filter(|&wanted| wanted != kept) {
            return Err(miscounted(kept, wanted));
        }
        let mut call = self.backend.call(self.op()).program(&compiled);
        call = call
            .inputs(self.inputs.iter().copied())
            .outputs(self.outputs.iter().map(|&(out, _)| out));
        call = self.with_weights(call, &weight_dtypes)?;
        if self.source.fold.is_none() {
            ensure!(
                self.axes.is_none() && self.alphas.is_empty(),
                Invalid,
                "only a reduction takes axes or an alpha"
            );
            return run(call);
        }
        let (alphas, outputs) = (self.alphas.len(), compiled.outputs().len());
        ensure!(alphas <= outputs, Invalid, "it has {alphas} alphas, but only {outputs} outputs");
        for (n, dtype) in compiled.outputs().iter().enumerate() {
            let alpha = self.alphas.get(n).copied().unwrap_or(1.0);
            ensure!(
                alpha == 1.0 || dtype.is_float(),
                DType,
                "y{n} is {dtype}, and only floats take an alpha"
            );
            call = call.input(Input(Arg::Typed(DType::F64, alpha.to_bits())));
        }
        run(call.params(Reduce::new().axes(self.axes.clone().transpose()?.unwrap_or_default())))
    }
}

fn miscounted(found: usize, wanted: usize) -> crate::Error {
    error!(Invalid, "the number of its outputs is {found}, and the call takes {wanted}")
}
