"""`torch.nnx`: what `torch.cuda` is to its device. There is one device, so no index matters."""

import contextlib as _contextlib
from typing import Any as _Any

import torch as _torch

import nn_host as _nn_host

from . import memory as _memory

_generator = _torch.Generator()
# Without this, `checkpoint` would repeat a part with other random numbers.
_initialized = True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _initialized


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def device(_device: _Any) -> _contextlib.AbstractContextManager[None]:
    return _contextlib.nullcontext()


def get_amp_supported_dtype() -> list[_torch.dtype]:
    return [_torch.float16, _torch.bfloat16]


def synchronize(device: _Any = None) -> None:
    """Waits for all queued work, and raises its error if it failed."""
    _memory.backend.sync()


def manual_seed(seed: int) -> None:
    _generator.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: _Any = None) -> _torch.Tensor:
    return _generator.get_state()


def set_rng_state(new_state: _torch.Tensor, device: _Any = None) -> None:
    _generator.set_state(new_state.cpu())


def memory_allocated(device: _Any = None) -> int:
    """The bytes that tensors hold."""
    return _memory.backend.memory().in_use


def max_memory_allocated(device: _Any = None) -> int:
    return _memory.backend.memory().peak


def memory_reserved(device: _Any = None) -> int:
    """The same, with the bytes that wait in the pool."""
    memory = _memory.backend.memory()
    return memory.in_use + memory.pooled


def reset_peak_memory_stats(device: _Any = None) -> None:
    _nn_host._native.reset_peak_memory(_memory.backend)


def empty_cache() -> None:
    """Returns the pool's memory to the device."""
    _memory.backend.trim()
