"""PyTorch's own samples of its operators, compiled for nn or on its device, and compared with eager.

As a program it tries all of them, or those whose names are given, and prints a line for each.
"""

import argparse
import functools
import gc
import random
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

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
    weights = [weight.to(end.device) for weight, end in zip(weights, ends)]
    found = torch.autograd.grad(ends, leaves, weights, materialize_grads=True)
    return [*results, *found]


def agree(ours, theirs, tolerance, are_determined):
    if not are_determined:
        ours, theirs = (tree_map_only(torch.Tensor, torch.zeros_like, x) for x in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def is_determined(op, call):
    with Randomness() as randomness:
        call()
    return not (randomness.is_random or "empty" in op.name or "resize" in op.name)


def moved(value, device):
    """A copy of a tensor's whole storage, so that its gaps and its offset stay."""
    if not torch.is_tensor(value):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    if value.layout != torch.strided:
        return value.to(device)
    storage = value.untyped_storage().clone().to(device=device)
    x = torch.empty(0, dtype=value.dtype, device=device)
    x.set_(storage, value.storage_offset(), value.shape, value.stride())
    return x.requires_grad_(value.requires_grad)


def in_f64(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.dtype == torch.float32 else x


def is_as_exact(ours, theirs, exact, tolerance):
    """Where a sample cancels, PyTorch's f32 is far from its f64 too. Ours may be up to twice as far."""
    for a, b, c in zip(*map(tree_leaves, (ours, theirs, exact)), strict=True):
        if not torch.is_tensor(b) or not b.is_floating_point():
            agree(a, b, tolerance, True)
        elif (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        elif not torch.allclose(a, b, tolerance, tolerance, equal_nan=True):
            ours_off, theirs_off = ((each - c).abs().max() for each in (a, b))
            if not ours_off <= 2 * theirs_off:
                return False
    return True


def tensors_in(sample):
    return list(filter(torch.is_tensor, tree_leaves((sample.input, sample.args, sample.kwargs))))


def accepted_errors(op):
    """The bad calls of PyTorch's that the CPU refuses, and the device does not."""
    accepted = []
    for bad in op.error_inputs_func(op, "cpu") if op.error_inputs_func else ():
        sample = bad.sample_input

        def fails(device, sample=sample):
            operands = (sample.input, sample.args, sample.kwargs)
            try:
                first, args, kwargs = tree_map(lambda each: moved(each, device), operands)
                tree_map_only(torch.Tensor, torch.Tensor.cpu, op.op(first, *args, **kwargs))
            except Exception:  # noqa: BLE001
                return True
            return False

        if fails("cpu") and not fails("nnx"):
            accepted.append(str(bad.error_regex))
    return accepted


def check_on_device(op, sample, tolerance=1e-4):
    """Gives "nn", "fallback", "refused" for a NotImplementedError, or "invalid" if the CPU fails too.

    It tries the operator, and also in place and with `out`. A wrong result raises."""

    def attempt(form, device, is_exact=False):
        leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        if is_exact:
            leaves = tree_map_only(torch.Tensor, in_f64, leaves)
        leaves = [moved(each, device) for each in leaves]
        first, args, kwargs = tree_unflatten(leaves, structure)
        tensors = [each for each in leaves if torch.is_tensor(each)]
        if op.name == "tensor_split":
            args = [moved(each, "cpu") for each in args]
        if form == "plain":
            results = outcome(lambda *_: op.op(first, *args, **kwargs), tensors)
        with torch.no_grad():
            if form == "in place":
                results = op.inplace_variant(first, *args, **kwargs)
            elif form == "out":
                out = tree_map_only(torch.Tensor, torch.ones_like, op.op(first, *args, **kwargs))
                results = tree_leaves([op.op(first, *args, **kwargs, out=out), out])
        places[device] = [x.device.type for x in tree_leaves(results) if torch.is_tensor(x)]
        return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), [results, tensors])

    before, places = nn_host.torch.fallbacks(), {}
    forms = {"plain": True, "in place": op.inplace_variant, "out": op.supports_out}
    for form in filter(forms.get, forms):
        try:
            expected = attempt(form, "cpu")
            are_determined = is_determined(op, functools.partial(attempt, form, "cpu"))
        except Exception:  # noqa: BLE001
            if form == "plain":
                return "invalid"
            continue
        try:
            found = attempt(form, "nnx")
        except Exception as error:
            if not isinstance(error, NotImplementedError):
                raise
            print(f"  {name_of(op)}, {form}: {error!r:.200}")
            return "refused"
        if tensors_in(sample) and op.name != "cpu":
            assert set(places["nnx"]) <= {"nnx"}
        try:
            agree(found, expected, tolerance, are_determined)
        except AssertionError:
            if not is_as_exact(found, expected, attempt(form, "cpu", is_exact=True), tolerance):
                raise
    return "nn" if nn_host.torch.fallbacks() == before else "fallback"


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
        are_determined = is_determined(op, lambda: function(*tensors))
    except Exception:  # noqa: BLE001
        return "untraced"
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
    parser.add_argument("--device", action="store_true", help="run them eagerly on nnx")
    args = parser.parse_args()
    if args.device:
        nn_host.torch.register_device(args.backend)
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
                if args.device:
                    verdicts[check_on_device(op, sample, args.tolerance)] += 1
                else:
                    verdicts[check(op, sample, options, args.tolerance, not args.direct)] += 1
            except Exception as error:  # noqa: BLE001
                verdicts["wrong"] += 1
                detail = f"{sample.summary()} {error!r}"
        if args.device and (accepted := accepted_errors(op)):
            print(f"  {name_of(op)} takes what PyTorch refuses: {accepted}")
        worst_first = ("wrong", "refused", "fallback", "untraced", "nn")
        verdict = next((v for v in worst_first if verdicts[v]), "none")
        totals[verdict] += 1
        totals["samples"] += verdicts.total()
        left = Counter(nn_host.torch.fallbacks()) - before
        print(verdict, name_of(op), dict(verdicts), *left, detail[:600], flush=True)
    print(dict(totals))
    return totals["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
