"""Where in the user's code a call was made."""

import os
import traceback
from contextlib import AbstractContextManager

from primitives.ir.builder import current_builder

_OUR_PACKAGES = ("decomp", "primitives", "shape_infer")


def callers_line() -> str:
    """The innermost line outside our packages, as `model.py:12`."""
    for frame, line in traceback.walk_stack(None):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OUR_PACKAGES:
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return ""


def at_callers_line() -> AbstractContextManager[object]:
    """Nodes recorded in here have that line as their place, unless they have another."""
    builder = current_builder()
    return builder.at(builder.origin._replace(place=builder.origin.place or callers_line()))
