"""The dtype in which `torch.autocast` runs each operator on the device. The rules follow CUDA's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import memory, private
from .private import OpOverload, schema, tree_leaves, tree_map_only

# Gives the dtype, from autocast's own and from the call's arguments.
Rule = Callable[[torch.dtype, Any], torch.dtype]

_NARROW = """_convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm
    bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell
    matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDE = """_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy
    binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    cross_entropy_loss cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm
    hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm linalg_matrix_sqrth
    linalg_vector_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss
    multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm nuclear_norm
    pdist poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss
    soft_margin_loss softmax softplus sum tan triplet_margin_loss upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d"""
_WIDEST = """addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot
    vdot"""


def _is_eligible(x: Any) -> bool:
    is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
    return is_float and memory.holds(x) and x.dtype != torch.float64


def _widest(narrow: torch.dtype, arguments: Any) -> torch.dtype:
    given = {x.dtype for x in tree_leaves(arguments) if _is_eligible(x)}
    return narrow if given == {narrow} else torch.float32


_RULES: dict[str, Rule] = {
    _NARROW: lambda narrow, _: narrow,
    _WIDE: lambda *_: torch.float32,
    _WIDEST: _widest,
}


def _run(operator: OpOverload, rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    dtype = rule(torch.get_autocast_dtype(private.NAME), (args, kwargs))
    with private.without_autocast():
        args, kwargs = tree_map_only(_is_eligible, lambda x: x.to(dtype), (args, kwargs))
        return operator(*args, **kwargs)


def register() -> None:
    for names, rule in _RULES.items():
        for name in names.split():
            for operator in private.overloads(name):
                if not schema(operator).is_mutable:
                    kernel = functools.partial(_run, operator, rule)
                    private.register(operator, kernel, private.AUTOCAST_KEY)
