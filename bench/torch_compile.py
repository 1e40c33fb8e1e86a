"""Times PyTorch models under torch.compile with nn, beside eager PyTorch and Inductor."""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from ours import duration, row
from turns import PAUSE, Work, median_seconds

PEERS = ["eager", "channels-last", "inductor"]


def prepare(name: str, side: str) -> Work:
    """One inference or training step, which gives the model's result."""
    import torch

    from torch_models import WORKLOADS, randomize_norms

    torch.manual_seed(0)
    model, inputs, result = WORKLOADS[name]()
    randomize_norms(model)
    is_training = name.startswith("train/")
    model.train(is_training)
    if side == "channels-last":
        model.to(memory_format=torch.channels_last)
        inputs = {key: x.to(memory_format=torch.channels_last) for key, x in inputs.items()}
    forward: Any = model
    if side == "inductor":
        forward = torch.compile(model, options={"freezing": not is_training})
    elif side == "nn":
        options = {"freeze": not is_training, "strict": True}
        forward = torch.compile(model, backend="nn", options=options)

    def infer() -> object:
        with torch.no_grad():
            return result(forward(**inputs))

    def train() -> object:
        optimizer.zero_grad()
        output = result(forward(**inputs))
        output.square().mean().backward()
        optimizer.step()
        return output

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    return train if is_training else infer


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def load_libraries() -> None:
    """Compiles a trifle, so that the code which that loads is in no side's figures."""
    import torch

    import torch_models  # noqa: F401

    torch.compile(torch.sin, backend="nn")(torch.ones(1, requires_grad=True)).backward()


def serve(name: str, side: str) -> None:
    """One side's process. It reports its first call, and then times a turn for each line it gets."""
    answers, sys.stdout = sys.stdout, sys.stderr
    load_libraries()
    idle = peak_megabytes()
    work = prepare(name, side)
    start = time.perf_counter()
    output: Any = work()
    first = time.perf_counter() - start
    sample = output.flatten()[:: max(output.numel() // 64, 1)].tolist()
    del output
    print(json.dumps({"first": first, "sample": sample}), file=answers, flush=True)
    for line in sys.stdin:
        time.sleep(PAUSE)
        seconds = median_seconds(work, float(line), None)
        report = {"seconds": seconds, "peak": peak_megabytes() - idle}
        print(json.dumps(report), file=answers, flush=True)


class Side:
    """Each side has its own process, so that none finds another's threads, caches or memory."""

    def __init__(self, name: str, side: str, stack: contextlib.ExitStack) -> None:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, __file__, name, "--serve", side],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={"TORCHINDUCTOR_CACHE_DIR": cache, **os.environ},
            )
        )
        self.times: list[float] = []
        self.report: dict[str, Any] = {}
        self._read()

    def _read(self) -> None:
        assert self.process.stdout
        if answer := self.process.stdout.readline():
            self.report.update(json.loads(answer))
        else:
            sys.exit(f"{self.process.args!r} failed")

    def turn(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)
        self._read()
        self.times.append(self.report["seconds"])


def has_images(name: str) -> bool:
    import torch

    from torch_models import WORKLOADS

    # A child's peak memory starts from this process's.
    with torch.device("meta"):
        return any(each.ndim == 4 for each in WORKLOADS[name]().inputs.values())


def compare(name: str, args: argparse.Namespace) -> float:
    """Prints a model's row, and gives its ratio."""
    with contextlib.ExitStack() as stack:
        peers = [peer for peer in args.peers if peer != "channels-last" or has_images(name)]
        sides = {side: Side(name, side, stack) for side in ["nn", *peers]}
        for _ in range(args.rounds):
            for side in sides.values():
                side.turn(args.seconds)
    ours = sides.pop("nn")
    best = min(sides, key=lambda peer: statistics.median(sides[peer].times))
    expected = sides[best].report["sample"]
    error = max(abs(a - b) for a, b in zip(ours.report["sample"], expected, strict=True))
    if not error <= 1e-3 * max(map(abs, expected)):
        sys.exit(f"{name}: nn's result differs from that of {best} by {error}")

    def both(key: str, peer: str) -> str:
        return ", ".join(f"{each.report[key]:.0f}" for each in (ours, sides.get(peer)) if each)

    ratio = statistics.median(a / b for a, b in zip(sides[best].times, ours.times, strict=True))
    own, theirs = (duration(statistics.median(each.times)) for each in (ours, sides[best]))
    row(name, own, best, theirs, f"{ratio:.2f}", both("first", "inductor"), both("peak", "eager"))
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], help="such as infer/ or train/resnet")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=5, help="how often each side has a turn")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least length of a turn")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.prefixes[0], args.serve)

    from torch_models import WORKLOADS

    names = [name for name in WORKLOADS if name.startswith(tuple(args.prefixes))]
    if not names:
        parser.error(f"the models are {', '.join(WORKLOADS)}")
    columns = "first call, s: nn, Inductor | peak MB: nn, eager"
    print(f"| model | nn | fastest peer | its time | ratio | {columns} |")
    print("|---|--:|---|--:|--:|--:|--:|")
    ratios = [compare(name, args) for name in names]
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
