import doctest
import re
import runpy

import nn_host


def test_the_samples_of_the_page_run(root):
    samples = re.findall("```python\n(.*?)```", (root / "docs/python.md").read_text(), re.DOTALL)
    assert samples
    exec("".join(samples), {})  # noqa: S102


def test_the_sample_in_the_docstring_runs():
    failed, attempted = doctest.testmod(nn_host)
    assert attempted and not failed


def test_the_example_trains(root, backend):
    example = runpy.run_path(root / "examples/python/train.py")
    assert example["train"](backend) > 0.95
