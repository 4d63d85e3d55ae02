"""Where in the user's code a call was made."""

import dis
import os
import sys
import traceback
from contextlib import AbstractContextManager
from types import FrameType

from primitives.ir.builder import current_builder

_OUR_PACKAGES = ("decomp", "primitives", "shape_infer")


def _callers_frame() -> FrameType | None:
    """The innermost one outside our packages."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(
        (each for each in frames if str(each.f_globals.get("__name__")).partition(".")[0] not in _OUR_PACKAGES), None
    )


def callers_line() -> str:
    """As `model.py:12`."""
    frame = _callers_frame()
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def caller_tests_equality() -> bool:
    """Whether the calling function has an `==` or a `!=` anywhere."""
    frame = _callers_frame()
    return frame is not None and any(each.argval in ("==", "!=") for each in dis.get_instructions(frame.f_code))


def at_callers_line() -> AbstractContextManager[object]:
    """Nodes recorded in here have that line as their place, unless they have another."""
    builder = current_builder()
    return builder.at(builder.origin._replace(place=builder.origin.place or callers_line()))
