"""Ops whose settings were spelled otherwise before opset 7."""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from decomp import ops
from decomp.frontends.common.table import Sizes, choose
from decomp.frontends.onnx.table import dtype_of, early_op, onnx_op
from decomp.frontends.onnx.tables import images, randomness, reductions, resizing, shapes
from primitives import Value, concat
from primitives.ops.movement import with_size
from shape_infer import Size, UnsupportedOpError


@early_op("BatchNormalization")
def batch_norm(
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    is_test: bool,
    epsilon: float,
    momentum: float,
) -> tuple[Value | None, ...]:
    return reductions.batch_norm(
        x, weight, bias, mean, variance, epsilon=epsilon, momentum=momentum, training_mode=not is_test
    )


@early_op("Dropout")
def dropout(x: Value, *, is_test: bool, ratio: float, version: int) -> tuple[Value, Value]:
    out, kept = randomness.dropout(x, version=version) if is_test else ops.dropout(x, p=ratio)
    return out, kept.astype(x.dtype)


@early_op("AveragePool")
def average_pool(x: Value, **geometry: Any) -> Value:
    return images.average_pool(x, count_include_pad=False, **geometry)


def _recurrent(name: str) -> Callable[..., Any]:
    def entry(*operands: Any, output_sequence: bool, **settings: Any) -> Any:
        """`output_sequence` only says whether the node may leave out its first result."""
        if settings["direction"] == "foward":  # the default of GRU in opset 1
            settings["direction"] = "forward"
        return tuple(onnx_op.entries[name](operands, settings))

    return entry


for _name in ("RNN", "GRU", "LSTM"):
    early_op(_name)(_recurrent(_name))


@early_op("Upsample")
def upsample(x: Value, *, height_scale: float, width_scale: float, mode: str) -> Value:
    return resizing.upsample(x, [1, 1, height_scale, width_scale], mode=mode.removeprefix("bi"))


@early_op("Cast")
def cast(x: Value, *, to: str) -> Value:
    return x.astype(dtype_of(choose(dict(TensorProto.DataType.items()), to, "to")))


@early_op("Concat")
def concat_(*parts: Value, axis: int = 1) -> Value:
    return concat(parts, axis=axis)


@early_op("Split")
def split(x: Value, split: Sizes | None, *, outputs: int, axis: int = 0) -> tuple[Value, ...]:
    return shapes.split(x, split, axis=axis, outputs=outputs)


@early_op("Tile")
def tile(x: Value, tiles: Size, axis: int) -> Value:
    return ops.tile(x, counts=with_size((1,) * x.ndim, axis, tiles))


@early_op("Pad")
def pad(x: Value, **settings: Any) -> Value:
    raise UnsupportedOpError("In opset 1, the standard's text and its example order the paddings differently.")
