"""Softmax, and the loss that follows it."""

import functools
from typing import Any

from nn_host import Tensor

from .reduce import reduce
from .table import TABLE, Site, aten, cast, lowers, widened

_NONE, _MEAN, _SUM = range(3)


def _forward(name: str, site: Site, x: Tensor, axis: int, _dtype: Any) -> Any:
    return site.call(name, site.promote(x), axis=axis)


def _backward(name: str, site: Site, dy: Tensor, y: Tensor, axis: int, _dtype: Any) -> Any:
    return site.call(f"{name}_backward", y, cast(dy, y.dtype), axis=axis)


for _name in ("softmax", "log_softmax"):
    TABLE[getattr(aten, f"_{_name}").default] = functools.partial(_forward, _name)
    TABLE[getattr(aten, f"_{_name}_backward_data").default] = functools.partial(_backward, _name)


@lowers(aten._safe_softmax.default)
def safe_softmax(site: Site, x: Tensor, axis: int, dtype: Any) -> Any:
    y = _forward("softmax", site, x, axis, dtype)
    if x.size == 0:
        return y
    is_hidden = reduce(site, "max", x, axis, True) == float("-inf")
    return site.call("where", is_hidden, 0, y)


def _row_weights(site: Site, labels: Tensor, weights: Tensor | None, ignored: int) -> Any:
    counts = labels != ignored
    if weights is None:
        return counts.cast("f64" if site.dtype == "f64" else "f32")
    own = site.call("index_select", weights, site.call("where", counts, labels, 0), axis=0)
    return site.call("where", counts, widened(own), 0)


@lowers(aten.nll_loss_forward.default, alike=(0, 2))
def nll_loss(
    site: Site, logp: Tensor, labels: Tensor, weights: Tensor | None, reduction: int, ignored: int
) -> Any:
    rows = cast(labels, "i64").reshape([labels.size])
    scores = logp.reshape([rows.size, logp.shape[-1]])
    row_weights = _row_weights(site, rows, weights, ignored)
    losses = site.call("nll_loss", scores, rows, reduction="none", ignore_index=ignored)
    losses = losses * row_weights
    if reduction == _NONE and logp.ndim == 2:
        return losses, site.full((), 0)
    loss = reduce(site, "sum", losses, None, False)
    total = reduce(site, "sum", row_weights, None, False)
    return loss / total if reduction == _MEAN else loss, total


@lowers(aten.nll_loss_backward.default)
def nll_loss_backward(
    site: Site,
    dy: Tensor,
    logp: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Any:
    rows = cast(labels, "i64").reshape([labels.size])
    dy = widened(dy) / widened(total) if reduction == _MEAN else widened(dy)
    dy = cast(dy * _row_weights(site, rows, weights, ignored), site.dtype)
    params = {"classes": logp.shape[-1], "reduction": "none", "ignore_index": ignored}
    return site.call("nll_loss_backward", rows, dy, **params).view(logp.shape)
