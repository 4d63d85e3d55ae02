"""The variables of a loop nest: each is defined once, in the outermost loop that can, and only if it is read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from decomp.codegen.c.arguments import Arguments

_WORD = re.compile(r"\w+")
_DEFINITION = re.compile(r"\s*const \w+ (v\d+) = ")


class Term(NamedTuple):
    text: str
    #: How many of the nest's loops have to be open.
    depth: int = 0
    is_vector: bool = False


class Scopes:
    """The statements at each depth of a nest."""

    def __init__(self, arguments: Arguments, loop_count: int, floor: int) -> None:
        self.statements: list[list[str]] = [[] for _ in range(loop_count + 1)]
        #: Nothing is computed outside this depth, where a loop further in might turn out to be empty.
        self.floor = floor
        self._arguments = arguments
        self._defined: dict[tuple[str, str], Term] = {}

    def define(
        self, type: str, text: str, uses: Sequence[Term], *, is_vector: bool = False, has_effect: bool = False
    ) -> Term:
        """A definition that `has_effect` stays even if nothing reads it."""
        if (type, text) not in self._defined:
            depth = max([self.floor, *(term.depth for term in uses)])
            name = self._arguments.new_name("v")
            self._defined[type, text] = Term(name, depth, is_vector)
            declarator = f"{name} PD_UNUSED" if has_effect else name
            self.statements[depth].append(f"const {type} {declarator} = {text};")
        return self._defined[type, text]


def without_unread(lines: Sequence[str]) -> tuple[list[str], set[str]]:
    """A kernel's lines less the definitions that nothing reads, which fusion can leave; and the words still in them."""
    kept: list[str] = []
    read: set[str] = set()
    for line in reversed(lines):
        definition = _DEFINITION.match(line)
        if definition is None or definition[1] in read:
            kept.append(line)
            read.update(_WORD.findall(line))
    return kept[::-1], read
