"""The C function of each kernel. Kernels that differ only in their arguments share one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from decomp.codegen.c.kernels import KernelCode
from decomp.codegen.c.text import block, comment, identifiers
from primitives import Node

_NAMED_OPS = 8


class Function(NamedTuple):
    name: str
    heading: str
    lines: Sequence[str]

    @property
    def signature(self) -> str:
        return f"PD_KERNEL void {self.name}(void *context, i64 begin, i64 end, int thread)"

    def __str__(self) -> str:
        return "\n".join([self.heading, *block(self.signature, self.lines), ""])


class Functions(dict[tuple[str, ...], Function]):
    def name_for(self, code: KernelCode, nodes: Sequence[Node]) -> str:
        """That of the function which runs `code`. A new one is named after `nodes`."""
        if code.identity not in self:
            declarations = [f"{line} {note}" for line, note in code.declarations]
            lines = ["const pd_call *const call PD_UNUSED = context;", "(void)thread;", *declarations, *code.body]
            (name,) = identifiers([_rule_names(nodes)[0]], f"kernel{len(self)}_")
            self[code.identity] = Function(name, _describe(nodes), lines)
        return self[code.identity].name


def _rule_names(nodes: Iterable[Node]) -> list[str]:
    """The ops that the nodes were before decomposition."""
    names = [node.origin.rules[0] if node.origin.rules else node.op.name for node in nodes]
    return list(dict.fromkeys(names)) or ["copy"]


def _describe(nodes: Sequence[Node]) -> str:
    primitives = dict.fromkeys(node.op.name for node in nodes)
    return comment(f"{', '.join(_rule_names(nodes)[:_NAMED_OPS])}: {', '.join(primitives)}")
