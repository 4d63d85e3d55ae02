"""A graph as an ONNX model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

import primitives as p
from decomp import ops
from decomp.exporters.broadcasts import with_implicit_broadcasts
from decomp.exporters.confines import Confines
from decomp.exporters.functions import DESCRIPTIONS, Function, call
from decomp.exporters.onnx import TARGET
from decomp.exporters.onnx.attributes import attribute_of
from decomp.exporters.onnx.backend import backend_for
from decomp.exporters.onnx.control import write_graph
from decomp.exporters.onnx.opsets import settle_opset
from decomp.exporters.onnx.saving import PRODUCER, save_model
from decomp.exporters.onnx.writer import OnnxNode, Subgraph, Writer
from decomp.exporters.preparing import prepared
from decomp.exporters.sizes import checks_of, size_label
from decomp.foreign.onnx_types import ELEMENT_TYPES
from primitives import Graph, TensorType, Value
from shape_infer import DecompError

#: A version of the IR.
_FUNCTIONS_SINCE = 8
_SPELLED_WITH_A_GATHER = p.argsort, ops.recurrent


def write_model(graph: Graph, path: Path, confines: Confines, *, stored_are_constants: bool = False) -> None:
    """A stored value is an initializer under its own name. Unless it is constant, it is an input too."""
    if not graph.outputs:
        raise DecompError("An ONNX model needs an output, but this graph has none.")
    _check_names(graph)
    lowered = with_implicit_broadcasts(_prepared(graph, confines))
    writer = _write_nodes(lowered, confines)
    called = dict.fromkeys(node.function for node in writer.nodes if node.function)
    functions = {function: _write_function(function, confines) for function in called}
    opset = settle_opset({lowered: writer} | {function.body: each for function, each in functions.items()})
    inputs = {name: x for name, x in graph.inputs.items() if not (stored_are_constants and name in graph.stored)}
    used = {*inputs, *graph.outputs, *(name for node in writer.nodes for name in node.inputs)}
    arrays = {name: array for name, array in {**graph.stored, **writer.constants}.items() if name in used}
    save_model(_Protos(functions, opset).model(inputs, graph.outputs, writer), arrays, path)


def _prepared(graph: Graph, confines: Confines) -> Graph:
    also_called = () if confines.has(p.gather) else _SPELLED_WITH_A_GATHER
    lowered = prepared(graph, TARGET, backend_for, confines, also_called)
    bodies = [node.attrs["function"].body for node in lowered.nodes if node.op is call]
    if confines.computes_in_f16 and any(each.depth for each in (lowered, *bodies)):
        # Where ONNX Runtime puts in casts of its own, it loses tensors that a loop reads from outside.
        return _prepared(graph, confines._replace(computes_in_f16=False))
    return lowered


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


def _write_nodes(graph: Graph, confines: Confines) -> Writer:
    writer = Writer(graph, confines)
    writer.name_outputs(graph.output_names, write_graph(writer, graph))
    # Nothing reads the checks. ONNX Runtime starts from the last such node, so it runs them before the rest.
    for condition, message in writer.checks():
        writer.check(condition, message)
    return writer


def _size_inputs(function: Function) -> list[str]:
    return [f"size.{number}" for number in range(len(function.size_names))]


def _write_function(function: Function, confines: Confines) -> Writer:
    body = with_implicit_broadcasts(function.body)
    writer = Writer(body, confines)
    for name, tensor in zip(function.size_names, _size_inputs(function)):
        writer.define_size(name, tensor)
    writer.name_outputs(body.output_names, write_graph(writer, body, checks_of(function.requirements)))
    return writer


def _declaration(name: str, value: Value) -> Any:
    shape = [size if isinstance(size, int) else size_label(size) for size in value.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape)


def _nested_declaration(name: str, type: TensorType) -> Any:
    """With no names of sizes: a runtime takes a name for one number, but a size that is read may differ each trip."""
    shape = [size if isinstance(size, int) else None for size in type.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[type.dtype], shape)


class _Protos:
    """Nodes, functions and the model, as ONNX's messages."""

    def __init__(self, functions: Mapping[Function, Writer], opset: int) -> None:
        self._functions = functions
        self._standard = [helper.make_opsetid("", opset)]
        #: A body suits one choice of types and attributes, so an op may have several. Each has a domain of its own,
        #: since ONNX Runtime 1.22 takes all the overloads of a function for one.
        self._domains: dict[Function, str] = {}
        counts = Counter[tuple[str, str]]()
        for function in functions:
            name = function.domain, function.op.name
            counts[name] += 1
            self._domains[function] = function.domain if counts[name] == 1 else f"{function.domain}.{counts[name]}"

    def model(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value], writer: Writer) -> onnx.ModelProto:
        takes, gives = ([_declaration(*named) for named in side.items()] for side in (inputs, outputs))
        domains = dict.fromkeys(self._domains.values())
        return helper.make_model(
            helper.make_graph(self._nodes(writer.scope.nodes), "main", takes, gives),
            opset_imports=[*self._standard, *(helper.make_opsetid(domain, 1) for domain in domains)],
            functions=[self._function(*each) for each in self._functions.items()],
            ir_version=max(helper.find_min_ir_version_for(self._standard), _FUNCTIONS_SINCE if domains else 0),
            producer_name=PRODUCER,
        )

    def _function(self, function: Function, writer: Writer) -> onnx.FunctionProto:
        """It has no initializers, so its constants are nodes."""
        used = {name for node in writer.nodes for name in node.inputs}
        arrays = {name: numpy_helper.from_array(array) for name, array in writer.constants.items() if name in used}
        constants = [helper.make_node("Constant", [], [name], value=array) for name, array in arrays.items()]
        return helper.make_function(
            self._domains[function],
            function.op.name,
            [*function.operands, *_size_inputs(function)],
            function.body.output_names,
            [*constants, *self._nodes(writer.scope.nodes)],
            self._standard,
            attributes=[*function.op.attribute_names, *DESCRIPTIONS],
        )

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        if isinstance(value, Subgraph):
            sides = value.inputs, value.outputs
            takes, gives = ([_nested_declaration(*named) for named in side.items()] for side in sides)
            value = helper.make_graph(self._nodes(value.nodes), name, takes, gives)
        return helper.make_attribute(name, value)

    def _nodes(self, nodes: Iterable[OnnxNode]) -> list[onnx.NodeProto]:
        protos = []
        for node in nodes:
            name = f"{_text(node.failure)} ({node.outputs[0]})" if node.failure else None
            proto = helper.make_node(node.op_type, node.inputs, node.outputs, name)
            convert = self._attribute if node.function is None else attribute_of
            proto.attribute.extend(convert(*named) for named in sorted(node.attributes.items()))
            if node.function is not None:
                proto.domain = self._domains[node.function]
            protos.append(proto)
        return protos
