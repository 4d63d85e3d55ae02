"""Graphs with loops, branches and sizes from data, each with inputs to try."""

import numpy as np

import decomp
import primitives as p
from decomp import cond, ops, read_size, scan
from primitives.arrays import narrow
from primitives.ir.builder import Builder
from shape_infer import gt


def randn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def recurrence():
    """Its gradient has a reversed loop, with a whole weight that is used both plain and transposed."""

    def loss(h, xs, w):
        last, states = scan(lambda h, x: (new := p.tanh(h @ w / 8 + x), new), h, xs)
        return ops.sum(last) + ops.sum(states)

    graph = decomp.grad(decomp.trace(loss, h="f32[B, H]", xs="f32[T, B, H]", w="f32[H, H]"))
    sizes = [(0, 2, 3), (1, 1, 1), (2, 0, 3), (4, 2, 0), (3, 5, 17), (4, 9, 70)]
    return graph, [(randn(B, H), randn(T, B, H), randn(H, H)) for T, B, H in sizes]


def nests():
    """Two loops and a branch, whose carries trade places. One side has a table, and needs three elements."""

    def rows(x, at):
        def inner(pair, element):
            def from_table():
                tail = p.exp(narrow(x[0], 0, 3, x.shape[1] - 3))
                return p.gather(p.constant(np.float32([2, 3, 5])), at, 0)[0] + ops.sum(tail) * tail

            chosen = cond(element > 0, lambda: ops.amax(p.pad(from_table(), [1], [0])), lambda: -pair[0])
            return (pair[1], chosen + element), element > 0

        return scan(lambda pair, row: scan(inner, pair, row, reverse=True), (0.0, 1.0), x)

    graph = decomp.trace(rows, x="f32[N, M]", at="i64[1]")
    cases = [(randn(3, 5), [1]), (-abs(randn(2, 1)), [7]), (randn(1, 0), [0]), (randn(1, 3), [2])]
    return graph, [(x, np.int64(at)) for x, at in cases]


def sizes_that_differ():
    def either(x):
        (size,) = x.shape
        return cond(gt(size, 3), lambda: p.cumsum(narrow(x, 0, 2, size - 4) * 2, 0), lambda: p.concat(x, x, axis=0))

    return decomp.trace(either, x="f32[N]"), [(randn(size),) for size in (0, 3, 4, 40)]


def prefixes():
    """It reads a size, then one in each trip that depends on the first, and then one more."""

    def loss(x, count, counts):
        rows = read_size(count, at_most=x.shape[0])
        head, tail = p.tanh(narrow(x, 0, 0, rows)), p.exp(narrow(x, 0, rows, x.shape[0] - rows))

        def step(total, count):
            part = narrow(head, 0, 0, read_size(count, at_most=rows))
            return total + ops.sum(part @ tail.T), None

        total = scan(step, 0.0, counts)[0]
        half = read_size(count // 2, at_most=x.shape[0] // 2)
        return total + ops.sum(p.cumsum(narrow(x, 0, 0, 2 * half), 0))

    graph = decomp.grad(decomp.trace(loss, x="f32[N, 3]", count="i64[]", counts="i64[T]"))
    cases = [(0, 0, [0]), (5, 0, []), (5, 5, [5, 0, 2]), (40, 17, [1, 17, 9]), (40, 39, [38])]
    return graph, [(randn(rows, 3), np.array(count), np.int64(counts)) for rows, count, counts in cases]


WITH_KNOWN_SIZES = (recurrence, nests, sizes_that_differ)
ALL = (*WITH_KNOWN_SIZES, prefixes)


def check_against_numpy(make_graph, prepare=lambda graph: decomp.compile(graph, "native", threads=2)):
    graph, cases = make_graph()
    run, reference = prepare(graph), decomp.compile(graph, "numpy")
    for arrays in [*cases, *cases]:  # the second time, each plan is remembered
        for ours, expected in zip(run(*arrays), reference(*arrays), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4, strict=True)


def in_a_loop_in_a_branch(graph):
    """`graph`, run twice. Its inputs are by turns rows of a stack, carries, and whole."""
    with Builder() as builder:
        inputs = list(builder.adopt_inputs(graph).values())

        def step(carries, rows):
            given = list(inputs)
            given[0::3], given[1::3] = rows, carries
            return carries, list(graph(**dict(zip(graph.inputs, given))))

        def twice(**options):
            stacks = [p.concat(x[None], x[None], axis=0) for x in inputs[0::3]]
            return [stack[1] for stack in scan(step, inputs[1::3], stacks, **options)[1]]

        outputs = cond(gt(inputs[0].size % 2, 0), twice, lambda: twice(reverse=True))
    return builder.finish(dict(zip(graph.outputs, outputs)))
