"""With `index_dtype="i32"`, a size that is too large is refused, and never wraps around."""

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import ShapeError, UnsupportedOpError, ops
from primitives.ir.builder import Builder
from tests.decomposition.limits.chips import npu, runner, tensors_in

I32 = decomp.Target("i32", p.NAMES | {"scan", "cond", "read_size"}, index_dtype="i32")


def lowered(function, target=I32, **types):
    return decomp.decompose(decomp.trace(function, **types), target=target)


def test_inputs_outputs_and_all_between_become_i32():
    low = lowered(lambda x, i: (ops.argmax(x, axis=1) + i, p.argsort(x, 0)), x="f32[N, C]", i="i64[N]")
    assert [str(x.dtype) for x in (low.inputs["i"], *low.outputs.values())] == ["i32"] * 3
    assert all(x.dtype != "i64" for x in tensors_in(low))
    sums, order = runner(low)([[1, 5], [0, -1]], [10, 20])
    assert (sums.tolist(), order.tolist()) == ([11, 20], [[1, 1], [0, 0]])


def test_a_product_of_sizes_that_would_wrap_is_a_requirement():
    run = runner(lowered(lambda x: p.reduce_max(p.iota(x.shape[0]) * x.shape[1]), x="f32[N, M, 0]"))
    assert run(np.empty((2**10, 2**20, 0)))[0] == 1023 * 2**20
    with pytest.raises(ShapeError, match=r"(?s)indices in i32.*M\*N <= 2147483647"):
        run(np.empty((2**12, 2**20, 0)))


def test_a_remainder_requires_little_more_than_its_dividend():
    low = lowered(lambda x: p.iota(x.size) % (x.shape[1] * x.shape[2]), x="f32[N, H, W]")
    low.binder.bind({"x": (256, 1024, 1024)})
    with pytest.raises(ShapeError, match="i32"):
        low.binder.bind({"x": (2048, 1024, 1024)})


def stepped(step, times):
    def function(x):
        y = p.iota(x.shape[0])
        for _ in range(times):
            y = step(y, x.shape[0])
        return y

    return lowered(function, x="f32[N]")


@pytest.mark.parametrize("step", [lambda y, size: (3 * y + 1) % 7, lambda y, size: (y * y + 1) % size])
def test_a_remainder_is_no_larger_than_its_divisor(step):
    expected = np.arange(1000)
    for _ in range(30):
        expected = step(expected, 1000)
    assert runner(stepped(step, 30))(np.zeros(1000))[0].tolist() == expected.tolist()


def test_a_size_that_is_squared_again_and_again_is_refused():
    with pytest.raises(UnsupportedOpError, match="index_dtype=i32"):
        stepped(lambda y, size: y * y + size, 40)


def test_sizes_that_a_loop_multiplies_are_required_too():
    def scaled(x):
        return decomp.scan(lambda carry, at: (carry, at * x.shape[1]), 0.0, p.iota(x.shape[0]))[1]

    low = lowered(scaled, x="f32[N, M]")
    assert runner(low)(np.zeros((3, 5)))[0].tolist() == [0, 5, 10]
    with pytest.raises(ShapeError, match="i32"):
        low.binder.bind({"x": (2**16, 2**16)})


def test_what_a_loop_adds_up_is_required_but_not_what_it_only_keeps():
    def last_carry(step):
        def function(x):
            return decomp.scan(lambda carry, at: (step(carry, x.shape[1]), at), p.constant(0, "i64"), x)[0]

        return runner(lowered(function, x="f32[N, M, 0]"))

    added, kept = last_carry(lambda carry, size: carry + size), last_carry(lambda c, size: p.where(c < size, size, c))
    assert added(np.empty((5, 2**27, 0)))[0] == 5 * 2**27
    assert kept(np.empty((5, 2**29, 0)))[0] == 2**29
    with pytest.raises(ShapeError, match="i32"):
        added(np.empty((5, 2**29, 0)))


def test_a_long_search_is_bounded_quickly_and_tightly():
    low = lowered(ops.searchsorted, **dict(zip(ops.searchsorted.input_names, ["f32[N]", "f32[M]"])))
    low.binder.bind(dict(zip(low.inputs, [(10**6,), (10**6,)])))
    assert runner(low)([1, 3, 5], [0, 3, 9])[0].tolist() == [0, 1, 3]


