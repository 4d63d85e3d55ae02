"""Loops, branches and sizes from data in native code: their values, their memory, and their failures."""

import platform
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from decomp.codegen.c.graph_code import GraphCode
from decomp.runtime.native.arena import arena_bytes
from decomp.runtime.working_memory import working_memory
from primitives.arrays import narrow, zeros
from primitives.checks import require
from primitives.flow import checked, loop
from shape_infer import eq, gt
from tests.random_graphs import assert_same, random_arrays, random_graph
from tests.runtime.native import control_graphs
from tests.runtime.native.arenas import planned_bytes
from tests.runtime.native.control_graphs import check_against_numpy, in_a_loop_in_a_branch, randn
from tests.runtime.native.support import contracting_graph, fused_graph, run, run_python, trial_sizes
from tests.runtime.native.test_signals import alarm as alarm
from tests.sweeps import seeds, sweep


def native(function, threads=2, **types):
    return decomp.compile(decomp.trace(function, **types), "native", threads)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make_graph", control_graphs.ALL)
def test_each_form_matches_the_reference(make_graph):
    check_against_numpy(make_graph)


@pytest.mark.parametrize("seed", seeds(0, 12))
@pytest.mark.parametrize("make_graph", [random_graph, fused_graph, contracting_graph])
def test_a_random_graph_gives_the_same_in_a_loop_in_a_branch(make_graph, seed):
    graph = make_graph(seed)
    nested, reference = decomp.compile(in_a_loop_in_a_branch(graph), "native"), decomp.compile(graph, "numpy")
    for trial, sizes in enumerate(trial_sizes(graph, seed)):
        arrays = random_arrays(graph, sizes, trial)
        assert_same(graph, nested(**arrays), reference(**arrays))


@pytest.mark.parametrize("dtype", ["f32", sweep("f64")])
def test_weights_that_are_packed_once_are_right_in_every_trip_and_call_at_any_thread_count(dtype):
    def products(xs, w):
        return scan(lambda _, x: (None, (x @ w, w.mT @ x.mT)), None, xs)[1]

    types = dict(xs=f"{dtype}[T, G, B, K]", w=f"{dtype}[G, K, C]")
    alone, shared = native(products, 1, **types), native(products, 3, **types)
    for groups, rows, terms, columns in [(2, 7, 50, 65), (1, 40, 400, 800), (1, 1200, 9, 40), (1, 5, 4200, 64)]:
        for scale in (1, -2):
            xs, w = randn(3, groups, rows, terms), scale * randn(groups, terms, columns)
            arrays = [each.astype(p.DType.of(dtype).numpy) for each in (xs, w)]
            expected, results = xs.astype(np.float64) @ w, alone(*arrays)
            np.testing.assert_allclose(results[0], expected, atol=2e-3)
            np.testing.assert_allclose(results[1], expected.swapaxes(2, 3), atol=2e-3)
            assert all(map(np.array_equal, results, shared(*arrays)))


def test_constants_and_broadcasts_get_no_memory_for_a_loop_or_a_branch():
    def total(x, bias):
        wide = p.broadcast(bias, (x.shape[0], x.shape[0]))
        ones = zeros(wide.shape, "f32") + 1

        def step(total, row):
            return total + cond(total < 5, lambda: ops.sum(wide * ones), lambda: ops.sum(row)), None

        return scan(step, 0.0, wide)[0]

    graph = decomp.trace(total, x="f32[N]", bias="f32[N]")
    assert working_memory(graph, {"N": 10**5}) < 10**4
    assert decomp.compile(graph, "native")([0, 0], [1, 2])[0] == 6 + 3


def test_a_trip_of_a_recurrence_in_bf16_does_not_widen_its_weight():
    graph = decomp.trace(
        lambda h, xs, w: scan(lambda h, x: (h @ w + x, None), h, xs)[0],
        h="bf16[B, 64]",
        xs="bf16[T, B, 64]",
        w="bf16[64, 64]",
    )
    ((body, _),) = GraphCode(decomp.decompose(graph)).program.nested
    assert (64, 64) not in [buffer.shape for step in body.steps for buffer in step.written]


