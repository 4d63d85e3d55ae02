"""Checking graphs, ops, rules and backends against independent oracles, on inputs chosen to expose faults."""

from typing import Any

from decomp.rewrite.rules import Rule
from decomp.verification.graph_checks import verify_graph
from decomp.verification.inputs.sampler import expect_seed
from decomp.verification.op_checks import verify_ops
from decomp.verification.report import Report
from decomp.verification.rule_checks import verify_rule
from primitives import Graph
from primitives.ir.op import Op
from shape_infer import DecompError

__all__ = ["Report", "verify"]


def verify(graph: Graph | Op | Rule, against: Any = None, seed: int = 0, *, backend: str = "auto") -> Report:
    """Check `graph`, as `backend` runs it, on sizes and values chosen to expose faults.

    `against` is a function of NumPy arrays, another graph, or the path of an exported file. Without it, the graph is
    compared with the framework that it came from, its gradients with finite differences of its forward ops, and the
    work of any rules that were given to `decompose` with that of the built-in ones.

    In place of a graph, an op is checked with its gradient on its own examples, and a rule against what it replaces.
    """
    seed = expect_seed(seed)
    if isinstance(graph, Graph):
        return verify_graph(graph, against, seed, backend)
    if not isinstance(graph, Op | Rule):
        raise DecompError(f"Expected a graph, an op or a rule to verify, but got {type(graph).__name__}.")
    if against is not None:
        raise DecompError(f"against needs a graph, which fixes types and attributes. Trace a call of {graph.name}.")
    return verify_rule(graph, seed) if isinstance(graph, Rule) else next(verify_ops([graph], seed, backend))
