"""Reducing along axes, in formulas that go on to broadcast the result."""

from decomp.ops.extrema import reduced_shape, reduction_axes
from primitives import Value, reduce_max, reduce_sum, stop_gradient, transpose
from primitives.checks import expect_dtype, expect_float, expect_shape
from shape_infer import Axes, product
from shape_infer.shapes import inverse_order


class Rows:
    """The elements of x, in rows that run along `axis`. Reductions keep those axes at size 1, until `finish`."""

    def __init__(self, x: Value, axis: Axes, keepdim: bool = True) -> None:
        self.axes = reduction_axes(x, axis)
        self.length = product(x.shape[each] for each in self.axes)
        self._x, self._keepdim = x, keepdim
        self._order = [*(each for each in range(x.ndim) if each not in self.axes), *self.axes]

    def sum(self, values: Value) -> Value:
        return reduce_sum(values, self.axes).reshape(reduced_shape(values, self.axes, keepdim=True))

    def max(self, values: Value) -> Value:
        return reduce_max(values, self.axes).reshape(reduced_shape(values, self.axes, keepdim=True))

    def mean(self, values: Value) -> Value:
        expect_float(values)
        return self.sum(values) / self.length

    def centered(self, values: Value) -> Value:
        """Less the row's mean. The rounding error of that mean is taken off too, so a constant row gives zeros."""
        rough = values - self.mean(values)
        return rough - stop_gradient(self.mean(rough))

    def finish(self, per_row: Value) -> Value:
        """One number for each row, in the shape that `keepdim` asks for."""
        return per_row.reshape(reduced_shape(self._x, self.axes, self._keepdim))

    def restore(self, finished: Value, name: str = "out_grad") -> Value:
        """Undo `finish` on the floating input called `name`, which is checked."""
        expect_float(self._x)
        expect_dtype(finished, self._x.dtype, name)
        expect_shape(finished, reduced_shape(self._x, self.axes, self._keepdim), name, "one for each row")
        return finished.reshape(reduced_shape(self._x, self.axes, keepdim=True))

    def flatten(self, values: Value) -> Value:
        """With each row laid along one last axis."""
        return transpose(values, self._order).reshape(*reduced_shape(values, self.axes, keepdim=False), self.length)

    def unflatten(self, flat: Value) -> Value:
        ordered = flat.reshape([self._x.shape[each] for each in self._order])
        return transpose(ordered, inverse_order(self._order))
