"""A branch or a loop's body, translated once, to be looked at and then recorded wherever it is needed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from primitives import TensorType, Value, dim, reshape
from primitives.checks import expect_shape, same_size, simplified
from primitives.flow import size_from
from primitives.ir.builder import current_builder
from primitives.ir.nesting import closed, outer_values
from primitives.replay import replay
from shape_infer import Shape, Size, symbols_in

#: From the results of one alternative to what is wanted of them.
Finish: TypeAlias = Callable[[Sequence[Value]], list[Value]]


class Draft:
    """What `function` records on values of these types. Calling it records that again, in the current graph."""

    def __init__(self, function: Callable[..., Sequence[Value]], types: Sequence[TensorType] = ()) -> None:
        with current_builder().for_nested_graph() as inner:
            own = [inner.placeholder(type) for type in types]
            results = [x if x.node is None else reshape(x, list(map(simplified, x.shape))) for x in function(*own)]
        #: What it reads of the graphs around it. These are the last inputs of `graph`.
        self.outer = outer_values(inner, results)
        self.graph = closed(inner, [*own, *self.outer], results, inner.own_requirements)
        self.types = [x.type for x in results]

    def __call__(self, *operands: Value) -> list[Value]:
        return replay(self.graph, [*operands, *self.outer], {})

    def has_read(self, size: Size) -> bool:
        """Whether only the draft knows this size."""
        return not symbols_in(size).isdisjoint(self.graph.read_sizes)


def shapes_from_outside(
    drafts: Sequence[Draft], run: Callable[[Finish], Sequence[Value]], skip: int = 0
) -> list[Shape]:
    """A shape for each result of these alternatives, after the first `skip`, that the current graph can spell.

    A size that they disagree on, or have read themselves, is found by running them beforehand for that size alone.
    `run(finish)` records that choice, with `finish` applied to the results of each alternative.
    """
    shapes = [list(type.shape) for type in drafts[0].types[skip:]]
    places = [
        (at, axis)
        for at, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if drafts[0].has_read(size) or not all(same_size(size, each.types[skip + at].shape[axis]) for each in drafts)
    ]
    measured = run(lambda results: [dim(results[at].shape[axis]) for at, axis in places]) if places else ()
    for (at, axis), value in zip(places, measured):
        shapes[at][axis] = size_from(value)
    return list(map(tuple, shapes))


def with_shapes(values: Sequence[Value], shapes: Sequence[Shape], name: str, meaning: str = "") -> list[Value]:
    """The values with their sizes spelled as in `shapes`, which they are required to equal."""
    for x, shape in zip(values, shapes, strict=True):
        expect_shape(x, shape, name, meaning)
    return list(map(reshape, values, shapes))
