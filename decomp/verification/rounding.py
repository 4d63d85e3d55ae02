"""How far rounding may move each element of a graph's outputs: a running error analysis.

Each value carries the variance of its rounding error, or None while it is exact. A primitive passes its operands'
errors on, to first order, and adds its own: one rounding, or for a sum one per term. A comparison that rounding could
turn is uncertain, and whatever it selects may be off by the difference between the two choices.

That takes errors to be independent. In a loop they are not, and the estimate may fall short of the truth, or outgrow
it, by a factor at each trip. So a graph with loops is also run with noise for rounding, to see how far that moves it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import primitives as p
from decomp.runtime.stepping import Stepper
from decomp.verification.inputs.sampler import Case
from decomp.verification.inputs.values import GENERIC
from decomp.verification.widened import Widened, wide_stack
from primitives import DType, Node
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import Primitive
from primitives.ir.types import Array
from shape_infer import DecompError

#: The relative error of one step. Those of f32 and f64 leave room for library functions and other formulas.
UNIT = {DType.F16: 2.0**-11, DType.BF16: 2.0**-8, DType.F32: 2.0**-21, DType.F64: 2.0**-40}
#: A tolerance is this many standard errors.
MARGIN = 8
_SMALLEST = {DType.F16: 2.0**-24, DType.BF16: 2.0**-126, DType.F32: 2.0**-126, DType.F64: 0.0}
#: The variance of a bool that may be either: it gives a tolerance of 2.
_UNCERTAIN = (2 / MARGIN) ** 2
_HUGE = 1e200

NAN_AT_A_BRANCH = "a NaN meets a comparison"
NONFINITE_PRODUCT = "a NaN or an infinity may be masked, or multiplied by zero"
TIES_IN_A_SORT = "a sort meets equal elements"
MASKED_ROW = "a whole row is masked by a huge negative number"
_MASKED = -1e30
#: One for each noisy run. Each is odd, with its bits well mixed.
_NOISE_KEYS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93)
#: An estimate above this many times what the noisy runs show has outgrown the truth.
_MOST_ABOVE_NOISE = 16


class Analysis(NamedTuple):
    #: The outputs, in float64. There are none if the run is refused.
    values: Mapping[str, Array]
    #: The standard error of each element of each output.
    errors: Mapping[str, Array]
    #: What the run met that right implementations may treat differently.
    conventions: set[str]
    #: Whether rounding may decide a branch, a size or a check, after which no error can be estimated.
    is_unstable: bool

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [value.shape for value in self.values.values()]


@dataclass
class _Inexact:
    """An array and its variance, which a loop can take rows of, and write rows into."""

    array: Array
    variance: Array | None = None

    def __getitem__(self, row: Any) -> _Inexact:
        return _Inexact(self.array[row], None if self.variance is None else self.variance[row])

    def __setitem__(self, row: int, given: _Inexact) -> None:
        self.array[row] = given.array
        if given.variance is not None:
            self.variance = np.zeros(self.array.shape) if self.variance is None else self.variance
            self.variance[row] = given.variance


@dataclass
class _Step:
    """One node's run: float64 operands and result, and the operands' variances."""

    node: Node
    attrs: Mapping[str, Any]
    operands: Sequence[Array]
    variances: Sequence[Array]
    result: Array

    def apply(self, *arrays: Array, **changed: Any) -> Array:
        """The node's op on other arrays."""
        assert isinstance(self.node.op, Primitive)
        return self.node.op.evaluate(arrays, {**self.attrs, **changed}, DType.F64)


def analyse(widened: Widened, case: Case, coarsest: DType = DType.F64) -> Analysis:
    """Steps are taken to round to their own dtype, or to `coarsest` if that is coarser. Sums run in at least f32."""
    with np.errstate(all="ignore"):
        estimate = _Run(widened, coarsest).analysis(case)
        if "scan" not in widened.graph.op_counts():
            return estimate
        noisy = [_Run(widened, coarsest, key).analysis(case) for key in _NOISE_KEYS]
        if any(run.shapes != estimate.shapes for run in noisy):
            return estimate._replace(is_unstable=True)
        # A few noisy runs may all miss a near tie, and those are common in hard values and in half precision.
        trusts_noise = case.style in GENERIC and coarsest.compute is coarsest
        errors = {}
        for name, value in estimate.values.items():
            spread = np.max([_distance(run.values[name], value) + run.errors[name] for run in noisy], axis=0)
            errors[name] = np.clip(estimate.errors[name], spread, _MOST_ABOVE_NOISE * spread if trusts_noise else None)
    return estimate._replace(errors=errors, is_unstable=estimate.is_unstable and not trusts_noise)


