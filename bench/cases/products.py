"""Matrix products, convolutions and attention."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .draw import FLOATS, Case, Draw

aten = torch.ops.aten


def _work(draw: Draw, dtype: torch.dtype) -> int:
    """How many multiplications a case has. Few processors are quick at any but f32."""
    return draw.between(1 << 16, 1 << (27 if dtype == torch.float32 else 24))


def _matrices(draw: Draw, shape: list[int], dtype: torch.dtype) -> Tensor:
    if draw.random() < 0.6:
        return draw.dense(shape, dtype)
    return draw.dense([*shape[:-2], shape[-1], shape[-2]], dtype).mT


def matmul(draw: Draw) -> Case:
    dtype = draw.choice([*FLOATS, torch.float32, draw.choice([torch.int32, torch.int64])])
    work = _work(draw, dtype)
    while math.prod(sizes := [draw.length() for _ in range(3)]) > work:
        pass
    m, k, n = sizes
    many = max(1, min(work // (m * k * n), (1 << 21) // max(m * k, k * n, m * n)))
    left, right = draw.choice([([many * m], []), ([many, m], [many]), ([many, m], [])])
    a, b = _matrices(draw, [*left, k], dtype), _matrices(draw, [*right, k, n], dtype)
    return draw.case("matmul", [a, b], partial(torch.matmul, a, b))


def linear(draw: Draw) -> Case:
    dtype, rows = draw.choice(FLOATS), draw.choice([1, 2, 3, 4, 6, 8, 16, 32, 128, 197])
    inputs = draw.choice([10, 64, 100, 384, 576, 1536])
    outputs = max(1, min(_work(draw, dtype) // rows, 1 << 21) // inputs)
    x, w = draw.dense([rows, inputs], dtype), draw.dense([outputs, inputs], dtype)
    if draw.random() < 0.7:
        b = draw.dense([outputs], dtype)
        return draw.case("linear", [x, w, b], partial(F.linear, x, w, b))
    dy = draw.dense([rows, outputs], dtype)
    return draw.case("linear_backward", [x, w, dy], lambda: (dy @ w, dy.T @ x, dy.sum(0)))


def convolution(draw: Draw) -> Case:
    dtype, channels = draw.choice(FLOATS), min(draw.channels(), 256)
    each = draw.choice([n for n in (channels, channels, channels, 1, 4, 8) if channels % n == 0])
    groups = channels // each
    outputs = min(draw.channels(), 256) if groups == 1 else channels * draw.choice([1, 1, 2])
    side, stride = draw.choice([1, 3, 3, 3, 5, 7]), draw.choice([1, 1, 2])
    dilation, height = draw.choice([1] * 6 + [2, 18]), draw.choice([side] * 5 + [1])
    w = draw.dense([outputs, each, height, side], dtype)
    pixels = min(_work(draw, dtype) // w.numel(), (1 << 20) // max(channels, outputs))
    x = draw.image(dtype, channels, channels * max(1, pixels))
    if height < side:
        x = x.flatten(2).unsqueeze(2)
    if not x.is_contiguous():
        w = w.contiguous(memory_format=torch.channels_last)
    padding = [dilation * (height // 2), dilation * (side // 2)]
    window = {"stride": [stride] * 2, "padding": padding, "dilation": [dilation] * 2}
    forward = partial(F.conv2d, x, w, groups=groups, **window)
    if draw.random() < 0.6:
        return draw.case("conv2d", [x, w], forward, groups=groups, **window)
    dy, rest = draw.like(forward()), (False, [0, 0], groups, [True] * 3)
    theirs = partial(aten.convolution_backward, dy, x, w, [outputs], *window.values(), *rest)
    return draw.case("conv2d_backward", [x, w, dy], theirs, groups=groups, **window)


def attention(draw: Draw) -> Case:
    dtype, width = draw.choice(FLOATS), draw.choice([8, 32, 64, 64, 80, 128])
    keys = draw.choice([7, 16, 49, 64, 128, 197, 512])
    queries = draw.choice([1, keys, keys])
    heads = max(1, min(_work(draw, dtype) // queries, 1 << 20) // (2 * keys * width))
    batch = max(1, heads // 12)
    q, k, v = (
        draw.dense([batch, length, min(heads, 12), width], dtype).transpose(1, 2)
        for length in (queries, keys, keys)
    )
    causal = queries == keys and draw.random() < 0.5
    if draw.random() < 0.7:
        theirs = partial(F.scaled_dot_product_attention, q, k, v, is_causal=causal)
        return draw.case("attention", [q, k, v], theirs, causal=causal)
    y, lse = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal)
    dy, backward = draw.like(y), aten._scaled_dot_product_flash_attention_for_cpu_backward
    theirs = partial(backward, dy, q, k, v, y, lse, 0.0, causal)
    return draw.case("attention_backward", [q, k, v, dy, None, y, lse], theirs, causal=causal)


KINDS = [matmul, linear, convolution, attention]
