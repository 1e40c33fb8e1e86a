"""Elementwise operators as programs in nn's pointwise language.

A formula calls the operator's arguments a, b, c and d, and sets y0. All have the result's dtype.
"""

import functools
from typing import Any

from nn_host import Tensor

from .table import FLOATS, TABLE, Operand, Site, aten, lowers

_REMAINDER = "dtype r = fmod(a, b); bool wraps = r != 0 && (r < 0) != (b < 0);"
_FUNCTIONS = "exp2 expm1 log2 log10 tan asin acos sinh cosh trunc"

_FORMULAS = {
    **{name: f"y0 = {name}(a);" for name in _FUNCTIONS.split()},
    "asinh": """dtype m = fabs(a);
        m = m > 1e9 ? log(m) + M_LN2 : log1p(m + m * m / (1 + sqrt(1 + m * m)));
        y0 = a < 0 ? -m : a == 0 ? a : m;""",
    "acosh": """dtype t = a - 1;
        y0 = a < 1 ? NAN : a > 1e9 ? log(a) + M_LN2 : log1p(t + sqrt(t * (a + 1)));""",
    "atanh": "y0 = (log1p(a) - log1p(-a)) / 2;",
    "atan2": "y0 = atan2(a, b);",
    "hypot": """dtype large = max(fabs(a), fabs(b)), ratio = min(fabs(a), fabs(b)) / large;
        bool is_infinite = fabs(a) == INFINITY || fabs(b) == INFINITY;
        y0 = is_infinite ? INFINITY : large == 0 ? 0 : large * sqrt(1 + ratio * ratio);""",
    "fmax": "y0 = a != a ? b : b != b ? a : max(a, b);",
    "fmin": "y0 = a != a ? b : b != b ? a : min(a, b);",
    "fmod": "y0 = fmod(a, b);",
    "remainder": _REMAINDER + "y0 = wraps ? r + b : r;",
    "addcmul": "y0 = a + d * b * c;",
    "addcdiv": "y0 = a + d * b / c;",
    "lerp": "y0 = fabs(c) < 0.5 ? a + c * (b - a) : b - (b - a) * (1 - c);",
    "leaky_relu": "y0 = a > 0 ? a : a * b;",
    "elu": "y0 = a > 0 ? a * c : expm1(a * d) * (b * c);",
    "bitwise_and": "y0 = a & b;",
    "bitwise_or": "y0 = a | b;",
    "bitwise_xor": "y0 = a ^ b;",
    "logical_and": "y0 = a && b;",
    "logical_or": "y0 = a || b;",
    "logical_xor": "y0 = a != b;",
    "logical_not": "y0 = !a;",
}

# By rounding mode: for integers, and for floats.
_QUOTIENTS = {
    None: ("y0 = a / b;", "y0 = a / b;"),
    "trunc": ("y0 = a / b;", "y0 = trunc(a / b);"),
    "floor": (
        _REMAINDER + "y0 = a / b - wraps;",
        _REMAINDER + "y0 = b == 0 ? a / b : rint((a - r) / b) - wraps;",
    ),
}


@functools.cache
def _program(formula: str, are_tensors: tuple[bool, ...]) -> str:
    """A formula after the lines that name its arguments."""
    lines = []
    for at, (name, is_tensor) in enumerate(zip("abcd", are_tensors, strict=False)):
        operand = f"{'x' if is_tensor else 'w'}{are_tensors[:at].count(is_tensor)}"
        lines.append(f"dtype {name} = {operand};")
    return " ".join([*lines, formula])


def evaluate(formula: str, site: Site, *operands: Operand) -> Any:
    promoted = [site.promote(each) for each in operands]
    code = _program(formula, tuple(isinstance(each, Tensor) for each in promoted))
    inputs = [each for each in promoted if isinstance(each, Tensor)]
    weights = [each for each in promoted if not isinstance(each, Tensor)]
    return site.backend.pointwise(code, *inputs, weights=weights)


for _name, _formula in _FORMULAS.items():
    _operator = getattr(aten, _name)
    for _overload in {"default", "Tensor", "Scalar", "Scalar_Tensor"} & set(_operator.overloads()):
        TABLE[getattr(_operator, _overload)] = functools.partial(evaluate, _formula)


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(site: Site, a: Operand, b: Operand, rounding: str | None) -> Any:
    return evaluate(_QUOTIENTS[rounding][site.dtype in FLOATS], site, a, b)


@lowers(aten.bitwise_not.default)
def bitwise_not(site: Site, x: Tensor) -> Any:
    return evaluate("y0 = !a;" if x.dtype == "bool" else "y0 = ~a;", site, x)


@lowers(aten.isinf.default)
def isinf(site: Site, x: Tensor) -> Any:
    return abs(x) == float("inf") if x.dtype in FLOATS else site.full(x.shape, False)


def _bits(site: Site) -> int:
    return int(site.dtype[1:])


@lowers(aten.bitwise_left_shift.Tensor, aten.bitwise_left_shift.Tensor_Scalar)
@lowers(aten.__lshift__.Tensor, aten.__lshift__.Scalar)
def shift_left(site: Site, x: Tensor, count: Operand) -> Any:
    return evaluate("y0 = b < 0 || b >= c ? 0 : a << b;", site, x, count, _bits(site))


@lowers(aten.bitwise_right_shift.Tensor, aten.bitwise_right_shift.Tensor_Scalar)
@lowers(aten.__rshift__.Tensor, aten.__rshift__.Scalar)
def shift_right(site: Site, x: Tensor, count: Operand) -> Any:
    return evaluate("y0 = b < 0 || b >= c ? -(a < 0) : a >> b;", site, x, count, _bits(site))