def test_a_matrix_that_an_index_picks_is_multiplied_where_it_lies():
    def products(x, left, right, picks):
        def step(_, pick):
            a, b = ops.index_select(left, pick[0], axis=1), ops.index_select(right, pick[1], axis=0)
            return None, (a @ b.T, x @ b.T)

        return scan(step, None, picks)[1]

    graph = decomp.trace(products, x="f32[M, K]", left="f32[M, 2, K]", right="f32[E, C, K]", picks="i64[T, 2]")
    assert (
        working_memory(graph, dict(M=1, K=10**4, E=3, C=10**4, T=2))
        < working_memory(graph, dict.fromkeys("MKECT", 1)) + 10**4
    )
    run, picks = decomp.compile(graph, "native"), np.int64([[1, 2], [0, 0], [1, 1]])
    for rows, terms, columns in [(9, 30, 70), (1, 1, 1), (2, 0, 3), (0, 2, 3)]:
        x, left, right = randn(rows, terms), randn(rows, 2, terms), randn(3, columns, terms)
        both, one = run(x, left, right, picks)
        np.testing.assert_allclose(both, [left[:, i] @ right[j].T for i, j in picks], atol=1e-4)
        np.testing.assert_allclose(one, [x @ right[j].T for _, j in picks], atol=1e-4)
    for pick, index in [([0, 3], 3), ([-1, 0], -1), ([0, 2**62], 2**62)]:
        with pytest.raises(DecompError, match=f"Index {index} .*out of range"):
            run(randn(9, 30), randn(9, 2, 30), randn(3, 70, 30), [[0, 0], pick])


def test_a_branch_that_is_not_taken_may_be_too_large_for_memory_or_for_64_bits():
    def either(x, power):
        def large():
            return ops.sum(p.cumsum(p.iota(x.shape[0] ** 3), 0))

        return cond(power, large, lambda: p.constant(-1))

    run = native(either, x="f32[N, 0]", power="bool[]")
    for size in (600, 10**5, 10**7):
        assert peak_bytes(run, np.zeros((size, 0), np.float32), False) < 10**6
    assert run(np.zeros((2, 0), np.float32), True)[0] == 84
    for size in (10**5, 10**7):
        with pytest.raises(DecompError, match=r"cond.*\n  There is not enough memory"):
            run(np.zeros((size, 0), np.float32), True)


def test_an_error_in_a_nested_graph_is_the_reference_executors():
    graph, _ = control_graphs.nests()
    for arrays in [(np.ones((2, 2), np.float32), [0]), (np.ones((2, 4), np.float32), [3])]:
        messages = set()
        for backend in ("native", "numpy"):
            with pytest.raises(decomp.ShapeError) as error:
                decomp.compile(graph, backend)(*arrays)
            messages.add(str(error.value))
        assert len(messages) == 1


def ramp(count):
    totals = p.cumsum(p.iota(read_size(count, at_most=2**62)), 0)
    return totals[::1000] + 1, count + 1, totals[::2000].astype("bf16")


def test_memory_follows_the_size_that_is_read_and_outputs_are_the_callers():
    run = native(ramp, count="i64[]")
    assert peak_bytes(run, 10) < 10**7
    counts = [3_000_000, 0, 1001, 5_000_000]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, counts))
    for count, (totals, following, rough) in zip(counts, results):
        expected = np.arange(count).cumsum()
        assert (totals.tolist(), following) == ((expected[::1000] + 1).tolist(), count + 1)
        np.testing.assert_allclose(rough.astype(float), expected[::2000], rtol=2**-7)


def ramp_in_a_loop(count):
    return scan(lambda _, count: (None, ops.sum(ramp(count)[0])), None, count.reshape(1))[1]


def sum_in_no_memory(count):
    return ops.sum(p.iota(read_size(count)))


