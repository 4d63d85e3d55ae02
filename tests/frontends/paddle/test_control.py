"""Branches, loops and sizes from data, against the same Python in eager Paddle."""

import functools
import json
import multiprocessing
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import pytest

import decomp
import primitives
from tests.frontends.paddle.programs import paddle


def guarded_root(x):
    if x.min() > 0:
        root = x.sqrt()
        return root + 1
    return -x


def padded_if_odd(x):
    if x.shape[0] % 2 == 1:
        x = paddle.concat([x, x[:1]])
    return x.reshape([-1, 6])


def recurrence(x):
    h = paddle.zeros([3])
    for t in range(x.shape[0]):
        h = paddle.tanh(x[t] * h + x[t])
    return h


def has_temporaries(x):
    for t in range(x.shape[0]):
        for _ in range(t):
            half = x / 2
            x = paddle.sin(half) + half
    return x


def counts_down(x):
    h, t = x[0], paddle.shape(x)[0] - 1
    while t >= 0:
        h = paddle.sin(h + x[t])
        t = t - 2
    return h


def bounded(x):
    trips = paddle.zeros([], "int64")
    while trips < 4 and x.abs().sum() < 40:
        x = x * 2
        trips += 1
    return x


def long_and_static(x):
    trips = paddle.zeros([], "int64")
    while trips < 40:
        x = paddle.sin(x) * 1.1
        trips += 1
    return x


def unbounded(x):
    while x.abs().sum() < 400:
        x = x * 1.5
    return x


def breaks(x):
    for _ in range(x.shape[0]):
        if x.abs().sum() > 40:
            break
        x = x * 2
    return x


def appends(x):
    h, seen = x[0], [x[0]]
    for t in range(x.shape[0]):
        h = h * x[t]
        seen.append(h)
    return paddle.stack(seen) + seen[-1] + paddle.concat(seen).sum()


def writes_rows(x):
    out = paddle.zeros_like(x)
    for t in range(x.shape[0]):
        out[t] = x[: t + 1].sum(0)
    if x.min() > 0:
        out[0] = x[-1]
    return out


def assigns_first_in_the_loop(x):
    for t in range(x.shape[0]):
        y = x * x[t]
        for _ in range(t):
            y = paddle.sin(y)
    return y


def masks(x):
    y = x * 1
    y[x > 1] = 0.5
    y[x[:, 0] > 0] = x[0]
    y[x < 0] = x[x < 0] * 3
    return y + x[x[:, 1] > 0].sum(0) + x[:, x[0] > 0].sum()


def size_from_data(x):
    count = (x > 0).astype("int64").sum()
    return paddle.arange(count).astype("float32").sum() * x[: count // 3].reshape([-1]) + paddle.ones([count]).sum()


#: With the control forms that each may need.
PROGRAMS = {
    guarded_root: {"cond"},
    padded_if_odd: {"cond"},
    recurrence: {"scan"},
    has_temporaries: {"scan", "read_size"},
    counts_down: {"scan"},
    bounded: {"scan", "cond"},
    long_and_static: {"scan"},
    unbounded: {"scan", "cond", "read_size"},
    breaks: {"scan", "cond"},
    appends: {"scan"},
    writes_rows: {"scan", "cond", "read_size"},
    assigns_first_in_the_loop: {"scan", "read_size"},
    masks: {"read_size"},
    size_from_data: {"read_size"},
}


def convert(function, folder):
    spec = paddle.static.InputSpec([None, 3], "float32", "x")
    with warnings.catch_warnings(action="ignore"):
        paddle.jit.save(paddle.jit.to_static(function, input_spec=[spec], full_graph=True), str(folder / "model"))
    return folder / "model.json"


@functools.cache
def converter():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def saved(function, folder, attempts=6):
    """On a loop that brings a new variable, Paddle 3.3's converter now and then crashes, or yields the wrong value.

    So it runs in a process of its own, until it has written the same program twice.
    """
    programs = set()
    for _ in range(attempts):
        try:
            path = converter().submit(convert, function, folder).result()
        except BrokenProcessPool:
            converter.cache_clear()
            continue
        if path.read_bytes() in programs:
            return path
        programs.add(path.read_bytes())
    pytest.fail(f"Paddle did not write the same program twice in {attempts} attempts.")


@pytest.mark.parametrize("function", PROGRAMS)
def test_results_and_gradients_are_eager_paddles(function, tmp_path):
    graph = decomp.load(saved(function, tmp_path))

    def objective(x):
        (y,) = graph(x)
        return {"loss": decomp.ops.sum(primitives.sin(y)), "y": y}

    step = decomp.decompose(decomp.grad(decomp.trace(objective, x="f32[T, 3]"), wrt=["x"], of="loss"))
    assert step.op_counts().keys() - primitives.NAMES <= PROGRAMS[function]
    compiled, rng = decomp.compile(step, backend="numpy"), np.random.default_rng(0)
    for rows, least in [(1, 0.5), (4, -2), (7, -1), (2, 0.1)]:
        x = paddle.to_tensor(rng.uniform(least, 2, (rows, 3)).astype(np.float32), stop_gradient=False)
        y = function(x)
        y.sin().sum().backward()
        results = compiled(x.numpy())
        np.testing.assert_allclose(results["y"], y.numpy(), rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(results["x.grad"], x.grad.numpy(), rtol=1e-4, atol=1e-4)


def shifted(x, wanted):
    trips = paddle.zeros([], "int64")
    while trips < wanted:
        shift = paddle.ones([3])
        trips += 1
    if trips > 0:
        x = x + shift
    return x


def shifted_by_size(x):
    return shifted(x, paddle.shape(x)[0] - 1)


def shifted_by_data(x):
    return shifted(x, (x[:, 0] > 0).astype("int64").sum())


@pytest.mark.parametrize("function", [shifted_by_size, shifted_by_data])
def test_a_loop_that_is_the_first_to_assign_a_constant_has_to_run(function, tmp_path):
    run = decomp.compile(decomp.load(saved(function, tmp_path)), "numpy")
    assert run([[1, 2, 3], [4, 5, 6]])[0].tolist() == [[2, 3, 4], [5, 6, 7]]
    with pytest.raises(decomp.DecompError, match="has to run at least once"):
        run([[-1, 2, 3]])


def test_an_op_in_a_block_has_its_line_and_column(tmp_path):
    path = saved(guarded_root, tmp_path)
    text = json.dumps(json.loads(path.read_text()), indent=1).replace("1.sqrt", "1.unheard_of")
    path.write_text(text)
    line = text[: text.index("1.unheard_of")].count("\n")  # the op opens on the line before its name
    with pytest.raises(decomp.UnsupportedOpError, match=rf"unheard_of \(at op \d+ > op 0, line {line},"):
        decomp.load(path)
