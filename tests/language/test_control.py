"""`scan`, `cond` and `read_size`: their values, their gradients of any order, and what they refuse."""

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from primitives.arrays import narrow, zeros
from primitives.checks import require
from primitives.flow import checked
from primitives.ir.builder import current_builder
from primitives.replay import fix_sizes
from shape_infer import eq, gt


@pytest.fixture
def run(backend):
    return lambda graph, *arrays, **named: decomp.compile(graph, backend)(*arrays, **named)


def randn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def recurrence(h, xs, w, reverse=False):
    def step(h, x):
        h = p.tanh(h @ w + x)
        return h, h * h

    last, squares = scan(step, h, xs, reverse=reverse)
    return ops.sum(p.sin(last)) + ops.sum(squares * xs)


def recurrence_in_torch(h, xs, w, reverse=False):
    total = 0 * (xs.sum() + w.sum())
    for x in xs.flip(0) if reverse else xs:
        h = torch.tanh(h @ w + x)
        total = total + (h * h * x).sum()
    return total + h.sin().sum()


RECURRENCE_TYPES = dict(h="f64[B, 3]", xs="f64[T, B, 3]", w="f64[3, 3]")


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lowered_first", [False, True])
def test_a_scan_has_pytorchs_first_and_second_gradients(reverse, lowered_first, run):
    graph = decomp.trace(lambda h, xs, w: recurrence(h, xs, w, reverse), **RECURRENCE_TYPES)
    first = decomp.grad(decomp.decompose(graph) if lowered_first else graph)
    penalty = decomp.trace(lambda h, xs, w: sum(ops.sum(g * g) for g in first(h, xs, w)[1:]), **RECURRENCE_TYPES)
    second = decomp.grad(penalty)
    for length in (0, 1, 5):
        arrays = randn(2, 3), randn(length, 2, 3), randn(3, 3)
        tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
        loss = recurrence_in_torch(*tensors, reverse)
        grads = torch.autograd.grad(loss, tensors, create_graph=True)
        squares = sum((g * g).sum() for g in grads)
        again = torch.autograd.grad(squares, tensors, materialize_grads=True)
        for ours, theirs in zip([*run(first, *arrays), *run(second, *arrays)], [loss, *grads, squares, *again]):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-10)


def test_a_gradient_runs_one_loop_each_way():
    graph = decomp.decompose(decomp.grad(decomp.trace(recurrence, **RECURRENCE_TYPES)))
    assert graph.op_counts()["scan"] == 2
    assert graph.op_counts().keys() <= {*p.NAMES, "scan"}


def test_carries_rows_and_results_may_be_trees(run):
    def running(x, y):
        def step(carry, row):
            count, (total,) = carry["count"], carry["total"]
            return {"total": (total + row[0] * row[1],), "count": count + 1}, (total, None, [count])

        return scan(step, {"count": 0, "total": (0.0,)}, (x, y))[1]

    totals, counts = run(decomp.trace(running, x="f32[N]", y="f32[M]"), [1, 2, 3], [4, 5, 6])
    assert (totals.tolist(), counts.tolist()) == ([0, 4, 14], [0, 1, 2])


def test_carries_may_trade_places_and_loops_may_nest(run):
    def fibonacci(x):
        def inner(pair, _):
            return (pair[1], pair[0] + pair[1]), None

        return scan(lambda pair, row: (scan(inner, pair, row)[0], pair[0]), (0, 1), x)[1]

    assert run(decomp.trace(fibonacci, x="f32[N, M]"), np.zeros((4, 3), np.float32))[0].tolist() == [0, 2, 8, 34]


def test_what_nothing_reads_leaves_the_loop():
    def sums(x):
        return scan(lambda c, row: ((c[0] + row, p.exp(c[1])), p.sin(row)), (0.0, 1.0), x)[0][0]

    assert decomp.decompose(decomp.trace(sums, x="f32[N]")).op_counts() == {"constant": 1, "add": 1, "scan": 1}


def test_a_carry_that_the_loss_does_not_need_gives_no_nan(run):
    def loss(x):
        return scan(lambda c, row: ((c[0] + row, p.sqrt(c[1] * row)), None), (0.0, 0.0), x)[0][0]

    assert run(decomp.grad(decomp.trace(loss, x="f32[N]")), [1, 2])["x.grad"].tolist() == [1, 1]


