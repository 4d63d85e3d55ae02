"""Writing ONNX."""

from pathlib import Path

from decomp.exporters.onnx.composites import KEPT
from decomp.extras import import_extra
from decomp.targets import Target
from primitives import NAMES, Graph

TARGET = Target("onnx", [*NAMES, *map(str, KEPT)], when={op.name: test for op, test in KEPT.items()})


def write_onnx(graph: Graph, path: Path) -> None:
    """Write a graph of the ops that `TARGET` accepts."""
    import_extra("onnx", "Writing ONNX")
    from decomp.exporters.onnx.model import write_model

    write_model(graph, path)
