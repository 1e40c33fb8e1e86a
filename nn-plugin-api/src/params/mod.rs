//! The parameters of the operations.
//!
//! Each struct here is plain Rust, with a constructor for its required fields and a method that
//! sets each other one. It crosses the ABI as [`Packed`] words, which C sees as a struct of the
//! same fields.
//!
//! ```
//! use nn_plugin_api::params::Conv2d;
//!
//! let conv = Conv2d::new().stride([2, 2]).padding([1, 1]);
//! assert_eq!((conv.stride, conv.groups), ([2, 2], 1));
//! ```

mod declared;
mod field;
mod packed;

pub use declared::CustomValue;
pub(crate) use declared::read as read_declared;
pub use packed::{FieldDef, Kind, Packed, Parameters, ParamsDef, Value};

use crate::{
    Activation, BlockFormat, DType, Dims, Distribution, Interpolation, PadMode, Reduction, Scalar,
    ScatterReduction,
};
use field::Field;

/// Defines parameter structs: required fields in parentheses, then the others with their defaults.
/// A later minor may only add a field at the end, marked `since N`, whose default is zero.
macro_rules! parameters {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident($($(#[doc = $rdoc:literal])* $required:ident: $rtype:ty,)*) {
            $($(#[doc = $odoc:literal])* $optional:ident: $otype:ty = $default:expr $(; since $since:literal)?,)*
        }
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $rdoc])* pub $required: $rtype,)*
            $($(#[doc = $odoc])* pub $optional: $otype,)*
        }

        impl $name {
            /// Sets the required fields, and gives the others their defaults.
            #[allow(clippy::new_without_default, reason = "only some have no required field")]
            #[inline]
            pub fn new($($required: $rtype),*) -> Self {
                Self { $($required,)* $($optional: $default,)* }
            }

            $(
                $(#[doc = $odoc])*
                #[must_use]
                #[inline]
                pub fn $optional(mut self, $optional: $otype) -> Self {
                    self.$optional = $optional;
                    self
                }
            )*
        }

        impl packed::Sealed for $name {}

        impl Parameters for $name {
            const DEF: &'static ParamsDef = &ParamsDef {
                name: stringify!($name),
                fields: &[
                    $(FieldDef {
                        name: stringify!($required),
                        doc: concat!($($rdoc, "\n"),*),
                        kind: <$rtype>::KIND,
                        required: true,
                        since: 0,
                    },)*
                    $(FieldDef {
                        name: stringify!($optional),
                        doc: concat!($($odoc, "\n"),*),
                        kind: <$otype>::KIND,
                        required: false,
                        since: 0 $(+ $since)?,
                    },)*
                ],
                defaults: packed::Defaults::Made(|| Self::new($(<$rtype>::placeholder()),*).pack()),
            };

            #[inline]
            fn pack(&self) -> Packed {
                let mut packed = Packed::empty(Self::DEF);
                $(packed.push(&self.$required);)*
                $(packed.push(&self.$optional);)*
                packed
            }

            #[inline]
            fn unpack(mut words: &[u64]) -> Option<Self> {
                Some(Self {
                    $($required: field::take(&mut words)?,)*
                    $($optional: field::take(&mut words)?,)*
                })
            }
        }
    )*};
}

