"""The lowest opset that has each node as it is written."""

from collections.abc import Mapping
from itertools import chain

import primitives as p
from decomp.exporters.onnx.writer import Writer
from decomp.lowerings.instructions import truncated_div
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from primitives.ir.types import BF16, I8, U8

#: Below it, `Softmax` means something else, and nothing takes bf16.
LOWEST = 13
#: The later opsets that brought an op, or an attribute that we give it.
_SINCE = {
    "allowzero": 14, "Trilu": 14, "Shape": 15, "ScatterElements": 16,
    "BitwiseAnd": 18, "BitwiseOr": 18, "BitwiseXor": 18, "BitwiseNot": 18,
}  # fmt: skip
_ARITHMETIC_ON_BYTES_SINCE = 14
_NESTED_BF16_SINCE = 16
_AXES_AS_INPUT_SINCE = 18


def settle_opset(written: Mapping[Graph, Writer]) -> int:
    """Choose one opset for the nodes written of these graphs, and respell those that it has in another form."""
    standard = [(w, node) for w in written.values() for node in w.nodes if node.function is None]
    needs = [_SINCE.get(name, LOWEST) for _, node in standard for name in (node.op_type, *node.attributes)]
    for node in chain.from_iterable(map(all_nodes, written)):
        if node.op in (p.add, p.sub, p.mul, truncated_div) and node.output.dtype in (I8, U8):
            needs.append(_ARITHMETIC_ON_BYTES_SINCE)
        if node.op.has(Trait.NESTING) and any(result.dtype is BF16 for result in node.results):
            needs.append(_NESTED_BF16_SINCE)
    opset = max(needs, default=LOWEST)
    for writer, each in standard:
        if each.op_type == "ReduceMax" and opset >= _AXES_AS_INPUT_SINCE:
            each.inputs.append(writer.vector(each.attributes.pop("axes")))
    return opset
