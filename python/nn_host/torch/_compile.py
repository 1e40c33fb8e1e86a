"""The compile backend: from Dynamo's graph, through AOTAutograd, to graphs of ATen operators.

`_partition` then divides each of those between nn and PyTorch. Each of nn's parts is a `_segment`,
which `_lowering` turns into calls of nn by the table in `_ops`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.utils._pytree import tree_leaves

import nn_host

from ._decompositions import decompositions
from ._device import memory
from ._loops import bundle_saved, join_gradients
from ._nodes import FROZEN, LOOSE, is_tensor, placeholders, results
from ._ops.attention import share_heads
from ._ops.pooling import drop_pool_indices
from ._ops.products import mark_weights
from ._options import Options
from ._partition import partition
from ._recordings import log


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="nn", options={...})` calls. The options are:

    - `backend`: a request such as "vulkan", or an open backend. The default is `NN_BACKEND`, or "cpu".
    - `strict`: any fallback, to PyTorch or between backends, is an error.
    - `freeze`: parameters and buffers are constants, which are folded and packed once.
    - `weights`: with `freeze`, "q8_0" or "q4_0", to which inference quantizes the linear layers.
    """
    if mode is not None:
        raise nn_host.InvalidError(f"nn has no modes, so none called {mode!r}. Leave it out.")
    values = tree_leaves(
        [example_inputs, [n.meta.get("example_value") for n in module.graph.nodes]]
    )
    on_device = any(torch.is_tensor(each) and memory.holds(each) for each in values)
    parsed = Options.parse(options or {}, memory.backend if on_device else None)
    freeze = functools.partial(_freeze, list(map(_is_watched, example_inputs)), parsed)
    are_parameters = [isinstance(each, torch.nn.Parameter) for each in example_inputs]

    def prepare_inference(graph: fx.Graph) -> None:
        share_heads(graph)
        freeze(graph, is_training=False)
        if parsed.weights:
            inputs = zip(placeholders(graph), are_parameters, strict=False)
            weights = {node for node, is_one in inputs if is_one and node.meta.get(FROZEN)}
            mark_weights(graph, parsed.weights, weights)

    def prepare_forward(graph: fx.Graph) -> None:
        freeze(graph, is_training=True)
        if parsed.weights:
            log.warning("'weights' is ignored where gradients are needed. Use torch.no_grad().")

    compiler = functools.partial(_compile, parsed)
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=functools.partial(compiler, prepare_inference),
        fw_compiler=functools.partial(compiler, prepare_forward),
        bw_compiler=functools.partial(compiler, _prepare_backward),
        partition_fn=_split_joint,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled


def _compile(
    options: Options,
    prepare: Callable[[fx.Graph], None],
    module: fx.GraphModule,
    _example_inputs: Sequence[Any],
) -> Callable[[list[Any]], Any]:
    prepare(module.graph)
    run = partition(module, options)

    def boxed(inputs: list[Any]) -> Any:
        return run(*inputs)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _split_joint(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **rest: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Divides a training graph into its forward and backward passes."""
    drop_pool_indices(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **rest
    )
    bundle_saved(forward.graph, backward.graph, num_fwd_outputs)
    join_gradients(backward.graph)
    forward.recompile()
    backward.recompile()
    # What only the backward pass reads can stay in nn's order.
    outputs = results(forward.graph)
    for saved in set(outputs[num_fwd_outputs:]) - set(outputs[:num_fwd_outputs]):
        saved.meta[LOOSE] = saved.op != "placeholder"
    return forward, backward


def _prepare_backward(graph: fx.Graph) -> None:
    for node in graph.nodes:
        node.meta[LOOSE] = node.op == "placeholder"
        node.meta[FROZEN] = False


def _is_watched(value: Any) -> bool:
    """Whether it is a parameter, or counts its writes. What inference mode makes does not."""
    return isinstance(value, torch.nn.Parameter) or not (
        torch.is_tensor(value) and value.is_inference()
    )


def _freeze(are_watched: list[bool], options: Options, graph: fx.Graph, is_training: bool) -> None:
    """Marks the parameters and buffers that this graph neither writes nor trains."""
    metadata = TracingContext.get().fw_metadata if options.freeze else None
    if metadata is None:
        return
    inputs = placeholders(graph)
    # Tokens and tensor subclasses shift the positions.
    if not len(inputs) == len(metadata.input_info) == len(are_watched):
        return
    for position in metadata.static_input_indices:
        node = inputs[position]
        info = metadata.input_info[position]
        changes = info.mutates_data or info.mutates_metadata or (is_training and info.requires_grad)
        node.meta[FROZEN] = is_tensor(node) and are_watched[position] and not changes
