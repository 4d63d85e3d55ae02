"""Seeded random graphs with loops, branches and sizes from data, inside one another.

`control_graph` puts the primitives of `random_graphs` in them, and goes with that module's sizes, arrays and
`assert_same`. `smooth_program` has gradients that matter, and also runs in PyTorch, as plain Python.
"""

import random
from contextlib import contextmanager

import decomp
import primitives as p
from decomp import ops
from primitives.arrays import narrow, pad_axis
from primitives.flow import branch, checked, loop, size_from, truth_of
from primitives.ir.builder import Builder
from primitives.ir.types import BOOL, F32, I64
from shape_infer import eq, ge, gt, symbols_in
from tests.random_graphs import DTYPES, A, B, C, Generator, finite

FORMS = ("scan", "cond", "read_size")
_PERIOD = 3


class ControlGenerator(Generator):
    def __init__(self, builder, seed, dtypes, forms, depth):
        super().__init__(builder, seed, dtypes, 0.85)
        self.forms, self.depth = forms, depth

    def steps_on(self, count):
        """The results of some random steps, of which about one in three is a form."""
        results = []
        for _ in range(count):
            name = self.pick(self.forms if self.depth and self.chance(0.35) else [*DTYPES, "checked"])
            allowed = [dtype for dtype in DTYPES.get(name, self.dtypes) if dtype in self.dtypes] or DTYPES[name]
            results.append(self.step(name, self.pick(allowed)))
        return results

    @contextmanager
    def nested(self, *given):
        outer = self.pool, self.sizes, self.depth
        self.pool, self.depth = [*self.pool, *given], self.depth - 1
        self.off_grid.update(given)
        yield
        self.pool, self.sizes, self.depth = outer

    def new_input(self, dtype, shape):
        """An input cannot have a size from data, so along such an axis it is repeated."""
        is_read = [not symbols_in(size) <= set("ABCU") for size in shape]
        x = super().new_input(dtype, [_PERIOD if read else size for size, read in zip(shape, is_read)])
        for axis in (axis for axis, read in enumerate(is_read) if read):
            x = ops.index_select(x, p.iota(shape[axis]) % _PERIOD, axis=axis)
        return x

    def digest(self, values):
        """An f32 scalar on the grid, from 0 up to 4, that any change in `values` is likely to show in."""
        terms = [finite(self.snapped(x)) if x.dtype.is_float else x.astype(I64) % 7 for x in values]
        total = sum((p.reduce_sum(term.astype(F32)) for term in terms), p.constant(0, F32))
        return total - p.floor(total / 4) * 4

    def moved_by(self, x, values):
        return self.snapped(x) + self.digest(values).astype(x.dtype)

    def checked(self, dtype):
        x = self.value(dtype)
        return checked(x, self.digest([x]) < 4, "A digest is out of range.")

    def scan(self, dtype):
        length = self.pick(self.sizes)
        init = [self.value(each) for each in (dtype, self.pick(self.dtypes))[: self.pick((0, 1, 1, 2))]]
        xs = [self.value(dtype, shape=(length, *self.shape(self.pick((0, 1, 2))))) for _ in range(self.pick((0, 1, 2)))]
        known = set().union(*map(symbols_in, self.sizes), "U")

        def body(*given):
            with self.nested(*given):
                results = self.steps_on(self.pick((1, 2, 3)))
                carries = [self.moved_by(x, results) if self.chance(0.85) else x for x in given[: len(init)]]
                rows = [x for x in (*given, *results) if x.ndim < 4 and all(symbols_in(n) <= known for n in x.shape)]
                return [*carries, *self.random.sample(rows, min(len(rows), 2)), self.digest(results)]

        return self.one_of(loop(body, length, init, xs, reverse=self.chance(0.4)))

    def cond(self, dtype):
        x, size = self.value(dtype), self.pick((A, B, C))
        on_sizes = self.chance(0.4)
        condition = truth_of(ge(size, 2)) if on_sizes else self.digest(self.pool[-2:]) < 2
        may_differ = self.chance(0.4) and (on_sizes or "read_size" in self.forms)

        def side(is_true):
            outer_sizes = self.sizes
            with self.nested():
                results = self.steps_on(self.pick((0, 1, 2)))
                if on_sizes and is_true:  # this needs the condition to hold
                    results.append(narrow(self.value(dtype, shape=(size,)), 0, 1, 1))
                elif is_true:  # and this would be out of range without it
                    results.append(p.gather(p.constant([1], I64), (~condition).astype(I64).reshape(1), 0))
                self.sizes = outer_sizes  # a result cannot have a size that its branch has read
                chosen = self.value(dtype, shape=self.shape(x.ndim)) if may_differ else x
                return [self.moved_by(chosen, results), x]

        return self.one_of(branch(condition, lambda: side(True), lambda: side(False)))

    def read_size(self, dtype):
        count = self.digest(self.pool[-2:]).astype(I64)
        size = size_from(*self.pick([(count,), (count, 3), (count % (p.dim(A) + 1), A)]))
        self.sizes = (*self.sizes, size, size, size + 1)
        return self.value(dtype, shape=(size, *self.shape(self.pick((0, 1)))))

    def one_of(self, results):
        """One result, changed by the others, so that none is dead."""
        self.off_grid.update(results)
        return self.moved_by(self.pick(results), results) if self.chance(0.8) else self.pick(results)


