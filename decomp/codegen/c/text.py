"""Spelling things in C."""

import math
import re
from collections.abc import Iterable, Sequence

from primitives import DType

#: The C type of an element in memory; see vectors.h. bool is one byte, and f16 and bf16 are their bits.
STORED_AS = {dtype: dtype.value for dtype in DType} | {DType.BOOL: "u8", DType.F16: "u16", DType.BF16: "u16"}
#: The C type of an element in an array, by its standard name.
ELEMENTS = {
    DType.BOOL: "uint8_t", DType.I8: "int8_t", DType.U8: "uint8_t", DType.I32: "int32_t", DType.I64: "int64_t",
    DType.F16: "uint16_t", DType.BF16: "uint16_t", DType.F32: "float", DType.F64: "double",
}  # fmt: skip
#: The C type of an element in a register.
HELD_AS = {dtype: "f32" if dtype.is_float else "i32" for dtype in DType} | {DType.I64: "i64", DType.F64: "f64"}


def comment(text: str) -> str:
    """Any text as a one-line comment that it cannot break out of."""
    plain = re.sub(r"[^A-Za-z0-9 _.,:;=<>!+\-*/%()\[\]']", "_", text)
    spaced = re.sub(r"(?<=[*])(?=/)|(?<=/)(?=[*])", " ", plain)  # parts each */ and /*
    return f"/* {spaced} */"


def identifiers(names: Iterable[str], prefix: str) -> list[str]:
    """A distinct C identifier for each name. The prefix keeps them clear of keywords and macros."""
    chosen: dict[str, None] = {}
    for name in names:
        stem = prefix + re.sub(r"[^A-Za-z0-9]", "_", name)[:48]
        candidate, number = stem, 0
        while candidate in chosen:
            number += 1
            candidate = f"{stem}_{number}"
        chosen[candidate] = None
    return list(chosen)


def literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        if dtype in (DType.I32, DType.I64) and value == dtype.lowest:
            return f"INT{8 * dtype.numpy.itemsize}_MIN"
        return f"INT64_C({int(value)})" if dtype is DType.I64 else str(int(value))
    if not math.isfinite(value):
        special = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"(f64){special}" if dtype is DType.F64 else special
    if dtype is DType.F64:
        return repr(float(value))
    rounded = float(f"{value:.9g}")  # nine digits tell every f32 apart
    return f"{rounded!r}f"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def block(heading: str, lines: Iterable[str]) -> list[str]:
    return [f"{heading} {{", *indented(lines), "}"]


def table(declaration: str, rows: Sequence[str]) -> list[str]:
    """A constant array. C has no empty ones."""
    return [f"static const {declaration}[] = {{", *indented(rows or ["0"]), "};"]
