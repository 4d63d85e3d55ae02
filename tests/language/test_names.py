"""A user's op may have a built-in op's name, and may be defined again."""

import math

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import decomp
import primitives as p
from decomp import DecompError, Target, ops
from decomp.cli.catalogue import catalogue
from decomp.verification.reproducer import write_reproducer
from tests.language.namesakes import multiplier, run

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def beside(own, built_in):
    return decomp.trace(lambda x: (own(x), built_in(x)), x="f32[]")


def ops_left(graph, **options):
    return {node.op for node in decomp.decompose(graph, **options).nodes}


def test_the_library_defines_no_op_as_a_users(in_python):
    in_python("-c", "import decomp.cli, decomp.testing, decomp.language.composite as c; assert not c.USER_OPS")


@pytest.mark.parametrize(
    ("built_in", "value", "slope"), [(ops.relu, 0, 0), (p.exp, math.exp(-2), math.exp(-2))], ids=["relu", "exp"]
)
def test_namesakes_in_one_graph_keep_their_own_values_and_gradients(built_in, value, slope, backend):
    own = multiplier(built_in.name, 3)
    graph = decomp.grad(decomp.trace(lambda x: own(x) + built_in(x), x="f32[]"))
    assert graph.op_counts()[built_in.name] == 2
    np.testing.assert_allclose(list(decomp.compile(graph, backend)(-2.0)), [value - 6, slope + 3], rtol=1e-6)


@pytest.mark.parametrize("name", ["relu", "exp", "constant", "softmax"])
def test_a_namesake_is_exported_as_its_body(name, tmp_path):
    decomp.export(beside(multiplier(name, 3), ops.relu), tmp_path / "a.onnx")
    assert ReferenceEvaluator(onnx.load(tmp_path / "a.onnx")).run(None, {"x": np.array(-2, np.float32)}) == [-6, 0]


def test_a_namesake_may_call_the_built_in_op():
    @decomp.op
    def relu(x):
        return ops.relu(x) + 1

    assert run(decomp.grad(decomp.trace(lambda x: relu(x), x="f32[]")), 2) == [3, 1]


def test_a_bare_name_means_the_users_op_and_a_qualified_one_either():
    own = multiplier("relu", 3)
    graph = beside(own, ops.relu)
    for name, kept in {"relu": own, "user.relu": own, "builtin.relu": ops.relu, ops.relu: ops.relu}.items():
        assert ops_left(graph, keep=[name]) & {own, ops.relu} == {kept}
        assert ops_left(graph, target=[*p.NAMES, name]) & {own, ops.relu} == {kept}


def test_built_in_targets_and_the_primitives_names_mean_the_built_in_ops():
    own = {multiplier("exp", 3), multiplier("relu", 3)}
    graph = decomp.trace(lambda x: [each(x) for each in (*own, p.exp, ops.relu)], x="f32[]")
    for target in (None, "onnx", p.NAMES, p.NAMES - {"erf"}, sorted(p.NAMES), Target.of("onnx").ops | {"silu"}):
        left = ops_left(graph, target=target)
        assert p.exp in left and not own & left


def test_a_target_narrows_each_namesake_apart_and_can_be_copied():
    graph = beside(multiplier("exp", 3), p.exp)
    for narrowed, accepted in {"exp": [False, True], "builtin.exp": [True, False]}.items():
        target = Target("both", [*p.NAMES, "user.exp"], when={narrowed: lambda node: False})
        for each in (target, Target("copy", target.ops, when=target.when)):
            assert list(map(each.accepts, graph.nodes)) == accepted


@pytest.mark.parametrize(
    ("setting", "accepted"),
    [
        ("", [False, True]),
        ('ops = ["exp"]', [False, True]),
        ('ops = ["user.exp"]', [True, True]),
        ('without = ["exp"]', [False, False]),
        ("when.exp.ranks = 1", [False, False]),
        ('ops = ["user.exp"]\nwhen."builtin.exp".ranks = 1', [True, False]),
    ],
)
def test_a_target_file_tells_namesakes_apart(setting, accepted, tmp_path):
    graph = beside(multiplier("exp", 3), p.exp)
    (tmp_path / "a.toml").write_text(f'extends = "primitives"\n{setting}')
    assert list(map(Target.of(tmp_path / "a.toml").accepts, graph.nodes)) == accepted


def test_a_target_with_a_users_conv_does_not_get_the_built_in_one():
    graph = decomp.trace(lambda x, w: ops.conv(x, w), x="f32[1, 1, 4]", w="f32[1, 1, 2]")
    assert ops.conv not in ops_left(graph, target=[*(p.NAMES - {"convolve"}), multiplier("conv", 3)])


@pytest.mark.parametrize("name", ["cast", "relu"])
def test_a_namesake_is_verified_and_listed_as_itself(name):
    assert decomp.verify(multiplier(name, 3), backend="numpy").ok
    assert {name, f"user.{name}"} <= {entry.name for entry in catalogue()}


def test_a_reproducer_needs_no_namesake(in_python):
    graph = beside(multiplier("relu", 3), ops.relu)
    in_python("-c", write_reproducer(graph, {"x": np.array(-2, np.float32)}, "", "assert list(results) == [-6, 0]"))


def test_a_new_definition_serves_new_graphs_and_earlier_targets():
    earlier = beside(multiplier("scaled", 2), ops.relu)
    target = Target("npu", p.NAMES | {"scaled"})
    latest = multiplier("scaled", 5)
    assert (run(earlier, 1), run(beside(latest, ops.relu), 1)) == ([2, 1], [5, 1])
    assert latest in ops_left(beside(latest, ops.relu), target=target)


def test_a_body_calls_the_latest_definition_and_an_earlier_graph_notices_a_new_type():
    inner = multiplier("inner", 2)

    @decomp.op
    def outer(x):
        return inner(x)

    graph = beside(outer, ops.relu)
    inner = multiplier("inner", 5)
    assert run(beside(outer, ops.relu), 1) == [5, 1]

    @decomp.op
    def inner(x):  # noqa: F811
        return x.astype("f64")

    with pytest.raises(DecompError, match="trace the graph again"):
        run(graph, 1)


def test_a_gradient_may_be_defined_again_alone_and_goes_with_its_op():
    def step(forward):
        return decomp.grad(decomp.trace(lambda x: forward(x), x="f32[]"))

    def step_with_slope(slope):
        @decomp.gradient_of(scaled)
        def scaled_grad(x, out_grad):
            return out_grad * slope

        return step(scaled)

    scaled = multiplier("scaled", 2)
    right, wrong = step_with_slope(2), step_with_slope(7)
    assert (run(right, 1), run(wrong, 1)) == ([2, 2], [2, 7])
    assert decomp.verify(right, backend="numpy").ok
    derived = step(multiplier("scaled", 3))
    assert run(derived, 1) == [3, 3] and "scaled_grad" in derived.op_counts()


def test_a_namesake_of_a_gradient_op_leaves_the_built_in_gradient_alone():
    multiplier("relu_grad", 3)
    assert run(decomp.grad(decomp.trace(lambda x: ops.relu(x), x="f32[]")), 2) == [2, 1]
