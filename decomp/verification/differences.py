"""Checking gradients against their forward graph, in float64: by finite differences, or the adjoint identity.

A gradient is tested along one random direction, which costs two forward runs whatever its size. A mismatch is only a
suspicion. It becomes a fault once it is narrowed to one element, at which the function is shown to be smooth.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from decomp.verification.examination import Fault, Judge, Unsettled, Verdict
from decomp.verification.inputs.sampler import Case
from decomp.verification.inputs.values import GENERIC, NONFINITE, Style
from decomp.verification.reproducer import element_assertion
from decomp.verification.subgraphs import restricted
from decomp.verification.widened import Stopped, Widened, widen
from primitives import DType, Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.types import Array
from shape_infer import DecompError

Direction: TypeAlias = Mapping[str, Array]

_STEPS = (1e-6, 1e-4, 1e-8)
#: A graph's constants were rounded to its own dtypes, which limits how well a gradient can agree.
_PRECISION = {DType.F64: 1e-6, DType.F32: 1e-4, DType.F16: 5e-3, DType.BF16: 3e-2}
_NOISE = 2.0**-48
_MOST_DIRECTIONS, _JOINT_PROBES = 6, 3
_MOST_ELEMENTS = 50_000
#: A step is lost in these, or crosses a kink that is nearer than it is long.
_NOT_DIFFERENCED = (*NONFINITE, Style.OFFSET, Style.NEAR_TIES)
_AT_A_KINK = Unsettled("Points with no derivative were left out.")


class Claim(NamedTuple):
    """That some of a graph's outputs are gradients of others."""

    #: For each differentiated output, the input that holds its gradient; None for a scalar loss.
    seeds: Mapping[str, str | None]
    #: For each input, the output that is its gradient.
    gradients: Mapping[str, str]
    #: The inputs that are symmetric matrices, and move only so as to stay symmetric.
    symmetric: Collection[str] = ()


class _Slope(NamedTuple):
    value: float
    #: The size of the terms that were summed, what rounding may have added, and how far the two sides disagree.
    scale: float
    noise: float
    bend: float


class _Point:
    """The forward function at one case, weighted by the incoming gradients, and the gradients claimed there."""

    def __init__(self, claim: Claim, forward: Widened, backward: Widened, case: Case) -> None:
        self._forward, self._case, self._symmetric = forward, case, claim.symmetric
        self.inputs = {name: widen(case.arrays[name], x.dtype) for name, x in forward.graph.inputs.items()}
        self._stopped: Stopped = {}
        self._base = forward.run(self.inputs, case.sizes, stopped=self._stopped)
        self._weights = {
            name: 1.0 if seed is None else repeated_to(self.inputs[seed], self._base[name].shape)
            for name, seed in claim.seeds.items()
        }
        self._backward = backward

    @cached_property
    def claimed(self) -> dict[str, Array]:
        return self._kept_symmetric(self._backward.run(self.inputs, self._case.sizes))

    def _kept_symmetric(self, arrays: Direction) -> dict[str, Array]:
        return {name: (x + x.swapaxes(-1, -2)) / 2 if name in self._symmetric else x for name, x in arrays.items()}

    def change(self, direction: Direction, step: float) -> Array:
        """Each weighted output's difference quotient."""
        moved = {name: self.inputs[name] + step * array for name, array in self._kept_symmetric(direction).items()}
        try:
            outputs = self._forward.run(self.inputs | moved, self._case.sizes, stopped=self._stopped)
        except DecompError:
            return np.full(1, np.nan)
        if any(outputs[name].shape != base.shape for name, base in self._base.items()):
            return np.full(1, np.nan)
        return self._weighted({name: (outputs[name] - base) / step for name, base in self._base.items()})

    def slope(self, direction: Direction, step: float) -> _Slope:
        ahead, behind = self.change(direction, step), self.change(direction, -step)
        noise = _NOISE * _norm(self._weighted(self._base)) / step
        return _Slope(float((ahead + behind).sum() / 2), _norm(ahead), noise, float(abs(ahead - behind).sum()))

    def _weighted(self, outputs: Mapping[str, Array]) -> Array:
        return np.concatenate([np.ravel(array * self._weights[name]) for name, array in outputs.items()])


