"""Lists the backends, with their devices or the reason why they cannot be used."""

import argparse

from . import __version__, discover


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m nn_host", description=__doc__)
    parser.add_argument("--version", action="version", version=f"nn_host {__version__}")
    parser.parse_args()
    working = set()
    for name, source, devices, rejection in discover():
        print(f"{name} ({source})")
        if rejection:
            print(f"  not usable: {rejection}")
        elif name in working:
            print("  shadowed by the one above")
        else:
            working.add(name)
            for index, device in enumerate(devices):
                print(f"  {name}:{index}  {device.name}, {device.kind}")


if __name__ == "__main__":
    main()
