"""Translating a call that takes or gives a complex tensor, whose value in the graph is packed.

Most such ops move elements or add them up, and so are their real selves on each part in turn. The others have a formula
on `Complex` pairs. `tables/complex_ops.py` says which are which.

A value holds what a tensor means. PyTorch's conjugate and negative bits are views like any other, which flip a sign.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from decomp.foreign.torch_arrays import part_dtype
from decomp.foreign.torch_internals import OpOverload, tree_leaves
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.common.names import Meaning
from decomp.frontends.torch.table import Entry, aten, entries, overload_named
from decomp.frontends.torch.translation import Call, promote
from primitives import DType, Value
from primitives.arrays import zeros_like
from shape_infer import UnsupportedOpError

F = TypeVar("F", bound=Callable[..., Any])

#: For each op that acts on each part alone, the positions of its complex operands, which may be given as real ones.
_BY_PARTS: dict[OpOverload, Sequence[int]] = {}
_FORMULAS: dict[OpOverload, Entry] = {}


def by_parts(*names: str, operands: Sequence[int] = ()) -> None:
    """The named overloads are linear, with real coefficients, in their complex arguments and those at `operands`."""
    _BY_PARTS.update(dict.fromkeys(map(overload_named, names), operands))


def formula(*names: str, promote: int = 0) -> Callable[[F], F]:
    """As `aten`, for calls with a complex tensor or number. It arrives as a `Complex`, and a real one stays real."""

    def register(function: F) -> F:
        entry = Entry(function, tuple(range(promote)), widen=True, at_least_1d=False, updates=(), means=())
        _FORMULAS.update(dict.fromkeys(map(overload_named, names), entry))
        return function

    return register


def complex_only(*names: str, means: Meaning = (), promote: int = 0) -> Callable[[F], F]:
    """As `formula`, for ops that have no real form."""
    return lambda function: aten(*names, means=means)(formula(*names, promote=promote)(function))


def is_any_complex(items: Sequence[Any]) -> bool:
    return any(isinstance(x, complex | Complex) or (isinstance(x, torch.Tensor) and x.is_complex()) for x in items)


def takes_complex(op: OpOverload) -> bool:
    return op in entries() and (op in _BY_PARTS or op in _FORMULAS)


@dataclass(frozen=True)
class ComplexCall(Call):
    """Its complex arguments are `Complex` pairs, and its complex results are packed."""

    @property
    def dtype(self) -> DType:
        return next(part_dtype(result.dtype) for result in self.expected if result is not None)

    def translate(self) -> list[Value | None]:
        if self.op in _FORMULAS:
            return [self._by_formula(_FORMULAS[self.op])]
        real = self.on_part("real").translate()
        if is_any_complex(self.expected):
            pairs = zip(real, self.on_part("imag").translate())
            return [None if a is None or b is None else Complex(a, b).packed() for a, b in pairs]
        if self.dtype is DType.BOOL:  # any other real dtype drops the imaginary part
            return [None if a is None or b is None else a | b for a, b in zip(real, self.on_part("imag").translate())]
        return real

    def on_part(self, part: str) -> Call:
        """The same call on real tensors: the `"real"` or the `"imag"` part of each operand."""
        if self.op not in _BY_PARTS:
            raise UnsupportedOpError(
                "It has no translation for complex tensors. Apply real ops to .real and .imag, or to view_as_real."
            )

        def part_of(argument: Any, is_operand: bool) -> Any:
            if isinstance(argument, list | tuple):
                return [part_of(each, is_operand) for each in argument]
            if isinstance(argument, Complex) or (is_operand and isinstance(argument, complex)):
                return getattr(argument, part)
            if is_operand and part == "imag" and argument is not None:
                return zeros_like(argument) if isinstance(argument, Value) else 0
            return argument

        args = [part_of(argument, at in _BY_PARTS[self.op]) for at, argument in enumerate(self.args)]
        if is_any_complex(tree_leaves((args, self.kwargs))):
            raise UnsupportedOpError("A complex factor has no translation. Multiply by it first.")
        return Call(self.op, args, self.kwargs, list(map(_like_a_part, self.expected)), None, self.guards)

    def _by_formula(self, entry: Entry) -> Value | None:
        common = self.dtype if self.compared_as is None else part_dtype(self.compared_as)
        args = self.plain_arguments()
        for position in entry.promoted:
            args[position] = promote_complex(args[position], common.compute)
        result = entry.function(*args, **self.keywords_for(entry, self.dtype))
        expected = _like_a_part(self.expected[0])
        if not is_any_complex(self.expected):
            return self.conformed(result, expected, entry)
        pair = Complex.of(result)
        real, imag = (self.conformed(part, expected, entry) for part in (pair.real, pair.imag))
        assert real is not None and imag is not None
        return Complex(real, imag).packed()


def promote_complex(operand: Any, dtype: DType) -> Any:
    """As `promote`. `dtype` is that of each part."""
    if isinstance(operand, Complex | complex):
        return Complex(promote(operand.real, dtype), promote(operand.imag, dtype))
    return promote(operand, dtype)


def _like_a_part(example: torch.Tensor | None) -> torch.Tensor | None:
    if example is None or not example.is_complex():
        return example
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype.to_real(), device="meta")
