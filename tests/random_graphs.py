"""Seeded random graphs of primitives, with dynamic sizes, on which any two right backends agree.

    graph = random_graph(seed)                      # or primitive_graph("pad", seed): one op, in every dtype
    sizes = random_sizes(graph, seed)
    arrays = random_arrays(graph, sizes, seed)      # by input name
    assert_same(graph, backend_under_test(arrays), decomp.compile(graph, backend="numpy")(**arrays))

Floats start as small multiples of 1/4, with some NaNs and infinities, so one sum or product of them is exact in any
order. A result is snapped back to that grid before more arithmetic, so rounding never decides a comparison.
"""

import math
import random

import numpy as np

import primitives as p
from primitives import DType, TensorType
from primitives.checks import require
from primitives.ir.builder import Builder, current_builder
from primitives.ir.types import BF16, BOOL, F16, F32, F64, I32, I64
from primitives.ops.movement import with_size
from shape_infer import (
    ceil_divide,
    eq,
    evaluate,
    floor_scale,
    maximum,
    minimum,
    product,
    symbol,
    symbols_in,
    window_count,
)

ALL = tuple(DType)
FLOATS = tuple(dtype for dtype in ALL if dtype.is_float)
NUMBERS = tuple(dtype for dtype in ALL if dtype is not BOOL)
FUNCTIONS = ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "atan", "floor")
#: The dtypes that each primitive takes.
DTYPES = (
    dict.fromkeys(sorted(p.NAMES), ALL)
    | dict.fromkeys((*FUNCTIONS, "convolve"), FLOATS)
    | dict.fromkeys(("sub", "div", "pow", "cumsum", "cumprod", "argsort", "matmul"), NUMBERS)
    | {"iota": (I64,), "dim": (I64,), "uniform": (F32,)}
)
TOLERANCES = {F16: 1e-3, BF16: 8e-3, F32: 3e-6, F64: 1e-14}

