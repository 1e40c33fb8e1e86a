"""The kinds of cases that sweep.py draws. Each is a function from a `Draw` to a `Case`."""

from . import elementwise, images, moves, products, rows
from .draw import Case, Draw

__all__ = ["KINDS", "Case", "Draw"]

KINDS = {
    kind.__name__: kind
    for family in (elementwise, rows, moves, images, products)
    for kind in family.KINDS
}
