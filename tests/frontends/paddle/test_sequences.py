"""The fused recurrent layers and the CTC loss, against the real Paddle, at two sizes of one saved program."""

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.programs import grad, paddle, save_program, with_gradients
from tests.sweeps import sweep

nn = paddle.nn


def assert_same_results(saved, *feeds):
    run = decomp.compile(decomp.load(saved.path), "numpy")
    for feed in feeds:
        for ours, theirs in zip(run(**feed), saved.run(feed), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def training_program(make, has_lengths):
    def build():
        x, layer = paddle.static.data("x", [-1, -1, 3]), make()
        x.stop_gradient = False
        out, states = layer(x, sequence_length=paddle.static.data("lengths", [-1], "int64") if has_lengths else None)
        results = [out, *(states if isinstance(states, tuple) else [states])]
        loss = paddle.add_n([paddle.sin(each).sum() for each in results])
        return [*results, *grad(loss, [x, *layer._all_weights])]

    return build


@pytest.mark.parametrize(
    ("make", "has_lengths"),
    [
        (lambda: nn.LSTM(3, 4, num_layers=2, direction="bidirect"), True),
        (lambda: nn.GRU(3, 4, num_layers=2, time_major=True), False),
        (lambda: nn.SimpleRNN(3, 4, activation="relu"), False),
    ],
    ids=["LSTM", "GRU", "RNN"],
)
def test_a_recurrent_layer_has_paddles_results_and_gradients(tmp_path, make, has_lengths):
    feeds = [dict(x=noise(3, 5, 3), lengths=np.array([2, 5, 1])), dict(x=noise(1, 2, 3), lengths=np.array([2]))]
    feeds = [feed if has_lengths else dict(x=feed["x"]) for feed in feeds]
    assert_same_results(save_program(tmp_path, training_program(make, has_lengths)), *feeds)


def test_the_gradient_has_the_dropout_masks_of_the_forward_op(tmp_path):
    saved = save_program(tmp_path, training_program(lambda: nn.GRU(3, 4, num_layers=2, dropout=0.5), False))
    run, x = decomp.compile(decomp.load(saved.path), "numpy"), noise(2, 4, 3)

    def loss(x, seed=0):
        return sum(np.sin(each).sum(dtype=np.float64) for each in run(x, seed=np.int64(seed))[:2])

    nudge = 1e-2 * np.cos(x)
    assert loss(x) != loss(x, seed=1)
    assert (loss(x + nudge) - loss(x - nudge)) / 2 == pytest.approx((run(x)[2] * nudge).sum(), rel=1e-2)


def test_a_layer_that_was_saved_for_inference_loads(tmp_path):
    layer, x = nn.LSTM(3, 4, num_layers=2, dropout=0.5), noise(2, 6, 3)
    layer.eval()
    out, states = layer(paddle.to_tensor(x))
    paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec([-1, -1, 3], name="x")])
    for ours, theirs in zip(
        decomp.compile(decomp.load(tmp_path / "model.json"), "numpy")(x), [out, *states], strict=True
    ):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.RNN(nn.LSTMCell(3, 4)),
        sweep(lambda: nn.BiRNN(nn.GRUCell(3, 4), nn.SimpleRNNCell(3, 4))),
        sweep(lambda: nn.LSTM(3, 4, proj_size=2)),
    ],
    ids=["RNN", "BiRNN", "projection"],
)
def test_a_layer_that_loops_over_a_cell_runs_at_any_length(tmp_path, make):
    layer = make()
    paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec([-1, -1, 3], name="x")])
    run = decomp.compile(decomp.load(tmp_path / "model.json"), "numpy")
    for x in (noise(2, 5, 3), noise(3, 1, 3)):
        for ours, theirs in zip(run(x), paddle.utils.flatten(layer(paddle.to_tensor(x))), strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(("reads", "complaint"), [(True, "only the last item"), (False, "only at its length")])
def test_a_loop_that_keeps_using_the_first_item_of_a_list_fails(tmp_path, reads, complaint):
    def build():
        x, i = paddle.static.data("x", [-1, 3]), paddle.zeros([1], "int64")
        items = paddle.tensor.array_write(x[0], i)

        def trip(i):
            item = paddle.tensor.array_read(items, i * 0) if reads else x[0]
            paddle.tensor.array_write(item + 1, i + 1 if reads else i * 0, items)
            return [i + 1]

        paddle.static.nn.while_loop(lambda i: i < paddle.shape(x)[0], trip, [i])
        return [paddle.tensor.manipulation.tensor_array_to_tensor(items, 0, use_stack=True)[0]]

    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.compile(decomp.load(save_program(tmp_path, build).path), "numpy")(noise(3, 3))


def test_the_weights_of_a_layer_are_not_among_the_results_that_nothing_reads(tmp_path):
    saved = save_program(tmp_path, lambda: [nn.GRU(3, 4)(paddle.static.data("x", [-1, -1, 3]))[0]], fetch=False)
    results = decomp.compile(decomp.load(saved.path), "numpy")(noise(2, 5, 3))
    assert [each.shape for each in results] == [(1, 2, 4), (2, 5, 4)]


@pytest.mark.parametrize("norm_by_times", [False, True])
def test_ctc_has_paddles_loss_and_gradient_also_where_the_frames_are_too_few(tmp_path, norm_by_times):
    def feed(frames, labels, input_lengths, label_lengths):
        arrays = np.array(labels, np.int32), np.array(input_lengths), np.array(label_lengths)
        return dict(zip(("x", "labels", "frames", "lengths"), (noise(frames, len(labels), 3), *arrays)))

    def losses(*operands):
        return nn.functional.ctc_loss(*operands, blank=2, reduction="none", norm_by_times=norm_by_times)

    feeds = feed(3, [[1, 1], [1, 0], [1, 1], [0, 1]], [2, 2, 3, 1], [2, 2, 0, 2]), feed(6, [[0, 0, 1]], [5], [3])
    shapes = dict(x=[-1, -1, 3], labels=[-1, -1], frames=[-1], lengths=[-1])
    assert_same_results(save_program(tmp_path, with_gradients(losses, feeds[0], shapes)), *feeds)
