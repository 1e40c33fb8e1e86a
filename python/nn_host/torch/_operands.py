"""A graph's inputs and outputs, which are the CPU's tensors or the device's."""

from collections.abc import Sequence

import torch
from torch.utils.dlpack import to_dlpack

from nn_host import Backend, Tensor

from ._device import memory
from ._device.private import from_dlpack


def to_nn(target: Backend, x: torch.Tensor) -> Tensor:
    """If it is the device's, the target is the device's backend."""
    return target.from_dlpack(to_dlpack(x)) if x.is_cpu else memory.view(x)


def from_nn(values: Tensor, like: torch.Tensor) -> torch.Tensor:
    """An output, on the device of a fake tensor."""
    if not like.is_cpu:
        return memory.Layout(like.dtype, values.shape, values.strides).holding(values)
    return from_dlpack(values.__dlpack__())


def versions(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """Each one's address, and a number that grows with each write that its device sees."""
    return [(each.data_ptr(), _writes(each)) for each in tensors]


def _writes(x: torch.Tensor) -> int:
    if not x.is_cpu:
        return memory.write_count(x)
    return 0 if x.is_inference() else x._version
