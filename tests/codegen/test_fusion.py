"""How many kernels typical graphs become, and how much working memory they need on one thread.

A number that is kept for a row takes one line of the cache. A buffer that one kernel alone uses shrinks to a row.
"""

import ctypes

import decomp
import primitives as p
from decomp import ops
from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.loops.grouping import Kernel, group
from decomp.codegen.loops.preparing import prepare
from decomp.codegen.loops.staging import Staging
from decomp.runtime.native.libraries import Libraries

LINE = 64
N, C = 4096, 1024
ROW, MATRIX = 4 * C, 4 * N * C


def primitive_graph(function, **types):
    return decomp.decompose(decomp.trace(function, **types))


def steps(graph):
    """Each step's kind: "kernel", or that of a library call."""
    grouped = group(Staging(prepare(graph)).steps)
    return ["kernel" if isinstance(step, Kernel) else step.kind for step in grouped]


def workspace(graph, **sizes):
    libraries = Libraries(graph)
    runtime, tables = libraries.runtime, libraries.tables
    named = (ctypes.c_int64 * len(sizes))(*(sizes[name] for name in graph.size_names))
    plan = (ctypes.c_int64 * runtime.pd_plan_length(tables))()
    return runtime.pd_plan(tables, named, 1, plan)


def kernel_text(graph):
    return "".join(map(str, GraphCode(graph).functions.values()))


def test_an_elementwise_chain_is_one_kernel_that_stores_only_its_result():
    graph = primitive_graph(lambda x, y: p.tanh(p.exp(x) * y + 1) - x, x="f32[N, C]", y="f32[C]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=N, C=C) == 0


def test_movement_is_only_index_arithmetic():
    def moved(x):
        return p.pad(p.transpose(x, (1, 0))[1:], [1, 0], [0, 2]) * 2

    graph = primitive_graph(moved, x="f32[N, C]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=N, C=C) == 0


def test_softmax_is_one_kernel_that_keeps_a_row_of_powers_and_three_numbers():
    """The peak, the total, and its reciprocal, which spares a division for each element."""
    graph = primitive_graph(ops.softmax, x="f32[N, C]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=N, C=C) == ROW + 3 * LINE


def test_the_gradient_of_softmax_is_one_kernel_that_keeps_one_sum():
    graph = primitive_graph(ops.softmax_grad, out="f32[N, C]", out_grad="f32[N, C]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=N, C=C) == LINE


def test_layer_norm_is_one_kernel_that_keeps_a_few_numbers_and_no_row():
    """At most two sums, a correction of the mean, the mean and rstd."""
    graph = primitive_graph(ops.layer_norm, x="f32[N, C]", weight="f32[C]", bias="f32[C]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=N, C=C) <= 5 * LINE


def test_the_gradient_of_layer_norm_passes_over_its_rows_once():
    """That pass leaves 16 partial rows of f64 for the weight and for the bias, which two small kernels add up."""
    types = {"x": "f32[N, C]", "weight": "f32[C]", "mean": "f32[N, 1]", "rstd": "f32[N, 1]", "out_grad": "f32[N, C]"}
    graph = primitive_graph(ops.layer_norm_grad, **types)
    partial_sums = 2 * 16 * 8 * C
    assert steps(graph) == ["kernel"] * 3
    assert partial_sums < workspace(graph, N=N, C=C) <= partial_sums + ROW + 4 * LINE


def test_sibling_reductions_share_one_loop():
    graph = primitive_graph(lambda x: [p.reduce_sum(x, 1), p.reduce_sum(x * x, 1), p.reduce_max(x, 1)], x="f32[N, C]")
    assert steps(graph) == ["kernel"]
    assert kernel_text(graph).count("PD_FOR_VECTORS") == 1
    assert workspace(graph, N=N, C=C) == 0


def test_a_depthwise_convolution_fuses_with_what_follows_and_keeps_one_padded_plane():
    def layer(x, weight):
        return p.tanh(ops.conv(x, weight, padding=1, groups=8))

    graph = primitive_graph(layer, x="f32[N, 8, H, W]", weight="f32[8, 1, 3, 3]")
    assert steps(graph) == ["kernel"]
    assert workspace(graph, N=64, H=30, W=62) == 4 * 32 * 64


def test_a_transposed_operand_of_a_product_is_not_copied():
    graph = primitive_graph(lambda x, y: p.transpose(x, (1, 0)) @ y, x="f32[N, C]", y="f32[N, C]")
    assert steps(graph) == ["PD_CONTRACT_F32"]


def layers(count):
    def network(x, weight):
        for _ in range(count):
            x = p.tanh(x @ weight) * 2
        return x

    return primitive_graph(network, x="f32[N, C]", weight="f32[C, C]")


def test_a_chain_of_layers_takes_turns_in_two_buffers():
    """One layer writes over its product. In a longer chain, each layer reads one buffer and writes another."""
    assert steps(layers(6)) == ["PD_CONTRACT_F32", "kernel"] * 6
    assert workspace(layers(6), N=N, C=C) == workspace(layers(1), N=N, C=C) + 2 * MATRIX


def test_like_layers_share_their_code():
    assert len(GraphCode(layers(6)).functions) == 1
