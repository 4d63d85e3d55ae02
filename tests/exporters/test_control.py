"""Loops, branches, sizes from data and checks on data, in the program at the other end of each route."""

import copy
import math
import pickle

import numpy as np
import onnx
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from primitives.arrays import narrow, zeros
from primitives.flow import checked, loop
from shape_infer import gt
from tests.exporters.routes import exported
from tests.language.test_control import guarded_root, prefix, recurrence, recurrence_in_torch

#: Those that can raise while they run, which are also those that take a size from data.
RAISING = ["onnxruntime", "openvino", "fx"]
ROUTES = [*RAISING, "xla"]


@pytest.fixture
def load(route, tmp_path):
    """From a graph to a function of lists, which gives lists."""

    def load(graph, sizes=None):
        run = exported(graph, route, tmp_path, sizes)
        dtypes = {name: value.dtype.numpy for name, value in graph.inputs.items()}

        def call(*given):
            arrays = {name: np.array(each, dtypes[name]) for name, each in zip(dtypes, given)}
            return [each.tolist() for each in run(arrays)]

        return call

    return load


def on(*routes):
    return pytest.mark.parametrize("route", routes)


@pytest.fixture
def fails(route):
    """OpenVINO does not give the name of the node, which is where the reason is."""
    return lambda reason: pytest.raises(
        (DecompError, RuntimeError), match="intel_cpu" if route == "openvino" else reason
    )


@on(*ROUTES)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_and_its_gradient_run_at_any_length(route, reverse, tmp_path):
    graph = decomp.trace(
        lambda h, xs, w: recurrence(h, xs, w, reverse), h="f32[B, 3]", xs="f32[T, B, 3]", w="f32[3, 3]"
    )
    run = exported(decomp.grad(graph), route, tmp_path)
    rng = np.random.default_rng(0)
    for length, batch in [(5, 2), (0, 2), (1, 1), (2, 0)]:
        arrays = [rng.standard_normal(shape, np.float32) for shape in [(batch, 3), (length, batch, 3), (3, 3)]]
        tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
        loss = recurrence_in_torch(*tensors, reverse)
        for ours, theirs in zip(run(dict(zip(graph.inputs, arrays))), [loss, *torch.autograd.grad(loss, tensors)]):
            np.testing.assert_allclose(ours, theirs.detach().float().numpy(), atol=1e-4, strict=True)


@on(*ROUTES)
def test_loops_nest_and_may_give_an_input_an_outer_value_or_one_value_twice(load):
    def fibonacci(x, outer):
        def row_step(pair, row):
            later = scan(lambda pair, _: ((pair[1], pair[0] + pair[1]), None), pair, row)[0]
            return later, (pair[0], later[0], later[0], outer, 7)

        return scan(row_step, (0, 1), x)[1]

    run = load(decomp.trace(fibonacci, x="f32[N, M]", outer="f32[]"))
    assert run(np.zeros((3, 3)), 5) == [[0, 2, 8], [2, 8, 34], [2, 8, 34], [5] * 3, [7] * 3]
    assert run(np.zeros((2, 0)), 5) == [[0, 0], [0, 0], [0, 0], [5] * 2, [7] * 2]


@on(*ROUTES)
def test_a_loop_with_no_trips_indexes_nothing(load):
    def totals(x, table, at):
        return loop(lambda total: [total + p.gather(table, at, 0)], x.shape[0], [zeros([1], "f32")])

    run = load(decomp.trace(totals, x="f32[N]", table="f32[2]", at="i64[1]"))
    assert [run([], [5, 7], [9]), run([0] * 3, [5, 7], [1])] == [[[0]], [[21]]]


@on(*ROUTES)
def test_the_branch_not_taken_gives_no_nan_and_no_index_error(load):
    run = load(decomp.grad(decomp.trace(guarded_root, x="f32[N]", table="f32[2]", at="i64[1]")))
    assert run([-1, 0], [5, 7], [9]) == [1, [-1, -1], [0, 0]]
    assert run([4, 16], [5, 7], [1]) == [20, [0.25, 0.125], [0, 2]]


