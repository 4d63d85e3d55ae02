"""A finished graph: an ordered list of immutable nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from primitives.ir.dataflow import Dataflow
from primitives.ir.methods import METHODS
from primitives.ir.node import Node, Value
from primitives.ir.op import Trait
from primitives.ir.results import Results
from primitives.ir.types import DType
from shape_infer import Binder, DecompError, Requirement, symbols_in
from shape_infer.errors import did_you_mean


class GradientOutput(NamedTuple):
    """The output called `name` is the gradient of the scalar output `of` for the input `wrt`."""

    name: str
    of: str
    wrt: str


@dataclass(frozen=True)
class Provenance:
    """What a graph should agree with. It has no part in running the graph."""

    #: The graph that this one was decomposed from.
    composite: Graph | None = None
    #: Decomposes any graph as `composite` was, with the same rules and target.
    lower: Callable[[Graph], Graph] | None = None
    #: The rules that the caller gave for that.
    rules: tuple[Any, ...] = ()
    #: The dtype that a target has rounded steps to, whatever `composite` says.
    compute_dtype: DType | None = None
    #: Runs the source program, from an array for every input by name, to the outputs in order.
    framework: Callable[[Mapping[str, NDArray[Any]]], Sequence[NDArray[Any]]] | None = None
    framework_name: str = ""
    #: The arrays that the program was captured with.
    examples: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    gradients: tuple[GradientOutput, ...] = ()
    #: Whether the program has hooks or backward functions of its own, so that those need not be derivatives.
    has_custom_gradient: bool = False
    #: Over the same inputs, each `<name>.new` that the source program writes but this graph does not return.
    side_effects: Graph | None = None
    #: The step that an optimizer was put inside. Only that has gradients to check.
    step: Graph | None = None


def read_only(array: Any) -> NDArray[Any]:
    """A dense array in native byte order that nobody else can change: a copy, unless it is one already."""
    given = np.asarray(array)
    if given.flags.owndata and given.flags.c_contiguous and given.dtype.isnative and not given.flags.writeable:
        return given
    copy = np.array(given, given.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy


class Graph:
    """Named inputs, nodes in the order that they run, named outputs, and what the sizes must satisfy."""

    #: Draws a graph as SVG, for notebooks. Pictures belong to `decomp`, which sets this.
    painter: ClassVar[Callable[[Graph], str | None] | None] = None

    def __init__(
        self,
        inputs: Mapping[str, Value],
        nodes: Iterable[Node],
        outputs: Mapping[str, Value],
        requirements: Iterable[Requirement] = (),
        stored: Mapping[str, NDArray[Any]] | None = None,
        frozen: Iterable[str] = (),
        provenance: Provenance | None = None,
    ) -> None:
        self.inputs: Mapping[str, Value] = MappingProxyType(dict(inputs))
        self.nodes = tuple(nodes)
        self.outputs: Mapping[str, Value] = MappingProxyType(dict(outputs))
        self.requirements = tuple(requirements)
        #: The default array of each parameter and buffer.
        self.stored: Mapping[str, NDArray[Any]] = MappingProxyType(dict(stored or {}))
        #: The buffers and the parameters that are not trained.
        self.frozen = frozenset(frozen)
        self.provenance = provenance or Provenance()

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    @cached_property
    def binder(self) -> Binder:
        """Reads the named sizes off real shapes, and checks the requirements."""
        return Binder({name: value.shape for name, value in self.inputs.items()}, self.entry_requirements)

    @cached_property
    def read_sizes(self) -> tuple[str, ...]:
        """The sizes that the graph's own nodes read from data, in order."""
        return sizes_read_by(self.nodes)

    @cached_property
    def entry_requirements(self) -> tuple[Requirement, ...]:
        """Those that can be checked before any node runs."""
        return tuple(each for each in self.requirements if each.condition.symbols.isdisjoint(self.read_sizes))

    @cached_property
    def requirements_after(self) -> Mapping[str, list[Requirement]]:
        """The others, each under the last size that it waits for."""
        waiting: dict[str, list[Requirement]] = {name: [] for name in self.read_sizes}
        for requirement in self.requirements:
            if awaited := [name for name in self.read_sizes if name in requirement.condition.symbols]:
                waiting[awaited[-1]].append(requirement)
        return waiting

    @cached_property
    def depth(self) -> int:
        """How many graphs lie inside one another in this one."""
        return max((inner.depth + 1 for node in self.nodes for inner in graphs_in(node)), default=0)

    @cached_property
    def structure(self) -> Hashable:
        """Equal for nested graphs that have the same steps, in the same order."""
        values = [*self.inputs.values(), *(value for node in self.nodes for value in node.results)]
        numbers: dict[Value | None, int] = {value: at for at, value in enumerate(values)}
        steps = tuple((node.op, node.attrs.key, *map(numbers.get, node.inputs)) for node in self.nodes)
        types = tuple(value.type for value in self.inputs.values())
        return types, steps, tuple(map(numbers.get, self.outputs.values())), self.requirements

    @cached_property
    def dataflow(self) -> Dataflow:
        return Dataflow(self.inputs.values(), self.nodes)

    @property
    def size_names(self) -> tuple[str, ...]:
        return tuple(solution.name for solution in self.binder.solutions)

    def op_counts(self) -> dict[str, int]:
        """How many nodes each op has, commonest first. Those of a loop's body count once."""
        return dict(Counter(node.op.name for node in nodes_within(self.nodes)).most_common())

    def inputs_reaching(self, value: Value) -> list[str]:
        """The names of the inputs that `value` is computed from."""
        reached = self.dataflow.ancestors([value])
        return [name for name, candidate in self.inputs.items() if candidate in reached]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Results[Value]:
        """Inside `trace`, apply the graph to symbolic values. Its stored inputs become those of the new graph."""
        results: Results[Value] = METHODS["inline"](self, args, kwargs)
        return results

    def __repr__(self) -> str:
        return f"<Graph: {len(self.inputs)} inputs, {len(self.nodes)} nodes, {len(self.outputs)} outputs>"

    def __deepcopy__(self, _memo: object) -> Graph:
        return self  # nothing in it can be changed

    def _repr_svg_(self) -> str | None:
        return Graph.painter(self) if Graph.painter else None

    def __str__(self) -> str:
        return str(METHODS["format_graph"](self))


