"""Norms, pooling and upsampling of images, and their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .draw import FLOATS, Case, Draw

aten = torch.ops.aten


def image_norm(draw: Draw) -> Case:
    x = draw.image(draw.choice(FLOATS))
    batch, channels, height, width = x.shape
    # PyTorch keeps its statistics in f32 where the parameters are.
    wide = torch.promote_types(x.dtype, torch.float32)
    gamma, beta, dy = draw.dense([channels], x.dtype), draw.dense([channels], x.dtype), draw.like(x)
    scale, shift, wanted = gamma.to(wide), beta.to(wide), [True] * 3
    params: dict[str, Any]
    if draw.random() < 0.6:
        op, params = "batch_norm", {"training": True}
        forward = partial(torch.native_batch_norm, x, scale, shift, None, None, True, 0.1, 1e-5)
        saved = forward()[1:]
        rest = (scale, None, None, *saved, True, 1e-5, wanted)
        backward = partial(aten.native_batch_norm_backward, dy, x, *rest)
    else:
        groups = draw.choice([count for count in (1, 8, 32, channels) if channels % count == 0])
        op, params = "group_norm", {"groups": groups}
        sizes = batch, channels, height * width, groups
        forward = partial(torch.native_group_norm, x, scale, shift, *sizes, 1e-5)
        saved = forward()[1:]
        backward = partial(aten.native_group_norm_backward, dy, x, *saved, scale, *sizes, wanted)
    if draw.random() < 0.5:
        case = draw.case(op, [x, gamma, beta], lambda: forward()[0], **params)
    else:
        case = draw.case(f"{op}_backward", [x, dy, *saved, gamma], backward, **params)
    case.summary = lambda result: result.to(x.dtype)
    return case


def _either_way(
    draw: Draw,
    op: str,
    x: Tensor,
    forward: Callable[[], Tensor],
    backward: Callable[[Tensor], Tensor],
    **params: Any,
) -> Case:
    if draw.random() < 0.5:
        return draw.case(op, [x], forward, **params)
    dy = draw.like(forward())
    return draw.case(f"{op}_backward", [x, dy], partial(backward, dy), **params)


def pool(draw: Draw) -> Case:
    op = draw.choice(["max_pool2d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
    x = draw.image(draw.choice(FLOATS))
    if op == "adaptive_avg_pool2d":
        size = [draw.choice([1, 3, 7])] * 2
        forward = partial(F.adaptive_avg_pool2d, x, size)
        backward = partial(aten._adaptive_avg_pool2d_backward, self=x)
        return _either_way(draw, op, x, forward, backward, size=size)
    window = [[n, n] for n in draw.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (4, 4, 0)])]
    forward, params = partial(getattr(F, op), x, *window), ("kernel", "stride", "padding")
    # PyTorch's forward pass saves where the maxima were, and ours finds them again.
    places = F.max_pool2d(x, *window, return_indices=True)[1]

    def gradient(dy: Tensor) -> Tensor:
        if op == "avg_pool2d":
            return aten.avg_pool2d_backward(dy, x, *window, False, True, None)
        return aten.max_pool2d_with_indices_backward(dy, x, *window, [1, 1], False, places)

    return _either_way(draw, op, x, forward, gradient, **dict(zip(params, window, strict=True)))


def upsample(draw: Draw) -> Case:
    mode, scale = draw.choice(["nearest", "bilinear"]), draw.choice([2, 2, 4])
    x = draw.image(draw.choice(FLOATS), count=draw.count() // scale**2)
    size = [scale * side for side in x.shape[2:]]

    def gradient(dy: Tensor) -> Tensor:
        if mode == "nearest":
            return aten.upsample_nearest2d_backward(dy, size, x.shape)
        return aten.upsample_bilinear2d_backward(dy, size, x.shape, False)

    forward = partial(F.interpolate, x, size, mode=mode)
    return _either_way(draw, "upsample2d", x, forward, gradient, size=size, mode=mode)


KINDS = [image_norm, pool, upsample]
