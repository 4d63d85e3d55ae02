"""Every case of `cases/` against eager Paddle, and how many of Paddle's rules and gradient ops that shows to be right.

    python -m tests.frontends.paddle.conformance [PATTERN]

A case is saved once, with dynamic sizes, and run at two sizes and at `EDGES`, and once more with static sizes.
An op is right if the dynamic program of a right case holds it, and wrong if it is only in wrong ones.
PATTERN is searched for in the names of the cases.
"""

import collections
import contextlib
import multiprocessing
import re
import sys
import tempfile
import textwrap
from typing import NamedTuple

import numpy as np

import decomp
from primitives.ir.primitive import IndexOutOfRange
from tests.frontends.figures import PADDLE_RIGHT
from tests.frontends.paddle import inventory
from tests.frontends.paddle.cases import all_cases
from tests.frontends.paddle.comparison import EDGES, assert_same, compiled, expected_of, feed_of, saved_case
from tests.frontends.paddle.left_out import LEFT_OUT
from tests.frontends.paddle.sample import SAMPLE

SECONDS_FOR_A_CASE = 300
#: Paddle writes these gradients with forward ops, so a rule is shown by a gradient that passes through its op.
WRITTEN_AS_FORWARD_OPS = {"assign", "cast", "scale", "split"}


class Outcome(NamedTuple):
    #: "right", "refused" or "wrong", or "broken" if Paddle itself fails.
    verdict: str
    ops: frozenset = frozenset()
    #: The gradient rules that it shows, beyond its ops.
    rules: frozenset = frozenset()
    detail: str = ""
    #: The edge at which Paddle crashed, if that is what broke.
    edge: str = ""


def _operations(block):
    for op in block.ops:
        yield op
        for inner in op.blocks():
            yield from _operations(inner)


def _contents(saved):
    ops, rules = set(), set()
    for op in _operations(saved.program.global_block()):
        name = op.name().removeprefix("pd_op.").removesuffix("_")
        ops.add(name)
        if name in WRITTEN_AS_FORWARD_OPS and not op.operand_source(0).stop_gradient:
            rules.add(f"{name}_grad")
    return frozenset(ops), frozenset(rules)


def _described(stage, error):
    return f"{stage}: {type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _stages(case, feeds, static):
    if static:
        return {"static": feeds[0]}
    rng = np.random.default_rng(1)
    left_out = {*case.left_out, "ties"} if case.reference == "differences" else case.left_out  # a kink has no slope
    edges = {name: feed_of(case, rng, *edge) for name, edge in EDGES.items() if name not in left_out}
    return {f"size {number}": feed for number, feed in enumerate(feeds, 1)} | edges


def _judge_program(case, folder, report, *, static):
    """Before each step, `report` what the outcome is if that step ends the process."""
    report(Outcome("broken", detail="Paddle crashed while saving"))
    try:
        saved, feeds = saved_case(folder, case, static=static)
    except Exception as error:
        return Outcome("broken", detail=_described("saving", error))
    contents, run = _contents(saved), None
    for stage, feed in _stages(case, feeds, static).items():
        report(Outcome("broken", *contents, f"{stage}: Paddle crashed", stage if stage in EDGES else ""))
        try:
            expected = expected_of(case, saved, feed)
        except Exception as error:
            if stage in EDGES:
                continue
            return Outcome("broken", *contents, _described(stage, error))
        try:
            run = run or compiled(saved)
            assert_same(case, feed, run(**feed), expected)
        except decomp.DecompError as error:
            if stage == "ones" and isinstance(error, decomp.ShapeError | IndexOutOfRange):
                continue  # Paddle does not always notice that an axis is too short for a window or an index
            return Outcome("refused", *contents, _described(stage, error))
        except Exception as error:
            report(outcome := Outcome("wrong", *contents, _described(stage, error)))
            with contextlib.suppress(Exception):
                assert_same(case, feed, run(**feed), saved.run(feed))
                return outcome._replace(detail=f"(as is Paddle's own run of the program) {outcome.detail}")
            return outcome
    return Outcome("right", *contents)


def _judge(case, folder, report):
    """Paddle writes some calls as other ops if their sizes are static, so both programs have to be right."""
    dynamic = _judge_program(case, folder, report, static=False)
    if dynamic.verdict != "right" or "static" in case.left_out:
        return dynamic
    static = _judge_program(case, folder, report, static=True)
    return dynamic if static.verdict == "right" else static


def outcome_of(case):
    """Each case has a process of its own, as some of Paddle's kernels crash or write out of bounds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, receiver:
        process = context.Process(target=lambda: sender.send(_judge(case, folder, sender.send)))
        process.start()
        sender.close()
        outcome = None
        try:
            while receiver.poll(SECONDS_FOR_A_CASE):
                outcome = receiver.recv()
            process.kill()
            outcome = outcome._replace(detail=f"no result in {SECONDS_FOR_A_CASE} seconds")
        except EOFError:
            pass
        process.join()
    if outcome.edge:
        return outcome_of(case.not_at(outcome.edge, why="Paddle crashes."))
    return outcome


def verdicts(names, outcomes, *, as_rules=False):
    """For each of these ops, the best verdict of a case that holds it."""
    found = dict.fromkeys(names, "left out")
    for verdict in ("refused", "wrong", "right"):
        for each in outcomes:
            if each.verdict == verdict:
                found |= dict.fromkeys(names & (each.ops | each.rules if as_rules else each.ops), verdict)
    return found


def _print_what_is_missing(rows):
    missing = collections.defaultdict(set)
    for found in rows.values():
        for name, verdict in found.items():
            if verdict != "right":
                missing[LEFT_OUT.get(name, f"UNEXPLAINED, {verdict}")].add(name)
    for reason, names in sorted(missing.items()):
        print(f"\n{reason} ({len(names)})")
        print(textwrap.fill(" ".join(sorted(names)), 120, initial_indent="  ", subsequent_indent="  "))
    return any(reason.startswith("UNEXPLAINED") for reason in missing)


def main(pattern=""):
    """The exit status: whether a case is not right, or the whole sweep falls short of what the manual says."""
    decomp.compile(decomp.load(SAMPLE), "numpy")  # so that no case's process has to import the tables and the rules
    outcomes = []
    for case in (case for case in all_cases() if re.search(pattern, case.name)):
        outcomes.append(outcome := outcome_of(case))
        if outcome.verdict != "right":
            print(outcome.verdict, case.name, outcome.detail, flush=True)
    counts = collections.Counter(each.verdict for each in outcomes)
    print(f"\nCases: {dict(counts)}\n\n| Paddle's | All | Right | Refused | Wrong | Left out |\n{'|---' * 6}|")
    rows = {
        "Composite gradient rules": verdicts(inventory.gradient_rules(), outcomes, as_rules=True),
        "Composite forward rules": verdicts(inventory.forward_rules(), outcomes),
        "Gradient ops": verdicts(inventory.gradient_ops(), outcomes),
    }
    failed = set(counts) != {"right"}
    for title, found in rows.items():
        tally = collections.Counter(found.values())
        cells = [title, len(found), *(tally[verdict] for verdict in ("right", "refused", "wrong", "left out"))]
        print("|", " | ".join(map(str, cells)), "|")
        failed |= not pattern and tally["right"] < PADDLE_RIGHT[title][0]
    if not pattern:
        failed |= _print_what_is_missing(rows)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
