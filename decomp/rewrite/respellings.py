"""Other ways in which a graph may bring in one of a pattern's variables, such as `/ 8` for `* scale`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import primitives as p
from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.patterns import OpPattern, Variable, with_calls_changed
from decomp.rewrite.views import View

#: From what all variables have matched, what one of them stands for in the pattern as it was written; None if nothing.
Conversion = Callable[[Mapping[str, View]], View | None]
Conversions = Mapping[str, Conversion]


class Respelled(NamedTuple):
    call: OpPattern
    convert: Conversion


#: Takes a call, and a variable among its operands. It gives None if it does not apply.
Respelling = Callable[[OpPattern, str], Respelled | None]

_RESPELLINGS: list[Respelling] = []


def respelling(function: Respelling) -> Respelling:
    _RESPELLINGS.append(function)
    return function


def respellings(roots: Sequence[OpPattern], names: Sequence[str]) -> Iterator[tuple[Sequence[OpPattern], Conversions]]:
    """The pattern itself, and then with each choice of respellings for these variables."""
    if not names:
        yield roots, {}
        return
    name = names[0]
    for spelled, conversions in respellings(roots, names[1:]):
        yield spelled, conversions
        for respell in _RESPELLINGS:
            if found := _at_every_use(spelled, name, respell):
                yield found[0], {**conversions, name: found[1]}


def _at_every_use(
    roots: Sequence[OpPattern], name: str, respell: Respelling
) -> tuple[Sequence[OpPattern], Conversion] | None:
    uses: list[Respelled | None] = []

    def convert(views: Mapping[str, View]) -> View | None:
        first, *others = (use and use.convert(views) for use in uses)
        return first if first and all(other and other.reads_like(first) for other in others) else None

    def changed(call: OpPattern) -> OpPattern:
        if not any(is_variable(term, name) for term in call.inputs):
            return call
        use = respell(call, name)
        uses.append(use)
        return call if use is None else use.call

    respelled = with_calls_changed(roots, changed)
    return (respelled, convert) if all(uses) else None


def is_variable(term: Any, name: str) -> bool:
    return isinstance(term, Variable) and term.name == name


def other_operand(call: OpPattern, name: str) -> Any:
    """Of a call with two, one of which is this variable."""
    first, second = call.inputs
    return second if is_variable(first, name) else first


@respelling
def _by_the_reciprocal(call: OpPattern, name: str) -> Respelled | None:
    """This rounds otherwise, so it is kept to what follows a matrix product, whose rounding is open anyway."""
    if not (call.op is p.mul or (call.op is p.div and is_variable(call.inputs[1], name))):
        return None
    scaled = other_operand(call, name)
    if not isinstance(scaled, OpPattern) or all(each.op is not p.matmul for each in scaled.calls()):
        return None
    inverse = OpPattern(p.div if call.op is p.mul else p.mul, [scaled, Variable(name)], {})
    return Respelled(inverse, lambda views: _reciprocal(views[name]))


def _reciprocal(view: View) -> View | None:
    number = scalar_of(view.base)
    if number is None or not view.dtype.is_float:
        return None
    least = float(view.dtype.finfo.tiny)
    if not least <= abs(number) <= 1 / least:
        return None
    return View.of(p.broadcast(p.constant(1 / number, view.dtype), view.shape), casts=False)
