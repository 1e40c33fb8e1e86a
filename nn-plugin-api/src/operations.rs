//! The one table that defines the operations.
//!
//! Names, numbers, header constants, manifests, by-name calls and the support table all derive
//! from it. Each comment gives the shapes that a kernel sees, after the host has flattened and
//! broadcast the caller's tensors.

use crate::DTypes;
use crate::choices::choices;
use crate::definition::{Key, OpDef, Slot, def, many, on_request, optional, or_scalar, slot};
use crate::params as p;

const ANY: DTypes = DTypes::ANY;
const FLOATS: DTypes = DTypes::FLOATS;
const NUMBERS: DTypes = DTypes::NUMBERS;
const ORDERED: DTypes = DTypes::ORDERED;

const X: &[Slot] = &[slot("x")];
const Y: &[Slot] = &[slot("y")];
const DX: &[Slot] = &[slot("dx")];
const A_B: &[Slot] = &[or_scalar("a"), or_scalar("b")];
const Y_DY: &[Slot] = &[slot("y"), slot("dy")];
const SHAPE_DY: &[Slot] = &[optional("x"), slot("dy")];
const LAYER: &[Slot] = &[slot("x"), slot("w"), optional("b"), optional("residual")];
const LAYER_DY: &[Slot] = &[optional("x"), optional("w"), slot("dy")];
const LAYER_GRADIENTS: &[Slot] = &[optional("dx"), optional("dw"), optional("db")];
const NORM_DY: &[Slot] = &[slot("x"), slot("dy"), slot("mean"), slot("rstd"), optional("gamma")];
const NORM_GRADIENTS: &[Slot] = &[slot("dx"), optional("dgamma"), optional("dbeta")];

