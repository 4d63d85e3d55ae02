"""Sizes and ranges of values that may take a branch that ordinary ones miss, or pass a check that they fail."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import TypeAlias

from numpy.random import Generator

import primitives as p
from decomp.rewrite.algebra import scalar_of
from decomp.verification.inputs.decisions import Branch, Decisions, deciding_value
from decomp.verification.inputs.saved import source_of
from decomp.verification.inputs.sizes import Sizes, SizeSpace
from decomp.verification.nesting import dataflow_within, passed_in, plain_nodes
from primitives import Graph
from primitives.control import cond
from primitives.ir.graph import graphs_in
from primitives.ir.op import Trait
from primitives.ir.types import BOOL
from shape_infer import Condition, eq, ne

Range: TypeAlias = tuple[float, float]

#: Those of log, of asin and of acosh.
SAFE_RANGES = ((0.05, math.inf), (0.05, 0.95), (1.05, math.inf))
_GENERAL_RANGES = (*SAFE_RANGES, (-math.inf, math.inf), (-math.inf, -0.05), (-0.001, 0.001), (10, 100), (-100, -10))
_LARGEST_THRESHOLD, _MOST_THRESHOLDS = 10_000, 12


class Explorer:
    def __init__(self, lowered: Graph, decisions: Decisions, space: SizeSpace) -> None:
        self._graph, self._space = lowered, space
        self._outer = passed_in(lowered)
        dataflow = dataflow_within(lowered)
        behind = dataflow.ancestors(map(deciding_value, decisions.deciders))
        compared = defaultdict(list)
        for node in plain_nodes(lowered):
            for operand in node.operands if node.op.has(Trait.COMPARISON) and node.output in behind else ():
                number = scalar_of(source_of(operand, frozenset({p.broadcast}), self._outer))
                if number is not None and operand.dtype is not BOOL and abs(number) <= _LARGEST_THRESHOLD:
                    compared[float(number)].append(node.output)
        #: The numbers that are compared with on the way to a decision, each with the values that lead to it.
        self._thresholds = {
            at: dataflow.ancestors(compared[at]) for at in sorted(compared, key=abs)[-_MOST_THRESHOLDS:]
        }

    def ranges(self, names: Collection[str], rng: Generator) -> Iterator[dict[str, Range]]:
        """Without end, a range for each of these inputs: first alike for all, then any mixture."""
        own = {name: self._ranges_around_thresholds(name) for name in names}
        for turn in range(max(map(len, own.values()), default=0)):
            yield {name: ranges[turn % len(ranges)] for name, ranges in own.items() if ranges}
        yield from (dict.fromkeys(names, each) for each in _GENERAL_RANGES)
        while True:
            choices = {
                name: ranges if ranges and rng.random() < 0.7 else _GENERAL_RANGES for name, ranges in own.items()
            }
            yield {name: ranges[rng.integers(len(ranges))] for name, ranges in choices.items()}

    def _ranges_around_thresholds(self, name: str) -> list[Range]:
        marks = sorted(at for at, behind in self._thresholds.items() if self._graph.inputs[name] in behind)
        sides = [each for at in marks for each in ((at, math.inf), (-math.inf, at), (at, at + 1), (-at, at))]
        return [(low, high) for low, high in dict.fromkeys([*sides, *pairwise(marks)]) if low < high]

    def sizes_for(self, branches: Collection[Branch], base: Sizes) -> list[Sizes]:
        """Sizes near `base` that allow each of these branches, as far as sizes alone tell."""
        paths = (conditions for branch, conditions in self._conditions(self._graph, []) if branch in branches)
        return [found for conditions in paths if (found := self._space.near(base, also=conditions)) is not None]

    def sizes_at_thresholds(self, base: Sizes) -> list[Sizes]:
        """For a size that is compared as data is."""
        extents = {int(at) + shift for at in self._thresholds for shift in (-1, 0, 1) if at + shift >= 1}
        wishes = (({**base, name: extent}, [name]) for extent in sorted(extents) for name in base)
        return [found for wish in wishes if (found := self._space.near(*wish)) is not None]

    def _conditions(self, graph: Graph, outer: list[Condition]) -> Iterator[tuple[Branch, list[Condition]]]:
        for node in graph.nodes:
            for inner, is_true in zip(graphs_in(node), (True, False)):
                needed = [*outer, *(each.condition for each in inner.entry_requirements)]
                if node.op is cond:
                    source = source_of(node.operands[0], outer=self._outer).node
                    if source is not None and source.op is p.dim:
                        needed.append((ne if is_true else eq)(source.attrs["size"], 0))
                    yield (node, is_true), needed
                yield from self._conditions(inner, needed)


def overlap(ranges: Mapping[str, Range], name: str, own: Range) -> Range:
    """The part of an input's `own` range that `ranges` asks for; all of it, if that is none."""
    low, high = ranges.get(name, own)
    low, high = max(low, own[0]), min(high, own[1])
    return (low, high) if low < high else own
