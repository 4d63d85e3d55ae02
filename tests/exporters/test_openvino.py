"""The target `"openvino"`: each fault that it works round, in OpenVINO itself."""

import math

import numpy as np
import onnx
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from primitives.ir.builder import Builder
from tests.exporters.routes import exported, in_openvino, run


def test_random_bits_are_ours_for_a_32_bit_seed_and_elsewhere_for_any(tmp_path):
    graph = decomp.trace(lambda seed, x: (p.uniform(seed, x.shape, 2**32 - 1), seed + 1), seed="i64[]", x="bool[N, 7]")
    lowered, ours = decomp.decompose(graph, target="openvino"), decomp.compile(graph, "numpy")
    narrow = [0, 1, -1, 2**24 + 1, 2**31 - 2, -(2**31)]
    for route, seeds in [("openvino", narrow), ("onnxruntime", [*narrow, 2**31, 2**50 + 2**40 + 7, -(2**63)])]:
        theirs = exported(lowered, route, tmp_path)
        for seed in seeds:
            arrays = {"seed": np.array(seed), "x": np.zeros((10_000, 7), bool)}
            assert [each.tobytes() for each in theirs(arrays)] == [each.tobytes() for each in ours(**arrays)]


def test_other_runtimes_do_not_pay_for_it(tmp_path):
    graph = decomp.trace(lambda x, w: p.reduce_max(ops.dropout(x @ w.mT)[0], 1), x="f32[N, 4]", w="f32[4, 4]")
    decomp.export(graph, tmp_path / "graph.onnx")
    written = {node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node}
    assert "BitShift" in written and not written & {"BitwiseAnd", "Slice", "Max"}


@pytest.mark.parametrize("size", [2, 16])
def test_a_square_constant_is_not_taken_for_its_transpose(size, tmp_path):
    matrix = np.arange(size * size, dtype=np.float32).reshape(size, size) % 7
    with Builder() as builder:
        x, weight = builder.input("x", f"f32[N, {size}]"), builder.input("w", p.TensorType.of(matrix), matrix)
        graph = builder.finish({"plain": x @ weight, "transposed": x @ weight.mT})
    decomp.export(graph, tmp_path / "direct.onnx", target="openvino", state="external")
    decomp.save(decomp.decompose(graph, target="openvino"), tmp_path / "lowered.dg")
    decomp.export(decomp.load(tmp_path / "lowered.dg"), tmp_path / "later.onnx", state="external")
    for name in ("direct.onnx", "later.onnx"):
        results = in_openvino(tmp_path / name)({"x": np.eye(size, dtype=np.float32)})
        assert [each.tolist() for each in results] == [matrix.tolist(), matrix.T.tolist()]


@pytest.mark.parametrize("sizes", [None, {"K": 16}])
def test_a_constant_that_is_square_only_once_sizes_are_fixed_is_copied_too(sizes, tmp_path):
    matrix = np.arange(256, dtype=np.float32).reshape(16, 16) % 7
    with Builder() as builder:
        x, weight = builder.input("x", "f32[N, K]"), builder.input("w", "f32[K, K]", matrix)
        graph = builder.finish({"plain": x @ weight, "transposed": x @ weight.mT})
    decomp.export(graph, tmp_path / "a.onnx", sizes, target="openvino", state="external")
    results = in_openvino(tmp_path / "a.onnx")({"x": np.eye(16, dtype=np.float32)})
    assert [each.tolist() for each in results] == [matrix.tolist(), matrix.T.tolist()]


def test_a_wholly_masked_row_is_noticed(tmp_path):
    lowest = np.finfo(np.float32).min
    x = np.float32([[-math.inf, -math.inf], [lowest, -math.inf], [1, 1]])
    largest, shares = run("openvino", tmp_path, lambda x: (p.reduce_max(x, 1), ops.softmax(x, safe=True)), x=x)
    assert largest.tolist() == [-math.inf, lowest, 1]
    assert shares.tolist() == [[0, 0], [1, 0], [0.5, 0.5]]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_sort_keeps_ties_in_order(dtype, tmp_path):
    x = np.random.default_rng(0).integers(0, 4, (3, 40)).astype(dtype)
    (order,) = run("openvino", tmp_path, lambda x: p.argsort(x, 1), x=x)
    assert order.tolist() == torch.tensor(x).argsort(dim=1, stable=True).tolist()


