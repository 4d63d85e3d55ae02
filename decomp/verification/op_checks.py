"""Checking ops and rules with no test written for them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from decomp.composite import COMPOSITES
from decomp.gradients import MASK
from decomp.plugins import import_installed_ops
from decomp.runtime.compiled import compile
from decomp.verification import references
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.examples import Example, examples_of, in_dtype, in_every_dtype
from decomp.verification.executors import Trial, check_natively
from decomp.verification.forward_calls import spec_of
from decomp.verification.gradient_checks import SURROGATE, derivative_judges
from decomp.verification.inputs.sampler import Effort
from decomp.verification.oracles import Oracle
from decomp.verification.report import Check, Report, merged
from decomp.verification.round_trips import RoundTrip, is_surrogate, round_trip_of_example
from decomp.verification.subject import Subject
from primitives import DType
from primitives.builder import Builder
from primitives.op import PRIMITIVES, Op, Primitive
from shape_infer import DecompError

#: For an op's own examples, and for their variants in other dtypes.
_THOROUGH, _BRIEF = Effort(cost=12_000_000, at_most=32), Effort(cost=2_000_000, at_most=14)
_GRAPHS_PER_BUILD = 40


class _Findings(NamedTuple):
    op: Op
    checks: list[Check]
    #: What the native executor is still to run.
    trials: list[Trial]


def checkable_ops() -> list[Op]:
    """Every primitive, and every composite op but the gradient ops, which are checked through their forward ops."""
    import_installed_ops()
    return [*PRIMITIVES.values(), *(op for op in COMPOSITES.values() if op.forward is None)]


def checked_through(op: Op) -> Op:
    while (forward := getattr(op, "forward", None)) is not None and not spec_of(op).examples:
        op = forward
    return op


def verify_ops(
    ops: Sequence[Op], seed: int = 0, backend: str = "auto", examples: Sequence[Example] = ()
) -> Iterator[Report]:
    """A report for each op, in order. The NumPy executor always runs; the native one too, unless `backend` is NumPy."""
    is_native = compile(Builder().finish({}), backend).backend == "native"
    waiting: list[_Findings] = []
    for position, op in enumerate(ops, 1):
        waiting.append(_examine_op(checked_through(op), seed, examples, is_native))
        if not is_native or position == len(ops) or sum(len(each.trials) for each in waiting) >= _GRAPHS_PER_BUILD:
            native = iter(check_natively([trial for each in waiting for trial in each.trials]) if is_native else ())
            for forward, checks, trials in waiting:
                # A primitive's NumPy meaning is its definition. An op's rule is the same on both executors.
                checks += [replace(next(native), is_independent=isinstance(forward, Primitive)) for _ in trials]
                yield Report(merged(checks), seed, _title(forward))
            waiting = []


def _title(op: Op) -> str:
    written = getattr(op, "written_gradient", None)
    return op.name if written is None else f"{op.name}, {written.op.name}"


def _examine_op(op: Op, seed: int, given: Sequence[Example], is_native: bool) -> _Findings:
    findings = _Findings(op, [], [])
    examples = given or examples_of(op)
    if not examples:
        findings.checks.append(Check.skipped("examples", "It accepts no call that was guessed. Give it some with @checked."))
    for example in examples:
        trip = round_trip_of_example(op, example)
        findings.trials.append(_examine_call(op, trip, seed, _THOROUGH, findings.checks))
    for trip in _variants(op, examples, seed):
        _examine_call(op, trip, seed, _BRIEF, findings.checks)
    if isinstance(op, Primitive) and is_native:
        forward_only = (round_trip_of_example(op, each, slice(0)).graph for each in in_every_dtype(op))
        findings.trials.extend(Trial.of(graph, seed, _BRIEF, unrestricted=True) for graph in forward_only)
    return findings if is_native else findings._replace(trials=[])


def _variants(op: Op, examples: Sequence[Example], seed: int) -> Iterator[RoundTrip]:
    """Examples in other dtypes, and with only one gradient wanted."""
    written = getattr(op, "written_gradient", None)
    variants: list[tuple[Mapping[str, Any], slice]] = []
    # Only a composite op promises to compute in f32 and round once.
    dtypes = (DType.F64,) if isinstance(op, Primitive) else (DType.F64, DType.BF16, DType.F16)
    for offset, dtype in enumerate(dtypes if examples else ()):
        variants.append((in_dtype(examples[(seed + offset) % len(examples)], dtype), slice(None)))
    if examples and written is not None and MASK in written.op.attribute_names:
        variants += [(examples[0], slice(at, at + 1)) for at in range(len(written.wrt))]
    for example, wrt in variants:
        with suppress(DecompError):  # not every op takes every dtype
            yield round_trip_of_example(op, example, wrt)


def _examine_call(op: Op, trip: RoundTrip, seed: int, effort: Effort, checks: list[Check]) -> Trial:
    trial = subject, sampler, cases = Trial.of(trip.graph, seed, effort)
    judges = [_value_judge(op, trip, subject, checks)]
    if is_surrogate(op, trip.arguments):
        checks.append(Check.skipped("finite differences", SURROGATE))
    elif subject.coarsest.compute is subject.coarsest:
        judges += derivative_judges(trip, subject.trusted, sampler)
    if not any(check.failure for check in checks):
        checks += examine(trip.graph, sampler, cases, judges)
    return trial


def _value_judge(op: Op, trip: RoundTrip, subject: Subject, checks: list[Check]) -> Judge:
    """The op's reference. Failing that, its own rule in float64, which shows overflow but no mistake in the formula."""
    reference = spec_of(op).reference
    if reference is not None and find_spec("torch") is not None:
        oracle = references.reference_oracle(reference, trip)
        return Judge(oracle.name, Comparison(subject, subject.trusted_outputs, oracle, DType.F64))
    if not isinstance(op, Primitive):
        reason = "The op's spec has no reference." if reference is None else "It is not installed."
        checks.append(Check.skipped(references.NAME, reason))
    oracle = Oracle("its rule in float64", subject.outputs_in_float64)
    return Judge(oracle.name, Comparison(subject, subject.trusted_outputs, oracle, DType.F64), is_independent=False)
