"""The sympy expressions behind the sizes that PyTorch traced. No other module outside `shape_infer` sees sympy."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import sympy
from torch import SymInt

from decomp.foreign import torch_internals
from decomp.foreign.torch_internals import Symbolic, expression_of, symbol_ranges
from shape_infer import (
    Binder,
    Requirement,
    Shape,
    ShapeError,
    Size,
    UnsupportedOpError,
    ceil_divide,
    eq,
    ge,
    le,
    maximum,
    minimum,
    symbol,
    symbols_in,
)

_OPERATIONS: dict[str, Callable[[Any, Any], Size]] = {
    "Add": operator.add, "Mul": operator.mul, "Pow": operator.pow, "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv, "CeilDiv": ceil_divide,
    "Mod": operator.mod, "PythonMod": operator.mod, "Max": maximum, "Min": minimum,
}  # fmt: skip

#: The example for a size that PyTorch has none for, if its range allows.
_TYPICAL_SIZE = 8
#: PyTorch reports this as the least of a size that nothing limits, and itself runs a program on less.
_LEAST_TRACED_SIZE = 2


def formula_of(number: Symbolic) -> Hashable:
    """A key that is equal for numbers that PyTorch computes in the same way."""
    formula: Hashable = sympy.sympify(expression_of(number))
    return formula


def is_symbol(number: Symbolic) -> bool:
    return isinstance(formula_of(number), sympy.Symbol)


def may_be_negative(number: Symbolic) -> bool:
    return isinstance(number, SymInt) and bool(torch_internals.value_range(number).lower < 0)


def new_size(name: str, example: int) -> SymInt:
    return torch_internals.new_sym_int(sympy.Symbol(name), example)


def recompute(number: Symbolic, known: dict[Hashable, Any]) -> Any:
    """A number from the values of its symbols, which are keyed by `formula_of`. None if one of them is missing."""
    formula: Any = formula_of(number)
    return torch_internals.evaluate_expression(formula, known) if formula.free_symbols <= known.keys() else None


def hint(number: Any) -> int:
    """The value that a size had when PyTorch captured the graph, or else a small one in its range."""
    if not isinstance(number, Symbolic):
        return int(number)
    if (traced := torch_internals.traced_value(number)) is not None:
        return int(traced)
    expression, ranges = expression_of(number), symbol_ranges(number)
    typical = {
        each: min(max(_TYPICAL_SIZE, ranges[each].lower), ranges[each].upper) for each in expression.free_symbols
    }
    return int(expression.xreplace(typical))


def readable_shapes(shapes: Sequence[Sequence[Any]]) -> list[Shape]:
    """PyTorch's symbolic shapes as ours. Where they do not determine their symbols, each formula becomes a new name."""
    names: dict[Any, Size] = {}

    def translated(size: Any) -> Size:
        return _our_size(expression_of(size)) if _is_made_of_sizes(size) else _named(size, names)

    try:
        converted = [tuple(map(translated, shape)) for shape in shapes]
        Binder({str(number): shape for number, shape in enumerate(converted)})
    except (ShapeError, UnsupportedOpError):
        return [tuple(_named(size, names) for size in shape) for shape in shapes]
    return converted


def _is_made_of_sizes(size: Any) -> bool:
    """Under `torch.compile` a symbol may be any integer, and ours are never negative."""
    if not isinstance(size, SymInt):
        return False
    ranges = symbol_ranges(size)
    return all(ranges[each].lower >= 0 for each in expression_of(size).free_symbols if each in ranges)


def _named(size: Any, names: dict[Any, Size]) -> Size:
    if not isinstance(size, SymInt) or expression_of(size).is_Integer:
        return hint(size)
    expression = expression_of(size)
    return names.setdefault(expression, symbol(expression.name if expression.is_Symbol else f"n{len(names)}"))


def _our_size(expression: Any) -> Size:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return symbol(expression.name)
    operation = _OPERATIONS.get(type(expression).__name__)
    if operation is None:
        raise UnsupportedOpError(f"The size {expression} has no translation.")
    return functools.reduce(operation, map(_our_size, expression.args))


def declared_requirements(
    traced_shapes: Sequence[Sequence[Any]], shapes: Sequence[Shape], ranges: Mapping[Any, Any]
) -> list[Requirement]:
    """What PyTorch recorded of some traced shapes, and `shapes`, their `readable_shapes`, do not say."""
    pairs = zip(itertools.chain(*traced_shapes), itertools.chain(*shapes), strict=True)
    formulas = {expression_of(traced): size for traced, size in pairs if isinstance(traced, SymInt)}
    names = {name for size in formulas.values() for name in symbols_in(size)}
    sizes = {name: symbol(name) for name in names} | {str(formula): size for formula, size in formulas.items()}
    conditions = []
    for formula, size in formulas.items():
        if not {each.name for each in formula.free_symbols} <= names:
            raise UnsupportedOpError(f"The program has an input size {formula}, whose terms no input's shape gives.")
        if (meant := _our_size(formula)) != size:
            conditions.append(eq(size, meant))
    for formula, limits in ranges.items():
        if (limited := sizes.get(str(formula))) is not None:
            if limits.lower > 0 and limits.lower != _LEAST_TRACED_SIZE:
                conditions.append(ge(limited, int(limits.lower)))
            if limits.upper < 2**62:
                conditions.append(le(limited, int(limits.upper)))
    return [Requirement(each, "The program was exported with this limit.") for each in conditions]
