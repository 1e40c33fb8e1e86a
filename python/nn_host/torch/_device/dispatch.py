"""Finds the way for each eager operator: the table, a spelling in other operators, or the CPU.

The table and the spellings have only operators that write nothing. One that works in place, or takes
`out`, computes its functional form and copies the result.
"""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._decompositions import decompositions
from .._lowering import Refused
from .._nodes import DTYPES
from .._ops import TABLE
from .._ops.table import cast
from . import host, memory, private, spellings, storage
from .lowered import Lowered
from .private import OpOverload, schema, tree_leaves, tree_map_only

aten = torch.ops.aten
Kernel = Callable[..., Any]

# PyTorch makes these of `empty` and `copy_`, which know about devices and storages.
_LEFT_TO_PYTORCH = {
    aten._unsafe_view,
    aten.as_strided_scatter,
    aten.clone,
    aten.copy,
    aten.diagonal_scatter,
    aten.empty_permuted,
    aten.full_like,
    aten.lift_fresh_copy,
    aten.rand_like,
    aten.randn_like,
    aten.select_scatter,
    aten.slice_scatter,
    aten.sym_numel,
    aten.sym_size,
}


def register() -> None:
    kernels = {**storage.KERNELS, **spellings.KERNELS}
    # PyTorch's kernel for all devices refuses those that it does not know.
    kernels[aten.mode.values] = _kernel(aten.mode.values)
    for operator in filter(_is_lowered, TABLE):
        for form in (operator, *_writing_forms(operator)):
            kernels.setdefault(form, _kernel(form))
    for operator, kernel in kernels.items():
        private.register(operator, memory.in_pytorchs_terms(kernel))
    private.register_for_the_rest(memory.in_pytorchs_terms(_any_other))
    for operator, kernel in spellings.DIFFERENTIABLE.items():
        private.register(operator, kernel)
        private.register(operator, kernel, private.AUTOGRAD_KEY)


