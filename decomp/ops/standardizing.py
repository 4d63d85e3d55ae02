"""The one formula, and its gradient, behind batch, layer, group, instance and RMS norm."""

from typing import NamedTuple

from decomp.ops.formulas import expect_like, times
from decomp.ops.rows import Rows
from primitives import DType, Value, sqrt, stop_gradient, where
from primitives.arrays import isnan, larger, sum_to
from primitives.checks import check, expect_float, expect_shape
from shape_infer import Shape, maximum


class Layout(NamedTuple):
    """How a norm sees its input."""

    #: The shape that x is given.
    shape: Shape
    #: The axes of that shape that statistics are taken along.
    axes: tuple[int, ...]
    #: The axes that weight and bias vary along.
    parameter_axes: tuple[int, ...]
    #: The shapes in which the caller has parameters and statistics.
    parameter_shape: Shape
    statistic_shape: Shape


class Standardizer:
    """x in its layout. All arithmetic is in x's compute dtype, whatever the dtypes of parameters and statistics."""

    def __init__(self, x: Value, layout: Layout) -> None:
        expect_float(x)
        self._given, self._layout = x, layout
        self._x = x.astype(x.dtype.compute).reshape(layout.shape)
        self._rows = Rows(self._x, layout.axes)
        self._parameter_shape = [n if axis in layout.parameter_axes else 1 for axis, n in enumerate(layout.shape)]
        self._statistic_shape = [1 if axis in layout.axes else n for axis, n in enumerate(layout.shape)]
        self.count = self._rows.length
        # With nothing to average, statistics of 0 keep NaN out of the parameters' gradients.
        self._divisor = maximum(self.count, 1)

    def moments(self) -> tuple[Value, Value]:
        """The mean and the variance. The second pass finds the first's rounding error, so a constant row is exact."""
        rough = self._average(self._x)
        centered = self._centered(rough)
        error = stop_gradient(self._average(centered))
        error = where(isnan(error), 0, error)
        return rough + error, larger(self._average(centered * centered) - error * error, 0)

    def mean_square(self) -> Value:
        return self._average(self._x * self._x)

    def apply(self, mean: Value | None, rstd: Value, weight: Value | None, bias: Value | None) -> Value:
        """`(x - mean) * rstd * weight + bias`."""
        out = self._centered(mean) * times(self._statistic(rstd, "rstd"), self._parameter(weight, "weight"))
        shift = self._parameter(bias, "bias")
        return self._like_x(out if shift is None else out + shift)

    def gradients(
        self, mean: Value | None, rstd: Value, weight: Value | None, out_grad: Value, *, fixed_statistics: bool = False
    ) -> tuple[Value, Value, Value]:
        """Of x, weight and bias. The last two have the weight's dtype, or x's if there is none."""
        expect_like(out_grad, self._given)
        grad = out_grad.astype(self._x.dtype).reshape(self._layout.shape)
        centered, rstd, scale = self._centered(mean), self._statistic(rstd, "rstd"), self._parameter(weight, "weight")

        # Sums along the axes where the weight is constant serve all three gradients, and take one pass together.
        shared = Rows(grad, [axis for axis in self._layout.axes if axis not in self._layout.parameter_axes])
        bias_terms, weight_terms = shared.sum(grad), shared.sum(grad * centered) * rstd
        direct = times(grad, scale)
        if not fixed_statistics:
            drift, stretch = (self._rows.sum(times(each, scale)) / self._divisor for each in (bias_terms, weight_terms))
            direct = (direct if mean is None else direct - drift) - centered * (stretch * rstd)
        dtype = self._given.dtype if weight is None else weight.dtype
        return self._like_x(direct * rstd), self._collect(weight_terms, dtype), self._collect(bias_terms, dtype)

    def widened(self, value: Value, shape: Shape, name: str) -> Value:
        """A parameter or a statistic, checked, in the dtype of the arithmetic."""
        fits = value.dtype.is_float and value.dtype.compute is self._x.dtype
        check(fits, f"{name}, {value.type}, should compute in {self._x.dtype}, as x does.")
        expect_shape(value, shape, name, f"to match x, {self._given.type}")
        return value.astype(self._x.dtype)

    def _average(self, values: Value) -> Value:
        return (self._rows.sum(values) / self._divisor).reshape(self._layout.statistic_shape)

    def _centered(self, mean: Value | None) -> Value:
        return self._x if mean is None else self._x - self._statistic(mean, "mean")

    def _statistic(self, value: Value, name: str) -> Value:
        return self.widened(value, self._layout.statistic_shape, name).reshape(self._statistic_shape)

    def _parameter(self, value: Value | None, name: str) -> Value | None:
        if value is None:
            return None
        return self.widened(value, self._layout.parameter_shape, name).reshape(self._parameter_shape)

    def _collect(self, terms: Value, dtype: DType) -> Value:
        return sum_to(terms, self._parameter_shape).reshape(self._layout.parameter_shape).astype(dtype)

    def _like_x(self, values: Value) -> Value:
        return values.reshape(self._given.shape).astype(self._given.dtype)


def inverse_deviation(variance: Value, eps: float) -> Value:
    return 1 / sqrt(variance + eps)
