"""Work along an axis: reductions, softmax, layer norms, losses, sorts, scans and rope."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .draw import FLOATS, NUMBERS, ORDERED, Case, Draw, describe

aten = torch.ops.aten


def _axes(draw: Draw, x: Tensor) -> list[int]:
    return sorted(draw.sample(range(x.ndim), draw.choice([1, draw.randint(1, x.ndim)])))


def _axis(draw: Draw, x: Tensor) -> int:
    return draw.choice([x.ndim - 1, draw.randrange(x.ndim)])


def sums(draw: Draw) -> Case:
    op = draw.choice(["sum", "sum", "sum", "mean", "var"])
    x = draw.tensor(draw.shape(), draw.choice(ORDERED if op == "sum" else FLOATS))
    axes = _axes(draw, x)
    theirs = {
        "sum": partial(x.sum, axes, dtype=torch.int64 if x.dtype == torch.bool else x.dtype),
        "mean": partial(x.mean, axes),
        "var": partial(x.var, axes, correction=0),
    }
    return draw.case(op, [x], theirs[op], axes=axes)


def extremes(draw: Draw) -> Case:
    op = draw.choice(["max", "min", "argmax", "argmin"])
    x = draw.tensor(draw.shape(), draw.choice(NUMBERS if op.startswith("arg") else ORDERED))
    if op.startswith("arg"):
        axis = _axis(draw, x)
        return draw.case(op, [x], partial(getattr(x, op), axis), axis=axis)
    axes = _axes(draw, x)
    return draw.case(op, [x], partial(getattr(x, f"a{op}"), axes), axes=axes)


def program_reduce(draw: Draw) -> Case:
    a = draw.tensor(draw.shape(), draw.choice(FLOATS))
    b, axes = draw.partner(a.shape, a.dtype), _axes(draw, a)
    total, largest = ("0", "reduce_y0 + y0"), ("-INFINITY", "max(reduce_y0, y0)")
    programs: list[tuple[str, tuple[str, str], Callable[[], Tensor]]] = [
        ("x0 * x1", total, lambda: (a * b).sum(axes)),
        ("fabs(x0 - x1)", largest, lambda: (a - b).abs_().amax(axes)),
    ]
    value, (first, combined), theirs = draw.choice(programs)
    texts = f"y0 = {value};", f"reduce_y0 = {first};", f"reduce_y0 = {combined};"
    ours = partial(draw.backend.pointwise_reduce, *texts, draw.share(a), draw.share(b), axes=axes)
    return Case(f"{combined} of {value} {describe(a)} {describe(b)} {axes=}", ours, theirs)


def softmax(draw: Draw) -> Case:
    op = draw.choice(["softmax", "log_softmax"])
    x = draw.tensor(draw.shape(), draw.choice(FLOATS))
    axis = _axis(draw, x)
    forward = partial(getattr(torch, op), x, axis)
    if draw.random() < 0.6:
        return draw.case(op, [x], forward, axis=axis)
    y = forward()
    dy = draw.like(y)
    theirs = partial(getattr(torch, f"_{op}_backward_data"), dy, y, axis, x.dtype)
    return draw.case(f"{op}_backward", [y, dy], theirs, axis=axis)


def layer_norm(draw: Draw) -> Case:
    op = draw.choice(["layer_norm", "layer_norm_backward", "rms_norm"])
    width, dtype = max(4, draw.length()), draw.choice(FLOATS)
    x = draw.tensor([max(1, draw.count() // width), width], dtype)
    gamma, beta = draw.dense([width], dtype), draw.dense([width], dtype)
    if op == "rms_norm":
        return draw.case(op, [x, gamma], partial(F.rms_norm, x, [width], gamma, 1e-5), eps=1e-5)
    if op == "layer_norm":
        return draw.case(op, [x, gamma, beta], partial(F.layer_norm, x, [width], gamma, beta))
    dy, saved = draw.dense(x.shape, dtype), torch.native_layer_norm(x, [width], gamma, beta, 1e-5)
    theirs = partial(
        aten.native_layer_norm_backward, dy, x, [width], *saved[1:], gamma, beta, [True] * 3
    )
    wide = [own.to(torch.promote_types(dtype, torch.float32)) for own in saved[1:]]
    case = draw.case(op, [x, dy, *wide, gamma], theirs)
    if dtype.itemsize == 2:
        case.theirs = lambda: theirs()[0]  # It sums the other two as halves, which drift.
    return case


def loss(draw: Draw) -> Case:
    """Each side gives the loss and its gradient."""
    op, width = draw.choice(["cross_entropy", "mse"]), draw.length()
    x = draw.tensor([max(1, draw.count() // width), width], draw.choice(FLOATS))
    target = draw.like(x) if op == "mse" else torch.randint(width, [len(x)])
    leaf = x.detach().requires_grad_()

    def theirs() -> tuple[Tensor, Tensor]:
        loss = (F.mse_loss if op == "mse" else F.cross_entropy)(leaf, target)
        return loss.detach(), torch.autograd.grad(loss, leaf)[0]

    case = draw.case(op, [x, target], theirs)
    if x.dtype.itemsize == 2:
        # Our loss is an f32, and PyTorch's total of halves can overflow.
        case.summary = lambda result: (result if result.ndim else torch.zeros(1)).to(x.dtype)
    return case


def order(draw: Draw) -> Case:
    op = draw.choice(["sort", "topk", "cumsum"])
    x = draw.tensor(draw.shape(), draw.choice(NUMBERS))
    axis = _axis(draw, x)
    if op == "cumsum":
        return draw.case(op, [x], partial(x.cumsum, axis, dtype=x.dtype), axis=axis)
    if op == "sort":
        x = x[: max(1, len(x) // 8)]
        return draw.case(op, [x], partial(x.sort, dim=axis, stable=True), axis=axis)
    k = min(x.shape[axis], draw.choice([1, 2, 5, 50]))
    return draw.case(op, [x], lambda: x.topk(k, axis).values, k=k, axis=axis)


def rope(draw: Draw) -> Case:
    heads, half = draw.choice([1, 4, 9, 32]), draw.choice([4, 16, 32, 40, 64])
    dtype, positions = draw.choice(FLOATS), max(1, draw.count() // (2 * heads * half))
    x = draw.dense([1, positions, heads, 2 * half], dtype).transpose(1, 2)
    cos, sin = draw.dense([positions, half], dtype), draw.dense([positions, half], dtype)
    a, b = x.chunk(2, -1)
    return draw.case(
        "rope", [x, cos, sin], lambda: torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
    )


def optimizer(draw: Draw) -> Case:
    shape, dtype = draw.shape(), draw.choice(FLOATS)
    p, g, m, v = (draw.dense(shape, dtype) for _ in range(4))
    v.abs_().add_(0.1)
    own = [p.clone(), g, m.clone(), v.clone()]
    settings = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    # So late a step has no bias to correct.
    steps = [torch.tensor(1e6)]

    def theirs() -> tuple[Tensor, ...]:
        flags = {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
        torch._fused_adamw_([p], [g], [m], [v], [], steps, lr=0.01, **settings, **flags)
        return p, m, v

    return draw.case("adam_update", own, theirs, rate=0.01, **settings)


KINDS = [sums, extremes, program_reduce, softmax, layer_norm, loss, order, rope, optimizer]