parameters! {
    /// The parameters of `full`.
    Full(
        /// The result's shape.
        shape: Dims<i64>,
        /// The value of every element.
        value: Scalar,
    ) {
        /// The result's dtype. The default is f32.
        dtype: DType = DType::F32,
    }

    /// The parameters of `arange`.
    Arange(
        /// The first value.
        start: Scalar,
        /// The bound, which is left out.
        end: Scalar,
    ) {
        /// The distance between values, which is not 0. The default is 1.
        step: Scalar = Scalar::Int(1),
        /// The result's dtype. The default is f32.
        dtype: DType = DType::F32,
    }

    /// The parameters of `random`.
    Random(
        /// The result's shape.
        shape: Dims<i64>,
        /// The generator's key.
        seed: u64,
    ) {
        /// The distribution. The default is uniform.
        distribution: Distribution = Distribution::Uniform,
        /// The lower bound, the mean or the probability. The default is 0.
        p1: f64 = 0.0,
        /// The upper bound or the standard deviation. The default is 1.
        p2: f64 = 1.0,
        /// The number of the first block of four draws.
        offset: u64 = 0,
        /// The result's dtype. The default is f32.
        dtype: DType = DType::F32,
    }

    /// The parameters of `reshape` and `expand`.
    Shape(
        /// The result's shape. In reshape one entry may be -1, for the rest; in expand, -1 keeps
        /// a length.
        shape: Dims<i64>,
    ) {}

    /// The parameters of `permute`.
    Permute(
        /// For each axis of the result, the input's axis.
        axes: Dims<i64>,
    ) {}

    /// The parameters of `slice`. Negative positions count from the end.
    Slice(
        /// The axis.
        axis: i64,
        /// The first position.
        start: i64,
        /// The bound, which is left out.
        end: i64,
    ) {
        /// The distance between positions. The default is 1.
        step: usize = 1,
    }

    /// The parameters of `cast`.
    Cast(
        /// The result's dtype.
        dtype: DType,
    ) {}

    /// The parameters of the operations that take only an axis.
    Axis(
        /// The axis. A kernel that sees `[outer, length, inner]` always gets 1.
        axis: i64,
    ) {}

    /// The parameters of `slice_assign`.
    SliceAssign(
        /// The axis.
        axis: i64,
        /// Where the source's first entry goes.
        start: i64,
    ) {
        /// What the old contents are multiplied by. A whole number for integers, and 0 for dtypes
        /// with no arithmetic.
        scale: f64 = 0.0,
    }

    /// The parameters of `clamp`.
    Clamp() {
        /// The lower bound, if any.
        min: Option<Scalar> = None,
        /// The upper bound, if any.
        max: Option<Scalar> = None,
    }

    /// The parameters of `masked_fill`.
    MaskedFill(
        /// What the masked elements become.
        value: Scalar,
    ) {}

    /// The parameters of `activation_backward`.
    ActivationBackward(
        /// The activation.
        kind: Activation,
    ) {}

    /// The parameters of most reductions.
    Reduce() {
        /// The axes to reduce. A caller's empty list means all of them.
        axes: Dims<i64> = Dims::default(),
        /// Whether the caller's result keeps those axes with length 1. A kernel's always does.
        keepdim: bool = false,
    }

    /// The parameters of `var`.
    Var() {
        /// The axes to reduce. A caller's empty list means all of them.
        axes: Dims<i64> = Dims::default(),
        /// Whether the caller's result keeps those axes with length 1. A kernel's always does.
        keepdim: bool = false,
        /// What is taken off the count: 0 for the biased variance, 1 for the unbiased one.
        correction: f64 = 0.0,
    }

    /// The parameters of `argmax` and `argmin`.
    ArgReduce(
        /// The axis. A kernel always gets 1.
        axis: i64,
    ) {
        /// Whether the caller's result keeps that axis with length 1.
        keepdim: bool = false,
    }

    /// The parameters of `linear`.
    Linear() {
        /// The activation.
        activation: Activation = Activation::Identity,
    }

    /// The parameters of `nll_loss`.
    NllLoss() {
        /// What becomes of the rows' losses. The default is their mean.
        reduction: Reduction = Reduction::Mean,
        /// What each row's loss is multiplied by. The default is 1.
        scale: f64 = 1.0,
        /// The label, if any, of rows that give no loss and are not counted.
        ignore_index: Option<i64> = None,
    }

    /// The parameters of `nll_loss_backward`.
    NllLossBackward(
        /// The number of columns of the gradient.
        classes: usize,
    ) {
        /// What became of the rows' losses. The default is their mean.
        reduction: Reduction = Reduction::Mean,
        /// What each row's loss was multiplied by. The default is 1.
        scale: f64 = 1.0,
        /// The label, if any, of rows that get no gradient and are not counted.
        ignore_index: Option<i64> = None,
    }

    /// The parameters of `cross_entropy`.
    CrossEntropy() {
        /// What becomes of the rows' losses. The default is their mean.
        reduction: Reduction = Reduction::Mean,
        /// The label, if any, of rows that give no loss or gradient and are not counted.
        ignore_index: Option<i64> = None,
    }

    /// The parameters of `mse`.
    Mse() {
        /// What becomes of the rows' losses. The default is their mean.
        reduction: Reduction = Reduction::Mean,
    }

    /// The parameters of `layer_norm`.
    LayerNorm() {
        /// What is added to the variance. The default is 1e-5.
        eps: f64 = 1e-5,
    }

    /// The parameters of `batch_norm`.
    BatchNorm(
        /// Whether to use the batch's statistics, and not the running ones.
        training: bool,
    ) {
        /// The batch's share in the new running statistics. The default is 0.1.
        momentum: f64 = 0.1,
        /// What is added to the variance. The default is 1e-5.
        eps: f64 = 1e-5,
        /// The activation.
        activation: Activation = Activation::Identity,
    }

    /// The parameters of `batch_norm_backward`.
    BatchNormBackward(
        /// Whether mean and rstd were the batch's own, and so depend on x.
        training: bool,
    ) {}

    /// The parameters of `conv2d` and its backward. Pairs are height, then width.
    Conv2d() {
        /// The distance between windows. The default is 1.
        stride: [usize; 2] = [1, 1],
        /// The zeros added on each side.
        padding: [usize; 2] = [0, 0],
        /// The distance between a window's elements. The default is 1.
        dilation: [usize; 2] = [1, 1],
        /// How many separate groups the channels form. The default is 1.
        groups: usize = 1,
        /// The activation. The backward takes only identity.
        activation: Activation = Activation::Identity,
    }

    /// The parameters of the pooling operations. Pairs are height, then width.
    Pool2d(
        /// The window's size.
        kernel: [usize; 2],
        /// The distance between windows.
        stride: [usize; 2],
    ) {
        /// The border added on each side, at most half the window.
        padding: [usize; 2] = [0, 0],
        /// Whether a last window may hang over the edge.
        ceil_mode: bool = false,
        /// Whether an average counts the border, as zeros. The default is true.
        count_include_pad: bool = true,
    }

    /// The parameters of `upsample2d` and its backward.
    Upsample2d(
        /// The new height and width.
        size: [usize; 2],
    ) {
        /// How values are found. The default is nearest.
        mode: Interpolation = Interpolation::Nearest,
        /// For bilinear: whether the centres of the corner pixels coincide, and not the edges.
        align_corners: bool = false,
    }

    /// The parameters of `sgd_update`.
    Sgd(
        /// The learning rate.
        lr: f64,
    ) {
        /// How much of the velocity is kept.
        momentum: f64 = 0.0,
        /// What the gradient is multiplied by. The default is 1.
        scale: f64 = 1.0,
    }

    /// The parameters of `adam_update`.
    Adam(
        /// The learning rate, divided by the first moment's bias correction.
        rate: f64,
    ) {
        /// How much of the first moment is kept. The default is 0.9.
        beta1: f64 = 0.9,
        /// How much of the second moment is kept. The default is 0.999.
        beta2: f64 = 0.999,
        /// What is added to the divisor. The default is 1e-8.
        eps: f64 = 1e-8,
        /// What the gradient is multiplied by. The default is 1.
        scale: f64 = 1.0,
        /// What the parameter is multiplied by: AdamW's weight decay. The default is 1.
        decay: f64 = 1.0,
        /// The inverse of the second moment's bias correction. The default is 1.
        v_scale: f64 = 1.0,
        /// How much of the parameter is added to the gradient: Adam's weight decay.
        l2: f64 = 0.0; since 1,
    }

    /// The parameters of `attention` and its backward.
    Attention() {
        /// Whether a query sees only the keys up to its own position.
        causal: bool = false,
        /// What the scores are multiplied by. The default is 1 / sqrt(width); a kernel always
        /// gets a value.
        scale: Option<f64> = None,
    }

    /// The parameters of `scatter`.
    Scatter(
        /// The axis that the indices run along.
        axis: i64,
    ) {
        /// How an element meets the one in its place. The default replaces that.
        reduce: ScatterReduction = ScatterReduction::None,
    }

    /// The parameters of `sort`.
    Sort(
        /// The axis. A kernel always gets 1.
        axis: i64,
    ) {
        /// Whether the largest comes first.
        descending: bool = false,
    }

    /// The parameters of `topk`.
    Topk(
        /// How many elements to take, at most the axis's length.
        k: usize,
        /// The axis. A kernel always gets 1.
        axis: i64,
    ) {
        /// Whether to take the largest, and not the smallest. The default is true.
        largest: bool = true,
    }

    /// The parameters of `flip`.
    Flip(
        /// The axes to reverse.
        axes: Dims<i64>,
    ) {}

    /// The parameters of `pad`. A negative count cuts that many elements off, at most all.
    Pad(
        /// The axis.
        axis: i64,
        /// How many elements to add at its start.
        before: i64,
        /// How many elements to add at its end.
        after: i64,
    ) {
        /// What they are. The default is a constant.
        mode: PadMode = PadMode::Constant,
        /// The constant. The default is 0.
        value: Scalar = Scalar::Int(0),
    }

    /// The parameters of `rms_norm`.
    RmsNorm(
        /// What is added to the mean of the squares.
        eps: f64,
    ) {}

    /// The parameters of `group_norm`.
    GroupNorm(
        /// How many groups the channels form.
        groups: usize,
    ) {
        /// What is added to the variance. The default is 1e-5.
        eps: f64 = 1e-5,
    }

    /// The parameters of `group_norm_backward`.
    GroupNormBackward(
        /// How many groups the channels form.
        groups: usize,
    ) {}

    /// The parameters of `rope`.
    Rope() {
        /// Whether pair i is the elements 2i and 2i + 1, and not i and i + width / 2.
        interleaved: bool = false,
    }

    /// The parameters of `adaptive_avg_pool2d` and its backward.
    AdaptivePool2d(
        /// The result's height and width.
        size: [usize; 2],
    ) {}

    /// The parameters of `quantize`.
    Quantize(
        /// The result's format: q8_0 or q4_0.
        format: BlockFormat,
    ) {}

    /// The parameters of `dequantize` and `quantized_gather_rows`.
    Dequantize(
        /// The weight's format.
        format: BlockFormat,
    ) {
        /// The result's dtype. The default is f32.
        dtype: DType = DType::F32,
    }

    /// The parameters of `quantized_linear`.
    QuantizedLinear(
        /// The weight's format.
        format: BlockFormat,
    ) {
        /// The activation.
        activation: Activation = Activation::Identity,
    }
}
