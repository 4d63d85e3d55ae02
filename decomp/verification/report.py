"""What a verification found."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from decomp.verification.nesting import Site
from primitives import NAMES
from primitives.ir.types import Array

Status = Literal["passed", "failed", "skipped"]

_LONGEST_SHOWN_REPRODUCER = 8000


@dataclass(frozen=True)
class Culprit:
    """A node of the graph before decomposition."""

    op: str
    #: For a node inside a loop or a branch, that of the outermost one.
    position: int
    #: The rule that expanded the node.
    rule: str
    #: The foreign op and the module or source line.
    origin: str
    #: The way from there to the node, such as `body 3, if_true 0`.
    inside: str = ""

    @staticmethod
    def of(site: Site, rule: str = "") -> Culprit:
        node = site.node
        own = "derived from the forward op" if getattr(node.op, "is_derived", False) else f"the body of {node.op.name}"
        origin = ", ".join(filter(None, (node.origin.op, node.origin.place)))
        usual = own if hasattr(node.op, "body") else "a primitive" if node.op.name in NAMES else "a control form"
        inside = ", ".join(f"{name} {position}" for name, position in zip(site.path[::2], site.path[1::2]))
        return Culprit(node.op.name, site.position, rule or usual, origin, inside)

    def __str__(self) -> str:
        place = ", ".join(filter(None, (f"node {self.position}", self.inside)))
        return f"{self.op} ({place}; rule: {self.rule}{self.origin and f'; from {self.origin}'})"


@dataclass(frozen=True)
class Failure:
    message: str
    #: The style of values and the sizes, after shrinking.
    case: str
    inputs: Mapping[str, Array] = field(default_factory=dict, repr=False)
    #: The first node that goes wrong, where that is known.
    culprit: Culprit | None = None
    write_reproducer: Callable[[], str] = field(default=str, repr=False)

    @cached_property
    def reproducer(self) -> str:
        """A Python program that shows the failure."""
        return self.write_reproducer()

    def __str__(self) -> str:
        lines = [f"First wrong node: {self.culprit}"] if self.culprit else []
        lines += [self.message, *([f"The smallest failing case has {self.case}."] if self.case else [])]
        is_short = sum(array.size for array in self.inputs.values()) < _LONGEST_SHOWN_REPRODUCER
        if not is_short or len(self.reproducer) > _LONGEST_SHOWN_REPRODUCER:
            lines.append("Its reproducer is long. It is in report.failures[0].reproducer, and in the JSON.")
        elif self.reproducer:
            lines += ["", "To reproduce:", "", textwrap.indent(self.reproducer, "    ")]
        return "\n".join(lines)


@dataclass(frozen=True)
class Check:
    name: str
    #: How many cases agreed.
    cases: int = 0
    failure: Failure | None = None
    #: Why cases, or the whole check, settled nothing.
    notes: tuple[str, ...] = ()
    #: False where both sides come from the same rules, so that agreement says nothing about those.
    is_independent: bool = True

    @staticmethod
    def skipped(name: str, reason: str) -> Check:
        return Check(name, notes=(reason,))

    @staticmethod
    def failed(name: str, message: str) -> Check:
        """For a failure that comes before any inputs are drawn."""
        return Check(name, failure=Failure(message, ""))

    @property
    def status(self) -> Status:
        if self.failure:
            return "failed"
        return "passed" if self.cases else "skipped"

    def as_dict(self) -> dict[str, Any]:
        found = {"name": self.name, "status": self.status, "cases": self.cases, "notes": list(self.notes)}
        if (failure := self.failure) is None:
            return found
        culprit = failure.culprit and asdict(failure.culprit)
        return found | dict(message=failure.message, case=failure.case, node=culprit, reproducer=failure.reproducer)


def merged(checks: Iterable[Check]) -> tuple[Check, ...]:
    """One check for each name, with the first failure of that name."""
    by_name: dict[str, Check] = {}
    for check in checks:
        first = by_name.get(check.name, replace(check, cases=0))
        notes = tuple(dict.fromkeys(first.notes + check.notes))
        failure = first.failure or check.failure
        by_name[check.name] = replace(first, cases=first.cases + check.cases, failure=failure, notes=notes)
    return tuple(by_name.values())


@dataclass(frozen=True, repr=False)
class Report:
    """The checks that were run and skipped. `str(report)` is a table, and then the failure that explains most."""

    checks: tuple[Check, ...]
    seed: int = 0
    #: The op or rule that was checked; empty for a graph.
    subject: str = ""

    @property
    def ok(self) -> bool:
        """Whether no check failed, and at least one independent check passed."""
        return not self.failures and any(check.cases and check.is_independent for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def failures(self) -> list[Failure]:
        """Those that name a node come first, the earliest node first."""
        found = [check.failure for check in self.checks if check.failure]
        return sorted(found, key=lambda each: (each.culprit is None, each.culprit.position if each.culprit else 0))

    @property
    def verdict(self) -> str:
        passed = sum(check.status == "passed" for check in self.checks)
        if self.failures:
            return f"FAILED: {len(self.failures)} of {passed + len(self.failures)} checks failed"
        if self.ok:
            cases = sum(check.cases for check in self.checks)
            return f"OK: {passed} {'check' if passed == 1 else 'checks'} passed, on {cases} cases"
        return "NOT VERIFIED: no independent check could run"

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2)

    def as_dict(self) -> dict[str, Any]:
        checks = [check.as_dict() for check in self.checks]
        return {"subject": self.subject, "ok": self.ok, "verdict": self.verdict, "seed": self.seed, "checks": checks}

    def __str__(self) -> str:
        width = max(len(name) for name in ("check", *(check.name for check in self.checks)))
        lines = [f"{self.subject}{self.subject and ': '}{self.verdict} (seed {self.seed})", ""]
        lines.append(f"{'check':{width}}  result   cases  notes")
        for check in self.checks:
            row = f"{check.name:{width}}  {check.status:7}  {check.cases:5}  "
            is_unshown = check.failure is not None and check.failure is not self.failures[0]
            notes = [*(check.failure.message.splitlines() if check.failure and is_unshown else ()), *check.notes]
            lines.append((row + f"\n{' ' * len(row)}".join(notes)).rstrip())
        return "\n".join([*lines, *(f"\n{failure}" for failure in self.failures[:1])])

    __repr__ = __str__
