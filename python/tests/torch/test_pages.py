import re

import pytest
import torch
from comparing import assert_near


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_samples_run(root, page):
    model, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    names = {"torch": torch, "model": model, "x": x}
    exec("".join(re.findall("```python\n(.*?)```", (root / page).read_text(), re.DOTALL)), names)  # noqa: S102
    assert names["model"] is not model
    assert_near(names["model"](x), model(x))
