"""Add an op with its gradient, verify it, and export a graph that uses it."""

import decomp
from primitives import Value, reduce_sum, sqrt


@decomp.op
def squareplus(x: Value, *, b: float = 4.0) -> Value:
    """A smooth relu that needs no exponential."""
    return (x + sqrt(x * x + b)) / 2


@decomp.gradient_of(squareplus)
def squareplus_grad(x: Value, out_grad: Value, *, b: float = 4.0) -> Value:
    return out_grad * (1 + x / sqrt(x * x + b)) / 2


step = decomp.grad(decomp.trace(lambda x: {"loss": reduce_sum(squareplus(x, b=2.0))}, x="f32[N, C]"))
report = decomp.verify(step)  # against finite differences, at sizes and values that it chooses
print(step, report, sep="\n\n")
assert report.ok

decomp.export(step, "squareplus.onnx")
assert decomp.verify(step, against="squareplus.onnx").ok  # in ONNX Runtime
