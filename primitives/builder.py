"""Recording a graph, one node at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from primitives.graph import Graph, Provenance, read_only
from primitives.node import Attributes, Node, Origin
from primitives.types import I64, MAX_RANK, DType, TensorType
from primitives.value import Value
from shape_infer import Condition, DecompError, Facts, ShapeError, Size, ge

if TYPE_CHECKING:
    from primitives.op import Op

SEED = "seed"
#: What Python raises when a rule meets an argument of the wrong kind.
MISUSE = (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError, OverflowError)


class Scope:
    """What receives the calls of ops inside a `with` block."""

    _entered: Token[Scope | None]

    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._entered = _scope.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.reset(self._entered)


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current_scope() -> Scope:
    scope = _scope.get()
    if scope is None:
        raise DecompError("Ops work on symbolic values, inside a function given to decomp.trace.")
    return scope


def current_builder() -> Builder:
    scope = current_scope()
    if not isinstance(scope, Builder):
        raise DecompError("A pattern may use ops and operators only, not helpers that look at sizes.")
    return scope


class Builder(Scope):
    """A graph under construction. Inside `with builder:`, calling an op records it here."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.nodes: list[Node] = []
        self.stored: dict[str, Any] = {}
        self.frozen: set[str] = set()
        self.facts = Facts()
        #: Given to each new node.
        self.origin = Origin()
        self._outermost: Op | None = None
        self._streams = 0
        self._identity = object()  # values must not keep the whole builder alive

    def input(self, name: str, type: TensorType | str, stored: Any = None, *, frozen: bool = False) -> Value:
        """Add an input. `stored` is its default array; `grad` leaves out a `frozen` one unless asked."""
        type = TensorType.of(type)
        if name in self.inputs:
            raise DecompError(f"Two inputs are called {name}.")
        if type.ndim > MAX_RANK:
            raise ShapeError(f"Input {name} has rank {type.ndim}, above the limit of {MAX_RANK}.")
        for size in type.shape:
            if not isinstance(size, int) or size < 0:
                self.require(ge(size, 0), f"The sizes of {name}, {type}, cannot be negative.")
        if stored is not None:
            self.stored[name] = read_only(stored)
        if frozen:
            self.frozen.add(name)
        value = self.inputs[name] = Value(type, None, self._identity)
        return value

    def random_stream(self) -> tuple[Value, int]:
        """The graph's `seed` input, made on first use, and a stream number that no other node has."""
        seed = self.inputs.get(SEED)
        if seed is None:
            seed = self.input(SEED, TensorType(I64, ()), np.zeros((), np.int64), frozen=True)
        if seed.type != (I64, ()):
            raise ShapeError(f"Random ops need the input {SEED} to be i64[], but it is {seed.type}. Rename it.")
        self._streams += 1
        return seed, self._streams - 1

    @contextmanager
    def at(self, origin: Origin) -> Iterator[None]:
        """Give `origin` to the nodes and requirements recorded in the block."""
        previous, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = previous

    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._outermost is not None:
            return op.build(*args, **kwargs)
        self._outermost = op
        try:
            return op.build(*args, **kwargs)
        except DecompError as error:
            error.where = self._where()
            raise
        except MISUSE as cause:
            given = ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
            misuse = DecompError(f"{op.name}({given}) cannot be traced: {cause}")
            misuse.where = self._where()
            raise misuse from cause
        finally:
            self._outermost = None

    def _where(self) -> str:
        return self.origin.describe(self._outermost.name if self._outermost else "").strip()

    def require(self, condition: Condition, reason: str = "") -> None:
        if self.facts.decide(condition) is not True:
            self.facts.require(condition, reason, self._where())

    def check_owns(self, value: Any) -> None:
        if not isinstance(value, Value):
            raise ShapeError(f"Expected a symbolic tensor, but got {type(value).__name__}. Wrap an array in constant.")
        if value.scope is not self._identity:
            raise DecompError(f"{value} belongs to another trace. Pass it in as an argument.")

    def emit(
        self, op: Op, inputs: tuple[Any, ...], attrs: Attributes, types: Sequence[TensorType | None], origin: Origin
    ) -> tuple[Any, ...]:
        """Append a node whose arguments and result types are already known to be right."""
        node = Node()
        node.op, node.inputs, node.attrs, node.origin = op, inputs, attrs, origin
        identity = self._identity
        node.outputs = tuple([None if type is None else Value(type, node, identity) for type in types])
        self.nodes.append(node)
        return node.outputs

    def copy(self, node: Node, values: dict[Any, Any], origin: Origin | None = None) -> None:
        """Append another graph's node. `values` maps that graph's values, and None, to ours, and gains the results."""
        types = [None if value is None else value.type for value in node.outputs]
        inputs = tuple([values[value] for value in node.inputs])
        values.update(zip(node.outputs, self.emit(node.op, inputs, node.attrs, types, origin or node.origin)))

    def adopt_inputs(self, graph: Graph) -> dict[Any, Any]:
        """Start from another graph's inputs and requirements. Returns the mapping that `copy` takes."""
        self.inputs = {name: Value(value.type, None, self._identity) for name, value in graph.inputs.items()}
        self.stored, self.frozen, self.facts = dict(graph.stored), set(graph.frozen), Facts(graph.requirements)
        return {None: None, **dict(zip(graph.inputs.values(), self.inputs.values()))}

    def finish(self, outputs: Mapping[str, Value], provenance: Provenance | None = None) -> Graph:
        """The graph of `outputs`, without the nodes that they do not need. Every requirement stays."""
        for value in outputs.values():
            self.check_owns(value)
        needed = {value.node for value in outputs.values()}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update([value.node for value in node.inputs if value is not None])
        inputs = dict(self.inputs)
        if self._streams and SEED in self.stored:
            inputs[SEED] = inputs.pop(SEED)
        nodes = [node for node in self.nodes if node in needed]
        return Graph(inputs, nodes, outputs, self.facts.requirements, self.stored, self.frozen, provenance)


def record(op: Op, inputs: Sequence[Value], dtype: DType, shape: Sequence[Size], /, **attrs: Any) -> Value:
    """Record a primitive. Its constructor has checked the inputs and put the attributes in their normal form."""
    builder = current_builder()
    for value in inputs:
        builder.check_owns(value)
    if len(shape) > MAX_RANK:
        raise ShapeError(f"The result has rank {len(shape)}, above the limit of {MAX_RANK}.")
    types = [TensorType(dtype, tuple(shape))]
    result: Value = builder.emit(op, tuple(inputs), Attributes(attrs), types, builder.origin)[0]
    return result
