"""The type stubs and the docstrings. With NN_BLESS=1 the table's methods are written anew."""

import ast
import inspect
import os
import re
import textwrap

import pytest

import nn_host


def stub(method):
    types = method.__annotations__
    parts = []
    for name, parameter in inspect.signature(method).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parts.append(name if name == "self" else f"{name}: {types[name]}{default}")
    return f"    def {method.__name__}({', '.join(parts)}) -> {types['return']}: ...\n"


@pytest.mark.parametrize("owner", [nn_host.Backend, nn_host.Tensor])
def test_the_stubs_have_the_methods_of_the_table(root, owner):
    path = root / "python/nn_host/_native.pyi"
    text = path.read_text()
    methods = [it for it in vars(owner).values() if type(it).__name__ == "Operation"]
    wanted = "".join(map(stub, methods))
    found = re.search(f"# table: {owner.__name__}\n(.*?) *# end of table", text, re.DOTALL)
    is_same = len({ast.dump(ast.parse(textwrap.dedent(it))) for it in (wanted, found[1])}) == 1
    if not is_same and os.environ.get("NN_BLESS") == "1":
        path.write_text(text[: found.start(1)] + wanted + text[found.end(1) :])
    else:
        assert is_same, "run this with NN_BLESS=1, and then ruff format"


def test_the_stubs_agree_with_the_module(python, tmp_path):
    # PyO3 adds this list.
    extras = tmp_path / "extras"
    extras.write_text("nn_host._native.__all__\n")
    python(["-m", "mypy.stubtest", "nn_host._native", "--allowlist", extras])


def test_everything_public_has_a_docstring():
    named = [getattr(nn_host, name) for name in nn_host.__all__ if name[0] != "_"]
    members = {**vars(nn_host.Backend), **vars(nn_host.Tensor)}
    named += [member for name, member in members.items() if name[0] != "_"]
    assert [it for it in named if not it.__doc__] == []
    assert "stride: " in nn_host.Tensor.conv2d.__doc__
