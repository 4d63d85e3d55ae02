"""What a pattern matches, which rule wins, and what the engine refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import DecompError, ShapeError, UnsupportedOpError, decompose, ops, rule, trace
from decomp.rewrite.rules import BUILT_IN_RULES
from primitives.checks import require
from shape_infer import eq, ge


@decomp.op
def peak_to_peak(x, *, axis=None):
    return ops.amax(x, axis=axis) - ops.amin(x, axis=axis)


@decomp.op(outputs=("sine", "cosine"))
def sine_and_cosine(x):
    return p.sin(x), p.cos(x)


@decomp.op
def exponential(x):
    return p.exp(x)


@rule(lambda x: p.log(p.exp(x)))
def cancel_exp(x):
    return x


def run(graph, *arrays):
    return decomp.compile(graph, backend="numpy")(*arrays)


def fires(pattern, function, when=None, **types):
    """Whether a rule with this pattern replaces anything in the function's graph."""
    fired = []

    def replacement(x):
        fired.append(True)
        raise DecompError("Fired.")

    try:
        decompose(trace(function, **(types or {"x": "f32[N, C]"})), rules=[rule(pattern, when=when)(replacement)])
    except DecompError:
        assert fired
    return bool(fired)


def test_the_contracts_example_leaves_only_primitives():
    graph = trace(lambda x, g: ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1), x="f32[N, C]", g="f32[N]")
    low = decompose(graph)
    assert set(low.op_counts()) <= p.NAMES
    assert graph.op_counts() == {"amax": 1, "amax_grad": 1}
    assert run(low, [[1, 3, 3]], [1])[0].tolist() == [[0, 0.5, 0.5]]
    assert decompose(low).op_counts() == low.op_counts()


@pytest.mark.parametrize("keep", [{"amax"}, "amax", [ops.amax], iter(["amax"])])
def test_keep_leaves_an_op_whole_inside_other_ops_too(keep):
    counts = decompose(trace(peak_to_peak, x="f32[N]"), keep=keep).op_counts()
    assert counts["amax"] == 1 and counts.keys() - p.NAMES == {"amax"}


def test_an_unknown_name_in_keep_gets_a_suggestion():
    with pytest.raises(UnsupportedOpError, match=r"no op called amax_gard\. Did you mean amax_grad"):
        decompose(trace(exponential, x="f32[N]"), keep={"amax_gard"})


@pytest.mark.parametrize("wrong", [dict(keep=3), dict(keep=[3]), dict(rules=[len]), dict(rules=3), dict(target=3)])
def test_arguments_of_the_wrong_kind_are_refused(wrong):
    with pytest.raises(DecompError):
        decompose(trace(exponential, x="f32[N]"), **wrong)


def test_a_users_rule_overrides_the_body_wherever_the_op_is_and_only_for_that_call():
    @rule(ops.amax)
    def by_sum(x, axis):
        return p.reduce_sum(x, axis)

    graph = trace(peak_to_peak, x="f64[N]")
    assert run(decompose(graph, rules=[by_sum]), [1, 2, 4])[0] == 7 - 1
    assert run(decompose(graph), [1, 2, 4])[0] == 4 - 1


def test_the_first_rule_that_fits_wins_and_keep_beats_them_all():
    never = rule(exponential, when=lambda x: x.ndim == 2)(lambda x: p.tanh(x))
    first, second = rule(exponential)(lambda x: p.sin(x)), rule(exponential)(lambda x: p.cos(x))
    graph = trace(exponential, x="f32[N]")
    assert decompose(graph, rules=[never, first, second]).op_counts() == {"sin": 1}
    assert decompose(graph, keep={"exponential"}, rules=[first]).op_counts() == {"exponential": 1}


def test_a_rule_can_replace_a_primitive_that_a_body_uses():
    low = decompose(trace(exponential, x="f64[]"), rules=[rule(p.exp)(lambda x: np.e**x)])
    assert "exp" not in low.op_counts()
    assert_allclose(run(low, 2.0)[0], np.e**2)


def test_a_rule_that_ignores_an_attribute_fires_only_at_its_default():
    assert fires(ops.amax, lambda x: ops.amax(x))
    assert not fires(ops.amax, lambda x: ops.amax(x, keepdim=True))
    assert fires(p.reduce_sum, lambda x: p.reduce_sum(x))
    assert not fires(p.reduce_sum, lambda x: p.reduce_sum(x, 0))


