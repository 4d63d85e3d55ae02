"""Other values for a graph's stored inputs. Fresh zeros and ones hide faults: a lost bias changes nothing."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.random import Generator

import primitives as p
from decomp.runtime.interpreter import Interpreter
from decomp.verification.inputs.decisions import decides, deciding_value
from decomp.verification.inputs.sampler import Case, Sampler
from decomp.verification.inputs.values import NONFINITE
from decomp.verification.nesting import dataflow_within
from primitives import Graph, Node, Value
from primitives.ir.mapping import all_nodes
from primitives.ir.primitive import IndexOutOfRange
from primitives.ir.types import Array

_CASES_PER_TWIN = 5
_MOST_DRAWS = 6
#: An element beyond this masks something, as -1e9 does.
_LARGEST_WEIGHT = 9000


def perturbable(graph: Graph) -> list[str]:
    """The stored inputs that may take other values: floats, but for masks and tables of indices."""

    def is_table(name: str, array: Array) -> bool:
        is_whole = (array == np.floor(array)).all() and (array != array.flat[0]).any()
        return name in graph.frozen and (is_whole or "mask" in name.rpartition(".")[2])

    floats = {name: array for name, array in graph.stored.items() if graph.inputs[name].dtype.is_float and array.size}
    return [name for name, array in floats.items() if not is_table(name, array)]


class Perturber:
    """Perturbs the stored inputs `names` of `lowered`, a graph of primitives."""

    def __init__(self, lowered: Graph, sampler: Sampler, names: Collection[str]) -> None:
        self._graph, self._sampler, self._names = lowered, sampler, names
        self._interpreter = Interpreter(lowered)
        self._rng = np.random.default_rng([sampler.seed, 1])
        #: The values at which other weights may make a case invalid.
        checks = (deciding_value(node) for node in all_nodes(lowered) if decides(node))
        self._refusable = {*truncated_floats(lowered), *checks}

    def with_twins(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Every case; and after the first, and some others, the same inputs with perturbed weights."""
        due = 0
        for count, case in enumerate(cases):
            yield case
            if self._names and count >= due and case.style not in NONFINITE and not case.work.has_empty:
                due = count + _CASES_PER_TWIN
                yield from filter(None, [self._twin(case)])

    def _twin(self, case: Case) -> Case | None:
        """A weight that turns out to have a domain, such as one under a root, is moved less, or else not at all."""
        stored, rng = self._graph.stored, self._rng
        free = set(self._names) - self._graph.frozen
        weights = {name: (_mixed if name in free else _rescaled)(stored[name], rng) for name in self._names}
        for _ in range(_MOST_DRAWS):
            twin = self._sampler.complete(case.sizes, case.style, case.arrays, weights)
            faults = self._invalid_values(twin, case) if twin else self._refusable
            if not faults:
                return twin
            behind = dataflow_within(self._graph).ancestors(faults)
            suspects = [name for name in weights if self._graph.inputs[name] in behind]
            trained_suspects = [name for name in suspects if name in free]
            free.difference_update(trained_suspects)
            if trained_suspects:
                weights = weights | {name: _rescaled(stored[name], rng) for name in trained_suspects}
            else:
                weights = {name: array for name, array in weights.items() if name not in suspects}
            if not suspects or not weights:
                break
        return None

    def _invalid_values(self, twin: Case, case: Case) -> set[Value]:
        """Where the twin goes wrong and the case does not: an index out of range, or the source of a NaN."""
        try:
            spoiled, sources = self._nonfinite(twin)
            if not spoiled:
                return set()
            spoiled_anyway, usual_sources = self._nonfinite(case)
        except IndexOutOfRange:
            return truncated_floats(self._graph)
        return (sources - usual_sources or sources) if spoiled > spoiled_anyway else set()

    def _nonfinite(self, case: Case) -> tuple[int, set[Value]]:
        """How many elements of the outputs are not finite, and the values that are not though their operands are."""
        found: set[Value] = set()

        def observe(node: Node, result: Array) -> None:
            if node.output.dtype.is_float and not np.isfinite(result).all():
                found.add(node.output)

        outputs = self._interpreter.run(list(case.inputs_of(self._graph).values()), case.sizes, observe)
        sources = {value for value in found if value.node is not None and found.isdisjoint(value.node.operands)}
        return sum(int(np.count_nonzero(~np.isfinite(output))) for output in outputs), sources


def truncated_floats(lowered: Graph) -> set[Value]:
    """The integers that are made from floats, and so may be out of range as indices."""
    casts = (node for node in all_nodes(lowered) if node.op is p.cast and node.operands[0].dtype.is_float)
    return {node.output for node in casts if node.output.dtype.is_integer}


def _mixed(array: Array, rng: Generator) -> Array:
    """Part the weight and part noise of its own size, so that a deep model's values neither grow nor fade."""
    weight = np.where(_is_ordinary(array), array, 0).astype(np.float64)
    size = max(math.sqrt(np.mean(weight**2)), _usual_size(array))
    return _in_place_of(array, 0.6 * weight + 0.8 * size * rng.standard_normal(array.shape))


def _rescaled(array: Array, rng: Generator) -> Array:
    """Each element keeps its sign, as a variance must. An array of zeros becomes positive."""
    weight = np.where(_is_ordinary(array), array, 0).astype(np.float64) if array.any() else _usual_size(array)
    return _in_place_of(array, weight * np.exp(rng.uniform(-0.5, 0.5, array.shape)))


def _usual_size(array: Array) -> float:
    """Near what a layer with this many inputs starts from."""
    return 0.5 / math.sqrt(math.prod(array.shape[1:]))


def _is_ordinary(array: Array) -> Array:
    return np.asarray(abs(array) < _LARGEST_WEIGHT)


def _in_place_of(array: Array, new: Array) -> Array:
    return np.where(_is_ordinary(array), np.asarray(new).astype(array.dtype), array)