class _Run:
    """With a `noise_key`, each error that depends on the inputs is added to its value, and not carried beside it."""

    def __init__(self, widened: Widened, coarsest: DType, noise_key: int = 0) -> None:
        self._widened, self._coarsest, self._noise_key = widened, coarsest, noise_key
        self._conventions: set[str] = set()
        self._is_unstable = False

    def analysis(self, case: Case) -> Analysis:
        stepper = Stepper(self._widened.graph, lambda shape, dtype: _Inexact(wide_stack(shape, dtype)))
        inputs = list(map(_Inexact, self._widened.inputs(case.arrays)))
        try:
            outputs = stepper.run(inputs, dict(case.sizes), self._step, self._decide)
        except DecompError:
            outputs = []
        values = self._widened.named([each.array for each in outputs])
        errors = {name: np.sqrt(0.0 if x.variance is None else x.variance) for name, x in zip(values, outputs)}
        return Analysis(values, errors, self._conventions, self._is_unstable)

    def _decide(self, node: Node, scalar: _Inexact) -> int:
        self._is_unstable |= scalar.variance is not None and bool(scalar.variance.any())
        return int(scalar.array.item())

    def _step(self, node: Node, given: Sequence[_Inexact], attrs: Mapping[str, Any]) -> tuple[_Inexact]:
        if node.is_check and given[1].variance is not None:
            self._is_unstable = True
        operands = self._widened.operands_of(node, [each.array for each in given])
        result = self._widened.evaluate(node, operands, attrs)
        is_varying = node.output in self._widened.varying
        if is_varying:
            self._conventions.update(_conventions_met(node, attrs, operands))
            if node.op is p.reduce_max and ((result < _MASKED) & np.isfinite(result)).any():
                self._conventions.add(MASKED_ROW)
        variance = self._variance(node, attrs, operands, [each.variance for each in given], result)
        if not (self._noise_key and is_varying) or variance is None:
            return (_Inexact(result, variance),)
        if node.output.dtype.is_float:
            result = np.asarray(result + np.sqrt(variance) * _noise(result, self._noise_key))
        return (_Inexact(result),)

    def _variance(
        self, node: Node, attrs: Mapping[str, Any], operands: Sequence[Array], incoming: list[Array | None], out: Array
    ) -> Array | None:
        is_varying, dtype = node.output in self._widened.varying, node.output.dtype
        rounds = dtype.is_float and _may_round(node.op)
        # A decision that depends on sizes alone is part of the meaning, so it is certain.
        may_differ = is_varying or (dtype.is_float and node.op is not p.floor)
        is_exact = all(each is None for each in incoming)
        if not may_differ or (is_exact and not rounds):
            return None
        known = [np.broadcast_to(0.0, x.shape) if each is None else each for x, each in zip(operands, incoming)]
        step = _Step(node, attrs, [_as_float(x) for x in operands], known, _as_float(out))
        variance = np.zeros(out.shape) if is_exact else _PASSED_ON.get(node.op, _moved)(step)
        if rounds:
            precision = max(dtype, self._coarsest if is_varying else dtype, key=UNIT.__getitem__)
            variance = variance + np.where(_is_exact(step, precision) & (variance == 0), 0, _own(step, precision))
        is_uncertain = np.isfinite(step.result) & (variance > 0)
        return np.where(is_uncertain, np.fmin(variance, _HUGE), 0) if np.any(variance) else None


def _noise(values: Array, key: int) -> Array:
    """Of mean 0 and variance 1. It is a hash of each value, so that values which were computed alike still tie."""
    mixed = np.array(values, np.float64).view(np.uint64) * np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(key)
    return np.asarray((mixed / 2.0**63 - 1) * math.sqrt(3))


def _distance(moved: Array, value: Array) -> Array:
    gap = np.nan_to_num(abs(_as_float(moved) - _as_float(value)), nan=math.sqrt(_HUGE), posinf=math.sqrt(_HUGE))
    return np.where(np.isfinite(value), gap, 0)


def _as_float(array: Array) -> Array:
    return array.astype(np.float64, copy=False)


def _conventions_met(node: Node, attrs: Mapping[str, Any], operands: Sequence[Array]) -> list[str]:
    met = []
    decides = node.op in (p.reduce_max, p.argsort) or not node.output.dtype.is_float
    if decides or node.op.has(Trait.CONTRACTION) or node.op in (p.mul, p.where):
        floats = [x for x in operands if x.dtype.kind == "f"]
        if not all(np.isfinite(x).all() for x in floats):
            if decides and any(np.isnan(x).any() for x in floats):
                met.append(NAN_AT_A_BRANCH)
            if decides or node.op in (p.convolve, p.where) or not all(x.all() for x in floats):
                met.append(NONFINITE_PRODUCT)
        if node.op is p.argsort and floats:
            ordered = np.moveaxis(np.sort(floats[0], attrs["axis"]), attrs["axis"], 0)
            if (ordered[1:] == ordered[:-1]).any():
                met.append(TIES_IN_A_SORT)
    return met


