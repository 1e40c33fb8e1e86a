//! What an operation's rule works out from a request: its outputs, and what the kernel will see.

use super::{Arg, Batch, Request, push_with, remedy};
use crate::context::Context;
use crate::error::{ensure, error};
use crate::params::{Packed, Parameters};
use crate::{DType, Dims, Result, Scalar, Tensor};
use nn_plugin_api::Layout;
use smallvec::SmallVec;

/// How a caller's operand becomes the kernel's.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Broadcast(Dims),
    Reshape(Dims),
    /// The kernel finds it absent.
    Dropped,
}

/// An output that can be computed.
pub(super) struct Spec {
    pub dtype: DType,
    /// The caller's shape, with the strides that a new tensor gets.
    pub layout: Layout,
    /// The kernel's shape, where it differs.
    pub kernel: Option<Dims>,
}

pub(super) struct Plan {
    /// The dtype that picks the row.
    pub dtype: DType,
    /// The steps for the inputs that need any, in order.
    pub forms: SmallVec<[(usize, Form); 4]>,
    pub outputs: SmallVec<[Option<Spec>; 3]>,
    /// The kernel's parameters, where they differ from the caller's.
    pub params: Option<Packed>,
    /// Whether an operand is f16 or bf16 where a row of that dtype expects f32.
    pub must_widen: bool,
    /// Whether an f16 or bf16 weight stands beside f32 activations.
    pub half_weights: bool,
    /// Whether this call only reads the operands that its operation can update in place.
    pub frozen: bool,
    pub batch: Option<Batch>,
}

impl Plan {
    #[inline]
    pub fn empty() -> Self {
        let (forms, outputs) = (SmallVec::new(), SmallVec::new());
        Self {
            dtype: DType::F32,
            forms,
            outputs,
            params: None,
            must_widen: false,
            half_weights: false,
            frozen: false,
            batch: None,
        }
    }

    /// Validates a request, and fills in the plan.
    #[inline]
    pub fn make(&mut self, context: &Context, request: &Request) -> Result<()> {
        let key = request.check_slots()?;
        let mut rule = Rule { context, request, plan: self };
        if let Some(dtype) = key {
            rule.set_dtype(dtype)?;
        }
        crate::ops::apply(&mut rule)?;
        let (given, most) = (request.outputs.len(), self.outputs.len());
        ensure!(given <= most, Invalid, "it has {most} outputs, not {given}");
        Ok(())
    }

    #[inline]
    pub fn forms(&self, input: usize) -> impl Iterator<Item = &Form> {
        self.forms.iter().filter(move |(index, _)| *index == input).map(|(_, form)| form)
    }
}

/// The row-major layout of a shape.
#[inline]
pub(crate) fn packed(shape: &[usize]) -> Result<Layout> {
    Layout::contiguous(shape).ok_or_else(|| too_large(shape))
}

/// Whether a layout has the very strides that [`packed`] gives its shape.
#[inline]
fn has_packed_strides(layout: &Layout) -> bool {
    let mut step = 1;
    layout.axes().rev().all(|(len, stride)| {
        let expected = step;
        step *= len.max(1);
        stride == expected
    })
}

#[cold]
fn too_large(shape: &[usize]) -> crate::Error {
    match shape.len() > crate::MAX_RANK {
        true => error!(Shape, "the shape {shape:?} has more than {} axes", crate::MAX_RANK),
        false => error!(Shape, "the shape {shape:?} has too many elements: its size overflows"),
    }
}

/// A gapless layout of `shape` in the stride order of `like`, which has the same rank.
#[inline]
pub(crate) fn dense_like(shape: &[usize], like: &Tensor) -> Result<Layout> {
    match like.layout().is_contiguous() {
        true => packed(shape),
        false => {
            Layout::ordered(shape, &like.layout().stride_order()).ok_or_else(|| too_large(shape))
        }
    }
}

/// What a rule works with. The slots are checked, and so is the dtype where an input gives it.
pub(crate) struct Rule<'a> {
    pub context: &'a Context,
    pub request: &'a Request<'a>,
    plan: &'a mut Plan,
}

