"""Other dtypes, tensors of no axes or no elements, and settings that come as tensors."""

import numpy as np

from tests.frontends.paddle.cases import F, case, chances, classes, named, single
from tests.frontends.paddle.cases.subscripts import assigned, at
from tests.frontends.paddle.programs import paddle


def size(x, axis):
    return paddle.shape(x)[axis]


OF_NO_AXES = {
    "activations": lambda x: [F.relu(x), F.gelu(x), F.prelu(x, x * x), F.softplus(x), F.hardswish(x), x.clip(0, 1)],
    "shapes": lambda x: [
        x.reshape([]),
        x.reshape([1, -1]),
        x.squeeze(),
        x.expand([2, 3]),
        x.tile([2]),
        paddle.stack([x, x]),
    ],
    "turns": lambda x: [x.transpose([]), x.flip([]), x[None], x[...]],
    "order": lambda x: [
        *paddle.topk(x, 1),
        paddle.argsort(x),
        paddle.argmin(x),
        paddle.cumprod(x, 0),
        paddle.logcumsumexp(x),
    ],
    "reductions": lambda x: [
        x.amax(),
        (x + 0.25).prod(0),
        x.logsumexp(0),
        paddle.linalg.vector_norm(x),
        (x > 0).any(0),
        paddle.dist(x, 2 * x),
    ],
    "losses": lambda x: [
        F.mse_loss(x, x * x),
        F.l1_loss(x, x * x + 1),
        F.binary_cross_entropy_with_logits(x + 0.25, paddle.ones_like(x)),
    ],
    "nonzero": lambda x: [paddle.masked_select(x, x == x), paddle.where(x > 0, x, -x)],
}
OF_NO_ELEMENTS = {
    "sum": lambda x: x[:, :0].sum(1) + x.sum(1),
    "prod": lambda x: x[:, :0].detach().prod(1),
    "truth": lambda x: [(x[:, :0] > 0).any(1), (x[:, :0] > 0).all(1)],
    "matmul": lambda x: x[:, :0] @ x[:, :0].T + x @ x.T,
    "selection": lambda x: x[x > 100].sum() + x,
    "assignment": lambda x: assigned(x, at[2:1], 1.0),
}
BY_TENSORS = {
    "pad": lambda x: F.pad(x, paddle.stack([size(x, 2), size(x, 0), size(x, 1), size(x, 0)]).astype("int32")),
    "tile": lambda x: [x.tile([size(x, 0), 1]), x[:, :1].expand([-1, size(x, 3), -1, -1])],
    "split": lambda x: paddle.split(x, [size(x, 3) - 1, 1], 3)[1],
    "strided_slice": lambda x: paddle.strided_slice(x, [3], [size(x, 3) - 1], [0], [-2]).sum() + x,
    "slice": lambda x: paddle.slice(x, [2, 3], [-2, 0], [size(x, 2), 2**31 - 1]),
    "eye": lambda x: x @ paddle.eye(size(x, 3), dtype=x.dtype),
    "one_hot": lambda x: F.one_hot(x.argmax(3), size(x, 3)),
    "linspace": lambda x: x * paddle.linspace(-1, 1, size(x, 3).astype("int32"), x.dtype),
    "scale_factor": lambda x: F.interpolate(x, scale_factor=paddle.full([2], 2.0)),
    "topk": lambda x: paddle.topk(x.detach(), size(x, 3))[0],
    "pow": lambda x: x.abs() ** size(x, 0).astype(x.dtype),
}
DTYPES = {
    "assign infinity": lambda x: assigned(x, 0, -np.inf).exp(),
    "assign to booleans": lambda x: paddle.static.setitem(x > 0, 0, True),
    "assign to integers": lambda x: assigned((x * 3).astype("int32"), at[:, 0], 7),
    "assign another dtype": lambda x: assigned(x, 0, (x[0] * 3).astype("int64")),
    "booleans": lambda x: [
        (x > 0).astype("int32").cumsum(0),
        (x > 0) == (x < 1),
        (x > 0) * (x < 1),
        paddle.concat([x > 0, x < 0]),
    ],
    "promotion": lambda x: [x.astype("float32") + x, paddle.where(x > 0, x.astype("float32"), x)],
    "bytes": lambda x: [(x * 20).astype("int8"), (x.abs() * 20).astype("uint8") // paddle.full([], 3, "uint8")],
    "large": lambda x: [paddle.full([1], 2**53 + 1, "int64"), (x > 0).astype("int64") * 16777217, x + 1e-50],
    "full_like": lambda x: [
        paddle.full_like(x, 16777217, "int64"),
        paddle.full([2], np.nan),
        paddle.full([1], True, "bool"),
    ],
    "cumsum": lambda x: paddle.cumsum((x * 3).astype("int32"), 0, "float64"),
}
CASES = [
    *named({f"no axes, {name}": each for name, each in OF_NO_AXES.items()}, ""),
    *named({f"no elements, {name}": each for name, each in OF_NO_ELEMENTS.items()}, "N W"),
    *named({f"by a tensor, {name}": each for name, each in BY_TENSORS.items()}, "N 2 H W"),
    *named(DTYPES, "N W"),
    case("conv-pairs", lambda x, y: F.conv2d(x, y, padding=[[0, 0], [0, 0], [1, 2], [0, 1]]), "N 2 H W", "3 2 2 2"),
    case("conv1d-last", lambda x, y: F.conv1d(x, y, padding="SAME", dilation=2, data_format="NLC"), "N W 2", "3 2 3"),
    case("conv_transpose-same", lambda x, y: F.conv2d_transpose(x, y, stride=3, padding="SAME"), "N 2 H W", "2 3 2 4"),
    case(
        "conv_transpose-depthwise",
        lambda x, y: F.conv2d_transpose(x, y, stride=2, padding=1, groups=2, dilation=2),
        "N 2 H W",
        "2 1 3 3",
    ),
    case(
        "bce-weighted",
        lambda x, t, w: F.binary_cross_entropy(x, t, w, "sum"),
        "N W",
        draw=chances,
        fixed=(chances, "N W"),
        fixed_weight=(chances, "W"),
    ),
    case(
        "cross_entropy-i32",
        lambda x, i: F.cross_entropy(x, i.astype("int32"), reduction="sum"),
        "N H 4",
        i=(classes, "N H"),
    ),
    case(
        "cross_entropy-unnormalised",
        lambda x, t: F.cross_entropy(x, t, soft_label=True, axis=1),
        "N 4 W",
        fixed=(chances, "N 4 W"),
    ),
    case("embedding-i32", lambda x, i: F.embedding(i.astype("int32"), x), "5 3", i=(classes, "N")),
    case(
        "interpolate-last",
        lambda x: [F.interpolate(x, [3, 5], mode=mode, data_format="NHWC") for mode in ("nearest", "bicubic")],
        "N H W 2",
        draw=single,
    ),
    case("view", lambda x: paddle._C_ops.view_shape(x * 1, [-1, 2]), "N 4"),
]