def test_each_trip_and_each_call_draws_its_own_numbers_and_the_gradient_has_the_same(run):
    def dropped(x):
        def step(_, row):
            seed, stream = current_builder().random_stream()
            return None, p.where(p.uniform(seed, row.shape, stream) < 0.5, row, 0)

        return scan(step, None, x)[1]

    once = decomp.trace(dropped, x="f32[N, 64]")
    twice = decomp.trace(lambda x: (ops.sum(y := once(x)[0]), y, once(x)[0]), x="f32[N, 64]")
    _, first, second, gradient = run(decomp.grad(twice), np.ones((3, 64), np.float32))
    assert len({row.tobytes() for row in (*first, *second)}) == 6
    assert gradient.tolist() == first.tolist()


def guarded_root(x, table, at):
    def root(x):
        return p.sqrt(x) + p.gather(table, at, 0)

    return ops.sum(cond(ops.amin(x) > 0, root, lambda x: -x, x))


@pytest.mark.parametrize("target", [None, "primitives"])
@pytest.mark.parametrize("lowered_first", [False, True])
def test_the_branch_not_taken_gives_no_nan_and_no_index_error(target, lowered_first, run):
    graph = decomp.trace(guarded_root, x="f32[N]", table="f32[2]", at="i64[1]")
    step = decomp.grad(decomp.decompose(graph, target=target) if lowered_first else graph)
    step = decomp.decompose(step, target=target)
    assert ("cond" in step.op_counts()) == (target is None)
    assert [each.tolist() for each in run(step, [-1, 0], [5, 7], [9])] == [1, [-1, -1], [0, 0]]
    assert [each.tolist() for each in run(step, [4, 16], [5, 7], [1])] == [20, [0.25, 0.125], [0, 2]]
    with pytest.raises(DecompError, match=r"Index 9.* out of range"):
        run(step, [4, 16], [5, 7], [9])


def sum_of_sorted_rows(xs):
    return scan(lambda total, row: (total + p.gather(row, p.argsort(row, 0), 0), None), zeros([2], "f32"), xs)[0]


def sum_of_positive_rows(xs):
    return scan(lambda total, row: (total + checked(row, row > 0, "Not positive."), None), zeros([2], "f32"), xs)[0]


@pytest.mark.parametrize(
    ("if_true", "kept"),
    [(sum_of_sorted_rows, "scan"), (sum_of_positive_rows, "scan"), (lambda xs: ops.cholesky(xs)[0], "cholesky")],
)
def test_a_branch_that_could_fail_within_a_kept_node_is_not_computed_in_vain(if_true, kept):
    graph = decomp.trace(lambda flag, xs: cond(flag, if_true, lambda xs: xs[0], xs), flag="bool[]", xs="f32[2, 2]")
    with pytest.raises(decomp.UnsupportedOpError, match=f"{kept} could fail in the branch not taken"):
        decomp.decompose(graph, target={*p.NAMES, kept})


def test_samples_may_differ_on_a_branch_whose_loop_indexes():
    def function(flag, xs):
        return cond(flag, sum_of_sorted_rows, lambda xs: -sum_of_positive_rows(xs), xs)

    mapped = decomp.vmap(decomp.trace(function, flag="bool[]", xs="f32[T, 2]"), ["flag", "xs"])
    (totals,) = decomp.compile(mapped, "numpy")([True, False], [[[2, -1], [3, 5]], [[2, 1], [3, 5]]])
    assert totals.tolist() == [[2, 7], [-5, -6]]


def test_only_the_branch_taken_has_requirements(run):
    graph = decomp.trace(lambda c, x: cond(c, lambda: ops.sum(narrow(x, 0, 0, 3)), lambda: 0.0), c="bool[]", x="f32[N]")
    assert [run(graph, False, [1])[0], run(graph, True, [1, 2, 3, 4])[0]] == [0, 6]
    with pytest.raises(DecompError, match="N >= 3"):
        run(graph, True, [1])