impl<'a> Rule<'a> {
    /// The dtype that picks the row.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.plan.dtype
    }

    #[inline]
    pub fn set_dtype(&mut self, dtype: DType) -> Result<()> {
        let allowed = self.request.op.def().dtypes;
        let names = || allowed.iter().map(DType::name).collect::<Vec<_>>().join(", ");
        ensure!(allowed.contains(dtype), DType, "it takes {}, not {dtype}", names());
        self.plan.dtype = dtype;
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
        self.plan.params = Some(params.pack());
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
            self.plan.must_widen = true;
        } else {
            self.expect_dtype(input, dtype.widened())?;
        }
        self.expect_shape(input, shape)
    }

    /// Checks a weight, which may be f16 or bf16 beside f32.
    pub fn expect_weight(&mut self, input: usize) -> Result<()> {
        self.plan.half_weights =
            self.dtype() == DType::F32 && self.tensor(input)?.dtype().is_half();
        if self.plan.half_weights { Ok(()) } else { self.expect_dtype(input, self.dtype()) }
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
    pub fn form(&mut self, input: usize, form: Form) {
        push_with(&mut self.plan.forms, || (input, form));
    }

    /// Lets the kernel see these inputs under another shape.
    pub fn reshape(&mut self, inputs: impl IntoIterator<Item = usize>, shape: Dims) {
        for input in inputs {
            if self.request.tensor(input).is_some_and(|tensor| *tensor.layout().shape() != shape) {
                self.form(input, Form::Reshape(shape));
            }
        }
    }

    /// Adds the next output, which the kernel sees with the shape `kernel`, if that is given.
    #[inline]
    pub fn output(&mut self, dtype: DType, layout: Layout, kernel: Option<Dims>) {
        push_with(&mut self.plan.outputs, || Some(Spec { dtype, layout, kernel }));
    }

    /// Adds the next output, of the row's dtype and in the shape and stride order of a tensor.
    pub fn output_like(&mut self, like: &Tensor, kernel: Option<Dims>) -> Result<()> {
        self.output_as(self.dtype(), like, kernel)
    }

    /// The same in any dtype.
    pub fn output_as(&mut self, dtype: DType, like: &Tensor, kernel: Option<Dims>) -> Result<()> {
        if !self.try_output_as(dtype, like, kernel) {
            self.output(dtype, dense_like(like.shape(), like)?, kernel);
        }
        Ok(())
    }

    /// The same only if the tensor is row-major, so that its layout serves as it is.
    #[inline(always)]
    pub fn try_output_as(&mut self, dtype: DType, like: &Tensor, kernel: Option<Dims>) -> bool {
        let serves = has_packed_strides(like.layout());
        if serves {
            let spec = || Some(Spec { dtype, layout: like.layout().at_origin(), kernel });
            push_with(&mut self.plan.outputs, spec);
        }
        serves
    }

    /// Adds the next output, row-major and of the row's dtype.
    pub fn output_packed(&mut self, shape: &[usize], kernel: Option<Dims>) -> Result<()> {
        self.output(self.dtype(), packed(shape)?, kernel);
        Ok(())
    }

    /// Adds the next output as an input that is updated in place, if that is there.
    pub fn output_updated(&mut self, input: usize) {
        let spec = |t: &Tensor| Spec { dtype: t.dtype(), layout: *t.layout(), kernel: None };
        self.plan.outputs.push(self.request.tensor(input).map(spec));
    }

    /// States that this call can be run in pieces.
    pub fn set_batch(&mut self, batch: Batch) {
        self.plan.batch = Some(batch);
    }

    /// States that this call only reads the inputs that its operation can update in place.
    pub fn freeze(&mut self) {
        self.plan.frozen = true;
    }

    /// Adds the next output as one that cannot be computed without what `needs` names.
    pub fn no_output(&mut self, needs: &str) -> Result<()> {
        let index = self.plan.outputs.len();
        let asked = !matches!(self.request.outputs.get(index), None | Some(super::Out::Skip));
        ensure!(!asked, Invalid, "{} needs {needs}", self.request.output_name(index));
        self.plan.outputs.push(None);
        Ok(())
    }
}
