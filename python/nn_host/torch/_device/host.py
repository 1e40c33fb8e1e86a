"""What nn cannot do runs on the CPU, on copies."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _fallbacks
from . import memory, module, private
from .private import NAME, OpOverload, schema, tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten


def named(
    operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[Any, Any]]:
    """Each argument that was given, after its declaration."""
    declared = schema(operator).arguments
    by_name = [(each, kwargs[each.name]) for each in declared if each.name in kwargs]
    return [*zip(declared, args, strict=False), *by_name]


def is_written(declared: Any) -> bool:
    return bool(declared.alias_info and declared.alias_info.is_write)


def _may_change(declared: Any) -> bool:
    """The schemas of batch norm do not tell."""
    return is_written(declared) or declared.name in ("running_mean", "running_var")


def check_devices(operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """As on CUDA, the CPU may hold single numbers that are read, and the indices of `x[...]`."""
    for declared, value in named(operator, args, kwargs):
        is_index = str(declared.type) == "List[Optional[Tensor]]" and memory.holds(args[0])
        for x in tree_leaves(value):
            if isinstance(x, Tensor) and not memory.holds(x):
                is_number = x.ndim == 0 and not is_written(declared)
                if not (x.is_cpu and (is_number or is_index)):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, {memory.device} and {x.device}! (in {operator})"
                    )


def numbers_as_tensors(operator: OpOverload, args: Sequence[Any], device: str) -> list[Any]:
    """PyTorch hands a kernel a number in place of a tensor that it had made of one."""
    first = next((each for each in args if isinstance(each, Tensor)), None)

    def restored(declared: Any, value: Any) -> Any:
        if str(declared.type) != "Tensor" or not isinstance(value, bool | int | float | complex):
            return value
        dtype = None if first is None else torch.result_type(first, value)
        return torch.tensor(value, device=device, dtype=_widest(value)).to(dtype)

    return [restored(*pair) for pair in named(operator, args, {})]


def _widest(number: complex) -> torch.dtype | None:
    return {float: torch.float64, complex: torch.complex128}.get(type(number))


def run(operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
    """Runs an operator's kernel for the CPU, and counts that as a fallback."""
    check_devices(operator, args, kwargs)
    if operator.is_view or not private.has_cpu_kernel(operator):
        raise NotImplementedError(f"{operator} runs neither on {NAME} nor on the CPU")
    originals: dict[int, Tensor] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, Tensor) and memory.holds(value):
            copy = memory.on_host(value)
            originals[id(copy)] = value
            return copy
        is_device = isinstance(value, torch.device) and value.type == NAME
        return torch.device("cpu") if is_device else value

    copies, options = tree_map(moved, (args, kwargs))
    unset = [each.name for each in schema(operator).arguments[len(args) :]]
    if "generator" in unset and options.get("generator") is None:
        options["generator"] = module._generator
    # It runs first, so that bad arguments get PyTorch's own error.
    results = operator(*numbers_as_tensors(operator, copies, "cpu"), **options)
    _fallbacks.allow(str(operator), reason, memory.backend.is_strict)
    _fallbacks.count({str(operator): 1})

    written = [value for each, value in named(operator, copies, options) if _may_change(each)]
    for copy in tree_leaves(written):
        if id(copy) in originals:
            _write_back(originals[id(copy)], copy)
    stored = {id(copy) for copy in tree_leaves(written)}
    return tree_map_only(
        Tensor, lambda y: originals[id(y)] if id(y) in stored else _to_device(y), results
    )


def _write_back(x: Tensor, copy: Tensor) -> None:
    if x.shape != copy.shape:
        x.resize_(copy.shape)
    # A fill may write a tensor that repeats its elements.
    distinct = tuple(slice(None) if stride else slice(1) for stride in x.stride())
    memory.copy(x[distinct], copy[distinct])


def _to_device(y: Tensor) -> Tensor:
    if y.layout != torch.strided or y.is_quantized or y.is_nested:
        raise NotImplementedError(f"{NAME} has no sparse, quantized or nested tensors")
    return y.to(memory.device)
