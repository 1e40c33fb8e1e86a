"""Divides an ATen graph between nn and PyTorch.

The work runs in phases: PyTorch's are even, and each odd one is a segment for nn. Most graphs have
just one of those. Views and arithmetic on sizes belong to no phase, and are repeated in each that
needs them. So only whole tensors pass between phases, and PyTorch itself makes each view that it
sees, which then aliases what it should.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from . import _fallbacks
from ._lowering import why_not
from ._nodes import FROZEN, LOOSE, fake, is_dense, is_tensor, is_view, source, stride_order, tensors
from ._options import Options
from ._segment import Segment

aten = torch.ops.aten

# PyTorch runs these too, but they compute nothing, and so are no fallbacks.
_BOOKKEEPING = {
    aten._assert_async,
    aten._assert_scalar,
    aten._local_scalar_dense,
    aten.copy_,
    aten.set_,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
    aten.sym_is_contiguous,
    aten.sym_storage_offset,
    aten.sym_stride,
}


def partition(
    module: fx.GraphModule, options: Options, refused: Mapping[fx.Node, str] | None = None
) -> Callable[..., Any]:
    """A function that does what a graph does. `refused` says why nn will not take some nodes."""
    phases = _Phases(module.graph, options, refused or {})
    outer = _Outer(module, phases, options)
    run: Callable[..., Any] = fx.GraphModule(module, outer.graph).forward
    return run


class _Phases:
    """Puts each node in the first phase of its side that has its inputs."""

    def __init__(self, graph: fx.Graph, options: Options, refused: Mapping[fx.Node, str]) -> None:
        self.of: dict[fx.Node, int] = {}
        self.floating: set[fx.Node] = set()
        self.members: dict[int, list[fx.Node]] = defaultdict(list)
        self.fallbacks: Counter[str] = Counter()
        self._options = options
        self._refused = refused
        # PyTorch's nodes keep their order, and no node crosses one that writes.
        self._last_of_torch = 0
        self._last_write = 0
        self._last = 0
        for node in graph.nodes:
            if node.op != "output" and node.target is not aten._assert_tensor_metadata.default:
                self._place(node)
        self._take_writes()

    def _place(self, node: fx.Node) -> None:
        ready = max((self.of[each] for each in node.all_input_nodes), default=0)
        if node.op != "call_function":
            return self._add(node, 0)
        if node.target is operator.getitem:
            return self._add(node, ready, floats=source(node) in self.floating)
        if next(tensors(node), None) is None and not isinstance(node.target, OpOverload):
            return self._add(node, ready, floats=True)

        reason = self._refused.get(node) or why_not(node)
        if reason is None:
            floats = is_view(node)
            return self._add(node, ready if floats else max(ready, self._last_write) | 1, floats)

        writes = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
        ready = self._last if writes else max(ready, self._last_of_torch)
        self._last_of_torch = ready + ready % 2
        if writes:
            self._last_write = self._last_of_torch
        if not is_view(node) and getattr(node.target, "overloadpacket", None) not in _BOOKKEEPING:
            _fallbacks.allow(str(node.target), reason, self._options.strict)
            self.fallbacks[str(node.target)] += 1
        return self._add(node, self._last_of_torch)

    def _add(self, node: fx.Node, phase: int, floats: bool = False) -> None:
        self.of[node] = phase
        if floats:
            self.floating.add(node)
        else:
            self.members[phase].append(node)
            self._last = max(self._last, phase)

    def _take_writes(self) -> None:
        """Lets the only segment store the new values of the inputs, if it shares their memory."""

        def stores_input(node: fx.Node) -> bool:
            return (
                node.target is aten.copy_.default
                and not node.users
                and node.all_input_nodes[0].op == "placeholder"
                and why_not(node, is_lowered=True) is None
                and (self._options.backend.uses_host_memory or not fake(node).is_cpu)
            )

        writes = self.members.get(2, [])
        if self._last == 2 and all(map(stores_input, writes)):
            self.of.update(dict.fromkeys(writes, 1))
            self.members[1] += self.members.pop(2)


class _Inner:
    """The graph of one segment."""

    def __init__(self, phases: _Phases, phase: int) -> None:
        self.graph = fx.Graph()
        self.inputs: list[fx.Node] = []
        self.copies: dict[fx.Node, fx.Node] = {}
        self._floating = phases.floating
        self._last_input: fx.Node | None = None
        for node in phases.members[phase]:
            self.copies[node] = self.graph.node_copy(node, self._fetch)

    def _fetch(self, node: fx.Node) -> fx.Node:
        if node not in self.copies:
            is_repeated = node in self._floating
            self.copies[node] = (
                self.graph.node_copy(node, self._fetch) if is_repeated else self._input(node)
            )
        return self.copies[node]

    def _input(self, node: fx.Node) -> fx.Node:
        graph = self.graph
        last = self._last_input
        with graph.inserting_after(last) if last else graph.inserting_before():
            self._last_input = graph.placeholder(node.name)
        self._last_input.meta = {
            "val": fake(node),
            FROZEN: node.op == "get_attr" or node.meta.get(FROZEN, False),
            LOOSE: node.meta.get(LOOSE, False),
        }
        self.inputs.append(node)
        return self._last_input


class _Outer:
    """The graph that PyTorch runs, in which each segment is one call."""

    def __init__(self, module: fx.GraphModule, phases: _Phases, options: Options) -> None:
        self.graph = fx.Graph()
        self._phases = phases
        self._values: dict[fx.Node, fx.Node] = {}
        self._arranged: dict[fx.Node, fx.Node] = {}
        self._segments = {phase: _Inner(phases, phase) for phase in phases.members if phase % 2}
        self._calls: dict[int, fx.Node] = {}
        self._outputs: dict[int, list[fx.Node]] = defaultdict(list)

        for phase, nodes in sorted(phases.members.items()):
            if phase % 2:
                inputs = tuple(map(self._fetch, self._segments[phase].inputs))
                self._calls[phase] = self.graph.call_function(Segment.run, inputs)
            else:
                for node in nodes:
                    self._values[node] = self.graph.node_copy(node, self._fetch_arranged)
        if phases.fallbacks:
            self.graph.call_function(_fallbacks.count, (dict(phases.fallbacks),))
        self.graph.node_copy(module.graph.output_node(), self._fetch)

        # Only now is it known what each segment must give.
        for phase, inner in self._segments.items():
            inner.graph.output(tuple(inner.copies[node] for node in self._outputs[phase]))
            self._calls[phase].target = Segment(inner.graph, options, partition).run

    def _fetch(self, node: fx.Node) -> fx.Node:
        if node not in self._values:
            if node in self._phases.floating:
                self._values[node] = self.graph.node_copy(node, self._fetch_arranged)
            else:
                phase = self._phases.of[node]
                outputs = self._outputs[phase]
                item = (self._calls[phase], len(outputs))
                self._values[node] = self.graph.call_function(operator.getitem, item)
                outputs.append(node)
        return self._values[node]

    def _fetch_arranged(self, node: fx.Node) -> fx.Node:
        """A value for an operator of PyTorch's, which relies on the strides that tracing saw."""
        value = self._fetch(node)
        if node in self._phases.floating or not (node.meta.get(LOOSE) and is_tensor(node)):
            return value
        phase = self._phases.of[node]
        if phase % 2:
            self._segments[phase].copies[node].meta[LOOSE] = False
        elif node.op == "placeholder" and node not in self._arranged and is_dense(fake(node)):
            arguments = (value, stride_order(fake(node)))
            self._arranged[node] = self.graph.call_function(_arrange, arguments)
        return self._arranged.get(node, value)


def _arrange(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    if tensor.permute(order).is_contiguous():
        return tensor
    room = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return room.copy_(tensor)
