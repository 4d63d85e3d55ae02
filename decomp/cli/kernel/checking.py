"""Building a kernel that has been written, and comparing it with the reference."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from decomp.cli.kernel.cases import Cases
from decomp.foreign.c_library import ExportedLibrary
from decomp.runtime.native.toolchain import Toolchain
from decomp.verification import references
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.forward_calls import spec_of
from decomp.verification.inputs.sampler import THOROUGH, Case
from decomp.verification.report import Check, Report
from primitives.ir.primitive import Primitive
from primitives.ir.types import F64, Array

_RULES = "the op's rule on the NumPy executor"


def check_kernel(cases: Cases, source: Path, test: Path | None, example_count: int) -> Report:
    checks = list(_compare(cases, ExportedLibrary(source)))
    if test is not None:
        checks.append(_run_test(source, test, example_count))
    return Report(tuple(checks), 0)


def _compare(cases: Cases, library: ExportedLibrary) -> Iterator[Check]:
    """The kernel's results take their places among those of the graph that the cases are drawn for."""
    whole, context = cases.whole, cases.kernel.context
    results = {name: name for name in whole.graph.outputs} if context is None else context.results

    @lru_cache(maxsize=1)
    def run(case: Case) -> Sequence[Array]:
        in_c = dict(zip(library.output_names, library.run(cases.operands(case), case.sizes)))
        others = zip(whole.graph.outputs, whole.trusted_outputs(case))
        return [in_c[results[name]] if name in results else array for name, array in others]

    oracles, skipped = [whole.reference(_RULES)], []
    if context is None:
        skipped.append("No call of the forward op gives these arguments.")
    elif not isinstance(context.op, Primitive) and spec_of(context.op).reference is None:
        skipped.append("The op has no reference. Give it one with @checked.")
    elif find_spec("torch") is None:
        skipped.append("It is not installed.")
    else:
        oracles.append(references.oracle_of(context.op, context.trip))
    judges = [Judge(oracle.name, Comparison(whole, run, oracle, F64)) for oracle in oracles]
    yield from examine(whole.graph, cases.sampler, cases.sampler.cases(THOROUGH), judges)
    yield from (Check.skipped(references.NAME, reason) for reason in skipped)


def _run_test(source: Path, test: Path, example_count: int) -> Check:
    with tempfile.TemporaryDirectory(prefix="primdecomp-") as folder:
        program = Toolchain.find().build_program([source, test], Path(folder))
        finished = subprocess.run([program], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        return Check.failed(test.name, finished.stdout.strip() or f"It ended with status {finished.returncode}.")
    return Check(test.name, example_count)
