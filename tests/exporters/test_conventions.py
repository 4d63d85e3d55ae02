"""The places where a runtime's own op differs from the primitive, against values worked out without it."""

import math

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from decomp.decomposition.target import Target
from primitives.control import CONTROL
from shape_infer import floor_scale, le
from tests.exporters.routes import ALL, DYNAMIC, exported, run

nan, inf = math.nan, math.inf
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def wrapped(number):
    return (number - LOWEST) % 2**64 + LOWEST


@pytest.mark.parametrize("route", ALL)
def test_integer_arithmetic_floors_wraps_and_never_traps(route, tmp_path):
    x = [7, -7, 7, -7, 5, LOWEST, LOWEST, HIGHEST, 3, -1, 2**53 + 1]
    y = [2, 2, -2, -2, 0, -1, 3, 2, 77, -3, 1]
    quotient, power, total = run(route, tmp_path, lambda x, y: (x // y, x**y, p.reduce_sum(x)), x=x, y=y)
    assert quotient.tolist() == [wrapped(a // b) if b else 0 for a, b in zip(x, y)]
    assert power.tolist() == [wrapped(a**b) if b >= 0 else a**-b if abs(a) == 1 else 0 for a, b in zip(x, y)]
    assert total == wrapped(sum(x))


@pytest.mark.parametrize("route", ALL)
def test_nan_wins_a_maximum_and_sorts_last_wherever_it_is(route, tmp_path):
    x = np.where(np.eye(37), nan, np.resize([inf, 1, -inf, 1, 0], 37)).astype(np.float32)
    rows, columns, order = run(
        route, tmp_path, lambda x: (p.reduce_max(x, 1), p.reduce_max(x, 0), p.argsort(x, 1)), x=x
    )
    assert np.isnan(rows).all() and np.isnan(columns).all()
    assert order.tolist() == torch.tensor(x).argsort(dim=1, stable=True).tolist()


@pytest.mark.parametrize("route", DYNAMIC)
def test_no_rows_are_sorted_and_no_products_sum_to_zero(route, tmp_path):
    def empties(x, y):
        return p.argsort(y, 1), x @ x.mT

    order, products = run(route, tmp_path, empties, x=np.zeros((3, 4, 0), np.float32), y=np.zeros((0, 5), np.float32))
    assert order.shape == (0, 5) and products.tolist() == np.zeros((3, 4, 4)).tolist()


@pytest.mark.parametrize("route", ALL)
def test_float64_functions_keep_their_precision(route, tmp_path):
    x = np.concatenate([np.linspace(-7, 7, 281), [1e-300, 1e-9, 40, 1e10, -1e22, 1.7e308, inf, -inf, nan]])
    names = ["erf", "atan", "tanh", "sin", "cos"]
    results = run(route, tmp_path, lambda x: [getattr(p, name)(x) for name in names], x=x)
    for name, result in zip(names, results):
        near_a_root = 1e-15 if name in ("sin", "cos") else 0
        np.testing.assert_allclose(result, getattr(torch, name)(torch.tensor(x)), 4e-15, near_a_root, err_msg=name)


@pytest.mark.parametrize("route", ALL)
def test_a_power_has_the_special_cases_of_c(route, tmp_path):
    x, y = np.meshgrid(*[np.float32([nan, inf, -inf, 0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5])] * 2)
    (result,) = run(route, tmp_path, lambda x, y: x**y, x=x, y=y)
    np.testing.assert_allclose(result, torch.tensor(x).double() ** torch.tensor(y).double(), rtol=1e-6)


@pytest.mark.parametrize("route", ALL)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_half_precision_sums_in_f32_and_rounds_each_op(route, dtype, tmp_path):
    def sums(x, small):
        index = p.arrays.zeros(x.shape, "i64")
        return p.reduce_sum(x), p.cumsum(x, 0)[-1], p.scatter_add(x * 0, index, x, 0)[0], x @ x, ((x + small) - x)[0]

    half = p.DType.of(dtype).numpy
    results = run(route, tmp_path, sums, x=np.ones(4096, half), small=np.array(2**-12, half))
    assert [float(result) for result in results] == [4096, 4096, 4096, 4096, 0]


@pytest.mark.parametrize("route", ALL)
def test_arithmetic_with_constants_is_not_rearranged(route, tmp_path):
    def steps(x, y):
        return (x + 1) - 1, y // 49, (y / y.shape[0]).astype("i32")

    results = run(route, tmp_path, steps, x=np.full(3, 1e-30), y=np.full(49, 49.0))
    assert [result[0] for result in results] == [0, 1, 1]


@pytest.mark.parametrize("route", ALL)
def test_random_bits_are_those_of_our_own_executor(route, tmp_path):
    graph = decomp.trace(lambda seed: p.uniform(seed, (3, 50), 2**32 - 1), seed="i64[]")
    ours, theirs = decomp.compile(graph, backend="numpy"), exported(graph, route, tmp_path)
    for seed in map(np.int64, (0, 1, -1, 2**40 + 7, LOWEST, HIGHEST)):
        assert theirs({"seed": seed})[0].tobytes() == ours(seed)[0].tobytes()


@pytest.mark.parametrize("route", DYNAMIC)
def test_repeated_indices_all_add_up_in_a_large_scatter(route, tmp_path):
    def count(index, rows):
        return p.scatter_add(p.arrays.zeros((3, 64), "f32"), p.broadcast(index[:, None], rows.shape), rows, 0)

    (counts,) = run(route, tmp_path, count, index=np.arange(30_000) % 3, rows=np.ones((30_000, 64), np.float32))
    assert (counts == 10_000).all()


@pytest.mark.parametrize("route", DYNAMIC)
def test_a_scaled_size_is_rounded_as_python_rounds_it(route, tmp_path):
    scales = [0.7, 1.1, 0.29, 0.57, 1 / 3, 0.0007, 2.3, 1.00001, 1e-30]
    graph = decomp.trace(lambda x: [p.iota(floor_scale(x.shape[0], scale)) for scale in scales], x="bool[N]")
    lengths = exported(graph, route, tmp_path)
    for size in (0, 3, 10, 100, 10_000, 100_000):
        assert list(map(len, lengths({"x": np.zeros(size, bool)}))) == [math.floor(size * scale) for scale in scales]


@pytest.mark.parametrize("route", DYNAMIC)
def test_a_scaled_size_below_zero_is_rounded_down_too(route, tmp_path):
    scales = [0.29, 0.57, 0.07, 1.1, math.sqrt(2), 1e-30]
    graph = decomp.trace(lambda x: [p.dim(floor_scale(x.shape[0] - 100, scale)) for scale in scales], x="bool[N]")
    scaled = exported(graph, route, tmp_path)
    for size in (0, 97, 100, 200):
        assert scaled({"x": np.zeros(size, bool)}) == [math.floor((size - 100) * scale) for scale in scales]


@pytest.mark.parametrize("route", DYNAMIC)
def test_a_size_is_solved_from_an_expression(route, tmp_path):
    graph = decomp.trace(lambda x, y: x[::2][:-1, None] + y, x="f32[2*H + 1]", y="f32[H, W]")
    (result,) = exported(graph, route, tmp_path)({"x": np.arange(5, dtype="f"), "y": np.ones((2, 1), "f")})
    assert result.tolist() == [[1], [3]]


@pytest.mark.parametrize("route", DYNAMIC)
@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ([(3, 4), (1,), (4,)], "Axis 0 of y should be N"),
        ([(3, 5), (3,), (4,)], r"Axis 1 of x should be 2\*H"),
        ([(3, 4), (3,), (9,)], "The graph needs T <= 8"),
    ],
)
def test_sizes_that_break_a_requirement_fail_by_name(route, shapes, complaint, tmp_path):
    def limited(x, y, z):
        p.checks.require(le(z.shape[0], 8))
        return x * 2, y * 2, z * 2

    function = exported(decomp.trace(limited, x="f32[N, 2*H]", y="f32[N]", z="f32[T]"), route, tmp_path)
    with pytest.raises((decomp.DecompError, RuntimeError), match=complaint):
        function({name: np.ones(shape, np.float32) for name, shape in zip("xyz", shapes)})


@pytest.mark.parametrize("route", ["onnxruntime", "fx"])
@pytest.mark.parametrize("position", [-1, 3])
def test_an_index_out_of_range_fails(route, position, tmp_path):
    with pytest.raises((decomp.DecompError, RuntimeError, IndexError), match="out of"):
        run(route, tmp_path, lambda x, index: p.gather(x, index, 0), x=[1.0, 2.0, 3.0], index=[0, position])


@pytest.mark.parametrize("route", ALL)
@pytest.mark.parametrize(("dtype", "filters", "groups"), [(np.float32, 6, 2), (np.float64, 12, 2), (np.float32, 8, 4)])
def test_a_strided_grouped_convolution_has_the_gradients_of_pytorch(route, dtype, filters, groups, tmp_path):
    settings = dict(stride=(2, 3), padding=(1, 2), dilation=(2, 1), groups=groups)
    shapes = (2, 4, 19, 23), [filters, 4 // groups, 3, 2]
    x, weight = (torch.randint(-3, 4, shape).double().requires_grad_() for shape in shapes)
    out = torch.conv2d(x, weight, **settings)
    expected = [out, *torch.autograd.grad(out, [x, weight], out)]

    def step(x, weight):
        out = ops.conv(x, weight, **settings)
        return out, *ops.conv_grad(x, weight, out, **settings)[:2]

    graph = decomp.trace(step, x=f"{dtype.__name__}[N, 4, H, W]", weight=f"{dtype.__name__}{shapes[1]}")
    function = exported(graph, route, tmp_path, dict(N=2, H=19, W=23) if route == "iree" else None)
    results = function({"x": x.detach().numpy().astype(dtype), "weight": weight.detach().numpy().astype(dtype)})
    assert [result.tolist() for result in results] == [tensor.tolist() for tensor in expected]


@pytest.mark.parametrize("route", ["onnxruntime", "xla", "iree"])
@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_the_ops_that_a_target_keeps_equal_their_rules(route, dtype, tmp_path):
    target = Target.of("onnx" if route == "onnxruntime" else "stablehlo")
    kept = [
        getattr(ops, name) for name in sorted(target.ops - p.NAMES - {*CONTROL, "recurrent"}) if "bitwise" not in name
    ]
    graph = decomp.trace(
        lambda x, y: {op.name: op(*[x, y][: len(op.input_names)]) for op in kept}, x=f"{dtype}[N, C]", y=f"{dtype}[C]"
    )
    edges = [nan, inf, -inf, 0, 1e-20, -1e-4, 0.5, -0.5, 1, -1, 1.5, 2.5, 30, -30, -80]
    x = np.tile(np.linspace(-3, 3, 37), (2 * len(edges), 1))
    x[np.arange(len(edges)), np.arange(len(edges))], x[len(edges) :] = edges, np.array(edges)[:, None]
    arrays = {name: each.astype(p.DType.of(dtype).numpy) for name, each in dict(x=x, y=np.resize(edges, 37)).items()}
    results = exported(graph, route, tmp_path, dict(zip("NC", x.shape)))(arrays)
    for name, result, wanted in zip(graph.outputs, results, decomp.compile(graph, backend="numpy")(**arrays)):
        limits = np.finfo(wanted.dtype)
        np.testing.assert_allclose(
            result, wanted, rtol=(1 if dtype == "f16" else 40) * limits.eps, atol=limits.tiny, err_msg=name
        )


@pytest.mark.parametrize("route", ALL)
def test_bitwise_ops_are_numpys_in_every_integer_dtype(route, tmp_path):
    def combine(**numbers):
        binary = ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor
        return [each for x in numbers.values() for each in (*(op(x, x[0]) for op in binary), ops.bitwise_not(x))]

    words = np.array([[LOWEST, HIGHEST, -1], [0x5A5A5A5A5A5A5A5A, 0, -77]])
    arrays = {dtype: words.astype(dtype) for dtype in ("int8", "uint8", "int32", "int64")}
    expected = [each for x in arrays.values() for each in (x & x[0], x | x[0], x ^ x[0], ~x)]
    for result, wanted in zip(run(route, tmp_path, combine, **arrays), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("route", DYNAMIC)
def test_a_sum_over_several_long_axes_keeps_its_digits(route, tmp_path):
    (total,) = run(route, tmp_path, lambda x: p.reduce_sum(x), x=np.full((1000, 1001), 0.1, np.float32))
    assert total == pytest.approx(100_100, rel=2e-5)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_017,), 0), ((2, 2_000_003), 1), ((2_000_003, 2), 0)])