def test_branches_on_sizes_may_give_different_sizes(run):
    def last_three(x):
        (size,) = x.shape
        return cond(gt(size, 3), lambda: narrow(x, 0, size - 3, 3), lambda: x * 2)

    graph = decomp.trace(last_three, x="f32[N]")
    assert [run(graph, x)[0].tolist() for x in ([1], [1, 2, 3, 4])] == [[2], [2, 3, 4]]
    for size, expected in [(1, [2]), (4, [1, 1, 1])]:
        fixed = fix_sizes(graph, {"N": size})
        assert "cond" not in fixed.op_counts()
        assert run(fixed, [1] * size)[0].tolist() == expected


@pytest.mark.parametrize("type", ["f32[2]", "f32[N]"])
def test_a_comparison_that_is_settled_while_tracing_chooses_its_branch(type, run):
    graph = decomp.trace(lambda x: cond(x.shape[0] + 1 > 0, lambda: -x, lambda: x), x=type)
    assert run(graph, [1, 2])[0].tolist() == [-1, -2]


def test_a_branch_may_know_more_of_its_size_than_is_known_outside(run):
    def loss(x):
        (size,) = x.shape
        return ops.sum(part := cond(gt(size, 3), lambda: narrow(x, 0, 4, size - 4), lambda: x * 2)), part

    step = decomp.grad(decomp.trace(loss, x="f32[N]"))
    assert [each.tolist() for each in run(step, [3])] == [6, [6], [2]]
    assert [each.tolist() for each in run(step, [1, 2, 3, 4, 5])] == [5, [5], [0, 0, 0, 0, 1]]


def test_branches_on_data_may_give_different_sizes(run):
    def either(c, x, y):
        return ops.sum(chosen := cond(c, lambda: x * x, lambda: y)), chosen

    step = decomp.grad(decomp.trace(either, c="bool[]", x="f32[N]", y="f32[M]"))
    assert [each.tolist() for each in run(step, True, [3], [4, 5])] == [9, [9], [6], [0, 0]]
    assert [each.tolist() for each in run(step, False, [3], [4, 5])] == [9, [4, 5], [0], [1, 1]]


def prefix(x, count):
    return narrow(x, 0, 0, read_size(count, at_most=x.shape[0]))


def test_a_size_from_data_shapes_results_and_gradients(run):
    def loss(x, count):
        return ops.sum((part := prefix(x, count)) * part), part

    step = decomp.grad(decomp.trace(loss, x="f32[N]", count="i32[]"))
    assert [each.tolist() for each in run(step, [1, 2, 3], 2)] == [5, [1, 2], [2, 4, 0]]
    assert [each.tolist() for each in run(step, [1, 2, 3], 0)] == [0, [], [0, 0, 0]]


@pytest.mark.parametrize(("count", "cause"), [(-1, "negative"), (4, "too large"), (2**62, "too large")])
def test_a_bad_size_names_the_op_and_the_line(count, cause, run):
    with pytest.raises(DecompError, match=rf"(?s)read_size \(test_control.py:\d+\).*{cause}"):
        run(decomp.trace(prefix, x="f32[N]", count="i64[]"), [1, 2, 3], count)


def test_each_trip_reads_a_size_of_its_own(run):
    def loss(x, counts):
        return scan(lambda total, count: (total + ops.sum(prefix(x, count)), None), 0.0, counts)[0]

    step = decomp.grad(decomp.trace(loss, x="f32[N]", counts="i64[T]"))
    assert [each.tolist() for each in run(step, [1, 2, 4], [3, 0, 1])] == [8, [2, 1, 1]]


def test_each_call_of_an_op_or_a_graph_reads_a_size_of_its_own(run, forget_new_ops):
    as_op, as_graph = decomp.op(prefix), decomp.trace(prefix, x="f32[N]", count="i64[]")
    graph = decomp.trace(
        lambda x: [as_op(as_graph(as_graph(x, 3)[0], 2)[0], p.constant(1)), as_op(x, p.constant(2))], x="f32[M]"
    )
    assert [each.tolist() for each in run(graph, [1, 2, 3, 4])] == [[1], [1, 2]]


def test_what_is_required_of_a_read_size_says_nothing_of_the_inputs_before_it(run):
    def tied(x, y, count):
        size = read_size(count)
        require(eq(2 * size, x.shape[0]))
        require(eq(size, y.shape[0]))
        require(eq(size, 2))
        assert current_builder().facts.simplify(x.shape[0]) is x.shape[0]
        return zeros([size], "f32") + y

    graph = decomp.trace(tied, x="f32[N]", y="f32[M]", count="i64[]")
    assert run(graph, [0] * 4, [1, 2], 2)[0].tolist() == [1, 2]
    with pytest.raises(DecompError, match="N = 6"):
        run(graph, [0] * 6, [1, 2], 2)