def _any_other(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    return _kernel(operator)(*args, **kwargs)


def _is_lowered(operator: OpOverload) -> bool:
    return (
        operator in TABLE
        and operator in private.overloads(operator.overloadpacket.__name__)
        and not operator.is_view
        and not private.is_composite(operator)
        and operator.overloadpacket not in _LEFT_TO_PYTORCH
    )


def _inputs(operator: OpOverload) -> list[str]:
    return [str(each.type) for each in schema(operator).arguments if not each.is_out]


def _functional_form(operator: OpOverload) -> OpOverload | None:
    """The operator that returns what this one writes to its first argument or to its `out`."""
    declared = schema(operator)
    written = [at for at, each in enumerate(declared.arguments) if host.is_written(each)]
    is_out = all(declared.arguments[at].is_out for at in written)
    if (
        operator.namespace != "aten"
        or len(written) != len(declared.returns)
        or not (is_out or written == [0])
    ):
        return None
    name = operator.overloadpacket.__name__.removesuffix("_")
    candidates = private.overloads(f"{name}_functional") + private.overloads(name)
    same = (each for each in candidates if _inputs(each) == _inputs(operator))
    return next((each for each in same if not schema(each).is_mutable), None)


def _writing_forms(operator: OpOverload) -> list[OpOverload]:
    name = operator.overloadpacket.__name__.removesuffix("_functional")
    forms = [
        each for each in private.overloads(f"{name}_") if torch.Tag.inplace_view not in each.tags
    ]
    return [
        each
        for each in forms
        if _functional_form(each) is operator and not private.is_composite(each)
    ]


@functools.cache
def _kernel(operator: OpOverload) -> Kernel:
    writes = schema(operator).is_mutable
    functional = _functional_form(operator) if writes else operator
    compute = functional and _computation(functional)
    if functional is None or compute is None:
        return lambda *args, **kwargs: host.run(operator, args, kwargs, "it has no such operator")
    if writes:
        compute = _writing(operator, compute, casts=torch.Tag.pointwise in functional.tags)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        try:
            return compute(args, kwargs)
        except Refused as refused:
            reason = refused.reason
        return host.run(operator, args, kwargs, reason)

    return kernel


@functools.cache
def _computation(operator: OpOverload) -> Kernel | None:
    """A function of `args` and `kwargs`, which may raise `Refused`."""
    if _is_lowered(operator):
        return Lowered(operator)
    if spelling := decompositions().get(operator):
        return functools.partial(_spell, operator, spelling)
    return None


class _Spelling(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[OpOverload, Any]] = []


_spelling = _Spelling()


def _options(arguments: Any) -> str:
    return repr(tree_map_only(Tensor, lambda _: None, arguments))


def _spell(
    operator: OpOverload, spelling: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    host.check_devices(operator, args, kwargs)
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    if not all(map(memory.is_plain, tensors)):
        raise Refused(None, "it has no such dtype, or not so many axes")
    # PyTorch's own kernel of an operator in the spelling may be made of this very call. A spelling
    # may also use its operator with other options, as `roll` does for each axis.
    outer = (given for each, given in _spelling.calls if each is operator)
    if any(_options(given) == _options((args, kwargs)) for given in outer):
        raise Refused(None, "it has no such operator")
    _spelling.calls.append((operator, (args, kwargs)))
    try:
        # Autocast has had its say on the operator, and must have none on its parts.
        with private.without_autocast():
            results = spelling(*args, **kwargs)
    finally:
        _spelling.calls.pop()
    if results is NotImplemented:
        raise Refused(None, "it has no spelling for these arguments")

    # A graph lets a result alias an argument, or repeat its elements. An eager call must not.
    taken = {x.untyped_storage().data_ptr() for x in tensors}

    def own(y: Tensor) -> Tensor:
        if y.untyped_storage().data_ptr() in taken or private.repeats_elements(y):
            y = y.clone()
        taken.add(y.untyped_storage().data_ptr())
        return y

    return tree_map_only(Tensor, own, results)


def _writing(operator: OpOverload, compute: Kernel, casts: bool) -> Kernel:
    """Stores what `compute` gives. Where the results do not fit, the CPU's kernel gives the error."""
    names = [each.name for each in schema(operator).arguments if each.is_out]

    # The functional form may lack a default that this one has.
    defaults = [each.default_value for each in schema(operator).arguments if not each.kwarg_only]

    def check(x: Tensor, dtype: torch.dtype) -> None:
        if dtype != x.dtype and not (casts and torch.can_cast(dtype, x.dtype)):
            raise Refused(None, "the output has another dtype")

    def in_place(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        x, args = args[0], (*args, *defaults[len(args) :])
        if x.is_cpu or not isinstance(compute, Lowered):
            host.check_devices(operator, args, kwargs)
            y = compute(args, kwargs)
            check(x, y.dtype)
            if y.shape != x.shape or private.repeats_elements(x):
                raise Refused(None, "the output has another shape, or repeats its elements")
            return x.copy_(y)
        plan, values = compute.compute(args, kwargs)
        check(x, plan.layouts[0].dtype)  # type: ignore[union-attr]
        target = memory.view(x)
        if values.shape != target.shape or not target.is_writable():
            raise Refused(None, "the output has another shape, or repeats its elements")
        target.copy_from(cast(values, DTYPES[x.dtype]))
        return x

    def into(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        host.check_devices(operator, args, kwargs)
        outputs = [kwargs[name] for name in names]
        results = compute(args, {name: kwargs[name] for name in kwargs if name not in names})
        pairs = list(zip(outputs, tree_leaves(results), strict=True))
        for x, y in pairs:
            if y is not None:
                check(x, y.dtype)
        for x, y in pairs:
            if y is not None:
                x.resize_(y.shape).copy_(y)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    return into if names else in_place
