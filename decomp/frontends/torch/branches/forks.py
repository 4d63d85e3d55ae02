"""What an `if` on sizes does once `rewriting` has made functions of its test and its sides."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from types import CellType
from typing import Any

import torch

from decomp.foreign.torch_internals import tree_flatten
from decomp.frontends.torch.branches.choice import Choice, Pair, can_merge, failing_the_capture, without_effects
from decomp.frontends.torch.branches.side import Side
from decomp.frontends.torch.recorder import active_recorder
from decomp.frontends.torch.sizes.guards import Guards, Junction, Question, negation
from decomp.frontends.torch.sizes.guesses import silenced
from decomp.frontends.torch.sizes.symbolic import BoolNode
from shape_infer import UnsupportedOpError

_MOST_QUESTIONS = 6
_ALWAYS, _NEVER = Junction("all", ()), Junction("any", ())
#: The key of what a side returns, among the variables that it assigns.
_RETURNED = "return"
_UNMERGED = object()


def truth(test: Callable[[], Any]) -> Any:
    """The result of `test`, as a `SymBool` if sizes decide it."""
    recorder = active_recorder()
    if recorder is None:
        return test()
    with failing_the_capture(recorder, "if"):
        question = _where_true(recorder.guards, test)
    settled = recorder.guards.decide(question)
    return torch.SymBool(BoolNode(recorder.guards, question)) if settled is None else settled


def _where_true(guards: Guards, test: Callable[[], Any], answers: Sequence[bool] = ()) -> Question:
    """When `test` is true, given these answers to its first questions about sizes."""
    with without_effects(test), guards.answering(answers) as asked:
        is_true = bool(test())
    if len(asked) <= len(answers):
        return _ALWAYS if is_true else _NEVER
    if len(asked) > _MOST_QUESTIONS:
        raise UnsupportedOpError("The test asks too many questions about sizes.")
    question = asked[len(answers)]
    if_yes, if_no = (_where_true(guards, test, [*answers, answer]) for answer in (True, False))
    # Where one answer settles the test, as in `a or b`, the other need not be spelled out.
    if if_yes is _ALWAYS:
        return Junction("any", (question, if_no))
    if if_no is _ALWAYS:
        return Junction("any", (negation(question), if_yes))
    return Junction("any", (Junction("all", (question, if_yes)), Junction("all", (negation(question), if_no))))


def fork(
    test: Callable[[], Any], if_true: Any, if_false: Any, assigned: Sequence[str] = (), returns: bool = True
) -> Any:
    """Run both sides, and merge what they return, or else the variables that they assign.

    A variable that cannot be merged is of no harm, unless the code goes on to `read` it.
    """
    recorder, pred = active_recorder(), truth(test)
    if recorder is None or not isinstance(pred, torch.SymBool):
        return if_true() if pred else if_false()
    with failing_the_capture(recorder, "if"):
        choice = Choice(recorder, pred.node, speculate=True)
        closure = dict(zip(if_true.__code__.co_freevars, if_true.__closure__ or ()))
        cells = {name: closure[name] for name in assigned}
        first, second = (_outcome(side, function, cells) for side, function in zip(choice.sides, (if_true, if_false)))
        wanted = [_RETURNED] if returns else [name for name in assigned if name in first and name in second]
        merged = _merged(choice, {name: (first[name], second[name]) for name in wanted})
        if returns and _RETURNED not in merged:
            raise UnsupportedOpError("The sides of the branch return unlike things.")
    _assign(cells, dict.fromkeys(assigned, _UNMERGED) | merged)
    return merged.get(_RETURNED)


def read(variable: Any) -> Any:
    """Each read of a variable that a `fork` assigns goes through this."""
    if variable is _UNMERGED and (recorder := active_recorder()) is not None:
        with failing_the_capture(recorder, "if"):
            raise UnsupportedOpError("The code reads a variable that the sides of a branch leave unlike.")
    return variable


def _outcome(side: Side, function: Callable[[], Any], cells: dict[str, CellType]) -> dict[str, Any]:
    """What a side returns and assigns."""
    before = _contents(cells)
    with without_effects(function), nullcontext() if side.is_taken else silenced():
        outcome = {_RETURNED: side.run(function), **_contents(cells)}
        _assign(cells, before)
    return outcome


def _merged(choice: Choice, pairs: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
    """One thing for each pair that can be merged."""
    same = {name: a for name, (a, b) in pairs.items() if a is b}
    outlines, leaves = {}, list[Pair]()
    for name in [name for name in pairs if name not in same]:
        (firsts, outline), (seconds, other_outline) = map(tree_flatten, pairs[name])
        if outline == other_outline and all(map(can_merge, firsts, seconds)):
            outlines[name] = outline
            leaves += zip(firsts, seconds)
    supply = iter(choice.merge(leaves))
    return same | {
        name: each.unflatten([next(supply) for _ in range(each.num_leaves)]) for name, each in outlines.items()
    }


def _contents(cells: dict[str, CellType]) -> dict[str, Any]:
    contents = {}
    for name, cell in cells.items():
        with suppress(ValueError):  # it is unbound
            contents[name] = cell.cell_contents
    return contents


def _assign(cells: dict[str, CellType], contents: dict[str, Any]) -> None:
    for name, cell in cells.items():
        cell.cell_contents = contents.get(name)
        if name not in contents:
            del cell.cell_contents
