"""Sorting, and what follows from it."""

from typing import Any

from nn_host import Tensor

from .table import FLOATS, Site, aten, cast, computed_as, lowers


@lowers(aten.sort.default)
def sort(site: Site, x: Tensor, axis: int, descending: bool) -> Any:
    return site.call("sort", cast(x, computed_as(x.dtype)), axis=axis, descending=descending)


@lowers(aten.sort.stable)
def stable_sort(site: Site, x: Tensor, _stable: bool | None, axis: int, descending: bool) -> Any:
    return sort(site, x, axis, descending)


@lowers(aten.topk.default)
def topk(site: Site, x: Tensor, k: int, axis: int, largest: bool, _sorted: bool) -> Any:
    return site.call("topk", site.promote(x), k=k, axis=axis, largest=largest)


@lowers(aten.kthvalue.default)
def kthvalue(site: Site, x: Tensor, k: int, axis: int, keepdim: bool) -> Any:
    both = sort(site, x, axis, False)
    if x.ndim == 0:
        return both
    return [each.slice(axis, k - 1, k) if keepdim else each.select(axis, k - 1) for each in both]


@lowers(aten.median.default)
def median(site: Site, x: Tensor) -> Any:
    if x.size == 0:
        return site.full((), float("nan") if x.dtype in FLOATS else 0)
    values, _ = sort(site, x.reshape([-1]), 0, False)
    middle = values.select(0, (x.size - 1) // 2)
    largest = values.select(0, -1)
    return site.call("where", site.call("isnan", largest), largest, middle)
