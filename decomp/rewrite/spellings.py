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
            yield Variant([_written_out(root, chosen, {}) for root in roots], settings)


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


def _written_out(term: Any, chosen: Mapping[Op, Spelling], arguments: Mapping[str, Any]) -> Any:
    if not isinstance(term, OpPattern):
        return arguments.get(term.name, term) if isinstance(term, Variable) else term
    inputs = [_written_out(each, chosen, arguments) for each in term.inputs]
    if term.op in chosen:
        (formula,) = trace_pattern(chosen[term.op].formula)
        return _written_out(formula, {}, dict(zip(term.op.input_names, inputs)))
    if term.op is p.pow and isinstance(inputs[1], int | float) and inputs[1] in (2, 3):
        # Capture and simplification both spell these powers as products.
        square = OpPattern(p.mul, [inputs[0], inputs[0]], {})
        return square if inputs[1] == 2 else OpPattern(p.mul, [square, inputs[0]], {})
    return replace(term, inputs=inputs)
