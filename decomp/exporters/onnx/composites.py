"""The composite ops that stay whole, because ONNX has them and ONNX Runtime gives our results for them."""

from collections.abc import Callable

from decomp import ops
from decomp.exporters.onnx.writer import Writer
from decomp.exporters.spellings import Spellings, has_fixed_settings, in_f32, on_floats, on_integers
from primitives import Node, Value
from primitives.ir.op import Op
from shape_infer import Size


def _along_one_axis(node: Node) -> bool:
    return node.output.ndim > 0 and isinstance(node.attrs["axis"], int) and not node.attrs.get("safe")


_IN_ANY_FLOAT: dict[Op, str] = {ops.relu: "Relu", ops.maximum: "Max", ops.minimum: "Min"}
_IN_ANY_FLOAT |= {ops.ceil: "Ceil", ops.round: "Round"}
_IN_F32 = (ops.tan, ops.asin, ops.acos, ops.sinh, ops.cosh, ops.asinh, ops.acosh, ops.atanh)
_ON_BITS = (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not)

#: Which nodes of each op stay whole.
KEPT: dict[Op, Callable[[Node], bool]] = {
    **dict.fromkeys([*_IN_ANY_FLOAT, ops.fmod, ops.tril, ops.triu], on_floats),
    **dict.fromkeys(_IN_F32, in_f32),
    **dict.fromkeys(_ON_BITS, on_integers),
    ops.softmax: _along_one_axis,
    ops.log_softmax: lambda node: _along_one_axis(node) and in_f32(node),
    ops.leaky_relu: lambda node: has_fixed_settings(node) and in_f32(node),
    ops.hardtanh: lambda node: has_fixed_settings(node) and on_floats(node),
}

SPELLINGS = Spellings()
SPELLINGS.one_to_one(
    _IN_ANY_FLOAT | {op: op.name.title().replace("_", "") for op in (*_IN_F32, *_ON_BITS)},
    lambda op_type, w, out, *inputs: w.op(op_type, *inputs),
)
SPELLINGS.one_to_one(
    {ops.softmax: "Softmax", ops.log_softmax: "LogSoftmax"},
    lambda op_type, w, out, x, axis, **_: w.op(op_type, x, axis=axis),
)


@SPELLINGS.of(ops.fmod)
def _(w: Writer, out: Value, x: Value, y: Value) -> str:
    return w.op("Mod", x, y, fmod=1)


@SPELLINGS.of(ops.tril)
def _(w: Writer, out: Value, x: Value, offset: Size) -> str:
    return w.op("Trilu", x, w.scalar(offset), upper=0)


@SPELLINGS.of(ops.triu)
def _(w: Writer, out: Value, x: Value, offset: Size) -> str:
    return w.op("Trilu", x, w.scalar(offset), upper=1)


@SPELLINGS.of(ops.leaky_relu)
def _(w: Writer, out: Value, x: Value, slope: float) -> str:
    return w.op("LeakyRelu", x, alpha=float(slope))


@SPELLINGS.of(ops.hardtanh)
def _(w: Writer, out: Value, x: Value, low: float, high: float) -> str:
    return w.op("Clip", x, *(w.constant(bound, x.dtype.numpy) for bound in (min(low, high), high)))
