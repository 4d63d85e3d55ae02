"""How large an arena `pd_plan` asks for, found with no compiler."""

from collections.abc import Mapping
from typing import NamedTuple

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.c.programs import Program
from decomp.codegen.headers import ALIGNMENT, CONTRACTION_SCRATCH
from decomp.codegen.loops.expressions import Buffer
from shape_infer import Size, evaluate


class _Place(NamedTuple):
    start: int
    end: int
    dies: int


def scratch_bytes(code: GraphCode, threads: int) -> int:
    return CONTRACTION_SCRATCH * threads if code.has_contractions else 0


def temporary_bytes(program: Program, sizes: Mapping[str, int], threads: int) -> dict[Buffer, int]:
    memo: dict[Size, Size] = {}
    found = {}
    for buffer, temporary in program.temporaries.items():
        exact = evaluate(temporary.elements, sizes, memo) * temporary.element_bytes
        found[buffer] = (exact + -exact % ALIGNMENT) * (threads if temporary.is_per_thread else 1)
    return found


def arena_bytes(code: GraphCode, sizes: Mapping[str, int], threads: int) -> int:
    """For a graph that reads no size, whichever branches it takes."""
    return scratch_bytes(code, threads) + program_bytes(code.program, sizes, threads)


def program_bytes(program: Program, sizes: Mapping[str, int], threads: int) -> int:
    """Each temporary goes in the tightest gap between the live ones, or above them all. Nested programs go above."""
    if not all(requirement.condition.holds(sizes) for requirement in program.phases[0].requirements):
        return 0  # it fails as it is entered
    live: list[_Place] = []
    places: dict[Buffer, _Place] = {}
    for buffer, needed in temporary_bytes(program, sizes, threads).items():
        temporary = program.temporaries[buffer]
        live = [place for place in live if place.dies >= temporary.born]
        floors = [0, *(place.end for place in live)]
        gaps = [(above.start - floors[at], at) for at, above in enumerate(live) if above.start - floors[at] >= needed]
        _, at = min(gaps if temporary.element_bytes else [], default=(0, len(live)))
        places[buffer] = _Place(floors[at], floors[at] + needed, temporary.dies)
        live.insert(at, places[buffer])
    ends = [places[start].start + program_bytes(inner, sizes, threads) for inner, start in program.nested]
    return max([0, *(place.end for place in places.values()), *(end for end in ends if end < 2**63)])
