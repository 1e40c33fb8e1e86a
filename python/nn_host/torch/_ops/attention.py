"""Scaled dot-product attention. With dropout, PyTorch spells it out instead."""

from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nn_host import Tensor

from .._nodes import fake
from .table import HALVES, Declined, Site, aten, cast, lowers, widened

_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default


def share_heads(graph: fx.Graph) -> None:
    """Lets attention read the keys and values that a model has repeated for its groups of heads."""
    for node in graph.find_nodes(op="call_function", target=_ATTENTION):
        keys, values = map(_before_repeating, node.args[1:3])
        if keys and values and statically_known_true(fake(keys).shape[1] == fake(values).shape[1]):
            node.args = (node.args[0], keys, values, *node.args[3:])
    graph.eliminate_dead_code()


def _before_repeating(node: Any) -> fx.Node | None:
    """x, if a node is `x[:, :, None].expand(batch, heads, count, length, width).flatten(1, 2)`."""
    merged = fake(node).shape
    if node.target not in (aten.view.default, aten._unsafe_view.default):
        return None
    node = node.args[0]
    node = node.args[0] if node.target is aten.clone.default else node
    if node.target is not aten.expand.default:
        return None
    expanded = fake(node).shape
    node = node.args[0]
    if node.target is not aten.unsqueeze.default or node.args[1] != 2:
        return None
    x: fx.Node = node.args[0]
    shape = fake(x).shape
    if (len(shape), len(expanded), len(merged)) != (4, 5, 4):
        return None
    wanted = [*shape, shape[0], *shape[2:]]
    found = [*expanded[:2], *expanded[3:], merged[0], *merged[2:]]
    is_same = all(statically_known_true(a == b) for a, b in zip(wanted, found, strict=True))
    return x if is_same else None


def _beside(mask: Tensor | None, q: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    """The operands in one dtype. A mask in f32 is not rounded to the 16 bits of the others."""
    dtype = "f32" if mask is not None and mask.dtype == "f32" and q.dtype in HALVES else q.dtype
    return [
        each if each is None or each.dtype == "bool" else cast(each, dtype) for each in (q, *others)
    ]


def _masking(
    site: Site, q: Tensor, k: Tensor, dropout: float, causal: bool, mask: Tensor | None
) -> tuple[Tensor | None, bool]:
    """nn's mask and `causal`. PyTorch aligns the queries with the first keys, and nn with the last."""
    if dropout != 0:
        raise Declined("it has dropout")
    queries = q.shape[2]
    keys = k.shape[2]
    if not causal or queries == keys:
        return mask, causal
    is_seen = site.positions([queries, keys], "index.s[0] - index.s[1]") >= 0
    return is_seen if mask is None else site.call("where", is_seen, mask, float("-inf")), False


@lowers(_ATTENTION, alike=(0, 1, 2))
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
    return site.call("attention", *_beside(mask, q, k, v, mask), causal=causal, scale=scale)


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
    operands = (*_beside(mask, q, k, v, dy, mask, y), widened(lse))
    return site.call("attention_backward", *operands, causal=causal, scale=scale)
