"""Finding a pattern that has several results, each of which is a node of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from decomp.rewrite.commuting import synonyms
from decomp.rewrite.loose_matching import LooseMatcher, LoosePattern, Partial, is_well_typed, without_transposes
from decomp.rewrite.matching import Match
from decomp.rewrite.patterns import OpPattern
from decomp.rewrite.views import View
from primitives import Graph, Node, Value
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait

#: The view that each result of the pattern is, by the result's position.
Frames = Mapping[int, View]


class Surroundings:
    """What a pass knows of the graph around the node that it has reached."""

    def __init__(self, graph: Graph, replaced: Container[Value]) -> None:
        self._graph = graph
        #: The values ahead that another match has taken.
        self.replaced = replaced

    @cached_property
    def positions(self) -> dict[Node, int]:
        return {node: at for at, node in enumerate(all_nodes(self._graph))}

    @cached_property
    def users(self) -> dict[Value, list[Node]]:
        users = defaultdict(list)
        for node in self.positions:
            for value in node.operands:
                users[value].append(node)
        return users

    @cached_property
    def size_readers(self) -> list[int]:
        return [at for node, at in self.positions.items() if node.op.has(Trait.DEFINING)]

    def still_to_come(self, values: Iterable[Value], first: Node) -> list[Node]:
        """The nodes from `first` on that `values` depend on, in order."""
        found: set[Node] = set()
        pending = [value.node for value in values]
        while pending:
            node = pending.pop()
            if node is not None and node not in found and self.positions.get(node, -1) >= self.positions[first]:
                found.add(node)
                pending += [value.node for value in node.operands]
        return sorted(found, key=self.positions.__getitem__)


class JointMatcher(LooseMatcher):
    """The replacement goes where the first of the results is. The others are sought among the nodes after it."""

    def __init__(self, pattern: LoosePattern, open_attributes: frozenset[str], around: Surroundings) -> None:
        super().__init__(pattern, open_attributes)
        self._around = around

    def whole_matches(self, node: Node) -> Iterator[Match]:
        roots = self.pattern.roots
        if node not in self._around.positions:
            return
        for frames, partial in sorted(self._including(node, node), key=lambda pair: (-len(pair[0]), pair[1].cost)):
            missing = [at for at in range(len(roots)) if at not in frames]
            if missing and not self._may_go_without(missing, node, frames, partial):
                self._fail_whole(partial, f"no node gives result {missing[0]} of the pattern along with the others")
                continue
            match = self.finished(partial, [frames.get(at) for at in range(len(roots))])
            if match and all(is_well_typed(self.pattern.written[at], match) for at in missing):
                yield match

    def _including(self, node: Node, first: Node) -> Iterator[tuple[Frames, Partial]]:
        """The matches that have `node` as any one result, and none before `first`."""
        roots = self.pattern.roots
        for at, root in enumerate(roots):
            for frame, partial in self.at_root(root, node, self.pattern.start):
                if frame.base not in self._around.replaced:
                    yield from self._with_others(first, {at: frame}, partial, frozenset(range(len(roots))) - {at})

    def _may_go_without(self, missing: Sequence[int], first: Node, frames: Frames, partial: Partial) -> bool:
        """Two results that give every variable are enough, unless one of them is part of a fuller match."""
        needed = {name for at in missing for name in self.pattern.roots[at].variables()}
        if len(frames) < 2 or not needed <= partial.match.bound.keys():
            return False
        later = [frame.base.node for frame in frames.values() if frame.base.node and frame.base.node is not first]
        return all(len(rival) <= len(frames) for node in later for rival, _ in self._including(node, first))

    def _fail_whole(self, partial: Partial, why: str) -> None:
        """Once results are found, what keeps them from firing says more than why some other node is not one."""
        self._fail_after(2 * self.pattern.size + len(partial.match.nodes), why)

    def _with_others(
        self, first: Node, frames: Frames, partial: Partial, sought: frozenset[int]
    ) -> Iterator[tuple[Frames, Partial]]:
        """Each way to find more of the results. One that the graph lacks is left out."""
        roots = self.pattern.roots
        at = min((at for at in sought if partial.views.keys() & roots[at].tensors()), default=None)
        if at is None:
            yield frames, partial
            return
        is_found = False
        for node in self._candidates(roots[at], partial, first):
            for frame, extended in self.at_root(roots[at], node, partial):
                more = {**frames, at: frame}
                if self._is_free(frame.base, frames) and self._can_be_computed_at(first, more, extended):
                    is_found = True
                    yield from self._with_others(first, more, extended, sought - {at})
        if not is_found:
            yield from self._with_others(first, frames, partial, sought - {at})

    def _is_free(self, value: Value, frames: Frames) -> bool:
        return value not in self._around.replaced and all(value is not frame.base for frame in frames.values())

    def _candidates(self, root: OpPattern, partial: Partial, first: Node) -> list[Node]:
        """The nodes from `first` on that the root's ops lead to, from a tensor that it shares with the match."""
        call = without_transposes(root)
        assert call is not None
        calls = list(call.calls())
        ops = {op for each in calls for op in synonyms(each.op)}
        shared = [view.base for name, view in partial.views.items() if name in root.tensors()]
        # Each use of a constant may have its own node, so only other tensors lead to all their users.
        steps_left = {value: len(calls) for value in [value for value in shared if value.ndim] or shared}
        pending, found = list(steps_left), set()
        while pending:
            value = pending.pop()
            for node in self._around.users.get(value, ()):
                is_between = self.pattern.is_between(node)
                left = steps_left[value] - (not is_between)
                if left < 0 or not (is_between or node.op in ops):
                    continue
                found.add(node)
                for result in node.results:
                    if steps_left.get(result, -1) < left:
                        steps_left[result] = left
                        pending.append(result)
        position = self._around.positions.__getitem__
        fitting = [node for node in found if node.op in synonyms(call.op) and position(node) >= position(first)]
        return sorted(fitting, key=position)

    def _can_be_computed_at(self, first: Node, frames: Frames, partial: Partial) -> bool:
        around = self._around
        results = {frame.base.node for frame in frames.values() if frame.base.node}
        moved = around.still_to_come([view.base for view in partial.views.values()], first)
        if not results.isdisjoint(moved):
            self._fail_whole(partial, "an input of the pattern depends on one of its results")
            return False
        start, end = around.positions[first], max(around.positions[node] for node in results)
        if any(node.op.has(Trait.NESTING) for node in moved) or any(start < at < end for at in around.size_readers):
            self._fail_whole(partial, "a loop, a branch or a read_size lies between the pattern's results")
            return False
        return True