def test_a_sum_along_one_long_axis_keeps_its_digits_in_onnx_runtime(shape, axis, tmp_path):
    (total,) = run("onnxruntime", tmp_path, lambda x: p.reduce_sum(x, axis), x=np.full(shape, 0.1, np.float32))
    assert total == pytest.approx(shape[axis] / 10, rel=1e-4)


@pytest.mark.parametrize("route", DYNAMIC)
def test_a_small_size_is_right_though_its_terms_pass_64_bits(route, tmp_path):
    lengths = exported(decomp.trace(lambda x: p.iota((x.shape[0] % 3) ** 5), x="bool[N]"), route, tmp_path)
    for size in (40_001, 100_000, 100_002):
        assert len(lengths({"x": np.zeros(size, bool)})[0]) == (size % 3) ** 5


@pytest.mark.parametrize("suffix", [".onnx", ".mlir"])
def test_a_coefficient_past_64_bits_is_refused_by_name(suffix, tmp_path):
    graph = decomp.trace(lambda x: p.dim((x.shape[0] % 2**16) ** 4), x="bool[N]")
    with pytest.raises(decomp.ShapeError, match=f"the term {2**64}"):
        decomp.export(graph, tmp_path / f"graph{suffix}")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("route", ["onnxruntime", "fx"])
