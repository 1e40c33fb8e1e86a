//! The one table that defines the operations.
//!
//! Names, numbers, header constants, manifests, by-name calls and the support table all derive
//! from it. An entry reads `Variant = number "name" => module(inputs) -> (outputs), the rest`, and
//! its comment gives the shapes that a kernel sees, after the host has flattened and broadcast the
//! caller's tensors.

use crate::DTypes;
use crate::choices::choices;
use crate::definition::{Key, OpDef, Slot, def};
use crate::params as p;

const ANY: DTypes = DTypes::ANY;
const FLOATS: DTypes = DTypes::FLOATS;
const NUMBERS: DTypes = DTypes::NUMBERS;
const ORDERED: DTypes = DTypes::ORDERED;

/// Defines a constant for each name, whose value is its position from `$at` on.
macro_rules! positions {
    ($at:expr;) => {};
    ($at:expr; $name:ident $($rest:ident)*) => {
        #[doc = concat!("The position of `", stringify!($name), "`.")]
        pub const $name: usize = $at;
        positions!($name + 1; $($rest)*);
    };
}

/// The slot whose name is an identifier in lower case.
macro_rules! slot {
    ($name:ident) => {{
        const UPPER: &str = stringify!($name);
        const LOWER: [u8; UPPER.len()] = crate::definition::lower_case(UPPER);
        Slot::named(&LOWER)
    }};
}

/// What fits every own operation. The host holds a call to the plugin's declaration.
const CUSTOM: OpDef = OpDef {
    inputs: &[slot!(X).variadic().optional()],
    outputs: &[slot!(Y).variadic()],
    ..def(ANY).key(Key::Output)
};

const fn highest_code() -> usize {
    let (last, custom) = (Op::ALL[Op::ALL.len() - 1] as usize, Op::Custom as usize);
    if last > custom { last } else { custom }
}