@pytest.mark.parametrize(
    ("pattern", "function", "expected"),
    [
        (lambda x: x * 0.1, lambda x: x * 0.1, True),
        (lambda x: x * 0.1, lambda x: 0.1 * x, True),
        (lambda x: x * 0.1, lambda x: x * 0.2, False),
        (lambda x: x - 2, lambda x: 2 - x, False),
        (lambda x: x * 0.0, lambda x: x * -0.0, False),
        (lambda x: x * 0.5, lambda x: x.astype("i64") * 0, False),
        (lambda x: -p.exp(x), lambda x: -p.exp(x), True),
        (lambda x: x / x, lambda x: p.exp(x) / p.exp(x), True),
        (lambda x: x / x, lambda x: p.exp(x) / x, False),
        (lambda x: x.astype("f64"), lambda x: x.astype("float64"), True),
        (lambda x: x.astype("f64"), lambda x: x.astype("f16"), False),
        (lambda x: p.reduce_sum(x, -1), lambda x: p.reduce_sum(x, 1), True),
        (lambda x: p.reduce_sum(x, -1), lambda x: p.reduce_sum(x, 0), False),
        (lambda x: ops.softmax(x), lambda x: ops.softmax(x, axis=1), True),
        (lambda x: ops.softmax(x), lambda x: ops.softmax(x, axis=-2), False),
        (lambda x: p.reduce_sum(x, 5), lambda x: p.reduce_sum(x, 0), False),
        (lambda x: p.exp(x) / p.reduce_sum(p.exp(x)), lambda x: p.exp(x) / p.reduce_sum(p.exp(x)), True),
        (
            lambda x: p.exp(x) * 2,
            lambda x: p.broadcast(p.exp(x), (3, *x.shape)) * p.iota(3)[:, None, None].astype("f32"),
            False,
        ),
        (lambda x: p.exp(sine_and_cosine(x)[1]), lambda x: p.exp(sine_and_cosine(x)[1]), True),
        (lambda x: p.exp(sine_and_cosine(x)[1]), lambda x: p.exp(sine_and_cosine(x)[0]), False),
        (lambda x: p.exp(sine_and_cosine(x)[2]), lambda x: p.exp(sine_and_cosine(x)[0]), False),
        (lambda x, a: ops.amax(x, axis=a) - ops.amin(x, axis=a), lambda x: peak_to_peak(x, axis=0), True),
        (lambda x, a: ops.amax(x, axis=a) - ops.amin(x, axis=a), lambda x: ops.amax(x, axis=0) - ops.amin(x), False),
    ],
)
def test_a_pattern_matches_what_tracing_it_would_record(pattern, function, expected):
    assert fires(pattern, function) is expected


def test_a_variable_is_the_operand_before_its_broadcast_and_the_result_keeps_its_shape():
    @rule(lambda x, y: x * y / y, when=lambda x, y: (x.ndim, y.ndim) == (1, 2))
    def cancel(x):
        return x

    low = decompose(trace(lambda x, y: y * x / y, x="f64[C]", y="f64[N, C]"), rules=[cancel])
    assert low.op_counts() == {"broadcast": 1}
    assert run(low, [1, 2], np.zeros((2, 2)))[0].tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize("when", [lambda x: ge(x.shape[0], 4), lambda x: x.shape[0] >= 4])
@pytest.mark.parametrize(("size", "expected"), [("4", True), ("N + 4", True), ("3", False), ("N", False)])
def test_a_condition_on_sizes_fires_only_where_it_is_known(when, size, expected):
    assert fires(p.exp, lambda x: p.exp(x), when, x=f"f32[{size}]") is expected


def test_a_pattern_spans_the_bodies_of_different_ops():
    assert decompose(trace(lambda x: p.log(exponential(x)), x="f32[N]"), rules=[cancel_exp]).op_counts() == {}


def test_a_pattern_finds_a_composite_that_another_body_holds():
    @decomp.op
    def exponential_of_sine(x):
        return exponential(p.sin(x))

    cancel = rule(lambda x: p.log(exponential(x)))(lambda x: x)
    assert decompose(trace(lambda x: p.log(exponential_of_sine(x)), x="f32[N]"), rules=[cancel]).op_counts() == {
        "sin": 1
    }


def test_a_matched_node_that_has_another_user_stays():
    graph = trace(lambda x: (p.log(p.exp(x)), p.exp(x)), x="f32[N]")
    assert decompose(graph, rules=[cancel_exp]).op_counts() == {"exp": 1}


