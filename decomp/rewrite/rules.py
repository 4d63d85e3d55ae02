"""Rules: a pattern, an optional condition, and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Self

from decomp.language import control
from decomp.rewrite.formulas import REFUSALS
from decomp.rewrite.joint_matching import JointMatcher, Surroundings
from decomp.rewrite.loose_matching import LooseMatcher, LoosePattern
from decomp.rewrite.matching import Match, Matcher, Mismatch, has_attribute, progress_of, result_of, with_numbers
from decomp.rewrite.patterns import Variable, trace_pattern
from decomp.rewrite.spellings import forms_of
from primitives import Node, Value
from primitives.checks import known
from primitives.control import Control
from primitives.ir.op import Op
from shape_infer import Condition, DecompError, ShapeError


class ByName:
    """A function that is called with those of the values on offer that it has parameters for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise DecompError(f"Expected a function, but got {function!r}.")
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        parameters = inspect.signature(function).parameters.values()
        self.takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.parameters = {each.name: each for each in parameters if each.kind is not each.VAR_KEYWORD}

    def check(self, offered: Iterable[str]) -> None:
        offered = list(dict.fromkeys(offered))
        for name, parameter in self.parameters.items():
            if name not in offered and parameter.default is parameter.empty:
                raise DecompError(f"{self.name} takes {name}, but the pattern gives: {', '.join(offered)}.")

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        args = []
        kwargs = {name: each for name, each in offered.items() if self.takes_all and name not in self.parameters}
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += offered[name]
            elif parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[name] = offered.get(name, parameter.default)
            else:
                args.append(offered.get(name, parameter.default))
        return self.function(*args, **kwargs)


class Rule:
    """Made by `rule`; used by `decompose(graph, rules=[...])`."""

    def __init__(
        self, pattern: Op | Callable[..., Any], replacement: Callable[..., Any], when: Callable[..., Any] | None
    ) -> None:
        self.replacement = ByName(replacement)
        self.when = None if when is None else ByName(when)
        self.name = self.replacement.name
        self.__doc__ = replacement.__doc__
        takers = [self.replacement] if self.when is None else [self.replacement, self.when]
        #: The pattern's results. There are none where the rule takes every call of `root`.
        self.patterns = () if isinstance(pattern, Op) else trace_pattern(pattern)
        calls = [call for each in self.patterns for call in each.calls()]
        self._open = frozenset(name for taker in takers for name in taker.parameters)
        if self.is_joint and not self._loose:
            raise DecompError(
                f"The pattern of {self.name} has several results, so each should be computed by an op. "
                "It cannot hold a reshape, a broadcast, or a transpose whose axes are a variable."
            )
        #: The ops in the pattern, root first.
        self.ops = [pattern] if isinstance(pattern, Op) else [call.op for call in calls]
        self.root = self.ops[0]
        for op in self.ops:
            _expect_no_form(op)
        #: Which of the root's results the replacement gives; None for all.
        self.result = self.patterns[0].result if len(self.patterns) == 1 else None

        floats = {name for name, each in self.replacement.parameters.items() if each.annotation in (float, "float")}
        #: The variables that match only a constant, and stand for its number.
        self._numbers = [name for each in self.patterns for name in each.tensors() if name in floats]

        offered = self._names_offered()
        for call in calls:
            unmentioned = [name for name in call.op.attribute_names if name not in call.attrs]
            if loose := [name for name in unmentioned if name not in self._open and name not in call.op.defaults]:
                raise DecompError(f"The pattern of {self.name} should give the {loose[0]} of {call.op.name}.")
            offered += unmentioned
        for taker in takers:
            taker.check(offered)

    def __repr__(self) -> str:
        return f"<rule {self.name}, for {self.root.name}>"

    def _names_offered(self) -> list[str]:
        variables = [name for each in self.patterns for name in each.variables()]
        return variables if self.patterns else list(self.root.signature.parameters)

    @property
    def is_joint(self) -> bool:
        """Whether the pattern has several results."""
        return len(self.patterns) > 1

    @property
    def roots(self) -> list[Op]:
        """The ops of the nodes that the rule is tried on, where it may see through reshapes and casts."""
        ops = [op for loose in self._loose for op in loose.root_ops]
        return list(dict.fromkeys(ops if self.is_joint else [self.root, *ops]))

    @cached_property
    def _loose(self) -> list[LoosePattern]:
        if not self.spans_nodes or sum(1 for each in self.patterns for _ in each.calls()) < 2:
            return []
        spelled = (LoosePattern(self.patterns, form) for form in forms_of(self.patterns, self._open))
        return [loose for loose in spelled if loose.is_usable]

    @property
    def spans_nodes(self) -> bool:
        """Whether the pattern asks anything of the nodes that compute the root's inputs."""
        inputs = self.patterns[0].inputs if self.patterns else ()
        return self.is_joint or len({each.name for each in inputs if isinstance(each, Variable)}) < len(inputs)

    def match(self, node: Node) -> Match | str:
        """How the rule fits `node`, or else why it does not. Call this inside a builder."""
        if self.is_joint:
            return Mismatch("its pattern has several results")
        if not self.patterns:
            match = Match(node.arguments, (node,))
            return self._ignored_argument(node) or self._unmet_condition(match) or match
        if self.result is not None and result_of(node, self.result) is None:
            return f"{node.op.name} has no result {self.result} here"
        matcher = Matcher(self._open)
        unmet: list[str] = []
        found = next(self._allowed(matcher.matches(self.patterns[0], node, Match({}, ())), unmet), None)
        return found or (unmet[-1] if unmet else matcher.mismatch)

    def match_loosely(self, node: Node, around: Surroundings, choose: Callable[[list[Match]], Match]) -> Match | str:
        """As `match`, but through reshapes, transposes, broadcasts and casts, and for several results too.

        Where there are several matches, `choose` gets them with the closest to the graph first.
        """
        matches: list[Match] = []
        obstacles: list[str] = [Mismatch()]
        for loose in self._loose:
            if node.op in loose.root_ops:
                kind = partial(JointMatcher, around=around) if self.is_joint else LooseMatcher
                matcher = kind(loose, self._open)
                matches += self._allowed(matcher.whole_matches(node), obstacles)
                obstacles.append(matcher.mismatch)
        if not matches:
            return max(obstacles, key=progress_of)
        return matches[0] if len(matches) == 1 else choose(matches)

    def _allowed(self, matches: Iterable[Match], obstacles: list[str]) -> Iterator[Match]:
        """Those that meet the condition. Why the others do not is added to `obstacles`."""
        for found in matches:
            match = with_numbers(found, self._numbers)
            if isinstance(match, str):
                obstacles.append(match)
            elif unmet := self._unmet_condition(match):
                obstacles.append(unmet)
            else:
                yield match

    def fits(self, node: Node) -> bool:
        return isinstance(self.match(node), Match)

    def only(self, when: Callable[..., Any], *, on: Op | None = None) -> Self:
        """This rule for a single op, under another condition, and perhaps for another op with the same parameters."""
        return type(self)(on or self.root, self.replacement.function, when)

    def _unmet_condition(self, match: Match) -> str:
        if self.when is None:
            return ""
        try:
            answer = self.when(match.bound)
        except ShapeError as error:
            return f"its condition cannot be decided: {error}"
        except REFUSALS as error:
            if match.adapters is None:
                raise
            return f"its condition raised {type(error).__name__}: {error}"  # the ranks were our guess
        if isinstance(answer, Condition):
            return "" if known(answer) else f"its condition, {answer}, is not known to hold"
        named = f", {self.when.name.strip('_')}," if self.when.name.isidentifier() else ""
        return "" if answer else f"its condition{named} does not hold"

    def _ignored_argument(self, node: Node) -> str:
        """A replacement that does not take an optional argument is right only where that has its default."""
        for name, value in node.arguments.items():
            if not self.replacement.takes_all and name not in self._open and name in node.op.defaults:
                default = node.op.defaults[name]
                if not (has_attribute(node, name, default) if name in node.attrs else value is default):
                    return f"it does not take {name}, which is not at its default"
        return ""


