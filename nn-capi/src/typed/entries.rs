//! The typed functions of nn.h. The test `generate` writes this file from the table of operations.

use super::*;

functions! {
    nn_full = Full(backend: Device, shape: List, rank: Count, value: f64, dtype: i32, y: Made);
    nn_full_into = Full(value: f64, y: Given, factor: Factor);
    nn_arange = Arange(backend: Device, start: f64, end: f64, step: f64, dtype: i32, y: Made);
    nn_arange_into = Arange(start: f64, end: f64, step: f64, y: Given, factor: Factor);
    nn_random = Random(backend: Device, shape: List, rank: Count, seed: u64, dtype: i32,
        options: Options, y: Made);
    nn_random_into = Random(seed: u64, options: Options, y: Given, factor: Factor);
    nn_reshape = Reshape(x: In, shape: List, rank: Count, y: Made);
    nn_permute = Permute(x: In, axes: List, axis_count: Count, y: Made);
    nn_expand = Expand(x: In, shape: List, rank: Count, y: Made);
    nn_slice = Slice(x: In, axis: i64, start: i64, end: i64, step: i64, y: Made);
    nn_copy = Copy(x: In, y: Made);
    nn_copy_into = Copy(x: In, y: Given, factor: Factor);
    nn_cast = Cast(x: In, dtype: i32, y: Made);
    nn_cast_into = Cast(x: In, y: Given, factor: Factor);
    nn_cat = Cat(x: Many, count: Count, axis: i64, y: Made);
    nn_cat_into = Cat(x: Many, count: Count, axis: i64, y: Given, factor: Factor);
    nn_slice_assign = SliceAssign(target: In, source: In, axis: i64, start: i64, scale: f64);
    nn_neg = Neg(x: In, y: Made);
    nn_neg_into = Neg(x: In, y: Given, factor: Factor);
    nn_abs = Abs(x: In, y: Made);
    nn_abs_into = Abs(x: In, y: Given, factor: Factor);
    nn_sign = Sign(x: In, y: Made);
    nn_sign_into = Sign(x: In, y: Given, factor: Factor);
    nn_sqrt = Sqrt(x: In, y: Made);
    nn_sqrt_into = Sqrt(x: In, y: Given, factor: Factor);
    nn_rsqrt = Rsqrt(x: In, y: Made);
    nn_rsqrt_into = Rsqrt(x: In, y: Given, factor: Factor);
    nn_exp = Exp(x: In, y: Made);
    nn_exp_into = Exp(x: In, y: Given, factor: Factor);
    nn_log = Log(x: In, y: Made);
    nn_log_into = Log(x: In, y: Given, factor: Factor);
    nn_log1p = Log1p(x: In, y: Made);
    nn_log1p_into = Log1p(x: In, y: Given, factor: Factor);
    nn_sin = Sin(x: In, y: Made);
    nn_sin_into = Sin(x: In, y: Given, factor: Factor);
    nn_cos = Cos(x: In, y: Made);
    nn_cos_into = Cos(x: In, y: Given, factor: Factor);
    nn_atan = Atan(x: In, y: Made);
    nn_atan_into = Atan(x: In, y: Given, factor: Factor);
    nn_tanh = Tanh(x: In, y: Made);
    nn_tanh_into = Tanh(x: In, y: Given, factor: Factor);
    nn_sigmoid = Sigmoid(x: In, y: Made);
    nn_sigmoid_into = Sigmoid(x: In, y: Given, factor: Factor);
    nn_erf = Erf(x: In, y: Made);
    nn_erf_into = Erf(x: In, y: Given, factor: Factor);
    nn_floor = Floor(x: In, y: Made);
    nn_floor_into = Floor(x: In, y: Given, factor: Factor);
    nn_ceil = Ceil(x: In, y: Made);
    nn_ceil_into = Ceil(x: In, y: Given, factor: Factor);
    nn_round = Round(x: In, y: Made);
    nn_round_into = Round(x: In, y: Given, factor: Factor);
    nn_isnan = Isnan(x: In, y: Made);
    nn_isnan_into = Isnan(x: In, y: Given, factor: Factor);
    nn_relu = Relu(x: In, y: Made);
    nn_relu_into = Relu(x: In, y: Given, factor: Factor);
    nn_relu6 = Relu6(x: In, y: Made);
    nn_relu6_into = Relu6(x: In, y: Given, factor: Factor);
    nn_silu = Silu(x: In, y: Made);
    nn_silu_into = Silu(x: In, y: Given, factor: Factor);
    nn_gelu = Gelu(x: In, y: Made);
    nn_gelu_into = Gelu(x: In, y: Given, factor: Factor);
    nn_gelu_tanh = GeluTanh(x: In, y: Made);
    nn_gelu_tanh_into = GeluTanh(x: In, y: Given, factor: Factor);
    nn_clamp = Clamp(x: In, min: Bound, max: Bound, y: Made);
    nn_clamp_into = Clamp(x: In, min: Bound, max: Bound, y: Given, factor: Factor);
    nn_add = Add(a: In, b: In, y: Made);
    nn_add_into = Add(a: In, b: In, y: Given, factor: Factor);
    nn_add_scalar = Add(a: In, b: Immediate, y: Made);
    nn_add_scalar_into = Add(a: In, b: Immediate, y: Given, factor: Factor);
    nn_sub = Sub(a: In, b: In, y: Made);
    nn_sub_into = Sub(a: In, b: In, y: Given, factor: Factor);
    nn_sub_scalar = Sub(a: In, b: Immediate, y: Made);
    nn_sub_scalar_into = Sub(a: In, b: Immediate, y: Given, factor: Factor);
    nn_scalar_sub = Sub(a: Immediate, b: In, y: Made);
    nn_scalar_sub_into = Sub(a: Immediate, b: In, y: Given, factor: Factor);
    nn_mul = Mul(a: In, b: In, y: Made);
    nn_mul_into = Mul(a: In, b: In, y: Given, factor: Factor);
    nn_mul_scalar = Mul(a: In, b: Immediate, y: Made);
    nn_mul_scalar_into = Mul(a: In, b: Immediate, y: Given, factor: Factor);
    nn_div = Div(a: In, b: In, y: Made);
    nn_div_into = Div(a: In, b: In, y: Given, factor: Factor);
    nn_div_scalar = Div(a: In, b: Immediate, y: Made);
    nn_div_scalar_into = Div(a: In, b: Immediate, y: Given, factor: Factor);
    nn_scalar_div = Div(a: Immediate, b: In, y: Made);
    nn_scalar_div_into = Div(a: Immediate, b: In, y: Given, factor: Factor);
    nn_pow = Pow(a: In, b: In, y: Made);
    nn_pow_into = Pow(a: In, b: In, y: Given, factor: Factor);
    nn_pow_scalar = Pow(a: In, b: Immediate, y: Made);
    nn_pow_scalar_into = Pow(a: In, b: Immediate, y: Given, factor: Factor);
    nn_scalar_pow = Pow(a: Immediate, b: In, y: Made);
    nn_scalar_pow_into = Pow(a: Immediate, b: In, y: Given, factor: Factor);
    nn_minimum = Minimum(a: In, b: In, y: Made);
    nn_minimum_into = Minimum(a: In, b: In, y: Given, factor: Factor);
    nn_minimum_scalar = Minimum(a: In, b: Immediate, y: Made);
    nn_minimum_scalar_into = Minimum(a: In, b: Immediate, y: Given, factor: Factor);
    nn_maximum = Maximum(a: In, b: In, y: Made);
    nn_maximum_into = Maximum(a: In, b: In, y: Given, factor: Factor);
    nn_maximum_scalar = Maximum(a: In, b: Immediate, y: Made);
    nn_maximum_scalar_into = Maximum(a: In, b: Immediate, y: Given, factor: Factor);
    nn_eq = Eq(a: In, b: In, y: Made);
    nn_eq_into = Eq(a: In, b: In, y: Given, factor: Factor);
    nn_eq_scalar = Eq(a: In, b: Immediate, y: Made);
    nn_eq_scalar_into = Eq(a: In, b: Immediate, y: Given, factor: Factor);
    nn_ne = Ne(a: In, b: In, y: Made);
    nn_ne_into = Ne(a: In, b: In, y: Given, factor: Factor);
    nn_ne_scalar = Ne(a: In, b: Immediate, y: Made);
    nn_ne_scalar_into = Ne(a: In, b: Immediate, y: Given, factor: Factor);
    nn_lt = Lt(a: In, b: In, y: Made);
    nn_lt_into = Lt(a: In, b: In, y: Given, factor: Factor);
    nn_lt_scalar = Lt(a: In, b: Immediate, y: Made);
    nn_lt_scalar_into = Lt(a: In, b: Immediate, y: Given, factor: Factor);
    nn_le = Le(a: In, b: In, y: Made);
    nn_le_into = Le(a: In, b: In, y: Given, factor: Factor);
    nn_le_scalar = Le(a: In, b: Immediate, y: Made);
    nn_le_scalar_into = Le(a: In, b: Immediate, y: Given, factor: Factor);
    nn_gt = Gt(a: In, b: In, y: Made);
    nn_gt_into = Gt(a: In, b: In, y: Given, factor: Factor);
    nn_gt_scalar = Gt(a: In, b: Immediate, y: Made);
    nn_gt_scalar_into = Gt(a: In, b: Immediate, y: Given, factor: Factor);
    nn_ge = Ge(a: In, b: In, y: Made);
    nn_ge_into = Ge(a: In, b: In, y: Given, factor: Factor);
    nn_ge_scalar = Ge(a: In, b: Immediate, y: Made);
    nn_ge_scalar_into = Ge(a: In, b: Immediate, y: Given, factor: Factor);
    nn_where = Where(condition: In, a: In, b: In, y: Made);
    nn_where_into = Where(condition: In, a: In, b: In, y: Given, factor: Factor);
    nn_masked_fill = MaskedFill(x: In, mask: In, value: f64, y: Made);
    nn_masked_fill_into = MaskedFill(x: In, mask: In, value: f64, y: Given, factor: Factor);
    nn_activation_backward = ActivationBackward(saved: In, dy: In, kind: i32, dx: Made);
    nn_activation_backward_into = ActivationBackward(saved: In, dy: In, kind: i32, dx: Given,
        factor: Factor);
    nn_sum = Sum(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Made);
    nn_sum_into = Sum(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Given,
        factor: Factor);
    nn_sum_abs = SumAbs(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Made);
    nn_sum_abs_into = SumAbs(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Given,
        factor: Factor);
    nn_mean = Mean(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Made);
    nn_mean_into = Mean(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Given,
        factor: Factor);
    nn_max = Max(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Made);
    nn_max_into = Max(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Given,
        factor: Factor);
    nn_min = Min(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Made);
    nn_min_into = Min(x: In, axes: List, axis_count: Count, keepdim: Truth, y: Given,
        factor: Factor);
    nn_var = Var(x: In, axes: List, axis_count: Count, keepdim: Truth, correction: f64, y: Made);
    nn_var_into = Var(x: In, axes: List, axis_count: Count, keepdim: Truth, correction: f64,
        y: Given, factor: Factor);
    nn_argmax = Argmax(x: In, axis: i64, keepdim: Truth, y: Made);
    nn_argmax_into = Argmax(x: In, axis: i64, keepdim: Truth, y: Given, factor: Factor);
    nn_argmin = Argmin(x: In, axis: i64, keepdim: Truth, y: Made);
    nn_argmin_into = Argmin(x: In, axis: i64, keepdim: Truth, y: Given, factor: Factor);
    nn_matmul = Matmul(a: In, b: In, y: Made);
    nn_matmul_into = Matmul(a: In, b: In, y: Given, factor: Factor);
    nn_linear = Linear(x: In, w: In, b: In, residual: In, activation: i32, y: Made, pre: Made);
    nn_linear_into = Linear(x: In, w: In, b: In, residual: In, activation: i32, y: Given,
        y_factor: Factor, pre: Given, pre_factor: Factor);
    nn_linear_backward = LinearBackward(x: In, w: In, dy: In, dx: Made, dw: Made, db: Made);
    nn_linear_backward_into = LinearBackward(x: In, w: In, dy: In, dx: Given, dx_factor: Factor,
        dw: Given, dw_factor: Factor, db: Given, db_factor: Factor);
    nn_softmax = Softmax(x: In, axis: i64, y: Made);
    nn_softmax_into = Softmax(x: In, axis: i64, y: Given, factor: Factor);
    nn_log_softmax = LogSoftmax(x: In, axis: i64, y: Made);
    nn_log_softmax_into = LogSoftmax(x: In, axis: i64, y: Given, factor: Factor);
    nn_softmax_backward = SoftmaxBackward(y: In, dy: In, axis: i64, dx: Made);
    nn_softmax_backward_into = SoftmaxBackward(y: In, dy: In, axis: i64, dx: Given, factor: Factor);
    nn_log_softmax_backward = LogSoftmaxBackward(y: In, dy: In, axis: i64, dx: Made);
    nn_log_softmax_backward_into = LogSoftmaxBackward(y: In, dy: In, axis: i64, dx: Given,
        factor: Factor);
    nn_nll_loss = NllLoss(logp: In, labels: In, options: Options, loss: Made);
    nn_nll_loss_into = NllLoss(logp: In, labels: In, options: Options, loss: Given, factor: Factor);
    nn_nll_loss_backward = NllLossBackward(labels: In, dy: In, classes: i64, options: Options,
        dx: Made);
    nn_nll_loss_backward_into = NllLossBackward(labels: In, dy: In, classes: i64, options: Options,
        dx: Given, factor: Factor);
    nn_cross_entropy = CrossEntropy(logits: In, labels: In, weights: In, options: Options,
        loss: Made, dlogits: Made);
    nn_cross_entropy_into = CrossEntropy(logits: In, labels: In, weights: In, options: Options,
        loss: Given, loss_factor: Factor, dlogits: Given, dlogits_factor: Factor);
    nn_mse = Mse(out: In, target: In, weights: In, reduction: i32, loss: Made, dout: Made);
    nn_mse_into = Mse(out: In, target: In, weights: In, reduction: i32, loss: Given,
        loss_factor: Factor, dout: Given, dout_factor: Factor);
    nn_layer_norm = LayerNorm(x: In, gamma: In, beta: In, eps: f64, y: Made, mean: Made,
        rstd: Made);
    nn_layer_norm_into = LayerNorm(x: In, gamma: In, beta: In, eps: f64, y: Given, y_factor: Factor,
        mean: Given, mean_factor: Factor, rstd: Given, rstd_factor: Factor);
    nn_layer_norm_backward = LayerNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        dx: Made, dgamma: Made, dbeta: Made);
    nn_layer_norm_backward_into = LayerNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        dx: Given, dx_factor: Factor, dgamma: Given, dgamma_factor: Factor, dbeta: Given,
        dbeta_factor: Factor);
    nn_batch_norm = BatchNorm(x: In, gamma: In, beta: In, running_mean: In, running_var: In,
        training: Truth, options: Options, y: Made, mean: Made, rstd: Made);
    nn_batch_norm_into = BatchNorm(x: In, gamma: In, beta: In, running_mean: In, running_var: In,
        training: Truth, options: Options, y: Given, y_factor: Factor, mean: Given,
        mean_factor: Factor, rstd: Given, rstd_factor: Factor);
    nn_batch_norm_backward = BatchNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        training: Truth, dx: Made, dgamma: Made, dbeta: Made);
    nn_batch_norm_backward_into = BatchNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        training: Truth, dx: Given, dx_factor: Factor, dgamma: Given, dgamma_factor: Factor,
        dbeta: Given, dbeta_factor: Factor);
    nn_conv2d = Conv2d(x: In, w: In, b: In, residual: In, options: Options, y: Made);
    nn_conv2d_into = Conv2d(x: In, w: In, b: In, residual: In, options: Options, y: Given,
        factor: Factor);
    nn_conv2d_backward = Conv2dBackward(x: In, w: In, dy: In, options: Options, dx: Made, dw: Made,
        db: Made);
    nn_conv2d_backward_into = Conv2dBackward(x: In, w: In, dy: In, options: Options, dx: Given,
        dx_factor: Factor, dw: Given, dw_factor: Factor, db: Given, db_factor: Factor);
    nn_max_pool2d = MaxPool2d(x: In, kernel: Pair, stride: Pair, options: Options, y: Made);
    nn_max_pool2d_into = MaxPool2d(x: In, kernel: Pair, stride: Pair, options: Options, y: Given,
        factor: Factor);
    nn_max_pool2d_backward = MaxPool2dBackward(x: In, dy: In, kernel: Pair, stride: Pair,
        options: Options, dx: Made);
    nn_max_pool2d_backward_into = MaxPool2dBackward(x: In, dy: In, kernel: Pair, stride: Pair,
        options: Options, dx: Given, factor: Factor);
    nn_avg_pool2d = AvgPool2d(x: In, kernel: Pair, stride: Pair, options: Options, y: Made);
    nn_avg_pool2d_into = AvgPool2d(x: In, kernel: Pair, stride: Pair, options: Options, y: Given,
        factor: Factor);
    nn_avg_pool2d_backward = AvgPool2dBackward(x: In, dy: In, kernel: Pair, stride: Pair,
        options: Options, dx: Made);
    nn_avg_pool2d_backward_into = AvgPool2dBackward(x: In, dy: In, kernel: Pair, stride: Pair,
        options: Options, dx: Given, factor: Factor);
    nn_upsample2d = Upsample2d(x: In, size: Pair, mode: i32, align_corners: Truth, y: Made);
    nn_upsample2d_into = Upsample2d(x: In, size: Pair, mode: i32, align_corners: Truth, y: Given,
        factor: Factor);
    nn_upsample2d_backward = Upsample2dBackward(x: In, dy: In, size: Pair, mode: i32,
        align_corners: Truth, dx: Made);
    nn_upsample2d_backward_into = Upsample2dBackward(x: In, dy: In, size: Pair, mode: i32,
        align_corners: Truth, dx: Given, factor: Factor);
    nn_gather_rows = GatherRows(table: In, indices: In, y: Made);
    nn_gather_rows_into = GatherRows(table: In, indices: In, y: Given, factor: Factor);
    nn_scatter_add_rows = ScatterAddRows(table: In, indices: In, rows: In);
    nn_sgd_update = SgdUpdate(p: In, g: In, v: In, lr: f64, momentum: f64, scale: f64);
    nn_adam_update = AdamUpdate(p: In, g: In, m: In, v: In, rate: f64, options: Options);
    nn_attention = Attention(q: In, k: In, v: In, mask: In, options: Options, y: Made, lse: Made);
    nn_attention_into = Attention(q: In, k: In, v: In, mask: In, options: Options, y: Given,
        y_factor: Factor, lse: Given, lse_factor: Factor);
    nn_attention_backward = AttentionBackward(q: In, k: In, v: In, dy: In, mask: In, y: In, lse: In,
        options: Options, dq: Made, dk: Made, dv: Made);
    nn_attention_backward_into = AttentionBackward(q: In, k: In, v: In, dy: In, mask: In, y: In,
        lse: In, options: Options, dq: Given, dq_factor: Factor, dk: Given, dk_factor: Factor,
        dv: Given, dv_factor: Factor);
    nn_hardswish = Hardswish(x: In, y: Made);
    nn_hardswish_into = Hardswish(x: In, y: Given, factor: Factor);
    nn_hardsigmoid = Hardsigmoid(x: In, y: Made);
    nn_hardsigmoid_into = Hardsigmoid(x: In, y: Given, factor: Factor);
    nn_gather = Gather(x: In, indices: In, axis: i64, y: Made);
    nn_gather_into = Gather(x: In, indices: In, axis: i64, y: Given, factor: Factor);
    nn_scatter = Scatter(target: In, indices: In, source: In, axis: i64, reduce: i32);
    nn_index_select = IndexSelect(x: In, indices: In, axis: i64, y: Made);
    nn_index_select_into = IndexSelect(x: In, indices: In, axis: i64, y: Given, factor: Factor);
    nn_index_add = IndexAdd(target: In, indices: In, source: In, axis: i64);
    nn_sort = Sort(x: In, axis: i64, descending: Truth, values: Made, indices: Made);
    nn_sort_into = Sort(x: In, axis: i64, descending: Truth, values: Given, values_factor: Factor,
        indices: Given, indices_factor: Factor);
    nn_topk = Topk(x: In, k: i64, axis: i64, largest: Truth, values: Made, indices: Made);
    nn_topk_into = Topk(x: In, k: i64, axis: i64, largest: Truth, values: Given,
        values_factor: Factor, indices: Given, indices_factor: Factor);
    nn_cumsum = Cumsum(x: In, axis: i64, y: Made);
    nn_cumsum_into = Cumsum(x: In, axis: i64, y: Given, factor: Factor);
    nn_cumprod = Cumprod(x: In, axis: i64, y: Made);
    nn_cumprod_into = Cumprod(x: In, axis: i64, y: Given, factor: Factor);
    nn_flip = Flip(x: In, axes: List, axis_count: Count, y: Made);
    nn_flip_into = Flip(x: In, axes: List, axis_count: Count, y: Given, factor: Factor);
    nn_pad = Pad(x: In, axis: i64, before: i64, after: i64, mode: i32, value: f64, y: Made);
    nn_pad_into = Pad(x: In, axis: i64, before: i64, after: i64, mode: i32, value: f64, y: Given,
        factor: Factor);
    nn_rms_norm = RmsNorm(x: In, gamma: In, eps: f64, y: Made, rstd: Made);
    nn_rms_norm_into = RmsNorm(x: In, gamma: In, eps: f64, y: Given, y_factor: Factor, rstd: Given,
        rstd_factor: Factor);
    nn_rms_norm_backward = RmsNormBackward(x: In, dy: In, rstd: In, gamma: In, dx: Made,
        dgamma: Made);
    nn_rms_norm_backward_into = RmsNormBackward(x: In, dy: In, rstd: In, gamma: In, dx: Given,
        dx_factor: Factor, dgamma: Given, dgamma_factor: Factor);
    nn_group_norm = GroupNorm(x: In, gamma: In, beta: In, groups: i64, eps: f64, y: Made,
        mean: Made, rstd: Made);
    nn_group_norm_into = GroupNorm(x: In, gamma: In, beta: In, groups: i64, eps: f64, y: Given,
        y_factor: Factor, mean: Given, mean_factor: Factor, rstd: Given, rstd_factor: Factor);
    nn_group_norm_backward = GroupNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        groups: i64, dx: Made, dgamma: Made, dbeta: Made);
    nn_group_norm_backward_into = GroupNormBackward(x: In, dy: In, mean: In, rstd: In, gamma: In,
        groups: i64, dx: Given, dx_factor: Factor, dgamma: Given, dgamma_factor: Factor,
        dbeta: Given, dbeta_factor: Factor);
    nn_rope = Rope(x: In, cos: In, sin: In, interleaved: Truth, y: Made);
    nn_rope_into = Rope(x: In, cos: In, sin: In, interleaved: Truth, y: Given, factor: Factor);
    nn_adaptive_avg_pool2d = AdaptiveAvgPool2d(x: In, size: Pair, y: Made);
    nn_adaptive_avg_pool2d_into = AdaptiveAvgPool2d(x: In, size: Pair, y: Given, factor: Factor);
    nn_adaptive_avg_pool2d_backward = AdaptiveAvgPool2dBackward(x: In, dy: In, size: Pair,
        dx: Made);
    nn_adaptive_avg_pool2d_backward_into = AdaptiveAvgPool2dBackward(x: In, dy: In, size: Pair,
        dx: Given, factor: Factor);
    nn_quantize = Quantize(x: In, format: i32, y: Made);
    nn_quantize_into = Quantize(x: In, format: i32, y: Given, factor: Factor);
    nn_dequantize = Dequantize(w: In, format: i32, dtype: i32, y: Made);
    nn_dequantize_into = Dequantize(w: In, format: i32, y: Given, factor: Factor);
    nn_quantized_linear = QuantizedLinear(x: In, w: In, b: In, residual: In, format: i32,
        activation: i32, y: Made, pre: Made);
    nn_quantized_linear_into = QuantizedLinear(x: In, w: In, b: In, residual: In, format: i32,
        activation: i32, y: Given, y_factor: Factor, pre: Given, pre_factor: Factor);
    nn_quantized_gather_rows = QuantizedGatherRows(table: In, indices: In, format: i32, dtype: i32,
        y: Made);
    nn_quantized_gather_rows_into = QuantizedGatherRows(table: In, indices: In, format: i32,
        y: Given, factor: Factor);
}
