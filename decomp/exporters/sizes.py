"""A graph's sizes as integer arithmetic in a format, and the checks that its inputs must pass."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from primitives import Graph, Node
from shape_infer import (
    Condition,
    Facts,
    Requirement,
    ShapeError,
    Size,
    Sym,
    eq,
    ge,
    interpret,
    maximum,
    minimum,
    symbol,
    symbol_name,
    symbols_in,
)
from shape_infer.size import floor_divide, floor_scale, reading_order

T = TypeVar("T")
#: `divide` always has a positive divisor, and a dividend that is not negative.
Operation: TypeAlias = Literal["add", "subtract", "multiply", "divide", "minimum", "maximum"]
#: A condition on sizes, and the message for when it fails.
Check: TypeAlias = tuple[Condition, str]


def size_label(size: Size) -> str:
    return symbol_name(size) or str(size)


def is_from_data(*sizes: Size) -> bool:
    return any(reading_order(name) >= 0 for size in sizes for name in symbols_in(size))


def within_64_bits(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ShapeError(f"A size of this graph has the term {value}, but the format computes sizes in 64 bits.")
    return value


class SizeArithmetic(ABC, Generic[T]):
    """Writes each size once, from the shapes of the inputs. `T` is an integer of the format."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.facts = Facts(graph.requirements)
        self._algebra = _FormatAlgebra(self, graph)

    @abstractmethod
    def integer(self, value: int) -> T: ...

    @abstractmethod
    def extent(self, input: str, axis: int) -> T: ...

    @abstractmethod
    def apply(self, operation: Operation, a: T, b: T) -> T: ...

    @abstractmethod
    def floor_scale(self, a: T, scale: float) -> T: ...

    def __call__(self, size: Size) -> T:
        return self._algebra.write(size).integer

    @property
    def size_names(self) -> tuple[str, ...]:
        """Those that the inputs give."""
        return self._graph.size_names

    def define_size(self, name: str, integer: T) -> None:
        """From here to the end of the graph that is being written, the size of this name is `integer`."""
        known = {size: each for size, each in self._algebra.memo.items() if name not in symbols_in(size)}
        self._algebra.memo = known | {symbol(name): _Written(symbol(name), integer)}

    @contextmanager
    def sizes_within(self, requirements: Iterable[Requirement] = ()) -> Iterator[None]:
        """For a nested graph. What it requires, defines and computes of sizes is forgotten after it."""
        outer = self.facts, self._algebra
        self.facts, self._algebra = self.facts.extended(requirements), copy(self._algebra)
        self._algebra.memo = dict(self._algebra.memo)
        try:
            yield
        finally:
            self.facts, self._algebra = outer

    def checks(self) -> Iterator[Check]:
        """Those on the shapes of the outermost graph's inputs."""
        sources = {(each.name, each.input, each.axis) for each in self._graph.binder.solutions}
        for name, value in self._graph.inputs.items():
            for axis, size in enumerate(value.shape):
                if isinstance(size, Sym) and (symbol_name(size), name, axis) not in sources:
                    yield eq(symbol(_axis_name(name, axis)), size), f"Axis {axis} of {name} should be {size}."
        yield from checks_of(self._graph.entry_requirements)


def checks_of(requirements: Iterable[Requirement]) -> list[Check]:
    return [(condition, f"The graph needs {condition}. {reason}".strip()) for condition, reason, _ in requirements]


def checks_after(graph: Graph, read: Node) -> list[Check]:
    """Those that a `read_size` node of `graph` settles."""
    name = read.attrs["name"]
    own = ge(symbol(name), 0), f"{read.describe()}: A size cannot be negative."
    return [own] + [
        (condition, f"{where or read.describe()}: The graph needs {condition}. {reason}".strip())
        for condition, reason, where in graph.requirements_after[name]
    ]


def _axis_name(input: str, axis: int) -> str:
    """A name for the real extent of an input's axis, which no graph uses."""
    return f"\0{axis} {input}"


class _Written(NamedTuple, Generic[T]):
    size: Size
    integer: T


class _FormatAlgebra(Generic[T]):
    """A `SizeAlgebra` over a format's integers. Each keeps its size, so a division can leave out the signs' cases."""

    def __init__(self, format: SizeArithmetic[T], graph: Graph) -> None:
        self._format = format
        self.memo: dict[Size, _Written[T]] = {}
        self._graph = graph
        self._axes = {
            _axis_name(name, axis): (name, axis) for name, value in graph.inputs.items() for axis in range(value.ndim)
        }

    def write(self, size: Size) -> _Written[T]:
        return interpret(size, self, self.memo)

    def integer(self, value: int) -> _Written[T]:
        return _Written(value, self._format.integer(value))

    def symbol(self, name: str) -> _Written[T]:
        if name in self._axes:
            return _Written(symbol(name), self._format.extent(*self._axes[name]))
        source = next(each for each in self._graph.binder.solutions if each.name == name)
        solved = source.value(symbol(_axis_name(source.input, source.axis)))
        return _Written(symbol(name), self._format(maximum(solved, 0)))

    def add(self, a: _Written[T], b: _Written[T]) -> _Written[T]:
        return _Written(a.size + b.size, self._format.apply("add", a.integer, b.integer))

    def multiply(self, a: _Written[T], b: _Written[T]) -> _Written[T]:
        return _Written(a.size * b.size, self._format.apply("multiply", a.integer, b.integer))

    def minimum(self, a: _Written[T], b: _Written[T]) -> _Written[T]:
        return _Written(minimum(a.size, b.size), self._format.apply("minimum", a.integer, b.integer))

    def maximum(self, a: _Written[T], b: _Written[T]) -> _Written[T]:
        return _Written(maximum(a.size, b.size), self._format.apply("maximum", a.integer, b.integer))

    def floor_scale(self, a: _Written[T], scale: float) -> _Written[T]:
        return _Written(floor_scale(a.size, scale), self._format.floor_scale(a.integer, scale))

    def floor_divide(self, a: _Written[T], b: _Written[T]) -> _Written[T]:
        """The divisor's sign moves to the dividend. So a divisor of 0 becomes 1, and its dividend 0."""
        format = self._format
        sign = minimum(maximum(b.size, -1), 1)
        dividend = a if sign == 1 else self.multiply(a, self.write(sign))
        magnitude = maximum(maximum(b.size, -b.size), 1)
        divisor = format(magnitude)
        if Facts().decide(ge(dividend.size, 0)):
            return _Written(floor_divide(a.size, b.size), format.apply("divide", dividend.integer, divisor))
        # Formats round a negative quotient either way, and OpenVINO folds it by bounds that hold for positive ones.
        above = format.apply("maximum", dividend.integer, format(0))
        below = format.apply("subtract", above, dividend.integer)
        rounded_up = format.apply("add", below, format(magnitude - 1))
        quotients = (format.apply("divide", each, divisor) for each in (above, rounded_up))
        return _Written(floor_divide(a.size, b.size), format.apply("subtract", *quotients))