@pytest.mark.parametrize("function", [ramp, ramp_in_a_loop, sum_in_no_memory])
def test_a_size_that_no_memory_can_hold_names_the_op_and_the_line(function):
    run = native(function, count="i64[]")
    for count in (10**13, 2**62):
        with pytest.raises(DecompError, match=rf"read_size \(test_control.py:\d+\)\n.*enough memory.* {count}"):
            run(count)
    assert run(1)[0].sum() == (function is not sum_in_no_memory)


def test_an_empty_output_that_numpy_cannot_hold_names_the_line():
    with pytest.raises(DecompError, match=r"read_size \(test_control.py:\d+\)\n.*enough memory"):
        native(lambda count: zeros([read_size(count), 0], "f32"), count="i64[]")(2**62)


def test_a_branch_may_have_sizes_that_later_requirements_make_negative():
    def either(choice, x):
        total = cond(choice, lambda: p.reduce_sum(p.cumsum(narrow(x, 0, 3, x.shape[0] - 3), 0)), lambda: 5.0)
        require(eq(x.shape[0], 1))
        return total

    run = native(either, choice="bool[]", x="f32[N]")
    assert run(False, [1])[0] == 5
    with pytest.raises(decomp.ShapeError, match="N = 1"):
        run(True, [1])


def test_a_size_that_nothing_uses_is_still_checked():
    run = native(lambda x, count: (read_size(count, at_most=3), x * 2)[1], x="f32[N]", count="i64[]")
    assert run([1], 3)[0] == 2
    for count, cause in [(4, "too large"), (-1, "negative")]:
        with pytest.raises(DecompError, match=cause):
            run([1], count)


def test_work_on_a_size_does_not_join_a_kernel_from_before_it_is_read():
    def shifted(x, count):
        y = p.exp(x)
        return y, y + p.dim(read_size(count)).astype("f32")

    run = native(shifted, x="f32[N]", count="i64[]")
    assert [run([0], count)[1].item() for count in (5, 7)] == [6, 8]


@pytest.mark.parametrize("has_steps", [True, False])
def test_a_handler_that_raises_stops_a_long_loop(has_steps, alarm):
    def count(x):
        return loop(lambda total: [total + 1], x.shape[0], [p.constant(0)])[0]

    def only_checks(x):
        return loop(lambda: [zeros([0], "f32")], x.shape[0], [])[0]

    run = native(count if has_steps else only_checks, x="f32[N, 0]")

    def stop(*_):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        raise KeyboardInterrupt

    alarm(stop)
    with pytest.raises(KeyboardInterrupt):
        run(np.zeros((10**13, 0), np.float32))
    assert run(np.zeros((3, 0), np.float32))[0].tolist() == (3 if has_steps else [[]] * 3)


def test_a_step_that_fails_in_any_form_leaves_a_trainers_state_whole():
    def step(w, total, xs, count, at):
        def trip(w, x):
            return cond(x > 0, lambda: w * checked(x, x < 10, "x is large.") + p.gather(w, at, 0), lambda: w), None

        early = total + 1
        new = scan(trip, w, xs)[0]
        ramp = p.cumsum(p.iota(read_size(count, at_most=10**14)), 0)
        return {"total.new": early, "w.new": new, "last": ramp[::1_000_000]}

    graph = decomp.trace(step, w="f32[2]", total="i64[]", xs="f32[T]", count="i64[]", at="i64[1]")
    trainer = decomp.Trainer(graph, "native")
    trainer(w=[1, 2], total=0, xs=[], count=0, at=[0])
    failures = [
        ([2, 11], 1, 0, "x is large"),
        ([2], 1, 2, "Index 2"),
        ([2], -1, 0, "negative"),
        ([2], 10**13, 0, "memory"),
    ]
    for xs, count, at, cause in failures:
        with pytest.raises(DecompError, match=cause):
            trainer(xs=xs, count=count, at=[at])
    # This one outgrows the arena, and starts again.
    assert trainer(xs=[2, -1], count=2_000_000, at=[0])["last"].tolist() == [0, 500_000_500_000]
    assert (trainer.state["w"].tolist(), trainer.state["total"]) == ([3, 5], 2)


