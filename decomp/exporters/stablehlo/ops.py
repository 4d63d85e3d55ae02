"""Each op in StableHLO.

An op whose sizes are all static is written in its static form, so that a module with every size fixed has no other.
"""

from collections.abc import Sequence

import primitives as p
from decomp.exporters.confined_lowerings import dim_in_i32, iota_in_i32
from decomp.exporters.spellings import Spellings
from decomp.exporters.stablehlo import composites
from decomp.exporters.stablehlo.writer import Tensor, Writer, integers, type_text
from decomp.lowerings import instructions as i
from primitives import DType, TensorType, Value
from primitives.ir.op import Op
from primitives.ir.types import BF16, BOOL, F32, I64, Array
from primitives.ops.contractions import Pairs
from primitives.ops.movement import with_size
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, maximum, minimum
from shape_infer.size import is_static

_RENAMED: dict[Op, str] = {
    p.exp: "exponential", p.log: "log", p.sqrt: "sqrt", p.tanh: "tanh", p.sin: "sine",
    p.cos: "cosine", p.floor: "floor", p.pow: "power", p.sub: "subtract", p.div: "divide", p.where: "select",
    i.truncated_div: "divide", i.logical_not: "not", i.bit_xor: "xor", i.opaque: "optimization_barrier",
    i.unsigned_pow: "power",
}  # fmt: skip

SPELLINGS = Spellings(composites.SPELLINGS)
SPELLINGS.one_to_one(_RENAMED, lambda name, w, out, *inputs: w.op(name, out.type, *inputs))
SPELLINGS.one_to_one(
    {p.less: "LT", p.equal: "EQ", i.less_equal: "LE"},
    lambda direction, w, out, x, y: w.compare(direction, out.type, x, y),
)


def _sum(dtype: DType) -> str:
    return "or" if dtype is BOOL else "add"


def _combiner(name: str, dtype: DType) -> str:
    """A region that applies one op to two scalars."""
    scalar = type_text(TensorType(dtype, ()))
    return (
        f"{{^bb0(%a: {scalar}, %b: {scalar}): %c = stablehlo.{name} %a, %b : {scalar} stablehlo.return %c : {scalar}}}"
    )


def _combining_function(w: Writer, name: str, dtype: DType) -> str:
    scalar, symbol = type_text(TensorType(dtype, ())), f"@{name}_{dtype}"
    body = f"%c = stablehlo.{name} %a, %b : {scalar} return %c : {scalar}"
    w.functions[symbol] = f"func.func private {symbol}(%a: {scalar}, %b: {scalar}) -> {scalar} {{{body}}}"
    return symbol


def _positions(w: Writer, shape: Shape, axis: int, dtype: DType = I64) -> Tensor:
    if is_static(*shape):
        return w.op("iota", TensorType(dtype, shape), iota_dimension=axis)
    return w.op("dynamic_iota", TensorType(dtype, shape), w.vector(shape), iota_dimension=axis)


@SPELLINGS.of(p.constant)
def _(w: Writer, out: Value, value: Array) -> Tensor:
    return w.constant(value, out.dtype)


@SPELLINGS.of(p.iota, iota_in_i32)
def _(w: Writer, out: Value, size: Size) -> Tensor:
    return _positions(w, out.shape, 0, out.dtype)


@SPELLINGS.of(p.dim)
def _(w: Writer, out: Value, size: Size) -> Tensor:
    return w(size)


@SPELLINGS.of(dim_in_i32)
def _(w: Writer, out: Value, size: Size) -> Tensor:
    return w.op("convert", out.type, w(size))


@SPELLINGS.of(p.cast)
def _(w: Writer, out: Value, x: Value, dtype: DType) -> Tensor:
    if dtype is BOOL:
        return w.compare("NE", out.type, x, w.full_like(x, 0))
    if dtype is BF16 and x.dtype is F32:  # compilers drop a conversion to bf16 and back, but not this
        rounded = w.op("reduce_precision", x.type, x, exponent_bits="8 : i32", mantissa_bits="7 : i32")
        return w.op("convert", out.type, rounded)
    return w.op("convert", out.type, x)


@SPELLINGS.of(p.stop_gradient)
def _(w: Writer, out: Value, x: Value) -> Tensor:
    return w.tensor(x)


@SPELLINGS.of(p.atan)
def _(w: Writer, out: Value, x: Value) -> Tensor:
    return w.op("atan2", out.type, x, w.full_like(x, 1))


