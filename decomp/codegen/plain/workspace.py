"""Where each temporary lies in the workspace. Those that are never alive at once share memory."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.plain.sizes import Monomial, SizeWriter
from decomp.codegen.plain.steps import Nest, Step
from shape_infer import Shape


class Area(NamedTuple):
    """The temporaries whose bytes are multiples of one product of sizes, so that one layout is right at any sizes."""

    bytes: Monomial
    offsets: Mapping[Buffer, Monomial]


def lay_out(
    steps: Sequence[Step], temporaries: Mapping[Buffer, Shape], sizes: SizeWriter, alignment: int
) -> list[Area]:
    """Each temporary gets room for the shape given. The areas lie one after another; fixed sizes make only one."""
    owners, lifetimes = _owners_and_lifetimes(steps, temporaries)
    multiples: dict[tuple[str, ...], dict[Buffer, int]] = defaultdict(dict)
    for owner in lifetimes:
        multiple, unit = sizes.monomial(owner.dtype.numpy.itemsize, *temporaries[owner])
        multiples[unit][owner] = multiple
    areas = []
    for unit, lengths in multiples.items():
        places = _pack(lengths, lifetimes)
        end = _round_up(max(place.stop for place in places.values()), alignment)
        offsets = {buffer: Monomial(places[owner].start, unit) for buffer, owner in owners.items() if owner in places}
        areas.append(Area(Monomial(end, unit), offsets))
    return areas


def _owners_and_lifetimes(
    steps: Sequence[Step], temporaries: Collection[Buffer]
) -> tuple[dict[Buffer, Buffer], dict[Buffer, range]]:
    """Whose memory each temporary has: its own, unless it overwrites another. And when that memory is in use."""
    last_uses = {buffer: now for now, step in enumerate(steps) for buffer in (*step.read, *step.written)}
    owners: dict[Buffer, Buffer] = {}
    lifetimes: dict[Buffer, range] = {}
    for now, step in enumerate(steps):
        dying = [buffer for buffer in step.read if buffer in owners and last_uses[buffer] == now]
        for buffer in (*step.written, *step.read):
            if buffer in temporaries and buffer not in owners:
                earlier = step.overwritable(buffer, dying) if isinstance(step, Nest) else None
                dying = [each for each in dying if each is not earlier]
                owner = owners[buffer] = owners[earlier] if earlier else buffer
                lifetimes[owner] = range(lifetimes[owner].start if earlier else now, last_uses[buffer] + 1)
    return owners, lifetimes


def _pack(lengths: Mapping[Buffer, int], lifetimes: Mapping[Buffer, range]) -> dict[Buffer, range]:
    """The longest go first, each to the lowest gap that is free for all of its life."""
    places: dict[Buffer, range] = {}
    for buffer in sorted(lengths, key=lambda buffer: -lengths[buffer]):
        life, start = lifetimes[buffer], 0
        taken = [at for other, at in places.items() if _overlap(lifetimes[other], life)]
        for place in sorted(taken, key=lambda place: place.start):
            if start + lengths[buffer] <= place.start:
                break
            start = max(start, _round_up(place.stop, buffer.dtype.numpy.itemsize))
        places[buffer] = range(start, start + lengths[buffer])
    return places


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
