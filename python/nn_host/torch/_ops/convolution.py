"""Convolutions of any rank, plain and transposed, as nn's two-dimensional one.

One dimension is an image of one row. Three have the taps of their depth among the channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nn_host import Tensor

from .reduce import reduce
from .table import Ints, Site, arranged, aten, lowers, replaced, requested


class _Window(NamedTuple):
    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int

    @staticmethod
    def of(w: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> "_Window":
        rank = w.ndim - 2
        stride, padding, dilation = (
            (list(each) * rank)[:rank] for each in (stride, padding, dilation)
        )
        return _Window(stride, padding, dilation, groups)

    def params(self) -> dict[str, Any]:
        return {
            "stride": [1, *self.stride][-2:],
            "padding": [0, *self.padding][-2:],
            "dilation": [1, *self.dilation][-2:],
            "groups": self.groups,
        }


def _image(site: Site, x: Tensor) -> Tensor:
    """As images in the device's order, which all that is computed from them then keeps."""
    if x.ndim == 3:
        x = x.unsqueeze(2)
    elif x.ndim == 5:
        batch, channels, depth, height, width = x.shape
        x = x.swap_axes(1, 2).reshape([batch * depth, channels, height, width])
    return arranged(x, site.backend.device.image_order)


def _from_image(image: Tensor, rank: int, batch: int, depth: int) -> Tensor:
    if rank == 5:
        return image.reshape([batch, depth, *image.shape[1:]]).swap_axes(1, 2)
    return image.squeeze(2) if rank == 3 else image


def _filters(w: Tensor) -> Tensor:
    if w.ndim == 5:
        outputs, channels, depth, height, width = w.shape
        return w.reshape([outputs, channels * depth, height, width])
    return w.unsqueeze(2) if w.ndim == 3 else w


class _Depth:
    """The planes of a padded volume that each tap meets at each output position."""

    def __init__(self, site: Site, shape: Ints, w: Tensor, window: _Window) -> None:
        self._site = site
        self._shape = shape
        self._taps = w.shape[2]
        self._padding = window.padding[0]
        stride = window.stride[0]
        dilation = window.dilation[0]
        self.outputs = (
            shape[2] + 2 * self._padding - dilation * (self._taps - 1) - 1
        ) // stride + 1
        formula = "index.s[0] * w0 + index.s[1] * w1"
        planes = site.positions([self._taps, self.outputs], formula, dilation, stride)
        self._planes = planes.view([-1])
        batch, channels, _, height, width = shape
        self.spread_shape = [batch, channels * self._taps, self.outputs, height, width]

    def spread(self, x: Tensor) -> Any:
        call = self._site.call
        padded = call("pad", x, axis=2, before=self._padding, after=self._padding)
        return call("index_select", padded, self._planes, axis=2).reshape(self.spread_shape)

    def collect(self, spread: Tensor) -> Any:
        """The gradient of `spread`."""
        depth = self._shape[2]
        zeros = self._site.full(replaced(self._shape, 2, depth + 2 * self._padding), 0).copy()
        planes = spread.reshape(replaced(self._shape, 2, self._planes.size))
        padded = self._site.call("index_add", zeros, self._planes, planes, axis=2)
        return padded.slice(2, self._padding, self._padding + depth)


def _forward(site: Site, x: Tensor, w: Tensor, bias: Tensor | None, window: _Window) -> Tensor:
    if x.ndim == 5:
        x = _Depth(site, x.shape, w, window).spread(x)
    y = site.call("conv2d", _image(site, x), _filters(w), bias, **window.params())
    return _from_image(y, x.ndim, x.shape[0], x.shape[2])


def _backward(
    site: Site, dy: Tensor, x: Tensor | Ints, w: Tensor, window: _Window, mask: Sequence[bool]
) -> tuple[Any, Any, Any]:
    """The gradients that `mask` asks for. Without that of w, x need only be a shape."""
    shape = x.shape if isinstance(x, Tensor) else x
    depth = _Depth(site, shape, w, window) if dy.ndim == 5 else None
    out = requested(mask)
    if isinstance(x, Tensor):
        image = _image(site, depth.spread(x) if depth else x)
    else:
        image = None
        out[0] = _image(site, site.full(depth.spread_shape if depth else shape, 0))
        out[0] = out[0].copy()
    operands = (image, _filters(w), _image(site, dy))
    dx, dw, db = site.call("conv2d_backward", *operands, out=out, **window.params())
    if dx is not None:
        dx = _from_image(dx, dy.ndim, dy.shape[0], dy.shape[2])
        dx = depth.collect(dx) if depth else dx
    return dx, None if dw is None else dw.reshape(w.shape), db


def _spare(window: _Window, output_padding: Ints) -> list[int]:
    """By how many positions a transposed convolution's input is too short for its padded output."""
    padding = (list(output_padding) * len(window.stride))[: len(window.stride)]
    return [each // stride for each, stride in zip(padding, window.stride, strict=True)]


def _lengthened(site: Site, x: Tensor, counts: Ints) -> Tensor:
    for axis, count in enumerate(counts, 2):
        x = site.call("pad", x, axis=axis, before=0, after=count) if count else x
    return x


@lowers(aten.convolution.default, aten._convolution.default)
def convolution(
    site: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_: Any,
) -> Tensor:
    window = _Window.of(w, stride, padding, dilation, groups)
    bias = site.promote(bias)
    if not transposed:
        return _forward(site, x, w, bias, window)
    shape = [x.shape[0], w.shape[1] * groups]
    for at, length in enumerate(x.shape[2:]):
        reach = window.dilation[at] * (w.shape[2 + at] - 1) + 1
        extra = output_padding[at % len(output_padding)]
        shape.append((length - 1) * window.stride[at] - 2 * window.padding[at] + reach + extra)
    x = _lengthened(site, x, _spare(window, output_padding))
    y, _, _ = _backward(site, x, shape, w, window, [True, False, False])
    return y if bias is None else y + bias.view([-1, *[1] * (x.ndim - 2)])  # type: ignore[no-any-return]


@lowers(aten.convolution_backward.default)
def convolution_backward(
    site: Site,
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    _bias_shape: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    mask: Sequence[bool],
) -> Any:
    window = _Window.of(w, stride, padding, dilation, groups)
    if not transposed:
        return _backward(site, dy, x, w, window, mask)
    dx = dw = db = None
    spare = _spare(window, output_padding)
    if mask[0]:
        dx = _lengthened(site, _forward(site, dy, w, None, window), [-count for count in spare])
    if mask[1]:
        _, dw, _ = _backward(site, _lengthened(site, x, spare), dy, w, window, [False, True, False])
    if mask[2]:
        db = reduce(site, "sum", dy, [0, *range(2, dy.ndim)], False)
    return dx, dw, db