def test_a_scatter_keeps_the_signs_of_zeros(route, dtype, tmp_path):
    x, new = np.array([-0.0, nan, 0.0, -0.0, 0.0, 0.0], dtype), np.array([nan, -0.0, 0.0, 7, -inf], dtype)
    (got,) = run(route, tmp_path, lambda x, at, new: ops.scatter(x, at, new, axis=0), x=x, at=[1, 2, 3, 1, 4], new=new)
    assert got.tobytes() == np.array([-0.0, 7, -0.0, 0.0, -inf, 0.0], dtype).tobytes()


def test_iree_returns_an_input_as_it_came_though_it_is_scattered_into(tmp_path):
    def both(x, at):
        return x, x[None], x[1:], p.scatter_add(x, at, x * 10, 0)

    results = run("iree", tmp_path, both, x=np.float32([1, 2]), at=[1, 1])
    assert [each.tolist() for each in results] == [[1, 2], [[1, 2]], [2], [1, 32]]


def test_iree_compiles_a_reversed_strided_slice_a_lone_window_and_a_gather_of_one_element(tmp_path):
    def awkward(x, bytes, weight, at):
        chosen, length = p.gather(x[0], at, 0)[0], p.sqrt(p.reduce_sum(x[0] * x[0]))
        lone_windows = [ops.conv(x[None, :, :3], weight, stride=4, padding=padding) for padding in (0, 1)]
        return x[::-1, 1::3], bytes[::-1, 1::3], p.where(chosen < 0, length, -length), *lone_windows

    x, weight = torch.arange(14.0).reshape(2, 7), torch.arange(8.0).reshape(2, 2, 2)
    arrays = dict(x=x.numpy(), bytes=x.byte().numpy(), weight=weight.numpy(), at=np.int64([2]))
    graph = decomp.trace(awkward, x="f32[2, 7]", bytes="u8[2, 7]", weight="f32[2, 2, 2]", at="i64[1]")
    convolved = [torch.conv1d(x[None, :, :3], weight, stride=4, padding=padding) for padding in (0, 1)]
    expected = x.flip(0)[:, 1::3], x.flip(0)[:, 1::3], -x[0].norm(), *convolved
    for got, wanted in zip(exported(graph, "iree", tmp_path)(arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
