"""Graphs in which few nodes see a size that changes, as when a language model's cache grows.

Recording all of such a graph for each size would take longer than running it. So each stretch of
the other nodes is a piece that is recorded once, and those few run call by call in between.
"""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from nn_host import Tensor

from ._nodes import FORMAT, FROZEN, fake, is_tensor, is_view, source
from ._recordings import Recordings

aten = torch.ops.aten

# These gain most from a recording, which packs their weights.
_PRODUCTS = {aten.mm.default, aten.addmm.default, aten.convolution.default}
# Fewer nodes are not worth a graph.
_FEWEST = 4


def stretches(graph: fx.Graph) -> list[list[fx.Node]]:
    """The nodes of each piece, or none where it is better to record the whole for each size."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    varying = set(filter(_varies, calls))
    computing = [node for node in calls if is_tensor(node) and not is_view(node)]
    few = [node for node in computing if node in varying]
    has_weights = any(node.target in _PRODUCTS or FORMAT in node.meta for node in few)
    if not varying or 2 * len(few) > len(computing) or has_weights:
        return []
    runs = itertools.groupby(
        calls, lambda node: node in varying or node.target is aten.copy_.default
    )
    steady = [list(run) for is_apart, run in runs if not is_apart]
    return [run for run in steady if len(run) >= _FEWEST and _passes_only_tensors(run)]


def _varies(node: fx.Node) -> bool:
    values = [fake(each) for each in (node, *source(node).all_input_nodes)]
    leaves = torch.utils._pytree.tree_leaves(values)
    return any(
        not torch.is_tensor(each) or has_free_symbols(each) for each in leaves if each is not None
    )


def _sides(nodes: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
    """What some nodes read from others, and which of them others read."""
    inside = set(nodes)
    read = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
    return (
        [each for each in read if each not in inside],
        [node for node in nodes if not inside.issuperset(node.users)],
    )


def _passes_only_tensors(nodes: Sequence[fx.Node]) -> bool:
    return all(map(is_tensor, itertools.chain(*_sides(nodes))))


class _Piece:
    def __init__(self, graph: fx.Graph) -> None:
        self._compute = fx.GraphModule({}, graph).forward

    def run(self, kept: Recordings, constants: Sequence[Tensor], inputs: Sequence[Tensor]) -> Any:
        key = (self, *(each.strides for each in inputs))
        return kept.run(key, lambda inputs: self._compute(*constants, *inputs), inputs)


def gather(nodes: Sequence[fx.Node], lowered: Mapping[fx.Node, fx.Node], kept: fx.Node) -> None:
    """Makes one call of what a stretch was lowered to. `kept` gives that graph's `Recordings`."""
    members = [lowered[node] for node in nodes]
    read, outputs = _sides(members)
    constants = [each for each in read if each.meta.get(FROZEN)]
    inputs = [each for each in read if not each.meta.get(FROZEN)]

    inner = fx.Graph()
    copies = {each: inner.placeholder(each.name) for each in constants + inputs}
    for member in members:
        copies[member] = inner.node_copy(member, copies.__getitem__)
    inner.output([copies[each] for each in outputs])

    outer = kept.graph
    with outer.inserting_before(members[0]):
        call = outer.call_function(_Piece(inner).run, (kept, constants, inputs))
        for at, output in enumerate(outputs):
            output.replace_all_uses_with(outer.call_function(operator.getitem, (call, at)))
    for member in reversed(members):
        outer.erase_node(member)
