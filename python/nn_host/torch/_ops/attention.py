"""Scaled dot-product attention. With dropout, PyTorch spells it out instead."""

from typing import Any

from nn_host import Tensor

from .table import Declined, Site, aten, cast, lowers, widened


def _masking(
    site: Site, q: Tensor, k: Tensor, dropout: float, causal: bool, mask: Tensor | None
) -> tuple[Tensor | None, bool]:
    """nn's mask and `causal`. PyTorch aligns the queries with the first keys, and nn with the last."""
    if dropout != 0:
        raise Declined("it has dropout")
    mask = None if mask is None else cast(mask, q.dtype)
    queries = q.shape[2]
    keys = k.shape[2]
    if not causal or queries == keys:
        return mask, causal
    is_seen = site.positions([queries, keys], "index.s[0] - index.s[1]") >= 0
    return is_seen if mask is None else site.call("where", is_seen, mask, float("-inf")), False


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    site: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> Any:
    mask, causal = _masking(site, q, k, dropout, causal, mask)
    return site.call("attention", q, k, v, mask, causal=causal, scale=scale)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    site: Site,
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    lse: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> Any:
    mask, causal = _masking(site, q, k, dropout, causal, mask)
    operands = (q, k, v, dy, mask, y, widened(lse))
    return site.call("attention_backward", *operands, causal=causal, scale=scale)
