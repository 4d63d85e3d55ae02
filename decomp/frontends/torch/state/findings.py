"""What one traced run did to the user's tensors, and which of that the graph cannot follow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from decomp.foreign.torch_internals import is_persistent
from decomp.frontends.torch.digests import Digest, digest
from decomp.frontends.torch.layout import overlap
from decomp.frontends.torch.origins import definition_of
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.state.call import Stored, UserCall, stored_in
from decomp.frontends.torch.state.lending import can_be_lent
from decomp.frontends.torch.state.snapshot import Snapshot
from decomp.frontends.torch.tensor import TracedTensor

_DROPPED = (
    "The call updates {}, but the graph has no output for that. "
    "Capture with backward=True to get it as <name>.new, or switch the update off, as eval() does for a norm's."
)
_RETYPED = (
    "The call gives {} another shape or dtype, so <name>.new cannot be fed back as it is. "
    "Call the module once before capturing it, or keep the shape fixed."
)
_CREATED = "The call registers {}, which the graph does not store. Call the module once before capturing it."
_UNTIED = (
    "Training changes {}, which shares its memory with another parameter or buffer, but the graph does not keep them "
    "tied that way. Register one tensor under both names and update it in place, or clone one of them."
)
_ACCUMULATOR = (
    "The code holds {}, the autograd node of a parameter, and the graph does not run such a node's hooks. "
    "Use the parameter's register_hook or register_post_accumulate_grad_hook."
)
_FOREIGN_UPDATE = (
    "The call updates {}, which the captured module does not register, so the graph drops the update. "
    "Capture a module that has it among its submodules, with backward=True."
)
_HIDDEN_WEIGHT = (
    "The loss has a gradient for {}, which the graph keeps as a constant weight and cannot train. "
    "Capture a module that registers it as a parameter, or pass it as an argument. "
    "If it is meant to stay fixed, call requires_grad_(False)."
)
_ALIAS = (
    "The call reads {}, which shares memory with a parameter or buffer. The graph keeps it as a constant, "
    "so it will not follow training. Take the view inside the call, or clone it if it is meant to stay fixed."
)
_IN_AN_ARGUMENT = (
    "The call reads {}, a tensor inside an argument that is no tuple, list or mapping, so the graph keeps it as a "
    "constant. Pass it as an argument of its own, or in a dict."
)


@dataclass
class Concern:
    """The things of which one message is true. `line` is None where the first was assigned, which no op records."""

    line: str | None
    names: list[str] = field(default_factory=list)


class Findings:
    """It reads the examples, so no mode may be active while it is made."""

    def __init__(self, call: UserCall, snapshot: Snapshot, recorder: Recorder, results: Mapping[str, Any]) -> None:
        self.concerns: dict[str, Concern] = {}
        #: The names of the parameters and buffers that were written or assigned.
        self.updated: set[str] = set()
        #: The other tensors that were written, with their names.
        self.written: list[tuple[str, Tensor]] = []
        self.generator_state = torch.get_rng_state()
        self.example_draws = recorder.example_draws
        self.digests: dict[str, Digest] = {
            name: digest(recorder.adopted[id(result)][1] if id(result) in recorder.adopted else result)
            for name, result in results.items()
        }
        self._stored_by_memory: dict[int, list[Tensor]] = {}
        for tensor in call.originals.values():
            self._stored_by_memory.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)
        for stored in call.stored:
            self._review_stored(call, stored, recorder)
        for name in _created(call) if call.backward else ():
            self._add(_CREATED, name, None)
        for name in snapshot.accumulators if call.backward else ():
            self._add(_ACCUMULATOR, name, definition_of(call.fn))
        self._review_constants(call, snapshot, recorder)

    def _add(self, message: str, name: str, line: str | None) -> None:
        self.concerns.setdefault(message, Concern(line)).names.append(name)

    def _overlapping(self, tensor: Tensor) -> set[int]:
        """The ids of the other parameters and buffers that share an element with `tensor`."""
        neighbours = self._stored_by_memory.get(tensor.untyped_storage().data_ptr(), [])
        return {id(other) for other in neighbours if other is not tensor and overlap(tensor, other)}

    def _review_stored(self, call: UserCall, stored: Stored, recorder: Recorder) -> None:
        original, current = call.originals[stored.name], stored.current
        line = recorder.adopted[id(original)][1].written_at
        given = next(each.example for each in call.inputs if each.name == stored.name) if line else original
        if current is original and not line:
            if _changes(stored, self.updated, call.backward) and self._overlapping(original):
                self._add(_UNTIED, stored.name, definition_of(call.fn))
            return
        self.updated.add(stored.name)
        if not call.backward:
            self._add(_DROPPED, stored.name, line or None)
        elif current is None or _type_of(current) != _type_of(given):
            self._add(_RETYPED, stored.name, line or None)
        elif line and self._overlapping(original):
            self._add(_UNTIED, stored.name, line)
        elif current is not original and _is_registered(original, call.module):
            self._add(_UNTIED, stored.name, None)

    def _review_constants(self, call: UserCall, snapshot: Snapshot, recorder: Recorder) -> None:
        stored = {id(tensor): tensor for tensor in call.originals.values()}
        changing = {
            id(call.originals[each.name]) for each in call.stored if _changes(each, self.updated, call.backward)
        }
        registered = {id(buffer) for module in snapshot.modules for buffer in module.buffers(recurse=False)}
        records = [each for each in call.arguments.others().values() if not callable(each)]
        in_arguments = {id(field) for each in records for field in getattr(each, "__dict__", {}).values()}
        for key, (tensor, stand_in) in recorder.adopted.items():
            if key in stored or not can_be_lent(tensor):
                continue
            name, line = snapshot.tensors.get(key, ("a tensor",))[0], recorder.adopted_at[key]
            if stand_in.written_at and key in snapshot.tensors:
                self.written.append((name, tensor))
            if stand_in.written_at and (key in registered or isinstance(tensor, nn.Parameter)):
                self._add(_FOREIGN_UPDATE, name, stand_in.written_at)
            if changing & self._overlapping(tensor):
                self._add(_ALIAS, name, line)
            elif call.backward and tensor.requires_grad and _was_differentiated_for(tensor, recorder):
                self._add(_HIDDEN_WEIGHT, name, line)
            elif key in in_arguments:
                self._add(_IN_AN_ARGUMENT, name, line)


def _changes(stored: Stored, updated: set[str], backward: bool) -> bool:
    return stored.name in updated or (backward and stored.is_parameter and stored.requires_grad)


def _type_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.sizes if isinstance(tensor, TracedTensor) else tuple(tensor.shape)


def _is_registered(tensor: Tensor, module: nn.Module) -> bool:
    return any(each is tensor for each in chain(module.parameters(), module.buffers()))


def _was_differentiated_for(tensor: Tensor, recorder: Recorder) -> bool:
    grad = tensor.grad if tensor.is_leaf else None
    return isinstance(grad, TracedTensor) or id(grad) in recorder.adopted


def _created(call: UserCall) -> Iterator[str]:
    """A new buffer that is a constant, or is left out of the state dict, is a cache."""
    known = {each.name for each in call.stored}
    for each in stored_in(call.module):
        if each.name not in known and isinstance(each.current, TracedTensor):
            owner = call.module.get_submodule(each.name.rpartition(".")[0])
            if each.is_parameter or (each.current.home.varies and is_persistent(owner, each.key)):
                yield each.name
