"""Operations that move elements: copies, joins and indexing."""

from functools import partial

import torch
import torch.nn.functional as F

from .draw import FLOATS, ORDERED, Case, Draw


def copy(draw: Draw) -> Case:
    """A view of any kind, into a row-major tensor."""
    x = draw.tensor(draw.shape(2, 3, 4), draw.choice(ORDERED))
    x = x.permute(draw.sample(range(x.ndim), x.ndim))
    if draw.random() < 0.2:
        x = x.narrow(draw.randrange(x.ndim), 0, 1).expand(x.shape)
    ours, theirs = (torch.empty(x.shape, dtype=x.dtype) for _ in range(2))
    case = draw.case("copy", [x], partial(theirs.copy_, x))
    case.ours = partial(case.ours, out=draw.share(ours))
    return case


def join(draw: Draw) -> Case:
    op = draw.choice(["cat", "cat", "flip", "pad"])
    x = draw.tensor(draw.shape(), draw.choice(ORDERED))
    axis = draw.randrange(x.ndim)
    if op == "flip":
        return draw.case(op, [x], partial(x.flip, axis), axes=[axis])
    if op == "pad":
        theirs = partial(F.pad, x, [0, 0] * (x.ndim - 1 - axis) + [1, 2])
        return draw.case(op, [x], theirs, axis=axis, before=1, after=2)
    other = list(x.shape)
    other[axis] = draw.choice([1, other[axis]])
    parts = [x, *(draw.tensor(other, x.dtype) for _ in range(draw.choice([1, 1, 3])))]
    return draw.case(op, parts, partial(torch.cat, parts, axis), axis=axis)


def index(draw: Draw) -> Case:
    op = draw.choice(["gather", "index_select", "gather_rows"])
    x = draw.tensor(draw.shape(2) if op == "gather_rows" else draw.shape(), draw.choice(ORDERED))
    axis = 0 if op == "gather_rows" else draw.randrange(x.ndim)
    shape = list(x.shape)
    shape[axis] = max(1, shape[axis] // draw.choice([1, 1, 8]))
    at = torch.randint(x.shape[axis], shape if op == "gather" else [shape[axis]])
    if op == "gather_rows":
        return draw.case(op, [x, at], partial(F.embedding, at, x))
    return draw.case(op, [x, at], partial(getattr(x, op), axis, at), axis=axis)


def scatter(draw: Draw) -> Case:
    op = draw.choice(["scatter", "index_add", "scatter_add_rows"])
    by_rows = op == "scatter_add_rows"
    source = draw.tensor(draw.shape(2) if by_rows else draw.shape(), draw.choice(FLOATS))
    axis = 0 if by_rows else draw.randrange(source.ndim)
    shape = list(source.shape)
    shape[axis] = max(1, round(shape[axis] * draw.choice([0.1, 1, 2])))
    at = torch.randint(shape[axis], source.shape if op == "scatter" else [source.shape[axis]])
    target = draw.dense(shape, source.dtype)
    inputs = [target.clone(), at, source]
    if op == "scatter":
        theirs = partial(target.scatter_add_, axis, at, source)
        return draw.case(op, inputs, theirs, axis=axis, reduce="add")
    theirs = partial(target.index_add_, axis, at, source)
    return draw.case(op, inputs, theirs, **({} if by_rows else {"axis": axis}))


KINDS = [copy, join, index, scatter]
