"""What the nodes of an ATen graph say about their values."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

# Keys of `node.meta`.
FROZEN = "nn_frozen"
"""The input is a constant."""
FORMAT = "nn_format"
"""The product's right side is a constant, to be quantized to this format."""
LOOSE = "nn_loose"
"""The value passes from a forward graph to its backward one, in whatever strides suit nn."""

MOST_AXES = 8
DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.bool: "bool",
}


def placeholders(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def results(graph: fx.Graph) -> list[Any]:
    return list(graph.output_node().args[0])


def fake(node: Any) -> Any:
    """A node's value as tracing saw it: tensors without data, whose sizes may be symbols."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def is_tensor(node: fx.Node) -> bool:
    return isinstance(fake(node), torch.Tensor)


def tensors(node: fx.Node) -> Iterator[torch.Tensor]:
    """The fake tensors that a node reads or gives."""
    values = [fake(each) for each in (node, *node.all_input_nodes)]
    return (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))


def source(node: fx.Node) -> fx.Node:
    """The call that made a value, also where it is one of several results."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def is_view(node: fx.Node) -> bool:
    target = source(node).target
    return isinstance(target, OpOverload) and (
        target.is_view or target is torch.ops.aten._unsafe_view.default
    )


def is_symbolic(tensor: torch.Tensor) -> bool:
    return not all(isinstance(each, int) for each in (*tensor.shape, *tensor.stride()))


def stride_order(tensor: torch.Tensor) -> list[int]:
    """A fake tensor's axes, outermost first. No guard comes of asking."""
    sizes = [*tensor.shape, *tensor.stride()]
    hints = [each if isinstance(each, int) else each.node.hint for each in sizes]
    # Sizes that depend on values have no hint, and any length gives their order.
    if None in hints:
        hints = [each if isinstance(each, int) else _at_eight(each.node.expr) for each in sizes]
    shape, strides = hints[: tensor.ndim], hints[tensor.ndim :]
    return sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1))


def _at_eight(size: Any) -> int:
    return int(size.subs(dict.fromkeys(size.free_symbols, 8)))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a fake tensor surely has neither gaps nor repeats."""
    if tensor.layout != torch.strided:
        return False
    step = 1
    for axis in reversed(stride_order(tensor)):
        length = tensor.shape[axis]
        if not statically_known_true((length == 1) | (tensor.stride(axis) == step)):
            return False
        step = step * length
    return True
