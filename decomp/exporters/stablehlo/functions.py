"""A call as a `stablehlo.composite`, which names the op and carries its attributes."""

import re
from typing import Any

import numpy as np

from decomp.exporters.functions import Function, attributes_of, is_number
from decomp.exporters.stablehlo.writer import Tensor, Writer, literal, quoted, type_text
from primitives import Node


def write_composite(w: Writer, node: Node, decomposition: str) -> list[Tensor]:
    function: Function = node.attrs["function"]
    settings = ", ".join(f"{quoted(name)} = {_attribute(value)}" for name, value in attributes_of(node).items())
    name = quoted(f"{function.domain}.{_spelled(function.op.name)}")
    operands, operand_types = w.signature([*node.operands, *map(w, node.attrs["sizes"])])
    types = [value.type for value in node.results]
    return w.define_several(
        f"stablehlo.composite {name} {operands} "
        f"{{composite_attributes = {{{settings}}}, decomposition = {decomposition}}} "
        f": ({operand_types}) -> ({', '.join(map(type_text, types))})",
        types,
    )


def _spelled(name: str) -> str:
    """A composite's name has only ASCII letters, digits, `_` and `$`. Any other character becomes its code point."""
    return re.sub(r"\W", lambda found: f"${ord(found[0]):x}$", name, flags=re.ASCII)


def _attribute(value: Any) -> str:
    """What MLIR has no type for, as a dynamic size, is text."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if is_number(value):
        return f"{literal(np.array(value))} : f64" if isinstance(value, float) else str(value)
    return quoted(str(value))
