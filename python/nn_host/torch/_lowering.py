"""Turns a segment's ATen graph into a function on nn's tensors."""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

import nn_host
from nn_host import Tensor

from . import _pieces
from ._device.private import NAME
from ._nodes import DTYPES, LOOSE, MOST_AXES, fake, is_tensor, results, stride_order, tensors
from ._ops import TABLE
from ._ops.table import ALIKE, Declined, Site, arguments, arranged, cast
from ._recordings import Recordings

# The graph is valid, so with these nn only says that a call is not its kind.
_REFUSALS = (Declined, nn_host.DTypeError, nn_host.ShapeError, nn_host.InvalidError)
_BAD_INDEX = re.compile(r"(index|label) -?\d+.* out of range")


class Refused(Exception):
    """A node, or an eager call, turned out to be one that nn cannot take. No input has changed."""

    def __init__(self, node: fx.Node | None, reason: str) -> None:
        self.node = node
        self.reason = reason


def why_not(
    node: fx.Node, is_lowered: bool = False, places: Container[str] = ("cpu", NAME)
) -> str | None:
    """Why nn cannot take a node, as far as that shows before it runs."""
    if not is_lowered and node.target not in TABLE:
        return "it has no such operator"
    for tensor in tensors(node):
        if tensor.dtype not in DTYPES:
            return f"it has no dtype {tensor.dtype}"
        if tensor.device.type not in places:
            return f"a tensor is on {tensor.device}"
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
            return "a tensor is not a plain array"
        if tensor.ndim > MOST_AXES:
            return f"a tensor has more than {MOST_AXES} axes"
    alike = (fake(arguments(node)[at]) for at in ALIKE.get(node.target, ()))
    if len({each.dtype for each in alike if torch.is_tensor(each) and each.ndim}) > 1:
        return "its operands differ in dtype"
    return None


class Lowered:
    """Makes the calls of nn that a graph stands for, at whatever sizes its inputs have.

    It records and replays its `pieces` itself. If it has none, the caller may record all of it.
    """

    def __init__(self, graph: fx.Graph, backend: nn_host.Backend) -> None:
        writes = [node for node in graph.nodes if node.target is torch.ops.aten.copy_.default]
        outputs = results(graph)
        self._orders = [
            stride_order(fake(node)) if is_tensor(node) and not node.meta.get(LOOSE) else None
            for node in outputs
        ]
        lowered = fx.Graph()
        kept = lowered.placeholder("nn_recordings")
        copies: dict[fx.Node, fx.Node] = {}
        for node in graph.nodes:
            if node.op == "output" or node in writes:
                continue
            if isinstance(node.target, OpOverload):
                operands = fx.node.map_arg(arguments(node), copies.__getitem__)
                copies[node] = lowered.call_function(entry_of(node, backend), operands)
            else:
                copies[node] = lowered.node_copy(node, copies.__getitem__)
        targets, sources = ([copies[node.args[at]] for node in writes] for at in (0, 1))
        lowered.output(([copies[node] for node in outputs] + sources, targets))
        stretches = _pieces.stretches(graph)
        for nodes in stretches:
            _pieces.gather(nodes, copies, kept)
        self.pieces = len(stretches)
        self._compute = fx.GraphModule({}, lowered).forward

    def __call__(self, kept: Recordings, inputs: Sequence[Any]) -> list[Any]:
        values, targets = self._compute(kept, *inputs)
        _own(values, self._orders, inputs)
        count = len(self._orders)
        for target, value in zip(targets, values[count:], strict=True):
            target.copy_from(cast(value, target.dtype))
        return values[:count]  # type: ignore[no-any-return]


def entry_of(node: fx.Node, backend: nn_host.Backend) -> Callable[..., Any]:
    """A node's entry of the table, whose results then get the dtypes that PyTorch expects."""
    lower = TABLE[node.target]
    site = Site(node, backend)
    dtype = site.dtype if is_tensor(node) else None
    dtypes = site.dtypes if isinstance(fake(node), tuple | list) else None

    def call(*operands: Any) -> Any:
        try:
            result = lower(site, *operands)
            if dtype is not None:
                return result if result.dtype == dtype else cast(result, dtype)
            if dtypes is not None:
                pairs = zip(result, dtypes, strict=False)
                return [
                    None if want is None or each is None else cast(each, want)
                    for each, want in pairs
                ]
            return result
        except _REFUSALS as why:
            reason = str(why).rstrip(".")
            # That is the fault of one input's values, and the next may be right.
            if isinstance(why, nn_host.InvalidError) and _BAD_INDEX.search(reason):
                raise
        raise Refused(node, reason)

    return call


def _own(values: list[Any], orders: Sequence[list[int] | None], inputs: Sequence[Any]) -> None:
    """Gives each value memory of its own with no gaps, in its order if it has one.

    The table copies only where it must, so a value may be another one, an input or a broadcast.
    """
    taken = set(map(id, inputs))
    for at, value in enumerate(values):
        if isinstance(value, Tensor):
            if id(value) in taken or not nn_host._native.is_unique(value):
                value = value.copy()
            values[at] = arranged(value, orders[at] if at < len(orders) else None)
            taken.add(id(values[at]))
