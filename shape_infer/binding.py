"""Finding the value of each named size from the shapes of real arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from shape_infer.algebra import evaluate, solve_linear, substitute
from shape_infer.conditions import Requirement
from shape_infer.errors import ShapeError
from shape_infer.size import Shape, Size, exact_quotient, floor_divide, symbol, symbol_name, symbols_in
from shape_infer.text import format_shape


class Solution(NamedTuple):
    """How one named size is read: it is `(input.shape[axis] - offset) // scale`, given the sizes solved before it."""

    name: str
    input: str
    axis: int
    scale: Size
    offset: Size

    def value(self, extent: Size) -> Size:
        return floor_divide(extent - self.offset, self.scale)


def _linear_in(size: Size, name: str) -> tuple[Size, Size] | None:
    """As `solve_linear`, but the scale may be a size too: `A*B` gives `B` once `A` is known."""
    rest = substitute(size, {name: 0})
    scale = exact_quotient(size - rest, symbol(name))
    return None if scale is None or name in symbols_in(scale) else (scale, rest)


def solve_sizes(shapes: Mapping[str, Shape]) -> list[Solution]:
    """An order in which every named size can be read off the inputs. A bare name is the preferred source."""
    places = [(size, name, axis) for name, shape in shapes.items() for axis, size in enumerate(shape)]
    solved: dict[str, Solution] = {}
    for size, name, axis in places:
        if (bare := symbol_name(size)) is not None:
            solved.setdefault(bare, Solution(bare, name, axis, 1, 0))
    while pending := [place for place in places if not symbols_in(place[0]) <= solved.keys()]:
        candidates = (
            Solution(unknown, name, axis, *line)
            for solver in (solve_linear, _linear_in)
            for size, name, axis in pending
            if len(unknowns := symbols_in(size) - solved.keys()) == 1
            for unknown in unknowns
            if (line := solver(size, unknown))
        )
        solution = next(candidates, None)
        if solution is None:
            size, name, axis = pending[0]
            missing = ", ".join(sorted(symbols_in(size) - solved.keys()))
            raise ShapeError(f"Axis {axis} of {name} is {size}, which does not determine {missing}. Give it a name.")
        solved[solution.name] = solution
    return list(solved.values())


class Binder:
    """Checks real shapes against symbolic ones and their requirements, and gives each named size its value."""

    def __init__(self, shapes: Mapping[str, Shape], requirements: Iterable[Requirement] = ()) -> None:
        self.shapes = dict(shapes)
        self.requirements = tuple(requirements)
        self.solutions = solve_sizes(shapes)

    def in_terms_of(self, shapes: Mapping[str, Sequence[Size]]) -> dict[str, Size]:
        """What each named size is, where the inputs have these shapes of the right ranks. Nothing is checked."""
        sizes: dict[str, Size] = {}
        for name, source, axis, scale, offset in self.solutions:
            sizes[name] = floor_divide(shapes[source][axis] - substitute(offset, sizes), substitute(scale, sizes))
        return sizes

    def bind(self, actual: Mapping[str, Sequence[int]]) -> dict[str, int]:
        for name, shape in self.shapes.items():
            if len(actual[name]) != len(shape):
                raise ShapeError(f"{self._mismatch(name, actual)}: the rank should be {len(shape)}.")
        values: dict[str, int] = {}
        for name, source, axis, scale, offset in self.solutions:
            step = evaluate(scale, values)
            values[name] = max((actual[source][axis] - evaluate(offset, values)) // step, 0) if step else 0
        memo: dict[Size, Size] = {}
        for name, shape in self.shapes.items():
            for axis, (size, extent) in enumerate(zip(shape, actual[name])):
                if evaluate(size, values, memo) != extent:
                    raise ShapeError(f"{self._mismatch(name, actual)}: {self._explain(size, name, axis, values)}.")
        for requirement in self.requirements:
            if not requirement.condition.holds(values, memo):
                raise requirement.violation(values)
        return values

    def _mismatch(self, name: str, actual: Mapping[str, Sequence[int]]) -> str:
        return f"Input {name} should have shape {format_shape(self.shapes[name])}, but has {list(actual[name])}"

    def _explain(self, size: Size, name: str, axis: int, values: Mapping[str, int]) -> str:
        sources = [solution for solution in self.solutions if solution.name in symbols_in(size)]
        if any((source.input, source.axis) == (name, axis) for source in sources):
            return f"axis {axis} is not of the form {size}"
        reasons = ", ".join(f"{s.name} = {values[s.name]} from axis {s.axis} of {s.input}" for s in sources)
        return f"axis {axis} should be {evaluate(size, values)}" + (f", as {reasons}" if reasons else "")
