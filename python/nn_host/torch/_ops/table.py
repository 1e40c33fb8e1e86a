"""What the entries of the table share.

An entry is a function of a `Site` and of all the operator's arguments, in the order of its schema,
with nn's tensors in place of PyTorch's. It writes none of them. Its results need only have the right
shapes and values: they may alias an argument, have any strides, and have a wider dtype.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import fx
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

import nn_host
from nn_host import Tensor

from .._nodes import DTYPES, fake

aten = torch.ops.aten

Number = bool | int | float
Operand = Tensor | Number
Ints = Sequence[int]
Entry = TypeVar("Entry", bound=Callable[..., Any])

FLOATS = {"f16", "bf16", "f32", "f64"}
HALVES = {"f16", "bf16"}
# nn stores these, but has no arithmetic for them.
_WIDER = {"i8": "i32", "i16": "i32", "u16": "i32", "u32": "i64"}

TABLE: dict[OpOverload, Callable[..., Any]] = {}
ALIKE: dict[OpOverload, Ints] = {}


def lowers(*operators: OpOverload, alike: Ints = ()) -> Callable[[Entry], Entry]:
    """Enters a function in the table.

    `alike` has the positions of arguments that must share a dtype, where only PyTorch's real kernel
    checks that. A call that breaks the rule is left to that kernel, for its error.
    """

    def enter(entry: Entry) -> Entry:
        TABLE.update(dict.fromkeys(operators, entry))
        ALIKE.update(dict.fromkeys(operators, alike))
        return entry

    return enter


class Declined(Exception):
    """An entry leaves this use of its operator to PyTorch. The text says why."""


class Reads(Exception):
    """An entry must read a tensor, which no recording can."""


class Site:
    """One use of an operator in a graph."""

    def __init__(self, node: fx.Node, backend: nn_host.Backend) -> None:
        self.node = node
        self.backend = backend
        self.call: Callable[..., Any] = backend.call
        values = fake(node) if isinstance(fake(node), tuple | list) else [fake(node)]
        self.dtypes = [DTYPES.get(getattr(each, "dtype", None)) for each in values]
        # The dtype of its first result, and the one in which nn computes that.
        self.dtype = next(filter(None, self.dtypes), "i64")
        self.arithmetic = computed_as(self.dtype)

    @functools.cached_property
    def common(self) -> str:
        """The dtype to which PyTorch promotes the first two arguments."""
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        operands = map(fake, self.node.args[:2])
        return DTYPES[elementwise_dtypes(*operands, type_promotion_kind=kind)[1]]

    @functools.cached_property
    def wanted(self) -> set[int]:
        """Which of several results the graph uses."""
        return {user.args[1] for user in self.node.users if user.target is operator.getitem}

    def promote(self, operand: Any, dtype: str | None = None) -> Any:
        """A tensor or a number, ready for arithmetic in a dtype: by default the result's."""
        dtype = dtype or self.dtype
        if isinstance(operand, Tensor):
            wide = _WIDER.get(dtype, dtype)
            return operand if operand.dtype == wide == dtype else cast(cast(operand, dtype), wide)
        if operand is None:
            return None
        if dtype in FLOATS:
            return float(operand)
        return bool(operand) if dtype == "bool" else _wrapped(int(operand), dtype)

    def full(self, shape: Ints, value: Number, dtype: str | None = None) -> Tensor:
        """One element, broadcast."""
        dtype = dtype or self.dtype
        one: Tensor = self.call("full", shape=(), value=self.promote(value, dtype), dtype=dtype)
        return one.expand(shape)

    def positions(self, shape: Ints, formula: str, *numbers: int) -> Tensor:
        """Indices that follow from their own place, `index`, and from the numbers w0, w1 and so on."""
        room = self.backend.empty(shape, "i64")
        self.backend.pointwise(f"y0 = {formula};", weights=numbers, out=room)
        return room


def _wrapped(number: int, dtype: str) -> int:
    count = 1 << int(dtype[1:])
    least = 0 if dtype.startswith("u") else -count // 2
    return (number - least) % count + least


def arguments(node: fx.Node) -> tuple[Any, ...]:
    """All of a call's arguments, in the order of its schema."""
    rest = node.target._schema.arguments[len(node.args) :]
    return (*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest))


def computed_as(dtype: str) -> str:
    return _WIDER.get(dtype, dtype)


def cast(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    # nn saturates a float, where PyTorch wraps it into a narrow integer.
    if x.dtype in FLOATS and dtype in ("u8", "i8", "u16", "i16"):
        x = x.cast("i32")
    return x.cast(dtype)


def widened(x: Tensor) -> Tensor:
    return x.cast("f32") if x.dtype in HALVES else x


def axis_of(x: Tensor, axis: int) -> int:
    return axis % max(x.ndim, 1)


def order_of(x: Tensor) -> list[int]:
    """A tensor's axes, outermost first. One that repeats keeps its place."""
    shape = x.shape
    strides = x.strides
    moving = [axis for axis in range(x.ndim) if strides[axis] > 0]
    ranked = iter(sorted(moving, key=lambda axis: (-strides[axis], shape[axis] == 1)))
    return [next(ranked) if strides[axis] > 0 else axis for axis in range(x.ndim)]


def inverse(order: Ints) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def arranged(x: Tensor, order: Ints | None) -> Tensor:
    """The same values with no gaps or repeats, in an order or else in their own."""
    order = order_of(x) if order is None else order
    outermost_first = x.permute(order)
    if not outermost_first.is_contiguous():
        return x.copy_in_order(order)
    # An axis of length 1 can have any stride, and this gives it the usual one.
    return outermost_first.view([x.size]).view(outermost_first.shape).permute(inverse(order))


def requested(mask: Sequence[bool]) -> list[Any]:
    """The `out` of a backward operation that computes only some gradients."""
    return [nn_host.NEW if is_wanted else None for is_wanted in mask]


def replaced(shape: Ints, axis: int, *lengths: int) -> list[int]:
    """A shape with these lengths in place of one axis."""
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]
