"""Complex tensors and Fourier transforms, forward and backward, against the real Paddle at two sizes."""

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.programs import paddle, save_program, with_gradients

fft, signal = paddle.fft, paddle.signal


def pairs(x):
    return paddle.as_complex(x.reshape([0, 6, 2]))


def parts(x):
    z = pairs(x)
    return z.real(), z.imag(), z.abs(), z.angle(), paddle.as_real(z.conj() * z.exp() / (z + 3) - 2 * z)


def products(x):
    z = paddle.polar(x * x, x) * paddle.complex(x, x[0]) * (2 + 1j) + x.astype("complex64")
    return (z.T @ z).sum(0).imag(), paddle.einsum("ni,nj->ij", z, z).real(), paddle.concat([z, z])[:, 1:].mean().abs()


def filtered(x):
    out = paddle.zeros_like(fft.rfft(x))
    return fft.irfft(paddle.static.setitem(out, (slice(None), slice(0, 3)), fft.rfft(x)[:, :3] * pairs(x)[:, 3:]))


def frames(x):
    return (
        signal.overlap_add(signal.frame(x, 5, 2) ** 2, 3),
        signal.overlap_add(signal.frame(x.T, 4, 3, axis=0) ** 2, 1, axis=0),
    )


CASES = {
    "parts": parts,
    "products": products,
    "filtered": filtered,
    "frames": frames,
    "real forms": lambda x: fft.irfft(fft.ifft(fft.rfft(x, n=15, norm="ortho"), n=4), n=9, norm="forward"),
    "hermitian forms": lambda x: (fft.hfft(fft.ihfft(x) * fft.ihfft(x)), paddle.as_real(fft.ifft(x))),
    "a dynamic axis": lambda x: fft.irfft2(fft.fft(fft.rfft2(x), axis=0)),
    "spectrogram": lambda x: signal.istft(signal.stft(x, 6, 2, normalized=True) * 3, 6, 2),
    "stft op": lambda x: paddle._C_ops.stft(x, paddle.arange(1, 7, dtype="float32"), 6, 2, True, True).abs(),
}


@pytest.mark.parametrize("function", CASES.values(), ids=CASES)
def test_results_and_gradients_are_paddles(tmp_path, function):
    feeds = [{"x": np.random.default_rng(0).standard_normal((rows, 12)).astype(np.float32)} for rows in (2, 5)]
    saved = save_program(tmp_path, with_gradients(function, feeds[0], {"x": [-1, 12]}))
    run = decomp.compile(decomp.load(saved.path), "numpy")
    for feed in feeds:
        for ours, theirs in zip(run(**feed), saved.run(feed), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max(), strict=True)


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
