"""Checking ops with no test written for them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain, pairwise
from typing import NamedTuple

from decomp.decomposition.registry import all_ops
from decomp.language.grad import grad
from decomp.language.gradients import MASK
from decomp.runtime.compiled import compile
from decomp.verification import references
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.examples import checked_through, examples_of, in_dtype, in_every_dtype
from decomp.verification.executors import Recording, Trial, check_natively, run_natively
from decomp.verification.form_examples import form_examples
from decomp.verification.forward_calls import spec_of
from decomp.verification.gradient_checks import SURROGATE, derivative_judges, whole_graph_judges
from decomp.verification.inputs.sampler import BRIEF, THOROUGH, Effort
from decomp.verification.oracles import Oracle
from decomp.verification.report import Check, Report, merged
from decomp.verification.round_trips import RoundTrip, is_surrogate, round_trip_of_example
from decomp.verification.special_values import check_special_values
from primitives import DType
from primitives.control import Control
from primitives.ir.builder import Builder
from primitives.ir.op import Op
from primitives.ir.primitive import Primitive
from shape_infer import DecompError

_GRAPHS_PER_BUILD = 40


class ExampleCall(NamedTuple):
    """One way to call an op and take its gradient."""

    trip: RoundTrip
    effort: Effort


class _Findings(NamedTuple):
    op: Op
    checks: list[Check]
    #: What the native executor is still to run.
    trials: list[Trial]


def checkable_ops() -> list[Op]:
    """Every op, but for the gradient ops that are checked through their forward ops."""
    return [op for op in all_ops() if checked_through(op) is op]


def verify_ops(ops: Sequence[Op], seed: int = 0, backend: str = "auto") -> Iterator[Report]:
    """A report for each op, in order. The NumPy executor always runs; the native one too, unless `backend` is NumPy."""
    is_native = compile(Builder().finish({}), backend).backend == "native"
    batches = _in_batches(_examine_op(checked_through(op), seed, is_native) for op in ops)
    with ThreadPoolExecutor(1) as pool:  # one batch is built and run natively while the next is examined
        started = ((batch, pool.submit(run_natively, [x for each in batch for x in each.trials])) for batch in batches)
        one_ahead = pairwise(chain(started, [([], Future[Recording]())]))  # taking a pair starts the next batch
        for (batch, native), _ in one_ahead:
            for op, checks, trials in batch:
                # A primitive is written once for each executor. A composite op's rule is the same on both.
                is_independent = isinstance(op, Primitive | Control)
                native_checks = (check_natively(trial, native.result()) for trial in trials)
                checks += [replace(check, is_independent=is_independent) for check in native_checks]
                yield Report(merged(checks), seed, _title(op))


def _in_batches(findings: Iterable[_Findings]) -> Iterator[list[_Findings]]:
    batch: list[_Findings] = []
    for each in findings:
        batch.append(each)
        if not 0 < sum(len(waiting.trials) for waiting in batch) < _GRAPHS_PER_BUILD:
            yield batch
            batch = []
    yield batch


def calls_of(op: Op, seed: int) -> Iterator[ExampleCall]:
    """The op's examples; then some of them in other dtypes, and with only one gradient wanted."""
    examples = examples_of(op)
    yield from (ExampleCall(round_trip_of_example(op, example), THOROUGH) for example in examples)
    if not examples:
        return
    # Only a composite op promises to compute in f32 and round once.
    dtypes = (DType.F64,) if isinstance(op, Primitive) else (DType.F64, DType.BF16, DType.F16)
    variants = [(in_dtype(examples[at % len(examples)], dtype), slice(None)) for at, dtype in enumerate(dtypes, seed)]
    written = getattr(op, "written_gradient", None)
    if written is not None and MASK in written.op.attribute_names:
        variants += [(examples[0], slice(at, at + 1)) for at in range(len(written.wrt))]
    for example, wrt in variants:
        with suppress(DecompError):  # not every op takes every dtype
            yield ExampleCall(round_trip_of_example(op, example, wrt), BRIEF)


def check_call(op: Op, trip: RoundTrip, trial: Trial) -> list[Check]:
    """On the NumPy executor: the values against the op's reference, and the gradients against differences too."""
    subject, sampler, cases = trial
    skipped = []
    if not isinstance(op, Primitive) and spec_of(op).reference is None:
        skipped.append(Check.skipped(references.NAME, "The op has no reference. Give it one with @checked."))
    elif find_spec("torch") is None:
        skipped.append(Check.skipped(references.NAME, "It is not installed."))
    elif complaint := references.needless_requirement(op, trip):
        return [Check.failed(references.NAME, complaint)]
    # With no reference, the op's own rule in float64 shows an overflow, though no mistake in the formula.
    oracle = Oracle("its rule in float64", subject.outputs_in_float64) if skipped else references.oracle_of(op, trip)
    judges = [Judge(oracle.name, Comparison(subject, subject.trusted_outputs, oracle, DType.F64), not skipped)]
    if is_surrogate(op, trip.arguments):
        skipped.append(Check.skipped("finite differences", SURROGATE))
    elif subject.coarsest.compute is subject.coarsest:
        judges += derivative_judges(trip, subject.trusted, sampler)
    # Inputs that the spec calls valid should not fail a check of the op's.
    refused = sampler.refused_cases(BRIEF) if spec_of(op).domain or spec_of(op).draw else ()
    checks = examine(trip.graph, sampler, chain(cases, refused), judges)
    if oracle.is_reference and not any(check.failure for check in checks):
        checks += check_special_values(op, trip, trial)
    return checks + skipped


def _title(op: Op) -> str:
    written = getattr(op, "written_gradient", None)
    return op.spelling if written is None else f"{op.spelling}, {written.op.spelling}"


def _examine_form(op: Op, seed: int, is_native: bool) -> _Findings:
    trials = [Trial.of(grad(graph), seed, THOROUGH) for graph in form_examples(op)]
    checks = []
    for subject, sampler, cases in trials:
        judges = [replace(each, name="finite differences") for each in whole_graph_judges(subject, seed, None)]
        checks += examine(subject.graph, sampler, cases, judges)
    return _Findings(op, checks, trials if is_native else [])


def _examine_op(op: Op, seed: int, is_native: bool) -> _Findings:
    if isinstance(op, Control):
        return _examine_form(op, seed, is_native)
    checks, trials = list[Check](), list[Trial]()
    try:
        for trip, effort in calls_of(op, seed):
            trial = Trial.of(trip.graph, seed, effort)
            checks += check_call(op, trip, trial)
            if any(check.failure for check in checks):
                return _Findings(op, checks, [])
            if is_native and effort is THOROUGH:
                trials.append(trial)
    except DecompError as error:
        return _Findings(op, [*checks, Check.failed("examples", f"An example cannot be traced: {error}")], [])
    if not checks:
        checks.append(Check.skipped("examples", "It accepts no call that was guessed. Give it some with @checked."))
    if isinstance(op, Primitive) and is_native:
        trials += [Trial.of(graph, seed, BRIEF, unrestricted=True) for graph in in_every_dtype(op)]
    return _Findings(op, checks, trials)
