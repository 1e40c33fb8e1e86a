"""Matrix products."""

from collections.abc import Container
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nn_host import Tensor

from .._nodes import FORMAT, fake, is_view, source
from .table import FLOATS, Number, Site, aten, lowers

# How many inputs a block of weights has.
_BLOCK = 32


def _origin(node: fx.Node) -> fx.Node:
    """What it is a view or a cast of."""
    while is_view(node) or node.target is aten._to_copy.default:
        node = source(node).all_input_nodes[0]
    return node


def mark_weights(graph: fx.Graph, block_format: str, weights: Container[fx.Node]) -> None:
    """Marks the products by one matrix of some constant weights, with inputs for whole blocks."""
    for node in graph.nodes:
        if node.target in (aten.mm.default, aten.addmm.default, aten.bmm.default):
            weight = fake(node.args[-1])
            is_one = weight.ndim == 2 or statically_known_true(weight.stride(0) == 0)
            fits = weight.is_floating_point() and statically_known_true(
                (weight.shape[-2] % _BLOCK == 0) & (weight.numel() > 0)
            )
            if is_one and fits and _origin(node.args[-1]) in weights:
                node.meta[FORMAT] = block_format


def _linear(site: Site, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Any:
    """A recording quantizes a constant once."""
    weight = (b if b.ndim == 2 else b.select(0, 0)).transpose()
    if block_format := site.node.meta.get(FORMAT):
        blocks = site.call("quantize", weight, format=block_format)
        return site.call("quantized_linear", a, blocks, bias, format=block_format)[0]
    return site.call("linear", a, weight, bias)[0]


@lowers(aten.mm.default, aten.bmm.default, alike=(0, 1))
def matmul(site: Site, a: Tensor, b: Tensor, dtype: str | None = None) -> Any:
    if FORMAT in site.node.meta:
        return _linear(site, a, b)
    return site.call("matmul", site.promote(a, dtype), site.promote(b, dtype))


@lowers(aten.mv.default, alike=(0, 1))
def mv(site: Site, matrix: Tensor, vector: Tensor) -> Any:
    return matmul(site, vector.unsqueeze(0), matrix.transpose()).squeeze(0)


@lowers(aten.addmm.default, aten.baddbmm.default, alike=(0, 1, 2))
def addmm(site: Site, term: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Any:
    if alpha == beta == 1 and b.ndim == 2 and term.shape == b.shape[1:] and site.dtype in FLOATS:
        return _linear(site, a, b, term)
    # The parts may not fit f16 where the whole does, as with attention's scores.
    is_scaled = alpha != 1 or beta not in (0, 1)
    y = matmul(site, a, b, "f32" if site.dtype == "f16" and is_scaled else None)
    if alpha != 1:
        y = y * site.promote(alpha)
    # A factor of 0 also hides NaN.
    if beta != 0:
        term = site.promote(term, y.dtype if site.dtype in FLOATS else None)
        y = y + (term if beta == 1 else term * site.promote(beta))
    return y


@lowers(aten.addbmm.default, alike=(0, 1, 2))
def addbmm(site: Site, term: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Any:
    batch, rows, depth = a.shape
    side_by_side = a.swap_axes(0, 1).reshape([rows, batch * depth])
    return addmm(site, term, side_by_side, b.reshape([batch * depth, b.shape[2]]), beta, alpha)
