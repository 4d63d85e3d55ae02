"""The fixed functions of `helpers.c.in`. A file gets only those that it calls."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from string import Template

from decomp.codegen.c.text import ELEMENTS
from decomp.codegen.plain.syntax import words
from primitives import DType

_NAME = re.compile(r"^(?:static .*?(\w+)\(|#define (\w+))", re.MULTILINE)


@cache
def _definitions() -> dict[str, str]:
    """By name, callees first. A paragraph with `${dtype}` in its name stands for a function for each dtype."""
    definitions = {}
    for paragraph in Path(__file__).with_name("helpers.c.in").read_text("utf-8").strip().split("\n\n"):
        for dtype in DType:
            fields = dict(dtype=dtype, type=ELEMENTS[dtype], f="f" if dtype is DType.F32 else "")
            text = Template(paragraph).substitute(fields)
            name = _NAME.search(text)
            assert name is not None
            if not _is_for_other_kind(text, dtype):
                definitions[name[1] or name[2]] = re.sub(r"^(floats|integers):\n", "", text)
    return definitions


def _is_for_other_kind(text: str, dtype: DType) -> bool:
    return text.startswith("integers:" if dtype.is_float else "floats:")


def helpers_for(lines: Iterable[str]) -> list[str]:
    """The definitions that the lines need."""
    used, needed = words(lines), list[str]()
    for name, text in reversed(_definitions().items()):
        if name in used:
            needed.insert(0, text)
            used |= words([text])
    return needed
