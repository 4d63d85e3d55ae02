"""Each translation, forward and backward, against the real Paddle, at two sizes of one saved program."""

import itertools

import numpy as np
import pytest

from tests.frontends.paddle.programs import assert_matches_paddle, paddle, save_program, with_gradients

F = paddle.nn.functional
SIZES = ({"N": 2, "D": 4, "H": 6, "W": 7}, {"N": 3, "D": 5, "H": 9, "W": 4})


def normal(rng, shape):
    return rng.standard_normal(shape)


def single(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def chances(rng, shape):
    return rng.uniform(0.05, 0.95, shape)


def on_kinks(rng, shape):
    """Few distinct values, so there are ties, and each lies on some op's kink."""
    return rng.choice([-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0], shape)


def classes(rng, shape):
    return rng.integers(0, 3, shape)


def case(name, function, *shapes, draw=normal, **others):
    """Inputs are x, y and z, of these shapes; `others` are more of them, as `(draw, shape)`."""
    inputs = {name: (draw, shape) for name, shape in zip("xyz", shapes)} | others
    return pytest.param(function, inputs, id=name)


def unary(name, *settings, owner=F, draw=normal, **keywords):
    return case(name, lambda x: getattr(owner, name)(x, *settings, **keywords), "N 3 W", draw=draw)


def extremes():
    for name, (axis, keepdim) in itertools.product(
        ("amax", "amin", "max", "min"), [(None, False), ([0, -1], True), (1, False)]
    ):
        function = getattr(paddle, name)
        yield case(f"{name}-{axis}", lambda x, f=function, a=axis, k=keepdim: f(x, a, k), "N 3 H W", draw=on_kinks)


def prelus():
    yield case("prelu-all", F.prelu, "N 3 H", "1", draw=on_kinks)
    yield case("prelu-channel", F.prelu, "N 3 H W", "3", draw=on_kinks)
    yield case("prelu-rows", F.prelu, "N 3", "3", draw=on_kinks)
    yield case("prelu-last", lambda x, y: F.prelu(x, y, "NHWC"), "N H W 3", "3", draw=on_kinks)
    yield case(
        "prelu-element", lambda x, y: paddle._C_ops.prelu(x, y, "NCHW", "element"), "N 3 2", "1 3 2", draw=on_kinks
    )


def convolutions():
    def conv(name, x, weight, draw=normal, **settings):
        label = "-".join([name, *map(str, settings.values())])
        return case(label, lambda x, y: getattr(F, name)(x, y, **settings), x, weight, draw=draw)

    yield conv("conv1d", "N 2 H", "3 2 3", stride=2, padding=1)
    yield conv("conv2d", "N 4 H W", "6 2 3 2", stride=[2, 1], padding=[1, 0, 2, 1], dilation=[1, 2], groups=2)
    yield conv("conv2d", "N 2 H W", "3 2 4 3", stride=2, padding="SAME")
    yield conv("conv2d", "N 2 H W", "3 2 2 2", padding="SAME", dilation=2)
    yield conv("conv2d", "N H W 2", "3 2 3 2", padding="VALID", data_format="NHWC")
    yield conv("conv2d", "N 3 H W", "6 1 3 3", padding=1, groups=3)
    yield conv("conv2d", "N H W 3", "3 1 3 3", padding=[1, 2], groups=3, data_format="NHWC")
    yield conv("conv3d", "N 2 D H W", "2 1 2 3 2", stride=[1, 2, 3], padding=[0, 1, 1], groups=2)
    yield conv("conv3d", "N D H W 2", "2 2 2 3 2", stride=2, padding="SAME", data_format="NDHWC")
    yield conv("conv1d_transpose", "N 2 H", "2 3 3", stride=2, padding=1)
    yield conv("conv2d_transpose", "N 4 3 5", "4 3 3 2", stride=[2, 3], padding=[1, 0], output_padding=1, groups=2)
    yield conv("conv2d_transpose", "N 2 H W", "2 3 3 3", stride=2, padding=[1, 0, 0, 2], dilation=2)
    yield conv("conv2d_transpose", "N H W 2", "2 3 3 4", stride=2, padding="SAME", data_format="NHWC")
    yield conv("conv2d_transpose", "N 2 3 4", "2 1 3 3", stride=2, output_size=[8, 9], groups=2)
    yield case(
        "conv2d_transpose-sized",
        lambda x, y: F.conv2d_transpose(x, y, stride=2, padding=1, output_size=paddle.shape(x)[2:] * 2),
        "N 2 H W",
        "2 3 3 3",
    )
    yield conv("conv3d_transpose", "N 2 2 3 4", "2 2 2 2 3", stride=2, padding=[0, 1, 1], output_padding=[1, 0, 1])
    yield conv("conv3d_transpose", "N D H W 2", "2 2 2 2 3", stride=2, padding="VALID", data_format="NDHWC")


def interpolations():
    modes = [("nearest", 2), ("nearest", 3), ("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
    for (mode, rank), (corners, align_mode) in itertools.product(modes, [(False, 0), (False, 1), (True, 0)]):
        if (mode == "nearest" and corners) or (align_mode and "linear" not in mode):
            continue

        def resized(x, mode=mode, rank=rank, settings=dict(align_corners=corners, align_mode=align_mode)):  # noqa: B006
            # For a single output in one dimension, Paddle's gradient is not that of its own forward kernel.
            targets = [dict(size=[3, 11, 1 if rank > 1 else 2][-rank:]), dict(size=[1, 5, 8][-rank:])]
            targets += [dict(scale_factor=scales[-rank:]) for scales in ([2.0, 0.7, 1.5], [1.1] * 3, [1.2, 1.1, 2.3])]
            return [F.interpolate(x, mode=mode, **settings, **target) for target in targets]

        shape = " ".join(["N 2", *"DHW"[-rank:]])
        yield case(f"{mode}-{rank}d-{corners}-{align_mode}", resized, shape, draw=single)
    yield case(
        "bilinear-last", lambda x: F.interpolate(x, [5, 9], mode="bilinear", data_format="NHWC"), "N H W 2", draw=single
    )
    yield case("nearest-sized", lambda x: F.interpolate(x, paddle.shape(x)[2:] * 2 + 1), "N 2 H W")
    yield case(
        "bilinear-listed", lambda x: F.interpolate(x, [paddle.shape(x)[3], 5], mode="bilinear"), "N 2 H W", draw=single
    )
    for mode, corners in itertools.product(("bilinear", "bicubic"), (False, True)):

        def smoothed(x, mode=mode, corners=corners):
            targets = [dict(size=size) for size in ([3, 9], [1, 4])]
            targets += [dict(scale_factor=scales) for scales in ([0.5, 1.5], [0.7, 1.1], [1.1, 1.1])]
            return [F.interpolate(x, mode=mode, align_corners=corners, antialias=True, **each) for each in targets]

        yield case(f"{mode}-antialias-{corners}", smoothed, "N 2 H W", draw=single)
    yield case("area", lambda x: F.interpolate(x, [3, 2], mode="area"), "N 2 H W")


def images():
    def image(name, *settings, shape="N 4 H W", draw=normal, **keywords):
        label = "-".join([name, *map(str, [*settings, *keywords.values()])])
        return case(label, lambda x: getattr(F, name)(x, *settings, **keywords), shape, draw=draw)

    yield image("max_pool2d", 3, 2, 1, draw=on_kinks)
    yield image("max_pool2d", 3, 2, ceil_mode=True)
    yield image("max_pool2d", 2, 2, "SAME", data_format="NHWC", shape="N H W 2")
    yield image("max_pool2d", 2, return_mask=True)
    yield image("max_pool1d", 2, shape="N 2 H")
    yield image("max_pool3d", 2, 1, shape="N 2 D H W")
    yield image("avg_pool2d", 3, 2, 1)
    yield image("avg_pool2d", 3, 2, 1, exclusive=False)
    yield image("avg_pool2d", 3, 2, 1, ceil_mode=True, exclusive=False)
    yield image("avg_pool2d", 3, 2, ceil_mode=True)
    yield image("avg_pool2d", 3, 1, [1, 0, 2, 1], exclusive=False)
    yield image("avg_pool3d", 2, 2, "SAME", shape="N 2 D H W")
    yield image("adaptive_avg_pool2d", 1)
    yield image("adaptive_avg_pool2d", [4, 3])
    yield image("adaptive_max_pool2d", [4, 3])
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield image("pad", [1, 2, 0, 3], mode, 1.5)
    yield image("pad", [1, 0, 0, 0, 2, 1, 0, 3])
    yield image("pad", [1, 2, 0, 1], "reflect", data_format="NHWC", shape="N H W 2")
    yield image("pixel_shuffle", 2)
    yield image("pixel_unshuffle", 2, "NHWC", shape="N 4 6 3")
    yield image("channel_shuffle", 2, shape="N 6 H W")
    yield image("unfold", [2, 3], 2, [1, 0, 0, 1], shape="N 2 5 6")
    yield image("fold", [4, 5], 2, shape="2 8 12")
    yield image("affine_grid", [2, 1, 3, 4], shape="2 2 3")
    yield case("unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), "N 2 4 6")
    yield case("grid_sample", lambda x, y: F.grid_sample(x, y, align_corners=False), "N 2 H W", "N 3 2 2")


def elementwise():
    smooth = "asinh atan cos cosh erf exp expm1 sin sinh square tan tanh stanh sign floor ceil round trunc"
    yield from (unary(name, owner=paddle) for name in smooth.split())
    inside = "acos asin atanh log log1p log2 log10 lgamma logit reciprocal rsqrt sqrt"
    yield from (unary(name, owner=paddle, draw=chances) for name in inside.split())
    kinked = "relu relu6 leaky_relu hardsigmoid hardswish hardtanh hardshrink softshrink thresholded_relu elu celu selu"
    yield from (unary(name, draw=on_kinks) for name in kinked.split())
    curves = "gelu silu swish mish sigmoid softplus softsign log_sigmoid tanhshrink softmax log_softmax normalize"
    yield from (unary(name) for name in curves.split())
    yield unary("abs", owner=paddle, draw=on_kinks)
    yield unary("clip", -1.0, 0.5, owner=paddle, draw=on_kinks)
    yield unary("scale", 2.5, 1.0, False, owner=paddle)
    yield unary("pow", 3.0, owner=paddle)
    yield case("gelu-tanh", lambda x: F.gelu(x, True), "N W")
    yield case("swiglu", lambda x, y: [F.swiglu(x, y), F.swiglu(x)], "N 4", "N 4")
    for name in ("add", "subtract", "multiply", "divide", "pow", "remainder", "atan2"):
        yield case(name, getattr(paddle, name), "N 3 W", "N 3 W" if name == "atan2" else "3 1", draw=chances)
    for name in ("maximum", "minimum", "fmax", "fmin", "equal", "less_than", "greater_equal", "not_equal"):
        yield case(name, getattr(paddle, name), "N 3 W", "W", draw=on_kinks)
    yield case(
        "logic", lambda x: [(x > 0) & (x < 1), ~(x > 0), paddle.logical_xor(x > 0, x < 1), paddle.isnan(x)], "N W"
    )
    yield case("integers", lambda i: [(i - 1) // 2, (i - 1) % 2, i * 3 + 1, i.astype("float32")], i=(classes, "N W"))
    yield case("where", lambda x, y: paddle.where(x > y, x, 2 * y), "N W", "N W")
    yield case("masked_fill", lambda x: paddle.masked_fill(x, x > 0, 2.0), "N W")
    yield case("lerp", paddle.lerp, "N W", "N W", "W")
    yield case("cast", lambda x: x.astype("float64") * 2, "N W", draw=single)
    yield case("detach", lambda x: x.detach() * x, "N W")


def reductions():
    for name in ("sum", "mean", "prod", "logsumexp", "var", "std"):
        function = getattr(paddle, name)
        yield case(name, lambda x, f=function: [f(x), f(x, [0, 2]), f(x, -1, keepdim=True)], "N 3 W")
    yield case("argmax", lambda x: [x.argmax(), x.argmax(1, True), x.argmin(-1), (x > 0).any(1), (x > 0).all()], "N W")
    yield case(
        "norm",
        lambda x: [paddle.norm(x), paddle.norm(x, 1, 1), paddle.norm(x, 3, -1), paddle.norm(x, "fro", [0, 1])],
        "N W",
    )
    yield case("dist", paddle.dist, "N W", "N W")
    yield case("cumsum", lambda x: [x.cumsum(), x.cumsum(1), paddle.cumprod(x, 0)], "N W")
    yield case("logcumsumexp", lambda x: [paddle.logcumsumexp(x), paddle.logcumsumexp(x, 1)], "N W")
    yield case("trace", lambda x: [paddle.trace(x), paddle.trace(x, 1, 1, 2)], "N H W")
    yield case("reduce_as", paddle.reduce_as, "N H W", fixed=(normal, "1 W"))
    yield case("topk", lambda x: [*x.topk(2), *x.topk(1, 0, False), x.sort(1, True), x.argsort(0)], "N W")


def matrices():
    yield case("matmul", lambda x, y: paddle.matmul(x, y, True, True), "N W 3", "4 W")
    yield case("matmul-vector", paddle.matmul, "N H W", "W")
    yield case("bmm", paddle.bmm, "N H W", "N W 2")
    yield case("linear", F.linear, "N H 3", "3 2", "2")
    yield case("addmm", lambda x, y, z: paddle.addmm(x, y, z, 0.5, 2.0), "N 2", "N 3", "3 2")
    yield case("dot", paddle.dot, "N W", "N W")
    yield case("einsum", lambda x, y: paddle.einsum("nhw,nvw->hv", x, y), "N H W", "N 2 W")


def rearrangements():
    def moved(name, function):
        return case(name, function, "N 4 H W")

    yield moved("reshape", lambda x: [x.reshape([0, -1, 2]), x.reshape([paddle.shape(x)[2], -1]), x.flatten(1, 2)])
    yield moved(
        "squeeze", lambda x: [x.unsqueeze([0, -1]).squeeze([0, 2]), x[:, :1].squeeze(1), x.transpose([2, 0, 3, 1])]
    )
    yield moved("slice", lambda x: [x[0], x[..., -1], x[:, 1:-1, 2:], x[:, ::-1, 1::2], x[:, 1, None, -3:100]])
    yield moved("slice-sized", lambda x: x[:, :, : paddle.shape(x)[2] // 2])
    yield moved("split", lambda x: [*paddle.split(x, [1, -1], 1), paddle.chunk(x, 2, 1)[1], x.unbind(1)[2]])
    yield moved("join", lambda x: [paddle.concat([x, 2 * x, x], 2), paddle.stack([x, x * x], -1)])
    yield moved("repeat", lambda x: [x[:, :1].expand([2, -1, 3, -1, -1]), x.tile([2, 1, 3]), x.repeat_interleave(2, 1)])
    yield case("meshgrid", paddle.meshgrid, "H", "W")
    yield moved("expand_as", lambda x: x[:, :1].expand_as(x))
    yield moved(
        "turn", lambda x: [x.flip([0, 3]), x.roll([1, -2], [1, 2]), x.roll(3), x.tril(1), x.triu(), x.diagonal(1, 2, 3)]
    )
    yield moved("assign", lambda x: paddle.static.setitem(x * 2, (slice(None), 1, slice(1, None, 2)), x[:, 0, :1] * 3))
    yield moved(
        "fill",
        lambda x: [x + paddle.ones_like(x), paddle.zeros([paddle.shape(x)[0], 2]), paddle.to_tensor([1.0, -np.inf])],
    )
    yield case(
        "ranges",
        lambda x: [paddle.arange(1, paddle.shape(x)[1], 2), paddle.linspace(0, 1, 5), paddle.eye(2, 3), x],
        "N W",
    )


def indexing():
    yield case(
        "gather", lambda x, i: [paddle.gather(x, i, 1), paddle.index_select(x, i, -1)], "N H W", i=(classes, "D")
    )
    yield case("gather_nd", paddle.gather_nd, "H W 2", i=(classes, "N 2"))
    yield case("subscript", lambda x, i: x[i], "H W", i=(classes, "N"))
    yield case("take_along_axis", lambda x, i: paddle.take_along_axis(x, i, 1), "2 5", i=(classes, "2 4"))
    yield case("index_sample", paddle.index_sample, "N W", i=(classes, "N 2"))
    yield case(
        "put_along_axis", lambda x, y, i: paddle.put_along_axis(x, i, y, 1, "add"), "2 5", "2 4", i=(classes, "2 4")
    )
    yield case(
        "scatter",
        lambda x, y, i: [paddle.scatter(x, i, y, each) for each in (True, False)],
        "H 2",
        "D 2",
        i=(classes, "D"),
    )
    yield case("scatter_nd_add", lambda x, y, i: paddle.scatter_nd_add(x, i, y), "H 2", "D 2", i=(classes, "D 1"))
    yield case("index_add", lambda x, y, i: paddle.index_add(x, i, 0, y), "H 2", "D 2", i=(classes, "D"))
    yield case("index_put", lambda x, y, i: paddle.index_put(x, (i,), y, True), "H 2", "D 2", i=(classes, "D"))
    yield case(
        "embedding", lambda x, i: [F.embedding(i, x), F.embedding(i, x, 1), F.one_hot(i, 4)], "5 3", i=(classes, "N W")
    )


def normalizations():
    def batch_norm(x, y, z, fixed_mean, fixed_variance, **settings):
        return F.batch_norm(x, fixed_mean, fixed_variance, y, z, **settings)

    statistics = dict(fixed_mean=(normal, "3"), fixed_variance=(chances, "3"))
    for name, shape, settings in (
        ("training", "N 3 H W", dict(training=True)),
        ("last", "N H W 3", dict(training=True, data_format="NHWC")),
        ("rows", "H 3", dict(training=True, data_format="NC")),
        ("frozen", "N 3 H W", dict(training=False)),
    ):
        yield case(
            f"batch_norm-{name}", lambda *inputs, s=settings: batch_norm(*inputs, **s), shape, "3", "3", **statistics
        )
    yield case("layer_norm", lambda x, y, z: [F.layer_norm(x, [3, 2], y, z), F.layer_norm(x, 2)], "N 3 2", "6", "6")
    yield case("group_norm", lambda x, y, z: F.group_norm(x, 2, 1e-3, y, z), "N 4 H W", "4", "4")
    yield case("instance_norm", lambda x, y, z: F.instance_norm(x, weight=y, bias=z), "N 3 H W", "3", "3")
    yield case(
        "dropout-off",
        lambda x: [F.dropout(x, 0.3, training=False), F.dropout(x, 0.3, training=False, mode="downscale_in_infer")],
        "N W",
    )


def losses():
    yield case(
        "cross_entropy",
        lambda x, i: [F.cross_entropy(x, i), F.cross_entropy(x, i, ignore_index=1)],
        "H 4",
        i=(classes, "H"),
    )
    yield case(
        "cross_entropy-axis",
        lambda x, i: F.cross_entropy(x, i, axis=1, reduction="none"),
        "N 4 W",
        i=(classes, "N 1 W"),
    )
    yield case(
        "cross_entropy-weighted",
        lambda x, i, w: F.cross_entropy(x, i, w),
        "H 4",
        i=(classes, "H 1"),
        fixed=(chances, "4"),
    )
    yield case("cross_entropy-soft", lambda x, t: F.cross_entropy(x, t, soft_label=True), "H 4", fixed=(chances, "H 4"))
    yield case(
        "cross_entropy-chances",
        lambda x, i: F.cross_entropy(x, i, use_softmax=False),
        "H 4",
        draw=chances,
        i=(classes, "H 1"),
    )
    # In f64, Paddle's kernel writes past the end of a buffer.
    yield case("nll_loss", lambda x, i: F.nll_loss(x, i, ignore_index=1), "H 4", draw=single, i=(classes, "H"))
    yield case("label_smooth", F.label_smooth, "N 4")
    for name in (
        "mse_loss",
        "l1_loss",
        "smooth_l1_loss",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
        "kl_div",
    ):
        yield case(name, getattr(F, name), "N W", draw=chances, fixed=(chances, "N W"))


FAMILIES = (
    extremes, prelus, convolutions, interpolations, images, elementwise, reductions, matrices, rearrangements, indexing,
    normalizations, losses,
)  # fmt: skip


CASES = [each for family in FAMILIES for each in family()]


def saved_case(folder, function, inputs):
    """The saved program, and arrays for it at each of SIZES."""
    rng = np.random.default_rng(0)
    feeds = [
        {name: draw(rng, [int(sizes.get(dim, dim)) for dim in shape.split()]) for name, (draw, shape) in inputs.items()}
        for sizes in SIZES
    ]
    shapes = {
        name: [-1 if dim in SIZES[0] else int(dim) for dim in shape.split()] for name, (_, shape) in inputs.items()
    }
    return save_program(folder, with_gradients(function, feeds[0], shapes)), feeds


@pytest.mark.parametrize(("function", "inputs"), CASES)
def test_results_and_gradients_are_paddles(tmp_path, function, inputs):
    saved, feeds = saved_case(tmp_path, function, inputs)
    # Paddle keeps most attributes as f32, and works out some factors of an f64 kernel in f32.
    assert_matches_paddle(saved, feeds, 2e-5 if any(draw is single for draw, _ in inputs.values()) else 1e-6)