def test_a_negative_size_is_floored(tmp_path):
    graph = decomp.trace(lambda x: [p.dim(-5 // x.shape[0]), p.dim(-5 % x.shape[0])], x="bool[N]")
    divide = exported(graph, "openvino", tmp_path)
    for size in range(1, 7):
        assert tuple(divide({"x": np.zeros(size, bool)})) == divmod(-5, size)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_frozen_strided_convolution_with_as_many_filters_as_channels_has_its_gradient(groups, tmp_path):
    weight = np.random.default_rng(0).integers(-3, 4, (4, 4 // groups, 3, 3)).astype(np.float32)
    settings = dict(stride=2, padding=1, groups=groups)

    def gradient(x):
        return ops.conv_grad(x, p.constant(weight), ops.conv(x, p.constant(weight), **settings), **settings)[0]

    x = (torch.arange(2 * 4 * 6 * 5.0).reshape(2, 4, 6, 5) % 7).requires_grad_()
    (torch.conv2d(x, torch.tensor(weight), **settings).square().sum() / 2).backward()
    (result,) = exported(decomp.trace(gradient, x="f32[N, 4, H, W]"), "openvino", tmp_path)({"x": x.detach().numpy()})
    assert result.tolist() == x.grad.tolist()


def test_many_axes_do_not_get_the_kernel_of_few(tmp_path):
    def products(x, y):
        return p.concat((y * y).reshape(-1), (x * p.reduce_max(x, 1)[:, None]).reshape(-1))

    rng = np.random.default_rng(0)
    x, y = rng.random((2, 2, 2, 2, 2, 5, 3), np.float32), rng.random((4, 3), np.float32)
    (result,) = run("openvino", tmp_path, products, x=x, y=y)
    assert result.tolist() == [*(y * y).flat, *(x * x.max(1, keepdims=True)).flat]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_factor_after_one_grouped_convolution_does_not_reach_another_by_that_weight(is_frozen, tmp_path):
    def both(x, y, weight):
        weight = p.constant(np.ones((4, 1, 3), np.float32)) if is_frozen else weight
        return (ops.conv(x, weight, groups=2) + 1) * 5, ops.conv(y, weight, groups=2) * 7

    graph = decomp.trace(both, x="f32[N, 2, 3]", y="f32[N, 2, 3]", weight="f32[4, 1, 3]")
    arrays = {name: np.ones((4 if name == "weight" else 2, *x.shape[1:]), "f") for name, x in graph.inputs.items()}
    assert [set(each.flat) for each in exported(graph, "openvino", tmp_path)(arrays)] == [{20}, {21}]


def test_bools_are_not_bytes(tmp_path):
    def truths(x, index):
        truth = p.where(x < 9, x, 9).astype("bool")
        return truth, p.scatter_add(truth, index, truth, 0).astype("f32")

    results = run("openvino", tmp_path, truths, x=np.float32([-2, 0.25, 0]), index=[0, 0, 2])
    assert [each.tolist() for each in results] == [[True, True, False], [1, 1, 0]]


@pytest.mark.parametrize("is_transposed_inside", [False, True])
def test_a_loop_does_not_take_a_square_constant_for_its_transpose(is_transposed_inside, tmp_path):
    matrix = np.arange(256, dtype=np.float32).reshape(16, 16) % 7
    with Builder() as builder:
        x, weight = builder.input("x", "f32[T, N, 16]"), builder.input("w", "f32[16, 16]", matrix)
        outside = weight.mT

        def products(_, row):
            return None, {"plain": row @ weight, "transposed": row @ (weight.mT if is_transposed_inside else outside)}

        graph = builder.finish(decomp.scan(products, None, x)[1])
    results = exported(graph, "openvino", tmp_path)({"x": np.eye(16, dtype=np.float32)[None]})
    assert [each[0].tolist() for each in results] == [matrix.tolist(), matrix.T.tolist()]
