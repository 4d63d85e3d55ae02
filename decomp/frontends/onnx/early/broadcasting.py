"""Before opset 7, only the last operand broadcasts, and only where an attribute says so."""

from collections.abc import Callable

import primitives
from decomp.frontends.onnx.table import early_op, onnx_op
from decomp.frontends.onnx.tables import elementwise, matrices
from primitives import Value
from primitives.arrays import along
from primitives.checks import check, expect_shape
from shape_infer import normalize_axis

_UNLESS_BROADCAST = "as the attribute broadcast is not set"


def _binary(name: str) -> Callable[..., Value]:
    def entry(a: Value, b: Value, *, broadcast: bool, axis: int | None = None) -> Value:
        """B's axes line up with those of A from `axis` on, or else with the last."""
        if not broadcast:
            expect_shape(b, a.shape, "B", _UNLESS_BROADCAST)
        elif b.size == 1:
            b = b.reshape()
        else:
            after = 0 if axis is None else a.ndim - normalize_axis(axis, a.ndim) - b.ndim
            check(after >= 0, f"B, {b.type}, should fit within A, {a.type}, from axis {axis} on.")
            b = primitives.broadcast(b.reshape(*b.shape, *[1] * after), a.shape)
        result: Value = onnx_op.entries[name].function(a, b)
        return result

    return entry


for _name in ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"):
    early_op(_name)(_binary(_name))


@early_op("Gemm")
def gemm(
    a: Value, b: Value, c: Value, *, broadcast: bool, alpha: float, beta: float, transA: bool, transB: bool
) -> Value:
    out = matrices.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if not broadcast and beta != 0:
        expect_shape(c, out.shape, "C", _UNLESS_BROADCAST)
    return out


@early_op("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    """A vector has a slope for each channel."""
    return elementwise.prelu(x, along(slope, 1, x.ndim) if slope.ndim == 1 < x.ndim else slope)