def test_a_recurrence_trains_in_place_as_on_the_reference():
    graph, cases = control_graphs.recurrence()
    stored = {"w": randn(17, 17)}
    step = p.Graph(
        graph.inputs,
        graph.nodes,
        {k: v for k, v in graph.outputs.items() if k not in ("h.grad", "xs.grad")},
        graph.requirements,
        stored,
    )
    trainers = [
        decomp.Trainer(decomp.with_optimizer(step, decomp.optim.SGD(0.1, momentum=0.9)), backend)
        for backend in ("native", "numpy")
    ]
    for trainer in trainers * 3:
        trainer(*cases[4][:2])
    assert not np.allclose(trainers[0].state["w"], stored["w"])
    np.testing.assert_allclose(trainers[0].state["w"], trainers[1].state["w"], atol=1e-4)


@pytest.mark.parametrize("make_graph", control_graphs.WITH_KNOWN_SIZES)
def test_python_plans_nested_graphs_as_c_does(make_graph):
    graph, _ = make_graph()
    libraries = decomp.compile(graph, "native")._native._libraries
    for size in (0, 2, 5, 300):
        sizes = {name: size + at for at, name in enumerate(graph.size_names)}
        assert arena_bytes(libraries.code, sizes, 3) == planned_bytes(libraries, sizes, 3)


def test_fit_memory_takes_a_loop_as_one_op():
    def loss(x, w):
        for _ in range(6):
            x = p.tanh(scan(lambda h, row: (new := p.tanh(h * w + row), new), w, x)[1])
        return ops.sum(cond(gt(x.shape[0], 1), lambda: x * x, lambda: x))

    graph, sizes = decomp.grad(decomp.trace(loss, x="f32[T, 8]", w="f32[8]")), {"T": 10**5}
    limit = 0.8 * working_memory(graph, sizes)
    fitted = decomp.fit_memory(graph, limit, sizes=sizes)
    assert working_memory(fitted, sizes) <= limit
    for ours, expected in zip(*(decomp.compile(each, "numpy")(randn(4, 8), randn(8)) for each in (fitted, graph))):
        np.testing.assert_array_equal(ours, expected)


def test_fit_memory_refuses_sizes_from_data():
    with pytest.raises(decomp.UnsupportedOpError, match=r"read_size \(test_control.py:\d+\)\n.*size from data"):
        decomp.fit_memory(decomp.trace(ramp, count="i64[]"), 10**6, sizes={})


@pytest.mark.sweep
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_runs_and_exports_are_clean_under_address_and_undefined_behaviour_sanitizers(compiler, tmp_path):
    code = f"""if True:
        import os, pathlib
        del os.environ["LD_PRELOAD"]  # which would slow the compiler down
        from tests.runtime.native import control_graphs, test_control
        for make_graph in control_graphs.ALL:
            control_graphs.check_against_numpy(make_graph)
        test_control.test_weights_that_are_packed_once_are_right_in_every_trip_and_call_at_any_thread_count("f32")
        test_control.test_a_matrix_that_an_index_picks_is_multiplied_where_it_lies()
        test_control.test_a_step_that_fails_in_any_form_leaves_a_trainers_state_whole()
        from tests.exporters.c import test_control as in_c
        folder = pathlib.Path({str(tmp_path)!r})
        in_c.test_one_workspace_serves_every_size_that_may_be_read(folder)
        for style in ("fast", "plain"):
            in_c.test_each_form_matches_the_reference(control_graphs.nests, style, folder)
    """
    flags = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    library = "libasan.so" if compiler == "gcc" else f"libclang_rt.asan-{platform.machine()}.so"
    sanitizer = run(compiler, f"-print-file-name={library}").strip()
    run_python(code, CC=compiler, DECOMP_CFLAGS=flags, LD_PRELOAD=sanitizer, ASAN_OPTIONS="detect_leaks=0")
