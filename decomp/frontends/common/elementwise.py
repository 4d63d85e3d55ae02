"""Elementwise arithmetic, in the ways that ONNX and Paddle have in common."""

from decomp import ops
from primitives import Value
from primitives.checks import require, same_size, simplified
from shape_infer import Condition, Size, interpret, le
from shape_infer.algebra import Substitution


def divide(x: Value, y: Value) -> Value:
    """A quotient of integers is rounded toward zero."""
    return x / y if x.dtype.is_float else ops.trunc_divide(x, y)


class _Unclamped(Substitution):
    """Reads `min(T, 512)` as `T`, and notes what that takes."""

    def __init__(self) -> None:
        super().__init__({})
        self.needs: list[Condition] = []

    def minimum(self, a: Size, b: Size) -> Size:  # type: ignore[override]
        for size, limit in ((a, b), (b, a)):
            if isinstance(limit, int) and limit > 1 and not isinstance(size, int):
                self.needs.append(le(size, limit))
                return size
        return super().minimum(a, b)


def expect_full_slices(*operands: Value) -> None:
    """Where `table[:T]` meets a tensor of length T, require that the table is long enough.

    Broadcasting needs that anyway, but would leave two sizes where there is one.
    """
    for position, first in enumerate(operands):
        for second in operands[:position]:
            for a, b in zip(first.shape[::-1], second.shape[::-1]):
                if not (isinstance(a, int) or isinstance(b, int) or same_size(a, b)):
                    unclamped = _Unclamped()
                    if interpret(simplified(a), unclamped) == interpret(simplified(b), unclamped):
                        for condition in unclamped.needs:
                            require(condition, f"{first.type} and {second.type} should broadcast together.")
