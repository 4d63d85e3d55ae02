"""The table from ONNX ops to ours. Its entries are in `tables/`; an op without one uses its schema's function body.

An entry gets the schema's default for each attribute that the node leaves out. It may also declare the keywords
`version`, the opset in which the op last changed, and `outputs`, how many results the node takes. It returns a tuple for
several results, and a list for one sequence.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from decomp.frontends.common.table import Table, supported
from primitives import DType

onnx_op = Table(f"{__package__}.tables")

#: A graph attribute, such as a branch: a function from its inputs to its outputs.
Subgraph: TypeAlias = Callable[..., list[Any]]

_DTYPES = {
    1: DType.F32, 2: DType.U8, 3: DType.I8, 6: DType.I32, 7: DType.I64, 9: DType.BOOL, 10: DType.F16, 11: DType.F64,
    16: DType.BF16,
}  # fmt: skip
ELEMENT_TYPES = {dtype: number for number, dtype in _DTYPES.items()}


def dtype_of(element_type: int) -> DType:
    """The dtype that a `TensorProto.DataType` stands for."""
    if element_type not in _DTYPES:
        from onnx import TensorProto

        names = {number: name.lower() for name, number in TensorProto.DataType.items()}
        supported(False, f"The element type {names.get(element_type, element_type)}")
    return _DTYPES[element_type]
