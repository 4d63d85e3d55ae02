"""Gradients of gradients, as a gradient penalty or a physics-informed loss takes them."""

from tests.frontends.paddle.cases import F, case, chances, normal
from tests.frontends.paddle.programs import paddle


def derivative(function):
    """The gradients of a sum of the function's squares, which leaves no operand of a gradient op constant."""

    def gradients(*inputs):
        results = paddle.utils.flatten(function(*inputs))
        total = paddle.add_n([(each * each).sum() for each in results])
        sources = [x for x in inputs if not x.stop_gradient]
        if paddle.in_dynamic_mode():
            return paddle.grad(total, sources, create_graph=True)
        return paddle.autograd.ir_backward.grad(total, sources)

    return gradients


def second(name, function, *shapes, **inputs):
    return case(name, derivative(function), *shapes, **inputs)


def third(name, function, *shapes, **inputs):
    return case(f"{name}-third", derivative(derivative(function)), *shapes, **inputs)


def batch_norm(training):
    return second(
        f"batch_norm-{training}",
        lambda x, y, z, mean, variance: F.batch_norm(
            x, mean, variance, y, z, True, use_global_stats=not training
        ).sin(),
        "N 3 H",
        "3",
        "3",
        fixed_mean=(normal, "3"),
        fixed_variance=(chances, "3"),
    )


QUICK = {"conv2d", "tanh-third"}
CASES = [
    *(second(name, getattr(paddle, name), "N W") for name in ("abs", "sin", "cos", "square", "tanh")),
    *(second(name, getattr(paddle, name), "N W", draw=chances) for name in ("log", "sqrt", "rsqrt")),
    *(
        second(name, lambda x, name=name: getattr(F, name)(x) + x, "N W")
        for name in ("relu", "leaky_relu", "elu", "celu", "sigmoid", "softplus")
    ),
    second("pow", lambda x: paddle.pow(x, 3.0), "N W"),
    *(
        second(name, getattr(paddle, name), "N H W", "H 1", draw=chances)
        for name in ("add", "subtract", "multiply", "divide")
    ),
    second("matmul", lambda x, y: paddle.matmul(x, y, False, True), "N H W", "3 W"),
    second("linear", F.linear, "N 3", "3 2", "2"),
    second("reshape", lambda x: x.reshape([-1, 2]).transpose([1, 0]).unsqueeze(0).squeeze(0), "N 4"),
    second("mean", lambda x: [x.mean(1), x.sum(0)], "N W"),
    second("conv2d", lambda x, y: F.conv2d(x, y, stride=2, padding=1), "N 2 H W", "3 2 3 2"),
    second("conv3d", lambda x, y: F.conv3d(x, y, padding=1), "N 2 D H W", "2 2 2 2 2"),
    second("avg_pool2d", lambda x: F.avg_pool2d(x, 3, 2, 1), "N 2 H W"),
    second("instance_norm", lambda x, y, z: F.instance_norm(x, weight=y, bias=z).sin(), "N 3 H W", "3", "3"),
    batch_norm(True).not_at("ones", why="Paddle does not normalize a batch of one element."),
    batch_norm(False),
    *(third(name, getattr(paddle, name), "N W") for name in ("sin", "cos", "tanh")),
    third("sigmoid", F.sigmoid, "N W"),
    third("pow", lambda x: paddle.pow(x, 3.0), "N W"),
    third("add", paddle.add, "N W", "N W"),
    third("multiply", paddle.multiply, "N W", "N W"),
    third("matmul", paddle.matmul, "N W", "W 2"),
]
