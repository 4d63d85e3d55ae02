"""A backend, described by the ops that it accepts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from decomp.decomposition import plugins
from decomp.decomposition.registry import op_names
from decomp.decomposition.target_files import Test, read_target
from decomp.rewrite.rules import Rule, as_rules
from primitives import NAMES, Node
from shape_infer import DecompError
from shape_infer.errors import did_you_mean


class Target:
    """The ops that a backend accepts: any of the primitives, and composite ops that it has natively.

    `when` narrows an op to the nodes that a function approves. Of the `rules`, one for a single op is tried on the
    nodes that are refused, and a pattern of several nodes everywhere.
    """

    def __init__(
        self, name: str, ops: Iterable[str], *, when: Mapping[str, Test] | None = None, rules: Iterable[Rule] = ()
    ) -> None:
        if not isinstance(name, str) or not isinstance(when, Mapping | None):
            raise DecompError('A target takes a name, its ops and a dict: Target("npu", ["add"], when={"add": test}).')
        self.name = name
        self.ops = op_names(ops)
        self.when = {str(op): test for op, test in (when or {}).items()}
        self.rules = as_rules(rules)
        for narrowed, test in self.when.items():
            if narrowed not in self.ops or not callable(test):
                raise DecompError(
                    f"when should map ops of {name} to functions of a node, but has {narrowed}: {test!r}."
                )

    def __repr__(self) -> str:
        return f"<Target {self.name}: {len(self.ops)} ops>"

    def accepts(self, node: Node) -> bool:
        name = node.op.name
        return name in self.ops and (name not in self.when or self.when[name](node))

    @staticmethod
    def of(target: TargetLike) -> Target:
        """The target with this name, in this TOML file, or of these ops. None is the primitives."""
        if isinstance(target, Target):
            return target
        if target is None:
            return BUILT_IN_TARGETS["primitives"]
        if isinstance(target, os.PathLike) or (isinstance(target, str) and target.lower().endswith(".toml")):
            described = read_target(target, named_target)
            return Target(described.name, described.ops, when=described.when, rules=described.rules)
        if isinstance(target, str):
            return named_target(target)
        return Target("the target", target)


TargetLike: TypeAlias = Target | str | os.PathLike[str] | Iterable[str] | None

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
