"""The small language that everything is decomposed into: types, graphs, and forty primitives."""

from primitives import arrays as arrays
from primitives import subscripts as subscripts
from primitives.contractions import convolve, matmul
from primitives.elementwise import (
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
from primitives.graph import Graph
from primitives.indexing import gather, scatter_add
from primitives.movement import broadcast, concat, pad, reshape, slice, transpose
from primitives.node import Node
from primitives.op import PRIMITIVES as _PRIMITIVES
from primitives.reductions import argsort, cumprod, cumsum, reduce_max, reduce_sum
from primitives.sources import constant, dim, iota, uniform
from primitives.types import DType, TensorType
from primitives.value import Value
from primitives.windows import fold, window

#: The names of all primitives.
NAMES = frozenset(_PRIMITIVES)

__all__ = [
    "NAMES", "DType", "Graph", "Node", "TensorType", "Value", "add", "argsort", "atan", "broadcast", "cast", "concat",
    "constant", "convolve", "cos", "cumprod", "cumsum", "dim", "div", "equal", "erf", "exp", "floor", "fold", "gather",
    "iota", "less", "log", "matmul", "mul", "pad", "pow", "reduce_max", "reduce_sum", "reshape", "scatter_add", "sin",
    "slice", "sqrt", "stop_gradient", "sub", "tanh", "transpose", "uniform", "where", "window",
]  # fmt: skip
