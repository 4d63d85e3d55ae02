"""Formulas by which models write an op out. A pattern that names the op finds these too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeVar

import primitives as p
from decomp.rewrite.patterns import OpPattern, Variable, trace_pattern, with_calls_changed
from decomp.rewrite.respellings import Conversions, respellings
from primitives.ir.op import Op

F = TypeVar("F", bound=Callable[..., Any])


class Spelling(NamedTuple):
    #: Its parameters are the op's inputs.
    formula: Callable[..., Any]
    #: Every attribute of the op that it equals.
    attrs: Mapping[str, Any]


class PatternForm(NamedTuple):
    """One way in which a graph may spell a pattern."""

    roots: Sequence[OpPattern]
    #: The attribute that each name has to stand for.
    settings: Mapping[str, Any]
    conversions: Conversions


SPELLINGS: dict[Op, list[Spelling]] = defaultdict(list)


def spelling_of(op: Op, **attrs: Any) -> Callable[[F], F]:
    def register(formula: F) -> F:
        SPELLINGS[op].append(Spelling(formula, attrs))
        return formula

    return register


def forms_of(roots: Sequence[OpPattern], open_attributes: frozenset[str]) -> Iterator[PatternForm]:
    """The pattern itself, and then with each choice of spellings for its ops and its variables."""
    tensors = list(dict.fromkeys(name for root in roots for name in root.tensors()))
    calls = [call for root in roots for call in root.calls()]
    ops = list(dict.fromkeys(call.op for call in calls if call.op in SPELLINGS))
    for choice in product(*([None, *SPELLINGS[op]] for op in ops)):
        chosen = {op: spelling for op, spelling in zip(ops, choice) if spelling is not None}
        settings = _settings(calls, chosen, open_attributes)
        if settings is not None:
            for respelled, conversions in respellings(roots, tensors):
                written = with_calls_changed(respelled, partial(_call_written_out, chosen=chosen))
                yield PatternForm(written, settings, conversions)


def _settings(
    calls: Sequence[OpPattern], chosen: Mapping[Op, Spelling], open_attributes: frozenset[str]
) -> dict[str, Any] | None:
    """None if the pattern asks for other attributes than the spellings have."""
    settings: dict[str, Any] = {}
    for call in calls:
        for name, value in chosen[call.op].attrs.items() if call.op in chosen else ():
            wanted = call.attrs.get(name, Variable(name) if name in open_attributes else call.op.defaults[name])
            if (settings.setdefault(wanted.name, value) if isinstance(wanted, Variable) else wanted) != value:
                return None
    return settings


def _call_written_out(call: OpPattern, chosen: Mapping[Op, Spelling]) -> OpPattern:
    if call.op in chosen:
        formula = trace_pattern(chosen[call.op].formula)
        arguments = dict(zip(call.op.input_names, call.inputs))
        written: OpPattern = with_calls_changed(formula, partial(_call_written_out, chosen={}), arguments)[0]
        return written
    if call.op is not p.pow or not isinstance(call.inputs[1], int | float) or call.inputs[1] not in (2, 3):
        return call
    # Capture and simplification both spell these powers as products.
    base, power = call.inputs
    square = OpPattern(p.mul, [base, base], {})
    return square if power == 2 else OpPattern(p.mul, [square, base], {})
