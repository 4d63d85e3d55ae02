"""Verifying loops, branches, sizes from data and checks: each fault is found and located, and right code passes."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import cond, ops, read_size, scan
from decomp.spec import checked as with_spec
from decomp.testing import assert_verified, verify_backend
from primitives import control
from primitives.arrays import narrow
from primitives.flow import checked
from primitives.ir.attributes import Attributes
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Node
from shape_infer import eq


def verify(subject, against=None, **options):
    return decomp.verify(subject, against, backend="numpy", **options)


def notes_of(report):
    return " ".join(note for check in report.checks for note in check.notes)


def recurrent_loss(h, xs):
    last, rows = scan(lambda h, x: (ops.relu(h * 0.5 + x), h * x), h, xs)
    return ops.sum(p.sin(last)) + ops.sum(rows)


RECURRENT = dict(h="f32[C]", xs="f32[T, C]")


@decomp.rule(ops.relu_grad)
def passes_at_zero(out, out_grad):
    return p.where(out >= 0, out_grad, 0)


def test_a_wrong_rule_in_a_body_is_located_there():
    step = decomp.grad(decomp.trace(recurrent_loss, **RECURRENT))
    assert_verified(step, backend="numpy")
    culprit = verify(decomp.decompose(step, rules=[passes_at_zero])).failures[0].culprit
    assert (culprit.op, culprit.rule, step.nodes[culprit.position].op.name) == ("relu_grad", "passes_at_zero", "scan")
    name, position = culprit.inside.split()
    assert step.nodes[culprit.position].attrs[name].nodes[int(position)].op is ops.relu_grad


def test_a_wrong_rule_is_found_in_a_branch_that_no_input_takes():
    def loss(x):
        return cond(ops.sum(x * x) < -1, lambda: ops.sum(ops.relu(x) * x), lambda: ops.sum(x))

    report = verify(decomp.decompose(decomp.grad(decomp.trace(loss, x="f32[N]")), rules=[passes_at_zero]))
    assert report.failures[0].culprit.inside.startswith("if_true")
    assert "No input was found that takes if_true of cond" in notes_of(report)


def test_a_wrong_gradient_op_in_a_branch_in_a_body_is_located():
    @decomp.op
    def cube(x):
        return x * x * x

    @decomp.gradient_of(cube)
    def cube_grad(x, out_grad):
        return 2 * x * x * out_grad

    def loss(xs):
        return scan(lambda total, x: (total + cond(x > 500, cube, lambda x: x, x), None), 0.0, xs)[0]

    report = verify(decomp.grad(decomp.trace(loss, xs="f32[T]")))
    assert {check.name for check in report.checks if check.failure} >= {"finite differences of out0"}
    assert report.failures[0].culprit.op == "cube_grad"
    assert [step.split()[0] for step in report.failures[0].culprit.inside.split(", ")] == ["body", "if_true"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, n: ops.amin(x) > 40, lambda x, n: x.min(initial=np.inf) > 40),
        (lambda x, n: ops.amax(abs(x)) < 0.01, lambda x, n: abs(x).max(initial=-np.inf) < 0.01),
        (lambda x, n: n == 1234, lambda x, n: n == 1234),
        (lambda x, n: (n > 99) & (ops.amax(x) < -3), lambda x, n: n > 99 and x.max(initial=-np.inf) < -3),
        (lambda x, n: eq(x.shape[0], 45), lambda x, n: len(x) == 45),
        (lambda x, n: p.dim(x.shape[0]) == 45, lambda x, n: len(x) == 45),
    ],
)
def test_a_kernel_that_is_wrong_in_a_rare_branch_fails(ours, theirs):
    graph = decomp.trace(lambda x, n: cond(ours(x, n), lambda: x * 3, lambda: x + 1), x="f32[N + 1]", n="i64[]")
    right = verify(graph, lambda x, n: x * 3 if theirs(x, n) else x + 1)
    assert right.ok and "No input" not in notes_of(right)
    wrong = verify(graph, lambda x, n: x * 3.01 if theirs(x, n) else x + 1)
    assert theirs(**wrong.failures[0].inputs)


def test_a_branch_that_rounding_decides_is_no_fault():
    def ours(x):
        return cond(ops.sum(x * 0.1) > ops.sum(x) * 0.1, lambda: x, lambda: x + 1)

    def theirs(x):
        return x if (x[::-1] / 10).sum() > x.sum() / 10 else x + 1

    report = verify(decomp.trace(ours, x="f32[N]"), theirs)
    assert not report.failures and "rounding may decide a branch" in notes_of(report)


def iterated(step, x, count):
    for _ in range(count):
        x = step(x)
    return x


def test_an_error_that_doubles_at_each_trip_is_no_fault():
    def ours(x):
        return scan(lambda y, _: (y + y - x, None), x * 1.1 / 1.1, p.iota(24))[0]

    assert verify(decomp.trace(ours, x="f32[5]"), lambda x: x).ok


def test_a_long_loop_that_forgets_its_errors_still_has_a_tight_tolerance():
    def step(y):
        return 0.9 * y + 3 * y - 3 * y + 0.1

    graph = decomp.trace(lambda x: scan(lambda y, _: (step(y), None), x, p.iota(30))[0], x="f32[5]")
    assert verify(graph, lambda x: iterated(lambda y: 0.9 * y + 0.1, x, 30)).ok
    assert verify(graph, lambda x: iterated(lambda y: 0.9 * y + 0.101, x, 30)).failures


def test_indices_that_only_a_body_reads_are_in_range():
    def total(table, picks):
        return scan(lambda total, at: (total + p.gather(table, at * 2, 0), None), p.constant([0], "f32"), picks)[0]

    graph = decomp.trace(total, table="f32[N]", picks="i64[T, 1]")
    right = verify(graph, lambda table, picks: table[picks * 2].sum(0))
    assert right.ok and right.checks[0].cases > 25
    assert verify(graph, lambda table, picks: table[np.minimum(picks, 1) * 2].sum(0)).failures


def prefix(x, count):
    return narrow(x, 0, 0, read_size(count, at_most=x.shape[0]))


def test_a_size_from_data_takes_its_least_and_its_greatest_value():
    graph = decomp.trace(prefix, x="f32[N]", count="i64[]")
    counts = set()
    assert verify(graph, lambda x, count: (counts.add((int(count), len(x))), x[:count])[1]).ok
    assert all(0 <= count <= most for count, most in counts)
    assert any(count == 0 < most for count, most in counts) and any(count == most > 0 for count, most in counts)
    (failure,) = verify(graph, lambda x, count: x[: min(count, len(x) - 1)]).failures
    assert (failure.inputs["x"].tolist(), failure.inputs["count"]) == ([1], 1)


def test_an_op_whose_result_has_a_size_from_data_is_checked_with_its_gradient():
    def positives(x):
        return ops.masked_select(x * x, x > 0)

    right = with_spec(dict(x="f32[N, C]"), reference=lambda torch, x: (x * x)[x > 0])(decomp.op(positives))
    assert [check.status for check in verify(right).checks] == ["passed", "passed"]
    wrong = with_spec(dict(x="f32[N, C]"), reference=lambda torch, x: (x * x.detach())[x > 0])(decomp.op(positives))
    assert "x.grad" in verify(wrong).failures[0].message


def test_data_is_chosen_to_pass_a_check_and_a_rule_that_drops_the_check_fails():
    @decomp.op
    def doubled(x):
        return 2 * checked(x, (x > 20) & (x < 30), "x is not in its twenties.")

    graph = decomp.trace(doubled, x="f32[N]")
    right = verify(graph, lambda x: x + x)
    assert right.ok and right.checks[0].cases > 20

    @decomp.rule(doubled)
    def unchecked(x):
        return x + x

    assert "x is not in its twenties" in verify(decomp.decompose(graph, rules=[unchecked])).failures[0].message

    @decomp.rule(p.gather)
    def the_only_element(x, index):
        return p.broadcast(x, index.shape)

    without_gather = decomp.Target("plain", p.NAMES - {"gather"}, rules=[the_only_element])
    assert verify(decomp.decompose(graph, target=without_gather), lambda x: x + x).ok


def test_an_op_fails_if_it_refuses_what_its_spec_calls_valid():
    def define(least):
        @with_spec(dict(x="f32[N]"), reference=lambda torch, x: x.sqrt(), domain=dict(x=(0, 4)))
        @decomp.op
        def root(x):
            return p.sqrt(checked(x, x >= least, "x is too small."))

        return root

    assert verify(define(0)).ok
    assert "x is too small" in verify(define(1)).failures[0].message


def test_a_spec_may_ask_for_symmetric_matrices():
    def define(factor):
        def draw(rng, x):
            return (half := rng.standard_normal(x.shape)) + half.T

        @with_spec(dict(x="f32[N, N]"), draw=dict(x=draw), symmetric=["x"])
        @decomp.op
        def squares(x):
            return ops.sum(2 * ops.tril(x * x, offset=-1))

        @decomp.gradient_of(squares)
        def squares_grad(x, out_grad):
            return factor * out_grad * (ops.tril(x, offset=-1) + ops.triu(x, offset=1))

        return squares

    assert verify(define(2)).ok
    assert verify(define(4)).failures


def test_two_graphs_part_at_a_node_of_a_body():
    def graph(activation):
        return decomp.trace(lambda h, xs: scan(lambda h, x: (activation(h * x + x) * 2, h), h, xs), **RECURRENT)

    culprit = verify(graph(ops.sigmoid), graph(p.tanh)).failures[0].culprit
    assert (culprit.op, culprit.position, culprit.inside) == ("sigmoid", 0, "body 2")


def test_an_unrolled_loop_is_compared_with_the_loop():
    graph = decomp.trace(recurrent_loss, h="f32[C]", xs="f32[3, C]")
    report = verify(decomp.decompose(graph, target="primitives"))
    assert report.ok and "the built-in rules" in [check.name for check in report.checks if check.cases]


@pytest.mark.parametrize("form", control.CONTROL.values(), ids=str)
def test_each_form_is_verified_as_an_op_is(form):
    assert_verified(form, backend="numpy")


@pytest.mark.sweep
def test_the_kit_checks_the_forms_that_a_compiler_accepts():
    def never_in_reverse(node, values):
        attrs = Attributes(node.attrs, reverse=False) if node.op is control.scan else node.attrs
        return copy_node(Node(node.op, node.inputs, attrs, node.origin, node.outputs), values)

    def compiler(graph):
        return decomp.compile(rebuild(graph, never_in_reverse), "numpy")

    report = verify_backend(compiler, target={*p.NAMES, "scan", "cond"}, dtypes=["f32"])
    status = {check.name: check.status for check in report.checks}
    assert (status["scan"], status["cond"], "read_size" in status) == ("failed", "passed", False)
