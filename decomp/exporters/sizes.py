"""A graph's sizes as integer arithmetic in a format, and the checks that its inputs must pass."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial, reduce
from typing import Generic, Literal, TypeAlias, TypeVar

from primitives import Graph
from shape_infer import Condition, Facts, Size, Sym, eq, ge, maximum, minimum, symbol, symbol_name
from shape_infer.algebra import outermost
from shape_infer.size import spelled_out_broadcast

T = TypeVar("T")
#: `divide` always has a positive divisor, and may round either way for a negative dividend.
Operation: TypeAlias = Literal["add", "subtract", "multiply", "divide", "minimum", "maximum"]


def size_label(size: Size) -> str:
    return symbol_name(size) or str(size)


class SizeWriter(ABC, Generic[T]):
    """Writes each size once, from the shapes of the inputs. `T` is an integer of the format."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.facts = Facts(graph.requirements)
        self._solutions = {solution.name: solution for solution in graph.binder.solutions}
        self._places: dict[Size, tuple[str, int]] = {}
        self._written: dict[Size, T] = {}

    @abstractmethod
    def integer(self, value: int) -> T: ...

    @abstractmethod
    def extent(self, input: str, axis: int) -> T: ...

    @abstractmethod
    def apply(self, operation: Operation, a: T, b: T) -> T: ...

    @abstractmethod
    def floor_scale(self, a: T, scale: float) -> T: ...

    def __call__(self, size: Size) -> T:
        if size not in self._written:
            self._written[size] = self.integer(size) if isinstance(size, int) else self._write(size)
        return self._written[size]

    def checks(self) -> Iterator[tuple[Condition, str]]:
        """Each condition on the dynamic sizes, with the message for when it fails."""
        for name, value in self._graph.inputs.items():
            for axis, size in enumerate(value.shape):
                source = self._solutions.get(symbol_name(size) or "")
                if isinstance(size, Sym) and not (source and (source.input, source.axis) == (name, axis)):
                    yield eq(self._actual(name, axis), size), f"Axis {axis} of {name} should be {size}."
        for condition, reason, _ in self._graph.requirements:
            yield condition, f"The graph needs {condition}. {reason}".strip()

    def _actual(self, input: str, axis: int) -> Size:
        """A stand-in for the real size of an input's axis, under a name that no graph uses."""
        stand_in = symbol(f"\0{axis} {input}")
        self._places[stand_in] = input, axis
        return stand_in

    def _write(self, size: Sym) -> T:
        if size in self._places:
            return self.extent(*self._places[size])
        operation, operands = outermost(size)
        match operation:
            case "symbol":
                source = self._solutions[operands[0]]
                return self(maximum(source.value(self._actual(source.input, source.axis)), 0))
            case "floor_scale":
                return self.floor_scale(self(operands[0]), operands[1])
            case "floor_divide":
                return self._floor_divide(*operands)
            case "broadcast":
                return self(spelled_out_broadcast(operands))
        return reduce(partial(self.apply, operation), map(self, operands))  # type: ignore[arg-type]

    def _floor_divide(self, a: Size, b: Size) -> T:
        sign = minimum(maximum(b, -1), 1)
        dividend, divisor = a * sign, maximum(maximum(b, -b), 1)
        quotient = self.apply("divide", self(dividend), self(divisor))
        if Facts().decide(ge(dividend, 0)):
            return quotient
        rest = self.apply("subtract", self(dividend), self.apply("multiply", quotient, self(divisor)))
        return self.apply("add", quotient, self.apply("maximum", self.apply("minimum", rest, self(0)), self(-1)))
