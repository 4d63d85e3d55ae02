"""From a graph and a view of it to a diagram."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal, NamedTuple

from decomp.pictures.boxes import counted, folded_box, node_box, roles_in, terminal_box
from decomp.pictures.diagram import (
    INPUT,
    MODULE,
    OP,
    OUTPUT,
    PASS,
    STORED,
    STUB,
    Box,
    Diagram,
    Group,
    Nested,
    Part,
    Signal,
    label,
    printable,
)
from decomp.pictures.modules import common_start, is_gradient_or_update, levels_of, passes_of
from decomp.pictures.selection import Frame, Frames, Selection, Step
from decomp.pictures.view import View
from primitives import Graph, Node, Value
from primitives.control import nested_operands
from primitives.ir.printing import ValueNames, value_names
from shape_infer.errors import listed

#: A folded module lists this many of its results.
_MAX_RESULTS = 3


class _Terminal(NamedTuple):
    """An input or an output of a graph."""

    name: str
    value: Value
    aside: str = ""


class _Scope(NamedTuple):
    """The outermost graph, or one in a loop or a branch."""

    graph: Graph
    names: ValueNames
    inputs: Sequence[_Terminal]
    outputs: Sequence[_Terminal]
    #: How many of each node's rules are those of the loop or branch around it.
    outer_rules: int = 0


class _Placed(NamedTuple):
    frames: Frames
    box: Box
    #: Inputs and outputs stand at the ends of their frame, where they do not cut an inner frame in two.
    end: Literal["first", "last", ""] = ""


def diagram_of(graph: Graph, view: View) -> Diagram:
    view.check(graph)
    inputs = [_Terminal(name, value) for name, value in graph.inputs.items()]
    selection = Selection(graph, view.nodes_of(graph), view, passes_of(graph) if view.is_by_module else {})
    outputs = [_Terminal(name, value) for name, value in view.outputs_of(graph).items()]
    diagram = _Viewer(_Scope(graph, value_names(graph), inputs, outputs), selection, view).diagram()
    return diagram._replace(caption=[printable(view.title())] if view.title() else [])


class _Viewer:
    """Makes the diagram of one graph. Each nested graph has a viewer of its own."""

    def __init__(self, scope: _Scope, selection: Selection, view: View) -> None:
        self._scope, self._selection, self._view = scope, selection, view
        self._names, self._folded = scope.names, selection.folded
        outputs = [each for each in scope.outputs if selection.shows(each.value)]
        #: A folded module's parameters and their gradients get no boxes. Its own box counts them.
        self._counted_outputs = [each for each in outputs if self._is_counted(each)]
        self._outputs = [each for each in outputs if not self._is_counted(each)]
        self._returned = {each.value for each in self._outputs}
        stored = {scope.graph.inputs[name] for name in scope.graph.stored} - self._returned
        self._counted_inputs = {value for value in stored if self._is_only_for_folded_nodes(value)}
        #: The inputs that have boxes, and the boxes of the outputs.
        self.inputs: list[Value] = []
        self.ends: list[Box] = []

    def diagram(self) -> Diagram:
        before, after = _by_node(self._entering()), _by_node([*self._output_boxes(), *self._leaving_stubs()])
        placed = [*before[None]]
        for step in self._selection.steps:
            placed += [each for node in step.nodes for each in before[node]]
            placed.append(self._folded_box(step) if step.title else self._node_box(step.nodes[0]))
            placed += [each for node in step.nodes for each in after[node]]
        return Diagram(self._framed([*placed, *after[None]], 0), dict(self._tags()))

    def _is_counted(self, output: _Terminal) -> bool:
        return output.value.node in self._folded and is_gradient_or_update(output.name) and not self._view.ancestors_of

    def _is_only_for_folded_nodes(self, value: Value) -> bool:
        users = self._selection.users_in_view(value)
        return bool(users) and all(user in self._folded for user in users)

    def _signals(self, values: Iterable[Value]) -> list[Signal]:
        wired = (x for x in values if x not in self._selection.numbers and x not in self._counted_inputs)
        return list(dict.fromkeys(self._folded.get(value.node, value) for value in wired))

    def _framed(self, placed: Sequence[_Placed], depth: int) -> list[Part]:
        """The parts inside the first `depth` frames, which all of `placed` share."""
        own = [each for each in placed if each.end and len(each.frames) == depth]
        others = [each for each in placed if not each.end or len(each.frames) > depth]
        parts: list[Part] = [each.box for each in own if each.end == "first"]
        for frame, run in groupby(others, lambda each: each.frames[depth] if len(each.frames) > depth else None):
            inside = list(run)
            if frame is None or (frame.kind is OP and len(inside) == 1 and self._view.is_by_module):
                parts += [each.box for each in inside]
            else:
                parts.append(Group(frame.title, frame.aside, frame.kind, self._framed(inside, depth + 1)))
        return parts + [each.box for each in own if each.end == "last"]

    # Nodes and folded modules.

    def _node_box(self, node: Node) -> _Placed:
        holds = [self._nested(node, title) for title in self._names.nested.get(node, ())]
        box = node_box(node, self._names, self._selection.numbers)
        box = replace(box, takes=self._signals(node.operands), gives=node.results, holds=holds)
        frames = self._selection.frames[node]
        if rules := node.origin.rules[self._scope.outer_rules :]:
            place = "" if self._view.is_by_module else label(node.origin.place)
            frames += (Frame(label(rules[0]), OP, place, node.origin.group),)
        return _Placed(frames, box)

    def _nested(self, node: Node, title: str) -> Nested:
        graph, names = self._names.nested[node][title]
        input_roles, output_roles = roles_in(node, title, self._names)
        inputs = [_Terminal(names[x], x, role) for x, role in zip(graph.inputs.values(), input_roles)]
        outputs = [_Terminal(names[x], x, role) for x, role in zip(graph.outputs.values(), output_roles)]
        selection = Selection(graph, graph.nodes, self._view, {}, self._selection.modules[node])
        inner = _Viewer(_Scope(graph, names, inputs, outputs, len(node.origin.rules)), selection, self._view)
        diagram, operands = inner.diagram(), dict(zip(graph.inputs.values(), nested_operands(node)))
        return Nested(title, diagram, {x: self._signals([operands[x]])[0] for x in inner.inputs}, inner.ends)

    def _folded_box(self, step: Step) -> _Placed:
        first = step.nodes[0]
        taken = (value for node in step.nodes for value in node.operands)
        operands = dict.fromkeys(value for value in taken if self._folded.get(value.node) is not first)
        results, saved = self._results_of(step)
        counts = {
            "stored input": sum(value in self._counted_inputs for value in operands),
            "output": sum(self._folded[each.value.node] is first for each in self._counted_outputs),
            "saved value": saved,
        }
        facts = [", ".join(counted(count, thing) for thing, count in counts.items() if count)]
        facts += [f"{self._names[value]}: {value.type}" for value in results[:_MAX_RESULTS]]
        if len(results) > _MAX_RESULTS:
            facts.append(f"and {counted(len(results) - _MAX_RESULTS, 'more result')}")
        module = ".".join(common_start([self._selection.modules[node] for node in step.nodes]))
        box = folded_box(step.title, module, step.nodes, list(filter(None, facts)))
        return _Placed(self._selection.frames[first], replace(box, takes=self._signals(operands), gives=[first]))

    def _results_of(self, step: Step) -> tuple[list[Value], int]:
        """The values that folded nodes hand on in their own pass, and how many more they save for a later one."""
        first, passes = step.nodes[0], self._selection.passes
        handed_on, saved = [], 0
        for value in (value for node in step.nodes for value in node.results):
            users = [user for user in self._selection.users[value] if self._folded.get(user) is not first]
            if value in self._returned or any(passes.get(user) == passes.get(first) for user in users):
                handed_on.append(value)
            elif users:
                saved += 1
        return handed_on, saved

    # What enters and what leaves. Each box comes with the node that it stands next to, if any.

    def _entering(self) -> Iterator[tuple[Node | None, _Placed]]:
        """The inputs, and a stub for each value from outside the focus."""
        selection = self._selection
        for name, value, aside in self._scope.inputs:
            users = selection.users_in_view(value)
            if value in self._counted_inputs or not (users or value in self._returned or self._view.is_whole):
                continue
            is_stored = name in self._scope.graph.stored
            user = users[0] if users and self._view.is_by_module and value not in self._returned else None
            frames = self._frames_for(users if user else [], in_module=is_stored)
            box = terminal_box(self._shortened(name, frames), name, value, STORED if is_stored else INPUT, aside)
            self.inputs.append(value)
            yield user, _Placed(frames, replace(box, gives=[value]), "first")
        for node in (node for node in selection.modules if node not in selection.frames):
            for value in node.results:
                if users := selection.users_in_view(value):
                    box = replace(self._stub(value, f"from {self._neighbours([node])}"), gives=[value])
                    yield users[0], _Placed(selection.frames_around(users), box, "first")

    def _output_boxes(self) -> Iterator[tuple[Node | None, _Placed]]:
        for name, value, aside in self._outputs:
            source = value.node if self._view.is_by_module else None
            frames = self._frames_for([source] if source else [], in_module=is_gradient_or_update(name))
            box = terminal_box(self._shortened(name, frames), name, value, OUTPUT, aside)
            self.ends.append(replace(box, takes=self._signals([value])))
            yield source, _Placed(frames, self.ends[-1], "last")

    def _leaving_stubs(self) -> Iterator[tuple[Node | None, _Placed]]:
        """One for each value that is used outside the focus. Those of a folded box that go the same way share one."""
        selection = self._selection
        bundles: dict[tuple[Signal, str], list[tuple[Node, Value]]] = defaultdict(list)
        for node in selection.frames:
            for value in node.results:
                if outside := [user for user in selection.users[value] if user not in selection.frames]:
                    bundles[self._folded.get(node, value), self._neighbours(outside)].append((node, value))
        for (signal, destination), bundle in bundles.items():
            node, value = bundle[0]
            box = replace(self._stub(value, f"to {destination}"), takes=[signal])
            if len(bundle) > 1:
                names = printable(", ".join(self._names[each] for _, each in bundle))
                box = replace(box, title=counted(len(bundle), "value"), lines=[], types=[], tooltip=names)
            yield node, _Placed(selection.frames[node], box, "last")

    def _stub(self, value: Value, aside: str) -> Box:
        return terminal_box(self._names[value], self._names[value], value, STUB, aside)

    def _frames_for(self, nodes: Sequence[Node], *, in_module: bool) -> Frames:
        """A parameter or its gradient stands in its module. The batch and the loss stand only in their pass."""
        frames = self._selection.frames_around(nodes) if nodes else ()
        return tuple(frame for frame in frames if in_module or frame.kind is PASS)

    # Names.

    def _shortened(self, name: str, frames: Frames) -> str:
        """Without the start that the focus and the frames around it say already."""
        for start in (*self._view.module, *(frame.title for frame in frames if frame.kind is MODULE)):
            if not name.startswith(f"{start}."):
                break
            name = name.removeprefix(f"{start}.")
        return name

    def _neighbours(self, nodes: Iterable[Node]) -> str:
        """The modules of nodes outside the focus, each by the level at which its path parts with the focus."""
        names, focus = [], levels_of(self._view.module)
        for levels in (levels_of(self._selection.modules[node]) for node in nodes):
            parting = levels[: len(common_start([levels, focus])) + 1]
            names.append(parting[-1] if parting else "the model")
        return listed(dict.fromkeys(names), most=2)

    def _tags(self) -> Iterator[tuple[Signal, str]]:
        selection = self._selection
        for value, name in self._names.items():
            if not self._view.is_by_module:
                yield value, printable(name)
            elif value.node is None:
                yield value, printable(".".join(name.split(".")[-2:]))
            else:
                yield value, label(f"{name} from {value.node.op.spelling}")
        for (first, *_), title in selection.steps:
            if title:
                yield first, f"from {title}, {selection.passes[first]}" if selection.passes else f"from {title}"


def _by_node(boxes: Iterable[tuple[Node | None, _Placed]]) -> dict[Node | None, list[_Placed]]:
    found = defaultdict(list)
    for node, box in boxes:
        found[node].append(box)
    return found
