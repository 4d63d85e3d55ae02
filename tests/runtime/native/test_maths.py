"""The vector functions of f32, against the C library's in f64; and the 16-bit floats, against NumPy's conversions."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import decomp
import primitives as p
from tests.sweeps import sweep

#: The most that each may be off, in units of the last place.
ALLOWED = {"exp": 2, "log": 2, "tanh": 4, "erf": 4, "sin": 2, "cos": 2, "atan": 2, "sqrt": 0.5, "floor": 0}
EDGES = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 1.1754944e-38, 3.4028235e38, 88.72283, 88.72284, -103.97]
NARROW = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def floats(step):
    """Bit patterns from the whole range, and more numbers of the size that is usual."""
    patterns = np.arange(0, 2**32, step, dtype=np.uint64).astype(np.uint32).view(np.float32)
    return np.concatenate([patterns, np.linspace(-12, 12, len(patterns), dtype=np.float32), np.float32(EDGES)])


@np.errstate(all="ignore")
def check_accuracy(step):
    graph = decomp.trace(lambda x: {name: getattr(p, name)(x) for name in ALLOWED}, x="f32[N]")
    x = floats(step)
    for (name, allowed), got in zip(ALLOWED.items(), decomp.compile(graph, "native")(x)):
        exact = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        ordinary = np.isfinite(rounded)
        assert_array_equal(got[~ordinary], rounded[~ordinary], err_msg=name)
        assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]), err_msg=name)
        error = np.abs(got - exact)[ordinary] / np.spacing(np.abs(rounded[ordinary]))
        assert error.max() <= allowed, f"{name}({x[ordinary][error.argmax()]!r}) is off by {error.max():.2f} places"


@np.errstate(all="ignore")
def check_powers():
    rng = np.random.default_rng(0)
    special = np.float32([0, 1, 0.5, 2, 3, 2.5, 1e-45, 1e-40, 3e38, 2**23 + 1, 2**24, 2**31, math.inf, math.nan])
    special = np.concatenate([special, -special])
    bases = floats(65537)
    pairs = [
        np.meshgrid(special, special),
        (bases, rng.uniform(-160, 140, len(bases)) / np.log2(np.abs(bases))),  # results from the whole range
        (bases, rng.integers(-5, 6, len(bases))),
        (1 + rng.uniform(-1e-4, 1e-4, 9999), rng.uniform(-1e6, 1e6, 9999)),
    ]
    x, y = (np.concatenate([np.ravel(pair[side]) for pair in pairs]).astype(np.float32) for side in (0, 1))
    run = decomp.compile(decomp.trace(lambda x, y: p.pow(x, y), x="f32[N]", y="f32[N]"), "native")
    (got,), exact = run(x, y), np.float_power(x.astype(np.float64), y)
    rounded = exact.astype(np.float32)
    is_exact = ~np.isfinite(rounded) | (rounded == exact)
    assert_array_equal(got[is_exact], rounded[is_exact])
    assert_array_equal(np.signbit(got[rounded == 0]), np.signbit(rounded[rounded == 0]))
    assert (np.abs(got - exact) / np.spacing(np.abs(rounded)))[~is_exact].max() <= 0.6


@np.errstate(all="ignore")
def check_narrow_floats():
    """Every value widens, and the numbers at and beside each midpoint round to the nearest, ties to even."""

    def convert(f16, bf16, x):
        return f16.astype("f32"), bf16.astype("f32"), x.astype("f16"), x.astype("bf16")

    every = {name: np.arange(2**16, dtype=np.uint16).view(dtype) for name, dtype in NARROW.items()}
    widened = [values.astype(np.float32) for values in every.values()]
    middles = np.concatenate([values[:-1] / 2 + values[1:] / 2 for values in widened] + [np.float32([65520, -65520])])
    x = np.concatenate([*widened, middles, *(np.nextafter(middles, np.float32(end)) for end in ("inf", "-inf"))])
    graph = decomp.trace(convert, f16="f16[N]", bf16="bf16[N]", x="f32[M]")
    expected = [*widened, *(x.astype(dtype) for dtype in NARROW.values())]
    for got, wanted in zip(decomp.compile(graph, "native")(x=x, **every), expected):
        got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        assert_array_equal(got, wanted)
        assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("step", [4099, sweep(251)])
def test_each_function_is_within_a_few_last_places_over_the_whole_range(step):
    check_accuracy(step)


def test_a_power_is_exact_where_f32_can_hold_it_and_follows_c_at_special_values():
    check_powers()


def test_sines_keep_their_digits_beside_multiples_of_a_right_angle():
    nearest = np.float32(np.arange(1, 200_000) * (np.pi / 2))
    x = np.concatenate([nearest, np.nextafter(nearest, np.float32(0))])
    run = decomp.compile(decomp.trace(lambda x: (p.sin(x), p.cos(x)), x="f32[N]"), "native")
    for got, exact in zip(run(x), (np.sin(x, dtype=np.float64), np.cos(x, dtype=np.float64))):
        assert (np.abs(got - exact) <= ALLOWED["sin"] * np.spacing(np.float32(abs(exact)))).all()


def test_sixteen_bit_floats_convert_exactly():
    check_narrow_floats()


def test_a_value_has_the_same_bits_as_a_scalar_and_in_each_kind_of_vector():
    """Otherwise `x == amax(x)` could find no winner where x is recomputed."""

    def functions(x):
        return [x**1.7, *(getattr(p, name)(x) for name in ("exp", "log", "tanh", "erf", "sin", "cos", "atan"))]

    def everywhere(x, beside_f64, one):
        return *functions(x), *(y.astype("f64") for y in functions(beside_f64)), *functions(one)

    run = decomp.compile(decomp.trace(everywhere, x="f32[N]", beside_f64="f32[M]", one="f32[]"), "native")
    x = np.random.default_rng(0).uniform(0, 6, 203).astype(np.float32)
    for at, one in enumerate(x):
        results = run(x, x, one)
        for wide, slim, scalar in zip(results[:8], results[8:16], results[16:]):
            assert wide[at] == slim[at] == scalar


def test_a_long_sum_keeps_its_digits_along_either_axis():
    graph = decomp.trace(lambda x: (p.reduce_sum(x), p.reduce_sum(x, 0), p.reduce_sum(x, 1)), x="f32[N, C]")
    run = decomp.compile(graph, "native")
    for shape in (2_000_003, 3), (3, 2_000_003):
        x = np.full(shape, 0.1, np.float32)
        for got, axis in zip(run(x), (None, 0, 1)):
            np.testing.assert_allclose(got, x.sum(axis, np.float64), rtol=1e-5)


def test_erf_and_tanh_end_at_exactly_one():
    """`1 + erf(x)` is then 0 in gelu's tail, where an error of one place would grow with x."""
    x = np.float32([10, 1e6, math.inf])
    run = decomp.compile(decomp.trace(lambda x: [p.erf(x), p.tanh(x), -p.erf(-x), -p.tanh(-x)], x="f32[N]"), "native")
    assert_array_equal(run(x), np.ones((4, 3)))
