"""Adds the device to PyTorch."""

import os
import threading

import torch

import nn_host

from .._options import open_backend
from . import memory, module, private

_lock = threading.Lock()
_requests: list[str | nn_host.Backend] = []


def register_device(backend: str | nn_host.Backend | None = None) -> None:
    """Gives PyTorch the device "nnx", for the rest of the process.

    It is `backend`: a request such as "vulkan", or an open backend. The default is `NN_BACKEND`, or
    else "auto". A second call does nothing, unless it asks for another backend, which is an error.
    """
    with _lock:
        if _requests:
            if backend not in (None, *_requests):
                raise nn_host.InvalidError(
                    f"the device {private.NAME!r} is {memory.backend} already, and cannot change"
                )
            return
        private.check()
        # Their imports make private calls, which the compiler must not depend on.
        from . import autocast, dispatch

        request = backend or os.environ.get("NN_BACKEND") or "auto"
        is_open = isinstance(request, nn_host.Backend)
        opened = (
            request if is_open else open_backend(request, False, False, torch.get_num_threads())
        )
        module.manual_seed(torch.initial_seed())
        private.add_device(module)
        memory.start(opened)  # type: ignore[arg-type]
        dispatch.register()
        autocast.register()
        _requests.extend([request, memory.backend])
