"""Operators that make tensors."""

from typing import Any

from nn_host import Tensor

from .table import Ints, Number, Site, aten, lowers


@lowers(aten.full.default)
def full(site: Site, shape: Ints, value: Number, *_: Any) -> Tensor:
    return site.full(shape, value)


@lowers(aten.full_like.default, aten.fill.Scalar)
def full_like(site: Site, x: Tensor, value: Number, *_: Any) -> Tensor:
    return site.full(x.shape, value)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(site: Site, value: Number, *_: Any) -> Tensor:
    return site.full((), value)


@lowers(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
def empty(site: Site, shape: Ints, *_: Any) -> Tensor:
    return site.full(shape, 0)


@lowers(aten.arange.start_step)
def arange(site: Site, start: Number, end: Number, step: Number, *_: Any) -> Any:
    return site.call("arange", start=start, end=end, step=step, dtype=site.arithmetic)
