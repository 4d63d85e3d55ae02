"""Finding the assignment that each `set_value_grad` belongs to.

For `x[1:3] = 0`, Paddle saves a gradient op that does not say what was assigned to, and whose kernel passes the whole
gradient on. Eager Paddle zeroes that part, and so do we, by giving the op the bounds of its forward op.

The backward pass mirrors the forward one: the gradient ops that come before this one belong to exactly those
assignments that come after its own. That settles a chain. Branches side by side are told apart by the forward values
that the gradient ops around them read. If that leaves a doubt, the op stays as it is, and is refused.
"""

from collections.abc import Iterable, Sequence

import networkx as nx

from decomp.frontends.paddle.pir import Operation

_ASSIGNMENT, _GRADIENT = "pd_op.set_value", "pd_op.set_value_grad"


def with_assigned_parts(operations: Sequence[Operation]) -> list[Operation]:
    if not any(each.name == _GRADIENT for each in operations):
        return list(operations)
    flow = _Flow(operations)
    return [flow.completed(number) if each.name == _GRADIENT else each for number, each in enumerate(operations)]


class _Flow:
    """The paths that a gradient takes, between ops by their numbers."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations
        self._paths = nx.DiGraph()
        backward: set[int] = set()
        makers: dict[int, int] = {}
        for number, operation in enumerate(operations):
            sources = {makers[id] for id in operation.operands if id in makers}
            if operation.is_gradient or sources & backward:
                backward.add(number)
            if operation.differentiable or number in backward:
                self._paths.add_node(number)
                self._paths.add_edges_from((source, number) for source in sources)
                makers.update((result.id, number) for result in operation.results)
        #: The op that makes each value of the forward pass. `full_like` makes the first gradient, and those of 0.
        self._forward = {
            id: each
            for id, each in makers.items()
            if each not in backward and operations[each].name != "pd_op.full_like"
        }
        self._items = _list_items(operations)
        self._assignments = {each for each in self._paths if operations[each].name.removesuffix("_") == _ASSIGNMENT}
        self._after = {each: nx.descendants(self._paths, each) for each in self._assignments}
        #: The assignment of each gradient op so far, or None where it is in doubt.
        self._owners: dict[int, int | None] = {}

    def completed(self, number: int) -> Operation:
        """A gradient op, with the operands and attributes that say what was assigned to."""
        gradient, owner = self._operations[number], self._owner(number)
        self._owners[number] = owner
        if owner is None or len(gradient.operands) != 1:
            return gradient
        forward = self._operations[owner]
        return gradient._replace(operands=(*gradient.operands, *forward.operands[1:]), attributes=forward.attributes)

    def _owner(self, number: int) -> int | None:
        before = nx.ancestors(self._paths, number)
        later_assignments = {owner for each, owner in self._owners.items() if each in before}
        reaching = self._assignments & before
        candidates = [each for each in reaching if self._after[each] & reaching == later_assignments]
        if len(candidates) > 1:
            results, causes = self._results_in(before, number), self._causes_in(nx.descendants(self._paths, number))
            candidates = [
                each
                for each in candidates
                if results <= {each, *self._after[each]} and causes <= nx.ancestors(self._paths, each)
            ]
        return candidates[0] if len(candidates) == 1 else None

    def _results_in(self, before: set[int], number: int) -> set[int]:
        """Forward ops that come of the assignment: those whose gradients the ops `before` hand on to this one."""
        handed_on = {id for each in (*before, number) for id in self._operations[each].operands}
        found: set[int] = set()
        for operation in (self._operations[each] for each in before):
            sources = operation.operands[: len(operation.results)]
            # Unless it skips an operand, a gradient op starts with the values that it gives the gradients of.
            if operation.is_gradient and all(id in self._forward for id in self._tensors(sources)):
                pairs = zip(self._tensors(sources), self._tensors(result.id for result in operation.results))
                found.update(self._forward[id] for id, gradient in pairs if gradient in handed_on)
        return found

    def _causes_in(self, after: set[int]) -> set[int]:
        """Forward ops that lead to the assignment: those that the gradient ops `after` read."""
        readers = (self._operations[each] for each in after if self._operations[each].is_gradient)
        return {self._forward[id] for each in readers for id in self._tensors(each.operands) if id in self._forward}

    def _tensors(self, ids: Iterable[int]) -> list[int]:
        """These values, with its items in the place of each list."""
        return [item for id in ids for item in self._items.get(id, [id])]


def _list_items(operations: Sequence[Operation]) -> dict[int, Sequence[int]]:
    """The tensors in each list that the program makes of them, or takes apart."""
    items: dict[int, Sequence[int]] = {}
    for operation in operations:
        if operation.name == "builtin.combine":
            items.update((result.id, operation.operands) for result in operation.results)
        elif operation.name == "builtin.split":
            items.update((id, [result.id for result in operation.results]) for id in operation.operands)
    return items