@on(*ROUTES)
def test_only_the_branch_taken_has_requirements(route, load, fails):
    def ends(c, x):
        return cond(c, lambda: ops.sum(narrow(x, 0, 3, x.shape[0] - 3) * narrow(x, 0, 2, 1)), lambda: ops.sum(x))

    run = load(decomp.grad(decomp.trace(ends, c="bool[]", x="f32[N]")))
    assert run(False, [2]) == [2, [1]]
    assert run(True, [1, 2, 3, 4, 5]) == [27, [0, 0, 9, 3, 3]]
    if route in RAISING:
        with fails("N - 3 >= 0"):
            run(True, [2])
    else:
        assert math.isnan(run(True, [2])[0])


@on("onnxruntime")
def test_fixed_sizes_may_rule_a_branch_out(load, fails):
    graph = decomp.trace(lambda c, x: cond(c, lambda: x[2], lambda: ops.sum(x)), c="bool[]", x="f32[N]")
    run = load(graph, {"N": 2})
    assert run(False, [1, 2]) == [3]
    with fails("The branch that is taken needs N >= 3"):
        run(True, [1, 2])
    by_sizes = decomp.trace(lambda x, y: cond(gt(y.shape[0], 1), lambda: x[2], lambda: x[0]), x="f32[N]", y="f32[M]")
    run = load(by_sizes, {"N": 2})
    assert run([1, 2], [0]) == [1]
    with fails("The branch that is taken needs N >= 3"):
        run([1, 2], [0, 0])


@on(*ROUTES)
def test_branches_on_sizes_may_give_different_sizes_and_the_one_taken_is_checked(load, fails):
    def last_three(x):
        (size,) = x.shape
        return cond(gt(size, 3), lambda: narrow(x, 0, size - 3, 3), lambda: x * narrow(x, 0, 0, 1))

    run = load(decomp.trace(last_three, x="f32[N]"))
    assert [run([2, 3]), run([1, 2, 3, 4])] == [[[4, 6]], [[2, 3, 4]]]
    with fails("N >= 1"):
        run([])


@on(*ROUTES)
def test_a_branch_in_a_loop_is_chosen_in_each_trip(load):
    def collatz(x, start):
        return scan(lambda n, _: (cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), n), start, x)[1]

    assert load(decomp.trace(collatz, x="f32[N]", start="i32[]"))([0] * 6, 6) == [[6, 3, 10, 5, 16, 8]]


@on(*RAISING)
def test_a_size_from_data_shapes_results_and_gradients_and_is_checked(load, fails):
    def loss(x, count):
        return ops.sum((part := prefix(x, count)) * part), part

    run = load(decomp.grad(decomp.trace(loss, x="f32[N]", count="i32[]")))
    assert [run([1, 2, 3], 2), run([1, 2, 3], 0)] == [[5, [1, 2], [2, 4, 0]], [0, [], [0, 0, 0]]]
    for count, cause in [(-1, "negative"), (4, "too large"), (2**31 - 1, "too large")]:
        with fails(rf"read_size \(test_control.py:\d+\).*{cause}"):
            run([1, 2, 3], count)


@on(*RAISING)
def test_each_trip_reads_a_size_of_its_own(load, fails):
    def loss(x, counts):
        return scan(lambda total, count: (total + ops.sum(prefix(x, count)), None), 0.0, counts)[0]

    run = load(decomp.grad(decomp.trace(loss, x="f32[N]", counts="i64[T]")))
    assert run([1, 2, 4], [3, 0, 1]) == [8, [2, 1, 1]]
    with fails("too large"):
        run([1, 2, 4], [3, 4, 1])


@on(*RAISING)
def test_a_size_from_data_may_be_the_length_of_a_loop(load):
    run = load(decomp.trace(lambda x, n: scan(lambda c, row: (c + row, c), 0.0, prefix(x, n)), x="f32[N]", n="i64[]"))
    assert [run([1, 2, 4], 2), run([1, 2, 4], 0)] == [[3, [0, 1]], [0, []]]


def unused_size(x):
    read_size((ops.amin(x) < 0).astype("i64"), at_most=0)
    return x


def swallowed_nan(x):
    return p.where(checked(x, x >= 0, "x is too large, or negative.") > 0, x, 0)


@on(*ROUTES)
@pytest.mark.parametrize("check", [unused_size, swallowed_nan])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_check_on_data_raises_or_else_makes_every_float_nan(route, check, is_nested, load, fails):
    def in_loop_and_branch(x):
        return scan(lambda _, row: (None, cond(row[0] != -5, lambda: check(row), lambda: row)), None, x)[1]

    run = load(decomp.trace(lambda x: ((in_loop_and_branch if is_nested else check)(x), x * 2), x="f32[N, 1]"))
    passing = [[-5 if is_nested else 5], [1]]
    assert run(passing)[0] == passing
    if route in RAISING:
        with fails("too large"):
            run([[-1], [1]])
    else:
        assert np.isnan(run([[-1], [1]])).all()


