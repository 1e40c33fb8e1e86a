import shutil

import pytest

import nn_host


def test_importing_and_computing_need_neither_numpy_nor_pytorch(python):
    code = """
        import sys, nn_host
        x = nn_host.open("cpu").asarray([1, 2])
        print(x[[1]] + 1, {"numpy", "torch"} & set(sys.modules))
    """
    assert python(code) == "[3] set()\n"


def test_the_package_finds_the_plugins_that_it_carries(python):
    code = "import nn_host; print(nn_host.open('reference').source)"
    assert "nn_host/plugins/reference.toml" in python(
        code, NN_PLUGIN_PATH=None, NN_PLUGIN_DEFAULTS=None
    )
    code = "import nn_host; print(nn_host.names())"
    assert python(code, NN_PLUGIN_PATH=None, NN_PLUGIN_DEFAULTS=0) == "['cpu']\n"


def test_a_missing_backend_is_one_clear_error():
    with pytest.raises(nn_host.NotFoundError, match=r"(?s)\"cpuu\".*cpu"):
        nn_host.open("cpuu")


def test_options_reach_the_backend(caplog):
    assert "portable" in nn_host.open("cpu", threads=1, isa="portable", strict=None).device.driver
    assert nn_host.open("cpu", strict=True).is_strict
    assert not caplog.records
    with pytest.raises(nn_host.InvalidError, match="strict"):
        nn_host.open("cpu", strict="perhaps")
    nn_host.open("cpu", treads=2)
    assert caplog.record_tuples == [("nn_host", 30, 'backend "cpu" has no option "treads"')]


def test_each_open_is_a_backend_of_its_own(cpu):
    other = nn_host.open("cpu")
    x = cpu.ones(2)
    assert {x.backend, cpu} == {cpu} and other != cpu
    for mix in (lambda: x + other.ones(2), lambda: other.cat([x]), lambda: other.call("neg", x)):
        with pytest.raises(nn_host.InvalidError, match="to_backend"):
            mix()
    assert other.asarray(x).backend == x.to_backend(other).backend == other


def test_a_rejected_plugin_is_listed_with_the_reason(tmp_path, monkeypatch, python):
    (tmp_path / "old.toml").write_text('name = "old"\nabi = "0.1"\nlibrary = "old.so"\n')
    monkeypatch.setenv("NN_PLUGIN_PATH", str(tmp_path))
    monkeypatch.setenv("NN_PLUGIN_DEFAULTS", "0")
    old, cpu = nn_host.discover()
    assert (old.name, old.devices) == ("old", []) and "ABI 0.1" in old.rejection
    assert (cpu.rejection, cpu.devices[0].kind) == (None, "cpu")
    assert nn_host.names() == nn_host.available() == ["cpu"]
    with pytest.raises(nn_host.RejectedError, match="ABI 0.1"):
        nn_host.open("old")
    listing = python(["-m", "nn_host"])
    assert f"not usable: {old.rejection}" in listing and "cpu:0" in listing


def test_the_c_plugin_arrives_by_pip_and_trains(root, tmp_path, python):
    for folder in ("include", "examples/c-plugin", "examples/pip-plugin"):
        shutil.copytree(root / folder, tmp_path / folder)
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--target", site]
    quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": 1}
    python(["-m", "pip", *install, tmp_path / "examples/pip-plugin"], **quiet)
    code = f"""
        import logging, runpy, nn_host
        logging.getLogger("nn_host").setLevel("ERROR")
        tiny = nn_host.open("tiny")
        accuracy = runpy.run_path({str(root / "examples/python/train.py")!r})["train"](tiny)
        print(accuracy > 0.95, tiny.counters().operations["matmul"].kernels >= 500)
    """
    assert python(code, path=[site], NN_PLUGIN_DEFAULTS=None) == "True True\n"


def test_an_entry_point_can_name_a_path_and_a_broken_one_hides_nothing(
    mock, tmp_path, monkeypatch, caplog
):
    info = tmp_path / "places-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: places\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[nn_host.plugins]\nbad = nowhere\ngood = places:folder\n"
    )
    (tmp_path / "places.py").write_text(f"def folder(): return {str(mock.parent)!r}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("NN_PLUGIN_DEFAULTS", raising=False)
    assert nn_host.open("mock").name == "mock"
    assert "there is no package 'nowhere'" in caplog.text
    assert "nowhere" in nn_host.discover()[-1].rejection
