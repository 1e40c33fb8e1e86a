//! What an operation's rule uses to check a request, and to state its outputs and what its kernel
//! will see.

use super::check::{Checked, OutputSpec};
use super::{Arg, Batch, Detour, Request, Step, push_with, remedy};
use crate::error::{ensure, error};
use crate::layouts::{dense_like, has_packed_strides, packed};
use crate::params::Parameters;
use crate::{DType, Dims, Result, Scalar, Tensor};
use nn_plugin_api::{DTypes, Layout};

/// A request under check. Its slots are checked, and so is the dtype where an input gives it.
pub(crate) struct Rule<'a> {
    pub request: &'a Request<'a>,
    /// The stride order of a new image where the inputs suggest none.
    pub image_order: &'a [usize; 4],
    checked: &'a mut Checked,
}

impl<'a> Rule<'a> {
    #[inline(always)]
    pub(super) fn new(
        request: &'a Request<'a>,
        image_order: &'a [usize; 4],
        checked: &'a mut Checked,
    ) -> Self {
        Self { request, image_order, checked }
    }

    /// The dtype that picks the row.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.checked.dtype
    }

    #[inline]
    pub fn set_dtype(&mut self, dtype: DType) -> Result<()> {
        self.set_dtype_among(dtype, self.request.op.def().dtypes)
    }

    #[inline(always)]
    pub fn set_dtype_among(&mut self, dtype: DType, allowed: DTypes) -> Result<()> {
        let names = || allowed.iter().map(DType::name).collect::<Vec<_>>().join(", ");
        ensure!(allowed.contains(dtype), DType, "it takes {}, not {dtype}", names());
        self.checked.dtype = dtype;
        Ok(())
    }

    pub fn params<P: Parameters>(&self) -> Result<P> {
        let packed =
            self.request.params.ok_or_else(|| error!(Invalid, "its parameters are missing"))?;
        packed
            .get()
            .ok_or_else(|| error!(Invalid, "{packed:?} are not valid {} parameters", P::DEF.name))
    }

    /// Gives the kernel other parameters than the caller's.
    pub fn set_params(&mut self, params: impl Parameters) {
        self.checked.params = Some(params.pack());
    }

    #[inline]
    pub fn tensor(&self, input: usize) -> Result<&'a Tensor> {
        self.request
            .tensor(input)
            .ok_or_else(|| error!(Invalid, "{} is missing", self.request.input_name(input)))
    }

    /// The lengths of an input that must have rank `N`, whose axes are called `axes`.
    pub fn dims<const N: usize>(&self, input: usize, axes: &str) -> Result<[usize; N]> {
        let shape = self.tensor(input)?.shape();
        let wrong =
            |_| error!(Shape, "{} must be {axes}, not {shape:?}", self.request.input_name(input));
        shape.try_into().map_err(wrong)
    }

    /// Checks an input's dtype, if it is there.
    #[inline(always)]
    pub fn expect_dtype(&self, input: usize, dtype: DType) -> Result<()> {
        match self.request.inputs.get(input).map(|input| input.0) {
            Some(Arg::Tensor(tensor)) => ensure!(
                tensor.dtype() == dtype,
                DType,
                "{} must be {dtype}, not {}. {}",
                self.request.input_name(input),
                tensor.dtype(),
                remedy::for_mismatch(
                    dtype,
                    tensor.dtype(),
                    self.request.written().map(Tensor::dtype)
                )
            ),
            Some(Arg::Scalar(value)) => drop(self.number(value)?),
            _ => {}
        }
        Ok(())
    }

    /// Checks an input that chooses between elements.
    pub fn expect_condition(&self, input: usize) -> Result<()> {
        let dtype = self.tensor(input)?.dtype();
        ensure!(
            dtype == DType::Bool,
            DType,
            "{} must be bool, not {dtype}. Make it with a comparison, such as eq(0) or ne(0), that \
             holds for the elements that you mean.",
            self.request.input_name(input)
        );
        Ok(())
    }

    /// Checks an input's shape, if it is there.
    pub fn expect_shape(&self, input: usize, shape: &[usize]) -> Result<()> {
        let Some(found) = self.request.tensor(input).map(Tensor::shape) else { return Ok(()) };
        ensure!(
            found == shape,
            Shape,
            "{} must be {shape:?}, not {found:?}",
            self.request.input_name(input)
        );
        Ok(())
    }

    /// Checks that an input, if it is there, has this shape and the row's dtype.
    pub fn expect(&self, input: usize, shape: &[usize]) -> Result<()> {
        self.expect_dtype(input, self.dtype())?;
        self.expect_shape(input, shape)
    }

    /// The same for a statistic, which is f32 beside f16 and bf16 but may also be of their dtype.
    pub fn expect_statistic(&mut self, input: usize, shape: &[usize]) -> Result<()> {
        let dtype = self.dtype();
        if dtype.is_half() && self.request.tensor(input).is_some_and(|t| t.dtype() == dtype) {
            self.checked.must_widen = true;
        } else {
            self.expect_dtype(input, dtype.widened())?;
        }
        self.expect_shape(input, shape)
    }

    /// Checks a weight, which may be f16 or bf16 beside f32.
    pub fn expect_weight(&mut self, input: usize) -> Result<()> {
        let dtype = self.tensor(input)?.dtype();
        if self.dtype() == DType::F32 && dtype.is_half() {
            self.checked.half_weights = Some(dtype);
            return Ok(());
        }
        self.expect_dtype(input, self.dtype())
    }

    /// Checks indices or labels into `bound` things.
    pub fn indices(&self, input: usize, bound: usize) -> Result<&'a Tensor> {
        let (indices, name) = (self.tensor(input)?, || self.request.input_name(input));
        let dtype = indices.dtype();
        ensure!(
            matches!(dtype, DType::I32 | DType::I64),
            DType,
            "{} must be i32 or i64, not {dtype}",
            name()
        );
        ensure!(
            bound > 0 || indices.is_empty(),
            Invalid,
            "all {} are out of range: there are 0 choices",
            name()
        );
        Ok(indices)
    }

    /// A number as the row's dtype holds it, with f32 for f16 and bf16.
    #[inline]
    pub fn number(&self, value: Scalar) -> Result<Scalar> {
        let dtype = self.dtype().widened();
        let bits = value
            .to_bits(dtype)
            .ok_or_else(|| error!(DType, "the scalar {value} is no value of {dtype}"))?;
        Ok(Scalar::from_bits(dtype, bits))
    }

    /// Adds a step on the way from an input to the kernel.
    #[inline]
    pub fn step(&mut self, input: usize, step: Step) {
        push_with(&mut self.checked.steps, || (input, step));
    }

    /// Lets the kernel see these inputs under another shape.
    pub fn reshape(&mut self, inputs: impl IntoIterator<Item = usize>, shape: Dims) {
        for input in inputs {
            if self.request.tensor(input).is_some_and(|tensor| *tensor.layout().shape() != shape) {
                self.step(input, Step::Reshape(shape));
            }
        }
    }

    /// Adds the next output, which the kernel sees with `kernel_shape`, if that is given.
    #[inline]
    pub fn output(&mut self, dtype: DType, layout: Layout, kernel_shape: Option<Dims>) {
        push_with(&mut self.checked.outputs, || Some(OutputSpec { dtype, layout, kernel_shape }));
    }

    /// Adds the next output, of the row's dtype and in the shape and stride order of a tensor.
    pub fn output_like(&mut self, like: &Tensor, kernel_shape: Option<Dims>) -> Result<()> {
        self.output_as(self.dtype(), like, kernel_shape)
    }

    /// The same in any dtype.
    pub fn output_as(
        &mut self,
        dtype: DType,
        like: &Tensor,
        kernel_shape: Option<Dims>,
    ) -> Result<()> {
        if !self.try_output_as(dtype, like, kernel_shape) {
            self.output(dtype, dense_like(like.shape(), like.layout())?, kernel_shape);
        }
        Ok(())
    }

    /// The same only if the tensor is row-major, so that its layout serves as it is.
    #[inline(always)]
    pub fn try_output_as(
        &mut self,
        dtype: DType,
        like: &Tensor,
        kernel_shape: Option<Dims>,
    ) -> bool {
        let serves = has_packed_strides(like.layout());
        if serves {
            let spec =
                || Some(OutputSpec { dtype, layout: like.layout().at_origin(), kernel_shape });
            push_with(&mut self.checked.outputs, spec);
        }
        serves
    }

    /// Adds the next output, row-major and of the row's dtype.
    pub fn output_packed(&mut self, shape: &[usize], kernel_shape: Option<Dims>) -> Result<()> {
        self.output(self.dtype(), packed(shape)?, kernel_shape);
        Ok(())
    }

    /// Adds the next output as an input that is updated in place, if that is there.
    pub fn output_updated(&mut self, input: usize, kernel_shape: Option<Dims>) {
        let spec = |t: &Tensor| OutputSpec { dtype: t.dtype(), layout: *t.layout(), kernel_shape };
        self.checked.outputs.push(self.request.tensor(input).map(spec));
    }

    /// States that this call can be run in pieces.
    pub fn set_batch(&mut self, batch: Batch) {
        self.checked.batch = Some(batch);
    }

    /// States that this call only reads the inputs that its operation can update in place.
    pub fn update_nothing(&mut self) {
        self.checked.updates_nothing = true;
    }

    /// States that a row which is not strided sees all but the last two axes as one.
    pub fn merge_batch_unless_strided(&mut self) {
        self.checked.merges_batch = true;
    }

    /// States that this call is a special case, which `detour` lowers.
    pub fn set_detour(&mut self, detour: Detour) {
        self.checked.detour = Some(detour);
    }

    /// Adds the next output as one that cannot be computed without what `needs` names.
    pub fn no_output(&mut self, needs: &str) -> Result<()> {
        let index = self.checked.outputs.len();
        let asked = !matches!(self.request.outputs.get(index), None | Some(super::Out::Skip));
        ensure!(!asked, Invalid, "{} needs {needs}", self.request.output_name(index));
        self.checked.outputs.push(None);
        Ok(())
    }
}
