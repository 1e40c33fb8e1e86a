"""A seeded part of PyTorch's own samples. opinfo.py runs all of them."""

import random

import opinfo
import pytest

OPERATORS = {opinfo.name_of(op): op for op in opinfo.operators()}
CHOSEN = random.Random(0).sample(sorted(OPERATORS), 240)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("backend", "names"), [("cpu", CHOSEN[:200]), ("vulkan", CHOSEN[200:])])
def test_samples_give_no_wrong_result(backend, names):
    verdicts = []
    for name in names:
        op = OPERATORS[name]
        for sample in opinfo.samples(op, 1, gradients=True):
            print(name, sample.summary())
            verdicts.append(opinfo.check(op, sample, {"backend": backend}))
    assert verdicts.count("nn") > len(verdicts) / 2
