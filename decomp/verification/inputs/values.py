"""Arrays in the styles that expose faults: ties, kinks, zeros, far tails, NaN and the rest."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from primitives import DType
from primitives.ir.types import Array


class Style(Enum):
    ORDINARY = "ordinary values"
    EXAMPLE = "the captured example"
    SHIFTED = "values that take another branch"
    TIES = "ties"
    NEAR_TIES = "values that nearly tie"
    CONSTANT = "equal values"
    KINKS = "values at kinks"
    ZEROS = "zeros"
    TAILS = "far tails"
    POSITIVE = "positive values"
    NEGATIVE = "negative values"
    OFFSET = "values with a large mean"
    NAN = "NaN"
    INFINITY = "infinity"
    MINUS_INFINITY = "minus infinity"
    SPECIAL = "special values"
    EXTREME = "huge and tiny values"


#: The styles that are not finite, and their values.
NONFINITE = {Style.NAN: math.nan, Style.INFINITY: math.inf, Style.MINUS_INFINITY: -math.inf}
#: The styles in which no two values are equal, and none is at a kink, but by chance.
GENERIC = (Style.ORDINARY, Style.SHIFTED)


class Palette(NamedTuple):
    """The values that one input may take. An integer stays below `high`."""

    low: float = -math.inf
    high: float = math.inf
    #: Values that the graph treats specially. An integer's may lie outside the range, as an ignored index does.
    kinks: tuple[float, ...] = ()
    #: An incoming gradient stays ordinary: a zero or a tie in it would only hide faults.
    is_gradient: bool = False

    def admits(self, array: Array) -> Array:
        return ~((array < self.low) | (array > self.high))


_GRID = np.array([-2, -1, -0.5, 0.25, 0.5, 1, 1.5, 2])
#: Past the points where exp saturates, underflows and overflows in each dtype; and close to 0.
_TAILS = {
    DType.F16: (2**-10, 6, 12, 25),
    DType.BF16: (1e-4, 10, 20, 50, 100),
    DType.F32: (1e-7, 1e-4, 10, 18, 25, 50, 100, 300),
    DType.F64: (1e-12, 1e-5, 10, 25, 40, 100, 400, 800),
}
#: A sum of these in half precision rounds the same way at each step, and then stops growing.
_SAME_SIGN = (0.55, 0.95)
#: A mean at which a variance from the sum of squares has no digits left. Half precision has none to lose.
_OFFSETS = {DType.F32: 2.0**12, DType.F64: 2.0**24}
_SMALL_INTEGERS = (-3, 7)


def draw(rng: Generator, shape: tuple[int, ...], dtype: DType, style: Style, palette: Palette, shared: int) -> Array:
    """One input's array. `shared` is the same for all inputs of a case, so that they tie with one another too."""
    if dtype is DType.BOOL:
        share = {Style.ZEROS: 0.15, Style.CONSTANT: shared % 2}.get(style, 0.65)
        return np.asarray(rng.random(shape) < share)
    if dtype.is_integer:
        return np.asarray(_integers(rng, shape, dtype, style, palette)).astype(dtype.numpy)
    ordinary = _ordinary(rng, shape, palette).astype(dtype.numpy)
    hard, share = _hard_floats(rng, shape, dtype, style, palette, shared)
    hard = np.asarray(hard).astype(dtype.numpy)
    return np.where(_some(rng, shape, share) & palette.admits(hard.astype(np.float64)), hard, ordinary)


def _some(rng: Generator, shape: tuple[int, ...], share: float) -> Array:
    """A mask that holds for about `share` of the elements, and for at least one unless that is 0."""
    lots = np.asarray(rng.random(shape))
    return np.asarray((lots < share) | ((lots == lots.min(initial=1)) & (share > 0)))


def _each_of(rng: Generator, choices: Array, shape: tuple[int, ...]) -> Array:
    """Random choices, in which none comes twice before all have come once."""
    return rng.permutation(np.resize(rng.permutation(choices), math.prod(shape))).reshape(shape)


def _ordinary(rng: Generator, shape: tuple[int, ...], palette: Palette) -> Array:
    low, high = palette.low, palette.high
    if math.isfinite(low) and math.isfinite(high):
        return np.asarray(low + (high - low) * rng.uniform(0.02, 0.98, shape))
    normal = np.asarray(rng.standard_normal(shape))
    if math.isfinite(low) or math.isfinite(high):
        return np.asarray(low + abs(normal) + 0.05 if math.isfinite(low) else high - abs(normal) - 0.05)
    return normal


def _hard_floats(
    rng: Generator, shape: tuple[int, ...], dtype: DType, style: Style, palette: Palette, shared: int
) -> tuple[Array, float]:
    """Hard values, and the share of the elements that take them."""
    if style in (Style.POSITIVE, Style.NEGATIVE):
        return rng.uniform(*_SAME_SIGN, shape) * (1 if style is Style.POSITIVE or palette.is_gradient else -1), 1
    if style in NONFINITE:
        return np.full(shape, NONFINITE[style]), 0.05 * (not palette.is_gradient or shared % 2)
    if not palette.is_gradient:
        if style is Style.OFFSET:
            return rng.standard_normal(shape) + _OFFSETS.get(dtype, 0), 1
        if style in (Style.TIES, Style.NEAR_TIES, Style.CONSTANT):
            inside = _GRID[palette.admits(_GRID)]
            grid = inside if inside.size > 1 else _ordinary(np.random.default_rng(shared), _GRID.shape, palette)
            tied = rng.choice(
                np.random.default_rng(shared).permutation(grid)[: 1 if style is Style.CONSTANT else 3], shape
            )
            last_places = rng.integers(0, 3 if style is Style.NEAR_TIES else 1, shape)
            return tied * (1 + last_places * float(dtype.finfo.eps)), 1
        kinks = [*palette.kinks, *filter(math.isfinite, (palette.low, palette.high))]
        if style is Style.KINKS and kinks:
            return _each_of(rng, np.add.outer(kinks, [0, 0, 0, -1 / 64, 1 / 64, -0.75, 0.75]).ravel(), shape), 0.9
        if style is Style.ZEROS:
            return np.zeros(shape), rng.choice([0.15, 0.5])
        if style is Style.TAILS:
            return _each_of(rng, np.outer(_TAILS[dtype], [-1, 1]).ravel(), shape), 0.7
    return np.zeros(shape), 0


def integer_range(dtype: DType, palette: Palette) -> tuple[int, int]:
    low = palette.low if math.isfinite(palette.low) else min(_SMALL_INTEGERS[0], palette.high - 1)
    high = palette.high if math.isfinite(palette.high) else max(_SMALL_INTEGERS[1], low + 2)
    least = int(min(max(low, dtype.lowest), dtype.highest))
    return least, max(int(min(high, dtype.highest)), least + 1)


def _integers(rng: Generator, shape: tuple[int, ...], dtype: DType, style: Style, palette: Palette) -> Array:
    low, high = integer_range(dtype, palette)
    kinks = np.array([kink for kink in palette.kinks if dtype.lowest <= kink <= dtype.highest], np.int64)
    if style in (Style.TIES, Style.CONSTANT, Style.POSITIVE):
        return rng.choice(rng.integers(low, high, 2 if style is Style.TIES else 1), shape)
    drawn = rng.integers(low, high, shape)
    if style is Style.KINKS:
        return np.where(_some(rng, shape, 0.7), _each_of(rng, np.array([low, high - 1, *kinks]), shape), drawn)
    if kinks.size:
        return np.where(rng.random(shape) < (0.6 if style is Style.ZEROS else 0.15), rng.choice(kinks, shape), drawn)
    return drawn
