"""Random numbers. Each run takes one seed from PyTorch's generator, so they follow `manual_seed`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from nn_host import Tensor, _native

from .table import Declined, Entry, Ints, Site, aten, inverse, lowers, order_of

DRAWING: set[OpOverload] = set()


def seed_draws(generator: torch.Generator) -> None:
    """Takes the seed of this thread's next run from a generator on the CPU."""
    seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
    _native.seed_draws(int(seed))


def _draws(*operators: OpOverload) -> Callable[[Entry], Entry]:
    DRAWING.update(operators)
    return lowers(*operators)


def _draw(site: Site, shape: Ints, kind: str, p1: float, p2: float, dtype: str) -> Tensor:
    if site.node.kwargs.get("generator") is not None:
        raise Declined("it has a generator of its own")
    return _native.draw(
        lambda seed: site.call(
            "random", shape=shape, seed=seed, distribution=kind, p1=p1, p2=p2, dtype=dtype
        )
    )


def _chances(site: Site, like: Tensor) -> Tensor:
    """Uniform from 0 to 1, in a tensor's shape and order."""
    order = order_of(like)
    return _draw(site, like.permute(order).shape, "uniform", 0, 1, "f32").permute(inverse(order))


def _bits(site: Site, shape: Ints) -> Any:
    """Integers of 63 random bits."""
    parts = [_draw(site, shape, "uniform", 0, 2**21, "f32").cast("i64") for _ in range(3)]
    return site.backend.pointwise("y0 = x0 << 42 | x1 << 21 | x2;", *parts)


def _shape(like: Tensor | Ints) -> Ints:
    return like.shape if isinstance(like, Tensor) else like


@_draws(aten.rand.default, aten.rand_like.default)
def rand(site: Site, like: Tensor | Ints, *_: Any) -> Tensor:
    return _draw(site, _shape(like), "uniform", 0, 1, site.dtype)


@_draws(aten.randn.default, aten.randn_like.default)
def randn(site: Site, like: Tensor | Ints, *_: Any) -> Tensor:
    return _draw(site, _shape(like), "normal", 0, 1, site.dtype)


@_draws(aten.uniform.default)
def uniform(site: Site, like: Tensor, low: float, high: float, _generator: Any) -> Tensor:
    return _draw(site, like.shape, "uniform", low, high, site.dtype)


@_draws(aten.normal_functional.default)
def normal(site: Site, like: Tensor, mean: float, deviation: float, _generator: Any) -> Tensor:
    return _draw(site, like.shape, "normal", mean, deviation, site.dtype)


@_draws(aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(site: Site, like: Tensor, p: Tensor | float, _generator: Any) -> Any:
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise Declined("its chance is not from 0 to 1")
    return _chances(site, like) < (p.cast("f32") if isinstance(p, Tensor) else p)


@_draws(aten.randint.low)
def randint(site: Site, low: int, high: int, shape: Ints, *_: Any) -> Any:
    # The remainder favours the low numbers by the range's share of 2⁶³.
    if high - low > 2**40:
        raise Declined("its range is too wide")
    bits = _bits(site, shape)
    return site.backend.pointwise("y0 = w0 + x0 % w1;", bits, weights=[low, high - low])


@_draws(aten.randint.default)
def randint_below(site: Site, high: int, shape: Ints, *_: Any) -> Any:
    return randint(site, 0, high, shape)


@_draws(aten.randperm.default)
def randperm(site: Site, count: int, *_: Any) -> Any:
    return site.call("sort", _bits(site, [count]), axis=0)[1]


@_draws(aten.native_dropout.default)
def dropout(site: Site, x: Tensor, p: float, training: bool | None) -> Any:
    if training is False:
        return x, site.full(x.shape, True, "bool")
    is_kept = _chances(site, x) >= p
    return dropout_backward(site, x, is_kept, 0 if p == 1 else 1 / (1 - p)), is_kept


@lowers(aten.native_dropout_backward.default)
def dropout_backward(site: Site, dy: Tensor, is_kept: Tensor, scale: float) -> Any:
    return site.backend.pointwise("y0 = x0 * x1 * w0;", dy, is_kept, weights=[scale])
