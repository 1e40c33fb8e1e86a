"""Elementwise operations, programs, casts and new tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .draw import FLOATS, NAMES, NUMBERS, ORDERED, Case, Draw, describe

aten = torch.ops.aten

# Each program's code, its number of inputs, and the same in PyTorch.
PROGRAMS: list[tuple[str, int, Callable[..., Tensor]]] = [
    ("y0 = x0 * x1 + x2;", 3, lambda a, b, c: torch.addcmul(c, a, b)),
    ("y0 = relu(x0 + x1);", 2, lambda a, b: (a + b).relu_()),
    ("y0 = silu(x0) * x1;", 2, lambda a, b: F.silu(a) * b),
    ("y0 = x1 > 0 ? x0 : 0.1 * x0;", 2, lambda a, b: torch.where(b > 0, a, 0.1 * a)),
    ("y0 = sigmoid(x1) * tanh(x0) + x2;", 3, lambda a, b, c: b.sigmoid() * a.tanh() + c),
    ("y0 = exp2(x0);", 1, torch.exp2),
    ("y0 = log2(fabs(x0));", 1, lambda a: a.abs().log2_()),
    ("y0 = log10(fabs(x0));", 1, lambda a: a.abs().log10_()),
]


def unary(draw: Draw) -> Case:
    op = draw.choice(["neg", "abs", "sign", "floor", "ceil", "round", "relu", "isnan", "clamp"])
    x = draw.tensor(draw.shape(), draw.choice(FLOATS if op == "isnan" else NUMBERS))
    bounds = {"min": 0, "max": 1} if op == "clamp" else {}
    return draw.case(op, [x], partial(getattr(torch, op), x, **bounds), **bounds)


def function(draw: Draw) -> Case:
    positive = ["sqrt", "rsqrt", "log", "log1p"]
    op = draw.choice([*positive, "exp", "sin", "cos", "atan", "erf"])
    x = draw.tensor(draw.shape(), draw.choice(FLOATS))
    if op in positive:
        x.abs_()
    if op in ("sin", "cos"):
        x.mul_(draw.choice([1, 10_000]))
    return draw.case(op, [x], partial(getattr(torch, op), x))


def activation(draw: Draw) -> Case:
    functions: dict[str, tuple[Any, Any]] = {
        "gelu": (F.gelu, aten.gelu_backward),
        "gelu_tanh": (
            partial(F.gelu, approximate="tanh"),
            partial(aten.gelu_backward, approximate="tanh"),
        ),
        "relu": (F.relu, partial(aten.threshold_backward, threshold=0)),
        "silu": (F.silu, aten.silu_backward),
        "tanh": (torch.tanh, aten.tanh_backward),
        "sigmoid": (torch.sigmoid, aten.sigmoid_backward),
        "hardswish": (F.hardswish, aten.hardswish_backward),
        "hardsigmoid": (F.hardsigmoid, aten.hardsigmoid_backward),
    }
    op, (forward, backward) = draw.choice(list(functions.items()))
    x = draw.tensor(draw.shape(), draw.choice(FLOATS))
    if draw.random() < 0.5:
        case = draw.case(op, [x], partial(forward, x))
    else:
        dy = draw.like(x)
        case = draw.case("activation_backward", [x, dy], partial(backward, dy, x), kind=op)
    if op == "hardsigmoid" and x.dtype == torch.float64:
        case.tolerance = 1e-7  # PyTorch's sixth is an f32.
    return case


def binary(draw: Draw) -> Case:
    op = draw.choice(["add", "add", "sub", "mul", "mul", "div", "minimum", "maximum"])
    dtype = draw.choice({"div": FLOATS, "sub": NUMBERS}.get(op, ORDERED))
    a = draw.tensor(draw.shape(), dtype)
    takes_number = dtype != torch.bool and not op.endswith("imum") and draw.random() < 0.2
    b = 3 if takes_number else draw.partner(a.shape, dtype)
    return draw.case(op, [a, b], partial(getattr(torch, op), a, b))


def power(draw: Draw) -> Case:
    x = draw.tensor(draw.shape(), draw.choice(NUMBERS))
    exponent: Any = draw.choice([2, 3])
    if x.is_floating_point():
        x.abs_().add_(0.1)
        exponent = draw.choice([2, 3, 0.5, -0.5, -1, 1.7, draw.partner(x.shape, x.dtype)])
    return draw.case("pow", [x, exponent], partial(torch.pow, x, exponent))


def mask(draw: Draw) -> Case:
    op = draw.choice(["eq", "ne", "lt", "ge", "where", "where", "masked_fill"])
    a = draw.tensor(draw.shape(), draw.choice(ORDERED))
    b, holds = draw.partner(a.shape, a.dtype), draw.partner(a.shape, torch.bool)
    if op == "masked_fill":
        return draw.case(op, [a, holds], partial(a.masked_fill, holds, 1), value=1)
    inputs = [holds, a, b] if op == "where" else [a, b]
    return draw.case(op, inputs, partial(getattr(torch, op), *inputs))


def program(draw: Draw) -> Case:
    code, count, theirs = draw.choice(PROGRAMS)
    x = draw.tensor(draw.shape(), draw.choice(FLOATS))
    inputs = [x, *(draw.partner(x.shape, x.dtype) for _ in range(count - 1))]
    ours = partial(draw.backend.pointwise, code, *map(draw.share, inputs))
    return Case(" ".join([code, *map(describe, inputs)]), ours, partial(theirs, *inputs))


def cast(draw: Draw) -> Case:
    source, target = draw.sample(list(NAMES), 2)
    if draw.random() < 0.5:
        source, target = draw.sample([torch.float32, draw.choice(list(NAMES)[1:])], 2)
    x = draw.tensor(draw.shape(), source)
    if target == torch.uint8 and x.is_floating_point():
        x.abs_()  # PyTorch wraps where nn saturates.
    return draw.case("cast", [x], partial(x.to, target), dtype=NAMES[target])


def create(draw: Draw) -> Case:
    op = draw.choice(["full", "full", "arange", "uniform", "normal", "bernoulli"])
    shape = draw.shape()
    if op == "full":
        dtype = draw.choice(ORDERED)
        theirs = partial(torch.full, shape, 1, dtype=dtype)
        return draw.case(op, [], theirs, shape=shape, value=1, dtype=NAMES[dtype])
    if op == "arange":
        dtype = draw.choice([torch.int64, torch.int64, torch.int32, torch.float32, torch.float64])
        theirs = partial(torch.arange, math.prod(shape), dtype=dtype)
        return draw.case(op, [], theirs, start=0, end=math.prod(shape), dtype=NAMES[dtype])
    dtype, p1 = draw.choice(FLOATS), 0.9 if op == "bernoulli" else 0
    params = {"shape": shape, "seed": 1, "distribution": op, "p1": p1, "dtype": NAMES[dtype]}
    fill = getattr(Tensor, f"{op}_")
    case = draw.case("random", [], lambda: fill(torch.empty(shape, dtype=dtype), p1), **params)
    case.summary, case.tolerance = lambda x: torch.stack(torch.std_mean(x.float())), 0.15
    return case


KINDS = [unary, function, activation, binary, power, mask, program, cast, create]
