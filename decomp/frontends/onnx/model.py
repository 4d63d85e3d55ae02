"""Reading an ONNX file and the tensors in it, without trusting either."""

import math
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from decomp.frontends.common.importer import well_formed
from decomp.frontends.common.limits import MAX_NESTING, MAX_OPS, within
from decomp.frontends.onnx.table import dtype_of
from decomp.support.paths import companion_file, read_bytes
from primitives.ir.types import MAX_RANK, Array
from shape_infer import FormatError

FunctionKey = tuple[str, str, str]


class Model:
    def __init__(self, path: Path, proto: ModelProto) -> None:
        self.path = path
        self.proto = proto
        self.functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
        self.is_ours = proto.producer_name == "primdecomp"
        self._function_sizes: dict[FunctionKey, int] = {}

    def function_of(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get(_function_key(node))

    def count_ops(self, nodes: Iterable[NodeProto], callers: tuple[FunctionKey, ...] = ()) -> int:
        """How many ops there are with every function inlined. Nothing is inlined to find out."""
        count = 0
        for node in nodes:
            key = _function_key(node)
            if key in callers:
                raise FormatError(f"{self.path} has a cycle: the function {node.op_type} calls itself.")
            if key in self.functions and key not in self._function_sizes:
                within(MAX_NESTING, len(callers) + 1, "nested functions")
                self._function_sizes[key] = self.count_ops(self.functions[key].node, (*callers, key))
            count += 1 + self._function_sizes.get(key, 0)
            count += sum(self.count_ops(graph.node, callers) for graph in subgraphs(node))
        return within(MAX_OPS, count, "ops")

    def array(self, tensor: TensorProto) -> Array:
        dtype = np.dtype(np.uint32) if tensor.data_type == TensorProto.UINT32 else dtype_of(tensor.data_type).numpy
        shape = tuple(tensor.dims)
        within(MAX_RANK, len(shape), f"axes of the tensor {tensor.name}")
        if any(size < 0 for size in shape):
            raise FormatError(f"{self.path}: the tensor {tensor.name} has a negative size, in {list(shape)}.")
        with well_formed(f"The tensor {tensor.name} in {self.path}"):
            if tensor.data_location != TensorProto.EXTERNAL:
                array = onnx.numpy_helper.to_array(tensor)
            else:
                data = self._external_bytes(tensor, math.prod(shape) * dtype.itemsize)
                array = np.frombuffer(data, dtype).reshape(shape)
        return np.asarray(array.view(np.uint8) != 0 if array.dtype == bool else array)

    def _external_bytes(self, tensor: TensorProto, length: int) -> bytes:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        file, offset = companion_file(self.path, fields["location"]), int(fields.get("offset", 0))
        if int(fields.get("length", length)) != length or offset < 0:
            raise FormatError(f"{self.path}: the place given for the tensor {tensor.name} does not fit its shape.")
        if offset + length > file.stat().st_size:
            raise FormatError(f"{file} is cut short: it ends before the tensor {tensor.name} does.")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)


def read_model(path: Path) -> Model:
    data = read_bytes(path)
    if not data:
        raise FormatError(f"{path} is empty.")
    if data.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is not a model, but a Git LFS pointer to one. Run `git lfs pull`.")
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} is not an ONNX model, or is cut short.") from error
    for part, present in (("graph", proto.HasField("graph")), ("opset version", len(proto.opset_import) > 0)):
        if not present:
            raise FormatError(f"{path} is not an ONNX model, or is cut short: it has no {part}.")
    opset = opsets_of(proto).get("", 1)
    for what, version, newest in (
        ("IR", proto.ir_version, onnx.IR_VERSION),
        ("opset", opset, onnx.defs.onnx_opset_version()),
    ):
        if version > newest:
            raise FormatError(
                f"{path} has {what} version {version}, newer than the {newest} of the installed onnx package."
            )
    model = Model(path, proto)
    model.count_ops(proto.graph.node)
    return model


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in owner.opset_import}


def domain_of(name: str) -> str:
    """The standard ops' domain has two spellings."""
    return "" if name == "ai.onnx" else name


def _function_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        local = {each.name for each in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _names_read(inner) if name not in local)


def in_running_order(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """The nodes, each after those that it reads."""
    listed = list(nodes)
    makers: dict[str, int] = {}
    for at, node in enumerate(listed):
        for name in filter(None, node.output):
            if makers.setdefault(name, at) != at:
                raise FormatError(f"Two nodes compute the value {name}.")
    needs = {at: {makers[name] for name in _names_read(node) if name in makers} for at, node in enumerate(listed)}
    if all(earlier < at for at, needed in needs.items() for earlier in needed):
        return listed
    try:
        return [listed[at] for at in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        names = [str(next(filter(None, listed[at].output))) for at in error.args[1][:10]]
        raise FormatError(f"The graph has a cycle: {' -> '.join(names)}.") from None
