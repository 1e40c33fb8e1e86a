"""Checks that cpu's speed holds away from the benchmark's shapes and conditions, on Linux.

The exit status is 1 if a figure misses its bound.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ours import NN, bench, row, timings

# What is measured, its value, and its least or most allowed value.
Figure = tuple[str, float, str, float]
CORES = len(os.sched_getaffinity(0))

# A listed workload, and one of an awkward size near it.
NEAR = [
    ("matmul/1024x1024x1024", "matmul/1000x1000x1000"),
    ("matmul/256x256x256", "matmul/255x257x251"),
    ("matmul/128x768x3072", "matmul/127x769x3071"),
    ("matmul/1x768x3072", "matmul/1x769x3071"),
    *(
        (name, f"{name} --channels=33")
        for family in ("conv", "conv_backward")
        for name in (f"{family}/{kind}" for kind in ("3x3", "1x1", "7x7", "depthwise"))
    ),
    ("memory/softmax", "memory/softmax --channels=1001"),
    ("memory/transpose", "memory/transpose --batch=4095 --channels=1001"),
]
BATCHES = {"conv/3x3": 16, "step/mlp": 128, "step/cnn": 128, "step/gpt": 16}

# Prints by how many bytes a training step raises PyTorch's resident memory above its idle size.
GROWTH = """
import resource, sys, torch, peers
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
peers.step("mlp", False, False)()
idle, work = peak(), peers.step(sys.argv[1], False, sys.argv[1] == "cnn")
for _ in range(10):
    work()
print(peak() - idle)
"""


class Runner:
    def __init__(self, nn: str, rounds: int, seconds: float) -> None:
        self.nn, self.rounds, self.seconds = nn, rounds, seconds

    def command(self, workload: str) -> list[str]:
        return bench(self.nn, "cpu", self.seconds, *workload.split())

    def line(self, workload: str, threads: int = CORES) -> dict[str, float]:
        env = {**os.environ, "NN_THREADS": str(threads)}
        (line,) = timings(self.command(workload), env).values()
        return line

    def time(self, workload: str, threads: int = CORES) -> float:
        return self.line(workload, threads)["seconds"]

    def rate(self, workload: str) -> float:
        line = self.line(workload)
        return line.get("flops", line.get("bytes", 1)) / line["seconds"]

    def side_by_side(self, workload: str) -> float:
        """The mean time of an iteration in each of two processes that run at once."""
        command = self.command(workload)
        both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        counts: list[int] = [json.loads(one.communicate()[0])["iterations"] for one in both]
        return self.seconds / statistics.mean(counts)

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.rounds))


def shapes(run: Runner) -> Iterator[Figure]:
    def near(listed: str, other: str) -> Figure:
        ratio = run.median(lambda: run.rate(other) / run.rate(listed))
        return f"rate of `{other}` over `{listed}`", ratio, "≥", 2 / 3

    def larger(name: str, batch: int) -> Figure:
        ratio = run.median(lambda: run.time(f"{name} --batch={10 * batch}") / run.time(name))
        return f"time of `{name}` at ten times the batch", ratio, "≤", 12

    yield from (near(*pair) for pair in NEAR)
    yield from (larger(*pair) for pair in BATCHES.items())


def threads(run: Runner) -> Iterator[Figure]:
    def pair(name: str) -> Figure:
        ratio = run.median(lambda: run.time(name, 1) / run.time(name, 2))
        return f"speed of `{name}` on two threads over one", ratio, "≥", 1.7

    def crowded(name: str) -> Iterator[Figure]:
        ratio = run.median(lambda: run.time(name) / run.time(name, 8 * CORES))
        yield f"speed of `{name}` with eight threads a core", ratio, "≥", 2 / 3
        ratio = run.median(lambda: 2 * run.time(name) / run.side_by_side(name))
        yield f"joint speed of two processes on `{name}`", ratio, "≥", 2 / 3

    yield from map(pair, ["matmul/1024x1024x1024", "matmul/2048x2048x2048"])
    for name in ("matmul/1024x1024x1024", "step/mlp", "step/cnn"):
        yield from crowded(name)


def peak_bytes(command: list[str]) -> int:
    """The most resident memory of a program, from its own count, which its parent's cannot raise."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peak = max(peak, int(line.split()[1]) << 10)
        time.sleep(0.01)
    return peak


def memory(run: Runner) -> Iterator[Figure]:
    for kind in ("cnn", "gpt"):
        theirs = subprocess.check_output([sys.executable, "-c", GROWTH, kind], cwd=sys.path[0])
        ours = peak_bytes(run.command(f"step/{kind}"))
        what = f"peak MB of the whole process in `step/{kind}`, against PyTorch's growth"
        yield what, ours / 1e6, "≤", int(theirs) / 1e6


def idle(run: Runner) -> Iterator[Figure]:
    """`nn eval` keeps its backend open while it waits for the next case."""
    ones = {"dtype": "f32", "shape": [256, 256], "data": [1] * 256**2}
    case = json.dumps({"name": "product", "op": "matmul", "inputs": [ones, ones]})
    pipe, command = subprocess.PIPE, [run.nn, "eval", "-", "--backend", "cpu"]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        print(case, file=process.stdin, flush=True)
        assert "outputs" in json.loads(process.stdout.readline())
        tasks = list(Path(f"/proc/{process.pid}/task").iterdir())
        assert len(tasks) >= min(CORES, 2), "the workers have not started"

        def used() -> int:
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

        time.sleep(0.1)
        before = used()
        time.sleep(1)
        yield "µs of CPU in an idle second", (used() - before) / 1e3, "≤", 0


def start(run: Runner) -> Iterator[Figure]:
    pair = {"dtype": "f32", "shape": [2], "data": [1, 2]}
    case = json.dumps({"name": "sum", "op": "add", "inputs": [pair, pair]}).encode()

    def once() -> float:
        begun = time.perf_counter()
        command = [run.nn, "eval", "-", "--backend", "cpu"]
        answer = subprocess.run(command, input=case, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.perf_counter() - begun
        assert json.loads(answer)["outputs"][0]["data"] == [2, 4]
        return seconds

    median = statistics.median(once() for _ in range(51))
    yield "ms of a process that loads `cpu` and adds two tensors", median * 1e3, "≤", 20


def main() -> int:
    checks = {check.__name__: check for check in (shapes, threads, memory, idle, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=[[], *checks], help="the default is all")
    parser.add_argument("--nn", default=NN)
    parser.add_argument("--rounds", type=int, default=3, help="how often each pair is timed")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    args = parser.parse_args()
    run, missed = Runner(args.nn, args.rounds, args.seconds), False
    print("| what | value | bound | |\n|---|--:|--:|---|")
    for name in args.checks or checks:
        for what, value, sign, bound in checks[name](run):
            holds = value >= bound if sign == "≥" else value <= bound
            row(what, f"{value:.3g}", f"{sign} {bound:.3g}", "" if holds else "missed")
            missed |= not holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
