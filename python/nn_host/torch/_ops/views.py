"""Views, and questions about shapes."""

import itertools
from typing import Any

from nn_host import Tensor

from .._nodes import fake, is_dense, is_view, stride_order
from .table import Declined, Ints, Site, arranged, aten, axis_of, lowers, replaced

_KEEP_STORAGE = {
    aten.as_strided_scatter,
    aten.copy,
    aten.diagonal_scatter,
    aten.select_scatter,
    aten.slice_scatter,
}


@lowers(aten.alias.default, aten.detach.default, aten.lift_fresh.default)
def alias(site: Site, x: Tensor) -> Tensor:
    return x


@lowers(aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default)
def view(site: Site, x: Tensor, shape: Ints, *_: Any) -> Tensor:
    # x may have other strides here than in PyTorch.
    return x.reshape(shape)


@lowers(aten.permute.default)
def permute(site: Site, x: Tensor, axes: Ints) -> Tensor:
    return x.permute(axes)


@lowers(aten.transpose.int)
def transpose(site: Site, x: Tensor, a: int, b: int) -> Tensor:
    return x.swap_axes(a, b) if x.ndim else x


@lowers(aten.t.default)
def t(site: Site, x: Tensor) -> Tensor:
    return x.transpose() if x.ndim == 2 else x


@lowers(aten.expand.default)
def expand(site: Site, x: Tensor, shape: Ints, _implicit: bool) -> Tensor:
    return x.expand(shape)


@lowers(aten.unsqueeze.default)
def unsqueeze(site: Site, x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(site: Site, x: Tensor, axes: Ints | int | None = None) -> Tensor:
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    gone = {axis_of(x, axis) for axis in axes}
    return x.view([n for axis, n in enumerate(x.shape) if n != 1 or axis not in gone])


@lowers(aten.slice.Tensor)
def slice_(
    site: Site, x: Tensor, axis: int, start: int | None, end: int | None, step: int
) -> Tensor:
    return x.slice(axis, start, end, step)


@lowers(aten.select.int)
def select(site: Site, x: Tensor, axis: int, position: int) -> Tensor:
    return x.select(axis, position)


@lowers(aten.split_with_sizes.default)
def split_with_sizes(site: Site, x: Tensor, lengths: Ints, axis: int) -> list[Tensor]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x.slice(axis, start, end) for start, end in bounds]


@lowers(aten.diagonal.default)
def diagonal(site: Site, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    first = axis_of(x, first)
    second = axis_of(x, second)
    x = x.slice(first, max(-offset, 0), None).slice(second, max(offset, 0), None)
    rest = [axis for axis in range(x.ndim) if axis not in (first, second)]
    shape = [x.shape[axis] for axis in rest] + [min(x.shape[first], x.shape[second])]
    strides = [x.strides[axis] for axis in rest] + [x.strides[first] + x.strides[second]]
    return _strided(x, shape, strides)


@lowers(aten.unfold.default)
def unfold(site: Site, x: Tensor, axis: int, window: int, step: int) -> Tensor:
    if x.ndim == 0:
        return x.expand([window])
    axis = axis_of(x, axis)
    stride = x.strides[axis]
    shape = replaced(x.shape, axis, (x.shape[axis] - window) // step + 1)
    return _strided(x, [*shape, window], [*replaced(x.strides, axis, stride * step), stride])


@lowers(aten.as_strided.default)
def as_strided(site: Site, x: Tensor, shape: Ints, strides: Ints, offset: int | None) -> Tensor:
    return strided_view(site, as_traced(site, x), shape, strides, offset)


def as_traced(site: Site, x: Tensor) -> Tensor:
    """The first argument in the very layout that it has in PyTorch, where it is all of its storage."""
    node = site.node.all_input_nodes[0]
    if node.op == "placeholder" or is_view(node) or not is_dense(fake(node)):
        raise Declined("it depends on a storage of which nn sees only a part")
    return arranged(x, stride_order(fake(node)))


def strided_view(site: Site, x: Tensor, shape: Ints, strides: Ints, offset: int | None) -> Tensor:
    origin = site.node.all_input_nodes[0]
    # These copy all of a storage, which tracing does not show.
    while getattr(origin.target, "overloadpacket", None) in _KEEP_STORAGE:
        origin = origin.all_input_nodes[0]
    start = fake(origin).storage_offset()
    if not isinstance(start, int):
        raise Declined("its tensor has an offset that changes")
    first = 0 if offset is None else offset - start
    last = first + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if (first < 0 or last >= x.size) and 0 not in shape:
        raise Declined("the view reaches past its tensor")
    return _strided(x, shape, strides, first)


def _strided(x: Tensor, shape: Ints, strides: Ints, offset: int = 0) -> Tensor:
    return x.as_strided(shape, strides, 0 if 0 in shape else x.offset + offset)


@lowers(aten.sym_size.int)
def sym_size(site: Site, x: Tensor, axis: int) -> int:
    return x.shape[axis]


@lowers(aten.sym_numel.default)
def sym_numel(site: Site, x: Tensor) -> int:
    return x.size