def test_what_never_fits_is_refused_with_every_node_and_limit():
    def function(x, i, volume):
        return i * 2**40, p.iota(2**31 + 5), p.exp(volume), p.iota(decomp.read_size(i[0])), p.sin(x)

    with pytest.raises(UnsupportedOpError) as caught:
        target = npu(p.NAMES - {"sin"} | {"read_size"})
        lowered(function, target, x="f32[N]", i="i64[3]", volume="f32[1, 2, 3, 4, 5]")
    message = str(caught.value)
    assert "constant of i64[]: it breaks index_dtype=i32; it may reach 1099511627776." in message
    assert "iota of i64[2147483653]: it breaks index_dtype=i32" in message
    assert "it breaks max_rank=4; the input volume has 5 axes" in message
    assert "read_size of i64[]" in message and "sin of f32[N]" in message


def test_the_lowest_i32_fits_and_one_less_does_not():
    assert runner(lowered(lambda i: i == -(2**31), i="i64[N]"))([0, -(2**31)])[0].tolist() == [False, True]
    with pytest.raises(UnsupportedOpError, match="may reach 2147483649"):
        lowered(lambda i: i == -(2**31) - 1, i="i64[N]")


@pytest.mark.parametrize("use, error", [(lambda x: x + 1, UnsupportedOpError), (lambda x: x, ShapeError)])
def test_a_stored_value_has_to_fit(use, error):
    with Builder() as builder:
        table = builder.input("table", "i64[2]", np.array([1, 2**33]))
        graph = builder.finish({"out": use(table)})
    with pytest.raises(error, match="table holds 8589934592"):
        decomp.decompose(graph, target=I32)


def test_an_op_that_is_kept_takes_and_gives_i32():
    target = decomp.Target("whole", ["embedding", "argmax"], index_dtype="i32")
    low = lowered(lambda w, i: ops.argmax(ops.embedding(w, i), axis=1), target, w="f32[3, 2]", i="i64[N]")
    assert [(node.op.name, "index_dtype" in node.attrs) for node in low.nodes] == [
        ("embedding", False),
        ("argmax", True),
    ]
    assert runner(low)([[0, 1], [1, 0], [2, 3]], [1, 2])[0].tolist() == [0, 1]


@pytest.mark.parametrize("ops_of_target", [p.NAMES, p.NAMES - {"uniform"}], ids=["whole", "hashed"])
def test_random_bits_are_the_same_from_an_i32_seed(ops_of_target):
    graph = decomp.trace(lambda seed: p.uniform(seed, [3, 5], stream=2**32 - 1), seed="i64[]")
    low = decomp.decompose(graph, target=npu(ops_of_target))
    for seed in (0, -7, 2**31 - 1, -(2**31)):
        assert (runner(low)(seed)[0] == runner(graph)(seed)[0]).all()


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor", "shift_right"])
def test_bit_operations_on_integers_that_fit_are_those_of_i64(name):
    x, y = np.array([5, -7, 2**31 - 1, -(2**31), 9, -9]), np.array([3, 2, 31, 31, 40, 40])
    low = lowered(lambda x, y: getattr(ops, name)(x, y), x="i64[N]", y="i64[N]")
    assert runner(low)(x, y)[0].tolist() == getattr(np, name.replace("shift_right", "right_shift"))(x, y).tolist()


def test_static_index_arithmetic_becomes_constants():
    def function(x):
        return ops.tril(ops.interpolate(x, size=(50, 60), mode="linear"))

    low = lowered(function, npu(), x="f32[1, 2, 20, 30]")
    assert "iota" not in low.op_counts() and not any(x.dtype.is_integer for x in tensors_in(low))
    x = torch.randn(1, 2, 20, 30)
    expected = torch.nn.functional.interpolate(x.double(), (50, 60), mode="bilinear").tril()
    np.testing.assert_allclose(runner(low)(x)[0], expected, atol=2e-5)


def test_a_floor_that_is_made_of_casts_is_right_past_32_bits():
    target = decomp.Target("i32", p.NAMES - {"floor"}, index_dtype="i32")
    x = np.array([0.5, 2**26 - 0.5, 2**26, 2**31 + 0.5, 2**40 + 2**26 - 0.25, 2**52 - 0.5, 2**60, np.inf])
    x = np.concatenate([x, -x])
    (floors,) = runner(lowered(lambda x: p.floor(x), target, x="f64[N]"))(x)
    assert floors.tolist() == np.floor(x).tolist()
