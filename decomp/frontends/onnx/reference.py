"""Running the source model in ONNX Runtime, for `verify` to compare with."""

import functools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto, helper, numpy_helper

from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.foreign.runtimes import Runner, load_exported
from decomp.frontends.onnx.model import Model
from primitives import Graph
from primitives.ir.types import Array


class InOnnxRuntime:
    """The model with its stored inputs made into plain ones, so that any values can be tried."""

    def __init__(self, model: Model, graph: Graph) -> None:
        source = model.proto
        inputs = [info for info in source.graph.input if info.name in graph.inputs.keys() - graph.stored.keys()]
        for name, array in graph.stored.items():
            inputs.append(helper.make_tensor_value_info(name, ELEMENT_TYPES[graph.inputs[name].dtype], array.shape))
        constants = [tensor for tensor in source.graph.initializer if tensor.name not in graph.inputs]
        alone = ModelProto(
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
            graph=helper.make_graph(source.graph.node, "source", inputs, source.graph.output, constants),
        )
        for tensor in _external_tensors(alone):
            tensor.CopyFrom(numpy_helper.from_array(model.array(tensor), tensor.name))
        self._serialized = alone.SerializeToString()

    @functools.cached_property
    def _run(self) -> Runner:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "source.onnx")
            file.write_bytes(self._serialized)
            return load_exported(file)

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        return self._run(arrays)


def _external_tensors(message: Any) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield from [message] if message.data_location == TensorProto.EXTERNAL else []
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if hasattr(content, "ListFields") else content:
                yield from _external_tensors(part)
