"""Where in the user's program an op was called."""

import inspect
import os
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy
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
_OUR_PACKAGES = tuple(
    os.path.dirname(str(sys.modules[name].__file__)) + os.sep for name in ("decomp", "primitives", "shape_infer")
)
_INSTALLED = tuple(folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages()))
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_NUMERICS = (os.path.dirname(numpy.__file__) + os.sep, *(f"{folder}scipy{os.sep}" for folder in _INSTALLED))


def is_library_file(path: str) -> bool:
    return path.startswith((*_NOT_THE_USERS, *_OUR_PACKAGES, *_INSTALLED, *_STANDARD))


def is_model_code(path: str) -> bool:
    """The user's own, or an installed model's, but not that of Python, NumPy, SciPy, PyTorch or ourselves."""
    is_standard = path.startswith(_STANDARD) and not path.startswith(_INSTALLED)
    return not (is_standard or path.startswith((*_NOT_THE_USERS, *_OUR_PACKAGES, *_NUMERICS)))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_the_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_THE_USERS + _OUR_PACKAGES)


def direct_caller() -> FrameType:
    """The innermost caller outside this package, which may be one of PyTorch's Python functions."""
    return next(frame for frame in _stack() if not frame.f_code.co_filename.startswith(_PLUMBING))


def is_asked_by_a_model() -> bool:
    """Whether a question about a size comes from a model's own code, and not from PyTorch's or from a substitute."""
    answering = (f"{_THIS_PACKAGE}sizes{os.sep}", __file__, *FORWARDING_FILES)
    files = (frame.f_code.co_filename for frame in _stack())
    return is_model_code(next(path for path in files if not path.startswith(answering)))


def is_an_operator_in_the_users_code() -> bool:
    """Whether the method of a size's node that calls this was reached straight from the user's code."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename == SYM_NODE_FILE:
        frame = frame.f_back
    return is_the_users(frame)


def running_function() -> str:
    """The name of the innermost function of PyTorch's that a mode of ours has seen called."""
    return _first_function_seen(_stack())


def failing_function(error: Exception) -> str:
    """Likewise, in an exception's traceback."""
    return _first_function_seen(reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)]))


def _first_function_seen(frames: Iterable[FrameType]) -> str:
    modes = (frame for frame in frames if frame.f_code.co_name == "__torch_function__")
    calls = (frame.f_locals["function"] for frame in modes if frame.f_code.co_filename.startswith(_THIS_PACKAGE))
    return next((function.__name__ for function in calls), "PyTorch")


def calling_line() -> str:
    """`file.py:line` of the innermost caller that is a model's code, or else of the innermost outside this package."""
    return _first_in_a_model((frame, frame.f_lineno) for frame in _stack()) or line_of(direct_caller())


def failing_line(error: Exception) -> str:
    """The innermost line of a model's code in an exception's traceback, if there is one."""
    return _first_in_a_model(reversed(list(traceback.walk_tb(error.__traceback__))))


def definition_of(function: Callable[..., Any] | None) -> str:
    """The first line of a function or a module's `forward`. For one of PyTorch's own, the line that captures it."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)  # type: ignore[arg-type]
    if code is None or not is_model_code(code.co_filename):
        return calling_line()
    return f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"


def line_of(frame: FrameType, line: int | None = None) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{line or frame.f_lineno}"


def with_line(place: str, line: str) -> str:
    """A place, such as a submodule, and its line unless it names one already."""
    return place if re.search(r":\d+", place) else " at ".join(filter(None, (place, line)))


def _first_in_a_model(lines: Iterable[tuple[FrameType, int]]) -> str:
    return next((line_of(frame, line) for frame, line in lines if is_model_code(frame.f_code.co_filename)), "")


class Places:
    """Names the running submodule of `root`, or else the source line. A backward op gets its forward op's place."""

    def __init__(self, root: nn.Module | None) -> None:
        self._paths = {} if root is None else {id(module): path for path, module in root.named_modules()}
        self._by_autograd_node: dict[int, tuple[str, str]] = {}
        #: The line of the op that was placed last, or of its forward op.
        self.last_line = ""
        #: Set while replaying a graph that knows where its nodes came from.
        self.given: str | None = None

    def current(self) -> str:
        if (node := running_autograd_node()) is not None:
            place, self.last_line = self._by_autograd_node.get(node, ("", ""))
        elif self.given is not None:
            place = self.given
        else:
            self.last_line = calling_line()
            place = self._module_path() or self.last_line
        self._by_autograd_node.setdefault(newest_autograd_node(), (place, self.last_line))
        return place

    def _module_path(self) -> str | None:
        if len(self._paths) <= 1:
            return None
        running = (id(frame.f_locals["self"]) for frame in _stack() if frame.f_code is MODULE_CALL)
        return next((self._paths[module] for module in running if module in self._paths), None)
