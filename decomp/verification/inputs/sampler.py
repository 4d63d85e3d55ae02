"""Valid cases for a graph, drawn from a seed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import primitives as p
from decomp.decomposition.decomposing import decompose
from decomp.runtime.interpreter import Interpreter
from decomp.verification.inputs.decisions import Branch, Decisions
from decomp.verification.inputs.exploring import SAFE_RANGES, Explorer, Range, overlap
from decomp.verification.inputs.plan import plan
from decomp.verification.inputs.roles import concrete, find_roles
from decomp.verification.inputs.saved import with_forward_ops
from decomp.verification.inputs.sizes import Sizes, SizeSpace, Work
from decomp.verification.inputs.values import NONFINITE, Palette, Style, draw, integer_range
from decomp.verification.nesting import inputs_behind
from decomp.verification.subgraphs import restricted
from primitives import Graph, Node
from primitives.control import cond
from primitives.ir.types import BOOL, Array
from shape_infer import Condition, DecompError

_MAX_HALVINGS = 12
#: How often to draw inputs that have no integers to narrow, and how many draws in a row show that a range is valid.
_REDRAWS = 3
#: The most ranges to try in one search, and the fewest, however costly each is.
_MOST_TRIES, _FEWEST_TRIES = 96, 12
_MOST_REFUSED_CASES = 2
_EVERYTHING = (-math.inf, math.inf)
_NONE: Mapping[str, Array] = {}


@dataclass(frozen=True, eq=False)
class Case:
    sizes: Sizes
    style: Style
    #: An array for every input, stored ones too, and for the forward inputs that saved results were computed from.
    arrays: Mapping[str, Array]
    work: Work
    #: Those of the arrays that stand in for stored values.
    perturbed: Mapping[str, Array]
    branches: frozenset[Branch] = frozenset()
    #: Whether the built-in rules raise, at a check or at a size from data.
    is_refused: bool = False

    def inputs_of(self, graph: Graph) -> dict[str, Array]:
        return {name: self.arrays[name] for name in graph.inputs}

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        values = f"{self.style.value} and perturbed weights" if self.perturbed else self.style.value
        return f"{values} at {sizes}" if sizes else values


class Effort(NamedTuple):
    """How many cases to run. Cost is counted, never timed, so that a seed always gives the same cases."""

    cost: int = 40_000_000
    at_least: int = 3
    at_most: int = 120

    def shared(self, ways: int) -> Effort:
        return self._replace(cost=self.cost // max(ways, 1), at_least=1)


#: For each of an op's own examples, and for their variants.
THOROUGH, BRIEF = Effort(cost=12_000_000, at_most=32), Effort(cost=2_000_000, at_most=14)


class Sampler:
    """Draws inputs for `graph`, which `lowered` is by the built-in rules. The sizes also meet `conditions`.

    `rewritten` is another form of the graph that is to be run, whose requirements and cost count too.
    `unrestricted` inputs also take the values that give NaN or overflow, on which only an executor has to be exact.
    """

    def __init__(
        self,
        graph: Graph,
        lowered: Graph,
        seed: int,
        conditions: Iterable[Condition] = (),
        *,
        rewritten: Graph | None = None,
        unrestricted: bool = False,
    ) -> None:
        self.seed = seed
        self._avoids_nan = not unrestricted
        self._graph = graph
        closed, self._computed = with_forward_ops(graph)
        self._lowered = lowered if closed is graph else decompose(closed)
        self.space = SizeSpace(closed, [self._lowered, *([rewritten] if rewritten else [])], conditions)
        roles = find_roles(closed, self._lowered, graph.provenance.examples)
        #: The inputs that are drawn. One that a spec draws may look at the others, so it comes last.
        self.roles = {name: role for name, role in roles.items() if name not in self._computed}
        self.roles = dict(sorted(self.roles.items(), key=lambda entry: entry[1].drawn_by is not None))
        for role in self.roles.values():
            if unrestricted and role.value.dtype.is_integer and not role.extents:
                role.kinks.update((role.value.dtype.lowest, role.value.dtype.highest))
        forward = {name: self._lowered.outputs[output] for name, output in self._computed.items()}
        self._forward = Interpreter(restricted(self._lowered, forward))
        positions = [self._lowered.inputs[name] for name, role in self.roles.items() if role.extents]
        self.decisions = Decisions(self._lowered, positions, self.space)
        #: The branches that no case so far has taken.
        self.untaken = {(node, side) for node in self.decisions.deciders if node.op is cond for side in (True, False)}
        self._own_ranges = {name: role.usual_range for name, role in self.roles.items()}
        self._has_ranges = False

    def cases(self, effort: Effort) -> Iterator[Case]:
        """Valid ones. Straight after the first come those that take the branches which it does not."""
        rng = np.random.default_rng(self.seed)
        spent, count, seen, usual = 0, 0, set(), None
        for sizes, style in plan(self.space, rng, self._example_sizes()):
            if sizes is None or (self.roles and style is Style.ORDINARY and str(sizes) in seen):
                continue
            seen.add(str(sizes))
            cost = self.space.work(sizes).cost
            if usual is None:
                usual = cost
                self._choose_ranges(sizes, effort)
            elif cost > max((effort.cost - spent) // 3, 2 * usual):
                continue
            if (case := self.draw(sizes, style, rng)) is not None:
                yield case
                self.untaken -= case.branches
                if count == 0:
                    yield from self._other_branches(case, effort)
                spent, count = spent + case.work.cost, count + 1
                is_spent = count >= effort.at_least and spent + usual > effort.cost
                if is_spent or count >= effort.at_most or not self.roles:
                    return

    def refused_cases(self, effort: Effort) -> Iterator[Case]:
        """A few on which the built-in rules raise, though each input is within what its specs allow."""
        rng = np.random.default_rng([self.seed, 3])
        can_refuse = any(node.op is not cond for node in self.decisions.deciders)
        sizes = next(plan(self.space, rng)).sizes if can_refuse else None
        if sizes is None:
            return
        styles: list[tuple[Style, Any]] = [(style, {}) for style in (Style.ORDINARY, Style.ZEROS, Style.CONSTANT)]
        shifted = zip(repeat(Style.SHIFTED), self._explorer.ranges(self._deciding, rng)) if self._deciding else ()
        tries = islice(chain(styles, shifted), self._tries(sizes, effort) // 3)
        drawn = ((style, self._arrays(sizes, style, self._palettes(sizes, ranges), rng)) for style, ranges in tries)
        cases = (self._case(sizes, style, arrays, _NONE) for style, arrays in drawn)
        yield from islice((case for case in cases if case is not None and case.is_refused), _MOST_REFUSED_CASES)

    def notes(self) -> list[str]:
        """What the cases so far have left untried."""
        branches = ((node, side) for node in self.decisions.deciders for side in (True, False))
        untaken = [(node, "if_true" if side else "if_false") for node, side in branches if (node, side) in self.untaken]
        return list(dict.fromkeys(f"No input was found that takes {name} of {n.describe()}." for n, name in untaken))

    def palette(self, name: str, sizes: Sizes) -> Palette:
        return self.roles[name].palette(self.space.with_read_sizes(sizes))

    def draw(self, sizes: Sizes, style: Style, rng: Generator, perturbed: Mapping[str, Array] = _NONE) -> Case | None:
        """None where no valid indices are to be found, or no data that the graph accepts."""
        palettes = {name: self.palette(name, sizes) for name in self.roles}
        has_integers = any(role.value.dtype.is_integer for role in self.roles.values())
        for _ in range(_MAX_HALVINGS if has_integers else _REDRAWS):
            case = self.complete(sizes, style, self._arrays(sizes, style, palettes, rng), perturbed)
            if case is not None or self.decisions.are_absent:
                return case
            palettes = {name: self._narrowed(name, palette) for name, palette in palettes.items()}
        return None

    def complete(
        self, sizes: Sizes, style: Style, drawn: Mapping[str, Array], perturbed: Mapping[str, Array]
    ) -> Case | None:
        """The case with these arrays, its saved results computed anew. None if it is not valid."""
        case = self._case(sizes, style, drawn, perturbed)
        return None if case is None or case.is_refused else case

    def _case(
        self, sizes: Sizes, style: Style, drawn: Mapping[str, Array], perturbed: Mapping[str, Array]
    ) -> Case | None:
        inputs = self._lowered.inputs
        arrays = {
            name: np.zeros(concrete(inputs[name].shape, sizes), inputs[name].dtype.numpy) for name in self._computed
        }
        arrays |= {**self._graph.stored, **perturbed, **{name: drawn[name] for name in self.roles}}
        try:
            for _ in self._computed:  # one forward op may read what another gives
                arrays |= zip(self._computed, self._forward.run([arrays[name] for name in inputs], sizes))
        except DecompError:
            return None
        outcome = self.decisions.outcome([arrays[name] for name in inputs], sizes)
        if outcome is None:
            return None
        work = self.space.work({**sizes, **outcome.sizes_read})
        return Case(sizes, style, arrays, work, perturbed, outcome.branches, outcome.is_refused)

    def _palettes(self, sizes: Sizes, ranges: Mapping[str, Range], *, as_chosen: bool = False) -> dict[str, Palette]:
        """Within `ranges`, and what the specs and indices allow; `as_chosen`, within the usual ranges too."""
        known, palettes = self.space.with_read_sizes(sizes), {}
        for name, role in self.roles.items():
            palette = (role if as_chosen else replace(role, usual_range=self._own_ranges[name])).palette(known)
            low, high = overlap(ranges, name, (palette.low, palette.high))
            palettes[name] = palette._replace(low=low, high=high)
        return palettes

    @cached_property
    def _explorer(self) -> Explorer:
        return Explorer(self._lowered, self.decisions, self.space)

    @cached_property
    def _deciding(self) -> list[str]:
        """The inputs whose ranges may change a decision."""
        free = (name for name, role in self.roles.items() if role.drawn_by is None and role.value.dtype is not BOOL)
        return [name for name in free if name in self.decisions.deciding_inputs]

    def _tries(self, sizes: Sizes, effort: Effort) -> int:
        return min(max(effort.cost // max(self.space.work(sizes).cost, 1), _FEWEST_TRIES), _MOST_TRIES)

    def _other_branches(self, first: Case, effort: Effort) -> Iterator[Case]:
        if not self.untaken:
            return
        rng, explorer = np.random.default_rng([self.seed, 4]), self._explorer
        allowing = explorer.sizes_for(self.untaken, first.sizes)
        allowing = list({str(sizes): sizes for sizes in (first.sizes, *allowing)}.values())
        resized: Iterable[Any] = zip([*allowing, *explorer.sizes_at_thresholds(first.sizes)], repeat({}))
        shifted = ((sizes, ranges) for ranges in explorer.ranges(self._deciding, rng) for sizes in allowing)
        tries = self._tries(first.sizes, effort)
        for sizes, ranges in chain(islice(resized, tries), islice(shifted, tries)):
            if self.space.work(sizes).cost > max(effort.cost, 2 * first.work.cost):
                continue
            style = Style.SHIFTED if ranges else Style.ORDINARY
            arrays = self._arrays(sizes, style, self._palettes(sizes, ranges, as_chosen=True), rng)
            case = self.complete(sizes, style, arrays, _NONE)
            if case is not None and case.branches & self.untaken:
                self.untaken -= case.branches
                yield case
                if not self.untaken:
                    return

    def _choose_ranges(self, sizes: Sizes, effort: Effort) -> None:
        if not self._has_ranges:
            self._has_ranges = True
            self._avoid_refusal(sizes, effort)
            if self._avoids_nan:
                self._avoid_nan(sizes)

    def _avoid_refusal(self, sizes: Sizes, effort: Effort) -> None:
        """Where ordinary values fail a check, keep the inputs behind it to ranges where they pass."""
        if not self._deciding or all(node.op is cond for node in self.decisions.deciders):
            return
        rng = np.random.default_rng([self.seed, 5])
        for ranges in islice(chain([{}], self._explorer.ranges(self._deciding, rng)), self._tries(sizes, effort)):
            for name in self._deciding:
                self.roles[name].usual_range = overlap(ranges, name, self._own_ranges[name])
            palettes = {name: self.palette(name, sizes) for name in self.roles}
            drawn = (self._arrays(sizes, Style.ORDINARY, palettes, rng) for _ in range(_REDRAWS))
            if all(self.complete(sizes, Style.ORDINARY, arrays, _NONE) for arrays in drawn):
                return
        for name in self._deciding:
            self.roles[name].usual_range = self._own_ranges[name]

    def _arrays(self, sizes: Sizes, style: Style, palettes: Mapping[str, Palette], rng: Generator) -> dict[str, Array]:
        examples = self._graph.provenance.examples if style is Style.EXAMPLE else {}
        shared = int(rng.integers(2**31))
        floats = [name for name, role in self.roles.items() if role.value.dtype.is_float]
        # NaN in every input at once would leave no result to compare.
        spoiled = floats[shared // 2 % len(floats)] if floats else None
        known = self.space.with_read_sizes(sizes)
        arrays: dict[str, Array] = {}
        for name, role in self.roles.items():
            shape, dtype = concrete(role.value.shape, sizes), role.value.dtype
            use = role.drawn_by
            if name in examples:
                arrays[name] = examples[name]
            elif use is not None and math.prod(shape):
                so_far = {self.roles[each].value: array for each, array in arrays.items()}
                arrays[name] = np.resize(use.ask(use.spec.draw, known, so_far, rng=rng), shape).astype(dtype.numpy)
            else:
                is_spared = style in NONFINITE and name not in (spoiled, *floats[:1])
                arrays[name] = draw(rng, shape, dtype, Style.ORDINARY if is_spared else style, palettes[name], shared)
        return arrays

    def _narrowed(self, name: str, palette: Palette) -> Palette:
        role = self.roles[name]
        if not role.value.dtype.is_integer:
            return palette
        low, high = integer_range(role.value.dtype, palette)
        return Palette(max(low, 0), high if palette.kinks or low < 0 else (high + 1) // 2)

    def _example_sizes(self) -> Sizes | None:
        arrays = {**self._graph.stored, **self._graph.provenance.examples}
        if self._graph.provenance.examples and arrays.keys() >= self._graph.inputs.keys():
            with suppress(DecompError):
                sizes = self._graph.binder.bind({name: array.shape for name, array in arrays.items()})
                return sizes if self.space.near(sizes, at_least=0) == sizes else None
        return None

    def _avoid_nan(self, sizes: Sizes) -> None:
        """Where ordinary values give NaN, keep the inputs behind it to a range where they do not."""
        floats = {name: role for name, role in self.roles.items() if role.value.dtype.is_float and not role.is_gradient}
        suspects = self._inputs_behind_nan(sizes) if floats else set()
        if not suspects:
            return
        before = {name: role.usual_range for name, role in floats.items()}
        for tried in (suspects & floats.keys(), floats.keys()):
            for safe_range in (*SAFE_RANGES, _EVERYTHING):
                for name in tried:
                    floats[name].usual_range = overlap({name: safe_range}, name, before[name])
                if not self._inputs_behind_nan(sizes):
                    return

    def _inputs_behind_nan(self, sizes: Sizes) -> set[str]:
        """The inputs that the first NaN comes from, if one reaches an output; all of them for a bad index."""
        case = self.draw(sizes, Style.ORDINARY, np.random.default_rng(self.seed))
        if case is None and self.decisions.deciders:
            return set(self.roles)
        spoiled: list[Node] = []

        def observe(node: Node, result: Array) -> None:
            if not spoiled and node.operands and node.op is not p.broadcast and np.any(result != result):
                spoiled.append(node)

        try:
            arrays = [] if case is None else list(case.inputs_of(self._lowered).values())
            outputs = Interpreter(self._lowered).run(arrays, sizes, observe) if arrays else []
        except DecompError:
            return set(self.roles)
        if spoiled and any(np.any(output != output) for output in outputs):
            return inputs_behind(self._lowered, [spoiled[0].output]) or set(self.roles)
        return set()


def expect_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise DecompError(f"seed should be an integer, 0 or more, but is {seed!r}.")
    return int(seed)
