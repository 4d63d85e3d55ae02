"""Running the user's code during a capture as the user would: in eager, with no traced tensor or size."""

import sys
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from decomp.foreign.torch_internals import cond_replaced, onednn_disabled
from decomp.frontends.torch.branches.cond import cond
from decomp.frontends.torch.digests import Digests, digest
from decomp.frontends.torch.origins import definition_of, is_model_code, line_of
from decomp.frontends.torch.state.call import UserCall
from decomp.frontends.torch.state.lending import writes_undone
from decomp.frontends.torch.state.snapshot import Snapshot
from decomp.frontends.torch.tracing import Input

#: Every run of a capture starts PyTorch's generator from this, so that their dropout masks agree.
TORCH_SEED = 0x5EED_DEC0
#: A larger parameter is read where it lies, unless the trace saw it written.
_LARGEST_COPIED = 1 << 18


@dataclass(frozen=True)
class PlainRuns:
    call: UserCall
    snapshot: Snapshot
    #: The parameters and buffers that the trace saw written.
    updated: Container[str]

    @contextmanager
    def session(self) -> Iterator[None]:
        """The steps inside follow one another, starting from the state that the user left."""
        quiet = warnings.catch_warnings(action="ignore")  # the trace has shown them
        same_kernels = onednn_disabled()  # as in the trace
        uncompiled = cond_replaced(cond)  # PyTorch's own is slow to compile, and refuses sides that capture takes
        with self.call.isolated(self.snapshot, is_traced=False), torch.enable_grad(), quiet, same_kernels, uncompiled:
            yield

    def step(self, inputs: Sequence[Input]) -> Digests:
        torch.default_generator.manual_seed(TORCH_SEED)
        self.snapshot.rewind_torch_generators()
        return self.unseeded_step(inputs)

    def unseeded_step(self, inputs: Sequence[Input]) -> Digests:
        shared = {each.name: each.example for each in inputs if self._is_shared(each)}
        tensors = [
            each.example if each.name in shared else each.example.clone().requires_grad_(each.requires_grad)
            for each in inputs
        ]
        with writes_undone(shared.values()) if shared else nullcontext():
            return {name: digest(result) for name, result in self.call.run(tensors, None).items()}

    def _is_shared(self, source: Input) -> bool:
        is_large = source.example.numel() > _LARGEST_COPIED
        return source.is_shared and is_large and source.name not in self.updated and not source.example.is_inference()

    def first_step(self, inputs: Sequence[Input]) -> Digests | None:
        """None if the module does not accept these inputs."""
        with self.session(), suppress(Exception):
            return self.step(inputs)
        return None

    def line_where(self, has_happened: Callable[[], bool], inputs: Sequence[Input]) -> str:
        """The user's line after which `has_happened` first holds, found by following one step line by line."""
        line, is_found = definition_of(self.call.fn), False

        def follow(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal line, is_found
            if is_found or not is_model_code(frame.f_code.co_filename):
                return None
            is_found = has_happened()
            if not is_found:
                line = _callers_line(frame, line) if event == "return" else line_of(frame)
            return follow

        tracer, start = sys.gettrace(), line
        with self.session(), suppress(Exception):
            sys.settrace(follow)
            try:
                self.step(inputs)
            finally:
                sys.settrace(tracer)
        return line if is_found else start


def _callers_line(frame: FrameType, otherwise: str) -> str:
    caller = frame.f_back
    while caller is not None and not is_model_code(caller.f_code.co_filename):
        caller = caller.f_back
    return otherwise if caller is None else line_of(caller)
