"""Runs nn and its peers in turn, and prints the ratios as a table with a chart."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ours import HERE, NN, bench, duration, row, timings

# The families whose geometric mean is reported.
FAMILIES = {
    "matmul": "matmul",
    "conv": "conv",
    "conv_backward": "conv",
    "memory": "memory",
    "ops": "ops",
}
# Each model's example program, and how many runs make a turn.
MODELS = {"model/resnet18": ("resnet", 20), "model/distilgpt2": ("gpt2", 3)}


class Peers:
    """A process that times workloads on request."""

    def __init__(self, *command: str | Path) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def turn(self, name: str, seconds: float) -> dict[str, float]:
        assert self.process.stdin and self.process.stdout
        print(name, seconds, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise ChildProcessError(f"the peers stopped during {name}")
        times: dict[str, float] = json.loads(answer)
        return times

    def close(self) -> None:
        self.process.communicate()


def compare(name: str, ours: Callable[[], float], peers: Peers, args: argparse.Namespace) -> float:
    """Prints a workload's row, and gives its ratio."""
    own: list[float] = []
    theirs: dict[str, list[float]] = {}
    for _ in range(args.rounds):
        for peer, seconds in peers.turn(name, args.seconds).items():
            theirs.setdefault(peer, []).append(seconds)
        own.append(ours())
    best, peer = min((statistics.median(times), peer) for peer, times in theirs.items())
    # A machine's speed drifts, so only neighbouring turns are compared.
    ratio = statistics.median(a / b for a, b in zip(theirs[peer], own, strict=True))
    bar = "█" * min(40, round(8 * ratio))
    row(name, duration(statistics.median(own)), peer, duration(best), f"{ratio:.2f}", bar)
    return ratio


def seconds_of(command: list[str]) -> float:
    (line,) = timings(command).values()
    return line["seconds"]


def workloads(prefix: str, args: argparse.Namespace) -> tuple[list[str], bool]:
    """Those that nn can run, and whether that is all. It names the others on standard error."""
    command = bench(args.nn, args.backend, 0.001, prefix)
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    names = [json.loads(line)["name"] for line in done.stdout.splitlines()]
    # No peer has a step that only records.
    return [name for name in names if not name.startswith("record/")], done.returncode == 0


def compare_workloads(prefixes: list[str], args: argparse.Namespace) -> dict[str, float | None]:
    """Each one's ratio, or None where a side failed."""
    script = [sys.executable, str(HERE / "peers.py"), f"--device={args.device}"]
    script += [f"--rows={args.rows}", *(["--eager"] if args.eager else [])]
    peers = Peers(*script)
    ratios: dict[str, float | None] = {}

    def names() -> Iterator[str]:
        for prefix in prefixes or [""]:
            found, is_whole = workloads(prefix, args)
            if not is_whole:
                ratios[f"{prefix}…"] = None
                row(f"{prefix}…", "", "", "", "", "nn failed on some of these")
            yield from (name for name in found if name not in ratios)

    for name in names():
        sizes = [f"--batch={args.rows}"] if name.startswith(("memory/", "derived/")) else []
        ours = partial(seconds_of, bench(args.nn, args.backend, args.seconds, name, *sizes))
        try:
            ratios[name] = compare(name, ours, peers, args)
        except (OSError, subprocess.CalledProcessError) as error:
            ratios[name] = None
            row(name, "", "", "", "", f"failed: {error}")
            peers.close()
            peers = Peers(*script)
        if name == "call/add" and args.candle:
            candle = Peers(args.candle)
            compare(name, ours, candle, args)
            candle.close()
    peers.close()
    return ratios


def compare_models(names: list[str], args: argparse.Namespace) -> None:
    plugins = Path(args.nn).resolve().parents[1] / "lib/nn/plugins"
    os.environ.setdefault("NN_PLUGIN_PATH", str(plugins))
    peers = Peers(sys.executable, HERE / "model_peers.py")
    for name in names:
        program, runs = MODELS[name]
        command = [str(args.models / program), "--backend", args.backend, "--bench", str(runs)]
        compare(name, partial(seconds_of, command), peers, args)
    peers.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="the workloads, as for nn bench, or model/")
    parser.add_argument("--nn", default=NN)
    parser.add_argument("--backend", default="cpu", help="ours")
    parser.add_argument("--device", default="cpu", help="PyTorch's: cpu, cuda or mps")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--rows", type=int, default=4096, help="of the memory workloads")
    parser.add_argument("--candle", type=Path, help="the program that bench/candle builds")
    parser.add_argument("--models", type=Path, help="the folder with the gpt2 and resnet examples")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side has a turn")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    for variable in ("NN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(args.threads)
    prefixes = [prefix for prefix in args.prefixes if not prefix.startswith("model")]
    models = [name for name in MODELS if name.startswith(tuple(args.prefixes or [""]))]
    if len(prefixes) < len(args.prefixes) and not (models and args.models):
        parser.error(f"the models are {' and '.join(MODELS)}, and they need --models")

    print("| workload | nn | fastest peer | its time | ratio | |\n|---|--:|---|--:|--:|---|")
    ratios = compare_workloads(prefixes, args) if prefixes or not args.prefixes else {}
    if models and args.models:
        compare_models(models, args)
    print()
    for family in dict.fromkeys(FAMILIES.values()):
        if values := [
            r for name, r in ratios.items() if r and FAMILIES.get(name.split("/")[0]) == family
        ]:
            print(f"{family}: geometric mean {statistics.geometric_mean(values):.2f}")
    sys.exit(None in ratios.values())


if __name__ == "__main__":
    main()
