"""Comparing a graph's outputs with an oracle's, within what rounding and differing conventions explain."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from decomp.foreign.errors import SecondStepDiffers
from decomp.verification.examination import Fault, Unsettled, Verdict
from decomp.verification.inputs.sampler import Case
from decomp.verification.inputs.values import GENERIC, Style
from decomp.verification.narrowing import TooWide
from decomp.verification.oracles import Oracle, consult
from decomp.verification.pairing import MismatchedOutputs
from decomp.verification.reproducer import element_assertion
from decomp.verification.rounding import MARGIN, MASKED_ROW, NAN_AT_A_BRANCH, NONFINITE_PRODUCT, TIES_IN_A_SORT, UNIT
from decomp.verification.subject import Subject
from primitives import DType
from primitives.ir.graph import has_read_size
from primitives.ir.primitive import IndexOutOfRange
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError

#: The first cases, which are small and mostly ordinary, show how large each output typically is.
_CALIBRATING_CASES = 2
#: Large inputs cost even a right formula digits, as in `exp(x - logsumexp(x))`. So the tolerance grows with the largest
#: input, between these two magnitudes.
_ORDINARY_MAGNITUDE, _LARGEST_MAGNITUDE = 4, 400
_SAME_VALUE = 1e-3
_LARGE = (Style.TAILS, Style.OFFSET, Style.SPECIAL, Style.EXTREME)
_EMPTY = "a tensor is empty"
_UNSTABLE = Unsettled("Cases in which rounding may decide a branch, a size or a check were left out.")


class Comparison:
    """Judges cases by what `run` and the oracle give. `coarsest` is the dtype that either may round each step to."""

    def __init__(
        self, subject: Subject, run: Callable[[Case], Sequence[Array]], oracle: Oracle, coarsest: DType | None = None
    ) -> None:
        self._subject, self._run, self._oracle = subject, run, oracle
        self._coarsest = coarsest or subject.coarsest
        self._names = subject.graph.output_names
        #: The size of each output in the first cases, kept apart for stored and for perturbed weights.
        self._sizes_seen: dict[bool, list[dict[str, float]]] = {False: [], True: []}
        #: The outputs on which the two sides have agreed in some case.
        self._agreed_outputs: set[str] = set()
        #: The outputs that were wrong in the last case with a fault.
        self.wrong_outputs: list[str] = []

    def __call__(self, case: Case) -> Verdict:
        if self._may_overflow(case):
            return Unsettled("Values that may leave the range of the target's f16 were left out.")
        known_wrong = self.wrong_outputs
        verdict = self._compare(case)
        if isinstance(verdict, Fault) and self._subject.is_unstable(case, self._coarsest):
            self.wrong_outputs = known_wrong
            return _UNSTABLE
        return verdict

    def _may_overflow(self, case: Case) -> bool:
        """Whether a target computes in f16 on inputs that were drawn for a wider dtype."""
        is_narrowed = self._coarsest is DType.F16 and all(x.dtype != "f16" for x in self._subject.graph.inputs.values())
        return is_narrowed and case.style in _LARGE

    def _compare(self, case: Case) -> Verdict:
        try:
            ours = self._run(case)
        except TooWide:
            return Unsettled("Cases with integers beyond i32 were left out.")
        except DecompError as error:
            return Fault(f"The graph raises {_describe(error)}") if self._is_valid(case, error) else Unsettled()
        if case.is_refused and not self._subject.can_raise:
            return Unsettled()
        if case.is_refused:
            return Fault(
                f"The graph accepts these inputs, but by the built-in rules it raises {self._why_refused(case)}"
            )
        self._calibrate(case, ours)
        if not self._oracle.suits(case):
            return Unsettled()
        try:
            theirs = consult(self._oracle.run, case.inputs_of(self._subject.graph))
            pairs = {name: (a, _as_array(b, a)) for name, a, b in zip(self._names, ours, theirs) if b is not None}
        except MismatchedOutputs as error:
            return Fault(str(error))
        except Exception as error:  # the oracle is anyone's code
            return self._refusal(case, error)
        if len(theirs) != len(ours) and not (self._oracle.is_framework and len(theirs) < len(ours)):
            message = f"The graph has {len(ours)} outputs, but {self._oracle.name} gives {len(theirs)}."
            return Fault(message, f"assert len(results) == {len(theirs)}")
        with np.errstate(all="ignore"):
            verdicts = self._verdicts(case, pairs)
        faults = {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, Fault)}
        self._agreed_outputs |= pairs.keys() - verdicts.keys()
        if not faults:
            return next(iter(verdicts.values()), None)
        self.wrong_outputs = list(faults)
        fault = faults[self.wrong_outputs[0]]
        return fault._replace(message=fault.message + _swap_among({name: pairs[name] for name in faults}))

    def confirms(self, outputs: Iterable[str]) -> bool:
        """Whether the oracle has agreed on these outputs, and disagreed on none, in the cases so far."""
        return self._agreed_outputs.issuperset(outputs) and not self.wrong_outputs

    def _is_valid(self, case: Case, error: DecompError) -> bool:
        """Whether the built-in rules, or the framework, accept the data that the graph refuses."""
        oracle, is_index = self._oracle, isinstance(error, IndexOutOfRange)
        if not is_index and not self._subject.decides_by_data:
            return True
        # A check may be meant to refuse what a program would go on with, but not what defines its op.
        is_needless_check = oracle.is_reference and case.style in GENERIC and not isinstance(error, ShapeError)
        if (is_index or is_needless_check) and oracle.is_framework and oracle.suits(case):
            with suppress(Exception):
                theirs = consult(oracle.run, case.inputs_of(self._subject.graph))
                if is_index or all(np.isfinite(each).all() for each in theirs if each is not None):
                    return True
        return self._subject.accepts(case)

    def _why_refused(self, case: Case) -> str:
        try:
            self._subject.trusted_outputs(case)
        except DecompError as error:
            return _describe(error)
        return "an error."

    def _calibrate(self, case: Case, outputs: Sequence[Array]) -> None:
        seen = self._sizes_seen[bool(case.perturbed)]
        if len(seen) < _CALIBRATING_CASES:
            seen.append({name: _median(abs(output.astype(np.float64))) for name, output in zip(self._names, outputs)})

    def _refusal(self, case: Case, error: Exception) -> Verdict:
        name = self._oracle.name
        if isinstance(error, SecondStepDiffers):
            return Fault(str(error))
        if isinstance(error, NotImplementedError):
            return Unsettled(f"Some inputs are not implemented by {name}.")
        if not self._oracle.is_executor and (case.work.has_empty or not self._has_finite_inputs(case)):
            return Unsettled(f"Some empty or non-finite inputs are refused by {name}.")
        if self._oracle.is_framework:
            return Unsettled(f"Some inputs are refused by {name} ({type(error).__name__}).")
        return Fault(f"The graph accepts these inputs, but {name} raises {_describe(error)}")

    def _floats(self, case: Case) -> list[Array]:
        graph = self._subject.graph
        return [case.arrays[key] for key, x in graph.inputs.items() if x.dtype.is_float and key not in graph.stored]

    def _has_finite_inputs(self, case: Case) -> bool:
        return all(np.isfinite(array).all() for array in self._floats(case))

    def _verdicts(self, case: Case, pairs: dict[str, tuple[Array, Array]]) -> dict[str, Fault | Unsettled]:
        """A verdict on each output that differs. The costlier explanations are sought only where they are needed."""
        for name, (ours, theirs) in pairs.items():
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                if self._oracle.is_framework and case.work.has_empty:
                    return {name: Unsettled(f"Conventions differ where {_EMPTY}.")}
                if self._nan_may_decide_a_size(case, name):
                    return {name: Unsettled(f"Conventions differ where {NAN_AT_A_BRANCH}.")}
                message = f"{name} is {_type(ours)} in the graph, but {_type(theirs)} from {self._oracle.name}."
                found = f"(results[{name!r}].shape, results[{name!r}].dtype.name)"
                return {name: Fault(message, f"assert {found} == {theirs.shape, theirs.dtype.name}")}
        largest = max((abs(x[np.isfinite(x)]).max(initial=0) for x in self._floats(case)), default=0)
        limit = np.inf if case.style is Style.OFFSET else _LARGEST_MAGNITUDE
        looseness = np.clip(float(largest), _ORDINARY_MAGNITUDE, limit) / _ORDINARY_MAGNITUDE
        precise: dict[str, Any] | None = None
        verdicts: dict[str, Fault | Unsettled] = {}
        for name, (ours, theirs) in pairs.items():
            tolerance = np.zeros(()) if self._is_exact(name) else self._least_tolerance(case, name, ours) * looseness
            if not _differs(ours, theirs, tolerance).any():
                continue
            if self._subject.is_unstable(case, self._coarsest):
                return {name: _UNSTABLE}
            if not self._is_exact(name):
                analysis = self._subject.analysis(case, self._coarsest)
                is_analysed = name in analysis.values and analysis.values[name].shape == ours.shape
                errors = analysis.errors[name] if is_analysed else np.zeros(())
                typical_error = _median(errors) if DType.of(ours.dtype).is_float else 0
                tolerance = tolerance + MARGIN * (errors + typical_error)
            wrong = _differs(ours, theirs, tolerance)
            if wrong.any():
                precise = self._second_opinion(case) if precise is None else precise
                if precise.get(name) is not None and np.shape(precise[name]) == ours.shape:
                    wrong &= _differs(ours, np.asarray(precise[name]).astype(ours.dtype), tolerance)
                    wrong = self._unless_a_kink_was_crossed(case, name, ours, precise[name], wrong, tolerance)
            if wrong.any():
                verdicts[name] = self._explain(case, name, ours, theirs, wrong, np.broadcast_to(tolerance, ours.shape))
        return verdicts

    def _nan_may_decide_a_size(self, case: Case, name: str) -> bool:
        trusted = self._subject.trusted
        is_read = has_read_size(trusted.outputs[name], trusted)
        is_asked = is_read and not (self._oracle.is_executor or self._has_finite_inputs(case))
        return is_asked and NAN_AT_A_BRANCH in self._subject.analysis(case, self._coarsest).conventions

    def _unless_a_kink_was_crossed(
        self, case: Case, name: str, ours: Array, precise: Array, wrong: Array, tolerance: Array
    ) -> Array:
        """Deep in a model, one relu that rounding turns can move a gradient by more than the analysis expects.

        That explains an element which the built-in rules give too, and get right in float64.
        """
        subject, is_a_model = self._subject, self._oracle.is_framework and not self._oracle.is_reference
        if not (is_a_model and wrong.any() and subject.rounding_turns_a_comparison(case)):
            return wrong
        narrow = dict(zip(subject.trusted.outputs, subject.trusted_outputs(case)))[name]
        wide = subject.analysis(case, self._coarsest).values[name].astype(ours.dtype)
        return wrong & (_differs(ours, narrow, tolerance) | _differs(wide, np.asarray(precise), tolerance))

    def _is_exact(self, name: str) -> bool:
        """Whether this output has to agree to the last digit."""
        return False

    def _least_tolerance(self, case: Case, name: str, output: Array) -> Array:
        dtype = DType.of(output.dtype)
        if not dtype.is_float:
            return np.zeros(())
        typical = max(sizes[name] for sizes in self._sizes_seen[bool(case.perturbed)])
        magnitude = np.nan_to_num(abs(output.astype(np.float64)), nan=0, posinf=0) + typical
        return np.asarray(MARGIN * max(UNIT[dtype], UNIT[self._coarsest]) * magnitude)

    def _second_opinion(self, case: Case) -> dict[str, Any]:
        if self._oracle.second_run is not None:
            with suppress(Exception):  # not every program runs in every dtype
                return dict(zip(self._names, consult(self._oracle.second_run, case.inputs_of(self._subject.graph))))
        return {}

    def _explain(
        self, case: Case, name: str, ours: Array, theirs: Array, wrong: Array, tolerance: Array
    ) -> Fault | Unsettled:
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        reason = ""
        for excused, why in self._excuses(case, name, ours, theirs):
            if not reason and (wrong & excused).any():
                reason = why
            wrong = wrong & ~np.asarray(excused)
        if not wrong.any():
            return Unsettled(f"Conventions differ where {reason}.")
        gaps = np.where(wrong, np.nan_to_num(abs(ours - theirs), nan=np.inf), -1)
        place = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        message = (
            f"{name}{list(place) if place else ''} is {ours[place]:.9g} in the graph, but {theirs[place]:.9g} from "
            f"{self._oracle.name}; rounding explains {tolerance[place]:.2g}. "
            f"{wrong.sum()} of {wrong.size} elements differ."
        )
        return Fault(message, element_assertion(name, place, float(theirs[place]), float(tolerance[place])))

    def _excuses(self, case: Case, name: str, ours: Array, theirs: Array) -> list[tuple[Any, str]]:
        """Where a difference in the output `name` is a matter of convention, and why."""
        ours_finite, theirs_finite = np.isfinite(ours), np.isfinite(theirs)
        met = self._subject.analysis(case, self._coarsest).conventions
        either = ~(ours_finite & theirs_finite)
        finite_inputs = self._has_finite_inputs(case)
        if self._oracle.is_executor:
            # Whether a convolution multiplies its padding is the executor's choice.
            return [
                (either & (not finite_inputs and "convolve" in self._subject.trusted.op_counts()), NONFINITE_PRODUCT)
            ]
        # Where a reference has a number, a NaN that the rule made from finite inputs is the rule's own fault.
        made_nan = ~theirs_finite if self._oracle.is_reference else either
        is_overflow = case.style in (Style.TAILS, Style.SHIFTED) and self._oracle.second_run is not None
        return [
            *((each in met, each) for each in (TIES_IN_A_SORT, MASKED_ROW)),
            ((NAN_AT_A_BRANCH in met) & (made_nan | (not finite_inputs)), NAN_AT_A_BRANCH),
            (~theirs_finite & (not finite_inputs), NONFINITE_PRODUCT),
            (either & (not finite_inputs and NONFINITE_PRODUCT in met), NONFINITE_PRODUCT),
            (
                ~theirs_finite & (~ours_finite | self._oracle.is_framework),
                f"{self._oracle.name} gives no finite number",
            ),
            (~theirs_finite & is_overflow, "only one side overflows"),
            (either & case.work.has_empty, _EMPTY),
        ]


def _swap_among(wrong: dict[str, tuple[Array, Array]]) -> str:
    """A remark if the first of these outputs has the values that the oracle gives under another name."""
    (name, (ours, _)), *others = wrong.items()
    tolerance = np.asarray(_SAME_VALUE * _median(abs(ours.astype(np.float64))))
    for other, (_, theirs) in others:
        if (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and not _differs(ours, theirs, tolerance).any():
            return f" The names may be swapped: the graph's {name} is the other side's {other}."
    return ""


def _as_array(given: Any, like: Array) -> Array:
    """A Python number has no dtype of its own, so it takes the graph's."""
    array = np.asarray(given, like.dtype if type(given) in (bool, int, float) else None)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _differs(ours: Array, theirs: Array, tolerance: Array) -> Array:
    dtype = DType.of(ours.dtype)
    if not dtype.is_float:
        return np.asarray((ours != theirs) & ~(abs(ours.astype(np.float64) - theirs) < tolerance))
    limit = float(dtype.finfo.max)  # rounding can decide whether a result overflows
    a, b = (np.clip(each.astype(np.float64), -limit, limit) for each in (ours, theirs))
    return np.asarray(~((abs(a - b) <= tolerance) | (np.isnan(a) & np.isnan(b))))


def _median(magnitudes: Array) -> float:
    positive = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
    return float(np.quantile(positive, 0.5, method="lower")) if positive.size else 0.0


def _type(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
