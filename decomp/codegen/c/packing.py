"""Room for a contraction in a loop to keep the packed copy of an operand that is the same in every trip."""

from itertools import takewhile
from typing import NamedTuple

from decomp.codegen.headers import PANEL_COLUMNS
from decomp.codegen.loops.contractions import Role
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.stages import LibraryCall
from decomp.codegen.loops.staging import Staging
from primitives import Node
from primitives.control import scan_parts
from primitives.flow import indicator_of
from primitives.ir.op import Trait
from shape_infer import Size, ceil_divide, le, minimum, product

#: A larger operand comes from main memory in each trip anyway.
_MOST_ELEMENTS = 2**24


class Packing(NamedTuple):
    """As `pd_packing`."""

    panels: Buffer
    is_of_a: bool


def packings_in(body: Staging, loop: Node) -> dict[LibraryCall, Packing]:
    """Only for the contractions before any size is read, since their own sizes have to be the same in every trip."""
    invariant = {*scan_parts(loop, body.inputs).whole, *body.constants}
    calls = (step for step in body.steps if isinstance(step, LibraryCall))
    found = {}
    for call in takewhile(lambda call: not call.reads_size, calls):
        is_unshifted = len(call.read) == 2
        if call.node.op.has(Trait.CONTRACTION) and is_unshifted and not invariant.isdisjoint(call.read):
            is_of_a = call.read[1] not in invariant
            elements = _packed_elements(call, Role.ROW if is_of_a else Role.COLUMN)
            if elements != 0:
                found[call] = Packing(Buffer(call.written[0].dtype, (elements,)), is_of_a)
    return found


def _packed_elements(call: LibraryCall, columns: Role) -> Size:
    """0 where the copy would be too large, or mostly padding."""
    fields = call.sizes[3:]  # after three offsets, each loop has a role, an extent and three strides
    loops = list(zip(fields[0::5], fields[1::5]))
    width = product(extent for role, extent in loops if role == columns)
    depth = product(extent for role, extent in loops if role in (Role.BATCH, Role.SUM))
    padded = ceil_divide(width, PANEL_COLUMNS) * PANEL_COLUMNS * depth
    return padded * indicator_of(le(padded, minimum(2 * width * depth, _MOST_ELEMENTS)))
