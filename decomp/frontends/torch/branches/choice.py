"""Joining the results of two sides in a `cond`, and their gradients in another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import StopRecomputation, modes_disabled, spare_key_off
from decomp.frontends.torch.autograd_graph import edge_of
from decomp.frontends.torch.branches.chosen_sizes import ChosenSizes
from decomp.frontends.torch.branches.side import Side
from decomp.frontends.torch.layout import memory_order
from decomp.frontends.torch.origins import calling_line
from decomp.frontends.torch.recorder import Recorder, is_differentiable
from decomp.frontends.torch.sizes.guards import negation
from decomp.frontends.torch.sizes.symbolic import (
    SYMBOLIC,
    BoolNode,
    DataTruth,
    FloatNode,
    IntNode,
    from_torch_size,
    to_torch_size,
)
from decomp.frontends.torch.state.snapshot import Snapshot
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.tensor import TracedTensor
from primitives import Graph, Value, dim
from primitives.flow import branch, with_sizes
from primitives.ir.nesting import closed, outer_values
from primitives.ir.node import Origin
from primitives.ir.types import BOOL
from primitives.replay import replay
from shape_infer import Size, Sym, UnsupportedOpError, substitute, symbols_in
from shape_infer.errors import listed

#: What the true side gives, and what the false side gives in its place.
Pair = tuple[Any, Any]

_HAS_EFFECTS = "A side changes {}, but capture runs both sides. Return the new value, and assign it after the branch."
_MAY_BE_SHARED = "It writes to memory that a branch's result shares with another tensor on one side. Clone the result."


@contextmanager
def failing_the_capture(recorder: Recorder, name: str) -> Iterator[None]:
    """What is raised inside might not be in eager, so the model's own `except` must not hide it."""
    try:
        yield
    except StopRecomputation:
        raise
    except Exception as error:
        if not recorder.failures:
            recorder.failures.add(Origin(name, calling_line()), str(error), error)
        raise


@contextmanager
def without_effects(function: Callable[..., Any]) -> Iterator[None]:
    """For a test or a side, which runs more often than it would in eager."""
    snapshot, had_gradients = Snapshot([("self", function)]), torch.is_grad_enabled()
    with snapshot.restored_afterwards():
        yield
        changed = [slot.name for slot in snapshot.changes()]
        if torch.is_grad_enabled() != had_gradients:
            changed.append("whether gradients are on")
        if changed:
            raise UnsupportedOpError(_HAS_EFFECTS.format(listed(list(dict.fromkeys(changed)))))


def can_merge(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.dtype, a.dim()) == (b.dtype, b.dim())
    if isinstance(a, torch.Size) and isinstance(b, torch.Size):
        return len(a) == len(b)
    is_same = a is b or (type(a) is type(b) is str and a == b)
    return is_same or (_kind_of_number(a) is not None and _kind_of_number(a) is _kind_of_number(b))


def _kind_of_number(item: Any) -> type | None:
    kind: type = item.node.pytype if isinstance(item, SYMBOLIC) else type(item)
    return kind if kind in (int, float) else None


