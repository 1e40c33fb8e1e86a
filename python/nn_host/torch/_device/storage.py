"""The operators that allocate, copy between devices, or change only what a tensor looks at."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import memory, private
from .memory import Layout
from .private import OpOverload

aten = torch.ops.aten

_METADATA = [
    aten._reshape_alias.default,
    aten.as_strided.default,
    aten.is_set_to.default,
    aten.unfold.default,
    aten.view.default,
    aten.view_as_complex.default,
    aten.view_as_real.default,
]
_set_layout = private.on_metadata(aten.set_.source_Storage_storage_offset)


def _allocating(operator: OpOverload) -> Callable[..., Tensor]:
    """A kernel for `empty` or `empty_strided`. PyTorch checks the arguments, and finds the strides."""

    def allocate(*args: Any, device: torch.device, **options: Any) -> Tensor:
        memory.check_index(device)
        return Layout.of(operator(*args, device="meta", **options)).empty()

    return allocate


def _copy(target: Tensor, source: Any, _non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return aten.fill_.Scalar(target, source)
    if not target.is_meta:
        memory.copy(target, source)
    return target


def _to_copy(x: Tensor, *, non_blocking: bool = False, **options: Any) -> Tensor:
    """PyTorch's own would ask for pinned memory where it need not block."""
    return torch.empty_like(x, **options).copy_(x)


def _reach(
    x: Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """Makes x a view of a storage, which grows if it is too short."""
    wanted = Layout(x.dtype, shape, strides).size
    size = offset * x.itemsize + wanted
    if wanted and size > storage.nbytes():
        larger = torch.empty(size, dtype=torch.uint8, device=x.device)
        larger[: storage.nbytes()] = larger.new_empty(0).set_(storage)
        private.hand_over(larger.untyped_storage(), storage)
    _set_layout(x, storage, offset, shape, strides)
    return x


def _resize(x: Tensor, shape: Sequence[int], *, memory_format: Any = None) -> Tensor:
    if tuple(shape) == x.shape and memory_format is None:
        return x
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return _reach(x, x.untyped_storage(), int(x.storage_offset()), shape, strides)


def _set(
    x: Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int] = ()
) -> Tensor:
    storage = storage if isinstance(storage, torch.UntypedStorage) else storage.untyped()
    if storage.device != x.device:
        raise RuntimeError(f"a tensor on {x.device} cannot take a storage on {storage.device}")
    return _reach(x, storage, offset, shape, strides or torch.empty(shape, device="meta").stride())


def _set_whole(x: Tensor, storage: Any) -> Tensor:
    return _set(x, storage, 0, [storage.nbytes() // x.itemsize])


def _set_like(x: Tensor, other: Tensor) -> Tensor:
    return _set(
        x, other.untyped_storage(), int(other.storage_offset()), other.shape, other.stride()
    )


def _item(x: Tensor) -> Any:
    if x.numel() and memory.is_plain(x):
        return memory.view(x).reshape([x.numel()]).select(0, 0).item()
    return aten._local_scalar_dense(memory.on_host(x))


KERNELS: dict[OpOverload, Callable[..., Any]] = {
    **{operator: private.on_metadata(operator) for operator in _METADATA},
    aten._local_scalar_dense.default: _item,
    aten._to_copy.default: _to_copy,
    aten.copy_.default: _copy,
    aten.empty.memory_format: _allocating(aten.empty.memory_format),
    aten.empty_strided.default: _allocating(aten.empty_strided.default),
    aten.record_stream.default: lambda _x, _stream: None,
    aten.resize_.default: _resize,
    aten.set_.default: lambda x: _set_like(x, x.new_empty(0)),
    aten.set_.source_Storage: _set_whole,
    aten.set_.source_Storage_storage_offset: _set,
    aten.set_.source_Tensor: _set_like,
}
