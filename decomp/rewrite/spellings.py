"""Formulas by which models write an op out. A pattern that names the op finds these too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeVar

import primitives as p
from decomp.rewrite.patterns import OpPattern, Variable, trace_pattern
from primitives.ir.op import Op

F = TypeVar("F", bound=Callable[..., Any])


class Spelling(NamedTuple):
    #: Its parameters are the op's inputs.
    formula: Callable[..., Any]
    #: Every attribute of the op that it equals.
    attrs: Mapping[str, Any]


class Variant(NamedTuple):
    roots: Sequence[OpPattern]
    #: The attribute that each name has to stand for.
    settings: Mapping[str, Any]


SPELLINGS: dict[Op, list[Spelling]] = defaultdict(list)


def spelling_of(op: Op, **attrs: Any) -> Callable[[F], F]:
    def register(formula: F) -> F:
        SPELLINGS[op].append(Spelling(formula, attrs))
        return formula

    return register


def variants(roots: Sequence[OpPattern], open_attributes: frozenset[str]) -> Iterator[Variant]:
    """The pattern itself, and then with each choice of spellings for its ops."""
    calls = [call for root in roots for call in root.calls()]
    ops = list(dict.fromkeys(call.op for call in calls if call.op in SPELLINGS))
    for choice in product(*([None, *SPELLINGS[op]] for op in ops)):
        chosen = {op: spelling for op, spelling in zip(ops, choice) if spelling is not None}
        settings = _settings(calls, chosen, open_attributes)
        if settings is not None:
            yield Variant(_written_out(roots, chosen, {}), settings)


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


def _written_out(terms: Sequence[Any], chosen: Mapping[Op, Spelling], arguments: Mapping[str, Any]) -> list[Any]:
    """A call that several terms share stays shared."""
    done: dict[int, OpPattern] = {}

    def rewritten(term: Any) -> Any:
        if not isinstance(term, OpPattern):
            return arguments.get(term.name, term) if isinstance(term, Variable) else term
        if id(term) not in done:
            done[id(term)] = _call_written_out(replace(term, inputs=[*map(rewritten, term.inputs)]), chosen)
        return done[id(term)]

    return [*map(rewritten, terms)]


def _call_written_out(call: OpPattern, chosen: Mapping[Op, Spelling]) -> OpPattern:
    if call.op in chosen:
        formula = trace_pattern(chosen[call.op].formula)
        written: OpPattern = _written_out(formula, {}, dict(zip(call.op.input_names, call.inputs)))[0]
        return written
    if call.op is not p.pow or not isinstance(call.inputs[1], int | float) or call.inputs[1] not in (2, 3):
        return call
    # Capture and simplification both spell these powers as products.
    base, power = call.inputs
    square = OpPattern(p.mul, [base, base], {})
    return square if power == 2 else OpPattern(p.mul, [square, base], {})