def rule(
    pattern: Op | Callable[..., Any], /, *, when: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule that replaces an op, or a pattern such as `lambda x: log(exp(x))`, where `when` holds.

    The replacement and the condition take, by name, any of the op's parameters or the pattern's variables. An attribute
    that nothing mentions must have its default. A pattern that returns a tuple is replaced by as many results.
    """
    if not callable(pattern):
        raise DecompError(f"A rule takes an op or a pattern function, but got {pattern!r}.")
    _expect_no_form(pattern)
    return lambda replacement: Rule(pattern, replacement, when)


def _expect_no_form(matched: Any) -> None:
    if isinstance(matched, Control) or any(matched is form for form in (control.scan, control.cond, control.read_size)):
        advice = "Rules fire inside loops and branches. To replace a whole one, make it an op, and match that."
        raise DecompError(f"A rule cannot match {matched.__name__}. {advice}")


class Lowering(Rule):
    """A rule of ours that spells one op with others, and is traced where it fires.

    So it sees what computes its operands, and all that the graph requires of its sizes: it guards against an empty
    tensor only where one can be empty. It has to be right wherever its node is, since it adds no requirement. Besides
    the op's arguments, it may take the `node`.
    """

    def _names_offered(self) -> list[str]:
        return [*super()._names_offered(), "node"]

    def match(self, node: Node) -> Match | str:
        match = Match({**node.arguments, "node": node} if "node" in self._open else node.arguments, (node,))
        return self._unmet_condition(match) or match


def lowering(op: Op, /, *, when: Callable[..., Any] | None = None) -> Callable[[Callable[..., Value]], Lowering]:
    return lambda replacement: Lowering(op, replacement, when)


def as_rules(given: Rule | Iterable[Rule] | None) -> tuple[Rule, ...]:
    if given is None:
        return ()
    rules = tuple(given) if isinstance(given, Iterable) else (given,)
    if strangers := [each for each in rules if not isinstance(each, Rule)]:
        raise DecompError(f"Expected rules made with @decomp.rule, but got {strangers[0]!r}.")
    return rules


def rules_in(module: ModuleType) -> tuple[Rule, ...]:
    """The rules that a module defines or imports, in that order."""
    rules = tuple(each for each in vars(module).values() if isinstance(each, Rule))
    if not rules:
        raise DecompError(f"{getattr(module, '__file__', module)} defines no rule. Make one with @decomp.rule.")
    return rules


#: The rules that `decompose` always tries, after the caller's.
BUILT_IN_RULES: list[Rule] = []


def built_in(rule: Rule) -> Rule:
    """Have `decompose` always try this rule."""
    BUILT_IN_RULES.append(rule)
    return rule
