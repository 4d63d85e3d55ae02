"""What each primitive accepts, the type that it gives, and what it says when it refuses."""

import numpy as np
import pytest

import primitives as p
from primitives import DType, TensorType
from shape_infer import DecompError, FormatError, ShapeError
from tests.primitives.support import build, result_type, run


def test_there_are_at_most_forty_primitives_and_each_is_exported():
    assert len(p.NAMES) <= 40
    assert set(p.__all__) >= p.NAMES


@pytest.mark.parametrize(
    ("function", "types", "expected"),
    [
        (lambda x: p.iota(2 * x.shape[0] + 1), ["f32[N]"], "i64[2*N + 1]"),
        (lambda x: p.dim(x.size), ["f32[N, 3]"], "i64[]"),
        (lambda seed, x: p.uniform(seed, x.shape, 0), ["i64[]", "f64[N, 3]"], "f32[N, 3]"),
        (lambda x: x.astype("bool"), ["f16[N]"], "bool[N]"),
        (lambda x: x * 2, ["bf16[N]"], "bf16[N]"),
        (lambda x: x / x.shape[0], ["f64[N]"], "f64[N]"),
        (lambda x, y: x + y, ["f32[N, 1]", "f32[C]"], "f32[N, C]"),
        (lambda x, y: x + y, ["f32[N]", "f32[3]"], "f32[3]"),
        (lambda x, y: x + y, ["f32[A]", "f32[B]"], "f32[broadcast(A, B)]"),
        (lambda x: x <= 1, ["u8[N]"], "bool[N]"),
        (lambda c, x: p.where(c, x, 0), ["bool[N, 1]", "i32[C]"], "i32[N, C]"),
        (lambda x: x.reshape(x.shape[0], -1), ["f32[N, C, H]"], "f32[N, C*H]"),
        (lambda x: x.reshape(-1, 2), ["f32[N, 6]"], "f32[3*N, 2]"),
        (lambda x: p.transpose(x, (2, 0, -2)), ["f32[N, C, 3]"], "f32[3, N, C]"),
        (lambda x: x[::2], ["f32[N]"], "f32[(N + 1)//2]"),
        (lambda x: x[None, ..., 0], ["f32[N, 3]"], "f32[1, N]"),
        (lambda x: p.pad(x, [1], [x.shape[0]]), ["f32[N]"], "f32[2*N + 1]"),
        (lambda x, y: p.concat(x, y, axis=-1), ["f32[N, A]", "f32[N, B]"], "f32[N, A + B]"),
        (lambda x: p.reduce_sum(x, (0, -1)), ["i8[N, C, H]"], "i8[C]"),
        (lambda x: p.reduce_max(x), ["f32[N, C]"], "f32[]"),
        (lambda x: p.argsort(x, 0), ["f32[N, C]"], "i64[N, C]"),
        (lambda x, i: p.gather(x, i, 1), ["f32[N, C]", "i32[N, K]"], "f32[N, K]"),
        (lambda x: p.window(x, [3], 2), ["f32[N, 2*H + 1]"], "f32[N, 3, H]"),
        (lambda x: p.fold(x, [x.shape[2] + 2]), ["f32[N, 3, H]"], "f32[N, H + 2]"),
        (lambda a, b: a @ b, ["f32[B, 1, M, K]", "f32[H, K, N]"], "f32[B, H, M, N]"),
        (lambda a, b: a @ b, ["f32[K]", "f32[K]"], "f32[]"),
        (lambda x, w: p.convolve(x, w, 2, 1), ["f32[N, C, H]", "f32[O, C, 3]"], "f32[N, O, (H + 1)//2]"),
        (lambda x, w: p.convolve(x, w, input_dilation=2), ["f32[N, C, H]", "f32[O, C, 2]"], "f32[N, O, 2*H - 2]"),
    ],
)
def test_result_types(function, types, expected):
    assert result_type(function, *types) == expected


