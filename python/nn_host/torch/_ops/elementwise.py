"""Elementwise operators that nn has operations for. `formulas` has the others."""

import functools
from typing import Any

import torch

from nn_host import Tensor

from .._nodes import fake
from .table import (
    FLOATS,
    HALVES,
    TABLE,
    Declined,
    Number,
    Operand,
    Site,
    aten,
    cast,
    computed_as,
    lowers,
)


def _unary(name: str, site: Site, x: Tensor) -> Any:
    return site.call(name, site.promote(x))


def _binary(name: str, site: Site, a: Operand, b: Operand) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = site.full((), a)
    # PyTorch does not round such a factor to 16 bits, and Dynamo makes one of a float that changes.
    is_factor = name in ("mul", "div") and isinstance(b, Tensor) and b.ndim == 0
    dtype = "f32" if is_factor and site.dtype in HALVES and b.dtype != site.dtype else None  # type: ignore[union-attr]
    return site.call(name, site.promote(a, dtype), site.promote(b, dtype))


def _compare(name: str, site: Site, a: Tensor, b: Operand) -> Any:
    dtype = site.common
    # PyTorch rounds the number, and nn would not.
    if dtype in HALVES and not isinstance(b, Tensor):
        b = site.full((), b, dtype)
    return site.call(name, site.promote(a, dtype), site.promote(b, dtype))


_UNARY = """neg abs floor ceil round relu sqrt rsqrt exp log log1p sin cos atan tanh sigmoid erf silu
    hardswish hardsigmoid"""
for _name in _UNARY.split():
    TABLE[getattr(aten, _name).default] = functools.partial(_unary, _name)
for _name in ("mul", "div"):
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(
        functools.partial(_binary, _name)
    )
TABLE[aten.true_divide.Tensor] = TABLE[aten.div.Tensor]
for _name in ("minimum", "maximum"):
    TABLE[getattr(aten, _name).default] = functools.partial(_binary, _name)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(
        functools.partial(_compare, _name)
    )
lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar)(functools.partial(_binary, "pow"))


def _scaled(name: str, site: Site, a: Operand, b: Operand, alpha: Number) -> Any:
    if alpha != 1 and isinstance(b, Tensor) and site.dtype in HALVES:
        # PyTorch does not round the product to 16 bits.
        return site.call(name, site.promote(a, "f32"), site.promote(b, "f32") * float(alpha))
    if alpha != 1:
        b = _binary("mul", site, b, alpha) if isinstance(b, Tensor) else b * alpha
    return _binary(name, site, a, b)


lowers(aten.add.Tensor, aten.add.Scalar)(functools.partial(_scaled, "add"))
lowers(aten.sub.Tensor, aten.sub.Scalar)(functools.partial(_scaled, "sub"))


@lowers(aten.sign.default)
def sign(site: Site, x: Tensor) -> Any:
    return x if x.dtype == "bool" else _unary("sign", site, x)


@lowers(aten.reciprocal.default)
def reciprocal(site: Site, x: Tensor) -> Any:
    return _binary("div", site, 1, x)


@lowers(aten.isnan.default)
def isnan(site: Site, x: Tensor) -> Any:
    return site.call("isnan", x) if x.dtype in FLOATS else site.full(x.shape, False)


@lowers(aten.pow.Tensor_Scalar)
def power(site: Site, x: Tensor, exponent: Number) -> Any:
    if site.dtype not in FLOATS and not 0 <= site.promote(exponent) == exponent:
        raise Declined("the exponent of integers is negative, or overflows their dtype")
    x = site.promote(x)
    match exponent:
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return site.call("sqrt", x)
        case -0.5:
            return site.call("rsqrt", x)
    return _binary("pow", site, x, exponent)


@lowers(aten.clamp.default, aten.hardtanh.default)
def clamp(site: Site, x: Tensor, least: Number | None, most: Number | None) -> Any:
    # Unlike an operand, a bound does not wrap into a narrow dtype.
    if site.dtype not in FLOATS and site.dtype != "bool":
        limits = torch.iinfo(fake(site.node).dtype)
        least = limits.min if least is None else max(least, limits.min)
        most = limits.max if most is None else min(most, limits.max)
        if least > limits.max or most < limits.min:
            raise Declined("a bound overflows the dtype")
    return site.call("clamp", site.promote(x), min=site.promote(least), max=site.promote(most))


@lowers(aten.clamp.Tensor)
def clamp_between(site: Site, x: Tensor, least: Tensor | None, most: Tensor | None) -> Tensor:
    for name, bound in (("maximum", least), ("minimum", most)):
        if bound is not None:
            x = _binary(name, site, x, bound)
    return x


@lowers(aten.where.self)
def where(site: Site, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    return site.call("where", cast(condition, "bool"), site.promote(a), site.promote(b))


_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


@lowers(aten.gelu.default)
def gelu(site: Site, x: Tensor, approximation: str) -> Any:
    return site.call(_GELUS[approximation], x)


def _gradient(kind: str, site: Site, dy: Tensor, saved: Tensor) -> Any:
    return site.call("activation_backward", site.promote(saved), site.promote(dy), kind=kind)


for _name in ("tanh", "sigmoid", "silu", "hardswish", "hardsigmoid"):
    TABLE[getattr(aten, f"{_name}_backward").default] = functools.partial(_gradient, _name)


@lowers(aten.gelu_backward.default)
def gelu_backward(site: Site, dy: Tensor, x: Tensor, approximation: str) -> Any:
    return _gradient(_GELUS[approximation], site, dy, x)


@lowers(aten.threshold_backward.default)
def threshold_backward(site: Site, dy: Tensor, x: Tensor, threshold: Number) -> Any:
    if threshold == 0 and site.dtype in FLOATS:
        return _gradient("relu", site, dy, x)
    is_flat = cast(x, computed_as(x.dtype)) <= site.promote(threshold, x.dtype)
    return site.call("where", is_flat, 0, site.promote(dy))
