"""Reductions and scans."""

import functools
import math
from typing import Any

from nn_host import Tensor

from .table import (
    TABLE,
    Ints,
    Number,
    Site,
    aten,
    axis_of,
    cast,
    computed_as,
    lowers,
    replaced,
    widened,
)

Axes = Ints | int | None


def reduce(site: Site, name: str, x: Tensor, axes: Axes, keepdim: bool, **params: Any) -> Any:
    """No axes are all of them, as in most of PyTorch."""
    axes = [] if axes is None or x.ndim == 0 else [axes] if isinstance(axes, int) else axes
    return site.call(
        name, cast(x, computed_as(x.dtype)), axes=axes or None, keepdim=keepdim, **params
    )


@lowers(aten.sum.dim_IntList)
def sum_(site: Site, x: Tensor, axes: Axes, keepdim: bool, _dtype: Any) -> Any:
    return reduce(
        site, "max" if site.dtype == "bool" else "sum", cast(x, site.dtype), axes, keepdim
    )


@lowers(aten.mean.dim)
def mean(site: Site, x: Tensor, axes: Axes, keepdim: bool, _dtype: Any) -> Any:
    return reduce(site, "mean", cast(x, site.dtype), axes, keepdim)


@lowers(aten.mean.default)
def mean_of_all(site: Site, x: Tensor, dtype: Any) -> Any:
    return mean(site, x, None, False, dtype)


@lowers(aten.var.correction)
def var(site: Site, x: Tensor, axes: Axes, correction: Number | None, keepdim: bool) -> Any:
    correction = 1 if correction is None else correction
    return reduce(site, "var", x, axes, keepdim, correction=correction)


@lowers(aten.var_mean.correction)
def var_mean(site: Site, x: Tensor, axes: Axes, correction: Number | None, keepdim: bool) -> Any:
    return var(site, x, axes, correction, keepdim), mean(site, x, axes, keepdim, None)


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_(site: Site, x: Tensor, axes: Axes = None, keepdim: bool = False) -> Any:
    x = cast(x, "bool")
    if axes is not None and not isinstance(axes, int) and not axes:
        return x
    return (
        reduce(site, "max", x, axes, keepdim)
        if x.size
        else reduce(site, "sum", x, axes, keepdim) > 0
    )


def _extreme(name: str, site: Site, x: Tensor, axes: Axes = None, keepdim: bool = False) -> Any:
    return reduce(site, name, x, axes, keepdim)


def _place(name: str, site: Site, x: Tensor, axis: int | None, keepdim: bool) -> Any:
    x = cast(x, computed_as(x.dtype))
    if axis is not None and x.ndim:
        return site.call(f"arg{name}", x, axis=axis, keepdim=keepdim)
    place = site.call(f"arg{name}", x.reshape([-1]), axis=0)
    return place.view([1] * x.ndim) if keepdim else place


def _extreme_and_place(name: str, site: Site, x: Tensor, axis: int, keepdim: bool) -> Any:
    place = _place(name, site, x, axis, keepdim) if 1 in site.wanted else None
    return _extreme(name, site, x, axis, keepdim), place


for _name in ("max", "min"):
    lowers(getattr(aten, _name).default, getattr(aten, f"a{_name}").default)(
        functools.partial(_extreme, _name)
    )
    TABLE[getattr(aten, f"arg{_name}").default] = functools.partial(_place, _name)
    TABLE[getattr(aten, _name).dim] = functools.partial(_extreme_and_place, _name)


def _scan(name: str, site: Site, x: Tensor, axis: int, _dtype: Any) -> Any:
    return site.call(name, site.promote(x), axis=axis) if x.ndim else x


TABLE[aten.cumsum.default] = functools.partial(_scan, "cumsum")
TABLE[aten.cumprod.default] = functools.partial(_scan, "cumprod")


@lowers(aten.prod.dim_int)
def prod(site: Site, x: Tensor, axis: int, keepdim: bool, _dtype: Any) -> Any:
    if x.ndim == 0:
        return x
    axis = axis_of(x, axis)
    if x.shape[axis] == 0:
        last = site.full(replaced(x.shape, axis, 1), 1)
    else:
        factors = cast(x, "bool").cast("u8") if site.dtype == "bool" else site.promote(x)
        last = site.call("cumprod", factors, axis=axis).slice(axis, -1, None)
    return last if keepdim else last.squeeze(axis)


@lowers(aten.prod.default)
def prod_of_all(site: Site, x: Tensor, dtype: Any) -> Any:
    return prod(site, x.reshape([x.size]), 0, False, dtype)


def _distances(site: Site, a: Tensor, b: Tensor, p: float) -> Any:
    """The p-norms of the differences along the last axis, which are never stored."""
    term = {
        0: "x0 != x1",
        1: "fabs(x0 - x1)",
        2: "(x0 - x1) * (x0 - x1)",
        math.inf: "fabs(x0 - x1)",
    }
    code = f"y0 = {term.get(p, 'pow(fabs(x0 - x1), w0)')};"
    combine = "reduce_y0 = max(reduce_y0, y0);" if p == math.inf else "reduce_y0 += y0;"
    operands = (widened(a), widened(b))
    total: Any = site.backend.pointwise_reduce(
        code, "reduce_y0 = 0;", combine, *operands, weights=[p], axes=[-1]
    )
    return total.squeeze(-1) if p in (0, 1, math.inf) else total.squeeze(-1) ** (1 / p)


@lowers(aten._cdist_forward.default)
def cdist(site: Site, a: Tensor, b: Tensor, p: float, _mode: Any) -> Any:
    return _distances(site, a.unsqueeze(-2), b.unsqueeze(-3), p)


@lowers(aten._pdist_forward.default)
def pdist(site: Site, x: Tensor, p: float) -> Any:
    rows = x.shape[0]
    if rows < 2:
        return site.full([0], 0)
    square = cdist(site, x, x, p, None)
    above = [square.select(0, row).slice(0, row + 1, None) for row in range(rows - 1)]
    return site.call("cat", *above, axis=0)
