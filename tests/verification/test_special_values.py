"""An op is held to its reference at NaN, infinities and extreme sizes, but for the departures in its spec."""

import math

import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.spec import checked


def verdict(formula, reference, **facts):
    @checked(dict(x="f32[N, C]"), reference=reference, **facts)
    @decomp.op
    def tried(x):
        return formula(x)

    return decomp.verify(tried, backend="numpy")


def unguarded_logsumexp(x):
    """NaN for a row that is all -inf, which should give -inf."""
    peak = p.stop_gradient(ops.amax(x, axis=1, keepdim=True))
    return (peak + p.log(ops.sum(p.exp(x - peak), axis=1, keepdim=True)))[:, 0]


def test_a_missing_guard_for_infinity_fails_where_the_spec_asks():
    facts = dict(reference=lambda torch, x: x.logsumexp(1))
    assert verdict(unguarded_logsumexp, **facts).ok
    (failure,) = verdict(unguarded_logsumexp, departs=["extremes"], **facts).failures
    assert math.inf in abs(failure.inputs["x"])
    assert verdict(unguarded_logsumexp, departs=["results", "gradients", "extremes"], **facts).ok


def test_a_square_that_overflows_early_fails():
    def norm(x):
        return p.sqrt(p.sqrt((1 + x * x) * (1 + x * x)))

    (failure,) = verdict(norm, lambda torch, x: (1 + x * x).sqrt(), departs=["results", "gradients"]).failures
    assert "huge and tiny" in failure.case


def test_an_exact_op_may_not_be_a_digit_off():
    def nearly(x):
        return x / 3 * 3

    assert verdict(nearly, lambda torch, x: x * 1, departs=[]).ok
    assert verdict(nearly, lambda torch, x: x * 1, departs=[], exact=True).failures


def test_an_op_that_refuses_an_index_of_its_domain_fails():
    @checked(
        dict(x="f32[N + 2]", index="i64[K]"),
        reference=lambda torch, x, index: x[index],
        domain=dict(index=(-2, 2)),
        departs=[],
    )
    @decomp.op
    def from_either_end(x, index):
        return p.gather(x, index, 0)

    assert "The graph raises" in decomp.verify(from_either_end, backend="numpy").failures[0].message


def test_an_unknown_departure_is_refused():
    with pytest.raises(decomp.DecompError, match="departs should list"):
        verdict(abs, None, departs=["nan"])
