"""The tensor that the user's code sees while it is captured."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from decomp.foreign.torch_internals import (
    active_modes,
    copy_sign_bits,
    disabled_torch_function,
    make_wrapper_subclass,
    no_dispatch,
    tree_map_only,
)
from decomp.frontends.torch.layout import strides_like
from decomp.frontends.torch.origins import calling_line, is_model_code
from decomp.frontends.torch.sizes.guards import Guards
from decomp.frontends.torch.sizes.symbolic import to_torch_size
from decomp.frontends.torch.storage import Storage, View, read
from primitives import Value
from shape_infer import Shape

if TYPE_CHECKING:
    from decomp.frontends.torch.branches.side import Side
    from decomp.frontends.torch.recorder import Recorder

#: The size claimed for every storage, so that no view is out of bounds. Nothing is allocated.
_STORAGE_BYTES = 1 << 60
_REQUIRES_GRAD: Any = torch.Tensor.requires_grad
_ONE_SIDED = "It is true after only one side of an earlier branch. Ask inside the sides, or before the branch."


class TracedTensor(torch.Tensor):
    """A value of the graph, with the graph's sizes. `example` is what eager computes in its place."""

    __torch_function__ = disabled_torch_function  # type: ignore[assignment]

    recorder: Recorder
    #: The side of a branch in which it was made.
    side: Side | None
    example: torch.Tensor
    sizes: Shape
    home: Storage
    views: tuple[View, ...]
    _cached: tuple[int, Value | None]
    _replaced_at = ""

    @staticmethod
    def make(
        recorder: Recorder, example: torch.Tensor, home: Storage, views: Sequence[View], value: Value | None
    ) -> TracedTensor:
        shape = tuple(example.shape) if value is None else value.shape[: -1 if example.is_complex() else None]
        with recorder.guards.about_layout():
            tensor: TracedTensor = make_wrapper_subclass(
                TracedTensor, *_geometry(recorder.guards, example, shape, home),
                dtype=example.dtype, device=example.device, storage_size=_STORAGE_BYTES,
            )  # fmt: skip
            copy_sign_bits(example, tensor)
            if not example.is_contiguous():
                tensor.is_contiguous()  # PyTorch keeps the answer, and would otherwise branch on the sizes for it later
        tensor.recorder, tensor.side, tensor.example, tensor.sizes = recorder, recorder.side, example, shape
        tensor.home, tensor.views, tensor._cached = home, tuple(views), (home.version, value)
        if home.sharers is not None:
            home.sharers.append(example)
        return tensor

    def become(self, other: TracedTensor) -> None:
        """Take over another tensor's shape and storage, as `squeeze_` or `resize_` does."""
        vars(self).update(vars(other), _replaced_at=calling_line())
        with self.recorder.guards.about_layout(), no_dispatch():
            self.as_strided_(*_geometry(self.recorder.guards, self.example, self.sizes, self.home))

    @property
    def written_at(self) -> str:
        """The user's line that changed it, if any has."""
        return self._replaced_at or self.home.written_at

    @property
    def value(self) -> Value | None:
        if self.home.relatives is not None:
            self.home.relatives.note_read([*self.home.lineage, *self.views])
        if self._cached[0] != self.home.version:
            self._cached = self.home.version, read(self.home, self.views)
        return self._cached[1]

    def remember(self, value: Value | None) -> None:
        self._cached = self.home.version, value

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """A tensor that outlives its capture, in a cache say, acts as its example."""
        args, kwargs = tree_map_only(TracedTensor, lambda tensor: tensor.example, (args, kwargs or {}))
        return op(*args, **kwargs)

    # PyTorch implements the rest without an op that the recorder would see.

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        with torch.no_grad():
            replacement = new.detach()
        if isinstance(replacement, TracedTensor):
            self.recorder.assign_data(self, replacement)

    @property
    def requires_grad(self) -> bool:
        answer: bool = _REQUIRES_GRAD.__get__(self)
        may_be_one_sided = answer and self.recorder.one_sided_gradients and self.recorder in active_modes()
        is_asked = may_be_one_sided and is_model_code(sys._getframe(1).f_code.co_filename)
        if is_asked and not self.recorder.always_requires_grad(self):
            self.recorder.refuse("Tensor.requires_grad", _ONE_SIDED)
        return answer

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        _REQUIRES_GRAD.__set__(self, wanted)

    def register_hook(self, hook: Any) -> Any:
        if self.home.seal or self.side is not self.recorder.side:
            problem = "The tensor comes from outside a branch, or may on one side. Register the hook before the branch."
            self.recorder.refuse("Tensor.register_hook", problem)
        return super().register_hook(hook)  # type: ignore[no-untyped-call]

    def tolist(self) -> Any:
        if self.recorder in active_modes() and self.recorder.stays_symbolic(self):
            return [row.tolist() for row in self.unbind()] if self.dim() else self.item()
        self.recorder.read_elements("Tensor.tolist", [self])
        with no_dispatch():
            return self.example.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        self.recorder.read_elements("Tensor.numpy", [self])
        with no_dispatch():
            return self.example.numpy(force=True).copy()

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"TracedTensor(shape={list(self.sizes)}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return repr(self)


def _geometry(guards: Guards, example: torch.Tensor, shape: Shape, home: Storage) -> tuple[Any, Any, Any]:
    """The sizes, strides and offset to show to PyTorch."""
    whole = () if home.value is None else home.value.shape
    if all(type(size) is int for size in (*shape, *whole)):
        return shape, example.stride(), example.storage_offset()
    offset = guards.opaque(int(example.storage_offset())) if example.storage_offset() else 0
    strides = strides_like(example, shape, guards)
    sizes, steps = ([to_torch_size(guards, size) for size in each] for each in (shape, strides))
    return sizes, steps, to_torch_size(guards, offset)
