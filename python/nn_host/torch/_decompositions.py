"""PyTorch's own spellings of the operators that the table does not have."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ._layers import LAYERS
from ._ops import TABLE

aten = torch.ops.aten

# Beyond those that lead to the core operators.
_MORE = [
    aten._addmm_activation,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update,
    aten._batch_norm_with_update_functional,
    aten.addmv,
    aten.as_strided_copy,
    aten.dist,
    aten.grid_sampler_2d,
    aten.narrow_copy,
    aten.new_empty_strided,
    aten.permute_copy,
    aten.tril_indices,
    aten.triu_indices,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.view_copy,
]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    known = {**core_aten_decompositions(), **get_decompositions(_MORE), **LAYERS}
    return {operator: spelling for operator, spelling in known.items() if operator not in TABLE}
