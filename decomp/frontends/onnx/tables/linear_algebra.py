"""Determinants, which are all the linear algebra that ONNX has."""

from decomp import ops
from decomp.frontends.onnx.table import onnx_op

onnx_op("Det")(ops.det)
