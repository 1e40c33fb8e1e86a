"""Quantized weights, against the `gguf` package of llama.cpp."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize
from numpy.testing import assert_allclose, assert_array_equal

FORMATS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"]


@pytest.mark.parametrize("name", FORMATS)
def test_any_bytes_have_the_same_values(backend, name):
    kind = GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(1).integers(0, 256, (37, 16 * GGML_QUANT_SIZES[kind][1]), "u1")
    with np.errstate(all="ignore"):
        expected = dequantize(blocks, kind)
    w = backend.asarray(blocks)
    assert_array_equal(np.asarray(w.dequantize(name)), expected)
    rows = w.quantized_gather_rows(backend.asarray(np.array([36, 0, 36])), name)
    assert_array_equal(np.asarray(rows), expected[[36, 0, 36]])


@pytest.mark.parametrize("name", FORMATS[:2])
def test_quantizing_gives_the_same_bytes(backend, name):
    rng = np.random.default_rng(2)
    x = (rng.normal(size=(64, 256)) * np.logspace(-7, 3, 64)[:, None]).astype("f4")
    x[5, 32:64] = 0
    expected = quantize(x, GGMLQuantizationType[name.upper()])
    assert_array_equal(np.asarray(backend.asarray(x).quantize(name)), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_stays_so_and_in_its_place(backend, bad):
    x = np.ones((2, 64), "f4")
    x[1, 40] = bad
    is_spoiled = np.zeros((2, 64), bool)
    is_spoiled[1, 32:] = True
    for name in FORMATS[:2]:
        values = np.asarray(backend.asarray(x).quantize(name).dequantize(name))
        assert_array_equal(~np.isfinite(values), is_spoiled)
    w = backend.asarray(np.ones((3, 64), "f4")).quantize("q4_0")
    y = np.asarray(backend.asarray(x).quantized_linear(w, format="q4_0"))
    assert_allclose(y[0], 64, 1e-6)
    assert not np.isfinite(y[1]).any()
