"""Whole training and inference programs, against the real Paddle."""

import re

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.cases import case
from tests.frontends.paddle.comparison import assert_conforms, saved_case
from tests.frontends.paddle.programs import assert_matches_paddle, grad, paddle, save_program, static_mode
from tests.sweeps import some_as_sweeps, sweep

F = paddle.nn.functional
models = paddle.vision.models


def without_dropout(model):
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.Dropout):
            layer.p = 0.0
    return model


def classifier(make, channels, sizes):
    """In f64: in f32, batch norm over a few elements magnifies rounding until no two programs agree."""

    def build():
        paddle.set_default_dtype("float64")
        try:
            x = paddle.static.data("x", [-1, channels, *(sizes[0] if len(set(sizes)) == 1 else (-1, -1))], "float64")
            model = without_dropout(make(num_classes=5))
            loss = F.cross_entropy(model(x), paddle.static.data("label", [-1, 1], "int64"))
        finally:
            paddle.set_default_dtype("float32")
        return [loss, *grad(loss, [each for each in model.parameters() if not each.stop_gradient])]

    rng = np.random.default_rng(0)
    feeds = [
        {"x": rng.standard_normal((batch, channels, *size)), "label": rng.integers(0, 5, (batch, 1))}
        for batch, size in zip((2, 3), sizes)
    ]
    return build, feeds


def transformer(dropout=0.0):
    def build():
        x = paddle.static.data("x", [-1, -1, 16])
        model = paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(16, 2, 32, dropout), 2)
        loss = F.mse_loss(model(x), paddle.static.data("target", [-1, -1, 16]))
        return [loss, *grad(loss, model.parameters())]

    rng = np.random.default_rng(0)
    shapes = ((2, 5, 16), (3, 7, 16))
    return build, [{name: rng.standard_normal(shape, np.float32) for name in ("x", "target")} for shape in shapes]


LENET = classifier(models.LeNet, 1, [(28, 28)] * 2)
PROGRAMS = {
    "lenet": LENET,
    "resnet18": classifier(models.resnet18, 3, [(40, 33), (35, 48)]),
    "mobilenet_v2": classifier(lambda **settings: models.mobilenet_v2(scale=0.35, **settings), 3, [(40, 40)] * 2),
    "mobilenet_v3": classifier(models.mobilenet_v3_small, 3, [(40, 40)] * 2),
    "transformer": transformer(),
}


def tolerance_of(name):
    return 1e-5 if name == "transformer" else 1e-6


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_training_program_gives_paddles_loss_and_gradients_at_two_sizes(tmp_path, name):
    build, feeds = PROGRAMS[name]
    assert_matches_paddle(save_program(tmp_path, build), feeds, tolerance_of(name))


@pytest.mark.parametrize("name", some_as_sweeps(PROGRAMS, ["lenet"]))
def test_a_training_program_runs_natively(tmp_path, name):
    build, feeds = PROGRAMS[name]
    assert_matches_paddle(save_program(tmp_path, build, combined=False), feeds, tolerance_of(name), backend="native")


def test_a_program_that_paddle_has_partly_decomposed_loads(tmp_path):
    def build():
        x = paddle.static.data("x", [-1, 3, -1, -1])
        layers = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.PReLU(4), paddle.nn.GELU())
        loss = F.softmax(paddle.amax(layers(x), axis=[2, 3]))[:, 0].mean()
        paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
        try:
            with paddle.decomposition.decomp.prim_guard():
                (loss,) = paddle.decomposition.decompose(paddle.static.default_main_program(), [loss])
                return [loss, *grad(loss, layers.parameters())]
        finally:
            paddle.set_flags({"FLAGS_prim_enable_dynamic": False})

    rng = np.random.default_rng(0)
    feeds = [{"x": rng.standard_normal(shape, np.float32)} for shape in ((2, 3, 5, 6), (3, 3, 7, 4))]
    assert_matches_paddle(save_program(tmp_path, build), feeds, 1e-5)


@pytest.mark.parametrize(
    "normalized",
    [
        lambda x, w: F.layer_norm(x, 4, w, w),
        lambda x, w: F.group_norm(x, 2, 1e-3, w, w),
        lambda x, w: F.instance_norm(x, weight=w, bias=w),
    ],
    ids=["layer", "group", "instance"],
)
def test_a_gradient_that_paddle_has_decomposed_reads_the_statistics_of_the_forward_op(tmp_path, normalized):
    program = case("", normalized, "2 4 3 4", "4")
    paddle.base.core._set_prim_backward_enabled(True)
    try:
        saved, feeds = saved_case(tmp_path, program)
    finally:
        paddle.base.core._set_prim_backward_enabled(False)
    assert not any(op.name().endswith("norm_grad") for op in saved.program.global_block().ops)
    assert_conforms(program, saved, feeds)


def test_gradient_ops_stay_whole_and_sizes_are_shared(tmp_path):
    graph = decomp.load(save_program(tmp_path, LENET[0]).path)
    assert {"conv_grad": 2, "max_pool_grad": 2, "relu_grad": 2}.items() <= graph.op_counts().items()
    assert graph.input_names[:4] == ("x", "label", "conv2d_0.w_0", "conv2d_0.b_0")
    assert graph.size_names == ("x_dim0",)


