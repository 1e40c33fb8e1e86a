"""Pooling. What nn's two-dimensional operations cannot do is done an axis at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import fx

from nn_host import Tensor

from .._device.private import NAME
from .._nodes import fake, source
from .table import FLOATS, TABLE, Ints, Site, arguments, aten, replaced


class _Window(NamedTuple):
    kernel: Ints
    stride: Ints
    padding: Ints
    ceil_mode: bool

    @staticmethod
    def of(rank: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> "_Window":
        kernel, stride, padding = (_each(rank, own) for own in (kernel, stride or kernel, padding))
        return _Window(kernel, stride, padding, ceil_mode)

    def of_planes(self) -> dict[str, Any]:
        """nn's parameters for the last two axes."""
        return _Window(
            self.kernel[-2:], self.stride[-2:], self.padding[-2:], self.ceil_mode
        )._asdict()

    def of_depth(self) -> dict[str, Any]:
        kernel, stride, padding = [self.kernel[0], 1], [self.stride[0], 1], [self.padding[0], 0]
        return _Window(kernel, stride, padding, self.ceil_mode)._asdict()


def _each(rank: int, values: Ints | int) -> Ints:
    return [values] * rank if isinstance(values, int) else (list(values) * rank)[:rank]


def _planes(x: Tensor) -> Tensor:
    """As a batch of images."""
    return x if x.ndim == 4 else x.reshape([1, math.prod(x.shape[:-2]), *x.shape[-2:]])


def _columns(x: Tensor) -> Tensor:
    """Volumes as images whose height is their depth."""
    return x.reshape([1, math.prod(x.shape[:-3]), x.shape[-3], x.shape[-2] * x.shape[-1]])


def _pool(site: Site, name: str, x: Tensor, planes: dict[str, Any], depth: Any = None) -> Tensor:
    """Pools the last two axes with some parameters, and the depth with others."""
    y = site.call(name, _planes(x), **planes)
    y = y.reshape([*x.shape[:-2], *y.shape[2:]])
    if depth:
        pooled = site.call(name, _columns(y), **depth)
        y = pooled.reshape(replaced(y.shape, y.ndim - 3, pooled.shape[2]))
    return y  # type: ignore[no-any-return]


def _unpool(
    site: Site, name: str, dy: Tensor, x: Tensor, planes: dict[str, Any], depth: Any = None
) -> Any:
    """The gradient of `_pool`."""
    if depth:
        between = site.full(replaced(dy.shape, dy.ndim - 3, x.shape[-3]), 0)
        dy = site.call(name, _columns(between), _columns(dy), **depth).reshape(between.shape)
    return site.call(name, _planes(x), _planes(dy), **planes).reshape(x.shape)


def _average_params(window: _Window, counts_padding: bool) -> list[dict[str, Any]]:
    both = [window.of_planes(), window.of_depth()][: len(window.kernel) - 1]
    return [{**each, "count_include_pad": counts_padding} for each in both]


def _redivided(site: Site, y: Tensor, x: Tensor, window: _Window, divisor: int | None) -> Tensor:
    """Turns means that count the padding into sums over a divisor."""
    if divisor is None:
        return y
    for axis in range(-len(window.kernel), 0):
        padded = x.shape[axis] + 2 * window.padding[axis]
        shape = [y.shape[axis], *[1] * (-1 - axis)]
        numbers = (window.kernel[axis], padded, window.stride[axis])
        y = y * site.positions(shape, "min(w0, w1 - index * w2)", *numbers).cast(y.dtype)
    return y / divisor


def _average(rank: int, site: Site, x: Tensor, *options: Any) -> Tensor:
    *geometry, counts_padding, divisor = options
    window = _Window.of(rank, *geometry)
    params = _average_params(window, counts_padding or divisor is not None)
    return _redivided(site, _pool(site, "avg_pool2d", x, *params), x, window, divisor)


def _average_backward(rank: int, site: Site, dy: Tensor, x: Tensor, *options: Any) -> Any:
    *geometry, counts_padding, divisor = options
    window = _Window.of(rank, *geometry)
    params = _average_params(window, counts_padding or divisor is not None)
    return _unpool(
        site, "avg_pool2d_backward", _redivided(site, dy, x, window, divisor), x, *params
    )


def _adaptive_params(size: Ints) -> list[dict[str, Any]]:
    sizes = [size[-2:], [size[0], size[-2] * size[-1]]]
    return [{"size": each} for each in sizes[: len(size) - 1]]


def _adaptive(rank: int, site: Site, x: Tensor, size: Ints) -> Tensor:
    return _pool(site, "adaptive_avg_pool2d", x, *_adaptive_params(_each(rank, size)))


def _adaptive_backward(rank: int, site: Site, dy: Tensor, x: Tensor) -> Any:
    return _unpool(site, "adaptive_avg_pool2d_backward", dy, x, *_adaptive_params(dy.shape[-rank:]))


