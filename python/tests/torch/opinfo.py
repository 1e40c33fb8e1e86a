"""PyTorch's own samples of its operators, compiled for nn and compared with eager PyTorch.

As a program it tries all of them, or those whose names are given, and prints a line for each.
"""

import argparse
import gc
import random
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import nn_host.torch


class Randomness(TorchDispatchMode):
    """Notes whether results are random, so that only their shapes and dtypes can be compared."""

    is_random = False

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        # With dropout, attention is spelt out.
        if "attention" not in function.name():
            self.is_random |= torch.Tag.nondeterministic_seeded in function.tags
        return function(*args, **(kwargs or {}))


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def operators(dtype=torch.float32):
    return [op for op in op_db if dtype in op.supported_dtypes("cpu")]


def samples(op, count, seed=0, dtype=torch.float32, gradients=False):
    torch.manual_seed(seed)
    gradients = gradients and op.supports_autograd
    every = list(op.sample_inputs_func(op, "cpu", dtype, gradients))
    return random.Random(seed).sample(every, min(count, len(every)))


def outcome(function, tensors):
    """The results, and the gradients of a fixed weighting of them."""
    results = [each for each in tree_leaves(function(*tensors)) if each is not None]
    ends = [each for each in results if torch.is_tensor(each) and each.requires_grad]
    leaves = [each for each in tensors if each.requires_grad]
    if not ends or not leaves:
        return results
    weights = [torch.arange(each.numel()).cos().to(each.dtype).view(each.shape) for each in ends]
    found = torch.autograd.grad(ends, leaves, weights, materialize_grads=True)
    return [*results, *found]


def agree(ours, theirs, tolerance, are_determined):
    if not are_determined:
        ours, theirs = (tree_map_only(torch.Tensor, torch.zeros_like, x) for x in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def check(op, sample, options, tolerance=1e-4, dynamo=True):
    """Gives "nn", "fallback", or "untraced" if PyTorch cannot compile it. A wrong result raises."""
    operands = (sample.input, sample.args, sample.kwargs)
    leaves, structure = tree_flatten(operands)
    tensors = [each for each in leaves if torch.is_tensor(each)]
    operator = op.op

    def call(first, args, kwargs):
        return operator(first, *args, **kwargs)

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(each) else each for each in leaves]
        return tree_leaves(call(*tree_unflatten(filled, structure)))

    def compiled(backend, **how):
        if dynamo:
            torch._dynamo.reset()
            run = torch.compile(call, backend=backend, fullgraph=True, dynamic=False, **how)
            return outcome(lambda *_: run(*operands), tensors)
        graph = torch.fx.Graph()
        inputs = tuple(graph.placeholder(f"x{at}") for at in range(len(tensors)))
        graph.output(graph.call_function(function, inputs))
        module = torch.fx.GraphModule({}, graph)
        return outcome(torch._dynamo.lookup_backend(backend)(module, tensors, **how), tensors)

    try:
        expected = outcome(function, tensors)
        with Randomness() as randomness:
            function(*tensors)
    except Exception:  # noqa: BLE001
        return "untraced"
    is_uninitialized = "empty" in op.name or "resize" in op.name
    are_determined = not (is_uninitialized or randomness.is_random)
    before = nn_host.torch.fallbacks()
    try:
        agree(compiled(backend="nn", options=options), expected, tolerance, are_determined)
    except Exception:
        # It is no fault of nn's if tracing alone goes wrong.
        try:
            agree(compiled(backend="aot_eager"), expected, tolerance, are_determined)
        except Exception:  # noqa: BLE001
            return "untraced"
        raise
    return "nn" if nn_host.torch.fallbacks() == before else "fallback"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=10_000, help="the most of each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32", type=lambda name: getattr(torch, name))
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--direct", action="store_true", help="leave Dynamo out, which is quicker")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()
    totals = Counter()
    for op in operators(args.dtype):
        if args.names and name_of(op) not in args.names:
            continue
        verdicts = Counter()
        before = Counter(nn_host.torch.fallbacks())
        detail = ""
        for sample in samples(op, args.samples, args.seed, args.dtype, args.gradients):
            try:
                options = {"backend": args.backend}
                verdicts[check(op, sample, options, args.tolerance, not args.direct)] += 1
            except Exception as error:  # noqa: BLE001
                verdicts["wrong"] += 1
                detail = f"{sample.summary()} {error!r}"
        verdict = next((v for v in ("wrong", "fallback", "untraced", "nn") if verdicts[v]), "none")
        totals[verdict] += 1
        totals["samples"] += verdicts.total()
        left = Counter(nn_host.torch.fallbacks()) - before
        print(verdict, name_of(op), dict(verdicts), *left, detail[:600], flush=True)
    print(dict(totals))
    return totals["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
