"""From a schedule to a graph whose nodes are in that order, and whose repeats no later pass will merge."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

import primitives as p
from decomp.codegen.loops.aliases import alias
from decomp.rewrite.simplifier import Simplifier
from decomp.training.recomputation.tasks import Step, Task
from primitives import Graph, Value
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import map_nodes
from primitives.ir.op import Op


def rewritten(graph: Graph, steps: Iterable[Step]) -> Graph:
    """A run of inserted steps reads all that it does not make through aliases of its own."""
    with Simplifier() as builder:
        latest = map_nodes([node for node in graph.nodes if not node.operands], builder.adopt_inputs(graph))
        alias_counts = Counter[Value]()

        def new_alias(value: Value) -> Value:
            alias_counts[value] += 1
            return alias(value, alias_counts[value])

        for is_inserted, run in groupby(_with_fresh_maxima(steps), lambda step: step.is_inserted):
            visible = ValueMap()
            for task in (task for step in run for task in step.tasks):
                for leaf in task.leaves:
                    if leaf not in visible:
                        visible[leaf] = new_alias(latest[leaf]) if is_inserted else latest[leaf]
                values = map_nodes(task.nodes, ValueMap({leaf: visible[leaf] for leaf in task.leaves}))
                for result in task.results:
                    latest[result] = visible[result] = values[result]
    return builder.finish(latest.named(graph.outputs), graph.provenance)


def _with_fresh_maxima(steps: Iterable[Step]) -> Iterator[Step]:
    """`x == amax(x)` needs the maximum of that very x, and another runtime may round a repeat of x differently."""
    times: dict[Task, int] = {}
    for time, step in enumerate(steps):
        tasks = []
        for task in step.tasks:
            maxima = [read for read in task.reads if _has(read, p.reduce_max)] if _has(task, p.equal) else []
            for maximum in maxima:
                is_stale = any(times[source] > times[maximum] for source in maximum.reads)
                if is_stale and set(maximum.reads) <= set(task.reads):
                    tasks.append(maximum)
                    times[maximum] = time
            tasks.append(task)
            times[task] = time
        yield step._replace(tasks=tuple(tasks))


def _has(task: Task, op: Op) -> bool:
    return any(node.op is op for node in task.nodes)
