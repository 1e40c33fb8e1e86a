"""Embeddings."""

from typing import Any

from nn_host import Tensor

from .table import Declined, Site, aten, cast, lowers

_SUM, _MEAN, _MAX = range(3)


@lowers(aten.embedding.default)
def embedding(site: Site, table: Tensor, indices: Tensor, *_: Any) -> Any:
    return site.call("gather_rows", table, indices)


def _counts(site: Site, length: int, indices: Tensor, each: Tensor | None = None) -> Any:
    """How often each position is among the indices."""
    each = site.full(indices.shape, 1, "i32") if each is None else each
    return site.call("index_add", site.full([length], 0, "i32").copy(), indices, each, axis=0)


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    site: Site, dy: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    if by_frequency:
        counts = _counts(site, rows, indices.reshape([indices.size]))
        dy = dy / cast(site.call("gather_rows", counts.unsqueeze(1), indices), dy.dtype)
    table = site.call("full", shape=[rows, dy.shape[-1]], value=0, dtype=dy.dtype)
    site.call("scatter_add_rows", table, indices, dy)
    if padding >= 0:
        table.select(0, padding).copy_from(site.full((), 0))
    return table


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    site: Site,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: int,
) -> Any:
    if site.wanted - {0}:
        raise Declined("it has no gradient for it")
    width = table.shape[1]
    # One more bag takes the padding, and what lies past the end.
    spare = offsets.size - has_end
    starts = _counts(site, indices.size + 1, offsets).slice(0, 0, indices.size)
    bags = site.call("where", indices == padding, spare, site.call("cumsum", starts, axis=0) - 1)
    sizes = _counts(site, spare + 1, bags).unsqueeze(1)

    rows = embedding(site, table, indices)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    y = site.full([spare + 1, width], float("-inf") if mode == _MAX else 0).copy()
    places = bags.unsqueeze(1).expand(rows.shape)
    site.call("scatter", y, places, rows, axis=0, reduce="max" if mode == _MAX else "add")
    y = site.call("where", sizes == 0, 0, y / cast(sizes, y.dtype) if mode == _MEAN else y)
    return y.slice(0, 0, spare), None, None, None
