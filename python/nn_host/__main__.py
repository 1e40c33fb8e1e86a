"""Lists the backends, with their devices or the reason why they cannot be used."""

import argparse

from . import __version__, discover


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m nn_host", description=__doc__)
    parser.add_argument("--version", action="version", version=f"nn_host {__version__}")
    parser.parse_args()
    working = set()
    for plugin in discover():
        name = plugin.name
        print(f"{name} ({plugin.source})")
        if plugin.rejection:
            print(f"  not usable: {plugin.rejection}")
        elif name in working:
            print("  shadowed by the one above")
        else:
            working.add(name)
            for index, device in enumerate(plugin.devices):
                print(f"  {name}:{index}  {device.name}, {device.kind}")


if __name__ == "__main__":
    main()
