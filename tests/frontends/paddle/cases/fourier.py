"""Complex tensors and Fourier transforms."""

from tests.frontends.paddle.cases import case, single
from tests.frontends.paddle.programs import paddle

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


PROGRAMS = {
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
CASES = [case(name, function, "N 12", draw=single) for name, function in PROGRAMS.items()]
QUICK = set(PROGRAMS)
