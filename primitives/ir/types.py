"""Element types and tensor types."""

from __future__ import annotations

import re
from enum import Enum
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shape_infer import FormatError, Shape, ShapeError, Size, format_shape, product
from shape_infer.text import SizeParser

MAX_RANK = 32
Array: TypeAlias = NDArray[Any]


class DType(Enum):
    BOOL = "bool"
    I8 = "i8"
    U8 = "u8"
    I32 = "i32"
    I64 = "i64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    __hash__ = object.__hash__  # Enum's own is Python code, and dtypes are in every cache key

    def __eq__(self, other: object) -> bool:
        """`x.dtype == "f32"` and `x.dtype == np.float32` mean what they seem to."""
        if type(other) is DType or not isinstance(other, str | type | np.dtype):
            return self is other
        return self is DTYPE_WORDS.get(other if isinstance(other, str) else getattr(other, "__name__", str(other)))

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__

    @staticmethod
    def of(spec: Any) -> DType:
        """The dtype called `spec`: `"f32"`, `"F32"`, `"float32"`, or a NumPy dtype."""
        if isinstance(spec, DType):
            return spec
        try:
            return DTYPE_WORDS[spec.strip().lower() if isinstance(spec, str) else _numpy_name(np.dtype(spec))]
        except (KeyError, TypeError):
            raise ShapeError(f"The dtype {spec} is not one of {', '.join(map(str, DType))}.") from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is BF16:
            import ml_dtypes  # noqa: F401  (it teaches NumPy the name, and takes as long to import as all the rest)
        return np.dtype(_NUMPY_NAMES[self])

    @property
    def finfo(self) -> Any:
        """The precision and range of a floating dtype, as `numpy.finfo` gives them."""
        if self is BF16:
            import ml_dtypes

            return ml_dtypes.finfo(self.numpy)
        return np.finfo(self.numpy)

    @property
    def is_float(self) -> bool:
        return self in _FLOATS

    @property
    def is_integer(self) -> bool:
        return self is not BOOL and self not in _FLOATS

    @property
    def compute(self) -> DType:
        """The dtype that arithmetic is done in: f32 for f16 and bf16."""
        return F32 if self is F16 or self is BF16 else self

    @property
    def lowest(self) -> Any:
        """The identity of `max`."""
        if self is BOOL:
            return False
        return -np.inf if self.is_float else int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> Any:
        if self is BOOL:
            return True
        return np.inf if self.is_float else int(np.iinfo(self.numpy).max)


BOOL, I8, U8, I32, I64, F16, BF16, F32, F64 = (
    DType.BOOL, DType.I8, DType.U8, DType.I32, DType.I64, DType.F16, DType.BF16, DType.F32, DType.F64
)  # fmt: skip
_FLOATS = frozenset({F16, BF16, F32, F64})
_NUMPY_NAMES = dict(
    zip(DType, ("bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"))
)
#: Each dtype by its own name and by NumPy's.
DTYPE_WORDS = {name: dtype for dtype in DType for name in (dtype.value, _NUMPY_NAMES[dtype])}


@cache
def _numpy_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out anew each time, slowly


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @staticmethod
    def of(spec: Any) -> TensorType:
        """The type written as `"f32[N, 3, 2*H]"`, or that of an array."""
        if isinstance(spec, TensorType):
            return spec
        if isinstance(spec, np.ndarray | np.generic):
            return TensorType(DType.of(spec.dtype), spec.shape)
        start = re.match(r"\s*(\w+)\s*(?=\[)", spec) if isinstance(spec, str) else None
        if start is None:
            raise FormatError(f'A type should look like "f32[N, 3]" or "i64[]", but is {spec!r}.')
        parser = SizeParser(spec, start.end())
        shape = parser.shape()
        parser.finish()
        return TensorType(DType.of(start[1]), shape)
