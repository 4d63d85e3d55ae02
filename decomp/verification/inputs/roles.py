"""What each input is for, read from the graph and from its ops' specs: an index, a gradient, a value with kinks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import primitives as p
from decomp.language.spec import Spec
from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.rules import ByName
from decomp.verification.forward_calls import forward_call, is_gradient, spec_of
from decomp.verification.inputs.saved import RELABELLING, source_of
from decomp.verification.inputs.sizes import Sizes
from decomp.verification.inputs.values import Palette
from decomp.verification.nesting import handovers, passed_in, plain_nodes
from primitives import Graph, Node, TensorType, Value
from primitives.ir.attributes import map_sizes
from primitives.ir.op import Trait
from primitives.ir.types import Array
from shape_infer import DecompError, Size, evaluate

_MOVING = RELABELLING | {p.broadcast, p.transpose, p.slice}
#: A larger constant in a comparison is a guard against overflow, and no kink.
_LARGEST_KINK = 1000
#: What an integer stays below if it becomes a size that has no bound.
_FREE_SIZES = 7


def concrete(attribute: Any, sizes: Sizes) -> Any:
    return map_sizes(attribute, lambda size: evaluate(size, sizes))


class Use(NamedTuple):
    """An input as one argument of an op that has a spec."""

    spec: Spec
    parameter: str
    arguments: Mapping[str, Any]

    def ask(self, facts: Mapping[str, Any], sizes: Sizes, arrays: Mapping[Value, Array], **extra: Any) -> Any:
        """What one table of the spec says of the argument. A tensor that is not drawn yet is given as zeros."""
        fact = facts.get(self.parameter)
        if not callable(fact):
            return fact

        def given(argument: Any) -> Any:
            if isinstance(argument, Value) and argument in arrays:
                return arrays[argument]
            if isinstance(argument, Value | TensorType):
                return np.broadcast_to(np.zeros((), argument.dtype.numpy), concrete(argument.shape, sizes))
            return tuple(map(given, argument)) if type(argument) is tuple else concrete(argument, sizes)

        return ByName(fact)({**{name: given(each) for name, each in self.arguments.items()}, **extra})


@dataclass
class Role:
    value: Value
    is_gradient: bool = False
    kinks: set[float] = field(default_factory=set)
    #: The lengths of the axes that it indexes; and for each size that it becomes, one more than the bound.
    extents: set[Size] = field(default_factory=set)
    uses: list[Use] = field(default_factory=list)
    #: The range to keep to where no spec gives one.
    usual_range: tuple[float, float] = (-math.inf, math.inf)

    @property
    def drawn_by(self) -> Use | None:
        return next((use for use in self.uses if use.parameter in use.spec.draw), None)

    def palette(self, sizes: Sizes) -> Palette:
        ranges = [found for use in self.uses if (found := use.ask(use.spec.domain, sizes, {})) is not None]
        # What the graph compares with may be something that the spec rules out, as CTC's blank among the targets.
        found_kinks = {kink for kink in self.kinks if all(low <= kink <= high for low, high in ranges)}
        if not ranges and self.extents:
            ranges = [(0, min(self.usual_range[1], *(evaluate(extent, sizes) for extent in self.extents)))]
        lows, highs = zip(*ranges or [self.usual_range])
        kinks = found_kinks.union(*(use.ask(use.spec.kinks, sizes, {}) or () for use in self.uses)) - {None}
        return Palette(max(lows), min(highs), tuple(sorted(kinks)), self.is_gradient)


def find_roles(graph: Graph, lowered: Graph, examples: Mapping[str, Array]) -> dict[str, Role]:
    """A role for each input that has no stored value."""
    roles = {name: Role(value) for name, value in graph.inputs.items() if name not in graph.stored}
    _read_specs(graph, {role.value: role for role in roles.values()})
    _read_primitives(lowered, roles)
    for name, role in roles.items():
        if role.value.dtype.is_integer and name in examples and examples[name].size:
            # An integer that is no index may be a mask or a length, of which only the example tells.
            low, high = int(examples[name].min()), int(examples[name].max())
            if not role.extents or high <= 1:
                role.usual_range = min(low, high - 1), high + 1
    return roles


def _read_specs(graph: Graph, roles: Mapping[Value, Role]) -> None:
    outer = passed_in(graph)
    for node in plain_nodes(graph):
        op, arguments = node.op, node.arguments
        if is_gradient(node):
            with suppress(DecompError):
                call = forward_call(node)
                op, arguments = call.op, call.arguments
                for role in _roles_behind(tuple(call.out_grads.values()), roles, outer):
                    role.is_gradient = True
        for parameter, argument in arguments.items():
            for role in _roles_behind(argument, roles, outer):
                role.uses.append(Use(spec_of(op), parameter, arguments))
    for role in roles.values():
        role.is_gradient &= not role.uses


def _roles_behind(argument: Any, roles: Mapping[Value, Role], outer: Mapping[Value, Value]) -> Iterator[Role]:
    for each in argument if type(argument) is tuple else [argument]:
        if isinstance(each, Value) and (source := source_of(each, _MOVING, outer)) in roles:
            yield roles[source]


def _read_primitives(lowered: Graph, roles: Mapping[str, Role]) -> None:
    """Follow floats through floats and integers through integers, to the comparisons and indices that they reach."""
    sources, outer = _sources(lowered, roles), passed_in(lowered)
    for node in plain_nodes(lowered):
        operands = node.operands
        if node.op.has(Trait.INDEXING):
            for name in sources[operands[1]]:
                roles[name].extents.add(operands[0].shape[node.attrs["axis"]])
        elif node.op.has(Trait.DEFINING):
            for name in sources[operands[0]]:
                roles[name].extents.add(_FREE_SIZES if node.attrs["at_most"] is None else node.attrs["at_most"] + 1)
        elif node.op.has(Trait.COMPARISON):
            for ours, other in (operands, operands[::-1]):
                for name in sources[ours]:
                    is_direct = source_of(ours, _MOVING, outer) is lowered.inputs[name]
                    _note_comparison(roles[name], node, other, outer, is_direct)


def _sources(lowered: Graph, roles: Mapping[str, Role]) -> Mapping[Value, frozenset[str]]:
    """The inputs that reach each value by way of values of their own kind."""
    sources = defaultdict(frozenset[str], {lowered.inputs[name]: frozenset({name}) for name in roles})
    nodes, copies = plain_nodes(lowered), list(handovers(lowered))
    while True:
        for node in nodes:
            operands = node.operands[::2] if node.op.has(Trait.INDEXING) else node.operands
            kind = node.output.dtype.is_float, node.output.dtype.is_integer
            alike = (sources[x] for x in operands if any(kind) and (x.dtype.is_float, x.dtype.is_integer) == kind)
            sources[node.output] = frozenset[str]().union(*alike)
        unsettled = [(source, copy) for source, copy in copies if not sources[source] <= sources[copy]]
        if not unsettled:
            return sources
        for source, copy in unsettled:
            sources[copy] |= sources[source]


def _note_comparison(role: Role, node: Node, other: Value, outer: Mapping[Value, Value], is_direct: bool) -> None:
    number = scalar_of(source_of(other, frozenset({p.broadcast}), outer))
    origin = source_of(other, _MOVING, outer).node
    if other.dtype.is_float:
        if number is not None and abs(number) <= _LARGEST_KINK:
            role.kinks.update([number] if is_direct else [number, -number])
    elif origin is not None and origin.op is p.iota and node.op is p.equal:
        role.extents.add(origin.attrs["size"])
    elif number is not None and is_direct and node.op is p.equal:
        role.kinks.add(number)
