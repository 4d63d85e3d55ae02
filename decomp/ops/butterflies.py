"""The discrete Fourier transform of columns, as a few large matrix products.

Here a complex matrix is one tensor `[parts, rows, columns]`. It has two parts, the real and the imaginary, or only the
first. Each stage splits a digit off the row number, and transforms along it with one real product, so the columns stay
innermost throughout and every loop is long.

A static length is split into its factors. One with a large prime factor, and any dynamic one, goes by Bluestein's
identity `2*j*k = j**2 + k**2 - (k - j)**2`, which turns the transform into a convolution that may be padded to a
convenient length. Angles are reduced in integers, so the error grows only with the number of stages.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

import primitives as p
from primitives import DType, Value
from primitives.arrays import flip, narrow, pad_axis
from primitives.checks import require
from primitives.flow import loop
from primitives.ir.types import F64, I64
from primitives.ops.operands import lift
from shape_infer import Size, ceil_divide, le, maximum, minimum

_LARGEST_RADIX = 32
#: Up to here, a prime's own matrix costs less than Bluestein's two longer transforms.
_LARGEST_PRIME = 127
_LOOP_RADIX = 16
_MOST_TRIPS = 6
#: The square of a position has to fit in 64 bits.
_LONGEST = 2**31


def transform_columns(z: Value, length: Size, wanted: Size, parts: int) -> Value:
    """The first `wanted` rows, and `parts` parts, of the forward transform of z, padded with zeros to `length` rows."""
    if not isinstance(length, int):
        return _by_looped_convolution(z, length, wanted, parts)
    assert isinstance(wanted, int)
    if max(_prime_factors(length), default=1) > _LARGEST_PRIME:
        return _by_convolution(z, length, wanted, parts)
    return _by_factors(z, length, wanted, parts)


def resized(x: Value, axis: int, size: Size) -> Value:
    """x, cut short or padded with zeros at the end of `axis`."""
    return pad_axis(x, axis, 0, size - x.shape[axis])


def _unit_roots(arrays: Any, steps: Any, count: Any, dtype: Any) -> tuple[Any, Any]:
    """The parts of `exp(-2j*pi*steps/count)`, for i64 `steps` below `count`. `arrays` is NumPy, or the primitives.

    The nearest quarter turn is taken out first, so that the angle that gets rounded is at most an eighth of a turn.
    """
    quarters = sum((8 * steps > eighths * count).astype(steps.dtype) for eighths in (1, 3, 5, 7))
    angle = (4 * steps - quarters * count).astype(dtype) / count.astype(dtype) * (math.pi / 2)
    cosine, sine = arrays.cos(angle), arrays.sin(angle)
    is_odd, is_opposite = (quarters == 1) | (quarters == 3), (quarters == 2) | (quarters == 3)
    real, imag = arrays.where(is_odd, -sine, cosine), arrays.where(is_odd, -cosine, -sine)
    return arrays.where(is_opposite, -real, real), arrays.where(is_opposite, -imag, imag)


def _root_table(steps: Any, count: int) -> Any:
    real, imag = _unit_roots(np, steps % count, np.int64(count), F64.numpy)
    return real + 1j * imag


def _roots(steps: Value, count: Size, dtype: DType) -> tuple[Value, Value]:
    return _unit_roots(p, steps, lift(count, I64), dtype)


def _constants(table: Any, dtype: DType) -> tuple[Value, Value]:
    return p.constant(table.real, dtype), p.constant(table.imag, dtype)


def _dft_matrix(radix: int, rows: int, columns: int, parts: tuple[int, int], dtype: DType) -> Value:
    """A corner of the transform's matrix, in real blocks: to `parts[0]` parts, from `parts[1]`."""
    table = _root_table(np.outer(np.arange(rows), np.arange(columns)), radix)
    blocks = np.block([[table.real, -table.imag], [table.imag, table.real]])
    return p.constant(blocks[: parts[0] * rows, : parts[1] * columns], dtype)


def _times(z: Value, real: Value, imag: Value) -> Value:
    """z times a complex factor, which lacks z's first axis and its last."""
    real, imag = real[..., None], imag[..., None]
    if z.shape[0] == 1:
        return z * p.concat(real[None], imag[None], axis=0)
    signs = p.constant([-1, 1], z.dtype).reshape(2, *[1] * real.ndim)
    return z * real + flip(z, 0) * (imag * signs)


def _prime_factors(length: int) -> list[int]:
    """In rising order. The last may be a product of primes that are too large for a matrix."""
    factors = []
    for candidate in range(2, _LARGEST_PRIME + 1):
        while length % candidate == 0:
            factors.append(candidate)
            length //= candidate
    return factors if length == 1 else [*factors, length]


def _radices(length: int) -> list[int]:
    """Few factors of `length`, about equal, of which only a prime is above `_LARGEST_RADIX`."""
    primes, count = _prime_factors(length), 1
    while True:
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in radices):
            return radices
        count += 1


def _by_factors(z: Value, length: int, wanted: int, parts: int) -> Value:
    """Stockham's form: each stage moves its digit behind the rows still to do, which leaves the result in order.

    The first stage leaves out the rows that are known to be zero, and the last those that are not wanted.
    """
    columns, remaining, done = z.shape[2], length, 1
    for radix in _radices(length):
        rest, given_parts = remaining // radix, int(z.shape[0])
        taken = math.ceil(int(z.shape[1]) / rest)
        operand = resized(z, 1, taken * rest).reshape(given_parts * taken, rest * done * columns)
        if rest == 1:
            break
        z = _dft_matrix(radix, radix, taken, (2, given_parts), z.dtype) @ operand
        twiddles = _constants(_root_table(np.outer(np.arange(radix), np.arange(rest)), remaining), z.dtype)
        z = _times(z.reshape(2, radix, rest, done * columns), *twiddles)
        remaining, done = rest, done * radix
        z = p.transpose(z, (0, 2, 1, 3)).reshape(2, remaining, done * columns)
    kept = math.ceil(wanted / done)
    z = _dft_matrix(radix, kept, taken, (parts, given_parts), z.dtype) @ operand
    return resized(z.reshape(parts, kept * done, columns), 1, wanted)


