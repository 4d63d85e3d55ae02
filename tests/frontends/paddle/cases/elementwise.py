"""Activations, arithmetic and logic."""

from tests.frontends.paddle.cases import F, case, chances, classes, on_kinks, single, unary
from tests.frontends.paddle.programs import paddle


def of_integers(i):
    results = [getattr(paddle, name)(i + 1) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt")]
    return [*results, results[0].sum(1), i.astype("int32").exp().mean(0) / 3]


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
    yield case("pow-number", lambda x: paddle.pow(x, 3.0), "N 3 W")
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
    yield case("of-integers", of_integers, i=(classes, "N W"))
    yield case("where", lambda x, y: paddle.where(x > y, x, 2 * y), "N W", "N W")
    yield case("masked_fill", lambda x: paddle.masked_fill(x, x > 0, 2.0), "N W")
    yield case("lerp", paddle.lerp, "N W", "N W", "W")
    yield case("cast", lambda x: x.astype("float64") * 2, "N W", draw=single)
    yield case("detach", lambda x: x.detach() * x, "N W")


def prelus():
    yield case("prelu-all", F.prelu, "N 3 H", "1", draw=on_kinks)
    yield case("prelu-channel", F.prelu, "N 3 H W", "3", draw=on_kinks)
    yield case("prelu-rows", F.prelu, "N 3", "3", draw=on_kinks)
    yield case("prelu-last", lambda x, y: F.prelu(x, y, "NHWC"), "N H W 3", "3", draw=on_kinks)
    yield case(
        "prelu-element", lambda x, y: paddle._C_ops.prelu(x, y, "NCHW", "element"), "N 3 2", "1 3 2", draw=on_kinks
    )


CASES = [*elementwise(), *prelus()]
QUICK = {each.name for each in CASES}
