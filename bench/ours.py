"""Our side of a comparison: running the programs of a release tree."""

import json
import subprocess
import time
from pathlib import Path

from turns import PAUSE

HERE = Path(__file__).resolve().parent
NN = str(HERE.parent / "target/dist/bin/nn")


def timings(command: list[str], env: dict[str, str] | None = None) -> dict[str, dict[str, float]]:
    """The lines that `nn bench --json` or a model example prints, by name."""
    time.sleep(PAUSE)
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout
    return {row["name"]: row for row in map(json.loads, lines.splitlines())}


def bench(nn: str, backend: str, seconds: float, *args: str) -> list[str]:
    return [nn, "bench", *args, "--backend", backend, "--json", "--seconds", str(seconds)]


def duration(seconds: float) -> str:
    for unit, size in [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
