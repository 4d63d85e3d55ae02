"""What ONNX calls our dtypes."""

from primitives.ir.types import BF16, BOOL, F16, F32, F64, I8, I32, I64, U8

#: The numbers of `TensorProto.DataType`.
ELEMENT_TYPES = {F32: 1, U8: 2, I8: 3, I32: 6, I64: 7, BOOL: 9, F16: 10, F64: 11, BF16: 16}
UINT32 = 12