@SPELLINGS.of(p.add)
def _(w: Writer, out: Value, x: Value, y: Value) -> Tensor:
    return w.op(_sum(x.dtype), out.type, x, y)


@SPELLINGS.of(p.mul)
def _(w: Writer, out: Value, x: Value, y: Value) -> Tensor:
    return w.op("and" if x.dtype is BOOL else "multiply", out.type, x, y)


@SPELLINGS.of(i.shift_right)
def _(w: Writer, out: Value, x: Value, bits: int) -> Tensor:
    return w.op("shift_right_logical", out.type, x, w.full_like(x, bits))


@SPELLINGS.of(p.reshape)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> Tensor:
    return w.reshape(w.tensor(x), shape)


@SPELLINGS.of(p.transpose)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Tensor:
    return w.op("transpose", out.type, x, permutation=integers(axes))


@SPELLINGS.of(p.broadcast)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> Tensor:
    return w.broadcast(w.tensor(x), shape)


@SPELLINGS.of(p.slice)
def _(w: Writer, out: Value, x: Value, start: Shape, shape: Shape, step: Steps) -> Tensor:
    # The start of an empty slice may lie anywhere.
    first = [minimum(maximum(at, 0), size) if count != size else 0 for at, count, size in zip(start, shape, x.shape)]
    limit = [minimum(at + count * each, size) for at, count, each, size in zip(first, shape, step, x.shape)]
    if is_static(*first, *limit, *shape, *x.shape):
        return w.op(
            "slice", out.type, x, start_indices=integers(first), limit_indices=integers(limit), strides=integers(step)
        )
    return w.op("real_dynamic_slice", out.type, x, *map(w.vector, (first, limit, step)))


@SPELLINGS.of(i.reverse)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Tensor:
    return w.op("reverse", out.type, x, dimensions=integers(axes))


@SPELLINGS.of(p.pad)
def _(w: Writer, out: Value, x: Value, low: Shape, high: Shape, value: float) -> Tensor:
    fill, none = w.constant(value, x.dtype), [0] * x.ndim
    if is_static(*low, *high):
        edges = dict(edge_padding_low=integers(low), edge_padding_high=integers(high))
        return w.op("pad", out.type, x, fill, **edges, interior_padding=integers(none))
    return w.op("dynamic_pad", out.type, x, fill, *map(w.vector, (low, high, none)))


@SPELLINGS.of(p.concat)
def _(w: Writer, out: Value, *parts: Value, axis: int) -> Tensor:
    return w.op("concatenate", out.type, *parts, dimension=axis)


@SPELLINGS.of(p.reduce_sum)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Tensor:
    return w.op(
        "reduce", out.type, x, w.constant(0, x.dtype), region=_combiner("add", x.dtype), dimensions=integers(axes)
    )


@SPELLINGS.of(p.reduce_max)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Tensor:
    return largest(w, out.type, x, axes)


def largest(w: Writer, type: TensorType, x: Value | Tensor, axes: Sequence[int]) -> Tensor:
    dtype = type.dtype
    region = _combiner("or" if dtype is BOOL else "maximum", dtype)
    return w.op("reduce", type, x, w.constant(dtype.lowest, dtype), region=region, dimensions=integers(axes))


def _scan(combine: str, identity: int, w: Writer, out: Value, x: Value, axis: int) -> Tensor:
    """A window as long as the axis, ending at each element. Compilers know this form, and take linear time."""
    start, ones, length = w.constant(identity, x.dtype), (1,) * x.ndim, maximum(x.shape[axis], 1)
    window, padding = with_size(ones, axis, length), [(length - 1 if at == axis else 0, 0) for at in range(x.ndim)]
    if is_static(length):
        settings = dict(window_dimensions=integers(window), padding=_pairs(padding))
        return w.op("reduce_window", out.type, x, start, region=_combiner(combine, x.dtype), **settings)
    pairs = w.op("reshape", TensorType(I64, (x.ndim, 2)), w.vector(sum(padding, ())))
    settings = dict(
        call_target_name='"stablehlo.dynamic_reduce_window"',
        called_computations=f"[{_combining_function(w, combine, x.dtype)}]",
    )
    return w.op("custom_call", out.type, x, start, *map(w.vector, (window, ones, ones, ones)), pairs, **settings)


