"""Operators that move elements."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from nn_host import Tensor

from . import views
from .table import TABLE, Ints, Number, Site, aten, axis_of, cast, lowers, replaced


@lowers(aten.clone.default, aten.lift_fresh_copy.default)
def clone(site: Site, x: Tensor, *_: Any) -> Tensor:
    return x


@lowers(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def to_copy(site: Site, x: Tensor, *_: Any) -> Tensor:
    return cast(x, site.dtype)


@lowers(aten.copy.default)
def copy(site: Site, x: Tensor, source: Tensor, _non_blocking: bool) -> Tensor:
    return cast(source, x.dtype).expand(x.shape)


def _scatter_into(
    part: Callable[..., Tensor], site: Site, x: Tensor, new: Tensor, *where: Any
) -> Tensor:
    """A copy of x with new values in one of its views."""
    y = x.copy()
    part(site, y, *where).copy_from(cast(new, x.dtype))
    return y


TABLE[aten.slice_scatter.default] = functools.partial(_scatter_into, views.slice_)
TABLE[aten.select_scatter.default] = functools.partial(_scatter_into, views.select)
TABLE[aten.diagonal_scatter.default] = functools.partial(_scatter_into, views.diagonal)


@lowers(aten.as_strided_scatter.default)
def as_strided_scatter(
    site: Site, x: Tensor, new: Tensor, shape: Ints, strides: Ints, offset: int | None
) -> Tensor:
    y = views.as_traced(site, x).copy()
    views.strided_view(site, y, shape, strides, offset).copy_from(cast(new, x.dtype))
    return y


@lowers(aten.cat.default)
def cat(site: Site, parts: Sequence[Tensor], axis: int) -> Any:
    # An empty vector may stand beside parts of any rank.
    parts = [cast(part, site.dtype) for part in parts if part.shape != (0,)] or parts[:1]
    return site.call("cat", *parts, axis=axis) if len(parts) > 1 else parts[0]


@lowers(aten.flip.default)
def flip(site: Site, x: Tensor, axes: Ints) -> Any:
    return site.call("flip", x, axes=axes) if x.ndim else x


@lowers(aten.repeat.default)
def repeat(site: Site, x: Tensor, counts: Ints) -> Tensor:
    x = x.expand([1] * (len(counts) - x.ndim) + list(x.shape))
    for axis, count in enumerate(counts):
        length = x.shape[axis]
        copies = x.unsqueeze(axis).expand(replaced(x.shape, axis, count, length))
        x = copies.reshape(replaced(x.shape, axis, count * length))
    return x


def _sides(pads: Ints) -> list[tuple[int, int, int]]:
    """Each padded axis, with its counts before and after."""
    sides = zip(range(-1, -len(pads), -1), pads[::2], pads[1::2], strict=False)
    return [(axis, before, after) for axis, before, after in sides if before or after]


def _pad(mode: str, site: Site, x: Tensor, pads: Ints, value: Number | None = None) -> Tensor:
    for axis, before, after in _sides(pads):
        fill = site.promote(value)
        x = site.call("pad", x, axis=axis, before=before, after=after, mode=mode, value=fill)
    return x


TABLE[aten.constant_pad_nd.default] = functools.partial(_pad, "constant")
for _rank in "123":
    TABLE[getattr(aten, f"reflection_pad{_rank}d").default] = functools.partial(_pad, "reflect")
    TABLE[getattr(aten, f"replication_pad{_rank}d").default] = functools.partial(_pad, "replicate")


@lowers(
    aten.replication_pad1d_backward.default,
    aten.replication_pad2d_backward.default,
    aten.replication_pad3d_backward.default,
)
def replication_pad_backward(site: Site, dy: Tensor, x: Tensor, pads: Ints) -> Tensor:
    for axis, before, _after in _sides(pads):
        length = x.shape[axis]
        sources = site.positions([dy.shape[axis]], "clamp(index - w0, 0, w1)", before, length - 1)
        zeros = site.full(replaced(dy.shape, axis_of(dy, axis), length), 0).copy()
        dy = site.call("index_add", zeros, sources, dy, axis=axis)
    return dy
