"""Rules: a pattern, an optional condition, and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from decomp.rewrite.patterns import Call, Match, Variable, trace_pattern
from primitives import Node
from primitives.op import Op
from shape_infer import DecompError


def call_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call `function` with those of `available` that it has parameters for."""
    args, kwargs = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            taken = inspect.signature(function).parameters
            kwargs.update({key: value for key, value in available.items() if key not in taken})
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args += available[name]
        elif name not in available and parameter.default is parameter.empty:
            raise DecompError(f"{function.__name__} takes {name}, but the pattern gives: {', '.join(available)}.")
        elif parameter.kind is parameter.KEYWORD_ONLY:
            kwargs[name] = available.get(name, parameter.default)
        else:
            args.append(available.get(name, parameter.default))
    return function(*args, **kwargs)


class Rule:
    """Made by `rule`; used by `decompose(graph, rules=[...])`."""

    def __init__(
        self, pattern: Op | Callable[..., Any], replacement: Callable[..., Any], when: Callable[..., Any] | None
    ) -> None:
        self.name = replacement.__name__
        self.__doc__ = replacement.__doc__
        self.replacement, self.when = replacement, when
        #: None where the rule takes every call of `root`.
        self.pattern = None if isinstance(pattern, Op) else trace_pattern(pattern)
        self.root: Op = pattern if isinstance(pattern, Op) else self.pattern.op  # type: ignore[union-attr]
        takers = [function for function in (replacement, when) if function is not None]
        self._open = frozenset(name for function in takers for name in inspect.signature(function).parameters)

    def __repr__(self) -> str:
        return f"<rule {self.name}, for {self.root.name}>"

    @property
    def result(self) -> int | None:
        """Which of the root's results the replacement gives; None for all."""
        return None if self.pattern is None else self.pattern.result

    @property
    def spans_nodes(self) -> bool:
        return self.pattern is not None and not all(isinstance(each, Variable) for each in self.pattern.inputs)

    def match(self, node: Node) -> Match:
        """Try the rule at `node`. It fires if the match has no `mismatch`. Call this inside a builder."""
        match = Match(self._open)
        if isinstance(self.pattern, Call):
            match.node(self.pattern, node)
        else:
            match.bound, match.nodes = dict(node.arguments), [node]
            match.mismatch = self._ignored_argument(node)
        if not match.mismatch and self.when is not None and not call_by_name(self.when, match.bound):
            match.mismatch = "its condition does not hold"
        return match

    def _ignored_argument(self, node: Node) -> str:
        """A replacement that does not take an optional argument is right only where that has its default."""
        if any(each.kind is each.VAR_KEYWORD for each in inspect.signature(self.replacement).parameters.values()):
            return ""
        for name, value in node.arguments.items():
            if name not in self._open and name in node.op.defaults:
                default = node.op.defaults[name]
                if value is not default and (name in node.op.input_names or value != default):
                    return f"it does not take {name}, which is not at its default"
        return ""


def rule(
    pattern: Op | Callable[..., Any], /, *, when: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule that replaces an op, or a pattern such as `lambda x: log(exp(x))`, where `when` holds.

    The replacement and the condition take, by name, any of the op's parameters or the pattern's variables. An attribute
    that nothing mentions must have its default.
    """
    if not callable(pattern):
        raise DecompError(f"A rule takes an op or a pattern function, but got {pattern!r}.")
    return lambda replacement: Rule(pattern, replacement, when)


#: The rules that `decompose` always tries, after the caller's.
STANDING_RULES: list[Rule] = []


def standing(rule: Rule) -> Rule:
    """Have `decompose` always try this rule."""
    STANDING_RULES.append(rule)
    return rule
