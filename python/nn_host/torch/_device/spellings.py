"""Operators that only eager mode meets, in terms of others."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._decompositions import decompositions
from . import host, memory
from .private import OpOverload, get_decompositions

aten = torch.ops.aten
Maybe: TypeAlias = Tensor | None


def _batch_norm(
    x: Tensor,
    gamma: Maybe,
    beta: Maybe,
    mean: Maybe,
    variance: Maybe,
    training: bool,
    *rates: float,
) -> Any:
    """Its schema hides that it updates the running statistics."""
    if mean is None or variance is None:
        return aten._native_batch_norm_legit.no_stats(x, gamma, beta, training, *rates)
    if not training:
        return aten._native_batch_norm_legit_no_training(x, gamma, beta, mean, variance, *rates)
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional(
        x, gamma, beta, mean, variance, True, *rates
    )
    memory.copy(mean, new_mean)
    memory.copy(variance, new_variance)
    return tuple(results)


def _index_put(x: Tensor, indices: Any, new: Tensor, accumulate: bool = False, *_: Any) -> Any:
    host.check_devices(aten.index_put_.default, (x, indices, new), {})
    return x.copy_(aten.index_put(x, indices, new, accumulate))


def _made_into(make: Callable[..., Tensor], /, *args: Any, out: Tensor) -> Tensor:
    values = make(*args, dtype=out.dtype, device=out.device)
    return out.resize_(values.shape).copy_(values)


def _assert(holds: Tensor, message: str = "an assertion on a tensor has failed") -> None:
    if not holds:
        raise RuntimeError(message)


def _equal(a: Tensor, b: Tensor) -> bool:
    host.check_devices(aten.equal.default, (a, b), {})
    return a.shape == b.shape and not (a != b).any()


def _unscale(gradients: Sequence[Tensor], is_spoilt: Tensor, factor: Tensor) -> None:
    for gradient in gradients:
        is_spoilt.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(factor.reshape(()))


def _update_scale(
    scale: Tensor, streak: Tensor, is_spoilt: Tensor, growth: float, backoff: float, patience: int
) -> Tensor:
    is_sound = is_spoilt.reshape(()) == 0
    is_due = streak + 1 == patience
    grown = torch.where(is_due & (scale * growth).isfinite(), scale * growth, scale)
    streak.copy_(torch.where(is_sound & ~is_due, streak + 1, 0))
    return scale.copy_(torch.where(is_sound, grown, scale * backoff))


KERNELS: dict[OpOverload, Callable[..., Any]] = {
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
    aten._index_put_impl_.default: _index_put,
    aten._native_batch_norm_legit.default: _batch_norm,
    # Told otherwise, TransformerEncoder would turn a padded batch into a nested tensor.
    aten._nested_tensor_from_mask_left_aligned.default: lambda *_: False,
    aten.arange.start_out: functools.partial(_made_into, aten.arange.start_step),
    aten.eye.m_out: functools.partial(_made_into, decompositions()[aten.eye.m]),
    aten.linspace.out: functools.partial(_made_into, decompositions()[aten.linspace.default]),
    aten.equal.default: _equal,
    aten.native_batch_norm.default: _batch_norm,
    aten.zero_.default: lambda x: aten.fill_.Scalar(x, 0),
}


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Maybe = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """PyTorch would spell it out for any added device. The table has the CPU's fused operator."""
    if not q.dtype == k.dtype == v.dtype:
        raise RuntimeError(f"attention needs one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, q.dtype):
        raise RuntimeError(f"attn_mask must be bool, float32 or as the query is, not {mask.dtype}")
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0, -torch.inf).to(q.dtype)
    is_fused = (
        q.ndim == k.ndim == 4
        and k.shape == v.shape
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and q.numel() > 0
        and k.numel() > 0
        and (q.shape[1] % k.shape[1] == 0 if enable_gqa else q.shape[1] == k.shape[1])
        and dropout == 0
        and (mask is None or (mask.ndim in (2, 4) and not mask.requires_grad and not causal))
    )
    options = {"attn_mask": mask, "is_causal": causal, "scale": scale}
    if is_fused:
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)[0]
    options |= {"dropout_p": dropout, "enable_gqa": enable_gqa}
    return aten._scaled_dot_product_attention_math(q, k, v, **options)[0]


def _sum(*terms: Maybe) -> Tensor:
    return functools.reduce(torch.add, (term for term in terms if term is not None))


def _lstm_cell(given: Tensor, own: Tensor, cell: Tensor, *biases: Maybe) -> Any:
    admit, keep, candidate, show = _sum(given, own, *biases).chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(
    given: Tensor, own: Tensor, state: Tensor, bias: Maybe = None, own_bias: Maybe = None
) -> Any:
    first, second = _sum(given, bias).chunk(3, 1), _sum(own, own_bias).chunk(3, 1)
    reset, keep = ((first[gate] + second[gate]).sigmoid() for gate in (0, 1))
    return torch.lerp((first[2] + reset * second[2]).tanh(), state, keep), state.new_empty(0)


_RESAMPLING = """_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d"""

# Autograd sees the operators that these are made of, so their gradients need no kernels.
DIFFERENTIABLE: dict[OpOverload, Callable[..., Any]] = {
    **get_decompositions([getattr(aten, name).default for name in _RESAMPLING.split()]),
    aten._thnn_fused_gru_cell.default: _gru_cell,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten.scaled_dot_product_attention.default: _attention,
}
