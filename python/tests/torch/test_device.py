"""A process can register the device once, and keeps it. So its tests run in processes of their own."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_on(backend, monkeypatch):
    monkeypatch.setenv("NN_BACKEND", backend)
    tests = Path(__file__).with_name("on_device.py")
    subprocess.run([sys.executable, "-m", "pytest", "--quiet", tests], check=True)


def test_a_pytorch_that_cannot_take_it_says_so(python):
    printed = python("""
        import torch, nn_host.torch
        for spoil in ("del torch._C._acc", "torch.utils.rename_privateuse1_backend('other')"):
            kept = torch._C._acc
            exec(spoil)
            try:
                nn_host.torch.register_device()
            except nn_host.UnsupportedError as error:
                print(error)
            torch._C._acc = kept
    """)
    assert "relies on private calls" in printed
    assert "'other' has it" in printed