def test_a_pattern_does_not_swallow_a_kept_op():
    cancel = rule(lambda x: p.log(exponential(x)))(lambda x: x)
    graph = trace(lambda x: p.log(exponential(x)), x="f32[N]")
    assert decompose(graph, keep={"exponential"}, rules=[cancel]).op_counts() == {"exponential": 1, "log": 1}


def test_a_built_in_pattern_does_not_bypass_a_users_rule_for_an_op_inside_it(monkeypatch):
    shortcut = rule(lambda x: ops.amax(exponential(x)))(lambda x: exponential(p.reduce_max(x)))
    monkeypatch.setattr("decomp.decomposition.rulebook.BUILT_IN_RULES", [*BUILT_IN_RULES, shortcut])
    graph = trace(lambda x: ops.amax(exponential(x)), x="f64[3]")
    assert [node.op.name for node in decompose(graph).nodes] == ["reduce_max", "exp"]
    assert run(decompose(graph, rules=[rule(exponential)(lambda x: -x)]), [1, 2, 3])[0] == -1


def test_a_rule_follows_a_chain_of_any_length():
    @rule(lambda x, y: p.exp(x) * p.exp(y))
    def merge(x, y):
        return p.exp(x + y)

    def chain(x):
        total = p.exp(x)
        for step in range(1, 300):
            total = total * p.exp(x / step)
        return total

    assert decompose(trace(chain, x="f32[N]"), rules=[merge]).op_counts()["exp"] == 1


def test_rules_for_single_results_leave_the_others_to_the_body():
    sine = rule(lambda x: sine_and_cosine(x)[0])(lambda x: p.tanh(x))
    cosine = rule(lambda x: sine_and_cosine(x)[1])(lambda x: p.erf(x))
    graph = trace(sine_and_cosine, x="f32[N]")
    assert decompose(graph, rules=[cosine]).op_counts() == {"sin": 1, "erf": 1}
    assert decompose(graph, rules=[cosine, sine]).op_counts() == {"tanh": 1, "erf": 1}
    native = decompose(graph, target={"sine_and_cosine", "erf"}, rules=[cosine, cancel_exp])
    assert native.op_counts() == {"sine_and_cosine": 1, "erf": 1}


def test_a_rule_takes_variadic_inputs_and_omitted_ones():
    split = rule(p.concat, when=lambda parts: len(parts) == 3)(
        lambda *parts, axis: p.concat(p.concat(parts[:2], axis=axis), parts[2], axis=axis)
    )
    assert decompose(trace(lambda x: p.concat(x, x, x), x="f32[N]"), rules=[split]).op_counts() == {"concat": 2}
    plain = rule(ops.conv)(lambda x, weight: p.convolve(-x, -weight))
    types = dict(x="f32[N, 1, 4]", w="f32[1, 1, 2]", b="f32[1]")
    assert "mul" in decompose(trace(lambda x, w, b: ops.conv(x, w), **types), rules=[plain]).op_counts()
    assert "mul" not in decompose(trace(lambda x, w, b: ops.conv(x, w, b), **types), rules=[plain]).op_counts()


@pytest.mark.parametrize(
    ("replacement", "complaint"),
    [
        (lambda x: x.astype("f64"), "should keep the type f32[N, C], but gives f64[N, C]"),
        (lambda x: x.T, "should keep the type f32[N, C], but gives f32[C, N]"),
        (lambda x: x[None], "but gives f32[1, N, C]"),
        (lambda x: (x, x), "too many results"),
        (lambda x: (None,), "but gives nothing"),
        (lambda x: None, "should return a symbolic tensor"),
        (lambda x: x.flatten(), "cannot be traced"),
    ],
)
def test_a_replacement_has_to_keep_the_types(replacement, complaint):
    replacement.__name__ = "careless"
    with pytest.raises(DecompError, match="careless") as caught:
        decompose(trace(exponential, x="f32[N, C]"), rules=[rule(p.exp)(replacement)])
    assert complaint in str(caught.value) and str(caught.value).startswith("exponential")


def test_what_a_replacement_requires_is_checked_when_the_graph_runs():
    @rule(exponential)
    def needs_two(x):
        require(ge(x.shape[0], 2), "It takes two.")
        return x

    with pytest.raises(ShapeError, match=r"(?s)needs_two.*It takes two"):
        run(decompose(trace(exponential, x="f64[N]"), rules=[needs_two]), [1])