class Differences:
    def __init__(self, lowered: Graph, claim: Claim, seed: int) -> None:
        self._claim, self._seed = claim, seed
        forward = Widened(restricted(lowered, {name: lowered.outputs[name] for name in claim.seeds}))
        backward = Widened(restricted(lowered, {name: lowered.outputs[of] for name, of in claim.gradients.items()}))
        self._point = lru_cache(maxsize=1)(lambda case: _Point(claim, forward, backward, case))
        dtypes = {DType.F64, *(node.output.dtype for node in all_nodes(lowered))}
        self._precision = max(_PRECISION.get(dtype, 0) for dtype in dtypes)

    def judges(self, first: Case | None, label: str) -> list[Judge]:
        """The inputs in which the function is linear at `first` get the adjoint identity, and the rest differences."""
        names = list(self._claim.gradients)
        with np.errstate(all="ignore"):
            linear = [name for name in names if first is not None and self._is_linear(first, name)]
        others = [name for name in names if name not in linear]
        judges = [self.judge(f"adjoint identity{label}", linear, (1.0, *_STEPS))] if linear else []
        return judges + ([self.judge(f"finite differences{label}", others)] if others else [])

    def judge(self, name: str, inputs: Sequence[str], steps: Sequence[float] = _STEPS) -> Judge:
        groups = [inputs[start::_MOST_DIRECTIONS] for start in range(min(len(inputs), _MOST_DIRECTIONS))]

        def judge(case: Case) -> Verdict:
            is_long = case.style not in GENERIC and case.work.largest > _MOST_ELEMENTS
            if case.style in _NOT_DIFFERENCED or case.is_refused or (is_long and case.sizes):
                return Unsettled()
            try:
                with np.errstate(all="ignore"):
                    point, rng = self._point(case), np.random.default_rng(self._seed)
                    verdicts = [self._along(point, _direction(point, group, rng), steps, rng) for group in groups]
            except DecompError:  # in float64 an index or a check may go the other way
                return Unsettled()
            fault = next((each for each in verdicts if isinstance(each, Fault)), None)
            return fault or (None if None in verdicts else verdicts[0])

        return Judge(name, judge)

    def _is_linear(self, case: Case, name: str) -> bool:
        try:
            point = self._point(case)
        except DecompError:
            return False
        slope = point.slope(_direction(point, [name], np.random.default_rng(self._seed)), 10.0)
        return slope.bend <= 1e-10 * slope.scale

    def _along(self, point: _Point, direction: Direction, steps: Sequence[float], rng: Generator) -> Verdict:
        if not any(array.size for array in direction.values()):
            return Unsettled()
        slopes = {}
        for step in steps:
            slope = slopes[step] = point.slope(direction, step)
            if self._agrees(point, direction, slope):
                return None
            if step == _STEPS[0] and not slope.bend <= slope.scale / 2:  # no other step gets off so sharp a kink
                return _AT_A_KINK
        if not _is_smooth(slopes[_STEPS[0]], _gap(point, direction, slopes[_STEPS[0]])):
            return _AT_A_KINK
        return self._at_element(point, *_worst_element(point, direction), rng)

    def _agrees(self, point: _Point, direction: Direction, slope: _Slope) -> bool:
        terms = np.concatenate([np.ravel(point.claimed[name] * array) for name, array in direction.items()])
        tolerance = self._precision * (slope.scale + _norm(terms)) + slope.noise + 1e-3 * self._precision
        return bool(np.isfinite(tolerance) and abs(terms.sum() - slope.value) <= tolerance)

    def _at_element(self, point: _Point, name: str, place: tuple[int, ...], rng: Generator) -> Verdict:
        unit = np.zeros(point.inputs[name].shape)
        unit[place] = 1
        claimed = float(point.claimed[name][place])
        slope, finer = (point.slope({name: unit}, step) for step in (_STEPS[0], _STEPS[0] / 8))
        gap = np.nan_to_num(abs(claimed - slope.value), nan=abs(slope.value) + 1, posinf=abs(slope.value) + 1)
        is_small = gap <= self._precision * (slope.scale + 1e-3) + slope.noise
        if is_small or not _is_smooth(slope, gap) or not abs(finer.value - slope.value) <= gap / 8:
            return _AT_A_KINK
        # Where several elements tie for a median, moving one does nothing, and only moving them together shows a kink.
        for _ in range(_JOINT_PROBES):
            others = _direction(point, list(self._claim.gradients), rng)
            for step in (_STEPS[0] / 8, -_STEPS[0] / 8):
                up, down = (point.change({**others, name: others[name] + far * unit}, step) for far in (4, -4))
                if not abs((up - down).sum() / 8 - slope.value) <= gap / 100:
                    return _AT_A_KINK
        output, index = self._claim.gradients[name], list(place) or ""
        message = (
            f"{output}{index} is {claimed:.9g}, but the slope of {' and '.join(self._claim.seeds)} along "
            f"{name}{index} is {slope.value:.7g}."
        )
        return Fault(message, element_assertion(output, place, float(f"{slope.value:.9g}"), float(gap) / 2))


def repeated_to(seed: Any, shape: Sequence[int]) -> Any:
    """An array or tensor with its axes repeated or cut, for a result whose size comes from data."""
    for axis, size in enumerate(shape):
        if seed.shape[axis] != size:
            seed = seed[(slice(None),) * axis + (np.arange(size) % max(seed.shape[axis], 1),)]
    return seed


def _norm(array: Array) -> float:
    return float(np.hypot.reduce(array, initial=0) if array.size < 64 else np.linalg.norm(array))


def _direction(point: _Point, names: Sequence[str], rng: Generator) -> Direction:
    """No element is near 0, so that none escapes."""
    uniform = {name: np.asarray(rng.uniform(-1, 1, point.inputs[name].shape)) for name in names}
    return {name: np.asarray(array + np.copysign(0.5, array)) for name, array in uniform.items()}


def _gap(point: _Point, direction: Direction, slope: _Slope) -> float:
    claimed = sum(np.where(array == 0, 0, point.claimed[name] * array).sum() for name, array in direction.items())
    return float(abs(claimed - slope.value)) if np.isfinite(claimed) else np.inf


def _is_smooth(slope: _Slope, gap: float) -> bool:
    return bool(
        np.isfinite(slope.value) and slope.bend <= min(gap / 4, 0.01 * slope.scale + gap / 1e4, slope.scale + 1e-3)
    )


def _worst_element(point: _Point, direction: Direction) -> tuple[str, tuple[int, ...]]:
    """Halve the direction again and again, and keep the half that disagrees more."""

    def gap(part: Direction) -> float:
        return _gap(point, part, point.slope(part, _STEPS[0]))

    names = [name for name, array in direction.items() if array.size]
    while len(names) > 1:
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        names = max(halves, key=lambda half: gap({name: direction[name] for name in half}))
    (name,), whole = names, direction[names[0]]
    numbers = np.arange(whole.size).reshape(whole.shape)
    span = range(whole.size)
    while len(span) > 1:
        parts = span[: len(span) // 2], span[len(span) // 2 :]
        span = max(parts, key=lambda part: gap({name: whole * ((numbers >= part.start) & (numbers < part.stop))}))
    return name, tuple(map(int, np.unravel_index(span.start, whole.shape)))
