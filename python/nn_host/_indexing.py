"""`x[key]` and `x[key] = value`, by NumPy's rules.

Integers, slices and new axes make a view. Arrays of positions and masks then pick from that view
along one merged axis.
"""

import math
import operator
from typing import Any, NamedTuple

from ._errors import DTypeError, ShapeError
from ._native import Tensor

_Entry = int | slice | Tensor | None


class _Picks(NamedTuple):
    """What a key's arrays pick, once the axes that they index are next to each other."""

    order: list[int]
    axis: int
    merged: tuple[int, ...]
    positions: Tensor
    result: tuple[int, ...]


def _entry(x: Tensor, entry: Any) -> _Entry:
    if entry is None or isinstance(entry, slice):
        return entry
    if not isinstance(entry, bool) and not hasattr(entry, "__len__"):
        return operator.index(entry)
    array = entry if isinstance(entry, Tensor) else x.backend.asarray(entry)
    if array.dtype == "bool":
        if array.ndim == 0:
            raise DTypeError("one bool is no index. Use None for a new axis.")
        return array
    if array.size and array.dtype[0] not in "iu":
        raise DTypeError(f"an index holds integers or bools, not {array.dtype}")
    return array.cast("i64")


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == "bool"


def _entries(x: Tensor, key: object) -> tuple[list[_Entry], bool]:
    """The key with its ellipsis written out, and whether its arrays and integers are neighbours."""
    given = key if isinstance(key, tuple) else (key,)
    entries = [_entry(x, entry) for entry in given if entry is not ...]
    used = sum(e.ndim if isinstance(e, Tensor) and _is_mask(e) else e is not None for e in entries)
    if len(given) > len(entries) + 1:
        raise ShapeError("an index can have only one ellipsis")
    if used > x.ndim:
        raise ShapeError(f"the index is for {used} axes, and the tensor is {list(x.shape)}")
    gap = next((at for at, entry in enumerate(given) if entry is ...), len(entries))
    entries[gap:gap] = [slice(None)] * (x.ndim - used)
    places = [at for at, e in enumerate(given) if not (e is None or e is ... or type(e) is slice)]
    return entries, not places or places[-1] - places[0] < len(places)


def _view(x: Tensor, entries: list[_Entry]) -> tuple[Tensor, list[int], dict[int, Tensor]]:
    """The view, its axes that are to be reversed, and the positions for each axis that has some."""
    view = x.view(x.shape)
    backward = []
    arrays: dict[int, Tensor] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            view = view.unsqueeze(axis)
        elif isinstance(entry, int):
            _check(entry, view.shape[axis])
            view = view.select(axis, entry)
            continue
        elif isinstance(entry, slice):
            span = range(view.shape[axis])[entry]
            if span.step < 0:
                span = span[::-1]
                backward.append(axis)
            step = span.step if len(span) > 1 else 1
            view = view.slice(axis, span.start, span.start + len(span) * step, step)
        elif _is_mask(entry):
            covered = view.shape[axis : axis + entry.ndim]
            if entry.shape != covered:
                raise ShapeError(f"a mask of {list(entry.shape)} cannot index {list(covered)}")
            arrays.update(enumerate(entry.nonzero().unbind(1), axis))
            axis += entry.ndim - 1
        else:
            arrays[axis] = _from_front(entry, view.shape[axis])
        axis += 1
    return view, backward, arrays


def _check(position: int, length: int) -> None:
    if not -length <= position < length:
        raise ShapeError(f"position {position} is out of range for length {length}")


def _from_front(positions: Tensor, length: int) -> Tensor:
    """Counts negative positions from the front. Each axis needs its check before they are merged."""
    if positions.size:
        _check(int(positions.min()), length)
        _check(int(positions.max()), length)
    return (positions < 0).where(positions + length, positions)


def _picks(shape: tuple[int, ...], arrays: dict[int, Tensor], are_neighbours: bool) -> _Picks:
    first, *others = arrays
    positions = arrays[first]
    for axis in others:
        positions = positions * shape[axis] + arrays[axis]
    rest = [axis for axis in range(len(shape)) if axis not in arrays]
    place = first if are_neighbours else 0
    before = [shape[axis] for axis in rest[:place]]
    after = [shape[axis] for axis in rest[place:]]
    return _Picks(
        order=[*rest[:place], *arrays, *rest[place:]],
        axis=place,
        merged=(*before, math.prod(shape[axis] for axis in arrays), *after),
        positions=positions.reshape(positions.size),
        result=(*before, *positions.shape, *after),
    )


def read(x: Tensor, key: object) -> Tensor:
    """A view, or a copy where the key has arrays or a negative step."""
    entries, are_neighbours = _entries(x, key)
    view, backward, arrays = _view(x, entries)
    if backward:
        view = view.flip(backward)
    if not arrays:
        return view
    picks = _picks(view.shape, arrays, are_neighbours)
    merged = view.permute(picks.order).reshape(picks.merged)
    return merged.index_select(picks.positions, picks.axis).view(picks.result)


def write(x: Tensor, key: object, value: Any) -> None:
    """Overwrites what `read` would give. Of equal positions, the last one wins."""
    entries, are_neighbours = _entries(x, key)
    view, backward, arrays = _view(x, entries)
    source = value if isinstance(value, Tensor) else x.backend.asarray(value, x.dtype)
    target = view.flip(backward) if backward else view
    if arrays:
        _scatter(target, _picks(view.shape, arrays, are_neighbours), source)
    else:
        target.copy_from(_broadcast(source, view.shape))
    if backward:
        view.copy_from(target.flip(backward))


def _broadcast(source: Tensor, shape: tuple[int, ...]) -> Tensor:
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source.squeeze(0)
    return source.expand(shape)


def _scatter(target: Tensor, picks: _Picks, source: Tensor) -> None:
    shape = list(picks.merged)
    shape[picks.axis] = picks.positions.size
    along = [length if axis == picks.axis else 1 for axis, length in enumerate(shape)]
    positions = picks.positions.view(along).expand(shape)
    source = _broadcast(source, picks.result).reshape(shape)
    target = target.permute(picks.order)
    try:
        merged = target.view(picks.merged)
    except ShapeError:
        merged = target.copy_in_order(range(target.ndim)).view(picks.merged)
    merged.scatter(positions, source, picks.axis)
    if not merged.shares_storage(target):
        target.copy_from(merged.view(target.shape))
