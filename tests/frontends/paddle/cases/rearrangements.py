"""Ops that only move elements."""

import numpy as np

from tests.frontends.paddle.cases import case
from tests.frontends.paddle.programs import paddle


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


CASES = [*rearrangements()]
QUICK = {each.name for each in CASES}
