"""Complex tensors at the edges of a program, and in its loops."""

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.programs import paddle, save_program


@pytest.mark.parametrize("combined", [True, False])
def test_complex_inputs_weights_and_outputs_have_a_last_axis_for_their_parts(tmp_path, combined):
    def build():
        weight = paddle.nn.initializer.Normal()
        stored = paddle.nn.Layer().create_parameter([2], dtype="complex64", default_initializer=weight)
        return [paddle.static.data("z", [-1, 2], "complex64") * stored]

    saved = save_program(tmp_path, build, combined=combined)
    graph, (expected,) = decomp.load(saved.path), saved.run({"z": np.array([[1j, 2]], np.complex64)})
    (result,) = decomp.compile(graph, "numpy")(z=np.array([[[0, 1], [2, 0]]], np.float32))
    np.testing.assert_array_equal(result, np.stack([expected.real, expected.imag], axis=-1))
    report = decomp.verify(graph)
    assert report.ok and "Paddle" in str(report), report


def test_a_loop_carries_a_complex_tensor(tmp_path):
    def build():
        first = [paddle.zeros([], "int64"), paddle.static.data("z", [1], "complex64")]
        count = paddle.static.data("count", [], "int64")
        return paddle.static.nn.while_loop(lambda i, z: i < count, lambda i, z: [i + 1, z * z], first)[1:]

    run = decomp.compile(decomp.load(save_program(tmp_path, build).path), "numpy")
    assert [run(z=[[1, 1]], count=count)[0].tolist() for count in (1, 2)] == [[[0, 2]], [[-4, 0]]]


def test_a_sum_may_change_to_or_from_a_complex_dtype(tmp_path):
    def build():
        counts, z = paddle.static.data("counts", [2], "int64"), paddle.static.data("z", [2], "complex64")
        return [counts.sum(dtype="complex64"), z.sum(dtype="bool")]

    run = decomp.compile(decomp.load(save_program(tmp_path, build).path), "numpy")
    assert [each.tolist() for each in run(counts=[1, 2], z=[[0, 1], [0, 0]])] == [[3, 0], True]


def test_another_op_on_a_complex_tensor_is_refused_by_name(tmp_path):
    saved = save_program(tmp_path, lambda: [paddle.tanh(paddle.static.data("z", [2], "complex64"))])
    with pytest.raises(decomp.UnsupportedOpError, match=r"pd_op.tanh .*no translation for complex tensors"):
        decomp.load(saved.path)
