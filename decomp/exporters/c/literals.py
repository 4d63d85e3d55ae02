"""Text and arrays as C."""

import re
import textwrap

import numpy as np

from decomp.codegen.c.text import STORED_AS, literal, table
from primitives import DType
from primitives.ir.types import Array

#: A larger array is written as a string of its bytes, which compilers read ten times as fast, in far less memory.
_MOST_NUMBERS = 4096
_BYTES_PER_LINE = 64
_OCTAL = np.array([b"\\%03o" % byte for byte in range(256)])


def string(text: str) -> str:
    """A literal of the text's UTF-8. A question mark could start a trigraph."""
    encoded = text.encode(errors="surrogatepass")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: _OCTAL[ord(byte[0])], encoded)
    return f'"{escaped.decode()}"'


def array_definition(name: str, array: Array) -> str:
    """Defines `name` so that its address is that of the elements, bit for bit."""
    dtype, flat = DType.of(array.dtype), np.ascontiguousarray(array).reshape(-1)
    element = STORED_AS[dtype]
    if element == "u16":
        dtype, flat = DType.I32, flat.view(np.uint16)
    if flat.size <= _MOST_NUMBERS and not np.isnan(flat).any():
        numbers = ", ".join(literal(number, dtype) for number in flat.tolist())
        return "\n".join(table(f"{element} {name}", textwrap.wrap(numbers, 116, break_on_hyphens=False)))
    escaped = _OCTAL[flat.astype(flat.dtype.newbyteorder("<")).view(np.uint8)].tobytes().decode()
    width = _OCTAL.itemsize * _BYTES_PER_LINE
    lines = (f'    "{escaped[start : start + width]}"' for start in range(0, len(escaped), width))
    members = f"char bytes[{flat.nbytes + 1}]; {element} elements[{flat.size}];"
    return "\n".join([f"static const union {{ {members} }} {name} = {{", *lines, "};"])
