"""Checks for your own test suite: of an op, a rule, a graph, a hand-written kernel or a whole backend."""

from typing import Any

from decomp.rewrite.rules import Rule
from decomp.verification import verify
from decomp.verification.conformance import verify_backend
from primitives import Graph
from primitives.ir.op import Op

__all__ = ["assert_verified", "verify_backend"]


def assert_verified(graph: Graph | Op | Rule, against: Any = None, seed: int = 0, *, backend: str = "auto") -> None:
    """As `verify`, but raise an AssertionError with the whole report unless it is ok."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = verify(graph, against, seed, backend=backend)
    if not report.ok:
        raise AssertionError(str(report))