def _is_exact(step: _Step, precision: DType) -> Array:
    """Where exact operands give an exact result. A sum is taken to, where its result has few digits."""
    if step.node.op in (p.add, p.sub, p.mul, p.cast) or step.node.op in _TERMS:
        digits = {DType.BF16: 8, DType.F16: 11}.get(precision, 11 if step.node.op in _TERMS else 24)
        return np.asarray(np.ldexp(np.frexp(step.result)[0], digits) % 1 == 0)
    return np.asarray(step.result == 0)


def _own(step: _Step, precision: DType) -> Array:
    """The variance that a step adds."""
    unit, squared = UNIT[precision], step.result**2
    if step.node.op in _TERMS:
        count, squares = _TERMS[step.node.op](step)
        return np.asarray((unit**2 + count * UNIT[precision.compute] ** 2) * (squares + squared))
    if step.node.op is p.cumprod:
        return np.asarray(squared * unit**2 * step.result.shape[step.attrs["axis"]])
    if step.node.op in (p.add, p.sub):
        return np.where(_absorbs(step, 0) | _absorbs(step, 1), 0, squared * unit**2)
    underflow = _SMALLEST[precision] ** 2 * (step.result != 0)
    return np.asarray(squared * unit**2 + underflow)


def _absorbs(step: _Step, which: int) -> Array:
    """Where one operand of a sum, such as a mask of -3e38, is so large that the other is lost in every dtype."""
    lost = step.operands[1 - which] ** 2 + step.variances[1 - which]
    return np.asarray(lost < step.operands[which] ** 2 * 2.0**-110)


def _sum_terms(step: _Step) -> tuple[Any, Array]:
    (x,) = step.operands
    return step.apply(np.ones_like(x)), step.apply(x * x)


def _scattered_terms(step: _Step) -> tuple[Any, Array]:
    x, index, updates = step.operands
    places = index.astype(np.int64)
    return step.apply(np.zeros_like(x), places, np.ones_like(updates)), step.apply(x * x, places, updates * updates)


def _product_terms(step: _Step) -> tuple[Any, Array]:
    a, b = step.operands
    return a.shape[-1] if step.node.op is p.matmul else math.prod(b.shape[1:]), step.apply(a * a, b * b)


#: For a sum: how many terms each element has, and the sum of their squares.
_TERMS: dict[Op, Callable[[_Step], tuple[Any, Array]]] = {
    **dict.fromkeys((p.reduce_sum, p.cumsum, p.fold), _sum_terms),
    **dict.fromkeys((p.matmul, p.convolve), _product_terms),
    p.scatter_add: _scattered_terms,
}
#: For a function: a bound on its squared slope, from its operand and its result.
_SQUARED_SLOPES: dict[Op, Callable[[Array, Array], Any]] = {
    p.exp: lambda x, out: out**2,
    p.log: lambda x, out: x**-2.0,
    p.tanh: lambda x, out: (1 - out**2) ** 2,
    p.erf: lambda x, out: 1.3 * np.exp(-2 * x**2),
    p.atan: lambda x, out: (1 + x**2) ** -2.0,
    p.sin: lambda x, out: 1,
    p.cos: lambda x, out: 1,
}


def _may_round(op: Op) -> bool:
    is_exact = op is p.floor or op is p.reduce_max
    return op is p.cast or (op.has(Trait.ARITHMETIC, Trait.ACCUMULATING) and not is_exact)


def _moved(step: _Step) -> Array:
    """Movements and sums do to variances what they do to values."""
    return step.apply(*step.variances, **({"value": 0} if step.node.op is p.pad else {}))


def _function(step: _Step) -> Array:
    return np.asarray(step.variances[0] * _SQUARED_SLOPES[step.node.op](step.operands[0], step.result))


def _root(step: _Step) -> Array:
    return np.asarray(step.variances[0] / (4 * step.operands[0] + np.sqrt(step.variances[0])))


def _added(step: _Step) -> Array:
    first, second = step.variances
    return np.asarray(np.where(_absorbs(step, 1), 0, first) + np.where(_absorbs(step, 0), 0, second))


