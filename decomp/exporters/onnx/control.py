"""A graph's nodes in ONNX, in order: loops as `Loop`, branches as `If`, and sizes from data as tensors."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import primitives as p
from decomp import ops
from decomp.exporters.functions import attributes_of, call
from decomp.exporters.onnx.layers import write_layer
from decomp.exporters.onnx.ops import RAISING_GATHER, SPELLINGS, reversed_along
from decomp.exporters.onnx.writer import Scope, Subgraph, Writer
from decomp.exporters.sizes import Check, checks_after, checks_of
from primitives import Graph, Node, TensorType, Value
from primitives.control import cond, read_size, scan, scan_parts
from primitives.ir.types import BOOL, I64
from shape_infer import symbol


def write_graph(w: Writer, graph: Graph, entry_checks: Iterable[Check] = ()) -> list[str]:
    """The names of the outputs. The inputs have theirs already.

    A *gate* is the result of a check: the size 0, in a run that passes. Adding it to something keeps the check alive.
    """
    gates = _gates(w, entry_checks)
    for node in graph.nodes:
        if node.op is scan:
            results = _loop(w, node)
        elif node.op is cond:
            results = _if(w, node)
        elif node.op is read_size:
            gates.append(_read_size(w, graph, node))
            results = [w.scalar(symbol(node.attrs["name"]))]
        elif node.op is call:
            results = _call(w, node)
        elif node.op is ops.recurrent:
            results = write_layer(w, node)
        else:
            results = [SPELLINGS.write(w, node)]
            if node.is_check:
                w.nodes[-1].failure = f"{node.describe()}: {node.origin.failure}"
        w.names.update(zip(node.results, results))
        if not w.unchecked.isdisjoint(node.inputs):
            w.unchecked.update(result for result in node.results if result.dtype.is_integer)
    outputs = {name: w.names[value] for name, value in graph.outputs.items()}
    copiable = [name for name in outputs if name not in graph.inputs or w.is_nested]
    if gates and copiable:  # a runtime may drop what no output needs, so one output is copied by way of them
        name = min(copiable, key=lambda name: graph.outputs[name].ndim)
        outputs[name] = _behind(w, _sum(w, gates), outputs[name], graph.outputs[name])
    return list(outputs.values())


def _behind(w: Writer, gate: str, x: str, like: Value) -> str:
    """A copy of x that depends on `gate`."""
    if w.confines.has(p.gather) and like.ndim < w.confines.max_rank:
        return w.op("Gather", w.op("Unsqueeze", x, w(0)), w.op("Squeeze", gate))
    if not like.ndim:
        return w.op("Squeeze", w.op("Unsqueeze", x, w(0)), gate)
    return w.op("Reshape", x, w.op("Add", w.vector(like.shape), gate), allowzero=1)


def _call(w: Writer, node: Node) -> list[str]:
    function = node.attrs["function"]
    operands = [*(w.names[value] for value in node.operands), *map(w, node.attrs["sizes"])]
    written = w.add(function.op.name, operands, len(node.results))
    written.function, written.attributes = function, attributes_of(node)
    return written.outputs


def _row(w: Writer, x: str, at: str) -> str:
    if w.confines.has(p.gather):
        return w.op("Gather", x, at)
    start = w.op("Unsqueeze", at, w(0))
    return w.op("Squeeze", w.op("Slice", x, start, w.op("Add", start, w(1)), w(0)), w(0))


def _gates(w: Writer, checks: Iterable[Check]) -> list[str]:
    return [w.check(condition, message, RAISING_GATHER) for condition, message in checks]


def _sum(w: Writer, sizes: Iterable[str]) -> str:
    return reduce(partial(w.apply, "add"), sizes)


def _read_size(w: Writer, graph: Graph, node: Node) -> str:
    """Define the size by way of its checks, so that they run before anything has it. This gives their gate."""
    unchecked = w.op("Unsqueeze", node.operands[0], w(0))
    w.define_size(node.attrs["name"], unchecked)
    gate = _sum(w, _gates(w, checks_after(graph, node)))
    w.define_size(node.attrs["name"], w.apply("add", unchecked, gate))
    return gate


def _write_nested(w: Writer, node: Node, nested: Graph, inputs: Sequence[str]) -> dict[str, TensorType]:
    """The outputs of a graph of `node`. Each is a tensor of its own, which a node of that graph gives."""
    w.names.update(zip(nested.inputs.values(), inputs))
    if not w.unchecked.isdisjoint(node.inputs):
        w.unchecked.update(value for value in nested.inputs.values() if value.dtype.is_integer)
    outputs: dict[str, TensorType] = {}
    for name, value in zip(write_graph(w, nested, checks_of(nested.entry_requirements)), nested.outputs.values()):
        is_own = name in w.scope.names and name not in inputs and name not in outputs
        outputs[name if is_own else w.add("Identity", [name]).outputs[0]] = value.type
    return outputs


def _if(w: Writer, node: Node) -> list[str]:
    condition, *operands = (w.names[value] for value in node.operands)

    def subgraph(branch: Graph) -> Subgraph:
        with w.within(branch, Scope()):
            return Subgraph({}, w.scope.nodes, _write_nested(w, node, branch, operands))

    if_true, if_false = subgraph(node.attrs["if_true"]), subgraph(node.attrs["if_false"])
    return w.add("If", [condition], len(node.results), then_branch=if_true, else_branch=if_false).outputs


def _loop(w: Writer, node: Node) -> list[str]:
    """Not `Scan`, which ONNX Runtime cannot run for no trips. `Loop` stacks the rows, so no buffer is carried."""
    body, length, count = node.attrs["body"], node.attrs["length"], node.attrs["carries"]
    first, sliced, whole = scan_parts(node, [w.names[value] for value in node.operands])
    with w.within(body, Scope(lets_nodes_out=not body.entry_requirements)):
        types = [TensorType(I64, ()), TensorType(BOOL, ()), *(value.type for value in node.operands[:count])]
        inputs = {w.new_name(): type for type in types}
        trip, goes_on, *carries = inputs
        at = w.op("Sub", w.scalar(length - 1), trip) if node.attrs["reverse"] else trip
        rows = [_row(w, x, at) for x in sliced]
        outputs = {w.op("Identity", goes_on): inputs[goes_on]} | _write_nested(w, node, body, [*carries, *rows, *whole])
        subgraph = Subgraph(inputs, w.scope.nodes, outputs)
    operands = [w.scalar(length), w.constant(True, bool), *first]
    results = w.add("Loop", operands, len(node.results), body=subgraph).outputs
    stacks = results[count:]
    if w.facts.bounds(length)[0] < 1:
        # After no trip, OpenVINO gives the stacks of an earlier run, and ONNX Runtime knows no sizes of a row.
        stacks = [w.op("Slice", stack, w(0), w(length), w(0)) for stack in stacks]
        stacks = [w.op("Reshape", x, w.vector(y.shape), allowzero=1) for x, y in zip(stacks, node.results[count:])]
    if node.attrs["reverse"]:
        stacks = [reversed_along(w, stack, [0]) for stack in stacks]
    return [*results[:count], *stacks]
