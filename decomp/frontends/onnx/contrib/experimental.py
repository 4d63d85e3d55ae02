"""Ops that early opsets had as experiments. The standard has dropped them, and ONNX Runtime has kept them."""

from decomp import ops
from decomp.frontends.common.table import Floats, Integers, Ints
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables.shapes import slice_
from primitives import Value, constant, slice, sqrt
from primitives.arrays import along


@contrib_op("onnx.Affine")
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return alpha * x + beta


@contrib_op("onnx.Scale")
def scale_(x: Value, *, scale: float = 1.0) -> Value:
    return scale * x


@contrib_op("onnx.ImageScaler")
def image_scaler(x: Value, *, scale: float = 1.0, bias: Floats = (0.0,)) -> Value:
    return scale * x + along(constant(bias, x.dtype), 1, x.ndim)


@contrib_op("onnx.Crop")
def crop(x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the height and the width of the result, in place of the far borders."""
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return slice(x, [0, 0, top, left], [*x.shape[:2], height, width])


@contrib_op("onnx.DynamicSlice")
def dynamic_slice(x: Value, starts: Integers, ends: Integers, axes: Integers | None) -> Value:
    return slice_(x, starts, ends, axes, None, is_ours=False)


@contrib_op("onnx.MeanVarianceNormalization")
def standardize(x: Value, *, across_channels: bool = False, normalize_variance: bool = True) -> Value:
    """Before opset 9."""
    axes = [axis for axis in range(x.ndim) if across_channels or axis != 1]
    centred = x - ops.mean(x, axis=axes, keepdim=True)
    return centred / sqrt(ops.mean(centred * centred, axis=axes, keepdim=True)) if normalize_variance else centred


@contrib_op("onnx.MemcpyFromHost", "onnx.MemcpyToHost")
def copy(x: Value) -> Value:
    """What ONNX Runtime puts between two devices."""
    return x
