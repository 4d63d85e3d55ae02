import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import decomp
import primitives as p
from decomp import ops
from decomp.demo import training_step
from primitives import DType, TensorType
from primitives.checks import require
from primitives.ir.builder import Builder
from primitives.ir.graph import graphs_in
from primitives.ir.node import Origin
from shape_infer import eq, le, maximum, symbol
from tests.dg.op_examples import OPS, example_graphs
from tests.random_graphs import random_graph

AWKWARD_NAMES = [
    "", " ", "_", "%", "%0", "%1", "0", "1e5", "1e", "0.weight", "none", "NaN", "inf", "true", "f32", "end", "input",
    "via", "stored", "frozen", "or", "min", "a b", 'a"b', "a\\", "a#b", "a=b", "(", "[x]", "a\nb", "\r", "\0", "\u2028",
    "\ufeff", "\ud800", "__metadata__", "input0", "../x", "权重", "भार", "وزن", "🙂", "x" * 500,
]  # fmt: skip


@decomp.op(widen=False)
def labelled(x, *, label=None):
    return x * 2


@decomp.op
def cube(x):
    return x * x * x


def facts(graph):
    """Everything about a graph, found without the printer."""
    numbers = {None: None, **{value: name for name, value in graph.inputs.items()}}
    nodes = []
    for position, node in enumerate(graph.nodes):
        numbers |= {value: (position, at) for at, value in enumerate(node.outputs) if value is not None}
        types = [None if value is None else value.type for value in node.outputs]
        nodes.append((node.op, [numbers[value] for value in node.inputs], node.attrs.key, types, node.origin))
        nodes += map(facts, graphs_in(node))
    return dict(
        inputs=[(name, value.type) for name, value in graph.inputs.items()],
        nodes=nodes,
        outputs=[(name, numbers[value]) for name, value in graph.outputs.items()],
        requirements=graph.requirements,
        stored={name: (array.dtype, array.shape, array.tobytes()) for name, array in graph.stored.items()},
        frozen=graph.frozen,
        gradients=graph.provenance.gradients,
    )


@pytest.fixture(scope="module")
def assert_round_trips(tmp_path_factory):
    path = tmp_path_factory.mktemp("round trip") / "graph.dg"

    def check(graph):
        decomp.save(graph, path)
        assert facts(decomp.load(path)) == facts(graph)

    return check


def test_the_file_is_the_text_that_print_shows(tmp_path):
    graph = decomp.trace(lambda x: ops.amax(x + 1, axis=1), x="f32[N, 3]")
    decomp.save(graph, tmp_path / "graph.dg")
    assert (tmp_path / "graph.dg").read_text() == f"{graph}\n"
    assert str(graph).splitlines() == [
        "decomp 1",
        "",
        "input x: f32[N, 3]",
        "",
        "%0: f32[] = constant(1.0)",
        "%1: f32[N, 3] = broadcast(%0, shape=[N, 3])",
        "%2: f32[N, 3] = add(x, %1)",
        "%3: f32[N] = amax(%2, axis=1)",
        "",
        "output out0 = %3",
        "end",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["graph.dg"]


@pytest.mark.parametrize("seed", range(12))
def test_random_primitive_graphs_round_trip(assert_round_trips, seed):
    assert_round_trips(random_graph(seed))


def test_a_training_step_round_trips_before_and_after_decomposition(assert_round_trips):
    step = training_step()
    assert step.stored and step.frozen and step.requirements and step.provenance.gradients
    assert_round_trips(step)
    assert_round_trips(decomp.decompose(step))


@pytest.mark.parametrize("name", OPS)
def test_every_op_and_its_gradient_round_trip(assert_round_trips, name):
    for graph in example_graphs(name):
        assert_round_trips(graph)


def test_derived_gradients_round_trip_to_the_third_order(assert_round_trips):
    graph = decomp.trace(lambda x: cube(x), x="f64[]")
    for _ in range(3):
        graph = decomp.grad(graph, of=graph.output_names[-1])
    assert "cube_grad_grad_grad" in graph.op_counts()
    assert_round_trips(graph)


def test_a_derived_gradient_keeps_its_meaning_when_a_written_op_takes_its_name(tmp_path):
    @decomp.op
    def tripled(x):
        return x * 3

    decomp.save(decomp.grad(decomp.trace(lambda x: tripled(x), x="f32[]")), tmp_path / "older.dg")

    @decomp.gradient_of(tripled)
    def tripled_grad(out_grad):
        return out_grad * 3

    assert decomp.compile(decomp.load(tmp_path / "older.dg"), "numpy")(2.0)["x.grad"] == 3


@pytest.mark.parametrize("dtype", list(DType))
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3), (64,), (5, 13)])
def test_constants_and_weights_keep_every_bit(assert_round_trips, dtype, shape):
    size = math.prod(shape)
    noise = np.random.default_rng(size).integers(0, 2 if dtype is DType.BOOL else 256, size * dtype.numpy.itemsize)
    array = noise.astype(np.uint8).view(dtype.numpy).reshape(shape)
    with np.errstate(invalid="ignore"):
        array[array != array] = np.nan if dtype.is_float else 0  # text keeps a NaN's sign, but not its payload
    with Builder() as builder:
        assert_round_trips(
            builder.finish({"w": builder.input("w", TensorType.of(array), array), "c": p.constant(array)})
        )


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_special_floats_round_trip(assert_round_trips, dtype):
    smallest = np.array([1], f"u{DType.of(dtype).numpy.itemsize}").view(DType.of(dtype).numpy)
    specials = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 0.1, 7.038531e-26, float(smallest[0])]

    def function(x):
        return [p.constant(specials, dtype), *(p.pad(x, [1], [0], value) for value in specials)]

    assert_round_trips(decomp.trace(function, x=f"{dtype}[N]"))


