"""Our attributes as ONNX's, for the call of a function."""

from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from decomp.exporters.functions import is_number


def attribute_of(name: str, value: Any) -> AttributeProto:
    """A flag is 0 or 1, and a table of numbers is a tensor. What ONNX has no type for, as a dynamic size, is text."""
    parts = value if isinstance(value, tuple) else (value,)
    if value == ():
        return helper.make_attribute(name, [], attr_type=AttributeProto.INTS)
    if all(map(is_number, parts)):
        kind = float if any(isinstance(part, float) for part in parts) else int
        return helper.make_attribute(name, list(map(kind, parts)) if parts is value else kind(value))
    is_table = all(isinstance(row, tuple) and len(row) == len(parts[0]) and all(map(is_number, row)) for row in parts)
    if is_table:
        return helper.make_attribute(name, numpy_helper.from_array(np.array(value)))
    texts = [str(part).encode(errors="replace") for part in parts]
    return helper.make_attribute(name, texts if parts is value else texts[0])