def _by_convolution(z: Value, length: int, wanted: int, parts: int) -> Value:
    given = z.shape[1]
    assert isinstance(given, int)
    needed = given + wanted - 1
    unit = 2 ** max(needed.bit_length() - 4, 0)
    padded = math.ceil(needed / unit) * unit
    chirp = _root_table(np.arange(length) ** 2, 2 * length)
    lags = np.arange(1 - given, wanted)
    kernel = np.zeros(padded, complex)
    kernel[lags] = chirp[abs(lags)].conj()
    spectrum = _by_factors(_times(z, *_constants(chirp[:given], z.dtype)), padded, padded, 2)
    product = _times(spectrum, *_constants(np.fft.fft(kernel) / padded, z.dtype))
    # With the parts swapped before and after, the forward transform is the inverse.
    convolved = flip(_by_factors(flip(product, 0), padded, wanted, 2), 0)
    return narrow(_times(convolved, *_constants(chirp[:wanted], z.dtype)), 0, 0, parts)


def _by_looped_convolution(z: Value, length: Size, wanted: Size, parts: int) -> Value:
    require(le(length, _LONGEST), f"A Fourier transform should have at most {_LONGEST} points.")
    stages, dtype = _Stages(length, z.shape[1] + wanted - 1, z.dtype), z.dtype

    def chirp(places: Value) -> tuple[Value, Value]:
        return _roots(places * places % (2 * length), 2 * length, dtype)

    places = p.iota(stages.size)
    # No result that is wanted reads the kernel between its two ends, so anything finite may stand there.
    real, imag = chirp(p.where(places < wanted, places, stages.size - places))
    kernel = stages.scrambled(p.concat(real[None], -imag[None], axis=0)[..., None]) / lift(stages.size, dtype)
    spectrum = stages.scrambled(resized(_times(z, *chirp(p.iota(z.shape[1]))), 1, stages.size))
    convolved = stages.unscrambled(_times(spectrum, kernel[0, :, 0], kernel[1, :, 0]))
    return narrow(_times(resized(convolved, 1, wanted), *chirp(p.iota(wanted))), 0, 0, parts)


class _Stages:
    """The transform of `size = last * 16**trips` points: at least `needed`, which is below twice `length`.

    It is Pease's form, whose stages all have one shape and so fit a loop: each takes the leading digit of the row
    number and puts it at the end. That leaves the digits reversed, which a convolution does not mind.
    """

    def __init__(self, length: Size, needed: Size, dtype: DType) -> None:
        powers = [_LOOP_RADIX**trip for trip in range(_MOST_TRIPS + 1)]
        # 1 for each further trip that it takes to keep `last` within 32, and 0 for the others.
        further = {power: minimum(length // power, 1) for power in powers[2:]}
        self._trips = 1 + sum(further.values())
        # A sum would do too, but every product of sizes would then repeat its terms.
        self._span = reduce(maximum, [step * power for power, step in further.items()], powers[1])
        self._last = ceil_divide(needed, self._span)
        self.size = self._last * self._span
        self._rest = self.size // _LOOP_RADIX

        done = narrow(p.constant(powers, I64), 0, 0, self._trips)[:, None, None]
        steps = p.iota(self._rest) // done * done * p.iota(_LOOP_RADIX)[:, None]
        self._twiddles = _roots(steps, self.size, dtype)
        self._matrix = _dft_matrix(_LOOP_RADIX, _LOOP_RADIX, _LOOP_RADIX, (2, 2), dtype)
        real, imag = _roots(p.iota(self._last)[:, None] * p.iota(self._last) % self._last, self._last, dtype)
        self._last_matrix = p.concat(p.concat(real, -imag, axis=1), p.concat(imag, real, axis=1), axis=0)

    def scrambled(self, z: Value) -> Value:
        """The forward transform of `[2, size, columns]`, with its rows in another order."""
        columns = z.shape[2]

        def stage(so_far: Value, *twiddles: Value) -> list[Value]:
            mixed = self._matrix @ so_far.reshape(2 * _LOOP_RADIX, self._rest * columns)
            turned = _times(mixed.reshape(2, _LOOP_RADIX, self._rest, columns), *twiddles)
            return [p.transpose(turned, (0, 2, 1, 3)).reshape(z.shape)]

        (staged,) = loop(stage, self._trips, [z], self._twiddles)
        return (self._last_matrix @ staged.reshape(2 * self._last, self._span * columns)).reshape(z.shape)

    def unscrambled(self, z: Value) -> Value:
        """The adjoint of `scrambled`, which is `size` times its inverse."""
        columns = z.shape[2]

        def stage(so_far: Value, real: Value, imag: Value) -> list[Value]:
            digit_first = p.transpose(so_far.reshape(2, self._rest, _LOOP_RADIX, columns), (0, 2, 1, 3))
            turned = _times(digit_first, real, -imag).reshape(2 * _LOOP_RADIX, self._rest * columns)
            return [(self._matrix.T @ turned).reshape(z.shape)]

        staged = self._last_matrix.T @ z.reshape(2 * self._last, self._span * columns)
        return loop(stage, self._trips, [staged.reshape(z.shape)], self._twiddles, reverse=True)[0]
