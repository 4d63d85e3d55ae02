"""What a pattern sees through, what it does not, and patterns that have several results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import DecompError, decompose, ops, rule, trace
from decomp.decomposition.decomposing import rulebook
from decomp.decomposition.explaining import explain
from primitives.checks import check

pytestmark = pytest.mark.usefixtures("forget_new_ops")

LINEAR = dict(x="f32[B, T, 4]", w="f32[4, 4]", b="f32[4]")
HALF_LINEAR = dict(x="f16[B, T, 4]", w="f16[4, 4]", b="f16[4]")
HEADS = dict(q="f32[B, 2, 4, 4]", k="f32[B, 2, 4, 4]", v="f32[B, 2, 4, 4]")


def linear_gelu(x, w, b):
    return ops.gelu(x @ w + b)


def attend(q, k, v, scale):
    return ops.softmax(q @ k * scale) @ v


def linear_backward(x, w, g):
    return g @ w, g.T @ x, ops.sum(g, axis=0)


def fusing(formula, **options):
    """A rule that replaces a formula by an op of the same name."""
    return rule(formula, **options)(decomp.op(formula))


def run(graph):
    generator, sizes = np.random.default_rng(0), {"B": 2, "T": 3, "N": 5}
    arrays = {
        name: generator.normal(size=[sizes.get(str(size), size) for size in x.shape]).astype(x.dtype.numpy)
        for name, x in graph.inputs.items()
    }
    return [np.float64(result) for result in decomp.compile(graph, backend="numpy")(**arrays)]


def fused(formula, function, types, tolerance=1e-5, **options):
    """The types of the operands of each fused node. The graph has to give what it gave."""
    graph = trace(function, **types)
    rules = [fusing(formula, **options)]
    low = decompose(graph, keep={formula.__name__}, rules=rules)
    for got, wanted in zip(run(low), run(graph), strict=True):
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    return [" ".join(str(x.type) for x in node.operands) for node in low.nodes if node.op.name == formula.__name__]


def obstacle(formula, function, types, op):
    return explain(trace(function, **types), op, rulebook(rules=[fusing(formula)])).verdicts[0].obstacle


def as_captured(x, w, b):
    return (x.reshape(-1, 4) @ w + b).reshape(x.shape)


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


def test_gelu_written_out_is_found_only_by_a_pattern_for_that_approximation():
    def linear_fast_gelu(x, w, b):
        return ops.gelu(x @ w + b, approximate="tanh")

    def function(x, w, b):
        z = x @ w + b
        return 0.5 * z * (1 + p.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))

    assert fused(linear_fast_gelu, function, LINEAR)
    assert not fused(linear_gelu, function, LINEAR)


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


GRADIENTS = dict(x="f32[N, 4]", w="f32[4, 4]", g="f32[N, 4]")


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (linear_backward, 1),
        (lambda x, w, g: (p.reduce_sum(g, 0), x.T @ g, g @ w.T), 1),
        (lambda x, w, g: (g @ w, g.T @ x), 1),
        (lambda x, w, g: (p.exp(g @ w), g.T @ p.sin(x), ops.sum(g, axis=0, keepdim=True)), 1),
        (lambda x, w, g: (g.T @ x, ops.sum(g, axis=0)), 0),
        (lambda x, w, g: (g @ w, p.exp(g).T @ x, ops.sum(g, axis=0)), 0),
        (lambda x, w, g: g.T @ p.sin(g @ w), 0),
    ],
)
def test_several_results_are_found_in_any_order_if_one_node_can_give_them(function, count):
    assert len(fused(linear_backward, function, GRADIENTS)) == count


def test_a_forward_product_does_not_take_the_weights_gradient_from_the_other_gradients():
    def function(x, w, g):
        return x @ w.T, *linear_backward(x, w, g)

    rules = [fusing(linear_backward)]
    low = decompose(trace(function, **GRADIENTS), keep={"linear_backward"}, rules=rules)
    assert low.op_counts() == {"linear_backward": 1, "matmul": 1, "transpose": 1}


def test_a_sum_along_another_axis_is_not_a_result_of_the_pattern():
    """The other two are fused, and the sum is still right."""
    types = dict.fromkeys("xwg", "f32[4, 4]")
    assert fused(linear_backward, lambda x, w, g: (g @ w, g.T @ x, ops.sum(g, axis=1)), types)


def test_a_fused_op_may_give_the_backward_pass_its_intermediate():
    def with_intermediate(x, w, b):
        return ops.gelu(x @ w + b), x @ w + b

    step = decomp.grad(trace(lambda x, w, b: p.reduce_sum(ops.gelu(as_captured(x, w, b))), **LINEAR), wrt=["b"])
    rules = [fusing(with_intermediate)]
    low = decompose(step, keep={"with_intermediate"}, rules=rules)
    assert low.op_counts()["with_intermediate"] == 1 and "matmul" not in low.op_counts()
    for got, wanted in zip(run(low), run(step), strict=True):
        assert_allclose(got, wanted, rtol=1e-5)


def test_results_on_either_side_of_a_read_size_stay_apart():
    def function(x, w, g):
        first = g @ w
        rows = decomp.read_size(p.reduce_sum((x[:, 0] > 0).astype("i64")))
        return first, g.T @ x, p.iota(rows)

    assert not fused(linear_backward, function, GRADIENTS)


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        (lambda x, y: (p.exp(x), p.exp(y)), "should be connected"),
        (lambda x, y: (p.exp(x), x), "or a tuple of them"),
        (lambda x, y: (p.exp(x), x.T), "each should be computed by an op"),
    ],
)
def test_malformed_results_are_refused_where_the_rule_is_defined(pattern, complaint):
    with pytest.raises(DecompError, match=complaint):
        rule(pattern)(lambda x: x)


def test_explain_says_what_is_in_the_way_at_the_closest_node():
    def rounded(x, w, b):
        return ops.gelu(x), ops.gelu((x @ w + b).astype("f16"))

    def across(q, k, v):
        return ops.softmax((q @ k * 0.5).mT).mT @ v

    assert obstacle(linear_gelu, rounded, LINEAR, ops.gelu) == "a cast from f32 to f16 after add loses precision"
    assert obstacle(attend, across, HEADS, ops.softmax) == "softmax has axis=2, not -1"
    assert "depends on one of its results" in obstacle(
        linear_backward, lambda x, w, g: g.T @ (g @ w), GRADIENTS, p.matmul
    )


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


@pytest.mark.parametrize(
    ("wanted", "given", "count"),
    [("same", 1, 1), (1, "same", 1), (0, "valid", 1), ("same", 0, 0), ("same", ((2, 0),), 0), (0, "same", 0)],
)
def test_a_named_padding_matches_the_amounts_that_it_comes_to(wanted, given, count):
    def padded(x, w):
        return ops.relu(ops.conv(x, w, padding=wanted))

    types = dict(x="f32[B, 2, N]", w="f32[2, 2, 3]")
    assert len(fused(padded, lambda x, w: ops.relu(ops.conv(x, w, padding=given)), types)) == count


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