def control_graph(seed, forms=FORMS, dtypes=(F32, F32, I64, BOOL), depth=3):
    with Builder() as builder:
        generator = ControlGenerator(builder, seed, dtypes, forms, depth)
        results = [generator.step(form, F32) for form in random.Random(seed).sample(forms, len(forms))]
        results += generator.steps_on(3)
    return builder.finish({f"out{at}": value for at, value in enumerate(results)})


class _Traced:
    tanh, total = staticmethod(p.tanh), staticmethod(ops.sum)

    def scan(self, step, first, rows, reverse):
        last, stacked = decomp.scan(step, first, rows, reverse=reverse)
        return last + ops.sum(stacked * rows, axis=0)

    def cond(self, condition, if_true, if_false):
        return decomp.cond(condition, if_true, if_false)

    def is_long(self, rows, length):
        return gt(rows.shape[0], length) | eq(rows.shape[0], 0)

    def positives_first(self, x, of):
        """As many of x's elements as `of` has positive ones, and then zeros."""
        count = decomp.read_size(ops.sum((of > 0).astype(I64)), at_most=x.shape[0])
        return pad_axis(p.sin(narrow(x, 0, 0, count)), 0, 0, x.shape[0] - count)


class _Eager:
    def tanh(self, x):
        return x.tanh()

    def total(self, x):
        return x.sum()

    def scan(self, step, carry, rows, reverse):
        total = 0
        for row in rows.flip(0) if reverse else rows:
            carry, stacked = step(carry, row)
            total = total + stacked * row
        return carry + total

    def cond(self, condition, if_true, if_false):
        return if_true() if condition else if_false()

    def is_long(self, rows, length):
        return len(rows) > length or len(rows) == 0

    def positives_first(self, x, of):
        count, result = int((of > 0).sum()), x.new_zeros(x.shape)
        result[:count] = x[:count].sin()
        return result


def _expression(language, path, vectors, rows, depth):
    """A vector. Its form follows from `path` alone, so it is the same whichever branches a run takes."""
    chooser = random.Random(path)

    def part(name, *more):
        return _expression(language, f"{path}/{name}", [*vectors, *more], rows, depth - 1)

    a, b = chooser.choice(vectors[-2:]), chooser.choice(vectors)
    match chooser.choice(["scan", "scan", "data", "sizes", "read", "shorter"]) if depth else "":
        case "scan":
            return language.scan(
                lambda carry, row: (language.tanh(part("next", carry, row) + row), carry * b),
                a,
                rows,
                chooser.random() < 0.5,
            )
        case "data":
            return language.cond(language.total(a) > 0.1, lambda: part("true") * a, lambda: part("false") + b)
        case "sizes":
            return language.cond(language.is_long(rows, 1), lambda: part("true"), lambda: part("false", rows[0]))
        case "read":
            return part("after", language.positives_first(part("before"), a - 0.1) + b)
        case "shorter":
            return language.total(language.cond(language.total(b) > 0.1, lambda: part("true"), lambda: a[1:])) * b
    return language.tanh(a * b + 0.5 * a)


def smooth_program(seed, depth=3):
    """A graph with a scalar output, and the same as a function of PyTorch's tensors."""

    def loss(language, x, w, rows):
        return language.total(_expression(language, str(seed), [x, w], rows, depth) * x)

    graph = decomp.trace(lambda x, w, rows: loss(_Traced(), x, w, rows), x="f64[C]", w="f64[C]", rows="f64[T, C]")
    return graph, lambda *tensors: loss(_Eager(), *tensors)
