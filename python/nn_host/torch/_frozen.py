"""Tensors that the user has called constant."""

import weakref
from collections.abc import Hashable, Sequence

import torch

import nn_host
from nn_host._native import Recorder

from ._operands import to_nn, versions


def _name(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.stride(), *versions([tensor])


class Frozen:
    """A set of constants on a backend, and the recorder that keeps what is folded and packed."""

    def __init__(self, backend: nn_host.Backend, tensors: Sequence[torch.Tensor]) -> None:
        # These keep the memory, so that no other tensor gets its address, but not the parameters.
        self._aliases = {_name(tensor): tensor.detach() for tensor in tensors}
        self._tensors = {name: to_nn(backend, alias) for name, alias in self._aliases.items()}
        self.recorder = Recorder(list(self._tensors.values()))

    def __getitem__(self, tensor: torch.Tensor) -> nn_host.Tensor:
        return self._tensors[_name(tensor)]


_shared: weakref.WeakValueDictionary[Hashable, Frozen] = weakref.WeakValueDictionary()


def freeze(backend: nn_host.Backend, tensors: Sequence[torch.Tensor]) -> Frozen:
    """Dynamo makes several graphs of one model, as sizes change. They share one set."""
    key = (id(backend), frozenset(map(_name, tensors)))
    return _shared.get(key) or _shared.setdefault(key, Frozen(backend, tensors))
