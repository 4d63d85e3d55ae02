"""What `compute_dtype` rounds, and what keeps its precision."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops
from primitives.ir.builder import Builder
from tests.decomposition.limits.chips import npu, runner

F16 = decomp.Target("half", p.NAMES, compute_dtype="f16")


def lowered(function, target=F16, **types):
    return decomp.decompose(decomp.trace(function, **types), target=target)


def test_the_steps_between_two_contractions_are_f16_and_the_interface_is_not():
    low = lowered(lambda x, w, b: ops.relu(x @ w + b) @ w, x="f32[N, 4]", w="f32[4, 4]", b="f32[4]")
    assert all(node.output.dtype != "f32" for node in low.nodes[:-1])
    assert all(x.dtype == "f32" for x in (*low.inputs.values(), *low.outputs.values()))


def test_a_sum_passes_the_largest_f16_and_so_does_a_square_in_it():
    low = lowered(lambda x, w: p.reduce_sum((x @ w) ** 2), x="f32[N, 1]", w="f32[1, 1]")
    assert runner(low)(np.full((5000, 1), 300), [[1]])[0] == 5000 * 300**2


def test_a_count_beyond_f16_divides_and_multiplies():
    low = lowered(lambda x, w: (x @ w * x.shape[0] / x.shape[0]) @ w, x="f32[N, 1]", w="f32[1, 1]")
    assert (runner(low)(np.full((70000, 1), 3), [[1]])[0] == 3).all()


def test_a_huge_mask_and_a_tiny_epsilon_give_no_nan():
    def function(x, w, masked):
        attended = ops.softmax(x @ w + p.where(masked, -1e30, p.constant(0, "f32"))) @ w
        return attended, ops.layer_norm(x @ w, eps=1e-12)[0] @ w

    low = lowered(function, x="f32[1, 2]", w="f32[2, 2]", masked="bool[1, 2]")
    attended, normalized = runner(low)([[1, 1]], np.eye(2), [[True, True]])
    assert (attended.tolist(), normalized.tolist()) == ([[0.5, 0.5]], [[0, 0]])


def test_an_update_too_small_for_f16_still_moves_the_weight():
    step = decomp.grad(decomp.trace(lambda x, w: p.reduce_sum(x @ w), x="f32[1, 1]", w="f32[1, 1]"), wrt=["w"])
    low = decomp.decompose(decomp.with_optimizer(step, decomp.optim.Adam(lr=1e-6)), target=F16)
    results = runner(low)([[2.0**-14]], [[1]])
    assert results["w.new"].item() == pytest.approx(1 - 1e-6, abs=1e-7)
    assert results["w.exp_avg_sq.new"].item() == pytest.approx(1e-3 * 2.0**-28, rel=1e-4)


def test_an_op_that_the_target_has_only_in_f16_stays_whole(tmp_path):
    path = tmp_path / "half.toml"
    path.write_text('extends = "primitives"\nops = ["conv"]\ncompute_dtype = "f16"\n[when.conv]\ndtypes = ["f16"]\n')
    low = lowered(ops.conv, path, x="f32[N, 1, 4]", weight="f32[1, 1, 2]")
    assert low.op_counts() == {"cast": 3, "conv": 1}
    assert runner(low)([[[1, 2, 3, 4]]], [[[1, 10]]])[0].tolist() == [[[21, 32, 43]]]


def test_a_lookup_without_gather_rounds_nothing():
    low = lowered(ops.embedding, npu(compute_dtype="f16"), weight="f32[3, 2]", indices="i64[N]")
    assert all(x.ndim < 3 for node in low.nodes for x in node.results)  # no tokens x vocabulary x width
    table = np.array([[1.0001, 2], [1e5, 3], [1e-9, 4]], "f4")
    assert runner(low)(table, [0, 2])[0].tolist() == table[[0, 2]].tolist()


def test_a_sum_of_rows_without_scatter_add_passes_the_largest_f16():
    def added(x, index, rows):
        return p.scatter_add(x, p.broadcast(index[:, None], rows.shape), rows, 0)

    low = lowered(added, npu(compute_dtype="f16"), x="f32[2, 2]", index="i64[N]", rows="f32[N, 2]")
    totals = runner(low)(np.zeros((2, 2)), np.zeros(5001), np.full((5001, 2), [20, 1]))[0]
    assert totals.tolist() == [[100020, 5001], [0, 0]]


def huge_mask(masked):
    return p.where(masked, -1e30, p.constant(0, "f32"))


def masked_in_a_loop(x, w, masked):
    mask = huge_mask(masked)
    return decomp.scan(lambda carry, _: (ops.softmax(carry @ w + mask) @ w, carry), x, x)[0]


def masked_by_a_branch(x, w, masked):
    mask = decomp.cond(masked[0, 0], lambda: huge_mask(masked), lambda: x)
    return ops.softmax(x @ w + mask) @ w


@pytest.mark.parametrize("function", [masked_in_a_loop, masked_by_a_branch])
def test_a_huge_mask_gives_no_nan_across_a_nested_graph(function):
    target = npu(p.NAMES | {"scan", "cond"}, compute_dtype="f16")
    low = lowered(function, target, x="f32[1, 2]", w="f32[2, 2]", masked="bool[1, 2]")
    assert runner(low)([[1, 1]], np.eye(2), [[True, True]])[0].tolist() == [[0.5, 0.5]]


def test_a_huge_mask_gives_no_nan_where_it_is_stored():
    with Builder() as builder:
        x, w = builder.input("x", "f32[1, 2]"), builder.input("w", "f32[2, 2]")
        mask = builder.input("mask", "f32[1, 2]", np.full((1, 2), -1e30, "f4"))
        graph = builder.finish({"out": ops.softmax(x @ w + mask) @ w})
    assert runner(decomp.decompose(graph, target=F16))([[1, 1]], np.eye(2))[0].tolist() == [[0.5, 0.5]]


def test_weights_and_momentum_keep_their_precision_from_one_unrolled_step_to_the_next():
    def three_steps(x, w, momentum):
        for _ in range(3):
            momentum = momentum + x @ w
            w = w - 2.0**-14 * momentum
        return w, momentum

    low = lowered(three_steps, x="f32[1, 1]", w="f32[1, 1]", momentum="f32[1, 1]")
    w, momentum = runner(low)([[2.0**-12]], [[1]], [[1]])
    assert momentum.item() == pytest.approx(1 + 3 * 2.0**-12, abs=1e-6)
    assert w.item() == pytest.approx(1 - 3 * 2.0**-14, abs=1e-6)
