"""A binding of libnn in ctypes. It reaches every operation through nn_call.

Arrays come in and go out through DLPack, with no copy. LIBNN gives the library's path
where the system's loader does not find it.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_void_p, py_object
from typing import Any

_NAME = {"darwin": "libnn.dylib", "win32": "nn.dll"}.get(sys.platform, "libnn.so.1")
_lib = ctypes.CDLL(os.environ.get("LIBNN", _NAME))
_lib.nn_last_error.restype = _lib.nn_operations.restype = c_char_p
_OPERATIONS = {op["name"]: op for op in json.loads(_lib.nn_operations())}


class Error(Exception):
    """A failed call, with libnn's message."""


def _check(result: int) -> None:
    if result != 0:
        raise Error(_lib.nn_last_error().decode())


def _python_api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_capsule_new = _python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_capsule_pointer = _python_api("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
_capsule_is = _python_api("PyCapsule_IsValid", c_int32, c_void_p, c_char_p)
_capsule_rename = _python_api("PyCapsule_SetName", c_int32, py_object, c_char_p)
# A capsule points to its name, so these must outlive it.
_FRESH, _USED = b"dltensor_versioned", b"used_dltensor_versioned"


class _Managed(ctypes.Structure):
    """The start of DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    )


def _drop_capsule(capsule: int) -> None:
    """Releases an export that no consumer has taken."""
    if _capsule_is(capsule, _FRESH):
        managed = _capsule_pointer(capsule, _FRESH)
        ctypes.cast(managed, POINTER(_Managed)).contents.deleter(managed)


_DROP_CAPSULE = ctypes.CFUNCTYPE(None, c_void_p)(_drop_capsule)


class Tensor:
    """A tensor of libnn. numpy.from_dlpack(tensor) is an array of the same memory."""

    def __init__(self, handle: int | None) -> None:
        self.handle = c_void_p(handle)

    def __del__(self, free: Callable[..., Any] = _lib.nn_tensor_free) -> None:
        free(self.handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __dlpack__(
        self,
        *,
        max_version: tuple[int, int] | None = None,
        copy: bool | None = None,
        **_: object,
    ) -> object:
        if max_version is None or max_version[0] < 1 or copy:
            raise BufferError("a tensor is only shared, and only through DLPack 1")
        managed = c_void_p()
        _check(_lib.nn_to_dlpack(self.handle, byref(managed)))
        return _capsule_new(managed, _FRESH, _DROP_CAPSULE)


def _handles(tensors: Sequence[Tensor | None]) -> Any:
    handles = [tensor.handle if tensor else c_void_p() for tensor in tensors]
    return (c_void_p * len(handles))(*handles)


def _text(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Backend:
    """An open backend. Each operation is a method: backend.softmax(x, axis=-1)."""

    def __init__(self, name: str = "auto") -> None:
        self.handle = c_void_p()
        _check(_lib.nn_open(name.encode(), byref(self.handle)))

    def __del__(self, free: Callable[..., Any] = _lib.nn_backend_free) -> None:
        free(self.handle)

    def share(self, array: Any) -> Tensor:
        """A tensor of the memory of a NumPy array, or of any DLPack producer."""
        capsule = array.__dlpack__(max_version=(1, 0))
        managed, tensor = c_void_p(_capsule_pointer(id(capsule), _FRESH)), Tensor(None)
        _check(_lib.nn_from_dlpack(self.handle, managed, byref(tensor.handle)))
        # Only now is the memory libnn's to release, and no longer the capsule's.
        _capsule_rename(capsule, _USED)
        return tensor

    def call(
        self,
        operation: str,
        *inputs: Tensor | None,
        into: Sequence[Tensor | None] | None = None,
        **params: object,
    ) -> list[Tensor]:
        """Runs an operation. `into` has a tensor, or None for a new one, per output."""
        if into is None:
            outputs = _OPERATIONS.get(operation, {}).get("outputs", [])
            into = [None for output in outputs if not output["on_request"]]
        sources, targets = _handles(inputs), _handles(into)
        texts = [f"{name}={_text(value)}".encode() for name, value in params.items()]
        _check(
            _lib.nn_call(
                self.handle,
                operation.encode(),
                sources,
                c_size_t(len(sources)),
                (c_char_p * len(texts))(*texts),
                c_size_t(len(texts)),
                targets,
                c_size_t(len(targets)),
            )
        )
        return [given or Tensor(new) for given, new in zip(into, targets) if new]

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation not in _OPERATIONS:
            raise AttributeError(operation)

        def run(*inputs: Tensor | None, **params: Any) -> Tensor | list[Tensor]:
            outputs = self.call(operation, *inputs, **params)
            return outputs[0] if len(outputs) == 1 else outputs

        return run
