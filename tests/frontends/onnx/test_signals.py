"""DFT, STFT and the windows at dynamic sizes: results against ONNX Runtime, and gradients against PyTorch."""

import numpy as np
import pytest
import torch

import decomp
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

HEAD = "<int64 one = {1}, int64 two = {2}, int64 five = {5}> { shape = Shape(x) length = Gather(shape, one)"


def spectrogram(z, window, onesided=True):
    return torch.stft(z, len(window), 2, window=window, center=False, onesided=onesided, return_complex=True).mT


#: The number of parts that x has, the nodes, and the same in PyTorch.
TRANSFORMS = {
    "complex": (2, "y = DFT(x)", torch.fft.fft),
    "inverse": (2, "y = DFT<inverse=1>(x)", torch.fft.ifft),
    "one-sided": (1, "y = DFT<onesided=1>(x)", torch.fft.rfft),
    "to a real signal": (2, "y = DFT<onesided=1, inverse=1>(x)", torch.fft.irfft),
    "padded by a size": (1, "n = Add(length, five) y = DFT(x, n)", lambda z: torch.fft.fft(z, z.shape[1] + 5)),
    "frames": (1, 'y = STFT(x, two, "", five)', lambda z: spectrogram(z, torch.ones(5, dtype=z.dtype))),
    "complex frames": (
        2,
        "w = HannWindow<output_datatype=11>(five) y = STFT<onesided=0>(x, two, w)",
        lambda z: spectrogram(z, torch.hann_window(5, dtype=torch.float64), onesided=False),
    ),
    "a window of dynamic size": (
        1,
        "n = Div(length, two) w = BlackmanWindow<output_datatype=11>(n) y = STFT(x, two, w)",
        lambda z: spectrogram(z, torch.blackman_window(z.shape[1] // 2, dtype=torch.float64)),
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_and_its_gradient_are_pytorchs_at_any_length(name, tmp_path):
    parts, nodes, in_torch = TRANSFORMS[name]
    path = saved(tmp_path, f"(double[B, L, {parts}] x) => (double[] y) {HEAD} {nodes} }}", opset=20)
    step = decomp.compile(decomp.vjp(decomp.load(path)), backend="numpy")
    tolerance = 1e-5 if "Window" in nodes else 1e-12  # the standard computes a window in f32
    for batch, length in [(1, 8), (3, 37)]:
        x = torch.randn(batch, length, parts, dtype=torch.float64, requires_grad=True)
        z = in_torch(torch.view_as_complex(x) if parts == 2 else x[..., 0])
        y = torch.view_as_real(z) if z.is_complex() else z[..., None]
        cotangent = torch.randn_like(y)
        results = step(x.detach().numpy(), cotangent.numpy())
        for result, expected in zip(results, (y.detach(), *torch.autograd.grad(y, x, cotangent)), strict=True):
            np.testing.assert_allclose(result, expected.numpy(), atol=tolerance, strict=True)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("kind", ["Hann", "Hamming", "Blackman"])
def test_a_window_takes_a_size_or_data(kind, periodic, tmp_path):
    window = f"{kind}Window<periodic={periodic}>"
    text = f"(float[1, L] x, int64 n) => (float[] y, float[] z) {HEAD} y = {window}(length) z = {window}(n) }}"
    feeds = [{"x": np.zeros((1, length), np.float32), "n": np.array(length + 3)} for length in (2, 7, 16)]
    assert_matches_onnx_runtime(saved(tmp_path, text, opset=20), feeds)


def test_the_axis_and_the_length_of_a_transform_may_come_from_data(tmp_path):
    path = saved(tmp_path, "(float[B, L, 1] x, int64 n, int64 axis) => (float[] y) { y = DFT(x, n, axis) }", opset=20)
    x, graph = np.random.default_rng(0).standard_normal((3, 7, 1), np.float32), decomp.load(path)
    for length, axis in [(4, 1), (9, -2), (5, 0)]:
        (y,) = run(graph, x, length, axis)
        np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(x, length, axis)[..., 0], atol=1e-5)
    with pytest.raises(decomp.DecompError, match=r"(?s)onnx\.DFT.*suit the operands"):
        run(graph, x, 4, 2)
