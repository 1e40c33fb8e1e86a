"""Calls of nn that are recorded the first time, and replayed from then on."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from nn_host import Backend, Tensor
from nn_host._native import Graph, Recorder

log = logging.getLogger("nn_host.torch")

# How many sizes of its inputs a segment remembers.
MOST_SIZES = 128

Calls = Callable[[Sequence[Tensor]], Sequence[Any]]


class _Recording(NamedTuple):
    graph: Graph
    numbers: list[tuple[int, Any]]
    """The results that are not tensors, each with its position."""


class Recordings:
    """Keeps the `most` that were used last. With none, the calls always run one by one."""

    def __init__(self, backend: Backend, recorder: Recorder, most: int) -> None:
        self.most = most
        self._backend = backend
        self._recorder = recorder
        self._kept: OrderedDict[Hashable, _Recording] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, key: Hashable, calls: Calls, inputs: Sequence[Tensor]) -> list[Any]:
        """The results of `calls(inputs)`. The key decides the calls, and each result that is a number."""
        with self._lock:
            if recording := self._kept.get(key):
                self._kept.move_to_end(key)
        if recording:
            return _with_numbers(_replay(recording.graph, inputs), recording.numbers)
        return self._record(key, calls, inputs) if self.most else list(calls(inputs))

    def _record(self, key: Hashable, calls: Calls, inputs: Sequence[Tensor]) -> list[Any]:
        numbers: list[tuple[int, Any]] = []

        def tensors(inputs: Sequence[Tensor]) -> list[Tensor]:
            results = calls(inputs)
            numbers.extend(each for each in enumerate(results) if not isinstance(each[1], Tensor))
            return [each for each in results if isinstance(each, Tensor)]

        outputs, graph = self._recorder.record_and_run(self._backend, inputs, tensors)
        if isinstance(graph, str):
            log.warning("a graph runs call by call, which is slower: %s", graph)
            self.most = 0
        else:
            with self._lock:
                self._kept[key] = _Recording(graph, numbers)
                if len(self._kept) > self.most:
                    self._kept.popitem(last=False)
        return _with_numbers(outputs, numbers)


def _with_numbers(results: list[Any], numbers: Sequence[tuple[int, Any]]) -> list[Any]:
    for at, number in numbers:
        results.insert(at, number)
    return results


def _replay(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    if not log.isEnabledFor(logging.DEBUG):
        return graph.run(inputs)
    outputs, listing = graph.time(inputs)
    log.debug("%s", listing)
    return outputs
