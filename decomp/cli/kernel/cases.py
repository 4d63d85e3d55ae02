"""Valid inputs for a kernel, and what it should give for them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from decomp.cli.kernel.calls import Kernel
from decomp.decomposition.decomposing import decompose
from decomp.runtime.interpreter import Interpreter
from decomp.verification.inputs.roles import concrete
from decomp.verification.inputs.sampler import Case, Effort, Sampler
from decomp.verification.inputs.sizes import Sizes
from decomp.verification.inputs.values import Style
from decomp.verification.rounding import MARGIN, UNIT
from decomp.verification.subgraphs import restricted, standalone
from decomp.verification.subject import Subject
from primitives import DType, Value
from primitives.ir.types import Array
from shape_infer import evaluate, product

#: The most numbers that a test holds, in about 3 MB of text.
MOST_NUMBERS = 250_000
#: How far each size is above its least. Unequal sizes show a swapped axis, and the second ones other remainders.
_GROWTHS = (((1, 2, 3, 4, 3), Style.ORDINARY), ((2, 1, 4, 3, 1), Style.TIES), ((0,), Style.ORDINARY))
_DRAWS = 3


class Example(NamedTuple):
    sizes: Sizes
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    #: For each output, how far rounding may move an element.
    tolerances: Mapping[str, float]


class Cases:
    """Draws the forward op's inputs where it can, so that saved results, indices and statistics are real ones."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        #: The kernel alone, with an empty input for the sizes that no shape gives.
        self.alone = Subject(standalone(kernel.graph))
        context = kernel.context
        #: The graph that the cases are drawn for.
        self.whole = self.alone if context is None else Subject(context.trip.graph)
        self.sampler = Sampler(self.whole.graph, self.whole.trusted, 0)
        operands = kernel.graph.inputs if context is None else context.operands
        self._operands = Interpreter(decompose(restricted(self.whole.graph, operands)))

    def operands(self, case: Case) -> dict[str, Array]:
        arrays = self._operands.run(list(case.inputs_of(self.whole.graph).values()), case.sizes)
        return {name: np.array(array, order="C") for name, array in zip(self.kernel.graph.inputs, arrays)}

    def examples(self) -> list[Example]:
        """A few small ones. There are none if even the least sizes give too many numbers."""
        found: dict[str, Example] = {}
        room, rng = MOST_NUMBERS, np.random.default_rng(0)
        for sizes, style in self._small_sizes():
            count = sum(evaluate(product(value.shape), sizes) for value in self._arrays())
            if count > room or f"{sizes} {style}" in found:
                continue
            if not found:
                next(self.sampler.cases(Effort()), None)  # this settles the ranges that give no NaN
            styles = [style, *[Style.ORDINARY] * _DRAWS]
            cases = filter(None, (self.sampler.draw(sizes, each, rng) for each in styles))
            if example := next(filter(None, map(self._example, cases)), None):
                found[f"{sizes} {style}"], room = example, room - count
        return list(found.values())

    def _arrays(self) -> list[Value]:
        return [*self.kernel.graph.inputs.values(), *self.kernel.graph.outputs.values()]

    def _small_sizes(self) -> Iterator[tuple[Sizes, Style]]:
        space = self.sampler.space
        least = space.near(dict.fromkeys(space.names, 1)) or dict.fromkeys(space.names, 1)
        for growths, style in _GROWTHS:
            sizes = space.near({name: least[name] + growth for name, growth in zip(space.names, cycle(growths))})
            if sizes is not None:
                yield sizes, style

    def _example(self, case: Case) -> Example | None:
        """None where rounding decides too much for a test to demand anything."""
        inputs, alone = self.operands(case), self.alone
        carriers = {name: x for name, x in alone.graph.inputs.items() if name not in inputs}
        empty = {name: np.zeros(concrete(x.shape, case.sizes), x.dtype.numpy) for name, x in carriers.items()}
        case = replace(case, arrays=inputs | empty)
        if not alone.accepts(case) or alone.is_unstable(case, DType.F64):
            return None
        expected, tolerances = {}, {}
        with np.errstate(all="ignore"):
            analysis = alone.analysis(case, DType.F64)
            for name, narrow in zip(alone.graph.outputs, alone.trusted_outputs(case)):
                expected[name] = analysis.values[name].astype(narrow.dtype)
                tolerances[name] = _tolerance(expected[name], analysis.errors[name])
                gaps = abs(narrow.astype(np.float64) - expected[name].astype(np.float64))
                if not np.isfinite(tolerances[name]) or (gaps > tolerances[name]).any():
                    return None
        return Example(case.sizes, inputs, expected, tolerances)


def _tolerance(expected: Array, errors: Array) -> float:
    dtype = DType.of(expected.dtype)
    if not dtype.is_float:
        return 0.0
    wide = expected.astype(np.float64)
    is_finite = np.isfinite(wide)
    worst = np.broadcast_to(errors, wide.shape)[is_finite].max(initial=0)
    return float(MARGIN * (worst + UNIT[dtype.compute] * abs(wide[is_finite]).max(initial=0)))
