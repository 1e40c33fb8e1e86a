"""Runs a part of an ATen graph on nn, as one recorded graph for each size of its inputs."""

import logging
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._C import _from_dlpack as from_dlpack
from torch.utils.dlpack import to_dlpack

from nn_host import Tensor, _native

from ._frozen import freeze, version
from ._lowering import Lowered, Refused
from ._nodes import FROZEN, fake, is_symbolic, is_tensor, placeholders, results, tensors
from ._ops.random import DRAWING
from ._ops.table import Reads
from ._options import Options

Partition = Callable[[fx.GraphModule, Options, Mapping[fx.Node, str]], Callable[..., Any]]

log = logging.getLogger("nn_host.torch")

# How many sizes a segment remembers.
_MOST_SIZES = 128


class _Recording(NamedTuple):
    graph: _native.Graph
    numbers: list[Any]
    """The outputs that are not tensors, which depend on the sizes alone."""


class _Instance:
    """The graphs for one set of constants. Dynamo gives all modules of a class the same segment."""

    def __init__(
        self, options: Options, constants: Sequence[torch.Tensor], forget: Callable[[Any], Any]
    ) -> None:
        self.versions = list(map(version, constants))
        self.frozen = freeze(options.backend, constants)
        self.constants = [self.frozen[each] for each in constants]
        self._watchers = [weakref.ref(each, forget) for each in constants]
        self._recordings: OrderedDict[Hashable, _Recording] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, sizes: Hashable) -> _Recording | None:
        with self._lock:
            if sizes in self._recordings:
                self._recordings.move_to_end(sizes)
            return self._recordings.get(sizes)

    def keep(self, sizes: Hashable, recording: _Recording) -> None:
        with self._lock:
            self._recordings[sizes] = recording
            if len(self._recordings) > _MOST_SIZES:
                self._recordings.popitem(last=False)


class Segment:
    """Calls of nn that PyTorch makes as one. `partition` divides it again if a node is refused."""

    def __init__(self, graph: fx.Graph, options: Options, partition: Partition) -> None:
        self._graph = graph
        self._options = options
        self._partition = partition
        self._lowered = Lowered(graph, options.backend)
        self._draws = any(node.target in DRAWING for node in graph.nodes)

        # Positions among the inputs and the outputs.
        inputs = list(enumerate(placeholders(graph)))
        self._numbers = [at for at, node in inputs if not is_tensor(node)]
        self._constants = [at for at, node in inputs if is_tensor(node) and node.meta[FROZEN]]
        self._tensors = [at for at, node in inputs if is_tensor(node) and not node.meta[FROZEN]]
        self._resizable = [at for at in self._tensors if is_symbolic(fake(inputs[at][1]))]
        self._number_outputs = [at for at, node in enumerate(results(graph)) if not is_tensor(node)]

        self._instances: dict[Hashable, _Instance] = {}
        self._is_recordable = True
        self._divided: Callable[..., Any] | None = None

    def run(self, *inputs: Any) -> Any:
        if self._divided is None:
            try:
                return self._run(inputs)
            except Reads:
                self._is_recordable = False
                return self.run(*inputs)
            except Refused as refused:
                node = refused.node
                alike = (each for each in self._graph.nodes if _form(each) == _form(node))
                reasons = dict.fromkeys(alike, refused.reason)
            self._divided = self._partition(fx.GraphModule({}, self._graph), self._options, reasons)
        return self._divided(*inputs)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        instance = self._instance([inputs[at] for at in self._constants])
        share = self._options.backend.from_dlpack
        given = [share(to_dlpack(inputs[at])) for at in self._tensors]
        if self._draws:
            _native.seed_draws(int(torch.empty((), dtype=torch.int64, device="cpu").random_()))

        # A float goes by its text, in which -0.0 is not 0.0 and NaN is itself.
        sizes = (
            *(repr(inputs[at]) for at in self._numbers),
            *((inputs[at].shape, inputs[at].stride()) for at in self._resizable),
        )
        numbers: list[Any] = []

        def calls(given: Sequence[Tensor]) -> list[Tensor]:
            operands = list(inputs)
            positions = self._tensors + self._constants
            for at, tensor in zip(positions, [*given, *instance.constants], strict=True):
                operands[at] = tensor
            outputs = self._lowered(operands)
            numbers.extend(outputs[at] for at in self._number_outputs)
            return [each for each in outputs if isinstance(each, Tensor)]

        if recording := instance.find(sizes):
            computed = _replay(recording.graph, given)
            numbers = recording.numbers
        elif not self._is_recordable:
            computed = calls(given)
        else:
            backend = self._options.backend
            computed, graph = instance.frozen.recorder.record_and_run(backend, given, calls)
            if isinstance(graph, str):
                log.warning("a graph runs call by call, which is slower: %s", graph)
                self._is_recordable = False
            else:
                instance.keep(sizes, _Recording(graph, numbers))

        outputs = [from_dlpack(each.__dlpack__()) for each in computed]
        for at, number in zip(self._number_outputs, numbers, strict=True):
            outputs.insert(at, number)
        return outputs

    def _instance(self, constants: Sequence[torch.Tensor]) -> _Instance:
        instances = self._instances
        key = tuple(map(torch.Tensor.data_ptr, constants))
        instance = instances.get(key)
        if instance is None or instance.versions != list(map(version, constants)):
            instance = _Instance(self._options, constants, lambda _: instances.pop(key, None))
            instances[key] = instance
        return instance


def _replay(graph: _native.Graph, inputs: list[Tensor]) -> list[Tensor]:
    if not log.isEnabledFor(logging.DEBUG):
        return graph.run(inputs)
    outputs, listing = graph.time(inputs)
    log.debug("%s", listing)
    return outputs


def _form(node: fx.Node) -> Hashable:
    """What decides whether nn takes a node, so that all layers of a model are refused at once."""
    options = fx.node.map_arg((node.args, node.kwargs), lambda _: None)
    return node.target, repr(options), *((each.dtype, str(each.shape)) for each in tensors(node))
