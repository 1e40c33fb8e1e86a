"""Eager calls of the table's entries.

An entry needs a node, with its results' dtypes. PyTorch's meta kernel gives those, checks the
arguments, and says which strides the results must have. That takes far longer than a small
operator, so it is done once for each set of shapes, and kept as a `_Plan`.
"""

import operator as operators
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

import nn_host
from nn_host._native import reinterpret

from .._lowering import Refused, entry_of, why_not
from .._nodes import DTYPES
from .._ops.random import DRAWING, seed_draws
from . import host, memory, module
from .memory import Layout
from .private import OpOverload, memory_format_of, schema, tree_leaves, tree_map_only

aten = torch.ops.aten

_MOST_PLANS = 512
# Their values decide their shapes, so they have no meta kernel.
_DATA_DEPENDENT: dict[OpOverload, Callable[[Tensor], torch.dtype]] = {
    aten.index.Tensor: lambda x: x.dtype,
    aten.masked_select.default: lambda x: x.dtype,
    aten.nonzero.default: lambda _: torch.int64,
}
# Where the image and the weight are among their arguments.
_CONVOLUTIONS = {aten.convolution.default: slice(2), aten.convolution_backward.default: slice(1, 3)}


def _in_format_of(operands: Sequence[Tensor], results: Any) -> Any:
    """A convolution keeps channels last if an operand has them so, which its meta kernel does not."""
    formats = (each for each in map(memory_format_of, operands) if each != torch.contiguous_format)
    wanted = next(formats, torch.contiguous_format)
    return tree_map_only(
        Tensor, lambda y: torch.empty_like(y, memory_format=wanted) if y.ndim > 1 else y, results
    )


class _Plan:
    """How one operator runs on arguments of one form."""

    def __init__(
        self, operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        graph = fx.Graph()

        def placeholder(x: Tensor) -> fx.Node:
            node = graph.placeholder("x")
            node.meta["val"] = torch.empty_strided(
                x.shape, x.stride(), dtype=x.dtype, device="meta"
            )
            return node

        options = {name: value for name, value in kwargs.items() if name != "generator"}
        if "device" in options:
            memory.check_index(options["device"])
            options["device"] = "meta"
        args, options = tree_map_only(Tensor, placeholder, (tuple(args), options))
        node = graph.call_function(operator, tuple(args), options)
        args, options = fx.node.map_arg((args, options), lambda each: each.meta["val"])
        try:
            results = operator(*host.numbers_as_tensors(operator, args, "meta"), **options)
        except Exception as error:  # noqa: BLE001
            if operator not in _DATA_DEPENDENT or not isinstance(error, RuntimeError):
                raise Refused(node, str(error)) from None
            results = torch.empty(0, dtype=_DATA_DEPENDENT[operator](args[0]), device="meta")
        if operator in _CONVOLUTIONS:
            results = _in_format_of(args[_CONVOLUTIONS[operator]], results)
        node.meta["val"] = results
        if reason := why_not(node, is_lowered=True, places=["meta"]):
            raise Refused(node, reason)

        self.is_single = isinstance(results, Tensor)
        results = [results] if self.is_single else results
        for at in range(len(results)):
            graph.call_function(operators.getitem, (node, at))
        self.layouts = [None if each is None else Layout.of(each) for each in results]
        self.entry = entry_of(node, memory.backend)


def _holding(layout: Layout | None, values: nn_host.Tensor | None) -> Tensor | None:
    if layout is None or values is None:
        return None
    if values.shape != layout.shape:
        layout = Layout.of(torch.empty(values.shape, dtype=layout.dtype, device="meta"))
    return layout.holding(values)


class Lowered:
    """An operator of the table. It raises `Refused` for a call that nn cannot take."""

    def __init__(self, operator: OpOverload) -> None:
        self._operator = operator
        self._arguments = schema(operator).arguments
        self._defaults = [each.default_value for each in self._arguments]
        # A float that stands for an element decides no shape, so a learning rate makes no new plan.
        has_lengths = operator.overloadpacket is aten.arange
        self._are_elements = [
            str(each.type) in ("number", "Optional[number]", "Tensor") and not has_lengths
            for each in self._arguments
        ]
        self._draws = operator in DRAWING
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        plan, results = self.compute(args, kwargs)
        if plan.is_single:
            return _holding(plan.layouts[0], results)
        return tuple(map(_holding, plan.layouts, results))

    def compute(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[_Plan, Any]:
        """The results as the entry gives them."""
        given = args
        if kwargs:
            rest = self._arguments[len(args) :]
            given = [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
        key: list[Any] = [torch.get_default_dtype()]
        try:
            operands = _gather(given, self._are_elements, key)
        except (AttributeError, KeyError, nn_host.ShapeError):
            return self._compute_unusual(args, kwargs)
        plan = self._plans.get(form := tuple(key))
        if plan is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[form] = _Plan(self._operator, args, kwargs)
        if self._draws:
            seed_draws(kwargs.get("generator") or module._generator)
        return plan, plan.entry(*operands, *self._defaults[len(operands) :])

    def _compute_unusual(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[_Plan, Any]:
        """For a call with a tensor that is on the CPU, that nn cannot read, or that is empty."""
        host.check_devices(self._operator, args, kwargs)
        if not all(
            memory.is_plain(x) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)
        ):
            raise Refused(None, "it has no such dtype, or not so many axes")

        def usable(x: Tensor) -> Tensor:
            if not x.numel():
                return torch.empty(x.shape, dtype=x.dtype, device=memory.device)
            if not memory.holds(x):
                return x.to(memory.device)
            memory.view(x)
            return x

        return self.compute(*tree_map_only(Tensor, usable, (args, kwargs)))


def _gather(values: Sequence[Any], are_elements: Sequence[bool], key: list[Any]) -> list[Any]:
    """The values with nn's tensors in place of PyTorch's. All that a plan depends on goes to `key`."""
    operands = []
    for value, is_element in zip(values, are_elements):
        kind = type(value)
        if kind is Tensor or isinstance(value, Tensor):
            dtype, shape, strides = value.dtype, value.shape, value.stride()
            key += dtype, shape, strides
            buffer = value.untyped_storage().nn
            value = reinterpret(buffer, DTYPES[dtype], shape, strides, value.storage_offset())
        elif kind is list or kind is tuple:
            key.append(len(value))
            value = _gather(value, [False] * len(value), key)
        elif kind is torch.Generator:
            value = None
        else:
            key += (kind,) if is_element and kind is float else (kind, value)
        operands.append(value)
    return operands
