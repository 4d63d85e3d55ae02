"""Writing ONNX."""

from decomp.decomposition.target import Target
from decomp.exporters.onnx.composites import KEPT
from decomp.exporters.onnx.layers import is_plain_layer
from decomp.exporters.spellings import CONTROL_FORMS, format_target
from decomp.ops import recurrent, recurrent_grad
from primitives import Graph
from primitives.ir.mapping import all_nodes

_WITHOUT_LAYERS = format_target("onnx", KEPT | CONTROL_FORMS)
#: Made last, so that the name means this one.
TARGET = format_target("onnx", KEPT | CONTROL_FORMS | {recurrent: is_plain_layer})


def target_for(graph: Graph) -> Target:
    """A layer's gradient needs gates that only the loop keeps, and beside that loop a whole layer is wasted."""
    return _WITHOUT_LAYERS if any(node.op is recurrent_grad for node in all_nodes(graph)) else TARGET
