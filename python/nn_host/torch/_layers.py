"""Spellings of the operators that stand for a whole layer of `torch.nn` or for its gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x.flatten(0, 1), weight.t()).view(*x.shape[:2], len(weight))


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> Any:
    if q.is_nested:
        return NotImplemented
    projections = zip((q, k, v), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (_linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in projections)
    if mask is not None:
        # It hides the keys where it is not 0. Type 1 has a row for each entry of the batch.
        mask = mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask
        mask = torch.where(mask != 0, -torch.inf, 0).to(q.dtype)
    if needs_weights:
        scores = q @ k.transpose(2, 3) * q.shape[3] ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(3)
        y = weights @ v
        weights = weights.mean(1) if averages else weights
    else:
        y, _ = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)
        weights = q.new_empty(0)
    return _linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Any:
    if x.is_nested:
        return NotImplemented
    projections, (uses_gelu, norms_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(x: Tensor) -> Tensor:
        return _linear((aten.gelu if uses_gelu else aten.relu)(_linear(x, *up)), *down)

    for step, norm in ((attend, first_norm), (feed, second_norm)):
        if norms_first:
            x = x + step(aten.native_layer_norm(x, [width], *norm, eps)[0])
        else:
            x = aten.native_layer_norm(x + step(x), [width], *norm, eps)[0]
    return x


def _weight_norm_backward(dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, axis: int) -> Any:
    others = [each for each in range(v.ndim) if each != axis]
    dg = ((dw * v).sum(others, keepdim=True) if others else dw * v) / norms
    return (g / norms * (dw - v * dg / norms)).to(v.dtype), dg.to(g.dtype)


LAYERS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
}
