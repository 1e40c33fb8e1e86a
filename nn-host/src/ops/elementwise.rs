//! Functions of one element from each operand.

use super::broadcast;
use crate::call::{Arg, Rule, Step};
use crate::layouts::{dense_like, packed};
use crate::params::{Clamp, MaskedFill, Packed};
use crate::{DType, Dims, Input, Op, Result, Scalar, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::operands;

/// Broadcasts all tensors and scalars among the inputs together with `shape`, and gives a layout
/// for the result, in the stride order of the first input that fills it.
#[inline]
pub(super) fn domain(rule: &mut Rule, mut shape: Dims) -> Result<Layout> {
    let inputs = rule.request.inputs;
    let tensors = || inputs.iter().filter_map(Input::tensor);
    for tensor in tensors() {
        if *tensor.layout().shape() != shape {
            shape = broadcast(&shape, tensor.layout().shape())?;
        }
    }
    for (index, input) in inputs.iter().enumerate() {
        match input.0 {
            Arg::Tensor(tensor) if *tensor.layout().shape() == shape => {}
            Arg::Tensor(_) | Arg::Scalar(_) => rule.step(index, Step::Broadcast(shape)),
            Arg::Absent | Arg::Typed(..) => {}
        }
    }
    let fills = |t: &&Tensor| {
        *t.layout().shape() == shape
            && t.layout().axes().all(|(len, stride)| len == 1 || stride > 0)
    };
    tensors().find(fills).map_or_else(|| packed(&shape), |like| dense_like(&shape, like.layout()))
}

#[inline(always)]
fn finish(rule: &mut Rule, dtype: DType) -> Result<()> {
    let inputs = rule.request.inputs;
    if let [Input(Arg::Tensor(first)), others @ ..] = inputs
        && others.iter().all(|other| {
            other.tensor().is_some_and(|t| t.layout().shape() == first.layout().shape())
        })
        && rule.try_output_as(dtype, first, None)
    {
        return Ok(());
    }
    finish_broadcast(rule, dtype)
}

#[inline(never)]
fn finish_broadcast(rule: &mut Rule, dtype: DType) -> Result<()> {
    let first = rule.request.tensor(0).map(|tensor| *tensor.layout().shape());
    let layout = domain(rule, first.unwrap_or_default())?;
    rule.output(dtype, layout, None);
    Ok(())
}

/// The rule of the unary and binary operations.
#[inline]
pub(super) fn function(rule: &mut Rule) -> Result<()> {
    use operands::add::{A, B};
    let dtype = rule.dtype();
    rule.expect_dtype(A, dtype)?;
    rule.expect_dtype(B, dtype)?;
    finish(rule, if rule.request.op.is_predicate() { DType::Bool } else { dtype })
}

pub(super) fn clamp(rule: &mut Rule) -> Result<()> {
    let Clamp { min, max, .. } = rule.params()?;
    let (least, most) = match rule.dtype().integer_range() {
        Some((least, most)) => (Scalar::Int(least as i64), Scalar::Int(most as i64)),
        None => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
    };
    let (min, max) = (rule.number(min.unwrap_or(least))?, rule.number(max.unwrap_or(most))?);
    rule.set_params(Clamp::new().min(Some(min)).max(Some(max)));
    finish(rule, rule.dtype())
}

pub(super) fn select(rule: &mut Rule) -> Result<()> {
    use operands::r#where::{A, B, CONDITION};
    rule.expect_condition(CONDITION)?;
    rule.expect_dtype(A, rule.dtype())?;
    rule.expect_dtype(B, rule.dtype())?;
    finish(rule, rule.dtype())
}

pub(super) fn masked_fill(rule: &mut Rule) -> Result<()> {
    use operands::masked_fill::MASK;
    rule.expect_condition(MASK)?;
    let value = rule.number(rule.params::<MaskedFill>()?.value)?;
    rule.set_params(MaskedFill::new(value));
    finish(rule, rule.dtype())
}

macro_rules! unary {
    ($($(#[doc = $doc:literal])* $op:ident $name:ident $($in_place:ident)?;)*) => {
        /// Functions of one element.
        impl Tensor {$(
            $(#[doc = $doc])*
            #[inline]
            pub fn $name(&self) -> Result<Tensor> {
                self.apply(Op::$op, &[self.into()])
            }

            $(
                #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") in place.")]
                pub fn $in_place(&self) -> Result<()> {
                    self.assign(Op::$op, &[self.into()], None)
                }
            )?
        )*}
    };
}

unary! {
    /// `-x`.
    Neg neg neg_;
    /// The magnitude.
    Abs abs abs_;
    /// -1, 0 or 1. NaN gives 0.
    Sign sign sign_;
    /// The square root.
    Sqrt sqrt sqrt_;
    /// `1 / sqrt(x)`.
    Rsqrt rsqrt rsqrt_;
    /// e to the power x.
    Exp exp exp_;
    /// The natural logarithm.
    Log log log_;
    /// `log(1 + x)`, accurate near 0.
    Log1p log1p log1p_;
    /// The sine.
    Sin sin sin_;
    /// The cosine.
    Cos cos cos_;
    /// The arc tangent.
    Atan atan atan_;
    /// The hyperbolic tangent.
    Tanh tanh tanh_;
    /// `1 / (1 + exp(-x))`.
    Sigmoid sigmoid sigmoid_;
    /// The error function.
    Erf erf erf_;
    /// Rounds down.
    Floor floor floor_;
    /// Rounds up.
    Ceil ceil ceil_;
    /// Rounds to the nearest integer, and halves to the even one.
    Round round round_;
    /// Where it is NaN, as bool.
    Isnan isnan;
    /// `max(x, 0)`. NaN stays NaN.
    Relu relu relu_;
    /// x kept within 0 and 6.
    Relu6 relu6 relu6_;
    /// `x * sigmoid(x)`, also called swish.
    Silu silu silu_;
    /// The exact GELU.
    Gelu gelu gelu_;
    /// The tanh approximation of GELU.
    GeluTanh gelu_tanh gelu_tanh_;
    /// `x * relu6(x + 3) / 6`.
    Hardswish hardswish hardswish_;
    /// `relu6(x + 3) / 6`.
    Hardsigmoid hardsigmoid hardsigmoid_;
}

macro_rules! binary {
    ($($(#[doc = $doc:literal])* $op:ident $name:ident $($in_place:ident $($reversed:ident)?)?;)*) => {
        /// Functions of two elements. `other` is a tensor that broadcasts with this one, or a number.
        impl Tensor {$(
            $(#[doc = $doc])*
            #[inline]
            pub fn $name<'a>(&self, other: impl Into<Input<'a>>) -> Result<Tensor> {
                self.apply(Op::$op, &[self.into(), other.into()])
            }

            $(
                #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") in place.")]
                pub fn $in_place<'a>(&self, other: impl Into<Input<'a>>) -> Result<()> {
                    self.assign(Op::$op, &[self.into(), other.into()], None)
                }

                $(
                    #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with `other` on the left.")]
                    pub fn $reversed<'a>(&self, other: impl Into<Input<'a>>) -> Result<Tensor> {
                        self.apply(Op::$op, &[other.into(), self.into()])
                    }
                )?
            )?
        )*}
    };
}

binary! {
    /// The sum. Integers wrap.
    Add add add_;
    /// The difference.
    Sub sub sub_ rsub;
    /// The product.
    Mul mul mul_;
    /// The quotient. Integers truncate, and give 0 for a division by zero.
    Div div div_ rdiv;
    /// This to the power `other`.
    Pow pow pow_ rpow;
    /// The smaller one, or NaN if either is.
    Minimum minimum minimum_;
    /// The larger one, or NaN if either is.
    Maximum maximum maximum_;
    /// Where they are equal, as bool.
    Eq eq;
    /// Where they differ, as bool.
    Ne ne;
    /// Where this is less, as bool.
    Lt lt;
    /// Where this is less or equal, as bool.
    Le le;
    /// Where this is greater, as bool.
    Gt gt;
    /// Where this is greater or equal, as bool.
    Ge ge;
}

fn bounds(min: impl Into<Scalar>, max: impl Into<Scalar>) -> Packed {
    Clamp::new().min(Some(min.into())).max(Some(max.into())).into()
}

/// Choices between elements.
impl Tensor {
    /// Each element kept within two bounds. NaN stays NaN.
    pub fn clamp(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<Tensor> {
        self.apply_with(Op::Clamp, &[self.into()], bounds(min, max))
    }

    /// [`clamp`](Self::clamp) in place.
    pub fn clamp_(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<()> {
        self.assign(Op::Clamp, &[self.into()], Some(&bounds(min, max)))
    }

    /// The operation `where`: `a` where this bool tensor is true, and otherwise `b`. One of them
    /// may be a number.
    #[doc(alias = "where")]
    pub fn where_cond<'a>(
        &self,
        a: impl Into<Input<'a>>,
        b: impl Into<Input<'a>>,
    ) -> Result<Tensor> {
        self.apply(Op::Where, &[self.into(), a.into(), b.into()])
    }

    /// This tensor with `value` wherever the bool mask is true.
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
        self.apply_with(Op::MaskedFill, &[self.into(), mask.into()], MaskedFill::new(value.into()))
    }

    /// [`masked_fill`](Self::masked_fill) in place.
    pub fn masked_fill_(&self, mask: &Tensor, value: impl Into<Scalar>) -> Result<()> {
        self.assign(
            Op::MaskedFill,
            &[self.into(), mask.into()],
            Some(&MaskedFill::new(value.into()).into()),
        )
    }
}
