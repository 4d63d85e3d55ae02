"""The reshapes, transposes and casts that a pattern sees through, and those that it does not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import decompose, ops, rule, trace
from primitives.checks import check
from tests.rewrite.fusing import (
    HALF_LINEAR,
    HEADS,
    LINEAR,
    as_captured,
    attend,
    fused,
    fusing,
    linear_gelu,
    obstacle,
    run,
)

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def wide(*values):
    return [value.astype("f32") for value in values]


@pytest.mark.parametrize(
    ("function", "operands"),
    [
        (linear_gelu, "f32[B, T, 4] f32[4, 4] f32[4]"),
        (lambda x, w, b: ops.gelu(as_captured(x, w, b)), "f32[B, T, 4] f32[4, 4] f32[4]"),
        (lambda x, w, b: ops.gelu((x @ w + b).reshape(-1, 2, 2)), "f32[B, T, 4] f32[4, 4] f32[4]"),
        (lambda x, w, b: ops.gelu(p.transpose(x @ w + b, (2, 0, 1))), "f32[B, T, 4] f32[4, 4] f32[4]"),
        (lambda x, w, b: ops.gelu((x @ w + b).astype("f64")), "f64[B, T, 4] f64[4, 4] f64[4]"),
        (
            lambda x, w, b: ops.gelu((x @ p.broadcast(w, (x.shape[0], 4, 4)) + b[None, None]).mT),
            "f32[B, T, 4] f32[4, 4] f32[4]",
        ),
    ],
)
def test_a_pattern_fires_through_reshapes_transposes_and_widening(function, operands):
    assert fused(linear_gelu, function, LINEAR) == [operands]


def test_a_bias_that_is_added_across_the_columns_is_not_taken_for_one_along_them():
    found = fused(linear_gelu, lambda x, w, b: ops.gelu((x @ w).reshape(-1, 2, 2) + b[:2]), LINEAR)
    assert [operands.split("] ")[-1] for operands in found] == ["f32[4]"]  # the two numbers, repeated


@pytest.mark.parametrize("dtype", ["f16", "bf16", "i32", "bool"])
def test_a_cast_that_loses_something_hides_a_pattern(dtype):
    assert not fused(linear_gelu, lambda x, w, b: ops.gelu((x @ w + b).astype(dtype).astype("f32")), LINEAR)


def test_a_layer_that_widens_and_rounds_back_is_matched_in_its_own_dtype():
    def function(x, w, b):
        return ops.gelu(as_captured(*wide(x, w, b)).astype("f16"))

    assert fused(linear_gelu, function, HALF_LINEAR, 2e-3) == ["f16[B, T, 4] f16[4, 4] f16[4]"]


def test_no_variable_is_narrowed():
    def function(x, w, b):
        return ops.gelu(((x @ w).astype("f32") + b).astype("f16"))

    assert fused(linear_gelu, function, HALF_LINEAR | {"b": "f32[4]"}, 4e-3) == ["f32[B, T, 4] f32[4, 4] f32[4]"]


def test_arithmetic_in_f64_is_not_replaced_by_arithmetic_in_f32():
    def function(x, w, b):
        return ops.gelu((x.astype("f64") @ w.astype("f64") + b.astype("f64")).astype("f32"))

    assert fused(linear_gelu, function, LINEAR) == ["f64[B, T, 4] f64[4, 4] f64[4]"]


def test_a_replacement_of_bare_primitives_does_not_overflow_where_the_graph_does_not():
    reordered = rule(lambda x, y: ops.relu(x * x / y))(lambda x, y: p.where(y > 0, x * x / y, 0))
    graph = trace(lambda x, y: ops.relu((wide(x)[0] ** 2 / wide(y)[0]).astype("f16")), x="f16[N]", y="f16[N]")
    low = decompose(graph, rules=[reordered])
    assert "equal" not in low.op_counts()
    assert decomp.compile(low, backend="numpy")(np.float16([1000]), np.float16([500]))[0] == 2000


def test_an_op_whose_formula_depends_on_the_dtype_or_the_shape_stays_as_it_is():
    @decomp.op
    def nudged(x):
        return x + float(x.dtype.finfo.eps) * x.shape[-1]

    def formula(x):
        return p.exp(nudged(x))

    assert not fused(formula, lambda x: p.exp(nudged(x).astype("f64")), dict(x="f32[N, 4]"))
    assert fused(formula, lambda x: p.exp(nudged(x).reshape(-1, 2)), dict(x="f32[N, 4]")) == ["f32[N, 4]"]


def test_floor_is_not_matched_across_a_rounding():
    def formula(x, y):
        return p.floor(x * y)

    assert not fused(formula, lambda x, y: p.floor((x * y).astype("f32")), dict(x="f16[N]", y="f16[N]"))


def merged(x):
    return x.reshape(-1, *x.shape[2:])


def test_attention_is_matched_with_its_heads_apart():
    def function(q, k, v):
        return merged(ops.softmax((merged(q) @ merged(k)).reshape(q.shape) * 0.5, axis=3)) @ merged(v)

    assert fused(attend, function, HEADS) == ["f32[B, 2, 4, 4] " * 3 + "f32[]"]


@pytest.mark.parametrize(
    "weights",
    [
        lambda scores: ops.softmax(scores.reshape(-1, 16)).reshape(scores.shape),
        lambda scores: ops.softmax(scores.reshape(-1, 2)).reshape(scores.shape),
        lambda scores: ops.softmax(scores.mT).mT,
        lambda scores: p.transpose(ops.softmax(scores), (0, 2, 1, 3)).reshape(scores.shape),
    ],
)
def test_a_movement_that_changes_a_softmaxs_rows_hides_attention(weights):
    assert not fused(attend, lambda q, k, v: weights(q @ k * 0.5) @ v, HEADS)


def test_a_float_parameter_takes_a_constant_as_a_number():
    @rule(lambda q, k, v, scale: ops.softmax(q @ k.mT * scale) @ v)
    def whole(q, k, v, scale: float):
        return ops.attention(q, k, v, scale=scale)

    def scales(function):
        low = decompose(trace(function, **HEADS), keep={"attention"}, rules=[whole])
        return [node.attrs["scale"] for node in low.nodes if node.op is ops.attention]

    assert scales(lambda q, k, v: ops.softmax(q @ k.mT * 0.25) @ v) == [0.25]
    assert scales(lambda q, k, v: merged(ops.softmax(q @ k.mT * 0.25)) @ merged(v)) == [0.25]
    assert scales(lambda q, k, v: ops.softmax(q @ k.mT * p.reduce_sum(v)) @ v) == []


def test_a_pattern_with_dropout_keeps_the_same_survivors():
    def attend_with_dropout(q, k, v, seed, *, rate, stream):
        return ops.dropout(ops.softmax(q @ k), seed, p=rate, stream=stream)[0] @ v

    def function(q, k, v):
        return merged(ops.dropout(ops.softmax((merged(q) @ merged(k)).reshape(q.shape)), p=0.5)[0]) @ merged(v)

    assert fused(attend_with_dropout, function, HEADS) == ["f32[B, 2, 4, 4] " * 3 + "i64[]"]


def test_a_rule_that_wants_matrices_gets_them():
    def gemm_gelu(x, w, b):
        check(getattr(x, "ndim", 2) == 2, "x should be a matrix.")
        return linear_gelu(x, w, b)

    matrices = ["f32[B*T, 4] f32[4, 4] f32[4]"]
    assert fused(gemm_gelu, linear_gelu, LINEAR) == matrices
    assert fused(linear_gelu, linear_gelu, LINEAR, when=lambda x: x.ndim == 2) == matrices


def test_a_transpose_is_added_only_where_no_rule_fits_without_one():
    def transposed(x, w, b):
        return ops.gelu(x @ w.T + b)

    def lone_product(x, w):
        return x @ w.T

    assert fused(transposed, linear_gelu, LINEAR)
    assert not fused(lone_product, linear_gelu, LINEAR)
    rules = [fusing(transposed), fusing(linear_gelu)]
    low = decompose(trace(linear_gelu, **LINEAR), keep={"transposed", "linear_gelu"}, rules=rules)
    assert low.op_counts() == {"linear_gelu": 1}


def test_a_rule_that_only_adds_casts_does_not_match_its_own_result():
    @rule(lambda x, v: ops.softmax(x) @ v)
    def in_f64(x, v):
        return ops.softmax(x.astype("f64")).astype(x.dtype) @ v

    low = decompose(trace(lambda x, v: ops.softmax(x) @ v, x="f32[N, 4]", v="f32[4, 4]"), rules=[in_f64])
    assert [node.output.dtype for node in low.nodes if node.op in (p.exp, p.matmul)] == ["f64", "f32"]


def test_a_rule_follows_a_long_chain_through_reshapes():
    def chain(x):
        total = p.exp(x)
        for step in range(1, 100):
            total = total.reshape(-1).reshape(x.shape) * p.exp(x / step)
        return total

    merge = rule(lambda x, y: p.exp(x) * p.exp(y))(lambda x, y: p.exp(x + y))
    assert decompose(trace(chain, x="f32[N, 2]"), rules=[merge]).op_counts()["exp"] == 1


def test_a_kept_cast_is_not_seen_through():
    graph = trace(lambda x, w, b: ops.gelu((x @ w + b).astype("f64")), **LINEAR)
    rules = [fusing(linear_gelu)]
    assert "linear_gelu" not in decompose(graph, keep={"cast", "linear_gelu"}, rules=rules).op_counts()


def test_a_pattern_fires_in_a_loops_body():
    def function(x, w, b):
        return decomp.scan(lambda carry, row: (carry, ops.gelu((row @ w + b)[None])), b, x)[1]

    rules = [fusing(linear_gelu)]
    assert "linear_gelu(" in str(decompose(trace(function, **LINEAR), keep={"linear_gelu"}, rules=rules))


def test_explain_says_what_is_in_the_way_at_the_closest_node():
    def rounded(x, w, b):
        return ops.gelu(x), ops.gelu((x @ w + b).astype("f16"))

    def across(q, k, v):
        return ops.softmax((q @ k * 0.5).mT).mT @ v

    assert obstacle(linear_gelu, rounded, LINEAR, ops.gelu) == "a cast from f32 to f16 after add loses precision"
    assert obstacle(attend, across, HEADS, ops.softmax) == "softmax has axis=2, not -1"


def test_verify_names_a_wrong_rule_that_fired_through_reshapes_and_casts():
    @rule(attend)
    def unscaled(q, k, v):
        return ops.softmax(q @ k) @ v

    def function(q, k, v):
        scores = (merged(q) @ merged(k)).reshape(q.shape).astype("f64") * 0.5
        return merged(ops.softmax(scores)).astype("f32") @ merged(v)

    report = decomp.verify(decompose(trace(function, **HEADS), rules=[unscaled]))
    assert not report.ok and "unscaled" in str(report)


def conv_relu(x, w, b, *, stride=1, padding=0, dilation=1, groups=1, transposed=False, output_padding=0):
    settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return ops.relu(ops.conv(x, w, b, **settings, transposed=transposed, output_padding=output_padding))


@pytest.mark.parametrize(
    ("pattern", "takes", "count"),
    [
        (lambda x, w, b, **attrs: ops.relu(ops.conv(x, w, b, **attrs)), "attrs", 3),
        (lambda x, w, b, **attrs: ops.relu(ops.conv(x, w, b, dilation=1, **attrs)), "attrs", 2),
        (lambda x, w, b: ops.relu(ops.conv(x, w, b)), "attrs", 1),
        (lambda x, w, b: ops.relu(ops.conv(x, w, b)), "nothing more", 1),
        (lambda x, w, b: ops.relu(ops.conv(x, w, b)), "variables", 1),
    ],
)
def test_double_star_takes_the_attributes_that_a_pattern_leaves_out(pattern, takes, count):
    def layers(x, w, b):
        for settings in ({}, dict(padding=2, dilation=2), dict(stride=2, padding="same")):
            x = ops.relu(ops.conv(x, w, b, **settings))
        return x

    kernel = decomp.op(conv_relu)
    replacements = {
        "attrs": lambda x, w, b, **attrs: kernel(x, w, b, **attrs),
        "nothing more": lambda x, w, b, **_: kernel(x, w, b),
        "variables": lambda x, **rest: kernel(x, rest["w"], rest["b"]),
    }
    graph = trace(layers, x="f32[B, 2, 9]", w="f32[2, 2, 3]", b="f32[2]")
    low = decompose(graph, keep={"conv_relu"}, rules=[rule(pattern)(replacements[takes])])
    assert low.op_counts()["conv_relu"] == count
    assert_allclose(run(low), run(graph), rtol=1e-5, atol=1e-5)


def test_double_star_in_a_pattern_opens_only_the_call_that_is_given_it():
    @rule(lambda x, **attrs: ops.softmax(ops.leaky_relu(x, **attrs)))
    def marked(x, slope):
        return x * slope

    for axis, fires in ((-1, True), (0, False)):
        graph = trace(lambda x, axis=axis: ops.softmax(ops.leaky_relu(x, slope=0.5), axis=axis), x="f32[N, 3]")
        assert ("exp" not in decompose(graph, rules=[marked]).op_counts()) == fires


@pytest.mark.parametrize(
    ("limits", "rank"),
    [({}, 3), (dict(when={"linear_gelu": lambda node: node.output.ndim == 2}), 2), (dict(max_rank=2), 2)],
)
def test_the_replacement_gets_a_rank_that_the_target_takes(limits, rank):
    def flat(x, w, b):
        return ops.gelu(as_captured(x.reshape(-1, 3, 4), w, b)).reshape(-1, 4)

    rules = [fusing(linear_gelu)]
    graph = trace(flat, **{**LINEAR, "x": "f32[B, 12]"})
    low = decompose(graph, target=decomp.Target("npu", {*p.NAMES, "linear_gelu"}, rules=rules, **limits))
    assert [node.output.ndim for node in low.nodes if node.op.name == "linear_gelu"] == [rank]
    assert_allclose(run(low), run(graph), rtol=1e-5, atol=1e-5)


def test_a_body_that_takes_only_one_rank_is_not_moved_to_another():
    @decomp.op
    def gated(x):
        assert x.ndim == 2
        return p.tanh(x)

    def formula(x, b):
        return p.sin(gated(x) + b)

    assert fused(formula, lambda x, w, b: p.sin(gated(x.reshape(-1, 4)).reshape(x.shape) + b), LINEAR) == [
        "f32[B*T, 4] f32[4]"
    ]


def test_a_condition_or_a_replacement_that_fails_at_one_rank_gets_another():
    def layer(x, w, b):
        return ops.gelu(as_captured(x, w, b))

    @rule(linear_gelu)
    def for_matrices(x, w, b):
        assert x.ndim == 2
        return p.sin(x @ w + b)

    assert fused(linear_gelu, layer, LINEAR, when=lambda x: x.shape[2] == 4) == ["f32[B, T, 4] f32[4, 4] f32[4]"]
    assert "sin" in decompose(trace(layer, **LINEAR), rules=[for_matrices]).op_counts()
