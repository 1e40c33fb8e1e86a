"""A peer's side of a comparison: timing a workload, and answering compare.py."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator

Work = Callable[[], object]
Variants = Iterator[tuple[str, Work]]

# The seconds before every turn, ours too. A library's threads spin for a while and would slow the
# next, and cores that have just been idle are slower than busy ones.
PAUSE = 0.15


def median_seconds(work: Work, seconds: float, wait: Work | None) -> float:
    """The method of `nn bench`: the median iteration, timed in runs that each end with a wait."""

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if wait:
            wait()
        return time.perf_counter() - start

    run(2)
    count, warm = 1, time.perf_counter() + seconds / 5
    while True:
        if run(count) < (2e-2 if wait else 1e-4):
            count *= 2
        elif time.perf_counter() >= warm:
            break
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(run(count) / count)
    return statistics.median(samples)


def serve(
    variants: Callable[[str], Variants],
    wait: Work | None = None,
    units: dict[str, int] | None = None,
) -> None:
    """Answers each line `NAME SECONDS` of standard input with the seconds of each variant, as JSON.

    One process serves all the turns, so that nothing is compiled twice. `units` says by how much a
    workload's time is divided, as a text's is by its tokens.
    """
    answers, sys.stdout = sys.stdout, sys.stderr
    prepared: dict[str, list[tuple[str, Work]]] = {}
    for line in sys.stdin:
        name, seconds = line.split()
        if name not in prepared:
            prepared = {name: list(variants(name))}
        times = {}
        for peer, work in prepared[name]:
            time.sleep(PAUSE)
            times[peer] = median_seconds(work, float(seconds), wait) / (units or {}).get(name, 1)
        print(json.dumps(times), file=answers, flush=True)
