"""Symbolic sizes that act as `int` and `float` do, where PyTorch's own classes quietly do something else."""

from __future__ import annotations

import dis
import functools
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import CodeType, FrameType
from typing import Any

import torch

from decomp.foreign.torch_internals import numbers_initialized_by
from decomp.frontends.torch.origins import is_the_users
from decomp.frontends.torch.sizes.data import Datum
from decomp.frontends.torch.sizes.stand_ins import MATH
from decomp.frontends.torch.sizes.symbolic import FloatNode, IntNode
from shape_infer import Size, Sym


def sizes_act_as_numbers() -> AbstractContextManager[None]:
    """PyTorch wraps nodes itself, in C++ too, so a number takes on its class as it is made."""

    def initialize(number: Any, node: Any) -> None:
        number.node = node
        if isinstance(node, IntNode | FloatNode):
            number.__class__ = DynamicInt if isinstance(node, IntNode) else DynamicFloat

    return numbers_initialized_by(initialize)


@functools.lru_cache(maxsize=256)
def _remainder_signs(code: CodeType) -> frozenset[int]:
    return frozenset(each.offset for each in dis.get_instructions(code) if each.argrepr in ("%", "%="))


def _is_formatting(frame: FrameType) -> bool:
    """A `%` that wants a plain number has text on its left: arithmetic would have asked for a remainder."""
    return is_the_users(frame) and frame.f_lasti in _remainder_signs(frame.f_code)


def _on_a_plain_number(function: Callable[[float], float]) -> Callable[[Any], float]:
    return lambda number: function(float(number))


class _Number:
    node: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` falls back on this. PyTorch and we have to tell symbols from plain numbers; users must not."""
        frame = sys._getframe(1)
        if frame.f_code.co_name == "__instancecheck__" and frame.f_back is not None:
            frame = frame.f_back
        return self.node.pytype if is_the_users(frame) else type(self)

    def _as_text(self, frame: FrameType) -> Any:
        guards = self.node.guards

        def written(size: Size | Datum) -> Any:
            if isinstance(size, Datum):
                return guards.guesses.as_text(size, size.example, frame)
            return guards.guesses.as_text(size, guards.at_example(size), frame) if isinstance(size, Sym) else size

        return written(self.node.size) if self.node.is_int() else float(self.node.evaluate(written))

    def _plain(self, frame: FrameType) -> Any:
        if _is_formatting(frame):
            return self._as_text(frame)
        if self.node.is_float():
            return self.node.float_()
        self.node.guards.refuse_if_a_stride(self.node.size)
        return self.node.int_()

    def __repr__(self) -> str:
        frame = sys._getframe(1)
        return repr(self._as_text(frame) if is_the_users(frame) else self.node)

    def __format__(self, spec: str) -> str:
        frame = sys._getframe(1)
        return format(self._as_text(frame), spec) if spec or is_the_users(frame) else repr(self.node)

    def __float__(self) -> float:
        return float(self._plain(sys._getframe(1)))

    def __int__(self) -> int:
        frame = sys._getframe(1)
        return int(self._plain(frame) if self.node.is_int() or _is_formatting(frame) else self.node.trunc().int_())

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __deepcopy__(self, memo: Any = None) -> _Number:
        return self

    # NumPy's functions call the method of their own name on an object that they do not know.
    sqrt, log = MATH["sqrt"], MATH["log"]
    log2, log10, exp, sin, cos = map(_on_a_plain_number, (math.log2, math.log10, math.exp, math.sin, math.cos))

    __copy__ = __deepcopy__
    real = property(__copy__)


def _with_number_methods(base: type) -> Any:
    """`base` with the methods above. As a second base class, they would keep an instance from changing its class."""
    own = ("__dict__", "__weakref__")
    return type("Number", (base,), {name: each for name, each in vars(_Number).items() if name not in own})


class DynamicInt(_with_number_methods(torch.SymInt)):  # type: ignore[misc]
    numerator, denominator, imag = _Number.real, 1, 0

    def __index__(self) -> int:
        return int(self._plain(sys._getframe(1)))

    def __hash__(self) -> int:
        """Libraries such as einops catch this error, and then do without their cache."""
        raise TypeError(f"The dynamic size {self.node} is unhashable, so it cannot be a key. Leave that axis static.")

    def __invert__(self) -> Any:
        return -self - 1

    def __round__(self, digits: Any = None) -> Any:
        if digits is None or digits >= 0:
            return self
        unit = 10 ** -int(digits)
        return round(self / unit) * unit


class DynamicFloat(_with_number_methods(torch.SymFloat)):  # type: ignore[misc]
    imag = 0.0


def _floor_divide(a: Any, b: Any) -> Any:
    """Python floors the exact quotient of floats, so `1 // 0.1` is 9. PyTorch floors the rounded one."""
    kinds = (int, float, torch.SymInt, torch.SymFloat)
    if not (isinstance(a, kinds) and isinstance(b, kinds)):
        return NotImplemented
    if not any(isinstance(each, float | torch.SymFloat) for each in (a, b)):
        plain: Any = torch.SymInt
        return plain.__floordiv__(a, b) if isinstance(a, DynamicInt) else plain.__rfloordiv__(b, a)
    quotient = a / b
    is_exact = isinstance(quotient, DynamicFloat) and quotient.node.ratio is not None
    return torch.sym_float(math.floor(quotient)) if is_exact else float(a) // float(b)
