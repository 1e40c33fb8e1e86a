"""Runs `nn bench` and its peers in turn, and prints the ratios as a table with a chart."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The families whose geometric mean is reported.
FAMILIES = {"matmul": "matmul", "conv": "conv", "conv_backward": "conv", "memory": "memory"}


def ours(nn: str, names: list[str], seconds: float) -> dict[str, float]:
    command = [nn, "bench", *names, "--backend", "cpu", "--json", "--seconds", str(seconds)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {row["name"]: row["seconds"] for row in map(json.loads, lines.splitlines())}


def duration(seconds: float) -> str:
    for unit, size in [("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="the workloads, as for nn bench")
    parser.add_argument("--nn", default=str(HERE.parent / "target/dist/bin/nn"))
    parser.add_argument("--rounds", type=int, default=5, help="how often each side has a turn")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    for variable in ("NN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(args.threads)

    pipe = subprocess.PIPE
    peers = subprocess.Popen(
        [sys.executable, HERE / "peers.py"], stdin=pipe, stdout=pipe, text=True
    )
    assert peers.stdin and peers.stdout
    print("| workload | nn | fastest peer | its time | ratio | |\n|---|--:|---|--:|--:|---|")
    ratios: dict[str, list[float]] = {}
    for name in ours(args.nn, args.prefixes, 0.001):
        own: list[float] = []
        theirs: dict[str, list[float]] = {}
        for _ in range(args.rounds):
            print(name, args.seconds, file=peers.stdin, flush=True)
            for peer, seconds in json.loads(peers.stdout.readline()).items():
                theirs.setdefault(peer, []).append(seconds)
            own.append(ours(args.nn, [name], args.seconds)[name])
        best, peer = min((statistics.median(times), peer) for peer, times in theirs.items())
        # A machine's speed drifts, so only neighbouring turns are compared.
        ratio = statistics.median(a / b for a, b in zip(theirs[peer], own, strict=True))
        bar = "█" * min(40, round(8 * ratio))
        row = [name, duration(statistics.median(own)), peer, duration(best), f"{ratio:.2f}", bar]
        print("|", " | ".join(row), "|", flush=True)
        if family := FAMILIES.get(name.split("/")[0]):
            ratios.setdefault(family, []).append(ratio)
    peers.communicate()
    print()
    for family, values in ratios.items():
        print(f"{family}: geometric mean {math.prod(values) ** (1 / len(values)):.2f}")


if __name__ == "__main__":
    main()
