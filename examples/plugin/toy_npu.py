"""A plug-in. After `pip install examples/plugin`, try `decomp explain reciprocal_norm --target toy_npu`."""

import decomp
import primitives as p
from decomp import Value, ops


@decomp.op
def reciprocal_norm(x: Value) -> Value:
    """1 over the length of each row: one instruction of this chip."""
    return 1 / p.sqrt(p.reduce_sum(x * x, -1))


@decomp.rule(lambda x: 1 / p.sqrt(p.reduce_sum(x * x, -1)))
def use_reciprocal_norm(x: Value) -> Value:
    return reciprocal_norm(x)


@decomp.rule(ops.sigmoid)
def sigmoid_by_tanh(x: Value) -> Value:
    return 0.5 * p.tanh(0.5 * x) + 0.5


#: These apply for every target, once the package is installed.
RULES = [sigmoid_by_tanh]
TARGET = decomp.Target("toy_npu", (p.NAMES - {"convolve"}) | {"reciprocal_norm"}, rules=[use_reciprocal_norm])
