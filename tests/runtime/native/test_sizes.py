"""Sizes are exact however large the terms of their polynomials are, natively and in exported C."""

import random

import numpy as np
import pytest

import decomp
import primitives as p
from decomp.foreign.runtimes import load_exported
from primitives.ir.builder import Builder
from shape_infer import ge, maximum, minimum
from shape_infer.size import floor_scale

#: Each is written once, and computed both on symbols and on Python's integers.
SMALL_SIZES = (
    lambda n, m: (n % 3) ** 4,
    lambda n, m: (n % 3) ** 9 // 2,
    lambda n, m: (n % 1000) ** 7 // 10**9,
    lambda n, m: -((n % 7) ** 5) // 3,
    lambda n, m: (n - m) ** 6 // (n - m + 20),
    lambda n, m: n**5 // -((m + 1) ** 4),
    lambda n, m: -(n**5) // -((m + 1) ** 4),
    lambda n, m: n**4 % (m + 1),
    lambda n, m: minimum(n**6, m),
    lambda n, m: maximum(-(n**6), -m),
    lambda n, m: floor_scale((n % 5) ** 5, 1.7),
)


@pytest.fixture(params=["native", "exported"])
def build(request, tmp_path):
    """Gives a function of N and M. Its input has no elements, so the sizes can be huge."""

    def build(function):
        with Builder() as builder:
            x, y = builder.input("x", "u8[N, 0]"), builder.input("y", "u8[M, 0]")
            graph = builder.finish({"result": function(builder, x.shape[0], y.shape[0])})
        if request.param == "native":
            compiled = decomp.compile(graph, "native")
            return lambda n, m: compiled(**inputs(n, m))[0]
        decomp.export(graph, tmp_path / "sizes.c")
        exported = load_exported(tmp_path / "sizes.c")
        return lambda n, m: exported(inputs(n, m))[0]

    return build


def inputs(n, m):
    return {"x": np.empty((n, 0), np.uint8), "y": np.empty((m, 0), np.uint8)}


def as_values(*sizes):
    return p.concat(*(p.dim(size).reshape(1) for size in sizes), axis=0)


def test_a_small_size_may_have_terms_and_operands_past_64_bits(build):
    run = build(lambda builder, n, m: as_values(*(size(n, m) for size in SMALL_SIZES)))
    choose = random.Random(0).randrange
    for n in 11, 40_001, *(choose(2**bits, 2 ** (bits + 1)) for bits in range(10, 61, 2)):
        m = n + choose(-9, 10)
        assert run(n, m).tolist() == [size(n, m) for size in SMALL_SIZES], (n, m)


def test_dividing_a_huge_operand_by_zero_gives_zero(build):
    assert build(lambda builder, n, m: as_values(n**4 // m))(2**40, 0).tolist() == [0]


def test_a_size_that_really_overflows_is_refused_and_the_last_that_fits_is_not(build):
    run = build(lambda builder, n, m: as_values((n - m) ** 3))
    far = 2**40
    assert run(far + 2**21 - 1, far).tolist() == [(2**21 - 1) ** 3]
    assert run(far, far + 2**21).tolist() == [-(2**63)]
    for difference in 2**21, -(2**21) - 1, 2**22, 2**32:  # the last two cubes wrap to 0
        with pytest.raises(decomp.DecompError, match=r"overflows|too large"):
            run(far + difference, far)


def test_a_requirement_on_a_small_size_is_decided_exactly(build):
    def required(builder, n, m):
        builder.require(ge((n % 3) ** 4, 2))
        return p.iota((n % 3) ** 4)

    run = build(required)
    assert run(3 * 2**40 + 2, 0).tolist() == [*range(16)]
    with pytest.raises(decomp.DecompError, match=r"needs|requirement"):
        run(3 * 2**40 + 1, 0)
