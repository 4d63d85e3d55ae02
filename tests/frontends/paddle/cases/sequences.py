"""The fused recurrent layers with their weights as inputs, the CTC loss, and dropout."""

import numpy as np

from tests.frontends.paddle.cases import F, case, chances, normal, single
from tests.frontends.paddle.programs import paddle


def recurrent(mode, gates):
    def layer(x, start, *weights):
        states = [start, start * start] if mode == "LSTM" else [start]
        out, _, lasts = paddle._C_ops.rnn(
            x, states, list(weights), None, paddle.zeros([1], "uint8"), 0.0, False, 3, 2, 1, mode, 0, False
        )
        return [out, *lasts]

    rows = 2 * gates
    weights = dict(a=(normal, f"{rows} 3"), b=(normal, f"{rows} 2"), c=(normal, f"{rows}"), d=(normal, f"{rows}"))
    return case(mode, layer, "H N 3", "1 N 2", **weights)


def ctc(x, labels):
    frames = paddle.ones_like(labels[:, 0], "int64") * paddle.shape(x)[0].astype("int64")
    return F.ctc_loss(x, labels, frames, paddle.full_like(frames, 2), reduction="none")


def refilled(x, mode, scale):
    """The mask is not Paddle's, so what it drops is put back."""
    dropped = F.dropout(x, 0.25, mode=mode)
    return dropped + x * scale * (dropped == 0).astype(x.dtype)


CASES = [
    recurrent("LSTM", 4),
    recurrent("GRU", 3),
    recurrent("RNN_TANH", 1),
    case("ctc_loss", ctc, "H N 3", draw=single, labels=(lambda rng, shape: np.int32(rng.integers(1, 3, shape)), "N 2")),
    case("dropout", lambda x: refilled(x, "upscale_in_train", 4 / 3), "N W", draw=chances),
    case("dropout-unscaled", lambda x: refilled(x, "downscale_in_infer", 1), "N W", draw=chances),
]
