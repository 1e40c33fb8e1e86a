"""The table of ATen operators, a file for each family. `table` says what an entry is."""

from . import (  # noqa: F401
    attention,
    convolution,
    copies,
    create,
    elementwise,
    formulas,
    indexing,
    norms,
    ordering,
    pooling,
    products,
    random,
    reduce,
    softmax,
    tables,
    views,
)
from .table import TABLE

__all__ = ["TABLE"]
