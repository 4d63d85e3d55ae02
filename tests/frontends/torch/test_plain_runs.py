"""Comparing the trace with a run in eager: what differs is said, and what means nothing is not."""

import queue

import numpy as np
import pytest
import torch
from torch import nn

import decomp

PADDING = torch.tensor([[False, False, True], [False, False, False]])


def frozen_encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_that_differs_only_at_padded_positions_raises_no_alarm():
    encoder, x = frozen_encoder(), torch.randn(2, 3, 4)
    graph = decomp.from_torch(encoder, kwargs={"src": x, "src_key_padding_mask": PADDING})
    ours = decomp.compile(graph, "numpy")(x.numpy(), PADDING.numpy())[0]
    np.testing.assert_allclose(ours[~PADDING], encoder(x, src_key_padding_mask=PADDING)[~PADDING], atol=1e-5)
    assert torch.backends.mha.get_fastpath_enabled()


def test_pooling_over_the_padded_positions_of_an_encoder_is_warned_of():
    encoder = frozen_encoder()
    with pytest.warns(decomp.CaptureWarning, match=r"test_plain_runs.py:\d+: .* padded positions"):
        decomp.from_torch(lambda x: encoder(x, src_key_padding_mask=PADDING).mean(1), [torch.randn(2, 3, 4)])


def test_a_difference_is_found_though_only_eager_draws_random_numbers():
    def noisy(x):
        return x + torch.rand(3) if type(x) is torch.Tensor else x * 1

    with pytest.warns(decomp.CaptureWarning, match="Run without capture"):
        decomp.from_torch(noisy, [torch.ones(3)])


def test_a_call_that_cannot_be_run_again_is_warned_of():
    scales = queue.Queue()
    scales.put(2.0)
    with pytest.warns(decomp.CaptureWarning, match=r"test_plain_runs.py:\d+: .* raises Empty"):
        decomp.from_torch(lambda x: x * scales.get_nowait(), [torch.ones(3)])


def test_a_call_that_raises_pytorchs_own_error_without_capture_is_warned_of():
    with pytest.warns(decomp.CaptureWarning, match=r"test_plain_runs.py:\d+: .* raises RuntimeError.*view size"):
        decomp.from_torch(lambda x: x.T.view(-1), [torch.ones(2, 3)])


def test_the_state_around_a_cond_is_checked_though_eager_could_not_compile_it():
    steps = []

    def counted(x):
        steps.append(1)
        return torch.cond(x.sum() > 0, lambda: x, x.sin) * len(steps)

    with pytest.warns(decomp.CaptureWarning, match="changes steps, and later steps depend"):
        decomp.from_torch(counted, [torch.ones(3)])