def test_a_check_on_data_gives_its_reason(run, forget_new_ops):
    @decomp.op
    def root(x):
        return p.sqrt(checked(x, x >= 0, "x is negative."))

    step = decomp.grad(decomp.trace(lambda x: ops.sum(root(x)), x="f32[N]"))
    assert [each.tolist() for each in run(step, [4])] == [2, [0.25]]
    with pytest.raises(DecompError, match=r"root.*\n  x is negative"):
        run(step, [4, -1])


@pytest.mark.parametrize("zero", [0, False])
def test_a_check_on_a_constant_zero_is_kept(zero, run):
    graph = decomp.trace(lambda x: checked(p.constant(zero), x >= 0, "x is negative."), x="f32[N]")
    assert run(graph, [4])[0] == 0
    with pytest.raises(DecompError, match="x is negative"):
        run(graph, [4, -1])


@pytest.mark.parametrize("length", [0, 3])
def test_a_static_loop_unrolls_for_a_target_that_lacks_scan(length, run):
    step = decomp.grad(decomp.trace(lambda h, xs, w: recurrence(h, xs, w, True), **RECURRENCE_TYPES))
    with pytest.raises(decomp.UnsupportedOpError, match="its length, T, is dynamic"):
        decomp.decompose(step, target=p.NAMES)
    low = decomp.decompose(fix_sizes(step, {"T": length}), target=p.NAMES - {"sub"})
    assert low.op_counts().keys() <= p.NAMES - {"sub"}
    arrays = randn(2, 3), randn(length, 2, 3), randn(3, 3)
    tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    expected = torch.autograd.grad(recurrence_in_torch(*tensors, True), tensors)
    for ours, theirs in zip(run(low, *arrays)[1:], expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_pattern_fires_inside_a_body(run):
    @decomp.rule(lambda x: p.exp(p.log(x)))
    def cancel(x):
        return x

    graph = decomp.trace(lambda x: scan(lambda c, row: (c + p.exp(p.log(row)), c), 0.0, x), x="f32[N]")
    low = decomp.decompose(graph, rules=[cancel])
    assert "log" not in low.op_counts()
    assert run(low, [-1, -2])[0] == -3


def leak(x):
    rows = []
    scan(lambda c, row: (c, rows.append(row)), 0.0, x)
    return rows[0] + 1


def nest(x, depth):
    return scan(lambda c, _: (c + nest(x, depth - 1), None), 0.0, x)[0] if depth else ops.sum(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: scan(lambda c, row: c + row, 0.0, x), "a pair"),
        (lambda x: scan(lambda c, row: ((c, c), None), 0.0, x), "a carry like"),
        (lambda x: scan(lambda c, row: (x, None), 0.0, x), r"carry 0 should be f32\[\]"),
        (lambda x: scan(lambda c, row: (c.astype("f64"), None), 0.0, x), r"carry 0 should be f32\[\]"),
        (lambda x: scan(lambda c, row: (c, None), 0.0, ops.sum(x)), "an axis to run along"),
        (lambda x: scan(lambda c, row: (c, prefix(x, row.astype("i64"))), 0.0, x), "a size that it read itself"),
        (lambda x: cond(ops.sum(x) > 0, lambda: x, lambda: prefix(x, x[0].astype("i64"))), "that it read itself"),
        (lambda x: cond(x.shape[0] == 3, lambda: x, lambda: -x), r"write eq\(a, b\)"),
        (lambda x: cond(x > 0, lambda: x, lambda: -x), "use where"),
        (lambda x: cond(ops.sum(x) > 0, lambda: x, lambda: (x, x)), "like results"),
        (lambda x: cond(ops.sum(x) > 0, lambda: x, lambda: x > 0), "like dtypes and ranks"),
        (lambda x: read_size(ops.sum(x)), "an integer scalar"),
        (leak, "another trace"),
        (lambda x: nest(x, 17), "nested more than 16 deep"),
    ],
)
def test_misuse_names_its_cause(function, cause):
    with pytest.raises(DecompError, match=cause):
        decomp.trace(function, x="f32[N]")
