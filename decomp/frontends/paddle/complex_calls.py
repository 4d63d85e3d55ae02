"""Translating an op that takes or gives a complex tensor, whose value in the graph is packed.

Most such ops move elements or add them up, and so are their real selves on each part in turn. The others have an entry
in `complex_op`, which gets a `Complex` for each complex operand. `tables/complex_ops.py` says which are which.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.common.importer import Refused
from decomp.frontends.common.table import Entry, supported
from decomp.frontends.paddle.pir import Declared
from decomp.frontends.paddle.table import PaddleTable, dtype_of
from primitives import DType, Value
from primitives.ir.types import Array
from shape_infer import UnsupportedOpError

_PART_TYPES = {"c64": "f32", "c128": "f64", "complex64": "float32", "complex128": "float64"}

complex_op = PaddleTable(f"{__package__}.tables")
#: The ops that are linear, with real coefficients, in their float operands. So are their gradient ops.
BY_PARTS: set[str] = set()


def is_complex(declared: Any) -> bool:
    """Whether it is the type of a complex tensor, or a list with one."""
    if isinstance(declared, list):
        return any(map(is_complex, declared))
    return isinstance(declared, Declared) and declared.dtype in _PART_TYPES


def part_type(name: str) -> str:
    """The dtype of each part, in the spelling of a type or of an attribute. A real dtype is its own."""
    return _PART_TYPES.get(name, name)


def packed_array(array: Array) -> Array:
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def packed_type(declared: Declared) -> Declared:
    return Declared(_PART_TYPES[declared.dtype], (*declared.dims, 2)) if is_complex(declared) else declared


def translate_complex(
    name: str,
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    types: tuple[list[Any], list[Any]],
    as_real: Callable[[Sequence[Any]], list[Any]],
) -> list[Any]:
    """`types` are those of the operands and of the results. `as_real` translates the op for real operands."""
    operand_types, result_types = types
    if name.startswith("builtin."):
        return as_real(operands)
    entry, gradient = complex_op.entries.get(name), complex_op.gradients.get(name)
    if entry is None and gradient is None and name.removesuffix("_grad") not in BY_PARTS:
        raise UnsupportedOpError("It has no translation for complex tensors. Apply real ops to the result of as_real.")
    if any(operand is Refused for operand in operands):
        raise Refused
    if entry is not None:
        stated = {"result": dtype_of(packed_type(result_types[0]).dtype)} if entry.declares("result") else {}
        results = entry(_unpacked(list(operands), operand_types), {**attributes, **stated})
        return [_as_declared(result, declared) for result, declared in zip(results, result_types)]
    if gradient is not None:
        forward = _OnPackedOperands(gradient.forward, dict(zip(gradient.operand_names, operand_types)))
        wanted = [declared is not None for declared in result_types]
        return gradient._replace(forward=forward)(operands, attributes, wanted)
    if not is_complex(operand_types):  # as in a sum that is given a complex dtype
        return [_as_declared(*each) for each in zip(as_real(operands), result_types)]
    pairs = _unpacked(list(operands), operand_types)
    real, imag = (as_real(_part(pairs, part)) for part in ("real", "imag"))
    return [_joined(*each) for each in zip(real, imag, result_types)]


class _OnPackedOperands(Entry):
    """An entry as a function of real tensors, whose gradient is Paddle's for the complex ones."""

    def __init__(self, entry: Entry, types: Mapping[str, Any]) -> None:
        super().__init__(entry.function)
        self._types = [types.get(name) for name in entry.operand_names]

    def __call__(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        first, *_ = super().__call__(_unpacked(list(operands), self._types), attributes)
        return [first.packed() if isinstance(first, Complex) else first]


def _unpacked(given: Any, declared: Any) -> Any:
    if isinstance(given, list) and isinstance(declared, list):
        return [_unpacked(*each) for each in zip(given, declared, strict=True)]
    return Complex.unpacked(given) if given is not None and is_complex(declared) else given


def _part(given: Any, part: str) -> Any:
    if isinstance(given, list):
        return [_part(each, part) for each in given]
    supported(not (isinstance(given, Value) and given.dtype.is_float), "A real operand beside a complex one")
    return getattr(given, part) if isinstance(given, Complex) else given


def _joined(real: Any, imag: Any, declared: Any) -> Any:
    if isinstance(real, list) and isinstance(declared, list):
        return [_joined(*each) for each in zip(real, imag, declared, strict=True)]
    if real is None or declared is None:
        return None
    return _as_declared(Complex(real, imag), declared)


def _as_declared(result: Any, declared: Any) -> Any:
    """A real result gains an imaginary part if it should be complex, and a complex one loses it if it should not."""
    if isinstance(result, list) and isinstance(declared, list):
        return [_as_declared(*each) for each in zip(result, declared, strict=True)]
    if result is not None and is_complex(declared):
        return Complex.of(result).packed()
    if isinstance(result, Complex):
        return result.real | result.imag if result.dtype is DType.BOOL else result.real
    return result
