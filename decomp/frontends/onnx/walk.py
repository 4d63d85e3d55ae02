"""Walking an ONNX graph, and the functions and subgraphs in it."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from decomp.frontends.common.importer import Refused, import_program, importer, is_installed
from decomp.frontends.common.limits import MAX_NESTING, within
from decomp.frontends.common.table import Entry, supported
from decomp.frontends.onnx import schemas
from decomp.frontends.onnx.model import Model, domain_of, in_running_order, opsets_of, subgraphs
from decomp.frontends.onnx.reference import InOnnxRuntime
from decomp.frontends.onnx.table import (
    FOR_ONE_PROCESSOR,
    PROCESSOR_DOMAINS,
    REFUSED,
    Unsigned32,
    constant_of,
    contrib_op,
    dtype_of,
    early_op,
    onnx_op,
)
from primitives import Graph, Value
from primitives.checks import check
from primitives.ir.node import Origin
from shape_infer import FormatError, Size, UnsupportedOpError, parse_size, symbol
from shape_infer.errors import did_you_mean

#: An integer initializer above this many elements is data, such as quantized weights, and not a setting.
_LARGEST_SETTING = 4096
_ANONYMOUS = ("", "?", "None", "-1")


def translate_model(model: Model) -> Graph:
    def in_framework(graph: Graph) -> InOnnxRuntime | None:
        return InOnnxRuntime(model, graph) if is_installed("onnxruntime") else None

    return import_program(model.path, partial(_translate_main_graph, model), "ONNX Runtime", in_framework)


def _translate_main_graph(model: Model) -> dict[str, Value]:
    graph, frame = model.proto.graph, Frame(model, opsets_of(model.proto))
    if graph.sparse_initializer:
        raise UnsupportedOpError(f"{model.path} has sparse initializers, which are not supported.")
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    declared = {info.name: info for info in graph.input}
    read: Callable[[], Any]
    for name in declared | initializers:
        if name in initializers:
            read = partial(_initializer, model, initializers[name], overridable=name in declared)
        else:
            read = partial(_data, model, declared[name])
        frame.values[name] = importer().step(Origin("input", _text(name)), read)
    frame.run(graph.node)
    return {
        info.name: importer().step(Origin("output", _text(info.name)), partial(_output, frame, info))
        for info in graph.output
    }


def _text(name: str | bytes) -> str:
    if not isinstance(name, str) or not name:
        raise FormatError(f"The name {name!r} is empty, or is not UTF-8 text.")
    return name


def _data(model: Model, info: ValueInfoProto) -> Value:
    supported(info.type.HasField("tensor_type"), "An input that is not a tensor")
    tensor = info.type.tensor_type
    supported(tensor.HasField("shape"), "An input of unknown rank")
    return importer().data(info.name, dtype_of(tensor.elem_type), [_dim(model, each) for each in tensor.shape.dim])


def _dim(model: Model, dim: onnx.TensorShapeProto.Dimension) -> Size | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    if dim.dim_param in _ANONYMOUS:
        return None
    # To the standard, `past + 1` is only a name, and some exporters give it to an axis of any size.
    if model.is_ours:
        with suppress(FormatError):
            if str(size := parse_size(_text(dim.dim_param))) == dim.dim_param:
                return size
    return symbol(_text(dim.dim_param))


def _initializer(model: Model, tensor: TensorProto, *, overridable: bool) -> Value | Unsigned32:
    array = model.array(tensor)
    is_setting = array.size == 0 or (array.dtype.kind in "biu" and array.size <= _LARGEST_SETTING)
    if not overridable and (is_setting or model.is_ours):  # we declare every weight as an input
        return constant_of(array)
    dtype_of(tensor.data_type)  # refuses uint32
    # Exporters store a formula's literals, and masks of infinities, as they do weights.
    is_literal = (array.ndim == 0 and not overridable) or not np.isfinite(array).all()
    return importer().parameter(tensor.name, array, frozen=is_literal)


def _output(frame: "Frame", info: ValueInfoProto) -> Value:
    value = frame.read(info.name)
    if value is Refused:
        raise Refused
    supported(isinstance(value, Value), "An output that is not a tensor")
    if declared := info.type.tensor_type.elem_type:
        check(value.dtype is dtype_of(declared), f"It is declared as {dtype_of(declared)}, but is {value.type}.")
    result: Value = value
    return result


@dataclass(frozen=True)
class Frame:
    """The names that the nodes of one graph or function can see."""

    model: Model
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    #: The attributes of the call, for a function's nodes to refer to.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    #: The places of the enclosing nodes.
    path: tuple[str, ...] = ()
    #: Within a standard op's function body, the node that the user knows.
    origin: Origin | None = None

    def read(self, name: str) -> Any:
        if name and name not in self.values:
            known = [each for each in self.values if isinstance(each, str)]
            raise FormatError(f"Nothing computes or stores the value {name}.{did_you_mean(str(name), known)}")
        return self.values[name] if name else None

    def run(self, nodes: Iterable[NodeProto]) -> None:
        within(MAX_NESTING, len(self.path), "nested functions and subgraphs")
        for node in in_running_order(nodes):
            place = str(node.name or next(filter(None, node.output), "an unnamed node"))
            op = f"{domain_of(node.domain) or 'onnx'}.{node.op_type}"
            origin = self.origin or Origin(op, " > ".join((*self.path, place)) + _in_module(node))
            results = importer().step(origin, partial(self._translate, node, place))
            if taken := next((name for name in node.output if name and name in self.values.maps[0]), None):
                raise FormatError(f"{op} computes a value, but the name {taken} already exists.")
            self.values.update(zip(node.output, [Refused] * len(node.output) if results is Refused else results))

    def _translate(self, node: NodeProto, place: str) -> list[Any]:
        inner = replace(self, path=(*self.path, place))
        operands = [self.read(name) for name in node.input]
        attributes = self._attributes_of(node)
        if (function := self.model.function_of(node)) is not None:
            results = inner._call(function, operands, attributes)
        elif (schema := schemas.schema_of(node, self.opsets)) is not None:
            results = inner._translate_standard(schema, node, operands, attributes)
        else:
            results = inner._translate_contrib(node, operands, attributes)
        wanted = [at for at, name in enumerate(node.output) if name]
        supported(all(at < len(results) for at in wanted), f"A form with {len(node.output)} outputs")
        return results

    def _attributes_of(self, node: NodeProto) -> dict[str, AttributeProto]:
        given = {
            each.name: self.arguments.get(each.ref_attr_name) if each.ref_attr_name else each for each in node.attribute
        }
        return {name: attribute for name, attribute in given.items() if attribute is not None}

    def _translate_contrib(self, node: NodeProto, operands: list[Any], given: dict[str, AttributeProto]) -> list[Any]:
        domain = domain_of(node.domain)
        entry = contrib_op.entries.get(f"{domain or 'onnx'}.{node.op_type}")
        if entry is None:
            raise UnsupportedOpError(FOR_ONE_PROCESSOR if domain in PROCESSOR_DOMAINS else "It has no translation.")
        supported(not domain or self.opsets.get(domain, 1) == 1, f"Its form in opset {self.opsets.get(domain)}")
        if any(operand is Refused for operand in operands):
            raise Refused
        return entry(operands, {name: self._plain(each) for name, each in given.items()})

    def _translate_standard(
        self, schema: Any, node: NodeProto, operands: list[Any], given: dict[str, AttributeProto]
    ) -> list[Any]:
        entry = None if schema.domain else onnx_op.entries.get(schema.name)
        if schemas.is_early(schema):
            entry = early_op.entries.get(schema.name, entry)
        if entry is None and (schema.name in REFUSED or not schemas.has_body(schema)):
            raise UnsupportedOpError(REFUSED.get(schema.name, "It has no translation."))
        schemas.check_node(schema, node, given)
        given.pop("consumed_inputs", None)  # before opset 6, which operands' memory a runtime may reuse
        if any(operand is Refused for operand in operands):
            for graph in subgraphs(node):  # for what else is refused in there
                with suppress(Refused):
                    self._run_subgraph(graph, *[Refused] * len(graph.input))
            raise Refused
        if entry is not None:
            try:
                return self._call_entry(entry, schema, node, operands, given)
            except UnsupportedOpError:
                if not schemas.has_body(schema):
                    raise
        return replace(self, origin=importer().origin)._call_body(schema, node, operands, given)

    def _call_entry(
        self, entry: Entry, schema: Any, node: NodeProto, operands: list[Any], given: dict[str, AttributeProto]
    ) -> list[Any]:
        defaults = schemas.default_attributes(schema)

        def is_passed(name: str) -> bool:
            """An attribute that the entry lacks does no harm at its default. Otherwise the entry refuses it."""
            if entry.declares(name) or entry.takes_any_attribute or name not in defaults:
                return True
            return name in given and bool(self._plain(given[name]) != self._plain(defaults[name]))

        attributes = {name: self._plain(each) for name, each in (defaults | given).items() if is_passed(name)}
        offered = {"version": schema.since_version, "outputs": len(node.output), "is_ours": self.model.is_ours}
        return entry(operands, attributes | {name: each for name, each in offered.items() if entry.declares(name)})

    def _call_body(
        self, schema: Any, node: NodeProto, operands: list[Any], given: dict[str, AttributeProto]
    ) -> list[Any]:
        """As in our own ops, f16 and bf16 are computed in f32, wherever the operands say what to round back to."""
        dtypes = {formal.type_str: x.dtype for formal, x in zip(schema.inputs, operands) if isinstance(x, Value)}
        narrowed = [dtypes.get(formal.type_str) for formal, name in zip(schema.outputs, node.output)]
        if all(dtype is not None for dtype, name in zip(narrowed, node.output) if name):
            operands = [x.astype(x.dtype.compute) if isinstance(x, Value) else x for x in operands]
        body = schemas.body_of(schema, _with_attributes(node, given), operands, self.opsets[schema.domain])
        results = self._call(body, operands, schemas.default_attributes(schema) | given)
        return [x.astype(dtype) if dtype and isinstance(x, Value) else x for x, dtype in zip_longest(results, narrowed)]

    def _plain(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return partial(self._run_subgraph, attribute.g)
        if attribute.type == AttributeProto.TENSOR:
            return self.model.array(attribute.t)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode() for each in attribute.strings]
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode()
        return onnx.helper.get_attribute_value(attribute)

    def _call(self, function: FunctionProto, operands: Sequence[Any], given: Mapping[str, AttributeProto]) -> list[Any]:
        frame = replace(
            self,
            opsets={**self.opsets, **opsets_of(function)},
            values=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, operands))),
            arguments={**{each.name: each for each in function.attribute_proto}, **given},
        )
        frame.run(function.node)
        return [frame.values.get(name) for name in function.output]

    def _run_subgraph(self, graph: GraphProto, *operands: Any) -> list[Any]:
        if len(operands) != len(graph.input):
            raise FormatError(f"Its subgraph should have {len(operands)} inputs, but has {len(graph.input)}.")
        local = {tensor.name: constant_of(self.model.array(tensor)) for tensor in graph.initializer}
        local.update(zip((info.name for info in graph.input), operands))
        frame = replace(self, values=self.values.new_child(local))
        frame.run(graph.node)
        results = [frame.read(info.name) for info in graph.output]
        if any(result is Refused for result in results):
            raise Refused
        return results


def _with_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    resolved = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
    for name, attribute in zip(attributes, resolved.attribute):
        attribute.name = name
    return resolved


def _in_module(node: NodeProto) -> str:
    """PyTorch's exporter lists the modules around a node, and then the node: `['', 'net', 'net.fc', 'linear']`."""
    listed = (str(each.value) for each in node.metadata_props if each.key == "pkg.torch.onnx.name_scopes")
    modules = re.findall(r"'([^']*)'", next(listed, ""))[:-1]
    return f" in {modules[-1]}" if modules and modules[-1] else ""
