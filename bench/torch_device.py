"""Times eager operators on tiny tensors of the device `nnx`, and follows its memory through a long run."""

import argparse
import gc
import resource
import statistics
import timeit

import torch

import nn_host.torch
from ours import duration, row

OPERATORS = [
    "a + b",
    "a * 2",
    "a.relu()",
    "a.add_(b)",
    "a @ b",
    "a.sum()",
    "a.softmax(1)",
    "torch.addmm(a, a, b)",
    "a.t()",
    "a.view(-1)",
]
CALLS = 2000
STEPS = 10_000


def seconds(code: str, device: str) -> float:
    names = {"torch": torch, **{name: torch.rand(4, 4).to(device) for name in "ab"}}
    turns = timeit.repeat(code, number=CALLS, repeat=10, globals=names)
    return statistics.median(turns[1:]) / CALLS


def follow_memory() -> None:
    layers = torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(32, 4)
    model = torch.nn.Sequential(*layers).to("nnx")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    row("step", "bytes on the device", "Python's objects", "the process's peak, kB")
    for step in range(1, STEPS + 1):
        x, labels = torch.randn(8, 16).to("nnx"), torch.randint(4, (8,)).to("nnx")
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        schedule.step()
        if step % (STEPS // 5) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            held = torch.accelerator.memory_reserved()
            row(*map(str, (step, held, len(gc.get_objects()), peak)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    nn_host.torch.register_device(parser.parse_args().backend)
    row("operator", "nnx", "PyTorch's cpu")
    for code in OPERATORS:
        row(code, *(duration(seconds(code, device)) for device in ("nnx", "cpu")))
    follow_memory()


if __name__ == "__main__":
    main()
