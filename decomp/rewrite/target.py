"""What a backend accepts."""

from collections.abc import Callable, Iterable, Mapping

from decomp.rewrite.rules import Rule
from primitives import NAMES, Node


class Target:
    """The ops that a backend accepts, and the rules that lead from other primitives to them.

    `when` narrows an op to the nodes that a function approves. A lowering is tried only on a node that is not accepted.
    """

    def __init__(
        self,
        name: str,
        ops: Iterable[str],
        when: Mapping[str, Callable[[Node], bool]] | None = None,
        lowerings: Iterable[Rule] = (),
    ) -> None:
        self.name = name
        self.ops = frozenset(ops)
        self.when = dict(when or {})
        self.lowerings = tuple(lowerings)

    def __repr__(self) -> str:
        return f"<Target {self.name}: {len(self.ops)} ops>"

    def accepts(self, node: Node) -> bool:
        name = node.op.name
        return name in self.ops and (name not in self.when or self.when[name](node))


ALL_PRIMITIVES = Target("primitives", NAMES)
