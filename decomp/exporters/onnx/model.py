"""A graph as an ONNX model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from decomp.exporters.broadcasts import with_implicit_broadcasts
from decomp.exporters.onnx.backend import BACKEND
from decomp.exporters.onnx.control import write_graph
from decomp.exporters.onnx.opsets import settle_opset
from decomp.exporters.onnx.saving import PRODUCER, save_model
from decomp.exporters.onnx.writer import OnnxNode, Subgraph, Writer
from decomp.exporters.sizes import size_label
from decomp.foreign.onnx_types import ELEMENT_TYPES
from primitives import Graph, TensorType, Value
from shape_infer import DecompError


def write_model(graph: Graph, path: Path, *, stored_are_constants: bool = False) -> None:
    """A stored value is an initializer under its own name. Unless it is constant, it is an input too."""
    if not graph.outputs:
        raise DecompError("An ONNX model needs an output, but this graph has none.")
    _check_names(graph)
    lowered = with_implicit_broadcasts(BACKEND.lower(graph))
    writer = _write_nodes(lowered)
    opset = settle_opset(lowered, writer)
    inputs = {name: x for name, x in graph.inputs.items() if not (stored_are_constants and name in graph.stored)}
    used = {*inputs, *graph.outputs, *(name for node in writer.nodes for name in node.inputs)}
    arrays = {name: array for name, array in {**graph.stored, **writer.constants}.items() if name in used}
    save_model(_model(inputs, graph.outputs, writer, opset), arrays, path)


def _check_names(graph: Graph) -> None:
    """Inputs and outputs share one namespace, of UTF-8 text, in which the empty name means "omitted"."""
    names = [*graph.inputs, *graph.outputs, *graph.size_names]
    faults = [f"{name!r} is not a valid name" for name in names if not name or _text(name) != name]
    faults += [
        f"{name} names both an input and a different output"
        for name, value in graph.outputs.items()
        if graph.inputs.get(name, value) is not value
    ]
    if faults:
        raise DecompError(f"ONNX cannot keep this graph's names: {'; '.join(faults)}. Rename them.")


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _write_nodes(graph: Graph) -> Writer:
    writer = Writer(graph)
    writer.name_outputs(graph.output_names, write_graph(writer, graph))
    # Nothing reads the checks. ONNX Runtime starts from the last such node, so it runs them before the rest.
    for condition, message in writer.checks():
        writer.check(condition, message)
    return writer


def _declaration(name: str, value: Value) -> Any:
    shape = [size if isinstance(size, int) else size_label(size) for size in value.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape)


def _nested_declaration(name: str, type: TensorType) -> Any:
    """With no names of sizes: a runtime takes a name for one number, but a size that is read may differ each trip."""
    shape = [size if isinstance(size, int) else None for size in type.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[type.dtype], shape)


def _attribute(name: str, value: Any) -> Any:
    if not isinstance(value, Subgraph):
        return value
    takes, gives = ([_nested_declaration(*named) for named in side.items()] for side in (value.inputs, value.outputs))
    return helper.make_graph(_protos(value.nodes), name, takes, gives)


def _protos(nodes: Iterable[OnnxNode]) -> list[onnx.NodeProto]:
    protos = []
    for node in nodes:
        attributes = {name: _attribute(name, value) for name, value in node.attributes.items()}
        name = f"{_text(node.failure)} ({node.outputs[0]})" if node.failure else None
        protos.append(helper.make_node(node.op_type, node.inputs, node.outputs, name, **attributes))
    return protos


def _model(inputs: Mapping[str, Value], outputs: Mapping[str, Value], writer: Writer, opset: int) -> onnx.ModelProto:
    takes, gives = ([_declaration(*named) for named in side.items()] for side in (inputs, outputs))
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(
        helper.make_graph(_protos(writer.scope.nodes), "main", takes, gives),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name=PRODUCER,
    )
