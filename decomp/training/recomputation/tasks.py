"""A graph as the native backend runs it: the values that get memory, and the steps that make them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import primitives as p
from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.c.programs import Program
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.grouping import Kernel
from decomp.codegen.loops.staging import Nesting
from decomp.language.steps import as_trainer_runs_it
from decomp.runtime.native.arena import program_bytes, scratch_bytes, temporary_bytes
from primitives import Graph, Node, Value
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.graph import graphs_in
from primitives.ir.mapping import copy_node, map_nodes
from primitives.ir.node import Slots
from primitives.ir.op import Trait
from shape_infer import Size, evaluate, maximum, product

#: Rough times, in multiply-adds of a contraction: of a byte read or written, of one element of an op, and of a step.
_BYTE, _CHEAP_OP, _COSTLY_OP, _STEP = 3, 2, 20, 10_000


@dataclass(eq=False)
class Task:
    """Computing values from those that have memory. The nodes in between are fused, and need none."""

    results: tuple[Value, ...]
    nodes: list[Node]
    #: What the nodes read from outside: inputs, sources and the results of other tasks.
    leaves: list[Value]
    #: Those other tasks.
    reads: list["Task"]
    #: The bytes of arena that the result takes, which are none for an output; and those needed only while it is made.
    size: int
    transient: int
    cost: float


class Step(NamedTuple):
    """Tasks whose operands and results are all in memory at once."""

    tasks: tuple[Task, ...]
    #: Whether it is not where the graph has it.
    is_inserted: bool = False


class _Footprint(NamedTuple):
    step: int
    size: int
    transient: int


def steps_of(graph: Graph, sizes: Mapping[str, int], threads: int) -> tuple[list[Step], int]:
    """The steps, and the bytes of scratch beside them.

    The last step gives the outputs. It includes a `Trainer`'s updates, which all wait until then.
    """
    positions = {node: at for at, node in enumerate(graph.nodes)}
    code = GraphCode(*as_trainer_runs_it(_numbered(graph)), tiled=())
    footprints = _footprints(graph, code.program, sizes, threads)
    tasks: dict[Value, Task] = {}
    memo: dict[Size, Size] = {}

    def task_for(results: tuple[Value, ...], size: int, transient: int) -> Task:
        nodes, leaves = _fused_into(results, tasks)
        moved = sum(value.size * value.dtype.numpy.itemsize for value in (*leaves, *results))
        work = sum(evaluate(amount, sizes, memo) for amount in (moved * _BYTE, *map(_work, nodes)))
        reads = list(dict.fromkeys(tasks[leaf] for leaf in leaves if leaf in tasks))
        cost = _STEP + work + 2 * _BYTE * transient
        return Task(results, sorted(nodes, key=positions.__getitem__), leaves, reads, size, transient, cost)

    times: dict[Task, int] = {}
    steps: dict[int, list[Task]] = defaultdict(list)
    for position, (time, size, transient) in sorted(footprints.items()):
        task = task_for(graph.nodes[position].results, size, transient)
        tasks |= dict.fromkeys(task.results, task)
        times[task] = max([time, *(times[read] for read in task.reads)])
        steps[times[task]].append(task)
    last = task_for(tuple(graph.outputs.values()), 0, 0)
    return [*(Step(tuple(steps[time])) for time in sorted(steps)), Step((last,))], scratch_bytes(code, threads)


def _numbered(graph: Graph) -> Graph:
    """Lowering keeps origins, so these lead from each stage back to its node's position, or to that of its loop."""

    def copy(position: int, node: Node, values: ValueMap) -> Slots:
        return copy_node(node, values, node.origin._replace(group=position))

    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for position, node in enumerate(graph.nodes):
            map_nodes([node], values, partial(copy, position))
    return builder.finish(values.named(graph.outputs))


def _footprints(graph: Graph, code: Program, sizes: Mapping[str, int], threads: int) -> dict[int, _Footprint]:
    """Of each node whose result outlasts its step, by position.

    A node's earlier buffers, such as an image's padded copy or a long sum's pieces, are transient.
    """
    taken = temporary_bytes(code, sizes, threads)
    written: dict[int, dict[Buffer, int]] = defaultdict(dict)
    for time, node, buffer in _writes(code):
        position = node.origin.group
        assert position is not None
        # What a node writes after an output is a copy of that, for a second output of the same value.
        if graph.nodes[position].operands and code.outputs.isdisjoint(written.get(position, ())):
            written[position][buffer] = time
    footprints = {}
    for position, buffers in written.items():
        result, time = buffers.popitem()
        if result in code.outputs or (result in code.temporaries and code.temporaries[result].dies > time):
            if graph.nodes[position].op.has(Trait.REDUCTION):
                time = min([time, *buffers.values()])  # when it reads its operand
            footprints[position] = _Footprint(time, taken.get(result, 0), sum(taken.get(each, 0) for each in buffers))
    nested = iter(code.nested)
    for time, step in enumerate(code.steps):
        if isinstance(step, Nesting):  # one op, with several results
            inside = max(program_bytes(next(nested).program, sizes, threads) for _ in step.graphs)
            amounts, count = [taken.get(buffer, 0) for buffer in step.written], len(step.node.results)
            if (position := step.node.origin.group) is not None and graph.nodes[position].operands:
                footprints[position] = _Footprint(time, sum(amounts[:count]), sum(amounts[count:]) + inside)
    return footprints


def _writes(code: Program) -> Iterator[tuple[int, Node, Buffer]]:
    for time, step in enumerate(code.steps[: code.first_update]):
        if isinstance(step, Kernel):
            yield from ((time, stage.node, stage.target.buffer) for stage in step.stages if stage.node is not None)
        else:
            yield from ((time, step.node, buffer) for buffer in reversed(step.written))  # the result comes first


def _fused_into(results: Iterable[Value], stored: Collection[Value]) -> tuple[list[Node], list[Value]]:
    nodes, leaves = [], []
    pending = list(dict.fromkeys(results))
    seen = set(pending)
    for value in pending:
        if value in stored or value.node is None or not value.node.operands:
            leaves.append(value)
        else:
            nodes.append(value.node)
            pending += [operand for operand in dict.fromkeys(value.node.operands) if operand not in seen]
            seen.update(value.node.operands)
    return list(dict.fromkeys(nodes)), leaves


def _work(node: Node) -> Size:
    if node.op.has(Trait.NESTING):
        once = sum(_work(inner) for graph in graphs_in(node) for inner in graph.nodes if inner.operands)
        trips: Size = node.attrs.get("length", 1)
        return trips * maximum(once, 0)
    if node.op is p.matmul:
        return node.output.size * node.operands[0].shape[-1]
    if node.op is p.convolve:
        return node.output.size * product(node.operands[1].shape[1:]) // product(node.attrs["input_dilation"])
    if node.op.has(Trait.VIEW):
        return 0
    visited = node.operands[-1] if node.op.has(Trait.ACCUMULATING) else node.output
    return visited.size * (_COSTLY_OP if node.op.has(Trait.COSTLY) or node.op is p.argsort else _CHEAP_OP)
