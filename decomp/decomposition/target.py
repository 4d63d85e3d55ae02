"""A backend, described by the ops that it accepts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from decomp.decomposition import plugins
from decomp.decomposition.limits.limits import NO_LIMITS, Limits
from decomp.decomposition.registry import QUALIFIED_PRIMITIVES, find_op, find_ops
from decomp.decomposition.target_files import OpLimits, Test, read_target
from decomp.language.composite import defined_op
from decomp.lowerings.control import obstacle
from decomp.rewrite.rules import Rule, as_rules
from primitives import NAMES, DType, Node, constant, gather, iota
from primitives.control import CONTROL, cond
from primitives.ir.graph import nodes_within
from primitives.ir.names import BUILT_IN, USER
from primitives.ir.op import Op, Trait
from shape_infer import DecompError
from shape_infer.errors import did_you_mean


class Target:
    """The ops that a backend accepts: any of the primitives, and composite ops that it has natively.

    `when` narrows an op to the nodes that a function approves. Of the `rules`, one for a single op is tried on the
    nodes that are refused, and a pattern of several nodes everywhere. Where a user's op and a built-in one share a
    name, it means the user's, unless the other is a primitive; `builtin.relu` and `user.exp` leave no doubt.

    The other arguments limit every node: no tensor has more than `max_rank` axes; with `index_dtype="i32"` none is an
    i64; with `layout="channels_last"` convolutions take their channels last; and contractions, with the cheap steps
    between them, are in `compute_dtype`.
    """

    def __init__(
        self,
        name: str,
        ops: Iterable[str | Op],
        *,
        when: Mapping[Any, Test] | None = None,
        rules: Iterable[Rule] = (),
        max_rank: int | None = None,
        index_dtype: DType | str = "i64",
        layout: str | None = None,
        compute_dtype: DType | str | None = None,
    ) -> None:
        if not isinstance(name, str) or not isinstance(when, Mapping | None):
            raise DecompError('A target takes a name, its ops and a dict: Target("npu", ["add"], when={"add": test}).')
        self.name = name
        self.ops = ops
        self.rules = as_rules(rules)
        self.limits = NO_LIMITS
        for limit, given in zip(Limits._fields, (max_rank, index_dtype, layout, compute_dtype), strict=True):
            self.limits = self.limits.with_setting(limit, given)
        self.when: dict[str, Test] = {}
        for narrowed, test in (when or {}).items():
            op = find_op(narrowed, among=self.members)
            if not self.has(op) or not callable(test):
                raise DecompError(
                    f"when should map ops of {name} to functions of a node, but has {narrowed}: {test!r}."
                )
            self.when[self._key(op)] = test

    @property
    def ops(self) -> frozenset[str]:
        """The ops' names. One is qualified where, given to another target, the bare name would mean another op."""
        return frozenset(map(_name_in_targets, self.members.values()))

    @ops.setter
    def ops(self, given: Iterable[str | Op]) -> None:
        #: The ops, by their qualified names.
        self.members = find_ops(given, among=QUALIFIED_PRIMITIVES)

    max_rank = property(lambda self: self.limits.max_rank)
    index_dtype = property(lambda self: self.limits.index_dtype)
    layout = property(lambda self: self.limits.layout)
    compute_dtype = property(lambda self: self.limits.compute_dtype)

    @property
    def wants_tables(self) -> bool:
        """Whether static index arithmetic should become constants, as it should for a chip that is poor at it."""
        return self.has(constant) and (self.limits != NO_LIMITS or not (self.has(iota) and self.has(gather)))

    def __repr__(self) -> str:
        return f"<Target {self.name}: {len(self.ops)} ops>"

    def has(self, op: Op) -> bool:
        """Whether the op is among the target's, in any form."""
        return op.qualified_name in self.members

    def accepts(self, node: Node) -> bool:
        return self.has(node.op) and not self.objections(node, self.limits)

    def objections(self, node: Node, limits: Limits) -> list[str]:
        """Each of `limits`, and each condition on its op, that the node breaks."""
        broken = limits.broken_by(node)
        test = self.when.get(self._key(node.op)) if self.when else None
        if test is not None and not test(node):
            broken += test.broken_by(node) if isinstance(test, OpLimits) else [f"when.{node.op.name}"]
        return broken

    def _key(self, op: Op) -> str:
        """What `when` calls the op: its bare name, unless the target has both ops of that name."""
        has_both = all(f"{namespace}.{op.name}" in self.members for namespace in (BUILT_IN, USER))
        return op.qualified_name if has_both else op.name

    @staticmethod
    def of(target: TargetLike) -> Target:
        """The target with this name, in this TOML file, or of these ops. None is the forty and the control forms."""
        if isinstance(target, Target):
            return target
        if target is None:
            return _DEFAULT
        if isinstance(target, os.PathLike) or (isinstance(target, str) and target.lower().endswith(".toml")):
            described = read_target(target, named_target)
            limits = described.limits._asdict()
            return Target(described.name, described.ops, when=described.when, rules=described.rules, **limits)
        if isinstance(target, str):
            return named_target(target)
        return Target("the target", target)


def _name_in_targets(op: Op) -> str:
    namesake = defined_op(USER if op.is_built_in else BUILT_IN, op.name)
    if namesake is None:
        return op.name
    meant = find_op(op.name, among=QUALIFIED_PRIMITIVES)
    return op.qualified_name if meant is namesake else op.name


TargetLike: TypeAlias = Target | str | os.PathLike[str] | Iterable[str | Op] | None


def _has_to_branch(node: Node) -> bool:
    return not node.attrs["speculate"] or bool(obstacle(node))


def keeps_branches(node: Node) -> bool:
    """Whether a cond stays one where it is run or exported. A contraction costs too much to compute in vain."""
    return _has_to_branch(node) or any(inner.op.has(Trait.CONTRACTION) for inner in nodes_within([node]))


_DEFAULT = Target("primitives", [*NAMES, *CONTROL.values()], when={cond: _has_to_branch})
#: What both executors take.
RUNNABLE = Target("primitives", [*NAMES, *CONTROL.values()], when={cond: keeps_branches})
#: Each exporter adds its format's.
BUILT_IN_TARGETS = {"primitives": Target("primitives", NAMES)}


def named_target(name: str) -> Target:
    """A built-in target, or one that a plug-in offers."""
    if name in BUILT_IN_TARGETS:
        return BUILT_IN_TARGETS[name]
    installed = {entry.name: entry for entry in plugins.entry_points(plugins.TARGETS)}
    if name in installed:
        return plugins.load(installed[name], _expect_target)
    known = [*BUILT_IN_TARGETS, *installed]
    advice = did_you_mean(name, known) or f" Give a .toml file, or one of: {', '.join(known)}."
    raise DecompError(f"There is no target called {name}.{advice}")


def _expect_target(loaded: Any) -> Target:
    if not isinstance(loaded, Target):
        raise DecompError(f"it should be a decomp.Target, but is {loaded!r}.")
    return loaded
