"""The count of what PyTorch computes in nn's place."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping

import nn_host

_log = logging.getLogger("nn_host.torch")
_counts: Counter[str] = Counter()
_lock = threading.Lock()


def fallbacks() -> dict[str, int]:
    """How often PyTorch has run each operator that nn could not take, in this process."""
    with _lock:
        return dict(_counts)


def allow(operator: str, reason: str, strict: bool) -> None:
    """Says why an operator stays with PyTorch. With `strict` that is an error."""
    if strict:
        raise nn_host.UnsupportedError(
            f"nn cannot run {operator}: {reason}. Without the option 'strict', PyTorch runs it."
        )
    _log.info("PyTorch runs %s: %s", operator, reason)


def count(operators: Mapping[str, int]) -> None:
    with _lock:
        _counts.update(operators)