macro_rules! operations {
    ($(
        $(#[doc = $doc:literal])*
        $variant:ident = $code:literal $text:literal $(since $since:literal)? =>
        $module:ident($($input:ident $(.$input_is:ident($($input_arg:expr)?))*),*)
        -> ($($output:ident $(.$output_is:ident($($output_arg:expr)?))*),*),
        $def:expr;
    )*) => {
        choices! {
            /// An operation.
            Op { $($(#[doc = $doc])* $variant = $code $text $(since $since)?,)* }
            unlisted {
                /// Stands for each of a plugin's own operations, which have names of their own.
                /// No row has it, and a loop over the operations never meets it.
                Custom = 110 "custom" since 2,
            }
        }

        /// The positions of each operation's operands, by name.
        ///
        /// ```
        /// use nn_plugin_api::{Op, operands::linear};
        ///
        /// assert_eq!(Op::Linear.def().inputs[linear::W].name, "w");
        /// assert_eq!(Op::Linear.def().outputs[linear::out::PRE].name, "pre");
        /// ```
        pub mod operands {$(
            #[doc = concat!("The inputs of [`", $text, "`](crate::Op::", stringify!($variant), ").")]
            pub mod $module {
                use crate::operations::*;

                positions!(0; $($input)*);

                /// Its outputs.
                pub mod out {
                    positions!(0; $($output)*);
                }

                pub(in crate::operations) const DEF: OpDef = OpDef {
                    inputs: &[$(slot!($input)$(.$input_is($($input_arg)?))*),*],
                    outputs: &[$(slot!($output)$(.$output_is($($output_arg)?))*),*],
                    ..$def
                };
            }
        )*}

        impl Op {
            /// Its operands, parameters and dtypes.
            #[inline]
            pub const fn def(self) -> &'static OpDef {
                // One load, where a `match` would be a jump: the host asks several times a call.
                const SLOTS: usize = highest_code() + 1;
                static DEFS: [OpDef; SLOTS] = {
                    let mut defs = [def(ANY); SLOTS];
                    defs[Op::Custom.code() as usize] = CUSTOM;
                    $(defs[$code] = operands::$module::DEF;)*
                    defs
                };
                &DEFS[self.code() as usize]
            }
        }
    };
}

operations! {
    /// Every element is `value`.
    Full = 1 "full" => full() -> (Y), def(ANY).with::<p::Full>().key(Key::Output);
    /// `y[i] = start + i * step`, with y of rank 1.
    Arange = 2 "arange" => arange() -> (Y), def(NUMBERS).with::<p::Arange>().key(Key::Output);
    /// Philox4x32-10, keyed by the low and high word of `seed`. Element i, in row-major order,
    /// takes word i % 4 of the block whose counter is (low, high, 0, 0) of `offset + i / 4`.
    /// Its draw is `u = (word >> 8) / 2^24`.
    Random = 3 "random" => random() -> (Y), def(FLOATS).with::<p::Random>().key(Key::Output);

    /// The same elements under another shape.
    Reshape = 4 "reshape" => reshape(X) -> (Y), def(ANY).with::<p::Shape>().key(Key::View);
    /// The same elements with the axes in another order.
    Permute = 5 "permute" => permute(X) -> (Y), def(ANY).with::<p::Permute>().key(Key::View);
    /// The same elements, repeated along new axes and those of length 1.
    Expand = 6 "expand" => expand(X) -> (Y), def(ANY).with::<p::Shape>().key(Key::View);
    /// A range along one axis.
    Slice = 7 "slice" => slice(X) -> (Y), def(ANY).with::<p::Slice>().key(Key::View);

    /// `y = x`, bit for bit. In this and every elementwise operation, all operands have one shape.
    Copy = 8 "copy" => copy(X) -> (Y), def(ANY);
    /// x in y's dtype. Floats round to nearest even. A float becomes an integer by truncating and
    /// saturating, with 0 for NaN. Integers wrap. Anything but zero is true.
    Cast = 9 "cast" => cast(X) -> (Y), def(ANY).with::<p::Cast>();
    /// The inputs, one after another along `axis`.
    Cat = 10 "cat" => cat(X.variadic()) -> (Y), def(ANY).with::<p::Axis>();
    /// The part of target from `start` along `axis` becomes `scale * part + source`. With scale 0
    /// the part is not read.
    SliceAssign = 11 "slice_assign" =>
        slice_assign(TARGET, SOURCE) -> (TARGET.updating(TARGET)),
        def(ANY).with::<p::SliceAssign>();

    /// `-x`. Integers wrap, here and below.
    Neg = 12 "neg" => neg(X) -> (Y), def(NUMBERS);
    /// The magnitude of x.
    Abs = 13 "abs" => abs(X) -> (Y), def(NUMBERS);
    /// -1, 0 or 1. NaN gives 0.
    Sign = 14 "sign" => sign(X) -> (Y), def(NUMBERS);
    /// The square root.
    Sqrt = 15 "sqrt" => sqrt(X) -> (Y), def(FLOATS);
    /// `1 / sqrt(x)`.
    Rsqrt = 16 "rsqrt" => rsqrt(X) -> (Y), def(FLOATS);
    /// e to the power x.
    Exp = 17 "exp" => exp(X) -> (Y), def(FLOATS);
    /// The natural logarithm.
    Log = 18 "log" => log(X) -> (Y), def(FLOATS);
    /// `log(1 + x)`, accurate near 0.
    Log1p = 19 "log1p" => log1p(X) -> (Y), def(FLOATS);
    /// The sine.
    Sin = 20 "sin" => sin(X) -> (Y), def(FLOATS);
    /// The cosine.
    Cos = 21 "cos" => cos(X) -> (Y), def(FLOATS);
    /// The arc tangent.
    Atan = 22 "atan" => atan(X) -> (Y), def(FLOATS);
    /// The hyperbolic tangent.
    Tanh = 23 "tanh" => tanh(X) -> (Y), def(FLOATS);
    /// `1 / (1 + exp(-x))`.
    Sigmoid = 24 "sigmoid" => sigmoid(X) -> (Y), def(FLOATS);
    /// The error function.
    Erf = 25 "erf" => erf(X) -> (Y), def(FLOATS);
    /// Rounds down.
    Floor = 26 "floor" => floor(X) -> (Y), def(NUMBERS);
    /// Rounds up.
    Ceil = 27 "ceil" => ceil(X) -> (Y), def(NUMBERS);
    /// Rounds to the nearest integer, and halves to the even one.
    Round = 28 "round" => round(X) -> (Y), def(NUMBERS);
    /// Whether x is NaN, as bool.
    Isnan = 29 "isnan" => isnan(X) -> (Y), def(ORDERED);
    /// `max(x, 0)`. NaN stays NaN.
    Relu = 30 "relu" => relu(X) -> (Y), def(NUMBERS);
    /// x kept within 0 and 6. NaN stays NaN.
    Relu6 = 31 "relu6" => relu6(X) -> (Y), def(NUMBERS);
    /// `x * sigmoid(x)`.
    Silu = 32 "silu" => silu(X) -> (Y), def(FLOATS);
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu = 33 "gelu" => gelu(X) -> (Y), def(FLOATS);
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
    GeluTanh = 34 "gelu_tanh" => gelu_tanh(X) -> (Y), def(FLOATS);
    /// `minimum(maximum(x, min), max)`. A kernel always gets both bounds.
    Clamp = 35 "clamp" => clamp(X) -> (Y), def(NUMBERS).with::<p::Clamp>();

    /// `a + b`. For bools, or.
    Add = 36 "add" => add(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a - b`.
    Sub = 37 "sub" => sub(A.or_scalar(), B.or_scalar()) -> (Y), def(NUMBERS);
    /// `a * b`. For bools, and.
    Mul = 38 "mul" => mul(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a / b`. Integers truncate, and give 0 where b is 0.
    Div = 39 "div" => div(A.or_scalar(), B.or_scalar()) -> (Y), def(NUMBERS);
    /// C's `pow`. An integer to a negative power is 0, unless it is 1 or -1.
    Pow = 40 "pow" => pow(A.or_scalar(), B.or_scalar()) -> (Y), def(NUMBERS);
    /// The smaller one, or NaN if either is.
    Minimum = 41 "minimum" => minimum(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// The larger one, or NaN if either is.
    Maximum = 42 "maximum" => maximum(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a == b`, as bool.
    Eq = 43 "eq" => eq(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a != b`, as bool.
    Ne = 44 "ne" => ne(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a < b`, as bool.
    Lt = 45 "lt" => lt(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a <= b`, as bool.
    Le = 46 "le" => le(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a > b`, as bool.
    Gt = 47 "gt" => gt(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);
    /// `a >= b`, as bool.
    Ge = 48 "ge" => ge(A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED);

    /// a where the bool condition holds, and otherwise b.
    Where = 49 "where" =>
        r#where(CONDITION, A.or_scalar(), B.or_scalar()) -> (Y), def(ORDERED).key(Key::Input(A));
    /// `value` where the bool mask holds, and otherwise x.
    MaskedFill = 50 "masked_fill" =>
        masked_fill(X, MASK) -> (Y), def(ORDERED).with::<p::MaskedFill>();
    /// dy times the slope of the activation `kind`, which says whether saved is its input or its
    /// output. relu gives 0 where `saved <= 0`, and relu6 also where `saved >= 6`.
    ActivationBackward = 51 "activation_backward" =>
        activation_backward(SAVED, DY) -> (DX), def(FLOATS).with::<p::ActivationBackward>();

    /// The sum over `axes`, as i64 for bools. In every reduction the kernel's y has x's rank, with
    /// length 1 on those axes, and `axes` is sorted and explicit.
    Sum = 52 "sum" => sum(X) -> (Y), def(ORDERED).with::<p::Reduce>();
    /// The sum of the magnitudes.
    SumAbs = 53 "sum_abs" => sum_abs(X) -> (Y), def(NUMBERS).with::<p::Reduce>();
    /// The mean. Integers are summed in 64 bits and the quotient truncates. The mean of nothing
    /// is NaN, or 0 for integers.
    Mean = 54 "mean" => mean(X) -> (Y), def(NUMBERS).with::<p::Reduce>();
    /// The largest element, or NaN if there is one. x is never empty.
    Max = 55 "max" => max(X) -> (Y), def(ORDERED).with::<p::Reduce>();
    /// The smallest element, or NaN if there is one. x is never empty.
    Min = 56 "min" => min(X) -> (Y), def(ORDERED).with::<p::Reduce>();
    /// The sum of the squared distances from the mean, over `max(count - correction, 0)`.
    Var = 57 "var" => var(X) -> (Y), def(FLOATS).with::<p::Var>();
    /// Where the first NaN is, or else the first largest element. x is `[outer, length, inner]`
    /// and y is `[outer, inner]`, of i64.
    Argmax = 58 "argmax" => argmax(X) -> (Y), def(ORDERED).with::<p::ArgReduce>();
    /// Where the first NaN is, or else the first smallest element. Shapes as for argmax.
    Argmin = 59 "argmin" => argmin(X) -> (Y), def(ORDERED).with::<p::ArgReduce>();

    /// `[batch, m, k]` times `[batch, k, n]`, where k can be 0. For a strided row, batch stands
    /// for zero or more axes, the same in all three operands.
    Matmul = 60 "matmul" => matmul(A, B) -> (Y), def(NUMBERS);
    /// `pre = x * transpose(w) + b + residual` and `y = activation(pre)`. x is `[rows, in]`, w is
    /// `[out, in]`, b is `[out]`, and the others are `[rows, out]`.
    Linear = 61 "linear" =>
        linear(X, W, B.optional(), RESIDUAL.optional()) -> (Y, PRE.on_request()),
        def(FLOATS).with::<p::Linear>();
    /// The gradients of linear without its activation, in its shapes. w is there if dx is, and x
    /// is there if dw is.
    LinearBackward = 62 "linear_backward" =>
        linear_backward(X.optional(), W.optional(), DY)
        -> (DX.optional(), DW.optional(), DB.optional()),
        def(FLOATS).key(Key::Input(DY));

    /// `exp(x) / sum(exp(x))` along the middle axis of `[outer, length, inner]`, the shape of all
    /// operands here and in the next three.
    Softmax = 63 "softmax" => softmax(X) -> (Y), def(FLOATS).with::<p::Axis>();
    /// The logarithm of softmax.
    LogSoftmax = 64 "log_softmax" => log_softmax(X) -> (Y), def(FLOATS).with::<p::Axis>();
    /// `y * (dy - sum(y * dy))`.
    SoftmaxBackward = 65 "softmax_backward" =>
        softmax_backward(Y, DY) -> (DX), def(FLOATS).with::<p::Axis>();
    /// `dy - exp(y) * sum(dy)`.
    LogSoftmaxBackward = 66 "log_softmax_backward" =>
        log_softmax_backward(Y, DY) -> (DX), def(FLOATS).with::<p::Axis>();

    /// A row's loss is `-scale * logp[row, label]`. In every loss, the scores are
    /// `[rows, columns]`, labels (i32 or i64) and weights are `[rows]`, and loss has rank 0, or is
    /// `[rows]` with no reduction. It is f32 for f16 and bf16.
    NllLoss = 67 "nll_loss" => nll_loss(LOGP, LABELS) -> (LOSS), def(FLOATS).with::<p::NllLoss>();
    /// The gradient of nll_loss, `[rows, classes]`. dy has the loss's shape.
    NllLossBackward = 68 "nll_loss_backward" =>
        nll_loss_backward(LABELS, DY) -> (DX),
        def(FLOATS).with::<p::NllLossBackward>().key(Key::Input(DY));
    /// A row's loss is `-weight * log_softmax(logits)[label]`. dlogits is the gradient of the
    /// loss, or of the sum of the rows' losses.
    CrossEntropy = 69 "cross_entropy" =>
        cross_entropy(LOGITS, LABELS, WEIGHTS.optional()) -> (LOSS, DLOGITS.optional()),
        def(FLOATS).with::<p::CrossEntropy>();
    /// A row's loss is `weight * mean((out - target)^2)`. dout is the gradient, as above.
    Mse = 70 "mse" =>
        mse(OUT, TARGET, WEIGHTS.optional()) -> (LOSS, DOUT.optional()),
        def(FLOATS).with::<p::Mse>();

    /// `y = (x - mean) * rstd * gamma + beta` for each row, with `rstd = 1 / sqrt(var + eps)` of
    /// the biased variance. x and y are `[rows, width]`, gamma and beta `[width]`, and mean and
    /// rstd `[rows]`. In all norms the statistics are f32 for f16 and bf16.
    LayerNorm = 71 "layer_norm" =>
        layer_norm(X, GAMMA.optional(), BETA.optional()) -> (Y, MEAN, RSTD),
        def(FLOATS).with::<p::LayerNorm>();
    /// The gradients of layer_norm, in its shapes.
    LayerNormBackward = 72 "layer_norm_backward" =>
        layer_norm_backward(X, DY, MEAN, RSTD, GAMMA.optional())
        -> (DX, DGAMMA.optional(), DBETA.optional()),
        def(FLOATS);
    /// Normalizes each channel of `[batch, channels, rest]` and applies the activation. All other
    /// operands are `[channels]`. In training, mean and rstd are the batch's, of the biased
    /// variance, and the running statistics move by `momentum` toward its mean and unbiased
    /// variance. Otherwise mean and rstd come from the running statistics, which stay as they are.
    /// Those come both or neither.
    BatchNorm = 73 "batch_norm" =>
        batch_norm(
            X, GAMMA.optional(), BETA.optional(), RUNNING_MEAN.optional(), RUNNING_VAR.optional()
        )
        -> (
            Y, MEAN, RSTD,
            RUNNING_MEAN.optional().updating(RUNNING_MEAN),
            RUNNING_VAR.optional().updating(RUNNING_VAR)
        ),
        def(FLOATS).with::<p::BatchNorm>();
    /// The gradients of batch_norm without its activation, in its shapes.
    BatchNormBackward = 74 "batch_norm_backward" =>
        batch_norm_backward(X, DY, MEAN, RSTD, GAMMA.optional())
        -> (DX, DGAMMA.optional(), DBETA.optional()),
        def(FLOATS).with::<p::BatchNormBackward>();

    /// `activation(correlation(x, w) + b + residual)`. x is `[batch, in, height, width]`, w is
    /// `[out, in / groups, rows, columns]`, b is `[out]`, and residual has y's shape.
    Conv2d = 75 "conv2d" =>
        conv2d(X, W, B.optional(), RESIDUAL.optional()) -> (Y), def(FLOATS).with::<p::Conv2d>();
    /// The gradients of conv2d without its activation. w is there if dx is, and x if dw is.
    Conv2dBackward = 76 "conv2d_backward" =>
        conv2d_backward(X.optional(), W.optional(), DY)
        -> (DX.optional(), DW.optional(), DB.optional()),
        def(FLOATS).with::<p::Conv2d>().key(Key::Input(DY));

    /// The largest element of each window of `[batch, channels, height, width]`, or NaN if there
    /// is one. Every window holds an element.
    MaxPool2d = 77 "max_pool2d" => max_pool2d(X) -> (Y), def(FLOATS).with::<p::Pool2d>();
    /// Each dy goes to its window's first NaN, or else its first largest element.
    MaxPool2dBackward = 78 "max_pool2d_backward" =>
        max_pool2d_backward(X, DY) -> (DX), def(FLOATS).with::<p::Pool2d>();
    /// The mean of each window. The part that hangs over the padded image never counts.
    AvgPool2d = 79 "avg_pool2d" => avg_pool2d(X) -> (Y), def(FLOATS).with::<p::Pool2d>();
    /// The gradient of avg_pool2d. x only lends dx its shape, and a kernel finds it absent.
    AvgPool2dBackward = 80 "avg_pool2d_backward" =>
        avg_pool2d_backward(X.optional(), DY) -> (DX),
        def(FLOATS).with::<p::Pool2d>().key(Key::Input(DY));
    /// Resizes the last two axes of `[batch, channels, height, width]`.
    Upsample2d = 81 "upsample2d" => upsample2d(X) -> (Y), def(FLOATS).with::<p::Upsample2d>();
    /// The gradient of upsample2d. x only lends dx its shape, and a kernel finds it absent.
    Upsample2dBackward = 82 "upsample2d_backward" =>
        upsample2d_backward(X.optional(), DY) -> (DX),
        def(FLOATS).with::<p::Upsample2d>().key(Key::Input(DY));

    /// `y[i] = table[indices[i]]`. table is `[rows, width]`, indices `[count]` of i32 or i64, and
    /// y `[count, width]`.
    GatherRows = 83 "gather_rows" => gather_rows(TABLE, INDICES) -> (Y), def(ANY);
    /// `table[indices[i]] += rows[i]`, in the shapes of gather_rows. Repeated indices add up.
    ScatterAddRows = 84 "scatter_add_rows" =>
        scatter_add_rows(TABLE, INDICES, ROWS) -> (TABLE.updating(TABLE)), def(FLOATS);

    /// `v = momentum * v - lr * scale * g`, and then `p += v`. All operands have one shape.
    SgdUpdate = 85 "sgd_update" =>
        sgd_update(P, G, V) -> (P.updating(P), V.updating(V)), def(FLOATS).with::<p::Sgd>();
    /// With `h = scale * g + l2 * p`: `m = beta1 * m + (1 - beta1) * h`,
    /// `v = beta2 * v + (1 - beta2) * h^2`, and then
    /// `p = decay * p - rate * m / (sqrt(v_scale * v) + eps)`. All operands have one shape.
    AdamUpdate = 86 "adam_update" =>
        adam_update(P, G, M, V) -> (P.updating(P), M.updating(M), V.updating(V)),
        def(FLOATS).with::<p::Adam>();

    /// `softmax(scale * q * transpose(k) + mask) * v`. q is `[batch, heads, queries, width]`, k is
    /// `[batch, groups, keys, width]`, v is `[batch, groups, keys, value_width]`, and head h uses
    /// group `h / (heads / groups)`. mask is `[batch, heads, queries, keys]`: bool, where true
    /// attends, or of q's dtype. A causal query i sees the keys up to `i + keys - queries`. lse is
    /// each query's log-sum-exp, `[batch, heads, queries]`, and f32 for f16 and bf16. A query that
    /// sees no key gives zeros, and an lse of minus infinity.
    Attention = 87 "attention" =>
        attention(Q, K, V, MASK.optional()) -> (Y, LSE), def(FLOATS).with::<p::Attention>();
    /// The gradients of attention, in its shapes. A kernel always gets y and lse.
    AttentionBackward = 88 "attention_backward" =>
        attention_backward(Q, K, V, DY, MASK.optional(), Y.optional(), LSE.optional())
        -> (DQ, DK, DV),
        def(FLOATS).with::<p::Attention>();

    /// Runs the program's body for each element. The inputs are the tensors, in the outputs' shape
    /// and of any dtypes, and then the weights, which are scalars whatever the row's flags say.
    /// All of an element's inputs are read before any of its outputs is written.
    Pointwise = 89 "pointwise" =>
        pointwise(X.variadic()) -> (Y.variadic()), def(ORDERED).key(Key::Output);
    /// Runs the body for each element and folds the results along `axes`, in row-major order.
    /// The inputs are as for pointwise, with at least one tensor, and then one f64 scalar for each
    /// output, alpha, by which a float result is multiplied. The outputs keep the axes as 1.
    PointwiseReduce = 90 "pointwise_reduce" =>
        pointwise_reduce(X.variadic()) -> (Y.variadic()),
        def(ORDERED).with::<p::Reduce>().key(Key::Output);

    /// `x * relu6(x + 3) / 6`.
    Hardswish = 91 "hardswish" since 2 => hardswish(X) -> (Y), def(FLOATS);
    /// `relu6(x + 3) / 6`.
    Hardsigmoid = 92 "hardsigmoid" since 2 => hardsigmoid(X) -> (Y), def(FLOATS);

    /// `y[.., i, ..] = x[.., indices[.., i, ..], ..]` along `axis`. indices is i32 or i64 and has
    /// y's shape, and x has that shape on every other axis. The rank is at least 1, here and in the
    /// next three.
    Gather = 93 "gather" since 2 => gather(X, INDICES) -> (Y), def(ANY).with::<p::Axis>();
    /// Each element of source goes to `target[.., indices[.., i, ..], ..]` along `axis`, and `reduce`
    /// says how it meets what is there. indices and source have one shape, which is not empty and is
    /// target's on every other axis. Only ordered dtypes come with a reduction. Here and in
    /// index_add, f16 and bf16 add up in f32 and are rounded once.
    Scatter = 94 "scatter" since 2 =>
        scatter(TARGET, INDICES, SOURCE) -> (TARGET.updating(TARGET)),
        def(ANY).with::<p::Scatter>();
    /// `y[.., i, ..] = x[.., indices[i], ..]` along `axis`. indices is `[count]` of i32 or i64.
    IndexSelect = 95 "index_select" since 2 =>
        index_select(X, INDICES) -> (Y), def(ANY).with::<p::Axis>();
    /// `target[.., indices[i], ..] += source[.., i, ..]` along `axis`, in the shapes of
    /// index_select. Repeated indices add up, and there is at least one.
    IndexAdd = 96 "index_add" since 2 =>
        index_add(TARGET, INDICES, SOURCE) -> (TARGET.updating(TARGET)),
        def(ORDERED).with::<p::Axis>();

    /// The elements in order along the middle axis of `[outer, length, inner]`, bit for bit, and
    /// where each was, as i64. NaN is the largest, -0 equals 0, and equal elements keep their order
    /// in either direction.
    Sort = 97 "sort" since 2 => sort(X) -> (VALUES, INDICES), def(ORDERED).with::<p::Sort>();
    /// The first k of that sort, as `[outer, k, inner]`.
    Topk = 98 "topk" since 2 => topk(X) -> (VALUES, INDICES), def(ORDERED).with::<p::Topk>();

    /// The sum of each element and those before it along the middle axis of
    /// `[outer, length, inner]`, the shape of both operands. The terms may be grouped in any way.
    Cumsum = 99 "cumsum" since 2 => cumsum(X) -> (Y), def(NUMBERS).with::<p::Axis>();
    /// Their product, in the same way.
    Cumprod = 100 "cumprod" since 2 => cumprod(X) -> (Y), def(NUMBERS).with::<p::Axis>();

    /// x in reverse along each of `axes`, which are sorted and may be none.
    Flip = 101 "flip" since 2 => flip(X) -> (Y), def(ANY).with::<p::Flip>();
    /// `y[.., i, ..] = x[.., i - before, ..]` along `axis`, where `mode` says what lies outside x.
    Pad = 102 "pad" since 2 => pad(X) -> (Y), def(ANY).with::<p::Pad>();

    /// `y = x * rstd * gamma` for each row, with `rstd = 1 / sqrt(mean(x^2) + eps)`. The shapes are
    /// those of layer_norm.
    RmsNorm = 103 "rms_norm" since 2 =>
        rms_norm(X, GAMMA.optional()) -> (Y, RSTD), def(FLOATS).with::<p::RmsNorm>();
    /// The gradients of rms_norm, in its shapes.
    RmsNormBackward = 104 "rms_norm_backward" since 2 =>
        rms_norm_backward(X, DY, RSTD, GAMMA.optional()) -> (DX, DGAMMA.optional()), def(FLOATS);
    /// Normalizes each of the `groups` runs of channels in each item of `[batch, channels, rest]`,
    /// with the biased variance. gamma and beta are `[channels]`, and mean and rstd
    /// `[batch, groups]`.
    GroupNorm = 105 "group_norm" since 2 =>
        group_norm(X, GAMMA.optional(), BETA.optional()) -> (Y, MEAN, RSTD),
        def(FLOATS).with::<p::GroupNorm>();
    /// The gradients of group_norm, in its shapes.
    GroupNormBackward = 106 "group_norm_backward" since 2 =>
        group_norm_backward(X, DY, MEAN, RSTD, GAMMA.optional())
        -> (DX, DGAMMA.optional(), DBETA.optional()),
        def(FLOATS).with::<p::GroupNormBackward>();

    /// Each pair (a, b) of x's last axis becomes `(a * cos - b * sin, b * cos + a * sin)`. cos and
    /// sin have x's shape, with half its last length.
    Rope = 107 "rope" since 2 => rope(X, COS, SIN) -> (Y), def(FLOATS).with::<p::Rope>();

    /// Along each of the last two axes of `[batch, channels, height, width]`, output i is the mean
    /// of the inputs from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.
    AdaptiveAvgPool2d = 108 "adaptive_avg_pool2d" since 2 =>
        adaptive_avg_pool2d(X) -> (Y), def(FLOATS).with::<p::AdaptivePool2d>();
    /// The gradient of adaptive_avg_pool2d. x only lends dx its shape, and a kernel finds it absent.
    AdaptiveAvgPool2dBackward = 109 "adaptive_avg_pool2d_backward" since 2 =>
        adaptive_avg_pool2d_backward(X.optional(), DY) -> (DX),
        def(FLOATS).with::<p::AdaptivePool2d>().key(Key::Input(DY));

    // 110 is `Custom`, above.

    /// x of `[rows, width]` as blocks, in a y of `[rows, bytes]` and u8. Let e be a block's first
    /// element of the largest magnitude, and compute in f32. In q8_0, `d = abs(e) / 127` and
    /// `q = round(x * (1 / d))`, with halves away from zero. In q4_0, `d = e / -8` and
    /// `q = min(15, floor(x * (1 / d) + 8.5))`. That product and sum may be fused. Where d is 0 or
    /// subnormal, 0 stands for `1 / d`. With NaN or an infinity, d is not finite and any codes do.
    Quantize = 111 "quantize" since 2 => quantize(X) -> (Y), def(FLOATS).with::<p::Quantize>();
    /// The values of the blocks in w, which is `[rows, bytes]` and u8. y is `[rows, width]`.
    Dequantize = 112 "dequantize" since 2 =>
        dequantize(W) -> (Y), def(FLOATS).with::<p::Dequantize>().key(Key::Output);
    /// linear with the values of the blocks in w. A kernel may first round each run of 32 elements
    /// of x to the nearest multiples of a 127th of their largest magnitude. A row of x that holds
    /// NaN or an infinity may give NaN throughout.
    QuantizedLinear = 113 "quantized_linear" since 2 =>
        quantized_linear(X, W, B.optional(), RESIDUAL.optional()) -> (Y, PRE.on_request()),
        def(FLOATS).with::<p::QuantizedLinear>();
    /// gather_rows from the values of the blocks in table.
    QuantizedGatherRows = 114 "quantized_gather_rows" since 2 =>
        quantized_gather_rows(TABLE, INDICES) -> (Y),
        def(FLOATS).with::<p::Dequantize>().key(Key::Output);
}

impl Op {
    /// The operations that a plugin can have a row for: all but the views and [`Op::Custom`].
    pub fn kernels() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|op| op.def().key != Key::View)
    }

    /// The functions of one element that take no parameters, such as `neg`.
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
        Self::Hardswish,
        Self::Hardsigmoid,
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
