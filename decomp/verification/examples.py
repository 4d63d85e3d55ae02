"""Calls to check an op on: those of its spec, ours for a primitive, or guesses for an op that has no spec."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from decomp.verification.forward_calls import spec_of
from decomp.verification.round_trips import round_trip_of_example
from primitives import DType, Graph
from primitives.ir.op import Op
from primitives.ir.primitive import Primitive
from shape_infer import DecompError, symbol

Example: TypeAlias = Mapping[str, Any]

#: Shapes to try, for every tensor at once, where nothing better is known.
_GUESSES = ("f32[N, C]", "f32[N, C, H, W]", "f32[N, C, H]", "f32[N]", "f32[]")
_AXIS_NAMES = ("axis", "axes", "dim")

N, C, H, K = map(symbol, "NCHK")
_X, _CUBE = "f32[N, C]", "f32[N, C, H]"
_EACH_AXIS = tuple(dict(x=_CUBE, axis=axis) for axis in range(3))
_REDUCTIONS = tuple(dict(x=_CUBE, axes=axes) for axes in ((2,), (0,), (0, 2), (0, 1, 2)))
_UNARY = ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "atan", "floor", "stop_gradient")
_BINARY = ("add", "sub", "mul", "div", "pow", "less", "equal")

#: Each records a single node. `in_dtype` gives the same calls in other dtypes.
_PRIMITIVES: dict[str, Sequence[Example]] = {
    **dict.fromkeys(_UNARY, (dict(x=_X), dict(x="f32[]"))),
    **dict.fromkeys(_BINARY, (dict(x=_X, y=_X), dict(x="f32[]", y="f32[]"))),
    **dict.fromkeys(("reduce_sum", "reduce_max"), _REDUCTIONS),
    **dict.fromkeys(("cumsum", "cumprod", "argsort"), _EACH_AXIS),
    "constant": [dict(value=np.array([[0.0, 1, 2], [7, 0, 1]]), dtype="f32"), dict(value=1, dtype="f32")],
    "iota": [dict(size=N), dict(size=2 * N + 3), dict(size=5)],
    "dim": [dict(size=N), dict(size=(N - 4) // 3 * C)],
    "uniform": [dict(seed="i64[]", shape=(N, C), stream=3), dict(seed="i64[]", shape=(), stream=2**31)],
    "cast": [dict(x=_X, dtype=dtype) for dtype in reversed(DType)],
    "where": [dict(condition="bool[N, C]", x=_X, y=_X)],
    "reshape": [dict(x=_CUBE, shape=(N * C, 1, H)), dict(x="f32[2*N]", shape=(2, N)), dict(x="f32[1, 1]", shape=())],
    "transpose": [dict(x=_CUBE, axes=(2, 0, 1)), dict(x=_X, axes=(1, 0))],
    "broadcast": [dict(x="f32[N, 1]", shape=(H, N, C)), dict(x="f32[K, C]", shape=(N, C)), dict(x="f32[]", shape=(N,))],
    "slice": [
        dict(x="f32[N + 2, 3*C + 1]", start=(1, 1), shape=(N, C), step=(1, 3)),
        dict(x="f32[N, 2*C]", start=(N - 1, 2 * C - 1), shape=(N, C), step=(-1, -2)),
    ],
    "pad": [dict(x=_X, low=(0, 2), high=(1, K), value=1), dict(x="f32[N + 2, C]", low=(-1, 1), high=(2, -1))],
    "concat": [dict(parts=(_X, "f32[N, H]", "f32[N, 1]"), axis=1), dict(parts=(_X, "f32[H, C]"), axis=0)],
    "gather": [dict(x=_X, index="i64[N, K]", axis=1), dict(x=_CUBE, index="i32[K, C, H]", axis=0)],
    "scatter_add": [
        dict(x=_X, index="i64[N, K]", updates="f32[N, K]", axis=1),
        dict(x=_CUBE, index="i32[K, C, H]", updates="f32[K, C, H]", axis=0),
    ],
    "window": [dict(x=_CUBE, size=(2, 3), stride=(1, 2), dilation=(2, 1)), dict(x=_X, size=(K + 1,), stride=3)],
    "fold": [
        dict(x="f32[N, 2, 3, C, H]", extent=(C + 2, 2 * H + 2), stride=(1, 2), dilation=(2, 1)),
        dict(x="f32[N, K + 1, C]", extent=(C + K,)),
    ],
    "matmul": [dict(a="f32[N, K]", b="f32[K, C]"), dict(a="f32[H, 2, N, K]", b="f32[H, 2, K, C]")],
    "convolve": [
        dict(x="f32[N, C, H, W]", weight="f32[O, C, 3, 2]", stride=(2, 1), padding=((1, 2), (0, 1))),
        dict(x="f32[N, 4, H]", weight="f32[6, 2, K + 1]", padding=((-1, 3),), dilation=2, input_dilation=3, groups=2),
        dict(x="f32[N, 2, C, H, W]", weight="f32[2, 1, 2, 1, 2]", stride=(1, 2, 1), groups=2),
    ],
}


def checked_through(op: Op) -> Op:
    """The op whose examples reach `op`: for a gradient op with none of its own, its forward op."""
    while (forward := getattr(op, "forward", None)) is not None and not spec_of(op).examples:
        op = forward
    return op


def examples_of(op: Op) -> Sequence[Example]:
    """Empty for an op that has no spec and accepts none of the guesses."""
    if isinstance(op, Primitive):
        return _PRIMITIVES[op.name]
    return spec_of(op).examples or [each for each in _guesses(op) if _forward_graph(op, each) is not None][:2]


def in_dtype(example: Example, dtype: DType) -> Example:
    """The example with `dtype` in place of f32."""

    def changed(argument: Any) -> Any:
        if isinstance(argument, tuple | list):
            return type(argument)(map(changed, argument))
        return re.sub(r"^f32\b", str(dtype), argument) if isinstance(argument, str) else argument

    return {name: changed(argument) for name, argument in example.items()}


def in_every_dtype(op: Op, dtypes: Sequence[DType] = tuple(DType)) -> list[Graph]:
    """A primitive alone: all its examples in f32, and the first in each other dtype that it takes. Every cast."""
    examples = [example for example in examples_of(op) if op.name != "cast" or example["dtype"] in dtypes]
    varied = {}
    for dtype in sorted(dtypes, key=lambda each: each is not DType.F32):
        for example in examples if dtype is DType.F32 or op.name == "cast" else examples[:1]:
            changed = in_dtype(example, dtype)
            varied[repr(changed)] = changed
    return [graph for example in varied.values() if (graph := _forward_graph(op, example)) is not None]


def _forward_graph(op: Op, example: Example) -> Graph | None:
    """None where `op` refuses the call, or records no node for it."""
    try:
        graph = round_trip_of_example(op, example, slice(0)).graph
    except DecompError:
        return None
    return graph if graph.nodes else None


def _guesses(op: Op) -> list[Example]:
    tensors = [name for name in op.input_names if name not in op.defaults]
    axes = {name: -1 for name in op.attribute_names if name in _AXIS_NAMES and name not in op.defaults}
    parts = [op.variadic] if op.variadic else []
    return [{**dict.fromkeys(tensors, type), **dict.fromkeys(parts, (type, type)), **axes} for type in _GUESSES]
