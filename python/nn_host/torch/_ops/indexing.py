"""Gathering and scattering by index."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import nn_host
from nn_host import Tensor

from .table import (
    FLOATS,
    Declined,
    Number,
    Operand,
    Reads,
    Site,
    aten,
    axis_of,
    cast,
    inverse,
    lowers,
    order_of,
    replaced,
)

Indices = Sequence[Tensor | None]

_MASKS = ("bool", "u8")


@lowers(aten.gather.default)
def gather(site: Site, x: Tensor, axis: int, indices: Tensor, _sparse: bool) -> Any:
    return (
        site.call("gather", x, indices, axis=axis) if indices.size else site.full(indices.shape, 0)
    )


@lowers(aten.index_select.default)
def index_select(site: Site, x: Tensor, axis: int, indices: Tensor) -> Any:
    return site.call("index_select", x, indices, axis=axis)


@lowers(aten.index_add.default, alike=(0, 3))
def index_add(site: Site, x: Tensor, axis: int, indices: Tensor, new: Tensor, alpha: Number) -> Any:
    new = site.promote(new) if alpha == 1 else site.promote(new) * site.promote(alpha)
    return site.call("index_add", site.promote(x).copy(), indices, new, axis=axis)


def _scatter(site: Site, x: Tensor, axis: int, indices: Tensor, new: Operand, reduce: str) -> Any:
    if indices.size == 0:
        return x
    new = new if isinstance(new, Tensor) else site.full(indices.shape, new, x.dtype)
    return site.call("scatter", x.copy(), indices, new, axis=axis, reduce=reduce)


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(site: Site, x: Tensor, axis: int, indices: Tensor, new: Operand) -> Any:
    return _scatter(site, x, axis, indices, new, "none")


@lowers(aten.scatter_add.default)
def scatter_add(site: Site, x: Tensor, axis: int, indices: Tensor, new: Tensor) -> Any:
    return scatter_reduce(site, x, axis, indices, new, "sum", True)


_REDUCTIONS = {"sum": "add", "add": "add", "mean": "add", "amax": "max", "amin": "min"}


@lowers(aten.scatter_reduce.two, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_reduce(
    site: Site, x: Tensor, axis: int, indices: Tensor, new: Operand, kind: str, own: bool = True
) -> Any:
    """`own` says whether an element that is hit takes part itself."""
    x = site.promote(x)
    new = site.promote(new)
    if kind in ("prod", "multiply"):
        x = x if own else _scatter(site, x, axis, indices, 1, "none")
        return x * _products(site, x, axis, indices, new) if indices.size else x
    reduce = _REDUCTIONS[kind]
    if not own:
        x = _scatter(site, x, axis, indices, 0 if reduce == "add" else new, "none")
    y = _scatter(site, x, axis, indices, new, reduce)
    if kind != "mean":
        return y
    counts = _scatter(site, site.full(x.shape, int(own), "i32"), axis, indices, 1, "add")
    quotient = "x0 / n" if y.dtype in FLOATS else "x0 / n - (x0 % n < 0)"
    return site.backend.pointwise(f"int n = max(x1, 1); y0 = {quotient};", y, counts)


def _products(site: Site, x: Tensor, axis: int, indices: Tensor, new: Operand) -> Any:
    """For each element of x, the product of what goes to it. Sorted, those are neighbours."""
    shape = x.shape
    new = new if isinstance(new, Tensor) else site.full(indices.shape, new, x.dtype)
    x, indices, new = (each if each.ndim else each.unsqueeze(0) for each in (x, indices, new))
    axis = axis_of(x, axis)
    places, order = site.call("sort", indices, axis=axis)
    values = site.call("gather", new, order, axis=axis)

    def shifted(what: Tensor, by: int) -> Any:
        return site.call("pad", what, axis=axis, before=by, after=-by, value=0)

    # Each becomes the product of its run so far, over twice the distance in each round.
    for distance in (1 << power for power in range((indices.shape[axis] - 1).bit_length())):
        is_same = shifted(places + 1, distance) == places + 1
        values = site.call("where", is_same, values * shifted(values, distance), values)
    # All but the last of a run go to a spare place.
    length = x.shape[axis]
    # An index that is out of range stays so.
    code = "y0 = x0 < 0 || x0 >= w0 ? -1 : x1 == x0 + 1 ? w0 : x0;"
    places = site.backend.pointwise(code, places, shifted(places + 1, -1), weights=[length])
    ones = site.full(replaced(x.shape, axis, length + 1), 1, x.dtype)
    return _scatter(site, ones, axis, places, values, "none").slice(axis, 0, length).reshape(shape)


@lowers(aten.nonzero.default)
def nonzero(site: Site, x: Tensor) -> Any:
    if nn_host._native.is_recording():
        raise Reads
    return cast(x, "bool").nonzero()


@lowers(aten.masked_select.default)
def masked_select(site: Site, x: Tensor, mask: Tensor) -> Any:
    mask = site.call("where", mask, site.full(x.shape, True, "bool"), False)
    return index(site, x.expand(mask.shape).reshape([mask.size]), [mask.reshape([mask.size])])


@lowers(aten.masked_scatter.default)
def masked_scatter(site: Site, x: Tensor, mask: Tensor, new: Tensor) -> Any:
    mask = site.call("where", mask, site.full(x.shape, True, "bool"), False)
    if new.size == 0:
        return x.expand(mask.shape)
    counts = site.call("cumsum", mask.reshape([mask.size]).cast("i64"), axis=0)
    ranks = site.call("maximum", counts - 1, 0)
    picked = site.call("index_select", new.reshape([new.size]), ranks, axis=0)
    return site.call("where", mask, site.promote(picked.reshape(mask.shape)), site.promote(x))


class _Selection:
    """NumPy's advanced indexing, as one list of positions along one axis."""

    def __init__(self, site: Site, x: Tensor, indices: Indices) -> None:
        _check_indices(x, indices)
        lists = list(itertools.chain.from_iterable(_lists(site, each) for each in indices))
        named = {axis: each for axis, each in enumerate(lists) if each is not None}
        rest = [axis for axis in range(x.ndim) if axis not in named]
        # The new axes take the place of the indexed ones if those are neighbours, and else go first.
        self.axis = min(named) if max(named) - min(named) < len(named) else 0
        self.order = [*rest[: self.axis], *named, *rest[self.axis :]]

        lengths = [x.shape[axis] for axis in named]
        code = "y0 = 0; long at;" + "".join(
            # nn reports -1 as out of range, and it stays -1.
            f"at = x{n} < 0 ? x{n} + w{n} : x{n};"
            f"y0 = y0 < 0 || at < 0 || at >= w{n} ? -1 : y0 * w{n} + at;"
            for n in range(len(named))
        )
        if len(named) == 1:
            code = "y0 = x0 < 0 && x0 >= -w0 ? x0 + w0 : x0;"
        places: Any = site.backend.pointwise(code, *named.values(), weights=lengths, dtypes=["i64"])
        self.places = places.reshape([places.size])

        kept = [x.shape[axis] for axis in rest]
        before = kept[: self.axis]
        after = kept[self.axis :]
        self.merged = x.permute(self.order).reshape([*before, math.prod(lengths), *after])
        self.shape = [*before, *places.shape, *after]


