"""Layer, group and batch normalization."""

import math
from collections.abc import Sequence
from typing import Any

from nn_host import Tensor

from .table import HALVES, Ints, Site, aten, cast, lowers, requested, widened

Maybe = Tensor | None


def _alike(*tensors: Maybe) -> list[Any]:
    """Under autocast, 16-bit values meet f32 weights. All are then f32."""
    is_mixed = len({each.dtype for each in tensors if each is not None}) > 1
    return [widened(each) if is_mixed and each is not None else each for each in tensors]


def _statistic(values: Tensor, x: Tensor) -> Tensor:
    return cast(values, "f32" if x.dtype in HALVES else x.dtype)


def _merge(x: Maybe, axes: int) -> Any:
    """Makes one of the last axes."""
    if x is None or axes == 1:
        return x
    return x.reshape([*x.shape[:-axes], math.prod(x.shape[-axes:])])


def _shaped(values: Sequence[Maybe], *shapes: Ints) -> list[Maybe]:
    pairs = zip(values, shapes, strict=True)
    return [None if each is None else each.reshape(shape) for each, shape in pairs]


@lowers(aten.native_layer_norm.default)
def layer_norm(site: Site, x: Tensor, shape: Ints, gamma: Maybe, beta: Maybe, eps: float) -> Any:
    operands = [_merge(each, len(shape)) for each in _alike(x, gamma, beta)]
    kept = [*x.shape[: -len(shape)], *[1] * len(shape)]
    return _shaped(site.call("layer_norm", *operands, eps=eps), x.shape, kept, kept)


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    site: Site,
    dy: Tensor,
    x: Tensor,
    shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    gamma: Maybe,
    _beta: Maybe,
    mask: Sequence[bool],
) -> Any:
    rows, dy, gamma = (_merge(each, len(shape)) for each in _alike(x, dy, gamma))
    mean, rstd = (_merge(_statistic(each, x), len(shape)) for each in (mean, rstd))
    gradients = site.call("layer_norm_backward", rows, dy, mean, rstd, gamma, out=requested(mask))
    return _shaped(gradients, x.shape, shape, shape)


@lowers(aten.native_group_norm.default)
def group_norm(site: Site, x: Tensor, gamma: Maybe, beta: Maybe, *rest: Any) -> Any:
    *_sizes, groups, eps = rest
    return site.call("group_norm", *_alike(x, gamma, beta), groups=groups, eps=eps)


@lowers(aten.native_group_norm_backward.default)
def group_norm_backward(
    site: Site, dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, gamma: Maybe, *rest: Any
) -> Any:
    *_sizes, groups, mask = rest
    x, dy, gamma = _alike(x, dy, gamma)
    operands = (x, dy, _statistic(mean, x), _statistic(rstd, x), gamma)
    return site.call("group_norm_backward", *operands, groups=groups, out=requested(mask))


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    site: Site,
    x: Tensor,
    gamma: Maybe,
    beta: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    running = [_statistic(each, x) for each in (running_mean, running_var)]
    operands = _alike(x, gamma, beta)
    if training:
        running = [each.copy() for each in running]
        params = {"training": True, "momentum": momentum, "eps": eps}
        return site.call("batch_norm", *operands, *running, **params)
    y, *_ = site.call("batch_norm", *operands, *running, training=False, eps=eps)
    unused = site.full([0], 0)
    return y, unused, unused, *running


@lowers(aten._native_batch_norm_legit_no_training.default)
def frozen_batch_norm(site: Site, *arguments: Any) -> Any:
    *tensors, momentum, eps = arguments
    return batch_norm(site, *tensors, False, momentum, eps)[:3]  # type: ignore[call-arg]


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    site: Site, x: Tensor, gamma: Maybe, beta: Maybe, training: bool, _momentum: float, eps: float
) -> Any:
    return site.call("batch_norm", *_alike(x, gamma, beta), training=training, eps=eps)[:3]


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    site: Site,
    dy: Tensor,
    x: Tensor,
    gamma: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    rstd: Tensor,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> Any:
    x, dy, gamma = _alike(x, dy, gamma)
    if not training:
        mean = running_mean
        rstd = site.call("rsqrt", _statistic(running_var, x) + eps)
    operands = (x, dy, _statistic(mean, x), _statistic(rstd, x), gamma)
    return site.call("batch_norm_backward", *operands, training=training, out=requested(mask))
