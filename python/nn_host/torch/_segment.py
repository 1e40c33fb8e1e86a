"""Runs a part of an ATen graph on nn, as recorded graphs for the sizes of its inputs."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from nn_host import Tensor

from ._device import memory, module
from ._frozen import freeze
from ._lowering import Lowered, Refused
from ._nodes import FORMAT, FROZEN, fake, is_symbolic, is_tensor, placeholders, results, tensors
from ._operands import from_nn, to_nn, versions
from ._ops.random import DRAWING, seed_draws
from ._ops.table import Reads
from ._options import Options
from ._recordings import MOST_SIZES, Recordings, log

Partition = Callable[[fx.GraphModule, Options, Mapping[fx.Node, str]], Callable[..., Any]]


class _Instance:
    """The graphs for one set of constants. Dynamo gives all modules of a class the same segment."""

    def __init__(
        self,
        options: Options,
        constants: Sequence[torch.Tensor],
        most_recordings: int,
        forget: Callable[[Any], Any],
    ) -> None:
        self.versions = versions(constants)
        self._frozen = freeze(options.backend, constants)
        self.constants = [self._frozen[each] for each in constants]
        self.recordings = Recordings(options.backend, self._frozen.recorder, most_recordings)
        self._watchers = [weakref.ref(each, forget) for each in constants]


class Segment:
    """Calls of nn that PyTorch makes as one. `partition` divides it again if a node is refused."""

    def __init__(self, graph: fx.Graph, options: Options, partition: Partition) -> None:
        self._graph = graph
        self._options = options
        self._partition = partition
        self._lowered = Lowered(graph, options.backend)
        self._outputs = list(map(fake, results(graph)))
        drawn = [x for node in graph.nodes if node.target in DRAWING for x in tensors(node)]
        on_device = any(map(memory.holds, drawn))
        self._generator = module._generator if on_device else torch.default_generator
        self._draws = bool(drawn)
        if not all(x.device.type == "cpu" for node in graph.nodes for x in tensors(node)):
            self.run = memory.in_pytorchs_terms(self.run)  # type: ignore[method-assign]

        # Positions among the inputs and the outputs.
        inputs = list(enumerate(placeholders(graph)))
        self._numbers = [at for at, node in inputs if not is_tensor(node)]
        self._constants = [at for at, node in inputs if is_tensor(node) and node.meta[FROZEN]]
        self._tensors = [at for at, node in inputs if is_tensor(node) and not node.meta[FROZEN]]
        self._resizable = [at for at in self._tensors if is_symbolic(fake(inputs[at][1]))]

        self._instances: dict[Hashable, _Instance] = {}
        self._divided: Callable[..., Any] | None = None

    def run(self, *inputs: Any) -> Any:
        if self._divided is None:
            instance = self._instance([inputs[at] for at in self._constants])
            generator = self._generator.get_state() if self._draws else None
            try:
                return self._run(instance, inputs)
            except Reads:
                instance.recordings.most = 0
                if any(FORMAT in node.meta for node in self._graph.nodes):
                    log.warning("a graph reads its values, so each call quantizes its weights anew")
            except Refused as refused:
                node = refused.node
                alike = (each for each in self._graph.nodes if _form(each) == _form(node))
                reasons = dict.fromkeys(alike, refused.reason)
                whole = fx.GraphModule({}, self._graph)
                self._divided = self._partition(whole, self._options, reasons)
            # The second attempt draws what any later run would.
            if generator is not None:
                self._generator.set_state(generator)
            return self.run(*inputs)
        return self._divided(*inputs)

    def _run(self, instance: _Instance, inputs: Sequence[Any]) -> list[Any]:
        backend = self._options.backend
        given = [to_nn(backend, inputs[at]) for at in self._tensors]
        if self._draws:
            seed_draws(self._generator)

        def calls(given: Sequence[Tensor]) -> list[Any]:
            operands = list(inputs)
            positions = self._tensors + self._constants
            for at, tensor in zip(positions, [*given, *instance.constants], strict=True):
                operands[at] = tensor
            return self._lowered(instance.recordings, operands)

        if self._lowered.pieces:
            outputs = calls(given)
        else:
            # A float goes by its text, in which -0.0 is not 0.0 and NaN is itself.
            sizes = (
                *(repr(inputs[at]) for at in self._numbers),
                *((inputs[at].shape, inputs[at].stride()) for at in self._resizable),
            )
            outputs = instance.recordings.run(sizes, calls, given)
        pairs = zip(outputs, self._outputs, strict=True)
        return [from_nn(x, like) if isinstance(x, Tensor) else x for x, like in pairs]

    def _instance(self, constants: Sequence[torch.Tensor]) -> _Instance:
        instances = self._instances
        key = tuple(map(id, constants))
        instance = instances.get(key)
        if instance is None or instance.versions != versions(constants):
            most = MOST_SIZES + self._lowered.pieces
            instance = _Instance(self._options, constants, most, lambda _: instances.pop(key, None))
            instances[key] = instance
        return instance


def _form(node: Any) -> Hashable:
    """What decides whether nn takes a node, so that all layers of a model are refused at once."""
    options = fx.node.map_arg((node.args, node.kwargs), lambda _: None)
    return node.target, repr(options), *((each.dtype, str(each.shape)) for each in tensors(node))
