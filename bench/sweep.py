"""Times seeded cases of every kind beside eager PyTorch, and lists the slowest.

It needs `torch` and `nn_host`. It fails if the two disagree on a case, if more than 2% of the cases
run at under 0.7 times PyTorch's speed, or if any runs at under 0.4. A verdict of success takes
1,000 cases.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import nn_host
from cases import KINDS, Case, Draw
from turns import Work

SLOW, SLOW_SHARE, SLOWEST, ENOUGH = 0.7, 0.02, 0.4, 1000
# Each side's threads spin for a while after their work, and would slow the other's. So a side times
# this many cases in a turn, and a pause of this many seconds follows.
GROUP, PAUSE = 10, 0.02
# How far results may differ, as a share of the largest. PyTorch sums some halves as halves.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


@dataclass
class Timing:
    number: int
    kind: str
    case: str
    seconds: float
    ratio: float
    agrees: bool


def agrees(case: Case) -> bool:
    """Compares the results that PyTorch gives with as many of ours."""
    ours, theirs = (r if isinstance(r, tuple | list) else [r] for r in (case.ours(), case.theirs()))
    for own, want in zip(ours[: len(theirs)], theirs, strict=True):
        got, want = case.summary(torch.from_dlpack(own)), case.summary(want)
        if got.numel() != want.numel():
            return False
        got = got.reshape(want.shape)
        if torch.equal(got, want):
            continue
        share = case.tolerance or TOLERANCES.get(want.dtype, 0)
        bound = share * max(1, want.nan_to_num(0, 0, 0).abs().max().item())
        if not (share and torch.allclose(got, want, rtol=0, atol=bound, equal_nan=True)):
            return False
    return True


def turn(works: list[Work], seconds: float) -> list[float]:
    """The median time of each, after one call that warms the caches."""
    time.sleep(PAUSE)
    medians = []
    for work in works:
        work()
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < seconds:
            work()
            marks.append(time.perf_counter())
        medians.append(statistics.median(b - a for a, b in itertools.pairwise(marks)))
    return medians


def timings(args: argparse.Namespace) -> Iterator[Timing]:
    options = dict(option.split("=", 1) for option in args.option)
    backend = nn_host.open("cpu", threads=args.threads, **options)
    torch.set_num_threads(args.threads)
    kinds = zip(range(args.cases), itertools.cycle(KINDS))
    wanted = [
        (number, kind)
        for number, kind in kinds
        if kind in (args.kind or KINDS) and number in (args.number or [number])
    ]
    for first in range(0, len(wanted), GROUP):
        group = wanted[first : first + GROUP]
        cases = [KINDS[kind](Draw(backend, f"{args.seed}/{number}")) for number, kind in group]
        verdicts = [agrees(case) for case in cases]
        sides = [case.ours for case in cases], [case.theirs for case in cases]
        rounds = [[turn(side, args.seconds) for side in sides] for _ in range(args.rounds)]
        for at, (number, kind) in enumerate(group):
            # A machine's speed drifts, so only neighbouring turns are compared.
            ratio = statistics.median(theirs[at] / ours[at] for ours, theirs in rounds)
            seconds = statistics.median(ours[at] for ours, _ in rounds)
            yield Timing(number, kind, cases[at].name, seconds, ratio, verdicts[at])


def report(results: list[Timing], worst: int) -> None:
    print(f"| kind | cases | geometric mean | under {SLOW} | least |\n|---|--:|--:|--:|--:|")
    kinds = {kind: [result for result in results if result.kind == kind] for kind in KINDS}
    for kind, own in [*kinds.items(), ("all", results)]:
        if ratios := [result.ratio for result in own]:
            mean, slow = statistics.geometric_mean(ratios), sum(r < SLOW for r in ratios)
            print(f"| {kind} | {len(own)} | {mean:.2f} | {slow} | {min(ratios):.2f} |")
    print()
    for own in kinds.values():
        slowest = [result for result in sorted(own, key=lambda r: r.ratio) if result.ratio < SLOW]
        for result in slowest[:worst]:
            print(
                f"{result.ratio:.2f} {1e6 * result.seconds:6.0f} µs #{result.number} {result.case}"
            )
    for result in results:
        if not result.agrees:
            print(f"DISAGREES #{result.number} {result.case}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=ENOUGH, help="how many are drawn")
    parser.add_argument("--kind", nargs="+", choices=KINDS, help="run only those of these kinds")
    parser.add_argument("--number", nargs="+", type=int, help="run only those with these numbers")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--option", action="append", default=[], help="ours, such as isa=avx2")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side has a turn")
    parser.add_argument("--seconds", type=float, default=0.002, help="for a case in a turn")
    parser.add_argument("--worst", type=int, default=5, help="how many to list of each kind")
    parser.add_argument("--json", type=Path, help="a file for every case's timing")
    args = parser.parse_args()
    results = list(timings(args))
    report(results, args.worst)
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results]))
    slow = sum(result.ratio < SLOW for result in results)
    is_fast = slow <= SLOW_SHARE * len(results) and all(r.ratio >= SLOWEST for r in results)
    is_right = all(result.agrees for result in results)
    sys.exit(0 if is_fast and is_right and len(results) >= ENOUGH else 1)


if __name__ == "__main__":
    main()
