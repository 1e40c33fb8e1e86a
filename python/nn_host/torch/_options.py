"""What `torch.compile` was asked for."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

import nn_host

_TYPES = {
    "backend": (str, nn_host.Backend),
    "strict": (bool,),
    "freeze": (bool,),
    "weights": (str,),
}
_FORMATS = ("q8_0", "q4_0")


@dataclass(frozen=True)
class Options:
    backend: nn_host.Backend
    strict: bool
    freeze: bool
    weights: str | None

    @staticmethod
    def parse(given: Mapping[str, Any], device: nn_host.Backend | None) -> "Options":
        """`device` is the backend of `nnx`, if the graph has tensors there."""
        for name, value in given.items():
            if name not in _TYPES:
                raise nn_host.InvalidError(
                    f"nn has no option {name!r}. Its options are {', '.join(_TYPES)}."
                )
            if not isinstance(value, _TYPES[name]):
                raise nn_host.InvalidError(
                    f"nn's option {name!r} takes a {_TYPES[name][0].__name__}, not {value!r}"
                )
        strict = given.get("strict", False)
        freeze = given.get("freeze", False)
        weights = given.get("weights")
        if weights is not None and weights not in _FORMATS:
            raise nn_host.InvalidError(
                f"nn's option 'weights' takes {' or '.join(map(repr, _FORMATS))}, not {weights!r}"
            )
        if weights and not freeze:
            raise nn_host.InvalidError(
                "nn's option 'weights' needs 'freeze', since it quantizes each weight once"
            )
        backend = given.get("backend") or os.environ.get("NN_BACKEND") or "cpu"
        if device is not None:
            if given.get("backend") not in (None, device, device.name):
                raise nn_host.InvalidError(
                    f"tensors on nnx are computed where they are, on {device}. Leave out 'backend'."
                )
            backend = device
        elif isinstance(backend, str):
            backend = open_backend(backend, strict, freeze, torch.get_num_threads())
        elif strict and not backend.is_strict:
            raise nn_host.InvalidError(
                "with 'strict', a given backend must be opened as strict too"
            )
        return Options(backend, strict or backend.is_strict, freeze, weights)


@functools.cache
def open_backend(request: str, strict: bool, freeze: bool, threads: int) -> nn_host.Backend:
    """One backend for all graphs, so that they share its memory and its threads."""
    options: dict[str, Any] = {"strict": True} if strict else {}
    if request.lower() == "cpu":
        # Larger tiles round more, which a gradient would magnify.
        options["winograd_tile"] = 4 if freeze else 2
        if "NN_THREADS" not in os.environ:
            options["threads"] = threads
    return nn_host.open(request, **options)