def graphs_in(node: Node) -> list[Graph]:
    """The graphs among a node's attributes: a loop's body, or the two branches."""
    return [each for each in node.attrs.values() if isinstance(each, Graph)] if Trait.NESTING in node.op.traits else []


def nodes_within(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each of `nodes`, after those of the graphs in its attributes."""
    for node in nodes:
        for inner in graphs_in(node):
            yield from nodes_within(inner.nodes)
        yield node


def sizes_read_by(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The names of the sizes that these nodes read from data, in order."""
    return tuple(node.attrs["name"] for node in nodes if Trait.DEFINING in node.op.traits)


def size_readers(graph: Graph) -> list[Node]:
    """The nodes that read a size from data, at any depth."""
    return [node for node in nodes_within(graph.nodes) if Trait.DEFINING in node.op.traits]


def has_read_size(value: Value, graph: Graph) -> bool:
    """Whether the value's shape has a size that the graph's own nodes read."""
    return any(not symbols_in(size).isdisjoint(graph.read_sizes) for size in value.shape)


def live_nodes(nodes: Sequence[Node], results: Iterable[Value]) -> list[Node]:
    """Those of `nodes` that `results` are computed by, and those that read sizes, in order."""
    needed = {value.node for value in results}
    for node in reversed(nodes):
        if node in needed or Trait.DEFINING in node.op.traits:
            needed.add(node)
            needed.update([value.node for value in node.inputs if value is not None])
    return [node for node in nodes if node in needed]


def fingerprint(graph: Graph) -> Hashable:
    """Equal for graphs that compute the same values by the same steps, in whatever order."""
    codes: dict[Value | None, int] = {None: 0, **{value: hash(name) for name, value in graph.inputs.items()}}
    for node in graph.nodes:
        code = hash((node.op, repr(node.attrs.key), *[codes[value] for value in node.inputs]))
        codes.update((value, hash((code, at))) for at, value in enumerate(node.outputs) if value is not None)
    return tuple(codes[value] for value in graph.outputs.values())


def arguments_by_name(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Positional arguments fill the inputs that have no stored value; keywords fill or override any input."""
    unstored = [name for name in graph.inputs if name not in graph.stored]
    given = name_arguments(unstored, args, kwargs)
    for name in kwargs:
        if name not in graph.inputs:
            raise DecompError(f"The graph has no input called {name}.{did_you_mean(name, graph.inputs, or_list=True)}")
    if missing := [name for name in unstored if name not in given]:
        raise DecompError(f"No array is given for the input {', '.join(missing)}.")
    return given


def name_arguments(positional: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if len(args) > len(positional):
        raise DecompError(f"The graph takes {len(positional)} arrays ({', '.join(positional)}), but got {len(args)}.")
    if twice := [name for name in positional[: len(args)] if name in kwargs]:
        raise DecompError(f"The input {twice[0]} is given twice, by position and by name.")
    return {**dict(zip(positional, args)), **kwargs}
