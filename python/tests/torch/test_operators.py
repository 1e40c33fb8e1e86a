"""Uses of operators that PyTorch's samples in f32 do not reach."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_near, assert_same, compiled

from nn_host.torch._decompositions import decompositions
from nn_host.torch._ops import TABLE

aten = torch.ops.aten
DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.bfloat16,
    torch.float64,
]


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def test_every_core_operator_is_taken():
    def overload(name):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        return getattr(getattr(aten, packet), overload or "default")

    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    core = {op for op in map(overload, names) if torch.Tag.core in op.tags}
    assert len(core) > 150
    # Tracing replaces the composite ones and those that write.
    rest = {op for op in core if not op._can_decompose() and not op._schema.is_mutable}
    left = {str(op) for op in rest if op not in TABLE and op not in decompositions()}
    assert {name for name in left if not name.startswith(("aten.sym_", "aten._fft_"))} == {
        "aten._local_scalar_dense.default"
    }


def test_dtypes_are_promoted():
    def function(*tensors):
        results = []
        for a, b in itertools.combinations(tensors, 2):
            results += [a + b, a[0] * b, a / b, a < b, torch.where(a > b, a, b), torch.cat([a, b])]
        for a in tensors:
            results += [
                a * 2.5,
                a + 100,
                a == 1.1,
                a.sum(),
                a.cumsum(0),
                a.sqrt(),
                a.int(),
                a.bool(),
            ]
        return results

    values = torch.tensor([0, 1.1, 100, 7])
    tensors = [values.to(dtype) for dtype in DTYPES]
    for ours, theirs in zip(compiled(function)(*tensors), function(*tensors), strict=True):
        torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        torch.mm,
        lambda whole, x: whole.mv(x[0]),
        lambda whole, x: torch.addmm(x, whole, whole),
        lambda whole, x: torch.addbmm(whole, whole[None], x[None]),
        lambda whole, x: whole.index_add(0, whole[0], x),
        lambda whole, x: whole.index_put((whole[0],), x),
        lambda whole, x: F.nll_loss(x.half(), whole[0], x[0]),
    ],
)
def test_dtypes_that_pytorch_does_not_promote_get_its_error(function):
    with pytest.raises(RuntimeError, match="type|Type"):
        compiled(function, strict=False)(torch.ones(2, 2, dtype=torch.int64), torch.rand(2, 2))


def test_a_scaled_half_need_only_fit_at_the_end():
    def function(x, y):
        products = torch.baddbmm(-x, y, y, alpha=0.5), torch.baddbmm(x, y / 2, -y / 2, beta=2)
        return torch.add(-x, x, alpha=2), *products

    x, y = torch.full([1, 1, 1], 4e4).half(), torch.full([1, 1, 1], 400).half()
    assert [each.item() for each in compiled(function)(x, y)] == [4e4] * 3


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float32])
def test_division_rounds_as_pytorch_does(dtype):
    def function(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), -7 % b, a // -2

    a = torch.tensor([-7.5, -6, -1, 0, 1, 6, 7.5]).to(dtype)
    assert_same(function, a[:, None], torch.tensor([-3, -1.5, 2, 7]).to(dtype))


def test_functions_keep_their_ends():
    def function(x):
        names = ["asinh", "acosh", "atanh", "expm1", "sinh", "tan", "isinf", "trunc", "reciprocal"]
        return [getattr(x, name)() for name in names] + [x.hypot(x.flip(0)), x**0.5, F.elu(x)]

    sizes = [0, 1e-20, 1e-5, 0.5, 1, 1.001, 30, 1e30, math.inf, math.nan]
    x = torch.tensor([sign * size for size in sizes for sign in (1, -1)])
    for ours, theirs in zip(compiled(function)(x), function(x), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(("queries", "keys"), [(3, 7), (7, 3), (5, 5)])
def test_causal_queries_are_the_first_positions(queries, keys):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    assert_same(function, leaf(2, 4, queries, 8), leaf(2, 2, keys, 8), leaf(2, 2, keys, 8))


def test_indices_may_be_negative_but_not_out_of_range():
    def function(x, rows, columns):
        return x[rows, :, columns], x.index_put((rows,), x[:1], accumulate=True)

    x = leaf(3, 2, 4)
    assert_same(function, x, torch.tensor([-1, 0, -3, 2]), torch.tensor([[-4], [3]]))
    # Each of these would be in range once the axes are merged.
    for rows, columns in ([0], [4]), ([1], [-5]), ([-4], [0]):
        with pytest.raises(IndexError):
            compiled(function)(x, torch.tensor(rows), torch.tensor(columns))


def test_a_loss_with_no_rows_is_nan_and_has_no_gradient():
    x, labels = leaf(2, 3), torch.tensor([-100, -100])
    assert_same(lambda x: F.cross_entropy(x, labels, torch.tensor([1.0, 2, 3])), x)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_images_between_convolutions(mode):
    def function(x, w):
        y = F.max_pool2d(F.conv2d(x, w, padding=1), 3, 2, 1)
        y = F.interpolate(y, scale_factor=1.5, mode=mode)
        return F.conv_transpose2d(F.pad(y, (1, 2, 0, 1), "replicate"), w, stride=2).flatten(1)

    assert_same(function, leaf(2, 3, 8, 9), leaf(5, 3, 3, 3))


def test_as_strided_sees_pytorchs_layout():
    def function(x, w):
        return F.conv2d(x, w).as_strided((3, 4), (7, 2), 5) + x[1].as_strided((3, 4), (1, 5), 2)

    inputs = torch.randn(2, 3, 5, 5), torch.randn(4, 3, 2, 2)
    assert_near(compiled(function)(*inputs), function(*inputs))


def test_a_factor_is_not_rounded_to_16_bits():
    def function(x, scale):
        return x * scale, x / (1 / scale)

    x, ours = torch.tensor([1e-3, 0.5, -0.25]).half(), compiled(function)
    for scale in (2.0, 7e4, torch.tensor(65536.0)):
        assert_near(ours(x, scale), function(x, scale), 1e-3)


def test_a_wide_mask_is_not_rounded():
    q, mask = torch.randn(1, 2, 4, 8).bfloat16(), 500 + torch.randn(4, 4)
    mask[0] = torch.finfo(mask.dtype).min
    attend = F.scaled_dot_product_attention
    assert_near(compiled(attend)(q, q, q, mask), attend(q, q, q, mask), 2e-2)


def test_whole_numbers_wrap_into_narrow_dtypes():
    def function(signed, unsigned):
        return (
            signed == 200,
            signed < 200,
            signed // 200,
            signed % 200,
            unsigned & ~1,
            unsigned + -1,
        )

    signed = torch.tensor([-128, -56, 1, 127], dtype=torch.int8)
    assert_same(function, signed, signed.to(torch.uint8))


def test_bounds_do_not_wrap():
    def function(signed, unsigned):
        return (
            signed.clamp(0, 255),
            F.hardtanh(signed, 0, 255),
            unsigned.clamp(0, 256),
            unsigned.clamp(min=-1),
            signed.int().clamp(max=2**31),
            signed.long().clamp(min=0),
        )

    signed = torch.tensor([-128, -3, 3, 127], dtype=torch.int8)
    assert_same(function, signed, signed.to(torch.uint8))


@pytest.mark.parametrize("function", [lambda x: x.clamp(min=300), lambda x: x**256])
def test_a_number_that_eager_refuses_gives_no_result(function):
    with pytest.raises(RuntimeError, match=r"overflow|range"):
        torch.compile(function, backend="nn")(torch.tensor([2, 3], dtype=torch.uint8))


def test_as_strided_counts_from_the_storage():
    def function(x):
        x[0] = 50
        return x.as_strided((2,), (1,), 3) * 1

    assert compiled(function)(torch.arange(12.0)[2:]).tolist() == [3, 4]


PADDING = torch.arange(7) >= torch.tensor([[7], [4]])
FUTURE = torch.ones(7, 7, dtype=torch.bool).triu(1)


@pytest.mark.parametrize(
    "masks", [(None, None), (FUTURE, None), (None, PADDING), (FUTURE, PADDING)]
)
@pytest.mark.parametrize("variant", [False, True])
@torch.no_grad()
def test_the_layers_that_inference_runs_whole(masks, variant):
    def function(x):
        settings = {"attn_mask": masks[0], "key_padding_mask": masks[1]}
        return (
            layer(x, *masks),
            layer.self_attn(x, x, x, **settings, average_attn_weights=variant),
            layer.self_attn(x, x, x, **settings, need_weights=False)[0],
        )

    activation = "gelu" if variant else "relu"
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0, activation, 1e-3, True, variant).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.4)
    assert_same(function, torch.randn(2, 7, 16))


@pytest.mark.parametrize(("shape", "axis"), [((4, 3, 2), 0), ((4, 3, 2), 2), ((4,), 0)])
def test_weight_norm(shape, axis):
    v = torch.randn(shape, requires_grad=True)
    g = torch.randn([n if at == axis else 1 for at, n in enumerate(shape)], requires_grad=True)
    assert_same(lambda v, g: torch._weight_norm(v, g, axis) + v, v, g)
