"""Which nodes of one graph are in view, the frames around each, and which are folded together.

Only neighbours in the running order share a frame or a folded box, so neither is ever part of a cycle.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from decomp.pictures.boxes import number_in
from decomp.pictures.diagram import MODULE, PASS, Kind, label
from decomp.pictures.modules import PASSES, Module, common_start, is_within, levels_of, module_of
from decomp.pictures.view import View, with_modules
from primitives import Graph, Node, Value, constant
from primitives.ir.graph import graphs_in

#: So few ops between two folded modules, such as a residual `add`, are drawn as they are.
_MAX_LOOSE = 3


class Frame(NamedTuple):
    title: str
    kind: Kind
    aside: str = ""
    #: Tells apart two neighbouring uses of one op.
    group: int | None = None


#: The frames around a box, from the outside in, such as `backward`, `attn`, `c_proj`.
Frames: TypeAlias = tuple[Frame, ...]


class Step(NamedTuple):
    """The nodes of one box. Only a folded one has a title."""

    nodes: Sequence[Node]
    title: str = ""


class Selection:
    def __init__(
        self, graph: Graph, nodes: Sequence[Node], view: View, passes: Mapping[Node, str], outer: Module = ()
    ) -> None:
        """Of the graph's `nodes`. For a nested graph, `outer` is the module of its loop or branch."""
        self._view, self.passes = view, passes
        self._outer = outer
        #: The scalar constants that get no box, and are written where they are used.
        self.numbers = _numbers(graph, nodes) if view.is_by_module else {}
        nodes = [node for node in nodes if not any(value in self.numbers for value in node.results)]
        if passes:
            nodes.sort(key=lambda node: PASSES.index(passes[node]))
        #: These, and the modules, include the nodes that are out of focus.
        self.users: dict[Value, list[Node]] = defaultdict(list)
        for node in nodes:
            for value in node.operands:
                self.users[value].append(node)
        self.modules = {node: self._module_of(node) for node in nodes}
        #: The nodes in view.
        self.frames = {node: self._frames_of(node) for node in nodes if self._is_in_focus(node)}
        #: For each node in a folded box, the first one there, which stands for the box.
        self.folded: dict[Node | None, Node] = {}
        self.steps = self._fold()

    def users_in_view(self, value: Value) -> list[Node]:
        return [user for user in self.users[value] if user in self.frames]

    def shows(self, value: Value) -> bool:
        """Whether the value's node is in view; for an input, whether the whole graph is in focus."""
        return is_within(self._outer, self._view.module) if value.node is None else value.node in self.frames

    def frames_around(self, nodes: Sequence[Node]) -> Frames:
        """Those that hold the first of the nodes, and all the others of its pass."""
        first_pass = self.passes.get(nodes[0])
        return common_start([self.frames[node] for node in nodes if self.passes.get(node) == first_pass])

    def _module_of(self, node: Node) -> Module:
        """A constant goes with its first user, since a file often lists its constants apart."""
        users = self.users[node.output] if node.op is constant else []
        return module_of((users[0] if users else node).origin) or self._outer

    def _modules_within(self, node: Node) -> list[Module]:
        inner = with_modules((each for graph in graphs_in(node) for each in graph.nodes), self.modules[node])
        return [self.modules[node], *(module for _, module in inner)]

    def _is_in_focus(self, node: Node) -> bool:
        return any(is_within(module, self._view.module) for module in self._modules_within(node))

    def _frames_of(self, node: Node) -> Frames:
        if not self._view.is_by_module:
            return ()
        levels = self._view.levels_of(self.modules[node])
        shown_outside = common_start([levels, self._view.levels_of(self._outer)])
        frames = [Frame(self.passes[node], PASS)] if self.passes else []
        return (*frames, *(Frame(label(level), MODULE) for level in levels[len(shown_outside) :]))

    def _can_fold(self, node: Node) -> bool:
        """A loop or a branch stays open where several modules are to be seen in it."""
        view = self._view
        if view.fold is None:
            return False
        return len({(is_within(each, view.module), view.levels_of(each)) for each in self._modules_within(node)}) == 1

    def _fold(self) -> list[Step]:
        parents = {frames[:depth] for frames in set(self.frames.values()) for depth in range(len(frames))}
        runs = groupby(self.frames, lambda node: (self.frames[node], self._can_fold(node)))
        steps: list[Step] = []
        for frames, can_fold, nodes in [(*key, list(run)) for key, run in runs]:
            is_in_submodule = bool(frames) and frames[-1].kind is MODULE
            name = frames[-1].title if is_in_submodule else self._name_of_whole()
            if can_fold and is_in_submodule and frames not in parents:
                self.frames.update(dict.fromkeys(nodes, frames[:-1]))  # the box takes the place of its frame
                steps.append(Step(nodes, name))
            elif can_fold and self._view.fold == 0:
                steps.append(Step(nodes, name))
            elif can_fold and len(nodes) > _MAX_LOOSE:
                steps.append(Step(nodes, f"{name} itself"))
            else:
                steps += [Step([node]) for node in nodes]
        self.folded = {node: step.nodes[0] for step in steps if step.title for node in step.nodes}
        return steps

    def _name_of_whole(self) -> str:
        module = max(self._outer, self._view.module, key=len)
        return label(levels_of(module)[-1]) if module else "the model"


def _numbers(graph: Graph, nodes: Sequence[Node]) -> dict[Value, str]:
    """An output, or an operand of a loop or a branch, needs a box for its wire to start from."""
    wired = {*graph.outputs.values(), *(value for node in nodes if graphs_in(node) for value in node.operands)}
    numbers = {value: number_in(value) for node in nodes for value in node.results if value not in wired}
    return {value: number for value, number in numbers.items() if number is not None}
