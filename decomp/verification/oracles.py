"""Another implementation that a graph is compared with, and the source framework as one."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from decomp.ops import grid_sample_grad
from decomp.verification.inputs.sampler import Case
from decomp.verification.inputs.values import NONFINITE
from decomp.verification.widened import widen_all
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.types import Array
from shape_infer import Condition

#: From an array for every input, by name, to the outputs in order; None where it has no opinion.
Run: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Any]]


@dataclass(frozen=True)
class Oracle:
    name: str
    run: Run
    #: A run in another precision. An element may agree with either.
    second_run: Run | None = None
    #: What it needs of the sizes, beyond what the graph does.
    conditions: Sequence[Condition] = ()
    #: It runs the same primitives, so it should agree on NaN and on the order of ties too.
    is_executor: bool = False
    #: A framework refuses some inputs, and has NaN where we have a number. It lacks the outputs that `grad` adds.
    is_framework: bool = False
    #: It is the definition of the op under test.
    is_reference: bool = False
    #: Whether to ask it about a case at all.
    suits: Callable[[Case], bool] = lambda case: True
    enough: float = float("inf")
    #: The graph that it runs, if it is one.
    graph: Graph | None = None
    #: The stored inputs that it should agree on at other values too.
    perturbed: Sequence[str] = ()
    #: What the report should say of it. A run may add to them.
    notes: list[str] = field(default_factory=list)
    #: What the report should add if it disagrees.
    advice: str = ""


def framework_oracle(run: Run, name: str, graph: Graph) -> Oracle:
    def is_safe(case: Case) -> bool:
        """Some of a framework's kernels crash the process on an empty tensor, or on a grid that is not finite."""
        samples_a_grid = any(node.op is grid_sample_grad for node in all_nodes(graph))
        return not case.work.has_empty and not (case.style in NONFINITE and samples_a_grid)

    return Oracle(name, run, lambda arrays: run(widen_all(arrays)), is_framework=True, suits=is_safe)


def consult(run: Run, arrays: Mapping[str, Array]) -> list[Any]:
    """Hard values make NumPy warn, which is no news here."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(run(arrays))
