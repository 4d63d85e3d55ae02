"""Which sizes and styles to try, the most telling first."""

from collections.abc import Iterator
from itertools import cycle, zip_longest
from typing import NamedTuple

from numpy.random import Generator

from decomp.verification.inputs.sizes import Sizes, SizeSpace
from decomp.verification.inputs.values import NONFINITE, Style

_SMALL = (3, 5, 7, 2, 4, 6)
#: One past each common vector or block width, and one whole multiple of them.
_PAST_A_VECTOR, _WHOLE_VECTORS = (9, 17, 35, 67, 131, 259), 64
_LONG_SUM = 4099
#: Enough elements or products for a backend to use its threads.
_LARGE_TENSOR, _LARGE_PRODUCTS = 2**17, 2**22
_HARD_STYLES = (Style.TIES, Style.KINKS, Style.ZEROS, Style.TAILS, *NONFINITE, Style.CONSTANT)


class Step(NamedTuple):
    sizes: Sizes | None
    style: Style = Style.ORDINARY


def plan(space: SizeSpace, rng: Generator, example: Sizes | None = None) -> Iterator[Step]:
    """The first step is an ordinary one. A step whose sizes cannot be had has None for them."""
    least = space.near(dict.fromkeys(space.names, 1), at_least=2)
    if least is None:
        yield Step(example, Style.EXAMPLE)
        return
    names = [space.names[at] for at in rng.permutation(len(space.names))]
    wish = {**least, **{name: max(least[name] - 2, 0) + size for name, size in zip(names, cycle(_SMALL))}}
    base = space.near(wish, at_least=2) or least
    yield Step(base)
    if example is not None:
        yield Step(example, Style.EXAMPLE)
    families = _hard_values(space, base, names), _edges(space, base, names), _spans(space, least, base, names, rng)
    yield from (step for steps in zip_longest(*families) for step in steps if step is not None)


def _hard_values(space: SizeSpace, base: Sizes, names: list[str]) -> Iterator[Step]:
    """Each style on small tensors, then on longer ones. Static sizes may be tiny, so they get more draws."""
    yield from (Step(base, style) for style in (*_HARD_STYLES, Style.NEGATIVE, Style.NEAR_TIES, Style.OFFSET))
    growth = 16 if len(names) > 1 else 64
    grown = (space.near({**base, name: base[name] + growth}, [name]) for name in names[:4])
    for longer in grown if names else [base] * 4:
        yield from (Step(longer, style) for style in _HARD_STYLES[:4])


def _edges(space: SizeSpace, base: Sizes, names: list[str]) -> Iterator[Step]:
    """Sizes of 1 and 0, sizes that are equal, and each remainder of a stride."""
    yield Step(space.near(dict.fromkeys(base, 1), names))
    yield Step(space.near(dict.fromkeys(base, max([4, *base.values()]) if len(names) < 5 else 4), names))
    for name in space.names:
        yield Step(space.near({**base, name: 1}, [name]))
        yield Step(space.near({**base, name: 0}, [name], at_least=0))
    for shift in (1, 2, 3):
        yield Step(space.near({name: size + shift for name, size in base.items()}))
    for first, second in zip(space.names, space.names[1:]):
        yield Step(space.near({**base, second: base[first]}, [first, second]))
    for extent in sorted(size for size in space.static_extents if 1 < size <= _WHOLE_VECTORS)[:3]:
        yield Step(space.near(dict.fromkeys(base, extent), names))


def _spans(space: SizeSpace, least: Sizes, base: Sizes, names: list[str], rng: Generator) -> Iterator[Step]:
    """Axes past a vector's width, one tensor large enough for threads, and long sums that do not cancel."""
    for name in reversed(space.names):
        yield Step(space.near({**base, name: base[name] // 32 * 32 + int(rng.choice(_PAST_A_VECTOR[2:4]))}, [name]))
    yield Step(_large(space, base, names))
    for name in names:
        long = space.near({**least, name: _LONG_SUM}, [name])
        yield from (Step(long, Style.POSITIVE), Step(long, Style.NEGATIVE))
    if names:
        yield Step(space.near({name: size + 8 for name, size in base.items()}), Style.NEAR_TIES)
    else:
        yield Step(base, Style.POSITIVE)
    for length in (_WHOLE_VECTORS, *_PAST_A_VECTOR[:2], *_PAST_A_VECTOR[4:]):
        yield from (Step(space.near({**least, name: length}, [name])) for name in reversed(space.names))


def _large(space: SizeSpace, base: Sizes, names: list[str]) -> Sizes:
    sizes = base
    for name in (names * 40)[:80]:
        work = space.work(sizes)
        if work.largest >= _LARGE_TENSOR or work.products >= _LARGE_PRODUCTS:
            break
        sizes = space.near({**sizes, name: sizes[name] * 3 // 2 | 1}, [name]) or sizes
    return sizes
