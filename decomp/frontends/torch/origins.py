"""Where in the user's program an op was called."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

import torch
from torch import nn

from decomp.foreign.torch_internals import (
    FORWARDING_FILES,
    MODULE_CALL,
    SYM_NODE_FILE,
    newest_autograd_node,
    running_autograd_node,
)

_THIS_PACKAGE = os.path.dirname(__file__) + os.sep
_NOT_THE_USERS = (_THIS_PACKAGE, os.path.dirname(torch.__file__) + os.sep)
#: This package, and what stands between it and a caller.
_PLUMBING = (_THIS_PACKAGE, *FORWARDING_FILES)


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
    while frame.f_back is not None and frame.f_code.co_filename == SYM_NODE_FILE:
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
        if (node := running_autograd_node()) is not None:
            place = self._by_autograd_node.get(node, "")
        elif self.given is not None:
            place = self.given
        else:
            place = self._module_path() or calling_line()
        self._by_autograd_node.setdefault(newest_autograd_node(), place)
        return place

    def _module_path(self) -> str | None:
        if len(self._paths) <= 1:
            return None
        running = (id(frame.f_locals["self"]) for frame in _stack() if frame.f_code is MODULE_CALL)
        return next((self._paths[module] for module in running if module in self._paths), None)
