"""Matrix products."""

from typing import Any

from nn_host import Tensor

from .table import FLOATS, Number, Site, aten, lowers


@lowers(aten.mm.default, aten.bmm.default)
def matmul(site: Site, a: Tensor, b: Tensor) -> Any:
    return site.call("matmul", site.promote(a), site.promote(b))


@lowers(aten.mv.default)
def mv(site: Site, matrix: Tensor, vector: Tensor) -> Any:
    return matmul(site, vector.unsqueeze(0), matrix.transpose()).squeeze(0)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(site: Site, term: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Any:
    if alpha == beta == 1 and b.ndim == 2 and term.shape == b.shape[1:] and site.dtype in FLOATS:
        return site.call("linear", a, b.transpose(), term)[0]
    y = matmul(site, a, b)
    if alpha != 1:
        y = y * site.promote(alpha)
    # A factor of 0 also hides NaN.
    if beta != 0:
        y = y + (site.promote(term) if beta == 1 else site.promote(term) * site.promote(beta))
    return y


@lowers(aten.addbmm.default)
def addbmm(site: Site, term: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Any:
    batch, rows, depth = a.shape
    side_by_side = a.swap_axes(0, 1).reshape([rows, batch * depth])
    return addmm(site, term, side_by_side, b.reshape([batch * depth, b.shape[2]]), beta, alpha)
