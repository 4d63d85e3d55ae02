"""Valid cases for a graph, drawn from a seed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import primitives as p
from decomp.decomposition.decomposing import decompose
from decomp.runtime.interpreter import Interpreter
from decomp.verification.inputs.plan import plan
from decomp.verification.inputs.roles import concrete, find_roles
from decomp.verification.inputs.saved import with_forward_ops
from decomp.verification.inputs.sizes import Sizes, SizeSpace, Work
from decomp.verification.inputs.values import NONFINITE, Palette, Style, draw, integer_range
from decomp.verification.subgraphs import restricted
from primitives import Graph, Node
from primitives.ir.op import Trait
from primitives.ir.primitive import IndexOutOfRange
from primitives.ir.types import Array
from shape_infer import Condition, DecompError, evaluate

#: The ranges to try for inputs on which ordinary values give NaN: those of log, of asin and of acosh.
_SAFE_RANGES = ((0.05, math.inf), (0.05, 0.95), (1.05, math.inf))
_MAX_HALVINGS = 12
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

    def cases(self, effort: Effort) -> Iterator[Case]:
        rng = np.random.default_rng(self.seed)
        spent, count, seen = 0, 0, set()
        for sizes, style in plan(self.space, rng, self._example_sizes()):
            if sizes is None or (self.roles and style is Style.ORDINARY and str(sizes) in seen):
                continue
            seen.add(str(sizes))
            cost = self.space.work(sizes).cost
            if count == 0:
                usual = cost
                if self._avoids_nan:
                    self._avoid_nan(sizes)
            elif cost > max((effort.cost - spent) // 3, 2 * usual):
                continue
            if (case := self.draw(sizes, style, rng)) is not None:
                yield case
                spent, count = spent + cost, count + 1
                if (
                    not self.roles
                    or count >= effort.at_most
                    or (count >= effort.at_least and spent + usual > effort.cost)
                ):
                    return

    def draw(self, sizes: Sizes, style: Style, rng: Generator, perturbed: Mapping[str, Array] = _NONE) -> Case | None:
        """None where no valid indices are to be found."""
        palettes = {name: role.palette(sizes) for name, role in self.roles.items()}
        for _ in range(_MAX_HALVINGS):
            case = self.complete(sizes, style, self._arrays(sizes, style, palettes, rng), perturbed)
            if case is not None or not self._indices.graph.outputs:
                return case
            palettes = {name: self._narrowed(name, palette) for name, palette in palettes.items()}
        return None

    def complete(
        self, sizes: Sizes, style: Style, drawn: Mapping[str, Array], perturbed: Mapping[str, Array]
    ) -> Case | None:
        """The case with these arrays, its saved results computed anew. None if an index is out of range."""
        inputs = self._lowered.inputs
        arrays = {
            name: np.zeros(concrete(inputs[name].shape, sizes), inputs[name].dtype.numpy) for name in self._computed
        }
        arrays |= {**self._graph.stored, **perturbed, **{name: drawn[name] for name in self.roles}}
        try:
            for _ in self._computed:  # one forward op may read what another gives
                arrays |= zip(self._computed, self._forward.run([arrays[name] for name in inputs], sizes))
            indices = self._indices.run([arrays[name] for name in inputs], sizes)
        except IndexOutOfRange:
            return None
        for node, index in zip(self._indexing, indices):
            if ((index < 0) | (index >= evaluate(node.operands[0].shape[node.attrs["axis"]], sizes))).any():
                return None
        return Case(sizes, style, arrays, self.space.work(sizes), perturbed)

    def _arrays(self, sizes: Sizes, style: Style, palettes: Mapping[str, Palette], rng: Generator) -> dict[str, Array]:
        examples = self._graph.provenance.examples if style is Style.EXAMPLE else {}
        shared = int(rng.integers(2**31))
        floats = [name for name, role in self.roles.items() if role.value.dtype.is_float]
        # NaN in every input at once would leave no result to compare.
        spoiled = floats[shared // 2 % len(floats)] if floats else None
        arrays: dict[str, Array] = {}
        for name, role in self.roles.items():
            shape, dtype = concrete(role.value.shape, sizes), role.value.dtype
            use = role.drawn_by
            if name in examples:
                arrays[name] = examples[name]
            elif use is not None and math.prod(shape):
                so_far = {self.roles[each].value: array for each, array in arrays.items()}
                arrays[name] = np.resize(use.ask(use.spec.draw, sizes, so_far, rng=rng), shape).astype(dtype.numpy)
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

    @cached_property
    def _indexing(self) -> list[Node]:
        """The gathers and scatters whose indices come from an integer input."""
        positions = (self._lowered.inputs[name] for name, role in self.roles.items() if role.extents)
        reached = self._lowered.dataflow.descendants(positions, through=lambda value: not value.dtype.is_float)
        return [n for n in self._lowered.nodes if n.op.has(Trait.INDEXING) and n.operands[1] in reached]

    @cached_property
    def _indices(self) -> Interpreter:
        return Interpreter(restricted(self._lowered, {str(at): n.operands[1] for at, n in enumerate(self._indexing)}))

    def _example_sizes(self) -> Sizes | None:
        arrays = {**self._graph.stored, **self._graph.provenance.examples}
        if self._graph.provenance.examples and arrays.keys() >= self._graph.inputs.keys():
            with suppress(DecompError):
                sizes = self._graph.binder.bind({name: array.shape for name, array in arrays.items()})
                return sizes if self.space.near(sizes, at_least=0) == sizes else None
        return None

    def _avoid_nan(self, sizes: Sizes) -> None:
        """Where ordinary values give NaN, keep the inputs behind it to a range where they do not."""
        self._avoids_nan = False
        floats = {name: role for name, role in self.roles.items() if role.value.dtype.is_float and not role.is_gradient}
        suspects = self._inputs_behind_nan(sizes) if floats else set()
        for tried in (suspects & floats.keys(), floats.keys()) if suspects else ():
            for safe_range in (*_SAFE_RANGES, (-math.inf, math.inf)):
                for name in tried:
                    floats[name].usual_range = safe_range
                if not self._inputs_behind_nan(sizes):
                    return

    def _inputs_behind_nan(self, sizes: Sizes) -> set[str]:
        """The inputs that the first NaN comes from, if one reaches an output; all of them for a bad index."""
        case = self.draw(sizes, Style.ORDINARY, np.random.default_rng(self.seed))
        spoiled: list[Node] = []

        def observe(node: Node, result: Array) -> None:
            if not spoiled and node.operands and node.op is not p.broadcast and np.any(result != result):
                spoiled.append(node)

        try:
            arrays = [] if case is None else list(case.inputs_of(self._lowered).values())
            outputs = Interpreter(self._lowered).run(arrays, sizes, observe) if arrays else []
        except IndexOutOfRange:
            return set(self.roles)
        if spoiled and any(np.any(output != output) for output in outputs):
            return set(self._lowered.inputs_reaching(spoiled[0].output)) or set(self.roles)
        return set()


def expect_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise DecompError(f"seed should be an integer, 0 or more, but is {seed!r}.")
    return int(seed)
