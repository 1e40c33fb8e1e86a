"""Runs `nn train` on a folder of gzipped IDX files, and the same training in PyTorch, in turn."""

import argparse
import gzip
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def read(path: Path, header: int) -> Tensor:
    return torch.from_numpy(
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header:].copy()
    )


def theirs(folder: Path) -> tuple[float, float]:
    """The seconds of five epochs, and the test accuracy."""
    sets = ("train", "t10k")
    x, test_x = (read(folder / f"{s}-images-idx3-ubyte.gz", 16).view(-1, 784).float() for s in sets)
    y, test_y = (read(folder / f"{s}-labels-idx1-ubyte.gz", 8).long() for s in sets)
    deviation, mean = torch.std_mean(x)
    x, test_x = (x - mean) / deviation, (test_x - mean) / deviation
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.01, fused=True)
    start = time.perf_counter()
    for _ in range(5):
        for batch in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.index_select(0, batch)), y[batch])
            torch.autograd.backward(loss)
            optimizer.step()
    seconds = time.perf_counter() - start
    return seconds, float((model(test_x).argmax(1) == test_y).float().mean())


def ours(program: str, folder: Path) -> tuple[float, float]:
    command = [program, "train", "--backend", "cpu", "--json", "--data", str(folder)]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return result["train_seconds"], result["test_accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nn", default=str(Path(__file__).parent / "../target/dist/bin/nn"))
    args = parser.parse_args()
    rounds = [(ours(args.nn, args.folder), theirs(args.folder)) for _ in range(3)]
    for name, runs in zip(("nn", "torch"), zip(*rounds, strict=True), strict=True):
        seconds, accuracy = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {seconds:.2f} s, {accuracy:.1%}")


if __name__ == "__main__":
    main()
