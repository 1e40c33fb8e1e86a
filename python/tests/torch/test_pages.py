import re

import pytest
import torch
from comparing import assert_near


def samples(page):
    return re.findall("```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_compilers_sample_runs(root, page):
    model, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    names = {"torch": torch, "model": model, "x": x}
    exec(samples(root / page)[0], names)  # noqa: S102
    assert names["model"] is not model
    assert_near(names["model"](x), model(x))


def test_the_devices_sample_runs(root, python):
    _, sample = samples(root / "docs/pytorch.md")
    code = f"import torch\nx = torch.ones(4, 3)\n{sample}print(model.bias.grad)"
    assert python(code, NN_BACKEND="cpu") == "tensor([4., 4.], device='nnx:0')\n"
