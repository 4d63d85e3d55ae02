"""What the ONNX standard says about a node: whether it is valid, its defaults, and its definition by other ops."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs

from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.frontends.common.table import supported
from decomp.frontends.onnx.model import domain_of
from primitives import Value
from shape_infer import FormatError

#: Before this opset, ops broadcast by attribute, and say whether they are training.
_FIRST_MODERN_OPSET = 7
#: An op that changed after this one may mean something new.
NEWEST_OPSET = 29


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> Any:
    """None for an op that the standard does not have, in these opsets."""
    domain = domain_of(node.domain)
    schema = _find(node.op_type, opsets.get(domain, 0), domain)
    if schema is not None:
        supported(schema.since_version <= NEWEST_OPSET, f"Its form in opset {opsets[domain]}")
    return schema


def is_early(schema: Any) -> bool:
    """Whether this form of a standard op had been replaced by opset 7."""
    modern = _find(schema.name, _FIRST_MODERN_OPSET, schema.domain)
    return modern is not None and schema.since_version < modern.since_version


@functools.lru_cache(maxsize=4096)
def _find(op_type: str, version: int, domain: str) -> Any:
    known = 0 < version < 2**31 and defs.has(op_type, version, domain)
    return defs.get_schema(op_type, version, domain) if known else None


@functools.cache
def default_attributes(schema: Any) -> dict[str, AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def check_node(schema: Any, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
    for what, count, least, most in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            raise FormatError(f"It cannot have {count} {what}.")
    for name, formal in zip(node.input, schema.inputs):
        if not name and formal.option != defs.OpSchema.FormalParameterOption.Optional:
            raise FormatError(f"Its input {formal.name} is missing.")
    for name in attributes:
        supported(name in schema.attributes, f"Its attribute {name}, which the standard does not have,")
    for name, formal in schema.attributes.items():
        is_right = attributes[name].type == int(formal.type) if name in attributes else not formal.required
        if not is_right:
            raise FormatError(f"Its attribute {name} is missing, or is not of type {formal.type.name}.")


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: NodeProto, operands: Sequence[Any], opset: int) -> FunctionProto:
    """The standard's definition of a node by other ops. The node's attributes refer to no others."""
    fixed = [version for version in schema.function_opset_versions if version <= opset]
    versions = fixed or schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if fixed or not schema.has_context_dependent_function:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(operand).SerializeToString() for operand in operands]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise FormatError(f"It is not valid: {error}") from error
    function: FunctionProto = FunctionProto.FromString(body)
    supported(function.node, "This form of it")
    return function


def _type_of(operand: Any) -> TypeProto:
    if operand is None:
        return TypeProto()
    supported(isinstance(operand, Value), "An operand that is not a tensor")
    shape = [size if isinstance(size, int) else str(size) for size in operand.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_TYPES[operand.dtype], shape)
