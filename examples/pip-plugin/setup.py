"""Builds the package nn_tiny, which holds a plugin's library and manifest and no Python."""

import os

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildPlugin(build_ext):
    def get_ext_filename(self, name: str) -> str:
        """The name that the manifest gives, with no Python version in it."""
        return os.path.join(*name.split(".")) + ".so"

    def run(self) -> None:
        super().run()
        self.copy_file("../c-plugin/tiny.toml", os.path.join(self.build_lib, "nn_tiny"))


plugin = Extension("nn_tiny.libnn_tiny", ["../c-plugin/tiny.c"], include_dirs=["../../include"])
setup(
    ext_modules=[plugin],
    cmdclass={"build_ext": BuildPlugin},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
