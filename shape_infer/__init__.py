"""Sizes that stay dynamic: integer expressions on sympy, what is known of them, and their binding to real arrays."""

from shape_infer.algebra import SizeAlgebra, evaluate, interpret, substitute
from shape_infer.binding import Binder
from shape_infer.conditions import Condition, Requirement, eq, ge, gt, le, lt, ne
from shape_infer.errors import DecompError, FormatError, ShapeError, UnsupportedOpError
from shape_infer.facts import Facts
from shape_infer.shapes import Axes, normalize_axes, normalize_axis, window_count, window_span
from shape_infer.size import (
    Shape,
    Size,
    Sym,
    ceil_divide,
    floor_scale,
    fresh_symbol,
    maximum,
    minimum,
    product,
    symbol,
    symbol_name,
    symbols_in,
)
from shape_infer.text import format_shape, parse_size

__all__ = [
    "Axes", "Binder", "Condition", "DecompError", "Facts", "FormatError", "Requirement", "Shape", "ShapeError", "Size",
    "SizeAlgebra", "Sym", "UnsupportedOpError", "ceil_divide", "eq", "evaluate", "floor_scale", "format_shape",
    "fresh_symbol", "ge", "gt", "interpret", "le", "lt", "maximum", "minimum", "ne", "normalize_axes", "normalize_axis",
    "parse_size", "product", "substitute", "symbol", "symbol_name", "symbols_in", "window_count", "window_span",
]  # fmt: skip
