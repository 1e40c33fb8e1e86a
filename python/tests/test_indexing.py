import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn_host

SHAPE = (3, 4, 2, 5)


def random_key(draw):
    """It may be wrong, in which case NumPy says so."""

    def entry(axis):
        length = SHAPE[axis % 4]
        position = lambda: draw.randint(-length, length - 1)
        bound = lambda: draw.choice([None, draw.randint(-7, 7)])
        covered = SHAPE[axis % 4 :][: draw.randint(1, 2)]
        return draw.choice(
            [
                position(),
                slice(bound(), bound(), draw.choice([None, 2, -1, -3, 10**30])),
                slice(None),
                None,
                ...,
                [position(), position()],
                np.array([[position()], [position()], [draw.randint(-6, 6)]]),
                np.array([draw.random() < 0.5 for _ in np.ndindex(covered)]).reshape(covered),
                draw.choice([[], np.int32(position()), np.array(position())]),
            ]
        )

    return tuple(entry(axis) for axis in range(draw.randint(0, 4)))


def test_random_keys_read_and_write_as_in_numpy(backend):
    draw = random.Random(0)
    compared = 0
    for _ in range(3000 if backend.uses_host_memory else 100):
        array = np.arange(120, dtype="f").reshape(SHAPE[::-1]).T
        x = backend.from_dlpack(array, copy=True)
        key = random_key(draw)
        try:
            wanted = array[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[key]
            continue
        # NumPy does not check positions that pick nothing.
        if wanted.size == 0 and any(isinstance(it, np.ndarray) and it.ndim == 2 for it in key):
            continue
        assert_array_equal(np.asarray(x[key]), wanted, str(key), strict=True)
        shape = wanted.shape[draw.randint(0, wanted.ndim) :]
        array[key] = x[key] = -np.arange(np.prod(shape), dtype="f").reshape(shape)
        assert_array_equal(np.asarray(x), array, str(key))
        compared += 1
    assert compared > 40


def test_plain_keys_give_views(backend):
    x = backend.zeros((2, 3), "i32")
    x[1][::2] += 7
    for row in x:
        row[1] = 1
    assert x.tolist() == [[0, 1, 0], [7, 1, 7]] and len(x) == 2


def test_tensors_index_and_may_overlap_their_target(backend):
    x = backend.asarray([1.0, -2.0, 3.0])
    x[x < 0] = 0
    x[backend.asarray([2, 1, 0], "i32")] = x
    assert x.tolist() == [3, 0, 1]


def test_a_bad_assignment_changes_nothing(backend):
    x = backend.zeros((2, 3))
    for key, value, error in [
        (([0, 0], [1, 3]), 1, IndexError),
        ([0, 1], [1, 2], nn_host.ShapeError),
        (0, backend.ones(3, "i32"), nn_host.DTypeError),
        ([0], backend.ones(3, "i32"), nn_host.DTypeError),
        (0.5, 1, TypeError),
        ([0.0], 1, nn_host.DTypeError),
        (True, 1, nn_host.DTypeError),
        (10**30, 1, IndexError),
    ]:
        with pytest.raises(error):
            x[key] = value
    for target in (x.T.reshape(6), x.reshape(6), x[0].expand((2, 3))):
        with pytest.raises(nn_host.InvalidError):
            target[[0]] = 1
    assert not x.any()
