import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn_host

ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BITS = ["and", "or", "xor"]
CASES = [(name, "f") for name in [*ARITHMETIC, *COMPARISONS, "truediv"]]
CASES += [(name, "i") for name in ARITHMETIC + COMPARISONS + BITS] + [(it, "?") for it in BITS]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_each_form_of_an_operator_agrees_with_numpy(backend, name, dtype):
    a = np.array([[-7.5, -4, 0, 4, 7.5]] * 2).astype(dtype)
    b = np.array([[-2], [4]]).astype(dtype)
    x, y = backend.from_dlpack(a, copy=True), backend.asarray(b)
    apply = getattr(operator, f"__{name}__")
    number = b[1].item()
    pairs = [(apply(x, y), apply(a, b)), (apply(x, number), apply(a, number))]
    pairs += [(apply(left, y), apply(left, b)) for left in (a[0, 0].item(), a[0, 0])]
    if name not in COMPARISONS:
        assert getattr(operator, f"__i{name}__")(x, y) is x
        pairs.append((x, apply(a, b)))
    for found, wanted in pairs:
        assert isinstance(found, nn_host.Tensor)
        assert_array_equal(np.asarray(found), wanted, strict=True)
        assert backend.name != "cpu" or np.asarray(found).tobytes() == wanted.tobytes()


def test_floor_division_is_exact(cpu):
    assert (cpu.asarray([1.0], "f64") // 0.1).item() == 1.0 // 0.1 == 9
    assert (cpu.asarray([-(2**62) - 1]) // 1).item() == -(2**62) - 1
    assert (cpu.asarray([1.0, -1.0]) // 0).tolist() == [np.inf, -np.inf]
    assert (7 % cpu.asarray([4.0], "f16")).dtype == "f16"


def test_powers_and_unary_operators(cpu):
    x = cpu.asarray([-2, 3])
    found = [it.tolist() for it in (x**2, 2 ** abs(x), -x, +x, ~x, ~(x > 0))]
    assert found == [[4, 9], [4, 8], [2, -3], [-2, 3], [1, -4], [True, False]]
    x **= 3
    assert x.tolist() == [-8, 27]


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 2)])
def test_products_take_vectors(cpu, left, right):
    a, b = cpu.uniform(left, seed=1), cpu.uniform(right, seed=2)
    assert_allclose(np.asarray(a @ b), np.asarray(a) @ np.asarray(b), 1e-6, strict=True)


def test_a_product_in_place_writes_through(cpu):
    x = cpu.ones((2, 2))
    row = x[0]
    x @= x
    assert row.tolist() == [2, 2]
    with pytest.raises(nn_host.ShapeError, match="another shape"):
        x @= cpu.ones((2, 1))


def test_what_numpy_would_read_otherwise_is_refused(cpu):
    x = cpu.ones((2, 2, 2))
    for mistake in (lambda: x.sum(()), lambda: x.prod([]), lambda: cpu.call("max", x, axes=[])):
        with pytest.raises(nn_host.InvalidError, match="axes is empty"):
            mistake()
    with pytest.raises(nn_host.ShapeError, match="for matrices"):
        _ = x.T


def test_numbers_keep_their_digits(cpu):
    assert cpu.asarray(np.float64(2**24 + 1)).item() == 2**24 + 1
    with pytest.raises(nn_host.DTypeError):
        cpu.asarray([2**64 + 1, 2**24 + 1])
    with pytest.raises(MemoryError):
        cpu.asarray([[[[0.0] * 10**5] * 10**5] * 10**5] * 10**5)


def test_nothing_is_promoted_or_left_to_numpy(cpu):
    x, n = cpu.ones(2), cpu.ones(2, "i64")
    for mistake in (lambda: x + n, lambda: x % n, lambda: n / 2, lambda: n * 0.5, lambda: x & x):
        with pytest.raises(nn_host.DTypeError):
            mistake()
    for mistake in (lambda: x + np.ones(2), lambda: np.ones(2) + x, lambda: x == [1, 1]):
        with pytest.raises(TypeError, match="asarray"):
            mistake()
    with pytest.raises(TypeError):
        pow(n, 2, 3)
    assert operator.eq(x, None) is False and {x: 1}[x] == 1