macro_rules! operations {
    ($($(#[doc = $doc:literal])* $variant:ident = $code:literal $text:literal
       $(since $since:literal)? => $def:expr;)*) => {
        choices! {
            /// An operation.
            Op { $($(#[doc = $doc])* $variant = $code $text $(since $since)?,)* }
        }

        impl Op {
            /// Its operands, parameters and dtypes.
            #[inline]
            pub const fn def(self) -> &'static OpDef {
                // One load, where a `match` would be a jump: the host asks several times a call.
                const SLOTS: usize = Op::ALL[Op::ALL.len() - 1].code() as usize + 1;
                static DEFS: [OpDef; SLOTS] = {
                    let mut defs = [def(ANY, &[], &[]); SLOTS];
                    $(defs[$code] = { const DEF: OpDef = $def; DEF };)*
                    defs
                };
                &DEFS[self.code() as usize]
            }
        }
    };
}

operations! {
    /// Every element is `value`.
    Full = 1 "full" => def(ANY, &[], Y).with::<p::Full>().key(Key::Output);
    /// `y[i] = start + i * step`, with y of rank 1.
    Arange = 2 "arange" => def(NUMBERS, &[], Y).with::<p::Arange>().key(Key::Output);
    /// Philox4x32-10, keyed by the low and high word of `seed`. Element i, in row-major order,
    /// takes word i % 4 of the block whose counter is (low, high, 0, 0) of `offset + i / 4`.
    /// Its draw is `u = (word >> 8) / 2^24`.
    Random = 3 "random" => def(FLOATS, &[], Y).with::<p::Random>().key(Key::Output);

    /// The same elements under another shape.
    Reshape = 4 "reshape" => def(ANY, X, Y).with::<p::Shape>().key(Key::View);
    /// The same elements with the axes in another order.
    Permute = 5 "permute" => def(ANY, X, Y).with::<p::Permute>().key(Key::View);
    /// The same elements, repeated along new axes and those of length 1.
    Expand = 6 "expand" => def(ANY, X, Y).with::<p::Shape>().key(Key::View);
    /// A range along one axis.
    Slice = 7 "slice" => def(ANY, X, Y).with::<p::Slice>().key(Key::View);

    /// `y = x`, bit for bit. In this and every elementwise operation, all operands have one shape.
    Copy = 8 "copy" => def(ANY, X, Y);
    /// x in y's dtype. Floats round to nearest even. A float becomes an integer by truncating and
    /// saturating, with 0 for NaN. Integers wrap. Anything but zero is true.
    Cast = 9 "cast" => def(ANY, X, Y).with::<p::Cast>();
    /// The inputs, one after another along `axis`.
    Cat = 10 "cat" => def(ANY, &[many("x")], Y).with::<p::Axis>();
    /// The part of target from `start` along `axis` becomes `scale * part + source`. With scale 0
    /// the part is not read.
    SliceAssign = 11 "slice_assign" =>
        def(ANY, &[slot("target"), slot("source")], &[slot("target").updating(0)])
            .with::<p::SliceAssign>();

    /// `-x`. Integers wrap, here and below.
    Neg = 12 "neg" => def(NUMBERS, X, Y);
    /// The magnitude of x.
    Abs = 13 "abs" => def(NUMBERS, X, Y);
    /// -1, 0 or 1. NaN gives 0.
    Sign = 14 "sign" => def(NUMBERS, X, Y);
    /// The square root.
    Sqrt = 15 "sqrt" => def(FLOATS, X, Y);
    /// `1 / sqrt(x)`.
    Rsqrt = 16 "rsqrt" => def(FLOATS, X, Y);
    /// e to the power x.
    Exp = 17 "exp" => def(FLOATS, X, Y);
    /// The natural logarithm.
    Log = 18 "log" => def(FLOATS, X, Y);
    /// `log(1 + x)`, accurate near 0.
    Log1p = 19 "log1p" => def(FLOATS, X, Y);
    /// The sine.
    Sin = 20 "sin" => def(FLOATS, X, Y);
    /// The cosine.
    Cos = 21 "cos" => def(FLOATS, X, Y);
    /// The arc tangent.
    Atan = 22 "atan" => def(FLOATS, X, Y);
    /// The hyperbolic tangent.
    Tanh = 23 "tanh" => def(FLOATS, X, Y);
    /// `1 / (1 + exp(-x))`.
    Sigmoid = 24 "sigmoid" => def(FLOATS, X, Y);
    /// The error function.
    Erf = 25 "erf" => def(FLOATS, X, Y);
    /// Rounds down.
    Floor = 26 "floor" => def(NUMBERS, X, Y);
    /// Rounds up.
    Ceil = 27 "ceil" => def(NUMBERS, X, Y);
    /// Rounds to the nearest integer, and halves to the even one.
    Round = 28 "round" => def(NUMBERS, X, Y);
    /// Whether x is NaN, as bool.
    Isnan = 29 "isnan" => def(ORDERED, X, Y);
    /// `max(x, 0)`. NaN stays NaN.
    Relu = 30 "relu" => def(NUMBERS, X, Y);
    /// x kept within 0 and 6. NaN stays NaN.
    Relu6 = 31 "relu6" => def(NUMBERS, X, Y);
    /// `x * sigmoid(x)`.
    Silu = 32 "silu" => def(FLOATS, X, Y);
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu = 33 "gelu" => def(FLOATS, X, Y);
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
    GeluTanh = 34 "gelu_tanh" => def(FLOATS, X, Y);
    /// `minimum(maximum(x, min), max)`. A kernel always gets both bounds.
    Clamp = 35 "clamp" => def(NUMBERS, X, Y).with::<p::Clamp>();

    /// `a + b`. For bools, or.
    Add = 36 "add" => def(ORDERED, A_B, Y);
    /// `a - b`.
    Sub = 37 "sub" => def(NUMBERS, A_B, Y);
    /// `a * b`. For bools, and.
    Mul = 38 "mul" => def(ORDERED, A_B, Y);
    /// `a / b`. Integers truncate, and give 0 where b is 0.
    Div = 39 "div" => def(NUMBERS, A_B, Y);
    /// C's `pow`. An integer to a negative power is 0, unless it is 1 or -1.
    Pow = 40 "pow" => def(NUMBERS, A_B, Y);
    /// The smaller one, or NaN if either is.
    Minimum = 41 "minimum" => def(ORDERED, A_B, Y);
    /// The larger one, or NaN if either is.
    Maximum = 42 "maximum" => def(ORDERED, A_B, Y);
    /// `a == b`, as bool.
    Eq = 43 "eq" => def(ORDERED, A_B, Y);
    /// `a != b`, as bool.
    Ne = 44 "ne" => def(ORDERED, A_B, Y);
    /// `a < b`, as bool.
    Lt = 45 "lt" => def(ORDERED, A_B, Y);
    /// `a <= b`, as bool.
    Le = 46 "le" => def(ORDERED, A_B, Y);
    /// `a > b`, as bool.
    Gt = 47 "gt" => def(ORDERED, A_B, Y);
    /// `a >= b`, as bool.
    Ge = 48 "ge" => def(ORDERED, A_B, Y);

    /// a where the bool condition holds, and otherwise b.
    Where = 49 "where" =>
        def(ORDERED, &[slot("condition"), or_scalar("a"), or_scalar("b")], Y).key(Key::Input(1));
    /// `value` where the bool mask holds, and otherwise x.
    MaskedFill = 50 "masked_fill" =>
        def(ORDERED, &[slot("x"), slot("mask")], Y).with::<p::MaskedFill>();
    /// dy times the slope of the activation `kind`, which says whether saved is its input or its
    /// output. relu gives 0 where `saved <= 0`, and relu6 also where `saved >= 6`.
    ActivationBackward = 51 "activation_backward" =>
        def(FLOATS, &[slot("saved"), slot("dy")], DX).with::<p::ActivationBackward>();

    /// The sum over `axes`, as i64 for bools. In every reduction the kernel's y has x's rank, with
    /// length 1 on those axes, and `axes` is sorted and explicit.
    Sum = 52 "sum" => def(ORDERED, X, Y).with::<p::Reduce>();
    /// The sum of the magnitudes.
    SumAbs = 53 "sum_abs" => def(NUMBERS, X, Y).with::<p::Reduce>();
    /// The mean. Integers are summed in 64 bits and the quotient truncates. The mean of nothing
    /// is NaN, or 0 for integers.
    Mean = 54 "mean" => def(NUMBERS, X, Y).with::<p::Reduce>();
    /// The largest element, or NaN if there is one. x is never empty.
    Max = 55 "max" => def(ORDERED, X, Y).with::<p::Reduce>();
    /// The smallest element, or NaN if there is one. x is never empty.
    Min = 56 "min" => def(ORDERED, X, Y).with::<p::Reduce>();
    /// The sum of the squared distances from the mean, over `max(count - correction, 0)`.
    Var = 57 "var" => def(FLOATS, X, Y).with::<p::Var>();
    /// Where the first NaN is, or else the first largest element. x is `[outer, length, inner]`
    /// and y is `[outer, inner]`, of i64.
    Argmax = 58 "argmax" => def(ORDERED, X, Y).with::<p::ArgReduce>();
    /// Where the first NaN is, or else the first smallest element. Shapes as for argmax.
    Argmin = 59 "argmin" => def(ORDERED, X, Y).with::<p::ArgReduce>();

    /// `[batch, m, k]` times `[batch, k, n]`, where k can be 0. For a strided row, batch stands
    /// for zero or more axes, the same in all three operands.
    Matmul = 60 "matmul" => def(NUMBERS, &[slot("a"), slot("b")], Y);
    /// `pre = x * transpose(w) + b + residual` and `y = activation(pre)`. x is `[rows, in]`, w is
    /// `[out, in]`, b is `[out]`, and the others are `[rows, out]`.
    Linear = 61 "linear" => def(FLOATS, LAYER, &[slot("y"), on_request("pre")]).with::<p::Linear>();
    /// The gradients of linear without its activation, in its shapes. w is there if dx is, and x
    /// is there if dw is.
    LinearBackward = 62 "linear_backward" =>
        def(FLOATS, LAYER_DY, LAYER_GRADIENTS).key(Key::Input(2));

    /// `exp(x) / sum(exp(x))` along the middle axis of `[outer, length, inner]`, the shape of all
    /// operands here and in the next three.
    Softmax = 63 "softmax" => def(FLOATS, X, Y).with::<p::Axis>();
    /// The logarithm of softmax.
    LogSoftmax = 64 "log_softmax" => def(FLOATS, X, Y).with::<p::Axis>();
    /// `y * (dy - sum(y * dy))`.
    SoftmaxBackward = 65 "softmax_backward" => def(FLOATS, Y_DY, DX).with::<p::Axis>();
    /// `dy - exp(y) * sum(dy)`.
    LogSoftmaxBackward = 66 "log_softmax_backward" => def(FLOATS, Y_DY, DX).with::<p::Axis>();

    /// A row's loss is `-scale * logp[row, label]`. In every loss, the scores are
    /// `[rows, columns]`, labels (i32 or i64) and weights are `[rows]`, and loss has rank 0, or is
    /// `[rows]` with no reduction. It is f32 for f16 and bf16.
    NllLoss = 67 "nll_loss" =>
        def(FLOATS, &[slot("logp"), slot("labels")], &[slot("loss")]).with::<p::NllLoss>();
    /// The gradient of nll_loss, `[rows, classes]`. dy has the loss's shape.
    NllLossBackward = 68 "nll_loss_backward" =>
        def(FLOATS, &[slot("labels"), slot("dy")], DX)
            .with::<p::NllLossBackward>()
            .key(Key::Input(1));
    /// A row's loss is `-weight * log_softmax(logits)[label]`. dlogits is the gradient of the
    /// loss, or of the sum of the rows' losses.
    CrossEntropy = 69 "cross_entropy" =>
        def(
            FLOATS,
            &[slot("logits"), slot("labels"), optional("weights")],
            &[slot("loss"), optional("dlogits")],
        )
        .with::<p::CrossEntropy>();
    /// A row's loss is `weight * mean((out - target)^2)`. dout is the gradient, as above.
    Mse = 70 "mse" =>
        def(
            FLOATS,
            &[slot("out"), slot("target"), optional("weights")],
            &[slot("loss"), optional("dout")],
        )
        .with::<p::Mse>();

    /// `y = (x - mean) * rstd * gamma + beta` for each row, with `rstd = 1 / sqrt(var + eps)` of
    /// the biased variance. x and y are `[rows, width]`, gamma and beta `[width]`, and mean and
    /// rstd `[rows]`. In all norms the statistics are f32 for f16 and bf16.
    LayerNorm = 71 "layer_norm" =>
        def(
            FLOATS,
            &[slot("x"), optional("gamma"), optional("beta")],
            &[slot("y"), slot("mean"), slot("rstd")],
        )
        .with::<p::LayerNorm>();
    /// The gradients of layer_norm, in its shapes.
    LayerNormBackward = 72 "layer_norm_backward" => def(FLOATS, NORM_DY, NORM_GRADIENTS);
    /// Normalizes each channel of `[batch, channels, rest]` and applies the activation. All other
    /// operands are `[channels]`. In training, mean and rstd are the batch's, of the biased
    /// variance, and the running statistics move by `momentum` toward its mean and unbiased
    /// variance. Otherwise mean and rstd come from the running statistics, which stay as they are.
    /// Those come both or neither.
    BatchNorm = 73 "batch_norm" =>
        def(
            FLOATS,
            &[
                slot("x"),
                optional("gamma"),
                optional("beta"),
                optional("running_mean"),
                optional("running_var"),
            ],
            &[
                slot("y"),
                slot("mean"),
                slot("rstd"),
                optional("running_mean").updating(3),
                optional("running_var").updating(4),
            ],
        )
        .with::<p::BatchNorm>();
    /// The gradients of batch_norm without its activation, in its shapes.
    BatchNormBackward = 74 "batch_norm_backward" =>
        def(FLOATS, NORM_DY, NORM_GRADIENTS).with::<p::BatchNormBackward>();

    /// `activation(correlation(x, w) + b + residual)`. x is `[batch, in, height, width]`, w is
    /// `[out, in / groups, rows, columns]`, b is `[out]`, and residual has y's shape.
    Conv2d = 75 "conv2d" => def(FLOATS, LAYER, Y).with::<p::Conv2d>();
    /// The gradients of conv2d without its activation. w is there if dx is, and x if dw is.
    Conv2dBackward = 76 "conv2d_backward" =>
        def(FLOATS, LAYER_DY, LAYER_GRADIENTS).with::<p::Conv2d>().key(Key::Input(2));

    /// The largest element of each window of `[batch, channels, height, width]`, or NaN if there
    /// is one. Every window holds an element.
    MaxPool2d = 77 "max_pool2d" => def(FLOATS, X, Y).with::<p::Pool2d>();
    /// Each dy goes to its window's first NaN, or else its first largest element.
    MaxPool2dBackward = 78 "max_pool2d_backward" =>
        def(FLOATS, &[slot("x"), slot("dy")], DX).with::<p::Pool2d>();
    /// The mean of each window. The part that hangs over the padded image never counts.
    AvgPool2d = 79 "avg_pool2d" => def(FLOATS, X, Y).with::<p::Pool2d>();
    /// The gradient of avg_pool2d. x only lends dx its shape, and a kernel finds it absent.
    AvgPool2dBackward = 80 "avg_pool2d_backward" =>
        def(FLOATS, SHAPE_DY, DX).with::<p::Pool2d>().key(Key::Input(1));
    /// Resizes the last two axes of `[batch, channels, height, width]`.
    Upsample2d = 81 "upsample2d" => def(FLOATS, X, Y).with::<p::Upsample2d>();
    /// The gradient of upsample2d. x only lends dx its shape, and a kernel finds it absent.
    Upsample2dBackward = 82 "upsample2d_backward" =>
        def(FLOATS, SHAPE_DY, DX).with::<p::Upsample2d>().key(Key::Input(1));

    /// `y[i] = table[indices[i]]`. table is `[rows, width]`, indices `[count]` of i32 or i64, and
    /// y `[count, width]`.
    GatherRows = 83 "gather_rows" => def(ANY, &[slot("table"), slot("indices")], Y);
    /// `table[indices[i]] += rows[i]`, in the shapes of gather_rows. Repeated indices add up.
    ScatterAddRows = 84 "scatter_add_rows" =>
        def(FLOATS, &[slot("table"), slot("indices"), slot("rows")], &[slot("table").updating(0)]);

    /// `v = momentum * v - lr * scale * g`, and then `p += v`. All operands have one shape.
    SgdUpdate = 85 "sgd_update" =>
        def(
            FLOATS,
            &[slot("p"), slot("g"), slot("v")],
            &[slot("p").updating(0), slot("v").updating(2)],
        )
        .with::<p::Sgd>();
    /// With `h = scale * g + l2 * p`: `m = beta1 * m + (1 - beta1) * h`,
    /// `v = beta2 * v + (1 - beta2) * h^2`, and then
    /// `p = decay * p - rate * m / (sqrt(v_scale * v) + eps)`. All operands have one shape.
    AdamUpdate = 86 "adam_update" =>
        def(
            FLOATS,
            &[slot("p"), slot("g"), slot("m"), slot("v")],
            &[slot("p").updating(0), slot("m").updating(2), slot("v").updating(3)],
        )
        .with::<p::Adam>();

    /// `softmax(scale * q * transpose(k) + mask) * v`. q is `[batch, heads, queries, width]`, k is
    /// `[batch, groups, keys, width]`, v is `[batch, groups, keys, value_width]`, and head h uses
    /// group `h / (heads / groups)`. mask is `[batch, heads, queries, keys]`: bool, where true
    /// attends, or of q's dtype. A causal query i sees the keys up to `i + keys - queries`. lse is
    /// each query's log-sum-exp, `[batch, heads, queries]`, and f32 for f16 and bf16. A query that
    /// sees no key gives zeros, and an lse of minus infinity.
    Attention = 87 "attention" =>
        def(
            FLOATS,
            &[slot("q"), slot("k"), slot("v"), optional("mask")],
            &[slot("y"), slot("lse")],
        )
        .with::<p::Attention>();
    /// The gradients of attention, in its shapes. A kernel always gets y and lse.
    AttentionBackward = 88 "attention_backward" =>
        def(
            FLOATS,
            &[
                slot("q"),
                slot("k"),
                slot("v"),
                slot("dy"),
                optional("mask"),
                optional("y"),
                optional("lse"),
            ],
            &[slot("dq"), slot("dk"), slot("dv")],
        )
        .with::<p::Attention>();

    /// Runs the program's body for each element. The inputs are the tensors, in the outputs' shape
    /// and of any dtypes, and then the weights, which are scalars whatever the row's flags say.
    /// All of an element's inputs are read before any of its outputs is written.
    Pointwise = 89 "pointwise" => def(ORDERED, &[many("x")], &[many("y")]).key(Key::Output);
    /// Runs the body for each element and folds the results along `axes`, in row-major order.
    /// The inputs are as for pointwise, with at least one tensor, and then one f64 scalar for each
    /// output, alpha, by which a float result is multiplied. The outputs keep the axes as 1.
    PointwiseReduce = 90 "pointwise_reduce" =>
        def(ORDERED, &[many("x")], &[many("y")]).with::<p::Reduce>().key(Key::Output);
}

impl Op {
    /// The operations that a plugin can have a kernel for: all but the views.
    pub fn kernels() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|op| op.def().key != Key::View)
    }

    /// The functions of one element, from `neg` to `gelu_tanh`.
    pub const UNARY: &'static [Self] = &[
        Self::Neg,
        Self::Abs,
        Self::Sign,
        Self::Sqrt,
        Self::Rsqrt,
        Self::Exp,
        Self::Log,
        Self::Log1p,
        Self::Sin,
        Self::Cos,
        Self::Atan,
        Self::Tanh,
        Self::Sigmoid,
        Self::Erf,
        Self::Floor,
        Self::Ceil,
        Self::Round,
        Self::Isnan,
        Self::Relu,
        Self::Relu6,
        Self::Silu,
        Self::Gelu,
        Self::GeluTanh,
    ];

    /// The functions of two elements, from `add` to `ge`.
    pub const BINARY: &'static [Self] = &[
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::Div,
        Self::Pow,
        Self::Minimum,
        Self::Maximum,
        Self::Eq,
        Self::Ne,
        Self::Lt,
        Self::Le,
        Self::Gt,
        Self::Ge,
    ];

    /// Whether it is a comparison or `isnan`, which give bool.
    #[inline]
    pub const fn is_predicate(self) -> bool {
        use Op::{Eq, Ge, Gt, Isnan, Le, Lt, Ne};
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge | Isnan)
    }
}
