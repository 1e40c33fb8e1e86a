"""Compares the chat example with llama.cpp on GGUF files: speed, peak memory and perplexity.

Build llama.cpp for this processor, with its targets llama-bench and llama-perplexity, and `chat` with
`cargo build --release -p nn-models --features pretrained`. The exit status is 1 if a perplexity
differs by more than 1%.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from ours import HERE, row, timings
from turns import PAUSE

CHAT = HERE.parent / "target/release/chat"
RUNS = "3"


def output(*command: str | Path) -> str:
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def their_rate(folder: Path, model: Path, threads: str, *work: str) -> float:
    """The tokens a second of the faster of its two kinds of attention."""
    time.sleep(PAUSE)
    command = [str(folder / "llama-bench"), "-m", str(model), "-t", threads, "-r", RUNS]
    command += [*work, "-fa", "0,1", "-o", "json"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(max(statistics.median(each["samples_ts"]) for each in json.loads(text)))


def peak_megabytes(command: list[str]) -> float:
    """Its largest resident size, which includes the pages of the mapped file."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
    if status != 0:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder of its programs")
    parser.add_argument("text", type=Path, help="some thousands of tokens, for the perplexity")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", default=str(os.cpu_count()))
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    os.environ["NN_THREADS"] = args.threads
    row("File", "Prompt, tokens/s", "Token, tokens/s", "Perplexity", "Peak over the file, MB")
    row("---", *["--:"] * 4)
    is_close = True
    for model in args.models:
        chat = [str(CHAT), "--backend", "cpu", "--model", str(model)]
        turns = []
        for _ in range(args.turns):
            ours = timings([*chat, "--bench", RUNS])
            prompt = their_rate(args.llama_cpp, model, args.threads, "-p", "128", "-n", "0")
            token = their_rate(
                args.llama_cpp, model, args.threads, "-p", "0", "-n", "32", "-d", "128"
            )
            turns.append(
                [128 / ours["prompt"]["seconds"], prompt, 1 / ours["token"]["seconds"], token]
            )
        rates = [statistics.median(column) for column in zip(*turns, strict=True)]
        speeds = [f"{a:.0f} / {b:.0f} = {a / b:.2f}" for a, b in (rates[:2], rates[2:])]

        perplexity = json.loads(output(*chat, "--perplexity", args.text))["perplexity"]
        command = [args.llama_cpp / "llama-perplexity", "-m", model, "-f", args.text, "-c", "512"]
        theirs = float(re.findall(r"PPL = ([\d.]+)", output(*command, "-t", args.threads))[-1])
        is_close &= abs(perplexity / theirs - 1) <= 0.01
        peak = peak_megabytes([*chat, "--tokens", "128", "Tell me a long story."])
        extra = peak - model.stat().st_size / 1e6
        row(model.stem, *speeds, f"{perplexity:.2f} / {theirs:.2f}", f"{extra:.0f}")
    return 0 if is_close else 1


if __name__ == "__main__":
    sys.exit(main())