def _multiplied(step: _Step) -> Array:
    (a, b), (first, second) = step.operands, step.variances
    total = step.apply(first, b * b + second) if first.any() else np.zeros(())
    return total + step.apply(a * a, second) if second.any() else total


def _divided(step: _Step) -> Array:
    return np.asarray((step.variances[0] + step.result**2 * step.variances[1]) / step.operands[1] ** 2)


def _raised(step: _Step) -> Array:
    (x, y), (first, second) = step.operands, step.variances
    by_base = (abs(x) + np.sqrt(first)) ** y - abs(step.result)
    by_power = abs(x) ** (y + np.sqrt(second)) - abs(step.result)
    return np.asarray(by_base**2 + by_power**2)


def _running_product(step: _Step) -> Array:
    squares = step.operands[0] ** 2
    relative = np.where(squares > 0, step.variances[0] / squares, 0)
    return np.asarray(step.result**2 * relative.cumsum(step.attrs["axis"]))


def _may_swap(a: Array, b: Array, first: Array, second: Array) -> Array:
    """Equal values with equal errors were computed alike, so they tie in every implementation."""
    return np.asarray(((a - b) ** 2 <= MARGIN**2 * (first + second)) & ((a != b) | (first != second)))


def _compared(step: _Step) -> Array:
    """Uncertain comparisons may all turn together, as after the norm of a constant, so their errors add up in full."""
    uncertain = _may_swap(*step.operands, *step.variances)
    return np.asarray(uncertain * (_UNCERTAIN * uncertain.sum()))


def _truncated(step: _Step) -> Array:
    (x,), (variance,) = step.operands, step.variances
    dtype = step.node.output.dtype
    if step.node.op is p.cast and (dtype.is_float or (dtype.is_integer and not step.node.operands[0].dtype.is_float)):
        return variance
    edge = np.zeros(()) if dtype is DType.BOOL else x.round()
    return np.asarray(_may_swap(x, edge, variance, np.zeros(())) * (_UNCERTAIN + variance))


def _selected(step: _Step) -> Array:
    (condition, a, b), (doubt, first, second) = step.operands, step.variances
    either = np.where(doubt > 0, doubt * np.nan_to_num(a - b, nan=_HUGE) ** 2 + first + second, 0)
    return np.maximum(np.where(condition, first, second), either)


def _largest(step: _Step) -> Array:
    (x,), (variance,) = step.operands, step.variances
    below = (np.expand_dims(step.result, step.attrs["axes"]) - x) ** 2
    return np.maximum(step.apply(np.where(below <= MARGIN**2 * variance, variance, 0)), 0)


def _sorted(step: _Step) -> Array:
    axis, order = step.attrs["axis"], step.result.astype(np.int64)
    x, variance = (
        np.moveaxis(np.take_along_axis(each[0], order, axis), axis, 0) for each in (step.operands, step.variances)
    )
    swaps = _may_swap(x[1:], x[:-1], variance[1:], variance[:-1])
    uncertain = np.zeros(x.shape)
    uncertain[1:] += swaps
    uncertain[:-1] += swaps
    return np.moveaxis(uncertain, 0, axis) * len(x) ** 2


def _gathered(step: _Step) -> Array:
    """An uncertain index may read any element along the axis."""
    (x, index), (variance, doubt) = step.operands, step.variances
    reach = np.nan_to_num(x * x).max(step.attrs["axis"], keepdims=True, initial=0)
    return np.asarray(step.apply(variance, index.astype(np.int64)) + (doubt > 0) * reach * _UNCERTAIN)


def _scattered(step: _Step) -> Array:
    """An update with an uncertain index may land anywhere along the axis."""
    (_, index, updates), (first, doubt, second) = step.operands, step.variances
    stray = np.where(doubt > 0, updates**2, 0).sum(step.attrs["axis"], keepdims=True)
    return np.asarray(step.apply(first, index.astype(np.int64), second) + stray * _UNCERTAIN)


_PASSED_ON: dict[Op, Callable[[_Step], Array]] = {
    **dict.fromkeys(_SQUARED_SLOPES, _function),
    **dict.fromkeys((p.add, p.sub), _added),
    **dict.fromkeys((p.mul, p.matmul, p.convolve), _multiplied),
    **dict.fromkeys((p.less, p.equal), _compared),
    **dict.fromkeys((p.floor, p.cast), _truncated),
    p.sqrt: _root,
    p.div: _divided,
    p.pow: _raised,
    p.cumprod: _running_product,
    p.where: _selected,
    p.reduce_max: _largest,
    p.argsort: _sorted,
    p.gather: _gathered,
    p.scatter_add: _scattered,
}