class Choice:
    """Between two sides. With `speculate`, sizes decide, and either side can run in vain, at any sizes."""

    def __init__(self, recorder: Recorder, pred: BoolNode, *, speculate: bool) -> None:
        if is_transformed():
            raise UnsupportedOpError("A branch cannot be captured under torch.func or forward mode. Use torch.where.")
        self._recorder, self._speculate = recorder, speculate
        self._at_example = recorder.guards.holds_at_example(pred.question)
        self._origin = Origin("a branch", recorder.places.current())
        self._sizes = ChosenSizes(recorder.guards, pred.question)
        with recorder.builder.at(self._origin):
            self._condition = (pred.value if isinstance(pred, DataTruth) else dim(self._sizes.indicator)).astype(BOOL)
        if_true, if_false = (pred.question, negation(pred.question)) if speculate else (None, None)
        self.sides = (
            Side(recorder, if_true, is_taken=self._at_example),
            Side(recorder, if_false, is_taken=not self._at_example),
        )

    def merge(self, pairs: Sequence[Pair]) -> list[Any]:
        """One tensor or number for each pair. The rest has to be the same on both sides."""
        for a, b in pairs:
            if not can_merge(a, b):
                given = " and ".join(f"{x.dtype}{list(x.shape)}" if isinstance(x, Tensor) else repr(x) for x in (a, b))
                raise UnsupportedOpError(f"The branches should give like dtypes and ranks, but give {given}.")
        joined = iter(self._join([(a, b) for a, b in pairs if isinstance(a, Tensor) and a is not b]))
        return [a if a is b else next(joined) if isinstance(a, Tensor) else self._number(a, b) for a, b in pairs]

    def _number(self, a: Any, b: Any) -> Any:
        if isinstance(a, torch.Size):
            return torch.Size(map(self._number, a, b))
        if _kind_of_number(a) is int:
            return to_torch_size(self._recorder.guards, self._size(from_torch_size(a), from_torch_size(b)))
        if _kind_of_number(a) is None or (type(a) is type(b) is float and a == b):
            return a
        indicator = IntNode(self._recorder.guards, self._sizes.indicator).sym_float()
        sides = [indicator.wrap_float(x) if type(x) is float else x.node for x in (a, b)]
        self._expect_outer(*(number for side in sides for number in side.numbers()))
        return torch.SymFloat(FloatNode(self._recorder.guards, "choose", (indicator, *sides), None))

    def _join(self, pairs: Sequence[Pair]) -> tuple[Tensor, ...]:
        if not pairs:
            return ()
        given = [side.run(list, [pair[at] for pair in pairs]) for at, side in enumerate(self.sides)]
        shapes = [list(map(self._size, a.sizes, b.sizes)) for a, b in zip(*given)]
        with torch.enable_grad():  # a side may hand on an outer tensor, which keeps its gradient under `no_grad`
            resized = [
                side.run(lambda tensors: list(map(self._resized, tensors, shapes)), own)
                for side, own in zip(self.sides, given)
            ]
            joined = self._tracked(resized)
            for x, *on_each_side in zip(joined, *resized):
                if x.requires_grad and not all(map(self._recorder.always_requires_grad, on_each_side)):
                    self._recorder.one_sided_gradients.add(edge_of(x))
        for side, own in zip(self.sides, given):
            self._seal_shared(side, own, joined)
        return joined

    def _size(self, a: Size, b: Size) -> Size:
        self._expect_outer(a, b)
        return self._sizes.either(a, b)

    def _expect_outer(self, *numbers: Any) -> None:
        read_inside = {name for side in self.sides for size in side.data.sizes.values() for name in symbols_in(size)}
        if any(isinstance(number, Sym) and read_inside & symbols_in(number) for number in numbers):
            raise UnsupportedOpError("A branch gives a size that it took from data. Pad that to a size from outside.")

    def _resized(self, x: TracedTensor, shape: Sequence[Size]) -> Tensor:
        """x with the sizes of `shape`, which are its own whenever its side is taken."""
        if x.sizes == tuple(shape):
            return x
        growth = [to_torch_size(self._recorder.guards, new - old) for new, old in zip(shape, x.sizes)]
        return torch.constant_pad_nd(x, [amount for after in reversed(growth) for amount in (0, after)])

    def _seal_shared(self, side: Side, results: Sequence[TracedTensor], joined: Sequence[Any]) -> None:
        """A joined tensor has memory of its own, which a write would show where eager shares it."""
        outer_homes = {id(leaf.home): self._recorder.adopt(outer).home for outer, leaf in side.leaves.values()}
        for result, new in zip(results, joined):
            if id(result.home) in outer_homes:
                new.home.seal = outer_homes[id(result.home)].seal = _MAY_BE_SHARED
            elif sum(other.home is result.home for other in results) > 1:
                new.home.seal = _MAY_BE_SHARED

    def _tracked(self, results: Sequence[list[Any]]) -> tuple[Tensor, ...]:
        """`results` has a list for each side, with like shapes."""
        for side, tensors in zip(self.sides, results):
            side.expect_closed(tensors)
        outer = {key: x for side in self.sides for key, (x, leaf) in side.leaves.items() if leaf.requires_grad}
        joined: tuple[Tensor, ...] = _Joined.apply(self, results, *outer.values())  # type: ignore[no-untyped-call]
        return joined

    def record(self, results: Sequence[list[TracedTensor]]) -> tuple[Tensor, ...]:
        recorder = self._recorder
        if recorder.failures or any(x.value is None for tensors in results for x in tensors):
            raise recorder.failures.error()
        with recorder.builder.at(self._origin):
            sides = [self._replayer(*pair) for pair in zip(self.sides, results)]
            values = branch(self._condition, *sides, speculate=self._speculate)
        joined = []
        with modes_disabled(), spare_key_off():
            for value, a, b in zip(values, *results):
                example = (a if self._at_example else b).example.clone()
                differentiable = is_differentiable(a) or is_differentiable(b)
                joined.append(recorder.allocate(example, value, varies=True, differentiable=differentiable))
                if memory_order(a.example) != memory_order(b.example):
                    joined[-1].home.order = None
        return tuple(joined)

    def _replayer(self, side: Side, results: list[TracedTensor]) -> Callable[[], Sequence[Value]]:
        with side.builder:
            values = [side.data.guarded(x.value) for x in results if x.value is not None]
        operands = outer_values(side.builder, values)
        facts = self._recorder.guards.facts
        needs = [each for each in side.builder.own_requirements if not facts.decide(each.condition)]
        graph = closed(side.builder, operands, values, needs)
        if self._speculate and (graph.read_sizes or side.data.passed):
            raise UnsupportedOpError("A side that depends on data cannot run in vain.")
        if not self._speculate:
            return partial(replay, graph, operands, {})
        sizes = self._sizes.safe_for(graph.requirements, when=side is self.sides[0])
        run = partial(_replay_at, sizes, graph, operands)
        with self._recorder.builder.for_nested_graph() as trial:
            run()
        for requirement in trial.own_requirements:  # a side that has none of its own can always run
            facts.require(*requirement)
        return run

    def pull_back(self, results: Sequence[list[Tensor]], grads: Sequence[Any], inputs: Sequence[int]) -> list[Any]:
        """The gradient of each outer tensor whose id is among the `inputs`, or None where neither side has one."""

        def gradients(side: Side, outputs: list[Tensor], grads: Sequence[Tensor | None]) -> dict[int, Tensor]:
            seeds = [(x, grad) for x, grad in zip(outputs, grads) if grad is not None and x.requires_grad]
            keys = [key for key in inputs if key in side.leaves]
            if not seeds:
                return {}
            found = torch.autograd.grad(
                [x for x, _ in seeds],
                [side.leaves[key][1] for key in keys],
                [grad for _, grad in seeds],
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
            return {key: grad for key, grad in zip(keys, found) if grad is not None}

        found = [side.run(partial(gradients, side), outputs, grads) for side, outputs in zip(self.sides, results)]
        reached = [key for key in inputs if any(key in each for each in found)]
        outer = {key: x for side in self.sides for key, (x, _) in side.leaves.items()}

        def completed(own: dict[int, Tensor]) -> list[Tensor]:
            return [own[key].to_dense() if key in own else torch.zeros_like(outer[key]) for key in reached]

        joined = dict(zip(reached, self._tracked([side.run(completed, own) for side, own in zip(self.sides, found)])))
        return list(map(joined.get, inputs))


def _replay_at(sizes: Mapping[str, Size], graph: Graph, operands: Sequence[Value]) -> list[Value]:
    inputs = [with_sizes(x, [substitute(size, sizes) for size in x.shape]) for x in operands]
    results = replay(graph, inputs, sizes)
    return [with_sizes(result, output.shape) for result, output in zip(results, graph.outputs.values())]


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, choice: Choice, results: Sequence[list[Any]], *outer: Tensor) -> tuple[Tensor, ...]:
        ctx.pull_back = partial(choice.pull_back, results, inputs=list(map(id, outer)))
        ctx.set_materialize_grads(False)
        joined = choice.record(results)
        ctx.mark_non_differentiable(
            *(x for x, a, b in zip(joined, *results) if not (a.requires_grad or b.requires_grad))
        )
        return joined

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.pull_back(grads)