@on("onnxruntime")
@pytest.mark.parametrize("dtype", ["bool", "u8", "i8", "i32", "f16", "bf16", "f64"])
def test_any_dtype_is_carried_stacked_and_chosen(dtype, load):
    def delayed(x):
        return scan(lambda last, row: (cond(row != 0, lambda: row, lambda: last), last), x[0], x, reverse=True)

    assert load(decomp.trace(delayed, x=f"{dtype}[N]"))([0, 1, 0]) == [1, [1, 0, 0]]


def test_onnx_computes_sizes_and_transposes_before_the_loop(tmp_path):
    def rows(xs, w):
        return scan(lambda _, x: (None, (x @ w.T).reshape(-1)), None, xs)[1]

    decomp.export(decomp.trace(rows, xs="f32[T, B, C]", w="f32[K, C]"), tmp_path / "a.onnx")
    (node,) = [node for node in onnx.load(tmp_path / "a.onnx").graph.node if node.op_type == "Loop"]
    assert [each.op_type for each in node.attribute[0].g.node] == ["Gather", "Identity", "MatMul", "Reshape"]


@on("onnxruntime")
def test_a_nested_graph_follows_the_opset_and_reads_weights_beside_the_model(load, tmp_path, monkeypatch):
    monkeypatch.setattr("decomp.exporters.onnx.saving.MAX_INLINE_BYTES", 1000)

    def largest(x):
        return scan(lambda _, n: (None, p.reduce_max(ops.bitwise_and(p.constant(np.arange(999)), n), 0)), None, x)[1]

    assert load(decomp.trace(largest, x="i64[N]"))([6, 1023]) == [[6, 998]]
    assert (tmp_path / "graph.onnx").stat().st_size < 999 * 8


@pytest.mark.parametrize(("route", "dtype"), [("onnxruntime", "f32"), ("onnxruntime", "f64"), ("openvino", "f32")])
def test_a_running_product_overflows_only_where_a_prefix_does(dtype, load):
    big = 1e300 if dtype == "f64" else 1e30
    run = load(decomp.trace(lambda x: p.cumprod(x, 1), x=f"{dtype}[B, N]"))
    (products,) = run([[1 / big, big, big], [big, 1 / big, 1 / big]])
    np.testing.assert_allclose(products, [[1 / big, 1, big], [big, 1, 1 / big]], rtol=1e-6)
    (products,) = run([[-2, 3, -7, -0.0, -1, math.inf, 1], [-2, math.inf, -1, 5, math.nan, 0, 1]])
    assert str(products) == "[[-2.0, -6.0, 42.0, -0.0, 0.0, nan, nan], [-2.0, -inf, inf, inf, nan, nan, nan]]"
    assert run(np.zeros((2, 0))) == [[[], []]]


@on("onnxruntime", "openvino")
def test_a_product_with_a_zero_is_zero_and_has_its_gradient(load):
    run = load(decomp.grad(decomp.trace(lambda x: ops.prod(x), x="f32[N]")))
    product, gradient = run([0] + [10] * 64)
    assert (product, gradient[0], gradient[-30:]) == (0, math.inf, [0] * 30)
    assert run([2**-100, 2**100, 2**100, 2**-100])[1] == [2**100, 2**-100, 2**-100, 2**100]


