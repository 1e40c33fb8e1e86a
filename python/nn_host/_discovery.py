"""Finding and opening backends, with the plugins of this package and of others."""

import logging
import os
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from ._native import Backend, Registry
from ._records import Plugin

_Path = str | os.PathLike[str]


def _folders(entry: EntryPoint) -> list[_Path]:
    """The folder of an entry's package, or the path that its `module:name` holds or returns."""
    if entry.attr:
        named = entry.load()
        return [os.fspath(named() if callable(named) else named)]
    spec = find_spec(entry.module)
    if spec is None or spec.submodule_search_locations is None:
        raise ImportError(f"there is no package {entry.module!r}")
    return list(spec.submodule_search_locations)


def _search() -> tuple[Registry, list[Plugin]]:
    """What is installed, and a rejection for each entry point that leads to no folder."""
    folders: list[_Path] = [os.path.join(os.path.dirname(__file__), "plugins")]
    broken = []
    for entry in sorted(entry_points(group="nn_host.plugins"), key=lambda entry: entry.name):
        try:
            folders += _folders(entry)
        except Exception as error:  # noqa: BLE001 - one package must not hide the other backends.
            why = f"its entry point fails with {error!r}. Reinstall or remove its package."
            broken.append(Plugin(entry.name, entry.value, [], why))
    return Registry(folders), broken


def _registry() -> Registry:
    registry, broken = _search()
    for plugin in broken:
        logging.getLogger("nn_host").warning("plugin %r: %s", plugin.name, plugin.rejection)
    return registry


def names() -> list[str]:
    """The names of the installed backends, from their manifests. It loads none of them."""
    return _registry().names()


def available() -> list[str]:
    """The names of the backends that load and can open a device."""
    return _registry().available()


def discover() -> list[Plugin]:
    """Loads every plugin that is found. Of those with one name, the first that works is used."""
    registry, broken = _search()
    return registry.discover() + broken


def open(request: _Path = "auto", **options: _Path | int | None) -> Backend:
    """Opens a backend: "cpu", "vulkan:1", "gpu", "auto" or the path of a manifest.

    The options are `threads`, `strict`, `memory_cap` and the plugin's own. None leaves one out.
    """
    given = {key: value for key, value in options.items() if value is not None}
    settings = [(key, str(int(v) if isinstance(v, bool) else v)) for key, v in given.items()]
    return _registry().open(os.fspath(request), settings)
