"""Data in and out: lists, NumPy, DLPack and text."""

import copy
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn_host

DTYPES = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)}
DTYPES = {name: code for name, code in DTYPES.items() if name != "f8"} | {"bool": "?"}
VIEWS = [
    lambda a: a,
    lambda a: a.transpose(2, 0, 1),
    lambda a: a[:, 1:, ::2].T,
    lambda a: a[::-1, :, ::-2],
    lambda a: np.broadcast_to(a[:, :1], (5, 2, 3, 4)),
    lambda a: a[:, :0],
    lambda a: a[1, 1, 1, ...],
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout_comes_back_from_numpy(backend, dtype):
    for view in VIEWS:
        array = view((np.arange(24) % 7).astype(DTYPES[dtype]).reshape(2, 3, 4))
        x = backend.asarray(array)
        assert (x.dtype, x.shape, x.ndim, x.size) == (dtype, array.shape, array.ndim, array.size)
        assert repr(x.tolist()) == repr(array.tolist())
        assert_array_equal(np.asarray(x), array, strict=True)


def test_bf16_crosses_dlpack_and_is_float32_to_numpy(backend):
    x = backend.asarray([1.5, 3.14159], "bf16")
    assert backend.from_dlpack(x.__dlpack__()).dtype == "bf16"
    assert_array_equal(np.asarray(x), np.float32([1.5, 3.140625]), strict=True)
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(x, copy=False)


def test_the_order_of_the_strides_is_kept_both_ways(backend):
    image = np.ones((2, 4, 5, 3), "f").transpose(0, 3, 1, 2)
    x = backend.from_dlpack(image)
    assert x.strides == (60, 1, 15, 3)
    assert np.from_dlpack(x).strides == image.strides


def test_host_memory_is_shared_unless_a_copy_is_asked_for(cpu):
    array = np.zeros(3, "f")
    x = cpu.asarray(array)
    copies = [cpu.from_dlpack(array, copy=True), np.array(x), np.from_dlpack(x, copy=True)]
    copies += [copy.copy(x), copy.deepcopy(x)]
    x += 1
    np.asarray(x)[0] = 5
    assert array.tolist() == x.tolist() == [5, 1, 1]
    assert all(it.tolist() == [0, 0, 0] for it in copies)
    assert cpu.asarray(x) is x
    with pytest.raises(nn_host.UnsupportedError, match="negative"):
        cpu.from_dlpack(array[::-1], copy=False)


def test_a_gpu_copies_and_says_so(gpu):
    array = np.zeros(3, "f")
    x = gpu.asarray(array)
    array[0] = np.asarray(x)[1] = 1
    assert x.tolist() == [0, 0, 0]
    with pytest.raises(BufferError, match="host memory"):
        x.__dlpack__(copy=False)
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(x, copy=False)


def test_misaligned_data_is_copied(backend):
    array = np.frombuffer(b"\0" + np.float32([1, 2]).tobytes(), "f", offset=1)
    assert backend.asarray(array).tolist() == [1, 2]


def test_read_only_memory_stays_so(cpu):
    array = np.ones(4, "f")
    array.flags.writeable = False
    x = cpu.asarray(array)
    with pytest.raises(nn_host.InvalidError, match="read-only"):
        x += 1
    assert not np.asarray(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.reshape((2, 2)).__dlpack__()
    assert cpu.from_dlpack(cpu.ones(4).reshape((2, 2)).__dlpack__()).shape == (2, 2)


def test_memory_lives_as_long_as_its_last_user_and_no_longer(backend):
    array = np.ones(1000, "f")
    alive = weakref.ref(array)
    view = backend.asarray(array)[1:]
    del array
    assert (alive() is not None) == backend.uses_host_memory
    del view
    assert alive() is None

    before = backend.memory().in_use
    for version in (None, (1, 0)):
        backend.ones(1000).__dlpack__(max_version=version)
    exported = np.asarray(backend.ones(1000))
    backend.zeros(1000)
    assert exported.sum() == 1000
    del exported
    assert backend.memory().in_use == before


def test_a_capsule_is_used_once_and_only_by_a_success(cpu, gpu):
    capsule = np.ones(2, "f").__dlpack__()
    with pytest.raises(nn_host.UnsupportedError):
        gpu.from_dlpack(capsule, copy=False)
    assert cpu.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(nn_host.InvalidError, match="has been used"):
        cpu.from_dlpack(capsule)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(1.5, "f32"), ([1, 2.5], "f32"), ([[], []], "f32"), ([[1], [True]], "i64"), ([True], "bool"),
     ([np.int8(1)], "i64"), ([np.float32(1)], "f32"), ([2**62 + 1], "i64")],
)  # fmt: skip
def test_lists_get_the_dtype_of_their_numbers(cpu, data, dtype):
    x = cpu.asarray(data)
    assert (x.dtype, x.tolist()) == (dtype, data)


def test_a_given_dtype_rounds_once(cpu):
    assert cpu.asarray([0.1], "f64").item() == 0.1
    assert cpu.asarray(2**64 - 1, "u64").item() == 2**64 - 1
    assert cpu.asarray(np.arange(2), "f16").dtype == "f16"


def test_bad_data_is_refused(cpu):
    endless = []
    endless.append(endless)
    for data in (
        [[1], [1, 2]],
        [1, [2]],
        [[1], 2],
        [[], 1],
        [[[]], [1]],
        endless,
        np.ones([1] * 9),
    ):
        with pytest.raises(ValueError, match="rows|limit"):
            cpu.asarray(data)
    for data in ("12", None, [1j], [np.complex64(1j)], {1: 2}):
        with pytest.raises(TypeError, match="expected an array, or numbers"):
            cpu.asarray(data)
    for data, dtype in ([300], "u8"), ([0.5], "i32"), ([2**63], None), ([1], "float32"):
        with pytest.raises(nn_host.DTypeError):
            cpu.asarray(data, dtype)
    with pytest.raises(nn_host.UnsupportedError, match="no dtype"):
        cpu.asarray(np.ones(2, complex))
    with pytest.raises(MemoryError):
        cpu.ones(1).expand(2**56).tolist()


def test_one_element_is_a_number(backend):
    x = backend.asarray([[2.75]])
    assert (x.item(), int(x), float(x), bool(x), f"{x:.1f}") == (2.75, 2, 2.75, True, "2.8")
    with pytest.raises(nn_host.ShapeError, match="not one number"):
        bool(backend.ones(2))


def test_printing(cpu):
    x = cpu.asarray([[1.0, -2.0], [3.0, 4.0]])
    assert f"{x}" == "[[ 1.0, -2.0],\n [ 3.0,  4.0]]"
    assert repr(x > 0) == (
        "Tensor([[ True, False],\n        [ True,  True]], dtype='bool', backend='cpu')"
    )
    assert repr(x[:0]) == "Tensor([], shape=[0, 2], dtype='f32', backend='cpu')"
    assert "..." in str(cpu.zeros(2000))
