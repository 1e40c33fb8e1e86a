import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import nn_host

ROOT = Path(__file__).parents[2]


def missing(what):
    """With CI=true a skip is a failure."""
    stop = pytest.fail if os.environ.get("CI", "").lower() in ("1", "true") else pytest.skip
    stop(f"this needs {what}")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def cpu():
    return nn_host.open("cpu")


@pytest.fixture(scope="session")
def gpu():
    if sys.platform != "linux":
        pytest.skip("only Linux has a software GPU")
    try:
        return nn_host.open("vulkan")
    except nn_host.UnavailableError:
        missing("a Vulkan driver")


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def python():
    """Runs code, or a list of arguments, in a new interpreter that must succeed without a word on
    standard error. It gives what was printed."""

    def run(code, path=(), **variables):
        arguments = code if isinstance(code, list) else ["-c", textwrap.dedent(code)]
        folders = [*path, Path(nn_host.__file__).parents[1]]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **variables}
        env = {name: str(value) for name, value in env.items() if value is not None}
        command = [sys.executable, "-W", "ignore::DeprecationWarning", *map(str, arguments)]
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=120, check=False
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def c_plugin(tmp_path_factory):
    """Compiles a plugin of one C file, and gives its manifest."""

    def build(name, source):
        folder = tmp_path_factory.mktemp(name)
        flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{ROOT}/include"]
        subprocess.run(["cc", *flags, source, "-lm", "-o", folder / "plugin.so"], check=True)
        manifest = folder / f"{name}.toml"
        manifest.write_text(f'name = "{name}"\nabi = "1.2"\nlibrary = "plugin.so"\n')
        return manifest

    return build


@pytest.fixture(scope="session")
def mock(c_plugin):
    return c_plugin("mock", Path(__file__).with_name("mock.c"))
