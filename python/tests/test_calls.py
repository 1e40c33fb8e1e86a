import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn_host
from nn_host import NEW, Accumulate


def test_every_operation_is_a_method(cpu):
    names = cpu.operations()
    assert len(names) >= 109
    assert [it for it in names if not hasattr(nn_host.Tensor, it) and not hasattr(cpu, it)] == []


def test_methods_take_inputs_and_then_parameters(backend):
    x = backend.arange(0, 16).view((1, 1, 4, 4))
    w = backend.full((1, 1, 2, 2), 1)
    assert x.conv2d(w, b=backend.ones(1), stride=2)[0, 0].tolist() == [[11, 19], [43, 51]]
    assert x.max_pool2d((4, 2), 2).tolist() == [[[[13, 15]]]]
    assert x.sum().item() == x.sum(None).item() == 120
    assert x.sum([1, np.int64(2)], True).shape == (1, 1, 1, 4)
    assert x[0, 0, 0].clamp(1, max=2).tolist() == [1, 1, 2, 2]
    assert (x[0, 0, 0] > 1).where(x[0, 0, 0], -1).tolist() == [-1, -1, 2, 3]
    assert str(inspect.signature(x.sum)) == "(axes=None, keepdim=False, *, out=None)"


def test_methods_give_the_results_that_rust_gives(cpu):
    x = cpu.ones((2, 3))
    assert x.linear(x).shape == (2, 2)
    assert len(x.batch_norm(None, None, cpu.zeros(3), cpu.ones(3), training=True)) == 3
    dx, dw, db = cpu.ones((2, 4)).linear_backward(x)
    assert (dx, dw.shape, db.shape) == (None, (4, 3), (4,))
    assert x.index_add(cpu.asarray([0, 0]), x.copy(), 0) is x
    assert x[:, 0].tolist() == [3, 1]


def test_wrong_arguments_show_the_signature(cpu):
    x = cpu.ones(2)
    for mistake in (lambda: x.sum(dim=0), lambda: x.sum(0, axes=0), lambda: x.sum(0, True, x)):
        with pytest.raises(TypeError, match=r"sum\(axes=None, keepdim=False, \*, out=None\)"):
            mistake()
    with pytest.raises(nn_host.InvalidError, match="axis is missing"):
        x.softmax()
    with pytest.raises(TypeError, match="for axes"):
        x.sum([0.5])
    with pytest.raises(TypeError, match="asarray"):
        x.add(np.ones(1))
    with pytest.raises(TypeError, match="in out"):
        x.neg(out=np.ones(2))
    for name in ("nonesuch", "pointwise"):
        with pytest.raises(nn_host.InvalidError, match=name):
            cpu.call(name, x)


def test_out_overwrites_accumulates_and_skips(backend):
    x, y = backend.asarray([[1.0, -2.0]]), backend.ones((1, 2))
    assert backend.call("mul", 2, x, out=Accumulate(y, 10)) is y
    assert y.tolist() == [[12, 6]]
    assert x.neg(out=y) is y and y.tolist() == [[-1, 2]]
    assert backend.call("linear", x, y, None, activation=None)[1] is None
    after, before = backend.call("linear", x, y, activation="relu", out=(NEW, NEW))
    assert (after.item(), before.item()) == (0, -5)
    assert backend.call("layer_norm", x, out=[y, None, NEW])[:2] == (y, None)


def test_programs(backend):
    x = backend.asarray([[1.0, 2.0], [3.0, 4.0]])
    code = "y0 = x0 * w0; y1 = index + w1;"
    y, n = backend.pointwise(code, x, weights=[0.5, (7, "i32")], dtypes=[None, "i32"])
    assert (y.tolist(), n.tolist(), n.dtype) == ([[0.5, 1], [1.5, 2]], [[7, 8], [9, 10]], "i32")
    assert backend.pointwise("y0 = index;", out=y) is y and y[1].tolist() == [2, 3]
    fold = ("y0 = x0 * x0;", "reduce_y0 = 0;", "reduce_y0 += y0;")
    assert backend.pointwise_reduce(*fold, x, axes=1, alphas=2).tolist() == [[10], [50]]
    with pytest.raises(nn_host.ProgramError, match="no `x3`"):
        backend.pointwise("y0 = x3;", x)
    with pytest.raises(nn_host.DTypeError, match="in out"):
        backend.pointwise("y0 = x0;", x, dtypes="i32", out=y)


def windows(array, size, step):
    return np.lib.stride_tricks.sliding_window_view(array, size, -1)[..., ::step, :]


