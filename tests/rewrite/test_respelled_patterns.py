"""Patterns that a graph spells another way: an op written out, a reciprocal, a bias, a named padding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import decompose, ops, rule, trace
from tests.rewrite.fusing import (
    HEADS,
    LINEAR,
    attend,
    fused,
    fusing,
    linear_gelu,
    run,
)

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def test_gelu_written_out_is_found_only_by_a_pattern_for_that_approximation():
    def linear_fast_gelu(x, w, b):
        return ops.gelu(x @ w + b, approximate="tanh")

    def function(x, w, b):
        z = x @ w + b
        return 0.5 * z * (1 + p.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))

    assert fused(linear_fast_gelu, function, LINEAR)
    assert not fused(linear_gelu, function, LINEAR)


def test_exact_gelu_written_out_is_found_with_its_half_first_or_last():
    def half_first(x, w, b):
        z = x @ w + b
        return 0.5 * z * (1 + p.erf(z / 2**0.5))

    def half_last(x, w, b):
        z = x @ w + b
        return z * (1 + p.erf(z / 2**0.5)) * 0.5

    assert fused(linear_gelu, half_first, LINEAR)
    assert fused(linear_gelu, half_last, LINEAR)


def attend_dividing(q, k, v, scale):
    return ops.softmax(q @ k / scale) @ v


@pytest.mark.parametrize("formula", [attend, attend_dividing])
@pytest.mark.parametrize("model", [attend, attend_dividing])
def test_a_constant_scale_is_found_as_a_factor_or_a_divisor(formula, model):
    def looped(q, k, v):
        return decomp.scan(lambda carry, _: (model(carry, k, v, 3.0), carry), q, q)[0]

    assert len(fused(formula, lambda q, k, v: model(q, k, v, 3.0), HEADS)) == 1
    graph = trace(looped, **HEADS)
    low = decompose(graph, keep={formula.__name__}, rules=[fusing(formula)])
    assert formula.__name__ in str(low)
    assert_allclose(run(low), run(graph), rtol=1e-5, atol=1e-5)


def test_a_float_parameter_gets_the_reciprocal_of_a_divisor():
    @rule(attend)
    def as_attention(q, k, v, scale: float):
        return ops.attention(q, k.mT, v, scale=scale)

    graph = trace(lambda q, k, v: attend_dividing(q, k, v, 4.0), **HEADS)
    low = decompose(graph, target={*p.NAMES, "attention"}, rules=[as_attention])
    assert [node.attrs["scale"] for node in low.nodes if node.op is ops.attention] == [0.25]


def test_no_reciprocal_is_taken_where_it_could_change_more_than_rounding():
    def quantized(x, w, scale):
        return p.floor(x @ w * scale)

    def shifted(x, w, scale):
        return ops.relu(x) * scale + w

    assert not fused(attend, attend_dividing, {**HEADS, "scale": "f32[]"})
    assert not fused(attend, lambda q, k, v: attend_dividing(q, k, v, 3e38), HEADS)
    assert not fused(attend_dividing, lambda q, k, v: attend(q, k, v, 0.0), HEADS)
    assert not fused(quantized, lambda x, w, b: p.floor(x @ w / 49), LINEAR)
    assert not fused(shifted, lambda x, w, b: ops.relu(x) / 49 + b, LINEAR)


def test_a_rule_that_needs_no_reciprocal_comes_first():
    graph = trace(lambda q, k, v: attend_dividing(q, k, v, 3.0), **HEADS)
    low = decompose(graph, keep={"attend", "attend_dividing"}, rules=[fusing(attend), fusing(attend_dividing)])
    assert {"attend", "attend_dividing"} & low.op_counts().keys() == {"attend_dividing"}


def bias_within(x, w, b):
    return ops.relu(ops.conv(x, w, b))


def bias_after(x, w, b):
    return ops.relu(ops.conv(x, w) + b)


IMAGES = dict(x="f32[3, 2, 3, 3]", w="f32[3, 2, 1, 1]")


@pytest.mark.parametrize(
    ("formula", "function", "bias", "bound"),
    [
        (bias_within, bias_after, "f32[3, 1, 1]", "f32[3]"),
        (bias_within, lambda x, w, b: bias_after(x, w, b.reshape(1, -1, 1, 1)), "f32[3]", "f32[3]"),
        (bias_after, bias_within, "f32[3]", "f32[3, 1, 1]"),
        (bias_after, lambda x, w, b: bias_within(x, w, None), "f32[3]", None),
        *((bias_within, bias_after, f"f32[{shape}]", None) for shape in ("3", "3, 1", "3, 1, 1, 1", "1, 1, 1")),
        (bias_within, bias_after, "f32[2, 1, 3, 1, 1]", None),
        (bias_within, lambda x, w, b: bias_after(x, w[:1], b), "f32[3, 1, 1]", None),
    ],
)
def test_a_bias_for_each_channel_is_found_within_a_convolution_or_after_it(formula, function, bias, bound):
    found = fused(formula, function, {**IMAGES, "b": bias})
    assert found == ([" ".join([*IMAGES.values(), bound])] if bound else [])


def test_a_rule_that_moves_a_bias_into_its_convolution_comes_to_an_end():
    moving = rule(lambda x, w, b: ops.conv(x, w) + b)(lambda x, w, b: ops.conv(x, w, b.reshape(-1)))
    graph = trace(bias_after, **IMAGES, b="f32[3, 1, 1]")
    low = decompose(graph, target={"conv", "relu", "reshape"}, rules=[moving])
    assert_allclose(run(low), run(graph), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("wanted", "given", "count"),
    [("same", 1, 1), (1, "same", 1), (0, "valid", 1), ("same", 0, 0), ("same", ((2, 0),), 0), (0, "same", 0)],
)
def test_a_named_padding_matches_the_amounts_that_it_comes_to(wanted, given, count):
    def padded(x, w):
        return ops.relu(ops.conv(x, w, padding=wanted))

    types = dict(x="f32[B, 2, N]", w="f32[2, 2, 3]")
    assert len(fused(padded, lambda x, w: ops.relu(ops.conv(x, w, padding=given)), types)) == count