def _largest(site: Site, x: Tensor, rank: int, taps_of: Callable[[int], Tensor]) -> Any:
    """Each window's first maximum, and its place. `taps_of` an axis is `[windows, positions]`."""
    x = site.promote(x)
    places = site.full(x.shape, 0, "i64")
    inner = 1
    for axis in reversed(range(x.ndim - rank, x.ndim)):
        taps = taps_of(axis - x.ndim)
        length = x.shape[axis]
        windows = site.call("index_select", x, taps.view([-1]), axis=axis)
        windows = windows.reshape(replaced(x.shape, axis, *taps.shape))
        best = site.call("argmax", windows, axis=axis + 1, keepdim=True)
        taps = taps.view([*taps.shape, *[1] * (x.ndim - 1 - axis)]).expand(windows.shape)
        positions = site.call("gather", taps, best, axis=axis + 1).squeeze(axis + 1)
        x = site.call("gather", x, positions, axis=axis)
        places = site.call("gather", places, positions, axis=axis) + positions * inner
        inner *= length
    return x, places


def _is_plain(rank: int, dtype: str, dilation: Ints) -> bool:
    return rank == 2 and dtype in FLOATS and set(_each(rank, dilation)) == {1}


def _maximum(
    rank: int, site: Site, x: Tensor, kernel: Ints, stride: Ints, padding: Ints, *rest: Any
) -> Any:
    dilation, ceil_mode = rest
    window = _Window.of(rank, kernel, stride, padding, ceil_mode)
    if 1 not in site.wanted and _is_plain(rank, x.dtype, dilation):
        return _pool(site, "max_pool2d", x, window.of_planes()), None

    def taps_of(axis: int) -> Tensor:
        length = x.shape[axis]
        step = window.stride[axis]
        before = window.padding[axis]
        gap = _each(rank, dilation)[axis]
        slack = length + 2 * before - gap * (window.kernel[axis] - 1) - 1
        count = (slack + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= length + before
        # A tap in the padding repeats the nearest one of its window that is not.
        start = "(index.s[0] * w0 - w1)"
        tap = f"clamp(index.s[1], (max(-{start}, 0) + w2 - 1) / w2, (w3 - 1 - {start}) / w2)"
        formula = f"{start} + {tap} * w2"
        return site.positions([count, window.kernel[axis]], formula, step, before, gap, length)

    return _largest(site, x, rank, taps_of)


def _adaptive_maximum(rank: int, site: Site, x: Tensor, size: Ints) -> Any:
    def taps_of(axis: int) -> Tensor:
        length = x.shape[axis]
        count = _each(rank, size)[axis]
        formula = "min(index.s[0] * w0 / w1 + index.s[1], ((index.s[0] + 1) * w0 - 1) / w1)"
        return site.positions([count, length // count + 2], formula, length, count)

    return _largest(site, x, rank, taps_of)


def _maximum_backward(rank: int, site: Site, dy: Tensor, x: Tensor, *options: Any) -> Any:
    places = options[-1]
    if places is None:
        kernel, stride, padding, _dilation, ceil_mode, _ = options
        window = _Window.of(rank, kernel, stride, padding, ceil_mode)
        return _unpool(site, "max_pool2d_backward", dy, x, window.of_planes())

    def flat(each: Tensor) -> Tensor:
        return each.reshape([*each.shape[:-rank], math.prod(each.shape[-rank:])])

    zeros = flat(site.full(x.shape, 0)).copy()
    return site.call("scatter", zeros, flat(places), flat(dy), axis=-1, reduce="add").view(x.shape)


_ENTRIES: dict[str, Callable[..., Any]] = {
    "avg_pool{}d": _average,
    "avg_pool{}d_backward": _average_backward,
    "_adaptive_avg_pool{}d": _adaptive,
    "_adaptive_avg_pool{}d_backward": _adaptive_backward,
    "max_pool{}d_with_indices": _maximum,
    "max_pool{}d_with_indices_backward": _maximum_backward,
    "adaptive_max_pool{}d": _adaptive_maximum,
    "adaptive_max_pool{}d_backward": _maximum_backward,
}
for _rank in (2, 3):
    for _name, _entry in _ENTRIES.items():
        TABLE[getattr(aten, _name.format(_rank)).default] = functools.partial(_entry, _rank)


def drop_pool_indices(joint: fx.Graph) -> None:
    """nn's gradient finds the maxima again, so a forward pass need not compute and keep them."""
    for node in joint.find_nodes(
        op="call_function", target=aten.max_pool2d_with_indices_backward.default
    ):
        _dy, x, *_, dilation, _ceil_mode, places = arguments(node)
        forward = source(places)
        is_own = forward.target is aten.max_pool2d_with_indices.default and forward.args[0] is x
        if is_own and fake(x).device.type in ("cpu", NAME) and _is_plain(2, "f32", dilation):
            node.update_arg(7, None)
    joint.eliminate_dead_code()