def test_verify_compares_a_program_with_paddle(tmp_path):
    def build():
        x = paddle.static.data("x", [-1, 3])
        layer = paddle.nn.Linear(3, 2)
        loss = paddle.tanh(layer(x)).sum()
        return [loss, *grad(loss, layer.parameters())]

    graph = decomp.load(save_program(tmp_path, build).path)
    arrays = {"x": np.ones((2, 3), np.float32), **{name: array * 0 for name, array in graph.stored.items()}}
    assert [each.tolist() for each in graph.provenance.framework(arrays)] == [0, [[2, 2]] * 3, [2, 2]]


def test_without_fetch_ops_the_outputs_are_the_loss_and_the_gradients(tmp_path):
    saved = save_program(tmp_path, LENET[0], fetch=False)
    ours = decomp.compile(decomp.load(saved.path), backend="numpy")(**LENET[1][0])
    theirs = saved.run(LENET[1][0])
    assert sorted(each.sum() for each in ours) == pytest.approx(sorted(each.sum() for each in theirs), abs=1e-9)


def test_dropout_draws_from_the_seed_and_masks_its_gradient_alike(tmp_path):
    def build():
        x = paddle.static.data("x", [-1])
        x.stop_gradient = False
        out = F.dropout(x, 0.25)
        return [out, *grad(out.sum(), [x])]

    step = decomp.compile(decomp.load(save_program(tmp_path, build).path), backend="numpy")
    out, x_grad, seed = step(np.ones(4000, np.float32))
    assert np.unique(out).tolist() == pytest.approx([0, 4 / 3])
    assert (out == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert np.array_equal(out, x_grad)
    assert not np.array_equal(out, step(np.ones(4000, np.float32), seed=seed)[0])


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        *((name, {}) for name in ("SGD", "Momentum", "Adam", "AdamW")),
        *(sweep(name, {}) for name in ("Adagrad", "Adadelta", "Adamax", "RMSProp", "Lamb")),
        sweep("RMSProp", dict(momentum=0.5, centered=True)),
        sweep("Lamb", dict(lamb_weight_decay=0.0)),
    ],
)
def test_an_optimizers_step_trains_as_in_paddle(tmp_path, optimizer, settings):
    def build():
        model = paddle.nn.Sequential(paddle.nn.Linear(3, 4, bias_attr=False), paddle.nn.BatchNorm1D(4))
        loss = paddle.exp(model(paddle.static.data("x", [-1, 3]))).mean()
        getattr(paddle.optimizer, optimizer)(0.1, parameters=model.parameters(), **settings).minimize(loss)
        return [loss, model[1]._variance]

    saved = save_program(tmp_path, build, combined=False)
    graph = decomp.load(saved.path)
    step, state = decomp.compile(graph, backend="numpy"), {}
    for x in np.random.default_rng(0).standard_normal((4, 6, 3), np.float32):
        results = step(x, **state)
        state = {name.removesuffix(".new"): results[name] for name in graph.output_names[2:]}
        for ours, theirs in zip(results, saved.run({"x": x})):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4)


class Small(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = paddle.nn.Conv2D(2, 3, 3, padding=1), paddle.nn.BatchNorm2D(3)
        self.register_buffer("offsets", paddle.arange(3))

    def forward(self, x):
        y = F.dropout(self.norm(self.conv(x)), 0.5, training=self.training)
        return y.reshape([x.shape[0], 3, x.shape[2] * x.shape[3]]).mean(-1) + self.offsets.astype("float32")


def test_a_model_from_jit_save_runs_at_any_size_and_can_be_trained(tmp_path):
    model = Small()
    model.eval()
    paddle.jit.save(model, str(tmp_path / "small"), [paddle.static.InputSpec([None, 2, None, None], name="x")])
    graph = decomp.load(tmp_path / "small.json")
    for shape in ((1, 2, 4, 5), (3, 2, 2, 2)):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        (ours,) = decomp.compile(graph, backend="numpy")(x)
        np.testing.assert_allclose(ours, model(paddle.to_tensor(x)).numpy(), atol=1e-5)
    assert graph.stored.keys() - graph.frozen == {each.name for each in model.parameters() if not each.stop_gradient}


def test_a_model_from_save_inference_model_loads(tmp_path):
    x = np.ones((2, 3), np.float32)
    with static_mode(), paddle.static.program_guard(paddle.static.Program(), startup := paddle.static.Program()):
        data = paddle.static.data("x", [-1, 3])
        out, executor = F.softmax(paddle.nn.Linear(3, 4)(data)), paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        (expected,) = executor.run(feed={"x": x}, fetch_list=[out])
        paddle.static.save_inference_model(str(tmp_path / "model"), [data], [out], executor)
    np.testing.assert_allclose(
        decomp.compile(decomp.load(tmp_path / "model.json"), backend="numpy")(x)[0], expected, 1e-6
    )


def test_a_gradient_op_is_placed_in_the_layer_of_its_forward_op(tmp_path):
    def build():
        layers = paddle.nn.Sequential(paddle.nn.Linear(3, 3), paddle.nn.Tanh())
        loss = layers(paddle.static.data("x", [2, 3])).sum()
        return [loss, *paddle.static.gradients([loss], layers.parameters())]

    graph = decomp.load(save_program(tmp_path, build).path)
    layers = {node.origin.op: node.origin.place.partition(" in ")[2] for node in graph.nodes}
    outer = layers["pd_op.matmul"].partition("/")[0]  # Paddle numbers it by how many the process has called
    assert re.fullmatch(r"Sequential(_\d+)?", outer)
    assert layers["pd_op.matmul_grad"] == layers["pd_op.add_grad"] == f"{outer}/Linear"
    assert layers["pd_op.tanh_grad"] == f"{outer}/Tanh"
