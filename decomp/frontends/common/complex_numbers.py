"""A complex tensor as two real ones, and its arithmetic.

Where it has to be one value, as an input or an output does, it is *packed*: a last axis of size 2 holds both parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import primitives as p
from decomp import ops
from primitives import DType, Value, where
from primitives.arrays import full_like, larger, narrow, zeros_like
from primitives.checks import expect_shape
from primitives.ops.operands import broadcast_together
from shape_infer import Shape


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value

    @staticmethod
    def of(x: Complex | Value) -> Complex:
        return x if isinstance(x, Complex) else Complex(x, zeros_like(x))

    @staticmethod
    def polar(radius: Value, angle: Value) -> Complex:
        return Complex(radius * p.cos(angle), radius * p.sin(angle))

    @staticmethod
    def unpacked(x: Value) -> Complex:
        """Parts that were just packed are used as they are, so a chain of complex ops interleaves nothing."""
        shape = x.shape[:-1]
        expect_shape(x, (*shape, 2), "A complex tensor", "with its parts last")
        node = x.node
        if node is not None and node.op is p.concat and [part.shape for part in node.operands] == [(*shape, 1)] * 2:
            return Complex(*(part.reshape(shape) for part in node.operands))
        return Complex(*(narrow(x, -1, at, 1).reshape(shape) for at in range(2)))

    def packed(self) -> Value:
        return p.concat([part[..., None] for part in broadcast_together(self.real, self.imag)], axis=-1)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> DType:
        """That of each part."""
        return self.real.dtype

    def each(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def astype(self, dtype: DType) -> Complex:
        return self.each(lambda part: part.astype(dtype))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def is_zero(self) -> Value:
        return (self.real == 0) & (self.imag == 0)

    def __abs__(self) -> Value:
        """With the gradient 0 at 0."""
        return where(self.is_zero(), 0, ops.hypot(where(self.is_zero(), 1, self.real), self.imag))

    def angle(self) -> Value:
        return ops.atan2(self.imag, self.real)

    def sign(self) -> Complex:
        radius = where(self.is_zero(), 1, abs(self))
        return self.each(lambda part: where(self.is_zero(), 0, part / radius))

    def exp(self) -> Complex:
        return Complex.polar(p.exp(self.real), self.imag)

    def log(self) -> Complex:
        return Complex(p.log(abs(self)), self.angle())

    def sqrt(self) -> Complex:
        """The larger part comes from a sum that cannot cancel, and the smaller from their product."""
        is_left = self.real < 0
        large = p.sqrt(abs(self) / 2 + where(is_left, -self.real, self.real) / 2)
        small = self.imag / where(self.is_zero(), 1, 2 * large)
        side = ops.copysign(full_like(large, 1), p.stop_gradient(self.imag))
        return Complex(where(is_left, small * side, large), where(is_left, large * side, small))


def product(a: Complex | Value, b: Complex | Value, times: Callable[[Value, Value], Value] = Value.__mul__) -> Complex:
    """The product that `times` is on real tensors: of elements, or of matrices."""
    if isinstance(a, Value):
        return Complex.of(b).each(lambda part: times(a, part))
    if isinstance(b, Value):
        return a.each(lambda part: times(part, b))
    return Complex(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def quotient(a: Complex | Value, b: Complex | Value) -> Complex:
    """The divisor is scaled first, so that its square neither overflows nor vanishes. 0 divides each part alone."""
    if isinstance(b, Value):
        return Complex.of(a).each(lambda part: part / b)
    scale = p.stop_gradient(larger(abs(b.real), abs(b.imag)))
    real, imag = where(b.is_zero(), 1, b.real / scale), where(b.is_zero(), 0, b.imag / scale)
    return quotient(product(a, Complex(real, -imag)), (real * real + imag * imag) * scale)


def whole_power(z: Complex, exponent: int) -> Complex:
    """By repeated squaring."""
    if exponent < 0:
        return quotient(full_like(z.real, 1), whole_power(z, -exponent))
    if exponent < 2:
        return z if exponent else Complex.of(full_like(z.real, 1))
    even = whole_power(product(z, z), exponent // 2)
    return product(even, z) if exponent % 2 else even
