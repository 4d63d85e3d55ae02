"""The composite ops that stay whole, because StableHLO has them and both XLA and IREE give our results for them."""

from collections.abc import Callable

from decomp import ops
from decomp.exporters.spellings import Spellings, in_f32, on_floats, on_integers
from decomp.exporters.stablehlo.writer import Tensor, Writer
from primitives import Node, Value
from primitives.ir.op import Op

_IN_ANY_FLOAT: dict[Op, str] = {ops.maximum: "maximum", ops.minimum: "minimum", ops.sigmoid: "logistic"}
_IN_ANY_FLOAT |= {ops.ceil: "ceil", ops.round: "round_nearest_even"}
_IN_F32: dict[Op, str] = {ops.log1p: "log_plus_one", ops.expm1: "exponential_minus_one"}
_ON_BITS: dict[Op, str] = {ops.bitwise_and: "and", ops.bitwise_or: "or", ops.bitwise_xor: "xor", ops.bitwise_not: "not"}

#: Which nodes of each op stay whole.
KEPT: dict[Op, Callable[[Node], bool]] = dict.fromkeys([*_IN_ANY_FLOAT, ops.relu], on_floats)
KEPT |= dict.fromkeys(_IN_F32, in_f32) | dict.fromkeys(_ON_BITS, on_integers)

SPELLINGS = Spellings()
SPELLINGS.one_to_one(
    _IN_ANY_FLOAT | _IN_F32 | _ON_BITS,
    lambda name, w, out, *inputs: w.op(name, out.type, *(w.broadcast(w.tensor(x), out.shape) for x in inputs)),
)


@SPELLINGS.of(ops.relu)
def _(w: Writer, out: Value, x: Value) -> Tensor:
    return w.op("maximum", out.type, x, w.full_like(x, 0))
