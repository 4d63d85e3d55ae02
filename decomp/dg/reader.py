"""Building a graph from a `.dg` file's statements. Every node is type-checked by its op, as in a trace."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, NoReturn

from decomp.dg.literals import array_from
from decomp.dg.read_sizes import reading_mistake
from decomp.dg.scanner import Source
from decomp.dg.syntax import Argument, Input, Literal, Name, NodeStatement, Output, ParsedFile, Statements, Stored
from primitives import DType, Graph, TensorType, Value, constant, reshape
from primitives.control import cond, read_size
from primitives.ir.attributes import Attributes
from primitives.ir.builder import Builder
from primitives.ir.graph import GradientOutput, Provenance
from primitives.ir.nesting import numbered
from primitives.ir.results import as_results
from primitives.ir.types import Array
from shape_infer import DecompError, Facts, FormatError, Requirement, ShapeError, eq
from shape_infer.errors import did_you_mean


def build_graph(source: Source, parsed: ParsedFile, weights: Mapping[str, Array] | None) -> Graph:
    with Builder() as builder:
        return _Reader(source, parsed, weights, builder).outermost_graph(parsed.outputs)


class _Reader:
    """Reads one graph. Each nested one has a reader of its own, which sees none of the values around it."""

    def __init__(
        self,
        source: Source,
        parsed: Statements,
        weights: Mapping[str, Array] | None,
        builder: Builder,
        enclosing: _Reader | None = None,
    ) -> None:
        self._source = source
        self._parsed = parsed
        self._weights = weights
        self._builder = builder
        self._enclosing = enclosing
        self._values: dict[str, Value] = {}
        #: The attributes and result types of each kind of call that has been checked.
        self._checked: dict[Hashable, tuple[Attributes, list[TensorType | None]]] = {}

    def outermost_graph(self, written_outputs: Sequence[Output]) -> Graph:
        written = self._add_requirements()
        for each in self._parsed.inputs:
            self._add_input(each)
        for call in self._parsed.calls:
            self._add_call(call)
        self._drop_restatements(written)
        outputs: dict[str, Value] = {}
        for output in written_outputs:
            if output.name.text in outputs:
                self._fail(output.name.place, f"There is already an output called {output.name.text}.")
            outputs[output.name.text] = self._value(output.value)
        graph = self._builder.finish(outputs, Provenance(gradients=tuple(self._gradients(written_outputs, outputs))))
        self._check_reading_order(graph)
        with self._blaming(self._parsed.inputs[0].name.place if self._parsed.inputs else 0):
            graph.binder  # noqa: B018  (raises if the inputs do not determine every named size)
        return graph

    def nested_graph(self, returned: Sequence[Name], wanted: Sequence[TensorType | None]) -> Graph:
        """Each result has to be of its `wanted` type, if it has one, whenever this graph runs."""
        written = self._add_requirements()
        for name, type, _, _ in self._parsed.inputs:
            self._check_new(name)
            self._values[name.text] = self._builder.placeholder(type)
        self._builder.inputs = numbered(self._values.values())
        for call in self._parsed.calls:
            self._add_call(call)
        results = list(map(self._value, returned))
        for name, value, type_wanted in zip(returned, results, wanted):
            with self._blaming(name.place):
                self._check_type(value, type_wanted)
        self._drop_restatements(written)
        graph = self._builder.finish(numbered(results))
        self._check_reading_order(graph)
        return graph

    def _fail(self, place: int, message: str) -> NoReturn:
        raise self._source.error(place, message)

    @contextmanager
    def _blaming(self, place: int) -> Iterator[None]:
        """Whatever an op raises at a file's arguments is that file's mistake."""
        try:
            yield
        except DecompError as error:
            raise self._source.error(place, str(error).replace("\n  ", ": ", bool(error.where))) from None
        except Exception as error:
            raise self._source.error(place, f"This cannot be traced: {error!r}.") from error

    def _add_requirements(self) -> list[Requirement]:
        """They come first, since a node's type may hold only where they do. Returns all that hold here."""
        written = self._parsed.requirements
        for requirement, place in written:
            with self._blaming(place):
                if Facts().decide(requirement.condition) is False:
                    raise ShapeError(f"No sizes can satisfy {requirement.condition}.")
        last_place = written[-1][1] if written else 0
        with self._blaming(last_place):
            self._builder.facts = self._builder.facts.extended(requirement for requirement, _ in written)
        return list(self._builder.facts.requirements)

    def _drop_restatements(self, written: list[Requirement]) -> None:
        """Once `N == M` is known, an op may ask of `N` what the file already asks of `M`."""
        if added := self._builder.facts.requirements[len(written) :]:
            with self._blaming(self._parsed.place):
                simplify = Facts(written).simplify
                known = Facts(each._replace(condition=each.condition.map_sizes(simplify)) for each in written)
                new = [each for each in added if not known.decide(each.condition.map_sizes(simplify))]
                self._builder.facts = Facts(written + new)

    def _check_reading_order(self, graph: Graph) -> None:
        if mistake := reading_mistake(graph, is_outermost=self._enclosing is None):
            name, message = mistake
            reads = (call.keywords["name"] for call in self._parsed.calls if call.op is read_size)
            places = [each.place for each in reads if isinstance(each, Literal) and each.value == name]
            self._fail(places[0] if places else self._parsed.place, message)

    def _add_input(self, given: Input) -> None:
        name, default = given.name, given.default
        array = None if default is None else self._array(default, given.type)
        self._check_new(name)
        with self._blaming(name.place):
            self._values[name.text] = self._builder.input(name.text, given.type, array, frozen=given.frozen)

    def _array(self, data: Stored | Literal, type: TensorType | None, dtype: Any = None) -> Array:
        with self._blaming(data.place):
            if isinstance(data, Stored):
                array = self._stored(data.key)
            else:
                written_dtype, shape = (None, None) if type is None else (type.dtype, type.shape)
                array = array_from(data.value, written_dtype if dtype is None else DType.of(dtype), shape)
            if type is not None and not _fits(TensorType.of(array), type):
                raise ShapeError(f"The array is {TensorType.of(array)}, but the type here is {type}.")
        return array

    def _stored(self, key: str) -> Array:
        if self._weights is None:
            raise FormatError(
                "This array is in a weights file, but none is named. Write the graph with decomp.save, "
                'or add a second line such as: weights "model.safetensors"'
            )
        if key not in self._weights:
            raise FormatError(f"The weights file has no array called {key}.{did_you_mean(key, self._weights)}")
        return self._weights[key]

    def _add_call(self, call: NodeStatement) -> None:
        declared = [result and result.type for result in call.results]
        if call.op is constant and call.arguments:
            arguments, keywords = [self._constant(call)], {}
        else:
            arguments = [self._operand(argument) for argument in call.arguments]
            keywords = {name: self._operand(argument) for name, argument in call.keywords.items()}
        graphs = {name: self._read_nested(call, name, declared) for name in call.graphs}
        with self._blaming(call.place), self._builder.at(call.origin):
            if graphs:
                values = self._record_nesting(call, arguments, keywords, graphs, declared)
            else:
                values = self._record(call, arguments, keywords, declared)
        for result, value in zip(call.results, values):
            if result is not None:
                if value is None:
                    self._fail(result.name.place, f"This call does not compute {result.name.text}. Write _ for it.")
                self._check_new(result.name)
                self._values[result.name.text] = value

    def _read_nested(self, call: NodeStatement, name: str, declared: Sequence[TensorType | None]) -> Graph:
        parsed = call.graphs[name]
        with self._builder.for_nested_graph() as builder:
            builder.origin = call.origin
            reader = _Reader(self._source, parsed, self._weights, builder, self)
            return reader.nested_graph(parsed.returned, declared if call.op is cond else ())

    def _record_nesting(
        self,
        call: NodeStatement,
        arguments: list[Any],
        keywords: dict[str, Any],
        graphs: dict[str, Graph],
        declared: list[TensorType | None],
    ) -> tuple[Any, ...]:
        """That a branch gives the written types may follow from its own requirements, which the op does not look at."""
        builder = self._builder
        shown = {name: _giving(graph, declared) if call.op is cond else graph for name, graph in graphs.items()}
        types = self._check_types(call, builder.call(call.op, arguments, keywords | shown), declared)
        node = builder.nodes.pop()
        return builder.emit(call.op, node.inputs, Attributes(node.attrs | graphs), types, call.origin)

    def _constant(self, call: NodeStatement) -> Array:
        data, *rest = [*call.arguments, *call.keywords.values()]
        if len(rest) > 1 or "value" in call.keywords or isinstance(data, Name):
            self._fail(call.place, "constant takes its elements, and may take a dtype.")
        result = call.results[0] if call.results else None
        return self._array(data, result and result.type, self._operand(rest[0]) if rest else None)

    def _operand(self, argument: Argument) -> Any:
        assert not isinstance(argument, Stored)
        return self._value(argument) if isinstance(argument, Name) else argument.value

    def _record(
        self, call: NodeStatement, arguments: list[Any], keywords: dict[str, Any], declared: list[TensorType | None]
    ) -> tuple[Any, ...]:
        """Record the call: as exactly one node of the written types, where it stands for one."""
        builder, count = self._builder, len(self._builder.nodes)
        inputs, attributes = call.op.bind(arguments, keywords)
        has_only_values = all(each is None or isinstance(each, Value) for each in inputs)
        signature = tuple(each.type if isinstance(each, Value) else None for each in inputs)
        key = call.op, signature, tuple(attributes), Attributes(attributes).key, tuple(declared)
        if not has_only_values or key not in self._checked:
            values = as_results(builder.call(call.op, inputs, attributes))
            types = self._check_types(call, values, declared)
            attrs = self._lone_node(call, inputs, count)
            if attrs is None and has_only_values and all(declared):
                attrs = self._node_without_facts(call, inputs, attributes)
            if attrs is None:
                return values
            del builder.nodes[count:]
            self._checked[key] = attrs, types
        return builder.emit(call.op, tuple(inputs), *self._checked[key], call.origin)

    def _lone_node(self, call: NodeStatement, inputs: Sequence[Any], count: int) -> Attributes | None:
        """The attributes of the node that was recorded after the first `count`, if it is just the call."""
        added = self._builder.nodes[count:]
        is_lone = len(added) == 1 and added[0].op is call.op and list(map(id, added[0].inputs)) == list(map(id, inputs))
        return added[0].attrs if is_lone else None

    def _node_without_facts(
        self, call: NodeStatement, inputs: Sequence[Any], attributes: dict[str, Any]
    ) -> Attributes | None:
        """A node may have been traced before the requirement that makes it needless. It is kept, as it was written."""
        if call.op is reshape and attributes["shape"] == inputs[0].shape:  # a body's gradient has these
            return Attributes(attributes)
        builder, count = self._builder, len(self._builder.nodes)
        facts, builder.facts = builder.facts, Facts()
        try:
            builder.call(call.op, inputs, attributes)
            return self._lone_node(call, inputs, count)
        finally:
            builder.facts = facts
            del builder.nodes[count:]

    def _check_types(
        self, call: NodeStatement, values: Sequence[Value | None], declared: Sequence[TensorType | None]
    ) -> list[TensorType | None]:
        """Each result's type: the written one, which must agree with the op's, or else the op's."""
        if len(values) != len(declared):
            results = f"{len(values)} result{'s' * (len(values) != 1)}"
            raise ShapeError(f"{call.op.name} has {results} here, not {len(declared)}. Write _ to skip one.")
        for value, type in zip(values, declared):
            self._check_type(value, type)
        return [None if value is None else type or value.type for value, type in zip(values, declared)]

    def _check_type(self, value: Value | None, type: TensorType | None) -> None:
        if value is not None and type is not None and value.type != type:
            reason = f"The result is {value.type}, but is written as {type}."
            if not _fits(value.type, type):
                raise ShapeError(reason)
            for computed, written in zip(value.shape, type.shape):
                self._builder.require(eq(computed, written), reason)

    def _check_new(self, name: Name) -> None:
        if name.text in self._values:
            self._fail(name.place, f"{name.text} is defined twice. Give each value a name of its own.")

    def _value(self, name: Name) -> Value:
        if name.text not in self._values:
            self._fail(name.place, self._why_unknown(name.text))
        return self._values[name.text]

    def _why_unknown(self, name: str) -> str:
        defined = (result.name for call in self._parsed.calls for result in call.results if result)
        if later := next((each for each in defined if each.text == name), None):
            line = self._source.text.count("\n", 0, later.place) + 1
            advice = "Each value is defined above its uses, and a graph can have no cycle."
            return f"{name} is used before line {line} defines it. {advice}"
        if self._enclosing is not None and self._enclosing._is_defined_around(name):
            return f"{name} is outside this graph. Give it to the call as an operand, and to the graph as a parameter."
        if name in self._source.sizes:
            return f"{name} is a size, not a tensor. Write ({name}) to use it as a number."
        return f"There is no value called {name}.{did_you_mean(name, self._values)}"

    def _is_defined_around(self, name: str) -> bool:
        return name in self._values or (self._enclosing is not None and self._enclosing._is_defined_around(name))

    def _gradients(self, written: Sequence[Output], outputs: Mapping[str, Value]) -> Iterator[GradientOutput]:
        for name, _, of, wrt in written:
            if of is not None and wrt is not None:
                for given, kind, known in ((of, "output", outputs), (wrt, "input", self._builder.inputs)):
                    if given.text not in known:
                        advice = did_you_mean(given.text, known)
                        self._fail(given.place, f"There is no {kind} called {given.text}.{advice}")
                yield GradientOutput(name.text, of.text, wrt.text)


def _giving(graph: Graph, types: Sequence[TensorType | None]) -> Graph:
    """A stand-in for `graph` whose results have these types, where there is one."""
    pairs = zip_longest(graph.outputs.values(), types[: len(graph.outputs)])
    results = [value if type is None else Value(type, None, None) for value, type in pairs]
    return Graph(graph.inputs, graph.nodes, numbered(results), graph.requirements)


def _fits(found: TensorType, written: TensorType) -> bool:
    """Whether two types agree in everything but dynamic sizes."""
    sizes_agree = all(a == b or type(a) is not int or type(b) is not int for a, b in zip(found.shape, written.shape))
    return found.dtype is written.dtype and found.ndim == written.ndim and sizes_agree
