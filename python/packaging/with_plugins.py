"""What pip builds with: maturin, once the plugins are in the package."""

import os
import shutil
import subprocess
import sys
from typing import Any

import maturin
from maturin import (  # noqa: F401 - pip looks for these hooks here.
    build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

if shutil.which("cargo") is None:
    sys.exit("Building nn-host needs Rust. Install it from https://rustup.rs.")

# maturin warns of a build backend that is not itself.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def _add_plugins() -> None:
    subprocess.run(["cargo", "xtask", "wheel", "--only-plugins"], check=True)


def build_wheel(*args: Any, **keywords: Any) -> str:
    _add_plugins()
    return str(maturin.build_wheel(*args, **keywords))


def build_editable(*args: Any, **keywords: Any) -> str:
    _add_plugins()
    return str(maturin.build_editable(*args, **keywords))
