"""Arrays whose elements are written out in a `.dg` file."""

import math
from typing import Any

import numpy as np

from primitives.ir.types import BOOL, F32, I64, Array, DType
from shape_infer import FormatError, Shape


def array_from(elements: Any, dtype: DType | None, shape: Shape | None = None) -> Array:
    """The array of a number or nested tuples. Only `shape` can tell the shape of one with no elements."""
    found, level = [], [elements]
    while level and all(type(each) is tuple for each in level):
        if len(lengths := set(map(len, level))) > 1:
            raise FormatError(f"The rows should be equally long, but have {min(lengths)} and {max(lengths)} elements.")
        found.append(lengths.pop())
        level = [part for each in level for part in each]
    dtype = dtype or _default_dtype(level)
    for element in level:
        _check_element(element, dtype)
    is_empty = not level and shape is not None and all(type(size) is int for size in shape) and 0 in shape
    try:
        with np.errstate(over="ignore"):
            flat = np.array(level, np.float64 if dtype.is_float else dtype.numpy).astype(dtype.numpy)
        return flat.reshape(shape if is_empty else found)  # type: ignore[arg-type]
    except (ValueError, OverflowError) as error:
        raise FormatError(f"These elements do not make an array of {dtype}: {error}.") from None


def _default_dtype(elements: list[Any]) -> DType:
    kinds = set(map(type, elements))
    return BOOL if kinds == {bool} else I64 if kinds == {int} else F32


def _check_element(element: Any, dtype: DType) -> None:
    if not isinstance(element, int | float):
        raise FormatError(f"An array holds numbers, all at one depth, but this has {element!r}.")
    if dtype.is_float:
        return
    if not (dtype.lowest <= element <= dtype.highest and element == math.floor(element)):
        raise FormatError(f"{element} is not a value of {dtype}.")
