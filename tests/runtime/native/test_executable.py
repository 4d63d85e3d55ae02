"""A compiled graph in a real program: threads, forks, recycled memory, too little memory, and strange names."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import decomp
import primitives as p
from decomp import ops
from decomp.runtime import machine
from primitives.ir.builder import Builder
from tests.runtime.native.support import STRANGE_NAMES, run_python, strangely_named_graph

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def scale():
    with Builder() as builder:
        y = builder.input("x", "f32[N, C]") * builder.input("factor", "f32[]", np.float32(2))
        return decomp.compile(builder.finish({"y": y, "rows": p.reduce_sum(y, 1)}), "native", threads=2)


@pytest.mark.parametrize(
    "x",
    [
        X[::-1],
        np.asfortranarray(X),
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        pickle.loads(pickle.dumps(X)),
        X.reshape(3, 2),
        X.tolist(),
        np.arange(12, dtype=np.float32).reshape(4, 3)[1:3],
    ],
    ids=["reversed", "fortran", "big-endian", "unaligned", "unpickled", "other shape", "list", "view"],
)
def test_a_call_is_not_mistaken_for_the_one_before(scale, x):
    for _ in range(2):
        scale(X)
        assert_array_equal(scale(x)["y"], np.multiply(x, 2))
        assert_array_equal(scale(factor=np.array(3, np.float32), x=x)["y"], np.multiply(x, 3))


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((X.view(np.int32),), {}),
        ((X.reshape(2, 3, 1),), {}),
        ((np.ma.masked_array(X),), {}),
        ((None,), {}),
        ((), {}),
        ((X, np.array(3, np.float32)), {}),
        ((X,), {"x": X}),
        ((X,), {"y": X}),
        ((X,), {"factor": np.ones(1, np.float32)}),
        ((), {"factor": np.array(3, np.float32)}),
    ],
)
def test_a_wrong_call_is_refused_after_right_ones_too(scale, args, kwargs):
    scale(X), scale(X)
    with pytest.raises(decomp.DecompError):
        scale(*args, **kwargs)
    assert scale(X)["rows"].tolist() == [6, 24]


def test_a_stored_value_of_the_wrong_dtype_is_refused(backend):
    with pytest.raises(decomp.ShapeError, match="f64"), Builder() as builder:
        graph = builder.finish({"y": builder.input("x", "f64[1000]", np.ones(1000, np.int8)) * 2})
        decomp.compile(graph, backend)()


def test_the_memory_of_a_result_is_used_again_only_after_its_last_view_has_died(scale):
    def result(value, rows=300):
        return scale(np.full((rows, 300), value, np.float32))["y"]

    first = result(1)
    address, views = first.ctypes.data, [first[::2].T, memoryview(result(2))]
    del first
    others = [result(value, rows) for value, rows in enumerate((300, 299, 400, 300, 200))]
    assert (views[0] == 2).all() and (np.asarray(views[1]) == 4).all()
    assert all((other == 2 * value).all() and other.flags.writeable for value, other in enumerate(others))
    del views[0]
    assert result(5, rows=290).ctypes.data == address


def test_results_outlive_their_graph():
    (y,) = decomp.compile(decomp.trace(lambda x: x * 2, x="f32[N]"), "native")(np.ones(10**5, np.float32))
    assert y.sum() == 2 * 10**5


def test_threads_may_share_one_graph_and_the_pool(scale):
    def is_right(number):
        y, rows = scale(np.full((200 + number % 3, 400), number, np.float32))
        return y.shape[0] == 200 + number % 3 and (y == 2 * number).all() and (rows == 800 * number).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(600)))


def test_threads_may_compile_at_once_and_a_forked_child_may_run_and_compile():
    run_python("""if True:
        import os, signal, decomp, numpy
        from concurrent.futures import ThreadPoolExecutor

        def check(run=None):
            run = run or decomp.compile(decomp.trace(lambda x: (x @ x) * 2, x="f32[N, N]"), "native", threads=2)
            assert (run(numpy.ones((256, 256), numpy.float32))[0] == 512).all()
            return run

        with ThreadPoolExecutor(2) as pool:
            run, _ = pool.map(check, [None, None])
            busy = pool.submit(lambda: [check(run) for _ in range(100)])
            for _ in range(3):
                if (child := os.fork()) == 0:
                    signal.alarm(300)
                    check(run), check()
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
            busy.result()
        check(run)
    """)


def outer_sums(x):
    return p.cumsum(x.reshape(-1, 1) * x, 0)


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (outer_sums, 2**20),
        (lambda x: p.reduce_max(p.argsort(outer_sums(x), 0)), 2**20),
        (lambda x: p.broadcast(x, [x.shape[0]] * 4), 2**16),
        (lambda x: p.broadcast(x, [x.shape[0]] * 4), 2**15 + 2**13),
    ],
    ids=["output", "temporary", "elements overflow", "bytes overflow"],
)
def test_a_run_that_needs_more_memory_than_there_is_raises(function, size, backend):
    run = decomp.compile(decomp.trace(function, x="f32[N]"), backend)
    before = run(np.ones(2, np.float32))[0]
    with pytest.raises(decomp.DecompError, match="not enough memory"):
        run(np.ones(size, np.float32))
    assert_array_equal(run(np.ones(2, np.float32))[0], before)


def test_memory_that_the_system_would_grant_but_does_not_have_is_not_taken(scale, backend, monkeypatch):
    scale = decomp.compile(scale.graph, backend)
    big = np.zeros((2**13, 2**11), np.float32)
    kept = scale(big)
    monkeypatch.setattr(machine, "available_bytes", lambda: 2**25)
    for x in big, np.broadcast_to(np.float32(0), (2**14, 2**11)):
        with pytest.raises(decomp.DecompError, match=r"not enough memory .* is free"):
            scale(x)
    assert not kept["rows"].any()


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "100000 100000\n", "memory.max": "5000\n", "memory.stat": "file 9\nanon 1000\n"},
        {
            "cpu.cfs_quota_us": "50000\n",
            "cpu.cfs_period_us": "100000\n",
            "memory.limit_in_bytes": "5000\n",
            "memory.stat": "rss 9\ntotal_rss 1000\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_a_container_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_control_groups", lambda controller: [tmp_path / "unlimited", tmp_path])
    assert (machine.usable_cores(), machine.available_bytes()) == (1, 4000)


def test_any_name_is_safe_in_the_generated_c():
    arrays = {name: np.full(size, size, np.float32) for size, name in enumerate(STRANGE_NAMES)}
    results = decomp.compile(strangely_named_graph(), "native")(**arrays)
    for name, array in arrays.items():
        assert_array_equal(results[name], array + 1)


def python_calls(function):
    """The names of the Python functions that `function` enters."""
    names = []
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function()
    finally:
        sys.setprofile(previous)
    return names[1:]


def test_a_repeated_call_enters_only_two_python_functions():
    """The call itself and its quick way. Checking arguments and planning, which cost far more, are skipped."""
    graph = decomp.trace(lambda x, g: ops.activation_grad(x, g, kind="relu"), x="f32[N, C]", g="f32[N, C]")
    run = decomp.compile(graph, "native")
    run(X, X)
    assert python_calls(lambda: run(X, X)) == ["__call__", "run_again"]
