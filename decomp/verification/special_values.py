"""An op against its reference where its guards act: at NaN, infinities, zeros, whole numbers and extreme sizes.

Elsewhere, what happens at such values is left to convention. Here the reference settles it, but for the ways in which
the op's spec says that it departs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from decomp.verification import references
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, Unsettled, Verdict, examine
from decomp.verification.executors import Trial
from decomp.verification.forward_calls import spec_of
from decomp.verification.inputs.sampler import Case, Sampler
from decomp.verification.inputs.values import Style, draw
from decomp.verification.inputs.weights import truncated_floats
from decomp.verification.report import Check
from decomp.verification.round_trips import RoundTrip
from decomp.verification.subject import Subject
from primitives import DType
from primitives.ir.op import Op
from primitives.ir.types import Array

NAME = f"{references.NAME} at special values"
_NUMBERS = (0.0, -0.0, *(sign * size for size in (0.3, 0.5, 1, 2, 2.7, 3, 11.3) for sign in (1, -1)))
_EVERYTHING = (math.nan, math.inf, -math.inf, math.inf, -math.inf, 0.0, *_NUMBERS)
#: Values, and the share of the elements that take them. Rows are short, so some are filled and some are spared.
_FOR_ROWS = (
    *(((value,), share) for value in (-math.inf, math.inf, 0.0) for share in (0.6, 1)),
    ((math.inf, -math.inf), 0.3),
    ((math.nan,), 0.2),
)
_ROW_LENGTH = 3
#: Enough elements for two inputs to meet in nearly every pair of values.
_MANY = 1000
#: The square of 2 to this power, and a quotient of two such numbers, still fit in f32.
_LARGEST_EXPONENT = 60


def check_special_values(op: Op, trip: RoundTrip, trial: Trial) -> list[Check]:
    """Nothing for half precision, or for a user's op whose spec does not ask for it."""
    spec, (subject, sampler, _) = spec_of(op), trial
    if spec.departs is None and not getattr(op, "body", op).__module__.startswith("decomp.ops."):
        return []
    if subject.coarsest.compute is not subject.coarsest:
        return []
    comparison = _Strict(op, trip, subject)
    return examine(trip.graph, sampler, special_cases(trial), [Judge(NAME, comparison)])


class _Strict(Comparison):
    def __init__(self, op: Op, trip: RoundTrip, subject: Subject) -> None:
        oracle, self._spec = references.oracle_of(op, trip), spec_of(op)
        if self._spec.exact and oracle.second_run is not None:
            oracle = replace(oracle, run=oracle.second_run, second_run=None)
        super().__init__(subject, subject.trusted_outputs, oracle, DType.F64)
        self._gradients, self._departs = set(trip.claim.gradients.values()), self._spec.departs or ()

    def __call__(self, case: Case) -> Verdict:
        is_left_out = case.style is Style.EXTREME and "extremes" in self._departs
        return Unsettled() if is_left_out else super().__call__(case)

    def _is_exact(self, name: str) -> bool:
        return self._spec.exact and name not in self._gradients

    def _excuses(self, case: Case, name: str, ours: Array, theirs: Array) -> list[tuple[Any, str]]:
        kind = "gradients" if name in self._gradients else "results"
        excused = (kind in self._departs) | (np.isnan(theirs) & (f"NaN {kind}" in self._departs))
        if case.style is Style.EXTREME:  # which side overflows on the way depends on its formula and its dtype
            excused = ~np.isfinite(theirs) | (kind == "gradients" and "extreme gradients" in self._departs)
        return [(excused, "the op's spec says that it departs from its reference")]


def special_cases(trial: Trial) -> Iterator[Case]:
    subject, sampler, usual = trial
    rng, names = np.random.default_rng([sampler.seed, 2]), sampler.space.names
    side = round(_MANY ** (1 / max(len(names), 2)))
    few, many = (sampler.space.near(dict.fromkeys(names, size)) for size in (_ROW_LENGTH, side))
    small, large = (None if sizes is None else sampler.draw(sizes, Style.ORDINARY, rng) for sizes in (few, many))
    if small is None or large is None:
        return
    # A framework's kernel may read out of bounds at an index that is made from a strange float.
    crowded = partial(_crowded, sampler, rng, bool(truncated_floats(subject.trusted)))
    extremes = rng.choice((-1, 1), _MANY) * 2 ** rng.uniform(-_LARGEST_EXPONENT, _LARGEST_EXPONENT, _MANY)
    cases = [
        crowded(large, Style.SPECIAL, _EVERYTHING, 0.9),
        *(crowded(small, Style.SPECIAL, values, share) for values, share in _FOR_ROWS),
        *(_with_every_index(sampler, rng, each) for each in usual if each.style is Style.ORDINARY),
        crowded(large, Style.EXTREME, extremes, 1),
    ]
    yield from filter(None, cases)


def _crowded(
    sampler: Sampler, rng: Generator, keeps_to_domains: bool, case: Case, style: Style, values: Any, share: float
) -> Case | None:
    """The case with `values` in about this share of its floats."""
    arrays = dict(case.arrays)
    for name, role in sampler.roles.items():
        if role.value.dtype.is_float and not role.is_gradient and role.drawn_by is None:
            special = np.asarray(rng.choice(values, arrays[name].shape))
            is_taken = rng.random(special.shape) < share
            if keeps_to_domains:
                is_taken &= sampler.palette(name, case.sizes).admits(special) & ~np.isnan(special)
            with np.errstate(over="ignore"):  # half precision makes infinities of the extremes
                arrays[name] = np.where(is_taken, special.astype(arrays[name].dtype), arrays[name])
    return sampler.complete(case.sizes, style, arrays, {})


def _with_every_index(sampler: Sampler, rng: Generator, case: Case) -> Case | None:
    """The sampler draws again where the op refuses an index, which would hide that it refuses a valid one."""
    indices = {
        name: draw(rng, case.arrays[name].shape, role.value.dtype, Style.ORDINARY, sampler.palette(name, case.sizes), 0)
        for name, role in sampler.roles.items()
        if role.extents and role.drawn_by is None
    }
    return replace(case, arrays={**case.arrays, **indices}) if indices and not case.work.has_empty else None
