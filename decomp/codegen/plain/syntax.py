"""C expressions with only the brackets that they need; types, literals, and lines of a decent length."""

import math
import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from decomp.codegen.c.text import ELEMENTS
from primitives import DType

#: The C type of an element in a variable.
VARIABLES = ELEMENTS | {DType.BOOL: "int"} | dict.fromkeys((DType.F16, DType.BF16), "float")
VARIABLES |= dict.fromkeys((DType.I8, DType.U8), "int32_t")

_WIDTH = 120
_BREAK = re.compile(r"(,|&&|\|\|| [-+*/?:]) ")
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"[^"\n]*"', re.DOTALL)


class Binding(IntEnum):
    """How loosely an expression holds together."""

    ATOM = 0
    PREFIX = 1
    PRODUCT = 2
    SUM = 3
    COMPARISON = 4
    OR = 5
    #: It binds tighter than `||`, but compilers ask for brackets there.
    AND = 6
    CHOICE = 7


_BINDINGS = {"*": Binding.PRODUCT, "/": Binding.PRODUCT, "%": Binding.PRODUCT, "+": Binding.SUM, "-": Binding.SUM}
_BINDINGS |= {"&&": Binding.AND, "||": Binding.OR}


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def within(self, loosest: Binding) -> str:
        return self.text if self.binding <= loosest else f"({self.text})"


def binary(left: Code, operator: str, right: Code) -> Code:
    """The order of float arithmetic matters, so only a left operand may lose its brackets to an equal operator."""
    binding = _BINDINGS.get(operator, Binding.COMPARISON)
    tighter = Binding(min(binding - 1, Binding.COMPARISON))
    chains = left.binding is binding and binding is not Binding.COMPARISON
    first = left.text if chains else left.within(tighter)
    return Code(f"{first} {operator} {right.within(tighter)}", binding)


def prefix(operator: str, operand: Code) -> Code:
    return Code(operator + operand.within(Binding.PREFIX), Binding.PREFIX)


def choice(condition: Code, if_true: Code, if_false: Code) -> Code:
    parts = (part.within(Binding.AND) for part in (condition, if_true, if_false))
    return Code("{} ? {} : {}".format(*parts), Binding.CHOICE)


def call(function: str, *arguments: Code) -> Code:
    return Code(f"{function}({', '.join(argument.text for argument in arguments)})")


def literal(value: float, dtype: DType) -> Code:
    """With the fewest digits that give the value back."""
    if not dtype.is_float:
        is_lowest = dtype in (DType.I32, DType.I64) and value == dtype.lowest
        text = f"INT{8 * dtype.numpy.itemsize}_MIN" if is_lowest else str(int(value))
    elif math.isfinite(value):
        is_double = dtype is DType.F64
        text = repr(float(value)) if is_double else f"{float(np.format_float_scientific(np.float32(value)))}f"
    else:
        special = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        text = f"(double){special}" if dtype is DType.F64 else special
    return Code(text, Binding.PREFIX if text[0] in "-(" else Binding.ATOM)


def words(lines: Iterable[str]) -> set[str]:
    """The identifiers that the lines use."""
    return set(re.findall(r"\w+", _COMMENT_OR_STRING.sub(" ", "\n".join(lines))))


def wrapped(text: str) -> str:
    """Each long line is broken after a comma or an operator, unless it is a directive or holds a string."""
    lines = []
    for line in text.split("\n"):
        continuation = " * " if line.startswith(" *") else " " * (len(line) - len(line.lstrip()) + 8)
        while len(line) > _WIDTH and not line.startswith("#") and '"' not in line and (cut := _best_break(line)):
            lines.append(line[:cut])
            line = continuation + line[cut + 1 :]
        lines.append(line)
    return "\n".join(lines)


def _best_break(line: str) -> int | None:
    """The last space that fits, in the fewest brackets, and if possible after a comma. An early one gains little."""
    spaces = [found.end() - 1 for found in _BREAK.finditer(line, _WIDTH // 3, _WIDTH + 1)]
    return min(reversed(spaces), key=lambda at: (_open_brackets(line[:at]), line[at - 1] != ","), default=None)


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
