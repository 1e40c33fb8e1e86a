"""Rewrites of the training graphs of unrolled loops, such as a recurrent network's.

Those have hundreds of small tensors, each of which costs more to handle than to compute.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from ._device.private import NAME
from ._nodes import fake, is_symbolic, is_tensor, is_view, placeholders, results

aten = torch.ops.aten

# A tensor of more elements is worth passing by itself, and so are this few.
_SMALL = 16 << 10
_FEWEST = 8
# Enough rows for a product to run at full speed. More would only hold more memory.
_ROWS = 256


def _call(graph: fx.Graph, operator: Any, *arguments: Any) -> fx.Node:
    node = graph.call_function(operator, arguments)
    node.meta["val"] = operator(*fx.node.map_arg(arguments, fake))
    return node


def _first(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def bundle_saved(forward: fx.Graph, backward: fx.Graph, first_saved: int) -> None:
    """Passes the small tensors that the forward pass saves as one for each dtype."""
    outputs = results(forward)
    readers = {node.name: node for node in placeholders(backward)}
    groups: dict[tuple[torch.dtype, torch.device], list[fx.Node]] = defaultdict(list)
    for node in outputs[first_saved:]:
        if node.name in readers and _is_small(node):
            groups[fake(node).dtype, fake(node).device].append(node)

    for (dtype, _), group in groups.items():
        if len(group) < _FEWEST or not dtype.is_floating_point:
            continue
        with forward.inserting_before(forward.output_node()):
            parts = [_call(forward, aten.view.default, node, [-1]) for node in group]
            bundle = _call(forward, aten.cat.default, parts)
        outputs[outputs.index(group[0], first_saved)] = bundle
        outputs[first_saved:] = [node for node in outputs[first_saved:] if node not in group]
        _unbundle(backward, bundle, [readers[node.name] for node in group])
    forward.output_node().args = (tuple(outputs),)


def _is_small(node: fx.Node) -> bool:
    """Whether it is a small matrix of its own. Images may be in another order than they seem."""
    if not is_tensor(node) or node.meta.get("saved_tensor_with_no_vc_check"):
        return False
    value = fake(node)
    while node.target in (aten.detach.default, aten.alias.default):
        node = _first(node)
    is_own = node.op == "call_function" and not is_view(node)
    is_plain = type(value) is torch._subclasses.FakeTensor and value.layout == torch.strided
    return (
        is_own
        and is_plain
        and not is_symbolic(value)
        and value.device.type in ("cpu", NAME)
        and value.ndim <= 2
        and value.is_contiguous()
        and value.numel() <= _SMALL
    )


def _unbundle(graph: fx.Graph, bundle: fx.Node, parts: Sequence[fx.Node]) -> None:
    with graph.inserting_before(parts[0]):
        whole = graph.placeholder(f"bundle_of_{parts[0].name}")
    whole.meta["val"] = fake(bundle)
    start = 0
    with graph.inserting_before(placeholders(graph)[-1].next):
        for part in parts:
            shape = list(fake(part).shape)
            flat = _call(graph, aten.slice.Tensor, whole, 0, start, start + math.prod(shape))
            part.replace_all_uses_with(_call(graph, aten.view.default, flat, shape))
            start += math.prod(shape)
    for part in parts:
        graph.erase_node(part)


def join_gradients(graph: fx.Graph) -> None:
    """Computes the gradient of a weight or a bias for several steps at once."""
    for total in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        if not _is_plain_sum(total) or _is_partial_sum(total):
            continue
        terms = list(_terms(total))
        factors = [each for each in map(_factors, terms) if each]
        if len(factors) == len(terms) >= _FEWEST and len(set(map(len, factors))) == 1:
            total.replace_all_uses_with(_joint_sum(graph, terms, factors, fake(total).shape))
    graph.eliminate_dead_code()


def _is_plain_sum(node: fx.Node) -> bool:
    """Whether it adds two tensors of its own shape and dtype."""
    if node.target is not aten.add.Tensor or node.kwargs or len(node.all_input_nodes) != 2:
        return False
    values = [fake(each) for each in (node, *node.all_input_nodes)]
    is_static = all(torch.is_tensor(each) and not is_symbolic(each) for each in values)
    return is_static and len({(each.shape, each.dtype, each.stride()) for each in values}) == 1


def _is_partial_sum(node: fx.Node) -> bool:
    return _is_plain_sum(node) and len(node.users) == 1 and _is_plain_sum(next(iter(node.users)))


def _terms(total: fx.Node) -> Iterator[fx.Node]:
    left = list(total.all_input_nodes)
    while left:
        node = left.pop()
        if _is_partial_sum(node):
            left += node.all_input_nodes
        else:
            yield node


def _factors(term: fx.Node) -> list[fx.Node] | None:
    """The matrices dy and x of a term `dy.T @ x`, or dy alone of a term `dy.sum(0)`."""
    while term.target is aten.t.default and _first(term).target is aten.t.default:
        term = _first(_first(term))
    if term.target is aten.view.default and _first(term).target is aten.sum.dim_IntList:
        total = _first(term)
        is_plain = total.args[1] == [0] and not total.kwargs and fake(_first(total)).ndim == 2
        factors = [_first(total)] if is_plain else []
    elif term.target is aten.mm.default and _first(term).target is aten.t.default:
        factors = [_first(_first(term)), term.args[1]]
    else:
        return None
    is_short = all(not is_symbolic(fake(x)) and 2 * len(fake(x)) <= _ROWS for x in factors)
    return factors if is_short and all(fake(x).dtype == fake(term).dtype for x in factors) else None


def _joint_sum(
    graph: fx.Graph, terms: Sequence[fx.Node], factors: Sequence[list[fx.Node]], shape: torch.Size
) -> fx.Node:
    steps = sorted(zip(terms, factors, strict=True), key=lambda step: step[0])
    count = _ROWS // max(len(fake(each[0])) or 1 for each in factors)
    total = None
    for first in range(0, len(steps), count):
        batch = steps[first : first + count]
        with graph.inserting_before(batch[-1][0].next):
            sides = zip(*(factors for _, factors in batch), strict=True)
            dy, *x = (_call(graph, aten.cat.default, list(side)) for side in sides)
            if x:
                part = _call(graph, aten.mm.default, _call(graph, aten.t.default, dy), x[0])
            else:
                part = _call(graph, aten.sum.dim_IntList, dy, [0])
                part = _call(graph, aten.view.default, part, list(shape))
            total = part if total is None else _call(graph, aten.add.Tensor, total, part)
    assert total is not None
    return total
