"""Running nodes on a batch of operands at once: a rule for each primitive and control form."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import primitives as p
from decomp.language.templates import splice
from primitives import Graph, Node, Value
from primitives.arrays import move_axis
from primitives.control import cond, scan, scan_parts
from primitives.flow import branch, loop
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.graph import graphs_in
from primitives.ir.mapping import copy_node
from primitives.ir.op import Op, Trait
from primitives.ops.movement import with_size
from shape_infer import Size


class Batcher:
    """A change for `map_nodes`. A value that differs among the samples is *mapped*, and has them on a leading axis.

    `spell_out` gives a graph for a node that has no rule, or None. Without it, such a node goes inside a scan that is
    to be vectorized later: so a composite op is still whole when `grad` looks for its gradient op.
    """

    def __init__(self, size: Size, spell_out: Callable[[Node], Graph | None] | None = None) -> None:
        self.size, self._spell_out = size, spell_out
        self.mapped: set[Value] = set()

    def __call__(self, node: Node, values: ValueMap) -> Sequence[Value | None]:
        inputs = values.of(node.inputs)
        if self.mapped.isdisjoint(inputs):
            return copy_node(node, values)
        with current_builder().at(node.origin):
            operands = [values[value] for value in node.operands]
            if node.op.has(Trait.NESTING) and self._can_enter(node, operands):
                return self._scan(node, operands) if node.op is scan else self._cond(node, *operands)
            if (result := self._by_rule(node, operands)) is not None:
                self.mapped.add(result)
                return [result]
            if self._spell_out and (graph := self._spell_out(node)):
                results = self.record(graph, inputs)
                return [results.get(at) for at in range(len(node.outputs))]
            return self._sample_by_sample(node, values)

    def record(self, graph: Graph, inputs: Sequence[Value | None]) -> dict[int, Value]:
        """A template or a nested graph, on these inputs."""
        current_builder().adopt_requirements(graph)
        return splice(graph, inputs, self, enters=False)

    def each(self, x: Value) -> Value:
        """x with the leading axis, whether it has one yet or not."""
        if x not in self.mapped:
            x = p.broadcast(x, (self.size, *x.shape))
            self.mapped.add(x)
        return x

    def _by_rule(self, node: Node, operands: Sequence[Value]) -> Value | None:
        op, attrs, first = node.op, node.attrs, operands[0]
        result: Value | None = None
        if op.has(Trait.ELEMENTWISE) or op in (p.matmul, p.window, p.fold):  # these count their axes from the end
            result = op.build(*operands, **attrs)
        elif op is p.convolve:
            result = None if operands[1] in self.mapped else _convolve_all(*operands, **attrs)
        elif op is p.gather and first not in self.mapped:
            result = _gather_from_one(first, operands[1], **attrs)
        elif op in _UNARY_RULES:
            result = _UNARY_RULES[op](first, **attrs)
        elif op.traits and "axis" in attrs:
            result = op.build(*map(self.each, operands), axis=attrs["axis"] + 1)
        return result

    def _can_enter(self, node: Node, operands: Sequence[Value]) -> bool:
        """Not where the samples may take different branches, or read different sizes."""
        is_divergent = node.op is cond and operands[0] in self.mapped
        return not is_divergent and not any(graph.read_sizes for graph in graphs_in(node))

    def _cond(self, node: Node, condition: Value, *operands: Value) -> Sequence[Value]:
        def side(name: str) -> list[Value]:
            return list(map(self.each, self.record(node.attrs[name], operands).values()))

        results = branch(
            condition, partial(side, "if_true"), partial(side, "if_false"), speculate=node.attrs["speculate"]
        )
        self.mapped.update(results)
        return results

    def _scan(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        body, count = node.attrs["body"], node.attrs["carries"]
        is_mapped, gives_mapped = _mapped_in_loop(body, count, [x in self.mapped for x in operands])
        first, sliced, whole = scan_parts(node, operands)

        def step(*own: Value) -> list[Value]:
            self.mapped.update(compress(own, is_mapped))
            results = self.record(body, [*own, *whole]).values()
            return [self.each(x) if wanted else x for x, wanted in zip(results, gives_mapped)]

        init = [self.each(x) if wanted else x for x, wanted in zip(first, is_mapped)]
        xs = [move_axis(x, 0, 1) if x in self.mapped else x for x in sliced]
        options = {name: node.attrs[name] for name in ("reverse", "vectorize")}
        results = list(loop(step, node.attrs["length"], init, xs, **options))
        results[count:] = [move_axis(y, 1, 0) if on else y for y, on in zip(results[count:], gives_mapped[count:])]
        self.mapped.update(compress(results, gives_mapped))
        return results

    def _sample_by_sample(self, node: Node, values: ValueMap) -> Sequence[Value | None]:
        mapped = [value for value in dict.fromkeys(node.operands) if values[value] in self.mapped]

        def step(*rows: Value) -> list[Value]:
            sample = ValueMap({value: values[value] for value in node.operands} | dict(zip(mapped, rows)))
            return [value for value in copy_node(node, sample) if value is not None]

        results = loop(step, self.size, [], [values[value] for value in mapped], vectorize=self._spell_out is None)
        self.mapped.update(results)
        supply = iter(results)
        return [None if value is None else next(supply) for value in node.outputs]


def _mapped_in_loop(body: Graph, count: int, is_mapped: list[bool]) -> tuple[list[bool], list[bool]]:
    """Which of a body's inputs and outputs are mapped. A carry is, once any trip makes it so."""
    while True:
        reached = body.dataflow.descendants(compress(body.inputs.values(), is_mapped))
        gives_mapped = [value in reached for value in body.outputs.values()]
        carries = [before or after for before, after in zip(is_mapped[:count], gives_mapped)]
        if carries == is_mapped[:count]:
            return is_mapped, carries + gives_mapped[count:]
        is_mapped[:count] = carries


def _convolve_all(x: Value, weight: Value, **attrs: Any) -> Value:
    samples, batch, *image = x.shape
    out = p.convolve(x.reshape(samples * batch, *image), weight, **attrs)
    return out.reshape(samples, batch, *out.shape[1:])


def _gather_from_one(x: Value, index: Value, axis: int) -> Value:
    """The samples' indices stand end to end, so that x is not repeated."""
    index = move_axis(index, 0, axis)
    joined = index.reshape(with_size(x.shape, axis, index.shape[axis] * index.shape[axis + 1]))
    return move_axis(p.gather(x, joined, axis).reshape(index.shape), axis, 0)


def _broadcast(x: Value, shape: Sequence[Size]) -> Value:
    samples, *own = x.shape
    return p.broadcast(x.reshape(samples, *[1] * (len(shape) - len(own)), *own), (samples, *shape))


def _after_first(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


_UNARY_RULES: dict[Op, Callable[..., Value]] = {
    p.reshape: lambda x, shape: p.reshape(x, (x.shape[0], *shape)),
    p.transpose: lambda x, axes: p.transpose(x, (0, *_after_first(axes))),
    p.broadcast: _broadcast,
    p.slice: lambda x, start, shape, step: p.slice(x, (0, *start), (x.shape[0], *shape), (1, *step)),
    p.pad: lambda x, low, high, value: p.pad(x, (0, *low), (0, *high), value),
    p.reduce_sum: lambda x, axes: p.reduce_sum(x, _after_first(axes)),
    p.reduce_max: lambda x, axes: p.reduce_max(x, _after_first(axes)),
}