def _check_indices(x: Tensor, indices: Indices) -> None:
    """Tracing has checked a graph's indices, but nothing those of an eager call."""
    axis = 0
    for index in indices:
        is_mask = index is not None and index.dtype in _MASKS
        if index is not None and not is_mask and index.dtype not in ("i32", "i64"):
            raise Declined(f"an index is {index.dtype}")
        shape = index.shape if index is not None and is_mask else x.shape[axis : axis + 1]
        if (axis >= x.ndim and not is_mask) or shape != x.shape[axis : axis + len(shape)]:
            raise Declined("the indices do not fit the tensor")
        axis += len(shape)


def _lists(site: Site, index: Tensor | None) -> Indices:
    """A mask stands for the coordinates of its true elements."""
    if index is None or index.dtype not in _MASKS:
        return [index]
    if index.ndim == 0:
        raise Declined("a mask has no axes")
    coordinates = nonzero(site, index)
    return [coordinates.select(1, axis) for axis in range(index.ndim)]


def _in_own_order(site: Site, name: str, x: Tensor, places: Tensor, axis: int, *new: Tensor) -> Any:
    """Runs index_select or index_add so that the result has x's order: images stay channels-last."""
    order = order_of(x)
    x, *others = (each.permute(order) for each in (x, *new))
    return site.call(name, x, places, *others, axis=order.index(axis)).permute(inverse(order))


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(site: Site, x: Tensor, indices: Indices) -> Any:
    picked = _Selection(site, x, indices)
    y = _in_own_order(site, "index_select", picked.merged, picked.places, picked.axis)
    return y.reshape(picked.shape)


@lowers(aten.take.default)
def take(site: Site, x: Tensor, indices: Tensor) -> Any:
    return index(site, x.reshape([x.size]), [indices])


@lowers(aten.index_put.default, aten._unsafe_index_put.default, alike=(0, 2))
def index_put(site: Site, x: Tensor, indices: Indices, new: Tensor, accumulate: bool) -> Any:
    *skipped, last = indices
    is_one_mask = (
        last is not None and last.dtype in _MASKS and all(each is None for each in skipped)
    )
    x = site.promote(x)
    new = site.promote(new)
    if last is not None and is_one_mask and new.size == 1:
        _check_indices(x, indices)
        mask = cast(last, "bool").reshape([*last.shape, *[1] * (x.ndim - len(skipped) - last.ndim)])
        value = new.reshape([])
        return site.call("where", mask, x + value if accumulate else value, x)

    picked = _Selection(site, x, indices)
    axis = picked.axis
    places = picked.places
    surplus = max(new.ndim - len(picked.shape), 0)
    new = new.reshape(new.shape[surplus:]).expand(picked.shape)
    new = new.reshape(replaced(picked.merged.shape, axis, places.size))
    if accumulate:
        y = _in_own_order(site, "index_add", picked.merged.copy(), places, axis, new)
    else:
        along = places.view([places.size, *[1] * (new.ndim - 1 - axis)]).expand(new.shape)
        y = _scatter(site, picked.merged, axis, along, new, "none")
    return y.reshape([x.shape[each] for each in picked.order]).permute(inverse(picked.order))
