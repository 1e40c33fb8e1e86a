"""The Python side of the promise in docs/abi.md."""

import dataclasses
import inspect
import json

import pytest

import nn_host


def parameters(thing):
    """Those of a function, each as its kind, its name and its default. Other things have none."""
    if inspect.isclass(thing) or not callable(thing):
        return []
    found = inspect.signature(thing).parameters.values()
    return [f"{it.kind.name} {it.replace(annotation=it.empty)}" for it in found]


def public():
    found = {}
    for name in [*nn_host.__all__, "open"]:
        thing = getattr(nn_host, name)
        found[name] = parameters(thing)
        if dataclasses.is_dataclass(thing):
            found |= {f"{name}.{field.name}": [] for field in dataclasses.fields(thing)}
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            found |= {f"{name} < {base.__name__}": [] for base in thing.__mro__[1:-3]}
        elif inspect.isclass(thing):
            for member in vars(thing):
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = parameters(getattr(thing, member))
                elif member.endswith("__") and callable(getattr(thing, member)):
                    found[f"{name}.{member}"] = []
    return found


def takes_old_calls(now, then):
    by_place = [each for each in then if each.startswith("POSITIONAL")]
    added = [each for each in now if each not in then]
    are_optional = all("=" in each or "*" in each for each in added)
    return now[: len(by_place)] == by_place and set(then) <= set(now) and are_optional


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (["POSITIONAL x", "POSITIONAL y=1", "KEYWORD k=0"], True),
        (["POSITIONAL y=1", "POSITIONAL x", "KEYWORD k=0"], False),
        (["POSITIONAL x", "KEYWORD k=1"], False),
        (["POSITIONAL x", "KEYWORD k=0", "KEYWORD needed"], False),
    ],
)
def test_what_counts_as_a_break(now, fits):
    assert takes_old_calls(now, ["POSITIONAL x", "KEYWORD k=0"]) == fits


def test_each_released_name_takes_the_calls_that_it_took(root):
    now = public()
    lines = [
        line
        for it in root.glob("tests/frozen/*/python.jsonl")
        for line in it.read_text().splitlines()
    ]
    released = list(map(json.loads, lines))
    assert len(released) > 200
    assert [
        name for name, *then in released if not takes_old_calls(now.get(name, ["lost"]), then)
    ] == []
