"""Recording a graph, one node at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from primitives.ir.attributes import Attributes, Resize, resized
from primitives.ir.graph import Graph, Provenance, live_nodes, nodes_within, read_only, sizes_read_by
from primitives.ir.node import Node, Origin, Slots, Value
from primitives.ir.op import Op, Scope, current_scope
from primitives.ir.types import I64, MAX_RANK, DType, TensorType
from shape_infer import Condition, DecompError, Facts, Requirement, ShapeError, Size, ge, symbols_in
from shape_infer.size import read_symbol_name, reading_order

SEED = "seed"
#: What Python raises when a rule meets an argument of the wrong kind.
MISUSE = (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError, OverflowError)
#: The type of each output of a node; None for one that is masked.
Types: TypeAlias = Sequence[TensorType | None]


def current_builder() -> Builder:
    scope = current_scope()
    if not isinstance(scope, Builder):
        raise DecompError("A pattern may use ops and operators only, not helpers that look at sizes.")
    return scope


class ValueMap(dict[Value, Value]):
    """From the values of one graph to those that stand for them in another."""

    def of(self, values: Iterable[Value | None]) -> Slots:
        return tuple([None if value is None else self[value] for value in values])

    def named(self, values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: self[value] for name, value in values.items()}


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
        #: For a nested graph, the builder whose values and facts it may use.
        self.enclosing: Builder | None = None
        self._inherited_requirements = 0
        #: What random ops in a loop's body draw from, which differs in each trip; and whether any has.
        self.own_seed: Value | None = None
        self.has_drawn = False
        self._sizes_read = 0

    @property
    def root(self) -> Builder:
        """The builder of the outermost graph, which has the named inputs."""
        return self if self.enclosing is None else self.enclosing.root

    @property
    def own_requirements(self) -> list[Requirement]:
        """Without those of the graphs around this one."""
        return self.facts.requirements[self._inherited_requirements :]

    def placeholder(self, type: TensorType) -> Value:
        """A value that no node computes, and that has no name."""
        return Value(type, None, self._identity)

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
        value = self.inputs[name] = self.placeholder(type)
        return value

    def random_stream(self) -> tuple[Value, int]:
        """The seed, and a stream number that no other node has."""
        seed, root = self.seed(), self.root
        root._streams += 1
        return seed, root._streams - 1

    def seed(self) -> Value:
        """The graph's `seed` input, made on first use; within a loop, the trip's own."""
        if self.own_seed is not None:
            self.has_drawn = True
            return self.own_seed
        if self.enclosing is not None:
            return self.enclosing.seed()
        seed = self.inputs.get(SEED)
        if seed is None:
            seed = self.input(SEED, TensorType(I64, ()), np.zeros((), np.int64), frozen=True)
        if seed.type != (I64, ()):
            raise ShapeError(f"Random ops need the input {SEED} to be i64[], but it is {seed.type}. Rename it.")
        return seed

    def name_for_read_size(self) -> str:
        """One that comes after every size that has been read so far, at any depth."""
        root = self.root
        if not root._sizes_read:  # the graph may have started as a copy of one that reads sizes
            names = [name for value in root.inputs.values() for size in value.shape for name in symbols_in(size)]
            names += sizes_read_by(nodes_within(root.nodes))
            root._sizes_read = max(map(reading_order, names), default=-1) + 1
        root._sizes_read += 1
        return read_symbol_name(root._sizes_read - 1)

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

    def adopt_requirements(self, graph: Graph) -> None:
        """Require what a graph does whose nodes are being recorded here. Each keeps its reason and its place."""
        for requirement in graph.requirements:
            self.facts.require(*requirement)

    def check_owns(self, value: Any) -> None:
        if not isinstance(value, Value):
            raise ShapeError(f"Expected a symbolic tensor, but got {type(value).__name__}. Wrap an array in constant.")
        if value.scope is not self._identity:
            if self.enclosing is None:
                raise DecompError(f"{value} belongs to another trace. Pass it in as an argument.")
            self.enclosing.check_owns(value)

    def owns(self, value: Value) -> bool:
        """Whether `value` is of this graph itself, and not of one around it."""
        return value.scope is self._identity

    def emit(self, op: Op, inputs: Slots, attrs: Attributes, types: Types, origin: Origin) -> Slots:
        """Append a node whose arguments and result types are already known to be right."""
        node = Node(op, inputs, attrs, origin)
        identity = self._identity
        node.outputs = tuple([None if type is None else Value(type, node, identity) for type in types])
        self.nodes.append(node)
        return node.outputs

    def adopt_inputs(self, graph: Graph, resize: Resize | None = None) -> ValueMap:
        """Start from another graph's inputs and requirements, with no check of either."""
        self.inputs = {name: self.placeholder(resized(x.type, resize)) for name, x in graph.inputs.items()}
        self.stored, self.frozen = dict(graph.stored), set(graph.frozen)
        self.facts = (Facts() if self.enclosing is None else self.facts).extended(graph.requirements)
        return ValueMap(zip(graph.inputs.values(), self.inputs.values()))

    def of_same_kind(self) -> Builder:
        """An empty builder that treats nodes as this one does."""
        return Builder()

    def for_nested_graph(self) -> Builder:
        """One for a graph inside this one's. It may read this one's values, and starts from its facts."""
        inner = self.of_same_kind()
        inner.enclosing, inner.origin, inner.facts = self, self.origin, self.facts.extended(())
        inner._inherited_requirements = len(self.facts.requirements)
        return inner

    def for_draft(self) -> Builder:
        """One for nodes that may be copied into this builder later. They work on its values, and know its facts."""
        draft = self.of_same_kind()
        draft.facts, draft._identity = self.facts, self._identity
        return draft

    def finish(self, outputs: Mapping[str, Value], provenance: Provenance | None = None) -> Graph:
        """The graph of `outputs`, without the nodes that they do not need. Every requirement stays."""
        for value in outputs.values():
            self.check_owns(value)
        inputs = dict(self.inputs)
        if self._streams and SEED in self.stored:
            inputs[SEED] = inputs.pop(SEED)
        nodes = live_nodes(self.nodes, outputs.values())
        return Graph(inputs, nodes, outputs, self.own_requirements, self.stored, self.frozen, provenance)


def record(op: Op, inputs: Sequence[Value], dtype: DType, shape: Sequence[Size], /, **attrs: Any) -> Value:
    """Record a primitive. Its constructor has checked the inputs and put the attributes in their normal form."""
    builder = current_builder()
    for value in inputs:
        builder.check_owns(value)
    if len(shape) > MAX_RANK:
        raise ShapeError(f"The result has rank {len(shape)}, above the limit of {MAX_RANK}.")
    types = [TensorType(dtype, tuple(shape))]
    (result,) = builder.emit(op, tuple(inputs), Attributes(attrs), types, builder.origin)
    assert result is not None
    return result