@on("xla", "onnxruntime")
def test_a_size_from_data_that_no_shape_has_may_start_a_slice_and_count_trips(route, load, fails):
    def loss(x, at):
        start = read_size(at)
        (power,) = loop(lambda so_far: [so_far * 2], start, [p.constant(1.0, "f32")])
        return ops.sum(narrow(x, 0, start, 2)) * p.stop_gradient(power)

    run = load(decomp.grad(decomp.trace(loss, x="f32[N]", at="i64[]")))
    assert [run([1, 2, 4, 8], 2), run([1, 2, 4, 8], 0)] == [[48, [0, 0, 4, 4]], [3, [1, 1, 0, 0]]]
    if route in RAISING:
        with fails("The graph needs"):
            run([1, 2, 4, 8], 3)
    else:
        assert math.isnan(run([1, 2, 4, 8], 3)[0])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, n: prefix(x, n), r"cannot hold f32\[_n0\], since a size comes from data.*mask"),
        (lambda x, n: cond(n > 0, lambda: ops.sum(prefix(x, n)), lambda: 0.0), "a size comes from data"),
        (lambda x, n: checked(n, n > 0, "n is too small."), r"(?s)n is too small.*no floating output"),
    ],
)
def test_what_stablehlo_cannot_hold_is_refused_with_the_remedy(function, cause, tmp_path):
    with pytest.raises(decomp.UnsupportedOpError, match=cause):
        decomp.export(decomp.trace(function, x="f32[N]", n="i64[]"), tmp_path / "a.mlir")
    assert not list(tmp_path.iterdir())


@on("xla")
def test_branches_within_branches_have_spare_sizes_of_their_own(load):
    def paired(c, x, y):
        def sums():
            return scan(lambda total, row: (total + cond(row > 0, lambda: y[4], lambda: row), None), 0.0, x + y)[0]

        return cond(c, sums, lambda: ops.sum(x))

    run = load(decomp.trace(paired, c="bool[]", x="f32[N]", y="f32[M]"))
    assert run(False, [1, 2], [1, 2, 3]) == [3]
    assert run(True, [-1, -2], [-3, -4]) == [-10]
    assert run(True, [0] * 5, [1, 1, 1, -1, 7]) == [27]
    assert math.isnan(run(True, [1, 2], [3, 4])[0])


@on("iree")
def test_iree_runs_a_loop_a_branch_and_a_check_at_fixed_sizes(load):
    def loss(x):
        def step(total, row):
            return cond(row[0] > 0, lambda: total * row, lambda: total + checked(row, row > -9, "Too low.")), total

        return ops.sum(scan(step, x[0], x, reverse=True)[1])

    run = load(decomp.grad(decomp.trace(loss, x="f32[N, 2]")), {"N": 3})
    assert run([[1, 2], [-1, 4], [3, 5]]) == [32, [[7, 11], [1, 1], [2, 4]]]
    assert math.isnan(run([[1, 2], [-1, -40], [3, 5]])[0])


def recurrent_module():
    return decomp.to_torch(decomp.trace(recurrence, h="f64[B, 3]", xs="f64[T, B, 3]", w="f64[3, 3]"))


def recurrent_inputs(length):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3), (length, 2, 3), (3, 3)]]


def test_autograd_goes_through_a_loop_in_pytorch_and_in_copies_of_the_module():
    module, tensors = recurrent_module(), recurrent_inputs(4)
    expected = torch.autograd.grad(recurrence_in_torch(*tensors), tensors)
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(torch.autograd.grad(twin(*tensors), tensors), expected)
    assert module(*(each.to("meta") for each in tensors))[0].is_meta


def test_torch_compile_compiles_a_body_once_for_every_length():
    tanhs = []

    def counting(module, _):
        tanhs.extend(node for node in module.graph.nodes if "tanh" in str(node.target))
        return module

    compiled = torch.compile(recurrent_module(), backend=counting, dynamic=True)
    for length in (5, 7, 9):
        tensors = recurrent_inputs(length)
        torch.testing.assert_close(compiled(*tensors)[0], recurrence_in_torch(*tensors))
    assert len(tanhs) == 1


def test_a_trace_in_pytorch_takes_a_loop_only_at_a_static_length():
    tensors, others = recurrent_inputs(4), recurrent_inputs(4)
    torch.testing.assert_close(make_fx(recurrent_module())(*tensors)(*others)[0], recurrence_in_torch(*others))
    with pytest.raises(decomp.UnsupportedOpError, match="length of a loop depends on a dynamic size"):
        make_fx(recurrent_module(), tracing_mode="symbolic")(*tensors)


def test_what_passes_through_a_loop_or_a_branch_in_pytorch_is_copied():
    def passing(x):
        return scan(lambda c, _: (c, None), x, x)[0], cond(x[0] > 0, lambda: x, lambda: x + np.float32([1, 2]))

    module, x = decomp.to_torch(decomp.trace(passing, x="f32[2]")), torch.ones(2)
    assert len({each.data_ptr() for each in (x, *module(x))}) == 3
    assert module(-x)[1].tolist() == [0, 1] and not module.state_dict()
