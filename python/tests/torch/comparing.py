"""A compiled function beside the eager one."""

import contextlib
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves

import nn_host.torch


def compiled(function, dynamic=None, fullgraph=False, **options):
    options = {"backend": "cpu", "strict": True, **options}
    return torch.compile(
        function, backend="nn", options=options, dynamic=dynamic, fullgraph=fullgraph
    )


def assert_near(ours, theirs, tolerance=1e-4, floor=0.0):
    """Each error is small beside its tensor's largest element, or beside `floor`."""
    ours, theirs = tree_leaves(ours), tree_leaves(theirs)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs):
        is_measurable = torch.is_tensor(b) and b.is_floating_point() and b.numel()
        scale = (
            max(b.detach().nan_to_num(0, 0, 0).abs().max().item(), floor) if is_measurable else 0
        )
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def gradients(output, leaves):
    weights = torch.arange(output.numel()).cos().to(output.dtype).view(output.shape)
    return torch.autograd.grad(output, leaves, weights, materialize_grads=True)


def assert_same(function, *inputs, **options):
    """Compares the results, and the gradients of the first."""
    ours, theirs = compiled(function, fullgraph=True, **options)(*inputs), function(*inputs)
    assert_near(ours, theirs)
    leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    if leaves:
        assert_near(*(gradients(tree_leaves(each)[0], leaves) for each in (ours, theirs)))


@contextlib.contextmanager
def new_fallbacks():
    counts = {}
    before = Counter(nn_host.torch.fallbacks())
    yield counts
    counts.update(Counter(nn_host.torch.fallbacks()) - before)
