"""The arrays that a compiled graph takes, whichever backend runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decomp.runtime.machine import expect_memory
from primitives import DType, Graph, TensorType
from primitives.ir.graph import arguments_by_name
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError


def gather_inputs(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Array]:
    """An array for each input, in order: dense, aligned, in native byte order, and of the right dtype."""
    given = arguments_by_name(graph, args, kwargs)
    return [
        as_input(name, given[name] if name in given else graph.stored[name], value.type)
        for name, value in graph.inputs.items()
    ]


def as_input(name: str, given: Any, type: TensorType) -> Array:
    """Python numbers and lists have no dtype of their own, so take the input's if they are of its kind."""
    wanted = type.dtype.numpy
    if given.__class__ is np.ndarray and given.dtype == wanted and given.flags.c_contiguous and given.flags.aligned:
        return given
    try:
        array = np.asarray(given)
        if isinstance(given, int | float | list | tuple) and not isinstance(given, np.generic):
            array = np.array(given, wanted) if _may_become(array, type.dtype) else array
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ShapeError(f"Input {name} should be a {type} array, but cannot be read as one: {error}") from None
    if array.dtype.newbyteorder("=") != wanted or isinstance(given, np.ma.MaskedArray):
        actual = "is a masked array" if isinstance(given, np.ma.MaskedArray) else f"has dtype {array.dtype}"
        raise ShapeError(f"Input {name} should be {type}, but {actual}. Convert it to a {wanted} array first.")
    expect_memory(0 if array.flags.c_contiguous else array.nbytes)
    try:
        return np.require(array, wanted, ["C", "A"])
    except (MemoryError, ValueError) as error:
        raise DecompError(f"There is not enough memory for a dense copy of input {name}: {error}") from None


def _may_become(numbers: Array, dtype: DType) -> bool:
    if dtype.is_float or not numbers.size:
        return numbers.dtype.kind in "biuf"
    return numbers.dtype.kind in ("b" if dtype is DType.BOOL else "iu")
