"""Graphs on which a pattern rule may fire, made from the examples of the ops in its pattern."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from typing import Any

import primitives as p
from decomp import ops
from decomp.decomposition.decomposing import decompose
from decomp.rewrite.patterns import Flip, OpPattern, Variable
from decomp.rewrite.rules import Lowering, Rule
from decomp.verification.examples import checked_through, examples_of, in_dtype, in_every_dtype
from decomp.verification.round_trips import round_trip_of_example
from decomp.verification.subgraphs import standalone
from primitives import DType, Graph, Node, Value
from primitives.ir.builder import Builder
from primitives.ir.op import Op
from primitives.ir.primitive import Primitive
from primitives.ir.results import as_results
from shape_infer import DecompError

_MOST_COMBINATIONS = 200
#: Some lowerings of these primitives ask how the operands were made, as they are in the bodies of these ops.
USED_BY: dict[Op, Op] = {p.gather: ops.index_select, p.scatter_add: ops.index_select_grad, p.convolve: ops.conv_grad}


def graphs_for(rule: Rule) -> Iterator[Graph]:
    if not rule.patterns:
        yield from _graphs_with(rule.root)
        if isinstance(rule, Lowering) and rule.root in USED_BY:
            yield from map(decompose, _graphs_with(USED_BY[rule.root]))
        return
    calls = list({id(call): call for pattern in rule.patterns for call in pattern.calls()}.values())
    choices = [[n for graph in _graphs_with(call.op) for n in graph.nodes if n.op is call.op] for call in calls]
    for models in islice(product(*choices), _MOST_COMBINATIONS):  # the innermost call changes fastest
        with suppress(DecompError):  # the ops' examples need not fit together
            yield _instance(rule, dict(zip(map(id, calls), models)))


def _graphs_with(op: Op) -> list[Graph]:
    if isinstance(op, Primitive):
        return in_every_dtype(op)
    forward = checked_through(op)
    examples = list(examples_of(forward))
    examples += [in_dtype(first, dtype) for first in examples[:1] for dtype in (DType.F64, DType.F16)]
    graphs = []
    for example in examples:
        with suppress(DecompError):
            graphs.append(round_trip_of_example(forward, example, slice(0 if forward is op else None)).graph)
    return graphs


def _instance(rule: Rule, models: Mapping[int, Node]) -> Graph:
    """The pattern as a graph. What it leaves open in a call is as in that call's model."""
    bound: dict[str, Any] = {}
    taken = {name for taker in (rule.replacement, rule.when) if taker is not None for name in taker.parameters}

    def build(call: OpPattern) -> tuple[Any, ...]:
        model = models[id(call)]
        slots = list(zip(call.inputs, [*model.inputs, *model.inputs[-1:] * len(call.inputs)]))
        inner = {
            at: build(term)[term.result or 0] for at, term in enumerate(call.inputs) if isinstance(term, OpPattern)
        }
        # Operands that have one type in the model have one type here.
        given = [(slots[at][1], value) for at, value in inner.items()]
        types = {like.type: value.type for like, value in given if like is not None and value is not None}
        for term, like in slots:
            if isinstance(term, Variable) and term.name not in bound:
                bound[term.name] = None if like is None else builder.input(term.name, types.get(like.type, like.type))
        attrs = {name: each for name, each in model.attrs.items() if name in taken or name not in call.op.defaults}
        for name, term in call.attrs.items():
            attrs[name] = bound.setdefault(term.name, model.attrs[name]) if isinstance(term, Variable) else term
        operands = [bound[x.name] if isinstance(x, Variable) else inner.get(at, x) for at, x in enumerate(call.inputs)]
        if isinstance(flip := attrs.get("axes"), Flip):
            attrs["axes"] = flip.axes(operands[0].ndim)
        return as_results(builder.call(call.op, operands, attrs))

    with Builder() as builder:
        results = [result for pattern in rule.patterns for result in build(pattern)]
    return standalone(builder.finish({f"out{at}": each for at, each in enumerate(results) if isinstance(each, Value)}))
