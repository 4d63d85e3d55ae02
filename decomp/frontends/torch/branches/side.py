"""One side of a branch, recorded as a nested graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from decomp.foreign.torch_internals import modes_disabled, spare_key_off, tree_leaves, tree_map_only
from decomp.frontends.torch.autograd_graph import edge_of, nodes_that_made
from decomp.frontends.torch.recorder import Recorder, is_differentiable
from decomp.frontends.torch.sizes.data import Data
from decomp.frontends.torch.sizes.guards import Question
from decomp.frontends.torch.tensor import TracedTensor
from shape_infer import UnsupportedOpError

_WRITES_OUTSIDE = "A branch writes to a tensor from outside it. Return the new value."
_UNSEEN_TENSOR = "A branch gives an autograd.Function a tensor from outside it. Pass that tensor as an operand."
_DIFFERENTIATES_OUTSIDE = "A branch takes a gradient that may lead outside it. Take that gradient after the branch."
_BACKWARD = (Tensor.backward, torch.autograd.backward)


class Side(TorchFunctionMode):
    """Its code gets a leaf in place of each outer tensor, so autograd can differentiate it apart from the rest.

    It stays open: the backward pass enters it again, and reads the values that the forward pass recorded.
    """

    def __init__(self, recorder: Recorder, when: Question | None, *, is_taken: bool) -> None:
        """`when` says at which sizes it is taken, unless data may decide."""
        super().__init__()
        self._recorder, self._when = recorder, when
        self._enclosing: Side | None = recorder.side
        #: Whether the example takes it, and the sides around it.
        self.is_taken: bool = is_taken and (recorder.side is None or recorder.side.is_taken)
        self.builder = recorder.builder.for_a_side()
        outer_data = recorder.guards.data
        self.data = Data(self.builder, recorder.places, checks=outer_data.checks)
        self.data.refused = outer_data.refused
        #: Each outer tensor and its leaf, by the id of the former.
        self.leaves: dict[int, tuple[Tensor, TracedTensor]] = {}

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        with self._entered():
            args = tree_map_only(Tensor, self._own, args)
            with self:
                results = function(*args)
            return tree_map_only(Tensor, self._own, results)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._recorder.side is self:
            reaches_outside = any(map(self._is_outer, tree_leaves((args, kwargs))))
            if function in _BACKWARD or (function is torch.autograd.grad and reaches_outside):
                raise UnsupportedOpError(_DIFFERENTIATES_OUTSIDE)
            if reaches_outside:
                args, kwargs = tree_map_only(Tensor, self._own, (args, kwargs))
        return function(*args, **(kwargs or {}))

    def expect_closed(self, results: list[Tensor]) -> None:
        """No mode sees the arguments of `Function.apply`, so a gradient could leave the side unnoticed."""
        if any(self._is_outer(getattr(node, "variable", None)) for node in nodes_that_made(results)):
            raise UnsupportedOpError(_UNSEEN_TENSOR)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        recorder = self._recorder
        outside = recorder.builder, recorder.side
        recorder.builder, recorder.side = self.builder, self
        try:
            with self.builder, recorder.guards.nested(self.builder.facts, self.data, self._when):
                yield
        finally:
            recorder.builder, recorder.side = outside

    def _is_outer(self, item: Any) -> bool:
        """Whether it is a tensor that neither this side nor one inside it made."""
        side = item.side if isinstance(item, TracedTensor) else None
        while side is not None and side is not self:
            side = side._enclosing
        return isinstance(item, Tensor) and side is None

    def _own(self, tensor: Tensor) -> Tensor:
        if not self._is_outer(tensor):
            return tensor
        outer = tensor if self._enclosing is None else self._enclosing._own(tensor)
        if id(outer) not in self.leaves:
            self.leaves[id(outer)] = outer, self._leaf_for(outer)
        return self.leaves[id(outer)][1]

    def _leaf_for(self, outer: Tensor) -> TracedTensor:
        assert self.builder.enclosing is not None
        with self.builder.enclosing, modes_disabled(), spare_key_off():
            traced = self._recorder.adopt(outer)
            leaf = self._recorder.allocate(
                traced.example.detach(),
                traced.value,
                varies=traced.home.varies,
                differentiable=is_differentiable(traced),
            )
        leaf.side, leaf.home.sharers, leaf.home.seal = self, [leaf.example], _WRITES_OUTSIDE
        leaf.requires_grad_(outer.requires_grad)
        if leaf.requires_grad and not self._recorder.always_requires_grad(outer):
            self._recorder.one_sided_gradients.add(edge_of(leaf))
        return leaf