def _pairs(padding: Pairs) -> str:
    return f"dense<{[list(pair) for pair in padding]}> : tensor<{len(padding)}x2xi64>"


@SPELLINGS.of(p.cumsum)
def _(w: Writer, out: Value, x: Value, axis: int) -> Tensor:
    return _scan("add", 0, w, out, x, axis)


@SPELLINGS.of(p.cumprod)
def _(w: Writer, out: Value, x: Value, axis: int) -> Tensor:
    return _scan("multiply", 1, w, out, x, axis)


@SPELLINGS.of(p.argsort)
def _(w: Writer, out: Value, x: Value, axis: int) -> Tensor:
    key, truth = type_text(TensorType(x.dtype, ())), "tensor<i1>"
    compares = f"({key}, {key}) -> {truth}"
    # a comes first unless it is NaN or b <= a, which puts NaN last.
    region = (
        f"{{^bb0(%a: {key}, %b: {key}, %i: tensor<i64>, %j: tensor<i64>): "
        f"%is_number = stablehlo.compare EQ, %a, %a : {compares} %later = stablehlo.compare LE, %b, %a : {compares} "
        f"%not_later = stablehlo.not %later : {truth} %first = stablehlo.and %is_number, %not_later : {truth} "
        f"stablehlo.return %first : {truth}}}"
    )
    names, types = w.signature([x, _positions(w, x.shape, axis)])
    text = f'"stablehlo.sort"({names}) ({region}) {{dimension = {axis}, is_stable = true}} : ({types}) -> ({types})'
    return w.define(text, out.type, results=2)


def _other_axes(x: Value, axis: int) -> list[int]:
    return [each for each in range(x.ndim) if each != axis]


@SPELLINGS.of(i.take)
def _(w: Writer, out: Value, x: Value, index: Value, axis: int) -> Tensor:
    rows = f"offset_dims = {_other_axes(x, axis)}, collapsed_slice_dims = [{axis}], start_index_map = [{axis}]"
    numbers = f"#stablehlo.gather<{rows}, index_vector_dim = 1>"
    row = with_size(x.shape, axis, minimum(x.shape[axis], 1))
    if is_static(*row):
        taken = w.op("gather", out.type, x, index, dimension_numbers=numbers, slice_sizes=integers(row))
        # IREE's compiler crashes where it fuses the gather of one element with a reduction.
        return w.barrier(taken) if out.size == 1 and not w.size_names else taken
    return w.op("dynamic_gather", out.type, x, index, w.vector(row), dimension_numbers=numbers)


@SPELLINGS.of(i.add_at)
def _(w: Writer, out: Value, x: Value, index: Value, updates: Value, axis: int) -> Tensor:
    rows = f"update_window_dims = {_other_axes(x, axis)}, inserted_window_dims = [{axis}]"
    numbers = f"#stablehlo.scatter<{rows}, scatter_dims_to_operand_dims = [{axis}], index_vector_dim = 1>"
    region = _combiner(_sum(x.dtype), x.dtype)
    return w.op("scatter", out.type, x, index, updates, region=region, scatter_dimension_numbers=numbers)


_FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


@SPELLINGS.of(p.matmul)
def _(w: Writer, out: Value, a: Value, b: Value) -> Tensor:
    batch = list(range(a.ndim - 2))
    batching = f"lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}"
    summed = f"lhs_contracting_dimensions = [{a.ndim - 1}], rhs_contracting_dimensions = [{a.ndim - 2}]"
    numbers = f"#stablehlo.dot<{batching}, {summed}>"
    return w.op("dot_general", out.type, a, b, dot_dimension_numbers=numbers, precision_config=_FULL_PRECISION)


@SPELLINGS.of(i.plain_convolve)
def _(w: Writer, out: Value, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps,
      input_dilation: Steps, groups: int) -> Tensor:  # fmt: skip
    spatial = ", ".join(map(str, range(x.ndim - 2)))
    return w.op(
        "convolution",
        out.type,
        x,
        weight,
        dimension_numbers=f"#stablehlo.conv<[b, f, {spatial}]x[o, i, {spatial}]->[b, f, {spatial}]>",
        window_strides=integers(stride),
        padding=_pairs(padding),
        lhs_dilation=integers(input_dilation),
        rhs_dilation=integers(dilation),
        feature_group_count=groups,
        batch_group_count=1,
        precision_config=_FULL_PRECISION,
    )
