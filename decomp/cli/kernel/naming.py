"""Which op the command line means, by our name or a foreign one."""

import re
from contextlib import suppress
from typing import NamedTuple

from decomp.decomposition.registry import find_op
from decomp.frontends.common.names import namesakes
from decomp.frontends.lookup import ops_called
from decomp.language.backpropagation import derived_op
from decomp.language.composite import Composite
from primitives.control import Control
from primitives.ir.op import Op
from shape_infer import DecompError, UnsupportedOpError

_GRADIENT_NAME = re.compile(r"(?P<forward>.+)_(grad|backward)")


class Meant(NamedTuple):
    """An op, or the gradient of one. A primitive's gradient has no op of its own."""

    forward: Op | None
    #: The op that the kernel computes; None for a gradient that follows from the forward op.
    op: Op | None
    is_foreign: bool = False

    @property
    def name(self) -> str:
        return self.op.name if self.op else f"{self.forward}_grad"

    @property
    def ops(self) -> list[Op]:
        return [each for each in (self.op, self.forward) if each is not None]


def meant_by(name: str) -> Meant:
    """Our own names come first. A prefix such as `aten.` asks for the foreign one."""
    name = name.replace("aten::", "aten.")  # as a schema or a profile spells it
    gradient_name = _GRADIENT_NAME.fullmatch(name)
    forward_name = gradient_name["forward"] if gradient_name else None
    try:
        return _meaning_of(find_op(name))
    except UnsupportedOpError as error:
        unknown = error
    with suppress(UnsupportedOpError):
        if forward_name and name.endswith("_grad"):
            return _gradient_of(find_op(forward_name))
    if op := _foreign(name):
        return _meaning_of(op)._replace(is_foreign=True)
    if forward_name and (op := _foreign(forward_name)):
        return _gradient_of(op)._replace(is_foreign=True)
    raise DecompError(f"{unknown} `decomp ops WORD` finds ops by a part of their name.")


def _foreign(name: str) -> Op | None:
    found = ops_called(name)
    chosen = [op for op in found if op in namesakes_in(name)] or found
    if len(chosen) > 1:
        raise DecompError(f"{name} is several of our ops. Type one of: {', '.join(op.name for op in chosen)}.")
    return next(iter(chosen), None)


def namesakes_in(name: str) -> list[Op]:
    return [op for part in re.split("[.:]", name) for op in namesakes(part)]


def _meaning_of(op: Op) -> Meant:
    if isinstance(op, Control):
        raise DecompError(f"{op.name} runs graphs, so it is no kernel. Export a graph: decomp lower --style plain.")
    if not isinstance(op, Composite) or op.forward is None:
        return Meant(None, op)
    return Meant(op.forward, None if op is derived_op(op.forward) else op)


def _gradient_of(op: Op) -> Meant:
    _meaning_of(op)
    written = op.written_gradient if isinstance(op, Composite) else None
    return Meant(op, written.op if written else None)
