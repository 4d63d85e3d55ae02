"""Fourier transforms: their derivatives against PyTorch, and their error against NumPy's long doubles."""

import numpy as np
import pytest

import decomp
import primitives
from decomp import ops
from primitives import TensorType
from tests.ops.batches import noise
from tests.ops.calls import SIZES, at_sizes, draw
from tests.ops.derivatives import Derivatives, reference_of

EXAMPLES = [
    pytest.param(op, example, id=f"{op.name}-{number}", marks=pytest.mark.sweep if number == 2 else ())
    for op in (ops.fft, ops.rfft, ops.irfft, ops.stft, ops.istft)
    for number, example in enumerate(op.spec.examples)
]


def mixed(results):
    """One result that depends on both parts, and not linearly, so that it has a second derivative."""
    real, imag = results if isinstance(results, tuple) else (results, 1)
    return real * (real + 2 * imag)


@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_results_and_two_derivatives_match_pytorch(op, example):
    types = {name: TensorType.of(example[name].replace("f32", "f64")) for name in op.input_names if name in example}
    attrs = {name: example[name] for name in op.attribute_names if name in example}
    derivatives, reference = Derivatives(lambda **x: mixed(op(**x, **attrs)), types), reference_of(op, **attrs)
    for sizes in (SIZES, dict.fromkeys(SIZES, 1), SIZES | dict(N=0)):
        arrays = draw(op, {name: at_sizes(type, sizes) for name, type in types.items()} | attrs)
        derivatives.assert_match(lambda **x: mixed(reference(**x)), **arrays)


def transforms(real, imag):
    return *ops.fft(real, imag), *ops.rfft(real), ops.irfft(real, imag, sizes=real.shape[1])


def assert_accurate(run, length, dtype):
    real, imag = (noise(2, length, seed=seed).astype(dtype) for seed in (0, 1))
    a, b, c, d, signal = (result.astype(np.longdouble) for result in run(real, imag))
    z = real.astype(np.longdouble) + 1j * imag
    pairs = (a + 1j * b, np.fft.fft(z)), (c + 1j * d, np.fft.rfft(z.real)), (signal, np.fft.irfft(z, length))
    for ours, exact in pairs:
        assert np.linalg.norm(ours - exact) <= 5 * np.finfo(dtype).eps * np.linalg.norm(exact), length


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_one_graph_is_accurate_at_every_length(name, dtype):
    run = decomp.compile(decomp.trace(transforms, real=f"{name}[B, T]", imag=f"{name}[B, T]"), "numpy")
    for length in (1, 2, 3, 8, 9, 255, 256, 257, 4095, 4096):
        assert_accurate(run, length, dtype)
    with pytest.raises(decomp.ShapeError, match="at least one point"):
        run(*np.zeros((2, 2, 0), dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("length", ["T", 65537])
def test_a_long_prime_length_is_as_accurate(length):
    graph = decomp.trace(transforms, real=f"f32[B, {length}]", imag=f"f32[B, {length}]")
    assert_accurate(decomp.compile(graph), 65537, np.float32)


@pytest.mark.parametrize("length", [1, 2, 33, 127, 131, 400, 2 * 37 * 41, 2048])
def test_a_static_length_is_accurate_and_needs_only_the_primitives(length):
    for name, dtype in ("f32", np.float32), ("f64", np.float64):
        graph = decomp.decompose(decomp.trace(transforms, real=f"{name}[B, {length}]", imag=f"{name}[B, {length}]"))
        assert set(graph.op_counts()) <= primitives.NAMES
        assert_accurate(decomp.compile(graph, "numpy"), length, dtype)


def test_a_dynamic_length_is_read_from_shapes_and_not_from_data():
    counts = decomp.decompose(decomp.trace(ops.rfft, x="f32[B, T]")).op_counts()
    assert set(counts) - primitives.NAMES == {"scan"}


def test_frequencies_that_have_to_be_real_are_exactly_so():
    run = decomp.compile(decomp.trace(ops.rfft, x="f32[B, T]"), "numpy")
    ends = run(noise(20, 14).astype(np.float32))[1][:, [0, -1]]
    assert not ends.any()
    assert not np.signbit(ends).any()


def test_a_nan_stays_in_its_own_signal():
    x = noise(3, 10)
    x[1, 4] = np.nan
    real, _ = decomp.compile(decomp.trace(ops.rfft, x="f64[B, T]"), "numpy")(x)
    np.testing.assert_allclose(real, np.fft.rfft(x).real, atol=1e-12)


def test_a_sample_under_no_window_is_an_error():
    graph = decomp.trace(lambda x, window: ops.istft(x, x, window, size=4, hop=4), x="f64[T, 3]", window="f64[4]")
    with pytest.raises(decomp.DecompError, match="no weight"):
        decomp.compile(graph, "numpy")(noise(2, 3), np.arange(4.0))
