"""The small language that everything is decomposed into: types, graphs, and forty primitives."""

from primitives import arrays as arrays
from primitives import gradients as gradients
from primitives import inlining as inlining
from primitives import subscripts as subscripts
from primitives.ir import printing as printing
from primitives.ir.graph import Graph
from primitives.ir.node import Node, Value
from primitives.ir.primitive import PRIMITIVES as _PRIMITIVES
from primitives.ir.types import DType, TensorType
from primitives.ops.contractions import convolve, matmul
from primitives.ops.elementwise import (
    add,
    atan,
    cast,
    cos,
    div,
    equal,
    erf,
    exp,
    floor,
    less,
    log,
    mul,
    pow,
    sin,
    sqrt,
    stop_gradient,
    sub,
    tanh,
    where,
)
from primitives.ops.indexing import gather, scatter_add
from primitives.ops.movement import broadcast, concat, pad, reshape, slice, transpose
from primitives.ops.reductions import argsort, cumprod, cumsum, reduce_max, reduce_sum
from primitives.ops.sources import constant, dim, iota, uniform
from primitives.ops.windows import fold, window

#: The names of all primitives.
NAMES = frozenset(_PRIMITIVES)

__all__ = [
    "NAMES", "DType", "Graph", "Node", "TensorType", "Value", "add", "argsort", "atan", "broadcast", "cast", "concat",
    "constant", "convolve", "cos", "cumprod", "cumsum", "dim", "div", "equal", "erf", "exp", "floor", "fold", "gather",
    "iota", "less", "log", "matmul", "mul", "pad", "pow", "reduce_max", "reduce_sum", "reshape", "scatter_add", "sin",
    "slice", "sqrt", "stop_gradient", "sub", "tanh", "transpose", "uniform", "where", "window",
]  # fmt: skip