A, B, C = map(symbol, "ABC")
#: In each run, this size is either 1 or A.
ONE_OR_A = symbol("U")
SIZES = (A, A, B, B, C, C, 1, 2, 3, 5, A + 1, 2 * B, (C + 1) // 2)
#: A value is used again only if it has at most this many elements when every size is 4.
MOST_ELEMENTS = 600


class Generator:
    """Has a method for each primitive, which records one use of it in a given dtype."""

    def __init__(self, builder, seed, dtypes, reuse):
        self.builder, self.random, self.dtypes, self.reuse = builder, random.Random(seed), dtypes, reuse
        self.pick = self.random.choice
        self.pool, self.off_grid, self.used, self.sizes = [], set(), set(), SIZES
        builder.input("sizes", TensorType(BOOL, (A, B, C, ONE_OR_A)))
        require(eq(ONE_OR_A, A) | eq(ONE_OR_A, 1))

    def step(self, name, dtype):
        first_new = len(current_builder().nodes)
        result = getattr(p, name)(self.exact(dtype)) if name in FUNCTIONS else getattr(self, name)(dtype)
        operands = {value for node in current_builder().nodes[first_new:] for value in node.inputs}
        self.used |= operands
        if name not in ("less", "equal", "reshape", "transpose", "slice", "pad") or operands & self.off_grid:
            self.off_grid.add(result)
        if result.ndim <= 4 and evaluate(result.size, dict.fromkeys(symbols_in(result.size), 4)) <= MOST_ELEMENTS:
            self.pool.append(result)
        return result

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank):
        return tuple(self.pick(self.sizes) for _ in range(rank))

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def steps(self, count):
        return [self.pick((1, 1, 2, 3)) for _ in range(count)]

    def amount(self):
        return self.pick((0, 0, 1, 2, -1, -2, B % 3, C - 2, 1 - A))

    def value(self, dtype, min_rank=0, shape=None):
        """A recent result that fits, or a new input."""
        fits = [x for x in self.pool if x.ndim >= min_rank and shape in (None, x.shape)]
        if fits and self.chance(self.reuse):
            return self.converted(self.pick(fits[-3:]), dtype)
        shape = self.shape(self.random.randint(min_rank, max(min_rank, 3))) if shape is None else shape
        return self.new_input(dtype, shape)

    def new_input(self, dtype, shape):
        return self.builder.input(f"x{len(self.builder.inputs)}", TensorType(dtype, tuple(shape)))

    def exact(self, dtype, min_rank=0, shape=None):
        """Like `value`, but on the grid."""
        return self.snapped(self.value(dtype, min_rank, shape))

    def snapped(self, x):
        if not x.dtype.is_float or x not in self.off_grid:
            return x
        wide = p.floor(x.astype(x.dtype.compute) * 4 + 0.37) * 0.25
        return p.where(wide > 4, 4, p.where(wide < -4, -4, wide)).astype(x.dtype)

    def converted(self, x, dtype):
        if x.dtype is dtype:
            return x
        x = self.snapped(x)
        result = (finite(x) if dtype.is_integer else x).astype(dtype)
        if x.dtype.is_integer:
            self.off_grid.add(result)
        return result

    def partner(self, dtype, x):
        """An operand that broadcasts with x, perhaps only at run time."""
        if self.chance(0.6):
            return self.exact(dtype, shape=x.shape)
        shape = [self.pick((size, 1, ONE_OR_A if size == A else size)) for size in x.shape]
        return self.exact(dtype, shape=tuple(shape[self.random.randint(0, x.ndim) :]))

    def pair(self, dtype):
        x = self.exact(dtype)
        other = p.constant(self.pick((0, 1, 2, 3, -1, -2, 0.5)), dtype) if self.chance(0.2) else self.partner(dtype, x)
        return self.random.sample([x, other], 2)

    def constant(self, dtype):
        shape = self.pick([(), (3,), (2, 3), (0, 2)])
        return p.constant(random_array(np.random.default_rng(self.random.getrandbits(32)), dtype, shape), dtype)

    def iota(self, dtype):
        return p.iota(self.pick(SIZES))

    def dim(self, dtype):
        quotients = ((A - 3) // 2, (A - 4) // (B - 2), A * B // maximum(C, 1), floor_scale(10 * A, 0.7071))
        return p.dim(self.pick((*quotients, A * B - C, minimum(A, B), maximum(A, 2), C % 3, 7)))

    def uniform(self, dtype):
        return p.uniform(self.value(I64, shape=()), self.shape(self.pick((0, 1, 2))), self.random.getrandbits(32))

    def cast(self, dtype):
        return self.converted(self.value(self.pick([each for each in self.dtypes if each is not dtype] or ALL)), dtype)

    def stop_gradient(self, dtype):
        return p.stop_gradient(self.value(dtype))

    def add(self, dtype):
        return p.add(*self.pair(dtype))

    def sub(self, dtype):
        return p.sub(*self.pair(dtype))

    def mul(self, dtype):
        return p.mul(*self.pair(dtype))

    def div(self, dtype):
        x, y = self.pair(dtype)
        return p.div(x, without_negative_zero(y))

    def pow(self, dtype):
        x, y = self.pair(dtype)
        return p.pow(without_negative_zero(x), y)

    def less(self, dtype):
        return p.less(*self.pair(dtype))

    def equal(self, dtype):
        return p.equal(*self.pair(dtype))

    def where(self, dtype):
        x, y = self.pair(dtype)
        return p.where(self.partner(BOOL, x), x, y)

    def reshape(self, dtype):
        x = self.value(dtype)
        sizes, cut = self.random.sample(x.shape, x.ndim), self.random.randint(0, x.ndim)
        return p.reshape(x, [*sizes[:cut], product(sizes[cut:])])

    def transpose(self, dtype):
        x = self.value(dtype, 2)
        return p.transpose(x, self.random.sample(range(x.ndim), x.ndim))

    def broadcast(self, dtype):
        shape = self.shape(self.pick((1, 2, 3)))
        small = [self.pick((1, ONE_OR_A if size == A else size)) for size in shape]
        return p.broadcast(self.value(dtype, shape=tuple(small[self.pick((0, 0, 1)) :])), shape)

    def slice(self, dtype):
        x = self.value(dtype, 1)
        starts, counts, steps = [], [], [self.pick((1, 1, 1, 2, 3, -1, -1, -2)) for _ in x.shape]
        for size, step in zip(x.shape, steps):
            skipped = self.pick((0, 0, 1, 2, B % 2))
            starts.append(skipped if step > 0 else size - 1 - skipped)
            counts.append(ceil_divide(maximum(size - skipped - self.pick((0, 0, 1)), 0), abs(step)))
        return p.slice(x, starts, counts, steps)

    def pad(self, dtype):
        x = self.value(dtype, 1)
        low = [self.amount() for _ in x.shape]
        high = [maximum(self.amount(), -size - before) for size, before in zip(x.shape, low)]
        return p.pad(x, low, high, self.pick((0, 1, -math.inf, math.nan) if dtype.is_float else (0, 1, dtype.lowest)))

    def concat(self, dtype):
        x = self.value(dtype, 1)
        axis = self.axis(x)
        others = [self.value(dtype, shape=with_size(x.shape, axis, size)) for size in self.shape(self.pick((1, 2)))]
        return p.concat(x, *others, axis=axis)

    def reduce_sum(self, dtype):
        x = self.exact(dtype, 1)
        return p.reduce_sum(x, self.random.sample(range(x.ndim), self.axis(x) + 1))

    def reduce_max(self, dtype):
        x = self.value(dtype, 1)
        return p.reduce_max(x, self.random.sample(range(x.ndim), self.axis(x) + 1))

    def cumsum(self, dtype):
        x = self.exact(dtype, 1)
        return p.cumsum(x, self.axis(x))

    def cumprod(self, dtype):
        x = self.exact(dtype, 1)
        return p.cumprod(x * 0.25 if dtype.is_float else x, self.axis(x))

    def argsort(self, dtype):
        x = self.exact(dtype, 1)
        return p.argsort(x, self.axis(x))

    def index(self, x, axis):
        """Positions along an axis of x, which may be the same along other axes. There are none in an empty axis."""
        extent = x.shape[axis]
        shape = with_size(x.shape, axis, self.pick(SIZES) * minimum(extent, 1))
        varied = with_size((1,) * x.ndim, axis, shape[axis]) if self.chance(0.4) else shape
        return p.broadcast(self.value(self.pick((I64, I32)), shape=varied) % maximum(extent, 1), shape)

    def gather(self, dtype):
        x = self.value(dtype, 1)
        axis = self.axis(x)
        return p.gather(x, self.index(x, axis), axis)

    def scatter_add(self, dtype):
        x = self.exact(dtype, 1)
        axis = self.axis(x)
        index = self.index(x, axis)
        return p.scatter_add(x, index, self.exact(dtype, shape=index.shape), axis)

    def taps(self, count):
        return [self.pick((1, 2, 3, 3, C % 3 + 1, B % 3)) for _ in range(count)]

    def window(self, dtype):
        x = self.value(dtype, 1)
        rank = self.random.randint(1, min(x.ndim, 2))
        taps, stride, dilation = self.taps(rank), self.steps(rank), self.steps(rank)
        missing = map(shortfall, x.shape[-rank:], taps, stride, dilation)
        return p.window(p.pad(x, [0] * x.ndim, [0] * (x.ndim - rank) + list(missing)), taps, stride, dilation)

    def fold(self, dtype):
        rank = self.pick((1, 2))
        taps, stride, dilation = self.taps(rank), self.steps(rank), self.steps(rank)
        extent = [size + shortfall(size, *rest) for size, *rest in zip(self.shape(rank), taps, stride, dilation)]
        shape = (*self.shape(self.pick((0, 1))), *taps, *map(window_count, extent, taps, stride, dilation))
        return p.fold(self.exact(dtype, shape=shape), extent, stride, dilation)

    def matmul(self, dtype):
        a = self.exact(dtype, 2)
        return p.matmul(a, self.exact(dtype, shape=(*a.shape[:-2], a.shape[-1], self.pick(SIZES))))

    def convolve(self, dtype):
        rank, groups, static = self.pick((1, 1, 2, 2, 3)), self.pick((1, 1, 2)), self.chance(0.6)
        channels, filters = (self.pick((1, 2, 3) if static else (1, 2, B)) for _ in range(2))
        taps = [self.pick((1, 2, 3)) for _ in range(rank)] if static else self.taps(rank)
        stride, dilation = self.steps(rank), self.steps(rank)
        spacing = self.steps(rank) if self.chance(0.4) else [1] * rank
        x = self.exact(dtype, shape=(self.pick((A, 1, 2)), groups * channels, *self.shape(rank)))
        padding = []
        for size, gap, *rest in zip(x.shape[2:], spacing, taps, stride, dilation):
            low, high = self.amount(), self.pick((0, 1, 2, 4, -1))
            padding.append((low, high + shortfall((size - 1) * gap + 1 + low + high, *rest)))
        # Whether an infinite weight meets the zeros of the padding is up to the backend.
        weight = finite(self.exact(dtype, shape=(groups * filters, channels, *taps)))
        return p.convolve(x, weight, stride, padding, dilation, spacing, groups)


def shortfall(extent, taps, stride, dilation):
    """The padding that keeps the number of windows from being negative. It may still be 0."""
    return maximum(dilation * (taps - 1) + 1 - stride - extent, 0)


def finite(x):
    return p.where((x < 100) & (x > -100), x, 1) if x.dtype.is_float else x


def without_negative_zero(x):
    """Backends may disagree on the sign of a zero sum or maximum, which a division would turn into an infinity's."""
    return p.where(x == 0, 0, x) if x.dtype.is_float and x.node and x.node.op is not p.constant else x


def _graph(seed, dtypes, reuse, plan):
    with Builder() as builder:
        generator = Generator(builder, seed, dtypes, reuse)
        results = {f"{name}_{n}": generator.step(name, dtype) for n, (name, dtype) in enumerate(plan)}
    return builder.finish({name: x for name, x in results.items() if x not in generator.used or generator.chance(0.3)})


def random_graph(seed, steps=12, ops=tuple(DTYPES), dtypes=ALL):
    """A connected graph of `steps` of `ops`, and the few elementwise ops that keep its values comparable."""
    chooser = random.Random(f"plan {seed}")
    favourite, plan = chooser.choice(dtypes), []
    for name in chooser.choices(ops, k=steps):
        allowed = [dtype for dtype in DTYPES[name] if dtype in dtypes] or DTYPES[name]
        plan.append((name, favourite if favourite in allowed and chooser.random() < 0.7 else chooser.choice(allowed)))
    return _graph(seed, dtypes, 0.85, plan)


def primitive_graph(name, seed=0, dtypes=ALL, uses=9):
    """Independent uses of one primitive, with random attributes, taking in turn each of `dtypes` that it accepts."""
    allowed = [dtype for dtype in DTYPES[name] if dtype in dtypes]
    return _graph(seed, dtypes, 0, [(name, allowed[use % len(allowed)]) for use in range(uses)])


def every_primitive_graph(seed=0):
    """One independent use of each primitive, in a random dtype."""
    chooser = random.Random(f"dtypes {seed}")
    return _graph(seed, ALL, 0, [(name, chooser.choice(dtypes)) for name, dtypes in DTYPES.items()])


def random_sizes(graph, seed, choices=(0, 1, 1, 2, 3, 4, 5, 7)):
    chooser = random.Random(f"sizes {seed}")
    sizes = {name: chooser.choice(choices) for name in graph.size_names}
    return sizes | {"U": chooser.choice((1, sizes["A"]))}


def random_array(rng, dtype, shape):
    """Small numbers, so ties and zeros are common. One array in three also has extreme ones."""
    if dtype is BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.is_float:
        plain, extremes = rng.integers(-16, 17, shape) / 4, [math.nan, math.inf, -math.inf]
    else:
        plain, extremes = rng.integers(-5, 8, shape), [dtype.lowest, dtype.highest, dtype.highest // 3]
    rare = rng.random(shape) < rng.choice([0, 0, 0.15])
    return np.where(rare, rng.choice(extremes, shape), plain).astype(dtype.numpy)


def random_arrays(graph, sizes, seed):
    rng = np.random.default_rng(seed)
    return {
        name: random_array(rng, value.dtype, [evaluate(size, sizes) for size in value.shape])
        for name, value in graph.inputs.items()
    }


def assert_same(graph, actual, expected):
    """Shapes, dtypes, integers, NaNs and infinities are equal, and other floats differ by a few roundings."""
    for name, got, wanted in zip(graph.output_names, actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if tolerance := TOLERANCES.get(DType.of(wanted.dtype)):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)
