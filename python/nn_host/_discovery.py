"""Finding and opening backends, with the plugins of this package and of others."""

import os

from ._native import Backend, Registry


def _registry() -> Registry:
    return Registry([os.path.join(os.path.dirname(__file__), "plugins")])


def names() -> list[str]:
    """The names of the installed backends, from their manifests. It loads none of them."""
    return _registry().names()


def available() -> list[str]:
    """The names of the backends that load and can open a device."""
    return _registry().available()


def open(request: str | os.PathLike[str] = "auto", **options: str | int | None) -> Backend:
    """Opens a backend: "cpu", "vulkan:1", "gpu", "auto" or the path of a manifest.

    The options are `threads`, `strict`, `memory_cap` and the plugin's own. None leaves one out.
    """
    given = {key: value for key, value in options.items() if value is not None}
    settings = [(key, str(int(v) if isinstance(v, bool) else v)) for key, v in given.items()]
    return _registry().open(os.fspath(request), settings)