def test_a_rule_keeps_a_type_whose_sizes_are_only_required_to_be_equal():
    def function(x, y):
        require(eq(x.size, y.size))
        return p.exp(x.reshape(-1)) * p.exp(y.reshape(-1))

    merge = rule(lambda x, y: p.exp(x) * p.exp(y))(lambda x, y: p.exp(x + y))
    low = decompose(trace(function, x="f64[A, B]", y="f64[C, D]"), rules=[merge])
    assert low.op_counts()["exp"] == 1
    assert_allclose(run(low, [[1, 2]], [[3], [4]])[0], np.exp([4, 6]))


@decomp.op
def log_one_plus_exp(x):
    return p.log(1 + exponential(x))


@pytest.mark.parametrize("pattern", [lambda x: p.log(1 + p.exp(x)), lambda x: p.log(1 + exponential(x))])
@pytest.mark.parametrize("function", [lambda x: p.log(exponential(x) + 1), log_one_plus_exp])
def test_a_pattern_that_fuses_into_an_op_leaves_that_ops_body_alone(pattern, function):
    fuse = rule(pattern)(lambda x: log_one_plus_exp(x))
    graph = trace(function, x="f64[N]")
    assert decompose(graph, rules=[fuse]).op_counts() == decompose(graph).op_counts()
    assert decompose(graph, keep={"log_one_plus_exp"}, rules=[fuse]).op_counts() == {"log_one_plus_exp": 1}


def test_a_pattern_fuses_an_op_again_from_its_own_primitives():
    fuse = rule(lambda x: p.log(1 + p.exp(x)))(lambda x: log_one_plus_exp(x))
    low = decompose(trace(log_one_plus_exp, x="f64[N]"))
    assert decompose(low, keep={"log_one_plus_exp"}, rules=[fuse]).op_counts() == {"log_one_plus_exp": 1}


def test_a_cycle_is_reported_by_its_rules_names():
    @rule(p.sin)
    def to_cosine(x):
        return p.cos(x - np.pi / 2)

    @rule(p.cos)
    def to_sine(x):
        return p.sin(x + np.pi / 2)

    with pytest.raises(DecompError, match="to_cosine -> to_sine -> to_cosine"):
        decompose(trace(lambda x: p.sin(x), x="f32[N]"), rules=[to_cosine, to_sine])


def test_a_cycle_through_a_body_is_reported():
    @rule(p.exp)
    def wrap(x):
        return exponential(x)

    with pytest.raises(DecompError, match="wrap -> exponential -> wrap"):
        decompose(trace(lambda x: p.exp(x), x="f32[N]"), rules=[wrap])


def test_a_cycle_whose_types_keep_changing_is_reported():
    @rule(p.exp)
    def grow(x):
        return p.exp(p.pad(x, [1], [0]))[1:]

    with pytest.raises(DecompError, match="grow -> grow"):
        decompose(trace(lambda x: p.exp(x), x="f32[3]"), rules=[grow])


def test_a_cycle_that_no_single_replacement_shows_is_reported():
    @rule(lambda x: p.sin(p.exp(x)))
    def there(x):
        return p.cos(x)

    @rule(lambda x: p.cos(p.log(x)))
    def back(x):
        return p.sin(exponential(p.log(p.tanh(x))))

    with pytest.raises(DecompError, match="without end: back -> back"):
        decompose(trace(lambda x: p.cos(p.log(x)), x="f32[3]"), rules=[there, back])


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (p.exp, lambda y: y, "takes y, but the pattern gives: x"),
        (lambda x, y: p.exp(x), lambda x, y: x, "takes y"),
        (lambda x: x, lambda x: x, "should return a call of an op"),
        (lambda x: p.exp(x, x), lambda x: x, "does not fit exp"),
        (lambda x: p.transpose(p.transpose(x)), lambda x: x, "should give the axes of transpose"),
        (lambda x: p.reshape(x, x.shape), lambda x: x, "ops and operators only"),
        (lambda x: x if x > 0 else -x, lambda x: x, "cannot branch"),
        (lambda x: x + "1", lambda x: x, "takes variables, ops and numbers"),
        ("exp", lambda x: x, "takes an op or a pattern function"),
    ],
)
def test_a_malformed_rule_is_refused_where_it_is_defined(pattern, replacement, complaint):
    with pytest.raises(DecompError, match=complaint):
        rule(pattern)(replacement)


def test_each_node_remembers_the_rules_that_led_to_it():
    low = decompose(trace(peak_to_peak, x="f32[3]"))
    assert {node.origin.rules for node in low.nodes} == {("peak_to_peak", *rest) for rest in [(), ("amax",), ("amin",)]}
