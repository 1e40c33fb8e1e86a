"""Runs PyTorch models on nn's backends.

    model = torch.compile(model, backend="nn")

PyTorch finds the backend by that name, so this module need not be imported. A device is opt-in:

    nn_host.torch.register_device()
    model.to("nnx")
"""

import torch

_OLDEST = "2.9"
if torch.__version__ < _OLDEST:
    raise ImportError(
        f"nn_host.torch needs PyTorch {_OLDEST} or later, not {torch.__version__}. Upgrade it."
    )

from ._compile import backend
from ._device.registration import register_device
from ._fallbacks import fallbacks

__all__ = ["backend", "fallbacks", "register_device"]
