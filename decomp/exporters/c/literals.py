"""Text and arrays as C. An array's definition comes in pieces."""

import textwrap
from collections.abc import Iterator

import numpy as np

from decomp.codegen.c.text import ELEMENTS
from decomp.codegen.plain.syntax import literal
from decomp.lowerings.precision import HALVES
from primitives import DType
from primitives.ir.types import Array

#: A larger array is written as a string of its bytes, which compilers read ten times as fast, in far less memory.
_MOST_NUMBERS = 4096
#: The least limit on a line that ISO C allows is 4095 characters.
_BYTES_PER_LINE = 1000
#: A question mark could start a trigraph.
_PRINTED = set(range(ord(" "), ord("~") + 1)) - set(b'"\\?')
_SPELLINGS = np.array([bytes([byte]) if byte in _PRINTED else b"\\%03o" % byte for byte in range(256)])


def _quoted(data: Array) -> str:
    """NumPy pads the shorter spellings with NULs."""
    return '"' + _SPELLINGS[data].tobytes().replace(b"\0", b"").decode() + '"'


def string(text: str) -> str:
    """A literal of the text's UTF-8."""
    return _quoted(np.frombuffer(text.encode(errors="surrogatepass"), np.uint8))


def readable_array(name: str, array: Array) -> Iterator[str]:
    """As numbers, each of which is exact. Only a NaN loses its sign and payload."""
    dtype, flat = DType.of(array.dtype), np.ascontiguousarray(array).reshape(-1)
    yield f"static const {ELEMENTS[dtype]} {name}[{max(flat.size, 1)}] = {{\n"
    if dtype in HALVES:
        dtype, flat = DType.I32, flat.view(np.uint16)
    for start in range(0, max(flat.size, 1), _MOST_NUMBERS):
        numbers = (f"{literal(number, dtype).text}," for number in flat[start : start + _MOST_NUMBERS].tolist() or [0])
        yield "".join(f"    {line}\n" for line in textwrap.wrap(" ".join(numbers), 116, break_on_hyphens=False))
    yield "};\n\n"


def exact_array(name: str, array: Array) -> Iterator[str]:
    """Defines `name` so that its address is that of the elements, bit for bit."""
    dtype, flat = DType.of(array.dtype), np.ascontiguousarray(array).reshape(-1)
    if flat.size <= _MOST_NUMBERS and (dtype in HALVES or not np.isnan(flat).any()):
        yield from readable_array(name, array)
        return
    members = f"char bytes[{flat.nbytes + 1}]; {ELEMENTS[dtype]} elements[{flat.size}];"
    yield f"static const union {{ {members} }} {name} = {{\n"
    data = flat.astype(flat.dtype.newbyteorder("<"), copy=False).view(np.uint8)
    for start in range(0, data.size, _BYTES_PER_LINE):
        yield f"    {_quoted(data[start : start + _BYTES_PER_LINE])}\n"
    yield "};\n\n"
