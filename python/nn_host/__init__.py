"""Tensors for neural networks, on backends that are loaded as plugins.

>>> backend = open("cpu")
>>> x = backend.asarray([[1.0, 2.0], [3.0, 4.0]])
>>> (x @ x.T).relu().tolist()
[[5.0, 11.0], [11.0, 25.0]]
"""

from ._discovery import available, discover, names
from ._discovery import open as open
from ._errors import (
    DeviceLostError,
    DTypeError,
    Error,
    FileError,
    InvalidError,
    NotFoundError,
    OutOfMemoryError,
    PluginError,
    ProgramError,
    RejectedError,
    ShapeError,
    StaleError,
    UnavailableError,
    UnsupportedError,
)
from ._native import NEW, Accumulate, Backend, Tensor, __version__
from ._records import Counters, Device, Memory, Plugin, Served

__all__ = [
    "NEW",
    "Accumulate",
    "Backend",
    "Counters",
    "DTypeError",
    "Device",
    "DeviceLostError",
    "Error",
    "FileError",
    "InvalidError",
    "Memory",
    "NotFoundError",
    "OutOfMemoryError",
    "Plugin",
    "PluginError",
    "ProgramError",
    "RejectedError",
    "Served",
    "ShapeError",
    "StaleError",
    "Tensor",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "available",
    "discover",
    "names",
]