DERIVED = [
    (lambda x: x.prod(1, True), lambda a: a.prod(1, keepdims=True)),
    (lambda x: (x > 1).any((0, 1)), lambda a: (a > 1).any((0, 1))),
    (lambda x: (x > -1).all(0), lambda a: (a > -1).all(0)),
    (lambda x: x.logsumexp(), lambda a: np.log(np.exp(a).sum())),
    (lambda x: x.norm(3, -1, True), lambda a: np.linalg.norm(a, 3, -1, True)),
    (lambda x: x.argsort(1, True), lambda a: (-a).argsort(1)),
    (lambda x: x.full_like(2) + x.ones_like() + x.zeros_like(), lambda a: a * 0 + 3),
    (lambda x: x.backend.cat(x.split(3, 2)[::-1], 2), lambda a: np.roll(a, 1, 2)),
    (lambda x: x.backend.stack(x.unbind(1), 2), lambda a: a.swapaxes(1, 2)),
    (lambda x: x.chunk(2, 1)[1] + x.split_with_sizes([1, 2], 1)[0], lambda a: a[:, 2:] + a[:, :1]),
    (lambda x: x.repeat((2, 1, 2)), lambda a: np.tile(a, (2, 1, 2))),
    (lambda x: x.roll(1).roll(1, 2), lambda a: np.roll(np.roll(a, 1), 1, 2)),
    (lambda x: x.tril(1).triu(), lambda a: np.triu(np.tril(a, 1))),
    (lambda x: x.argmax(2).one_hot(4), lambda a: np.eye(4)[a.argmax(2)]),
    (lambda x: (x > 0).nonzero(), lambda a: np.argwhere(a > 0)),
    (lambda x: x.masked_select(x > 0), lambda a: a[a > 0]),
    (lambda x: x.leaky_relu(0.5).softplus(), lambda a: np.logaddexp(0, np.maximum(a, a / 2))),
    (lambda x: x.max_pool1d(2, 1), lambda a: windows(a, 2, 1).max(-1)),
    (lambda x: x.avg_pool1d(4, 4, 2, False, False), lambda a: windows(a, 2, 2).mean(-1)),
    (lambda x: x.adaptive_avg_pool1d(2), lambda a: windows(a, 2, 2).mean(-1)),
    (
        lambda x: x.conv1d(x[:, :, :2], stride=2),
        lambda a: np.einsum("nclk,ock->nol", windows(a, 2, 2), a[:, :, :2]),
    ),
    (
        lambda x: x[None, None].conv3d(x.backend.ones([1] * 5), stride=(1, 2, 3))[0, 0],
        lambda a: a[:, ::2, ::3],
    ),
    (lambda x: x.as_strided((2, 2), (1, 5), 3), lambda a: a.ravel()[[[3, 8], [4, 9]],]),
    (lambda x: x.slice(2, None, -1, 2).swap_axes(0, 2), lambda a: a[:, :, :-1:2].T),
]


@pytest.mark.parametrize(("ours", "numpys"), DERIVED)
def test_derived_methods_agree_with_numpy(cpu, ours, numpys):
    x = cpu.normal((2, 3, 4), seed=5)
    found, wanted = np.asarray(ours(x)), numpys(np.asarray(x))
    assert found.shape == wanted.shape
    assert_allclose(found, wanted, 1e-5, 1e-6)


def test_random_tensors_follow_their_laws(cpu):
    count = 10_000
    normal = cpu.normal(count, 3, 2, seed=1, dtype="f64")
    assert_allclose([float(normal.mean()), float(normal.var())], [3, 4], 0.05)
    assert_allclose(float(cpu.uniform(count, 2, 4, seed=1).mean()), 3, 0.05)
    assert_allclose(float(cpu.bernoulli(count, 0.8, seed=1).mean()), 0.8, 0.05)
    assert set(cpu.randint(count, -1, 2, seed=1).tolist()) == {-1, 0, 1}
    assert set(cpu.asarray([1.0, 0.0, 1.0]).multinomial(50, True, seed=1).tolist()) == {0, 2}


def test_a_plugins_own_operation(root, c_plugin, cpu):
    acme = nn_host.open(c_plugin("acme", root / "examples/c-custom-plugin/acme.c"))
    a, b = acme.asarray([[0.0, 0.0]]), acme.asarray([[3.0, 4.0]])
    assert acme.operations()[-1] == "acme.distances"
    assert [acme.call("acme.distances", a, b, p=p).item() for p in (None, 1)] == [5, 7]
    assert acme.counters().operations["acme.distances"].kernels == 2
    with pytest.raises(nn_host.InvalidError, match="p must be from 1 to 6"):
        acme.call("acme.distances", a, b, p=9)
    with pytest.raises(nn_host.UnsupportedError, match="no own operation"):
        cpu.call("acme.distances")


def test_a_kernels_error_is_an_exception_and_the_backend_goes_on(mock, caplog):
    backend = nn_host.open(mock)
    x = backend.asarray([4.0])
    with pytest.raises(nn_host.PluginError, match="the fuse has blown"):
        x.relu()
    assert x.sqrt().item() == 2
    assert "falls back" in caplog.text and backend.counters().fallbacks == 1
    with pytest.raises(nn_host.UnsupportedError):
        nn_host.open(mock, strict=True).asarray([4.0]).sqrt()


def test_an_index_out_of_range_is_raised_by_the_next_read_at_the_latest(backend):
    with pytest.raises(IndexError, match="5"):
        backend.ones(2).gather(backend.asarray([5]), 0).tolist()
    assert backend.ones(2).sum().item() == 2


def test_a_backend_survives_running_out_of_memory():
    backend = nn_host.open("cpu", memory_cap=1 << 20)
    with pytest.raises(nn_host.OutOfMemoryError):
        backend.zeros(1 << 20)
    x = backend.zeros(1000)
    assert backend.memory().in_use >= 4 * x.size


def test_each_kind_of_error_has_its_exception(root):
    source = (root / "nn-host/src/error.rs").read_text().split("pub enum ErrorKind {")[1]
    lines = source.split("}")[0].splitlines()
    kinds = {f"{line.strip(' ,')}Error" for line in lines if line and "///" not in line}
    assert kinds == {it.__name__ for it in nn_host.Error.__subclasses__()} & set(nn_host.__all__)
