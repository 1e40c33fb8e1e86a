"""Which operators `torch.autocast` runs in 16 bits on the device, and which in f32."""

import functools
from typing import Any

import torch

from . import memory, private
from .private import OpOverload, schema, tree_map_only

_NARROW = """addbmm addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d convolution einsum gru_cell linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention"""
_WIDE = """binary_cross_entropy_with_logits cdist cosine_similarity cross_entropy_loss cumprod cumsum
    exp expm1 group_norm huber_loss kl_div l1_loss layer_norm linalg_vector_norm log log10 log1p log2
    log_softmax logsumexp mse_loss nll_loss nll_loss2d norm pow prod reciprocal rms_norm rsqrt
    smooth_l1_loss softmax softplus sum"""


def _run(operator: OpOverload, is_narrow: bool, /, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype(private.NAME) if is_narrow else torch.float32

    def cast(x: torch.Tensor) -> torch.Tensor:
        is_eligible = memory.holds(x) and x.is_floating_point() and x.dtype != torch.float64
        return x.to(dtype) if is_eligible else x

    with private.without_autocast():
        args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
        return operator(*args, **kwargs)


def register() -> None:
    for names, is_narrow in ((_NARROW, True), (_WIDE, False)):
        for name in names.split():
            for operator in private.overloads(name):
                if not schema(operator).is_mutable:
                    kernel = functools.partial(_run, operator, is_narrow)
                    private.register(operator, kernel, private.AUTOCAST_KEY)
