import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_dynamo():
    # Otherwise Dynamo would give up in silence, and eager would be compared with eager.
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    torch._dynamo.reset()
    torch.manual_seed(0)
