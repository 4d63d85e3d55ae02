"""Which rules are tried on an op, and in what order."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from decomp.decomposition.limits.precision import contractions_in
from decomp.decomposition.plugins import installed_rules
from decomp.decomposition.target import Target
from decomp.lowerings import LOWERINGS, TO_COMPOSITES
from decomp.lowerings.bits import BITS_IN_I32
from decomp.lowerings.pooling import INSTEAD_OF
from decomp.lowerings.randomness import uniform_by_hash, uniform_in_i32
from decomp.lowerings.ranks import within_rank
from decomp.lowerings.weight_gradients import conv_grad_channels_last
from decomp.rewrite.rules import BUILT_IN_RULES, Rule
from primitives import Graph, Node
from primitives.ir.op import Op
from primitives.ir.types import I32


class Attempt(NamedTuple):
    """A rule that was tried on a node."""

    node: Node
    #: None for the op's own body.
    rule: Rule | None
    #: Why the rule did not fire; empty if it did.
    obstacle: str = ""
    #: If it fired, makes the replacement as it is written.
    replacement: Callable[[], Graph] | None = None
    #: For a lowering that matched in vain, the ops in its result that the target refuses.
    lacking: frozenset[str] = frozenset()


Observer = Callable[[Attempt], None]


def ignore(attempt: Attempt) -> None:
    """The observer for when nobody asks why."""


class Rulebook:
    """In falling precedence: the caller's rules, the target's, plug-ins', and ours."""

    def __init__(
        self, target: Target, keep: frozenset[str], rules: Sequence[Rule], *, with_plugins: bool = True
    ) -> None:
        self.target = target
        #: The qualified names of the ops that stay whole.
        self._keep = keep
        #: Where each rule is from.
        self.sources: dict[Rule, str] = {}
        #: By root op: the rules for any node, and those for a node that is not legal.
        self.eager: dict[Op, list[Rule]] = defaultdict(list)
        self.fallbacks: dict[Op, list[Rule]] = defaultdict(list)
        for rule in rules:
            self._add(rule, "given", eager=True)
        plugins = installed_rules() if with_plugins else []
        for source, offered in ((f"target {target.name}", target.rules), *plugins):
            for rule in offered:
                self._add(rule, source, eager=rule.spans_nodes)
        self._overridden = {rule.root for rule in self.sources}
        self._ours = frozenset(BUILT_IN_RULES) - self.sources.keys()
        for rule in (*BUILT_IN_RULES, *self._lowerings()):
            self._add(rule, "built in", eager=False)
        #: Whether the target takes a node.
        self.accepts: Callable[[Node], bool] = target.accepts

    def _lowerings(self) -> Iterator[Rule]:
        """Ours, in the order that they are tried."""

        def has(op: Op) -> bool:
            return self.target.has(op) or self.keeps(op)

        max_rank, index_dtype, layout, compute_dtype = self.target.limits
        if compute_dtype is not None:
            yield from contractions_in(compute_dtype)
        if max_rank is not None:
            yield from (rule for rule in within_rank(max_rank) if has(rule.root))
        if layout is not None:
            yield conv_grad_channels_last
        if index_dtype is I32:
            yield from (uniform_in_i32, *BITS_IN_I32)
        yield from (rule for op, rule in TO_COMPOSITES.items() if has(op))
        yield from (rule for op, rules in INSTEAD_OF.items() if not has(op) for rule in rules)
        unusable = [uniform_by_hash] if index_dtype is I32 else []  # its constants need i64
        yield from (rule for rule in LOWERINGS if rule not in unusable)

    def judging_by(self, accepts: Callable[[Node], bool]) -> Self:
        """The same rules, for a pass that leaves some of the target's limits to later ones."""
        book = copy.copy(self)
        book.accepts = accepts
        return book

    def _add(self, rule: Rule, source: str, *, eager: bool) -> None:
        if rule not in self.sources:
            self.sources[rule] = source
            index = self.eager if eager else self.fallbacks
            for op in rule.roots if eager else [rule.root]:
                index[op].append(rule)

    def in_order(self) -> list[Rule]:
        """Every rule, in the order that those for one op are tried."""
        listed = (rule for index in (self.eager, self.fallbacks) for rules in index.values() for rule in rules)
        return list(dict.fromkeys(listed))

    def keeps(self, op: Op) -> bool:
        return op.qualified_name in self._keep

    def is_legal(self, node: Node) -> bool:
        return self.keeps(node.op) or self.accepts(node)

    def protected(self, rule: Rule, nodes: Sequence[Node]) -> str:
        """Why `rule` may not replace the nodes that it has matched; empty if it may."""
        for node in nodes:
            if self.keeps(node.op):
                return f"{node.op.name} is kept"
            if node is not nodes[0] and node.op in self._overridden and rule in self._ours:
                return f"it would bypass the rule that overrides {node.op.name}"
        return ""
