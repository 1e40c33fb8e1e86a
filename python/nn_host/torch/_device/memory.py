"""The device's tensors: PyTorch's shapes and strides over nn's memory."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.dlpack import to_dlpack

import nn_host
from nn_host import Tensor, _native
from nn_host._native import is_unique, reinterpret

from .._nodes import DTYPES, MOST_AXES
from .._ops.table import cast
from . import private
from .private import NAME, from_dlpack

Function = TypeVar("Function", bound=Callable[..., Any])

# `start` sets these.
backend: nn_host.Backend
device: torch.device
_make: Callable[..., torch.Tensor]


def start(opened: nn_host.Backend) -> None:
    global backend, device, _make
    backend = opened
    device = torch.device(NAME, 0)
    _make = private.tensor_maker(device)


def holds(x: torch.Tensor) -> bool:
    return bool(x.device.type == NAME)


def check_index(wanted: torch.device | None) -> None:
    if wanted is not None and wanted.index not in (None, 0):
        raise RuntimeError(f"there is no {wanted}, only {device}. NN_BACKEND chooses what that is.")


def in_pytorchs_terms(function: Function) -> Function:
    """Lets a function run out of memory with the error that training loops catch."""

    @functools.wraps(function)
    def translating(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except nn_host.OutOfMemoryError as error:
            raise torch.OutOfMemoryError(f"{NAME} is out of memory: {error}") from None

    return translating  # type: ignore[return-value]


class Layout:
    """The dtype, shape and strides of a new tensor."""

    def __init__(self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.size = _span(shape, strides) * dtype.itemsize
        row_major = itertools.accumulate(self.shape[:0:-1], operator.mul, initial=1)
        is_usual = not shape or self.strides[::-1] == tuple(row_major)
        self._unusual_strides = None if is_usual else self.strides

    @staticmethod
    def of(x: torch.Tensor) -> "Layout":
        return Layout(x.dtype, x.shape, x.stride())

    def empty(self) -> torch.Tensor:
        buffer = backend.empty(self.size, "bool" if self.dtype == torch.bool else "u8")
        return _make(buffer, self.size, self.dtype, self.shape, self._unusual_strides)

    def holding(self, values: Tensor) -> torch.Tensor:
        """A tensor with these values, of its shape and dtype. It takes their memory if it can."""
        if is_unique(values) and not values.offset and self._fits(values.strides):
            # With a second handle, the same values given again are not unique.
            buffer = reinterpret(values, "u8", [self.size], [1], 0)
            return _make(buffer, self.size, self.dtype, self.shape, self._unusual_strides)
        x = self.empty()
        view(x).copy_from(values)
        return x

    def _fits(self, strides: Sequence[int]) -> bool:
        axes = zip(self.shape, self.strides, strides, strict=True)
        return strides == self.strides or all(n == 1 or a == b for n, a, b in axes)


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last."""
    steps = ((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else 1 + sum(steps)


def is_plain(x: torch.Tensor) -> bool:
    """Whether nn can read it as it is."""
    return x.dtype in DTYPES and x.ndim <= MOST_AXES and not x.is_neg()


def _buffer(x: torch.Tensor) -> Tensor:
    buffer: Tensor | None = getattr(x.untyped_storage(), "nn", None)
    if buffer is None:
        raise RuntimeError(f"a storage on {NAME} was made from an address, which nn cannot use")
    return buffer


def view(x: torch.Tensor) -> Tensor:
    """A plain tensor of the device as nn's, in the same memory."""
    offset = int(x.storage_offset()) if x.numel() else 0
    return reinterpret(_buffer(x), DTYPES[x.dtype], x.shape, x.stride(), offset)


def write_count(x: torch.Tensor) -> int:
    return _native.write_count(_buffer(x))


def _bytes(x: torch.Tensor) -> Tensor:
    """All of its storage from its first element to its last."""
    size = _span(x.shape, x.stride()) * x.itemsize
    return reinterpret(
        _buffer(x), "u8", [size], [1], int(x.storage_offset()) * x.itemsize if size else 0
    )


def _download(values: Tensor) -> torch.Tensor:
    """It may share their memory."""
    return from_dlpack(values.__dlpack__(copy=None if values.is_writable() else True))


def _upload(x: torch.Tensor) -> Tensor:
    return backend.from_dlpack(to_dlpack(x.detach().resolve_neg()))


def on_host(x: torch.Tensor) -> torch.Tensor:
    """A copy on the CPU, with the same strides."""
    data = torch.empty(_span(x.shape, x.stride()), dtype=x.dtype, device="cpu")
    if x.numel():
        data.view(torch.uint8).copy_(_download(_bytes(x)))
    return private.with_bits_of(x, data.as_strided(x.shape, x.stride()))


def copy(target: torch.Tensor, source: torch.Tensor) -> None:
    """PyTorch's `copy_`, where at least one side is on the device."""
    if source.shape != target.shape:
        source = source.expand(target.shape)
    if private.repeats_elements(target):
        raise RuntimeError("more than one element of the written-to tensor is in one place")
    if not target.numel():
        return
    if not holds(target):
        target.copy_(_download(view(source)) if is_plain(source) else on_host(source))
    elif not is_plain(target) or not view(target).is_writable():
        staged = on_host(target).copy_(source)
        storage = torch.empty(0, dtype=torch.uint8, device="cpu").set_(staged.untyped_storage())
        _bytes(target).copy_from(_upload(storage))
    elif holds(source) and is_plain(source):
        values = view(source)
        view(target).copy_from(cast(values, DTYPES[target.dtype]))
    else:
        staged = on_host(source) if holds(source) else source
        view(target).copy_from(_upload(staged.to("cpu", target.dtype)))
