"""How large an arena `pd_plan` asks for, found with no compiler."""

from collections.abc import Mapping
from typing import NamedTuple

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.loops.expressions import Buffer
from shape_infer import Size, evaluate

#: As `PD_ALIGNMENT` and `PD_CONTRACT_SCRATCH`.
ALIGNMENT, _CONTRACTION_SCRATCH = 64, 4 << 20


class _Place(NamedTuple):
    start: int
    end: int
    dies: int


def scratch_bytes(code: GraphCode, threads: int) -> int:
    return _CONTRACTION_SCRATCH * threads if code.has_contractions else 0


def temporary_bytes(code: GraphCode, sizes: Mapping[str, int], threads: int) -> dict[Buffer, int]:
    memo: dict[Size, Size] = {}
    found = {}
    for buffer, temporary in code.temporaries.items():
        exact = evaluate(temporary.elements, sizes, memo) * buffer.dtype.numpy.itemsize
        found[buffer] = (exact + -exact % ALIGNMENT) * (threads if temporary.is_per_thread else 1)
    return found


def arena_bytes(code: GraphCode, sizes: Mapping[str, int], threads: int) -> int:
    """Each temporary goes in the tightest gap between the live ones, or above them all."""
    arena = scratch = scratch_bytes(code, threads)
    live: list[_Place] = []
    for temporary, needed in zip(code.temporaries.values(), temporary_bytes(code, sizes, threads).values()):
        live = [place for place in live if place.dies >= temporary.born]
        floors = [scratch, *(place.end for place in live)]
        gaps = [(above.start - floors[at], at) for at, above in enumerate(live) if above.start - floors[at] >= needed]
        _, at = min(gaps, default=(0, len(live)))
        live.insert(at, _Place(floors[at], floors[at] + needed, temporary.dies))
        arena = max(arena, floors[at] + needed)
    return arena
