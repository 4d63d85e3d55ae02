"""An ONNX model file, and its weights beside it where they are too large for one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper

from decomp.exporters.broadcasts import with_implicit_broadcasts
from decomp.exporters.onnx.backend import BACKEND
from decomp.exporters.onnx.ops import SPELLINGS
from decomp.exporters.onnx.writer import Writer
from decomp.exporters.sizes import size_label
from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.support.atomic import replacing
from primitives import Graph, Value
from primitives.ir.types import Array
from shape_infer import DecompError

OPSET, OPSET_OF_CUMPROD = 21, 26
#: Protocol Buffers stop at 2 GiB, and the nodes need some of that.
MAX_INLINE_BYTES = 2**31 - 2**27
#: Smaller tensors, among them the shapes that shape inference reads, always stay in the model.
MIN_EXTERNAL_BYTES = 1024
#: So that a runtime can map each external tensor into memory.
ALIGNMENT = 4096


def write_model(graph: Graph, path: Path) -> None:
    if not graph.outputs:
        raise DecompError("An ONNX model needs an output, but this graph has none.")
    _check_names(graph)
    writer = _write_nodes(with_implicit_broadcasts(BACKEND.lower(graph)))
    read = {name for node in writer.nodes for name in node.inputs}
    arrays = {**graph.stored, **{name: array for name, array in writer.constants.items() if name in read}}
    model = _model(graph, writer)
    if sum(array.nbytes for array in arrays.values()) <= MAX_INLINE_BYTES:
        with replacing(path) as (draft,):
            _add_initializers(model, arrays)
            draft.write_bytes(model.SerializeToString())
    else:
        with replacing(path.with_name(f"{path.name}.data"), path) as (weights, draft), weights.open("wb") as file:
            _add_initializers(model, arrays, file)
            draft.write_bytes(model.SerializeToString())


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
    for node in graph.nodes:
        writer.names[node.output] = SPELLINGS.write(writer, node)
        if node.output.dtype.is_integer and not writer.unchecked.isdisjoint(node.inputs):
            writer.unchecked.add(node.output)
    writer.name_outputs(graph.output_names, graph.outputs.values())
    # Nothing reads the checks. ONNX Runtime starts from the last such node, so it runs them before the rest.
    for condition, message in writer.checks():
        writer.check(condition, _text(message))
    return writer


def _declaration(name: str, value: Value) -> Any:
    shape = [size if isinstance(size, int) else size_label(size) for size in value.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape)


def _model(graph: Graph, writer: Writer) -> onnx.ModelProto:
    nodes = [helper.make_node(n.op_type, n.inputs, n.outputs, n.name or None, **n.attributes) for n in writer.nodes]
    inputs, outputs = ([_declaration(*named) for named in side.items()] for side in (graph.inputs, graph.outputs))
    opsets = [helper.make_opsetid("", OPSET_OF_CUMPROD if any(n.op_type == "CumProd" for n in nodes) else OPSET)]
    return helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="primdecomp",
    )


def _add_initializers(model: onnx.ModelProto, arrays: Mapping[str, Array], external: BinaryIO | None = None) -> None:
    for name, array in arrays.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if external is None or array.nbytes < MIN_EXTERNAL_BYTES:
            tensor.raw_data = data.tobytes()
            continue
        external.write(bytes(-external.tell() % ALIGNMENT))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in dict(location=Path(external.name).name, offset=external.tell(), length=array.nbytes).items():
            tensor.external_data.add(key=key, value=str(value))
        external.write(data.data)
