"""The ops that take complex tensors, but for the transforms. Any other is refused by name when it is given one."""

from functools import partial
from typing import Any

from decomp.frontends.common.complex_numbers import Complex, product, quotient
from decomp.frontends.common.einsum import einsum
from decomp.frontends.common.table import Ints, supported
from decomp.frontends.paddle.complex_calls import BY_PARTS, complex_op
from decomp.frontends.paddle.tables import elementwise, images, matrices, shapes
from primitives import DType, Value
from primitives.arrays import zeros_like
from primitives.ops.operands import broadcast_together

Number = Complex | Value

BY_PARTS |= {
    "add", "add_n", "assign", "concat", "expand", "expand_as", "flatten", "flip", "frame", "gather", "gather_nd",
    "index_select", "mean", "numel", "overlap_add", "reshape", "roll", "set_value_with_tensor", "shape", "shape64",
    "share_data", "slice", "split", "split_with_num", "squeeze", "stack", "strided_slice", "subtract", "sum",
    "take_along_axis", "tile", "transpose", "tril", "triu", "unbind", "unsqueeze", "unstack", "where",
}  # fmt: skip

complex_op("as_complex")(lambda x: Complex.unpacked(x))
complex_op("as_real")(lambda x: x.packed())
complex_op("complex", grad="real imag g")(lambda real, imag: Complex(*broadcast_together(real, imag)))
complex_op("real")(lambda x: x.real)
complex_op("imag")(lambda x: x.imag)
complex_op("real_grad")(lambda g: Complex.of(g))
complex_op("imag_grad")(lambda g: Complex(zeros_like(g), g))
complex_op("conj")(lambda x: x.conjugate())
complex_op("abs", grad="x g")(lambda x: abs(x))
complex_op("angle", grad="x g")(lambda x: x.angle())
complex_op("exp")(lambda x: x.exp())
complex_op("exp_grad")(lambda out, g: product(g, out.conjugate()))
complex_op("full", "empty")(shapes.full)
complex_op("full_with_tensor")(shapes.full_with_tensor)


@complex_op("cast")
def cast(x: Number, *, result: DType) -> Number:
    return x.astype(result)


@complex_op("full_like")
def full_like(x: Number, value: Value, *, result: DType) -> Value:
    return shapes.full_with_tensor(value, x.shape, result=result)


@complex_op("scale")
def scale(x: Complex, scale: Value, **shift: Any) -> Complex:
    return Complex(elementwise.scale(x.real, scale, **shift), elementwise.scale(x.imag, scale))


@complex_op("pad", grad="x g pad_value")
def pad(x: Complex, pad_value: float = 0, *, paddings: Ints) -> Complex:
    return Complex(images.pad(x.real, pad_value, paddings=paddings), images.pad(x.imag, paddings=paddings))


@complex_op("multiply", grad="x y g")
def multiply(x: Number, y: Number, *, axis: int = -1) -> Complex:
    supported(axis == -1, f"Broadcasting from axis={axis}")
    return product(x, y)


@complex_op("divide", grad="x y _ g")
def divide(x: Number, y: Number, *, axis: int = -1) -> Complex:
    supported(axis == -1, f"Broadcasting from axis={axis}")
    return quotient(x, y)


@complex_op("matmul", "bmm", grad="x y g")
def matmul(x: Number, y: Number, **transposes: Any) -> Complex:
    return product(x, y, partial(matrices.matmul, **transposes))


@complex_op("einsum", grad="operands _ g")
def einsum_(operands: list[Complex], *, equation: str) -> tuple[Complex, list[Any], list[Complex]]:
    supported(len(operands) <= 2, "A complex einsum of more than two operands")
    if len(operands) == 1:
        out = operands[0].each(lambda part: einsum(equation, [part]))
    else:
        out = product(operands[0], operands[1], lambda a, b: einsum(equation, [a, b]))
    return out, [None] * len(operands), operands
