"""The table from ONNX ops to ours. Its entries are in `tables/`.

An op without an entry, or in a form that its entry refuses, is read from its schema's function body, if it has one.

An entry gets the schema's default for each attribute that the node leaves out. It may also declare the keywords
`version`, the opset in which the op last changed; `outputs`, how many results the node takes; and `is_ours`, whether
`decomp.export` wrote the model. It returns a tuple for several results, and a list for one sequence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.frontends.common.table import Table
from primitives import DType, Value, constant
from primitives.ir.types import Array
from shape_infer import UnsupportedOpError

onnx_op = Table(f"{__package__}.tables")
#: The forms before opset 7 that the entries of `onnx_op` do not read.
early_op = Table(f"{__package__}.early")
#: The ops that ONNX Runtime adds to the standard, as `<domain>.<name>`. They have no schema here: an entry's signature
#: says what it takes, with ONNX Runtime's defaults.
contrib_op = Table(f"{__package__}.contrib")

#: A graph attribute, such as a branch: a function from its inputs to its outputs.
Subgraph: TypeAlias = Callable[..., list[Any]]

#: Ops that will never have an entry, and why.
REFUSED = {
    "Bernoulli": "The standard's text draws 1 with the given chance, and its function body draws 0. Use RandomUniform.",
}
#: Domains whose ops have their tensors laid out for one processor.
PROCESSOR_DOMAINS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
FOR_ONE_PROCESSOR = (
    "ONNX Runtime laid it out for one processor. Save the model with graph_optimization_level set to "
    "ORT_ENABLE_EXTENDED, or load the original."
)
_DTYPES = {number: dtype for dtype, number in ELEMENT_TYPES.items()}


@dataclass(frozen=True, eq=False)
class Unsigned32:
    """A uint32 tensor on its way through Cast and BitShift, which is how ONNX spells a logical shift of an i32."""

    wide: Value

    @classmethod
    def of(cls, x: Value) -> Self:
        return cls(x.astype(DType.I64) % 2**32)


def dtype_of(element_type: int) -> DType:
    """The dtype that a `TensorProto.DataType` stands for."""
    if element_type not in _DTYPES:
        from onnx import TensorProto

        names = {number: name.lower() for name, number in TensorProto.DataType.items()}
        raise UnsupportedOpError(f"The element type {names.get(element_type, element_type)} is not supported.")
    return _DTYPES[element_type]


def constant_of(array: Array) -> Value | Unsigned32:
    return Unsigned32(constant(array, DType.I64)) if array.dtype == np.uint32 else constant(array)