def graph_named(name):
    size = symbol(name or "N")
    with Builder() as builder, builder.at(Origin(name, name, (name, "inner"), 7)):
        x = builder.input(name, TensorType(DType.F32, (size,)), np.ones(2, np.float32), frozen=True)
        require(le(size, 9), name)
        label = (name, size, -size, size + 1, 2 * size, maximum(size, 2))
        loss = p.reduce_sum(labelled(x, label=label)) + p.reduce_sum(p.constant(np.arange(99, dtype=np.float32)))
        return decomp.grad(builder.finish({name: loss}), wrt=[name])


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=lambda name: ascii(name[:12]))
def test_awkward_names_round_trip(assert_round_trips, name):
    assert_round_trips(graph_named(name))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.text(max_size=6) | st.text("%._e1+-nNaif ", max_size=4))
def test_any_name_round_trips(assert_round_trips, name):
    assert_round_trips(graph_named(name))


ATTRIBUTES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from([*DType, symbol("N"), (symbol("N") + 1) // 2, 3 - symbol("N")]),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(ATTRIBUTES)
def test_any_attribute_round_trips(assert_round_trips, label):
    assert_round_trips(decomp.trace(lambda x: labelled(x, label=label), x="f32[N]"))


def test_a_node_that_a_later_requirement_makes_needless_is_kept(assert_round_trips):
    def function(x, y):
        wide = p.broadcast(x, y.shape)
        require(eq(x.shape[0], y.shape[0]))
        return wide

    assert_round_trips(decomp.trace(function, x="f32[N]", y="f32[M]"))


def test_requirements_are_not_repeated_for_a_size_that_turns_out_equal(assert_round_trips):
    def function(x, grid):
        sampled = ops.grid_sample(x, grid)
        require(eq(x.shape[0], x.shape[3]))
        return sampled

    assert_round_trips(decomp.trace(function, x="f32[N, C, H, W]", grid="f32[N, 2, 2, 2]"))


def test_graphs_with_no_nodes_inputs_or_outputs_round_trip(assert_round_trips):
    assert_round_trips(decomp.trace(lambda x: (x, x), x="f32[?, ?]"))
    assert_round_trips(decomp.trace(lambda: p.iota(3)))
    assert_round_trips(decomp.trace(lambda x: None, x="i8[]"))


def test_a_long_chain_needs_no_recursion(assert_round_trips):
    def chain(x):
        for _ in range(3000):
            x = p.sin(x)
        return x

    assert_round_trips(decomp.trace(chain, x="f32[N]"))
