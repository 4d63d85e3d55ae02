"""Where in the user's program an op was called."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

import torch
from torch import nn
from torch.fx.experimental import sym_node
from torch.utils import _device

_NOT_THE_USERS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
#: This package, and what stands between it and a caller.
_PLUMBING = _NOT_THE_USERS[1], *(str(each.__file__) for each in (torch, torch._ops, torch.overrides, _device, sym_node))
_MODULE_CALL = nn.Module._call_impl.__code__


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_the_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_THE_USERS)


def direct_caller() -> FrameType:
    """The innermost caller outside this package, which may be one of PyTorch's Python functions."""
    return next(frame for frame in _stack() if not frame.f_code.co_filename.startswith(_PLUMBING))


def is_an_operator_in_the_users_code() -> bool:
    """Whether the method of a size's node that calls this was reached straight from the user's code."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename == sym_node.__file__:
        frame = frame.f_back
    return _is_the_users(frame)


def calling_line() -> str:
    """`file.py:line` of the innermost caller outside PyTorch and this package."""
    return _first_of_the_users((frame, frame.f_lineno) for frame in _stack())


def failing_line(error: Exception) -> str:
    """The innermost such line in an exception's traceback."""
    return _first_of_the_users(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_of_the_users(lines: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in lines:
        if _is_the_users(frame):
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return "an unknown line"


class Places:
    """Names the running submodule of `root`, or else the source line. A backward op gets its forward op's place."""

    def __init__(self, root: nn.Module | None) -> None:
        self._paths = {} if root is None else {id(module): path for path, module in root.named_modules()}
        self._by_autograd_node: dict[int, str] = {}
        #: Set while replaying a graph that knows where its nodes came from.
        self.given: str | None = None

    def current(self) -> str:
        if (node := torch._C._current_autograd_node()) is not None:
            place = self._by_autograd_node.get(node._sequence_nr(), "")
        else:
            place = self._module_path() or calling_line() if self.given is None else self.given
        self._by_autograd_node.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _module_path(self) -> str | None:
        if len(self._paths) <= 1:
            return None
        running = (id(frame.f_locals["self"]) for frame in _stack() if frame.f_code is _MODULE_CALL)
        return next((self._paths[module] for module in running if module in self._paths), None)