@pytest.mark.parametrize(
    ("function", "types", "op", "complaint"),
    [
        (p.exp, ["i64[3]"], "exp", "floating dtype, but is i64[3]"),
        (p.add, ["f32[3]", "f64[3]"], "add", "f32[3] and f64[3]"),
        (p.add, ["f32[3]", "f32[4]"], "add", "[3] and [4] should broadcast"),
        (p.sub, ["bool[3]", "bool[3]"], "sub", "does not take bool"),
        (lambda x: x * 0.5, ["i32[3]"], "mul", "0.5 is not a value of i32"),
        (lambda x: x + 256, ["u8[3]"], "add", "256 is not a value of u8"),
        (lambda x: x + "1", ["f32[3]"], "add", "got '1'"),
        (lambda x: p.where(x, x, x), ["f32[3]"], "where", "condition should have dtype bool"),
        (lambda x: x.astype("c64"), ["f32[3]"], "cast", "c64 is not one of"),
        (lambda x: x.reshape(4, -1), ["f32[6]"], "reshape", "as many elements as [4, -1]"),
        (lambda x: x.reshape(-1, -1), ["f32[6]"], "reshape", "negative size"),
        (lambda x: x.reshape([1] * 33), ["f32[]"], "reshape", "rank 33"),
        (lambda x: p.transpose(x, (0, 0)), ["f32[2, 2]"], "transpose", "each axis"),
        (lambda x: p.broadcast(x, (3, 3)), ["f32[2]"], "broadcast", "should broadcast to [3, 3]"),
        (lambda x: p.slice(x, [2], [2]), ["f32[3]"], "slice", "2 to 3 should lie within axis 0"),
        (lambda x: p.slice(x, [0], [2], 0), ["f32[3]"], "slice", "not 0"),
        (lambda x: p.pad(x, [-2], [-2]), ["f32[3]"], "pad", "negative size"),
        (lambda x: p.pad(x, [1], [1], np.nan), ["i64[3]"], "pad", "nan is not a value of i64"),
        (lambda x, y: p.concat(x, y), ["f32[2, 3]", "f32[2, 4]"], "concat", "Part 1 should be f32[2, 3]"),
        (lambda x: p.reduce_sum(x, 2), ["f32[2, 3]"], "reduce_sum", "Axis 2 is out of range for rank 2"),
        (lambda x: p.reduce_max(x, (1, -1)), ["f32[2, 3]"], "reduce_max", "one axis twice"),
        (lambda x: p.cumsum(x, 0), ["bool[2]"], "cumsum", "does not take bool"),
        (lambda x: p.argsort(x, 0.0), ["f32[2]"], "argsort", "should be an integer"),
        (lambda x: p.gather(x, x, 0), ["f32[2]"], "gather", "i64 or i32"),
        (lambda x, i: p.gather(x, i, 0), ["f32[2, 3]", "i64[5, 4]"], "gather", "index should be i64[5, 3]"),
        (lambda x, i: p.scatter_add(x, i, x, 0), ["f32[2]", "i64[5]"], "scatter_add", "updates should be f32[5]"),
        (lambda x: p.window(x, [5]), ["f32[3]"], "window", "[5] should fit in [3]"),
        (lambda x: p.window(x, [2], x.shape[0]), ["f32[N]"], "window", "static positive integers"),
        (lambda x: p.fold(x, [9]), ["f32[2, 3]"], "fold", "x should be f32[2, 8]"),
        (p.matmul, ["f32[2, 3]", "f32[4, 5]"], "matmul", "as many columns"),
        (p.convolve, ["f32[1, 3, 5]", "f32[2, 4, 1]"], "convolve", "should have 4 channels"),
        (lambda x, w: p.convolve(x, w, groups=2), ["f32[1, 4, 5]", "f32[3, 2, 1]"], "convolve", "into 2 groups"),
        (lambda x: p.uniform(x, [3], 0), ["i32[]"], "uniform", "seed should be i64[]"),
        (lambda x: p.iota(-1), ["f32[]"], "iota", "negative size"),
        (lambda x: p.constant(1j), ["f32[]"], "constant", "real numbers"),
    ],
)
def test_a_refusal_names_the_op_and_the_cause(function, types, op, complaint):
    with pytest.raises(ShapeError) as caught:
        build(function, *types)
    assert str(caught.value).startswith(op)
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: p.exp(np.ones(3)),
        lambda x: p.exp(),
        lambda x: p.transpose(x, None),
        lambda x: p.concat(),
        lambda x: x if x > 0 else -x,
        lambda x: list(x),
        lambda x: x[x],
        lambda x: x[0, 0],
        lambda x: x[::0],
        lambda x: x[0.5],
        lambda x: x[np.array([0, 1])],
        lambda x: x & x,
        lambda x: x.astype("i64") / 2,
        lambda x: x * float(x.shape[0]),
        lambda x: x * float(x[0]),
    ],
)
def test_misuse_while_tracing_is_a_decomp_error(misuse):
    with pytest.raises(DecompError):
        build(misuse, "f32[N]")


def test_a_value_cannot_leave_its_trace():
    stray = build(p.exp, "f32[3]").outputs["out0"]
    with pytest.raises(DecompError, match="another trace"):
        build(lambda x: x + stray, "f32[3]")
    with pytest.raises(DecompError, match="inside a function given to"):
        p.exp(stray)


def test_an_undecided_requirement_is_checked_when_the_graph_runs():
    graph = build(p.matmul, "f32[M, A]", "f32[B, N]")
    assert run(graph, np.ones((1, 2)), np.ones((2, 1))).tolist() == [[2.0]]
    with pytest.raises(ShapeError, match=r"(?s)matmul.*A == B, but A = 2, B = 3"):
        run(graph, np.ones((1, 2)), np.ones((3, 1)))


def test_a_requirement_outlives_the_dead_node_that_made_it():
    graph = build(lambda x: (x[4], x)[1], "f32[N]")
    assert not graph.nodes
    with pytest.raises(ShapeError, match="N = 4"):
        run(graph, np.ones(4))


@pytest.mark.parametrize("text", ["f32[N, 2*H]", "F32[N,2*H,]", " float32 [ N , H*2 ] "])
def test_a_type_reads_the_same_however_it_is_typed(text):
    assert str(TensorType.of(text)) == "f32[N, 2*H]"


@pytest.mark.parametrize("text", ["", "f32", "f32[N", "f32[N] x", "f32[1.5]", "[3]", 3])
def test_a_malformed_type_is_a_format_error(text):
    with pytest.raises(FormatError):
        TensorType.of(text)


def test_every_dtype_is_found_from_its_numpy_dtype():
    assert [DType.of(dtype.numpy) for dtype in DType] == list(DType)
