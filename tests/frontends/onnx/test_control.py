"""If, Loop and Scan, against ONNX Runtime, and their gradients against arithmetic on paper."""

import numpy as np
import pytest

import decomp
import primitives
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 ten = {10}, int64[1] first = {0},
    int64[1] ones = {1}, int64 endless = {9223372036854775807}, bool yes = {1}, float much = {40}>"""
HEAD = "shape = Shape(x) t = Gather(shape, zero) total = ReduceSum<keepdims=0>(x) h = ReduceSum<keepdims=0>(x, first)"


def model(folder, body, outputs="float[] y"):
    return saved(folder, f"(float[T, 3] x, int64 n) => ({outputs}) {CONSTANTS} {{ {HEAD} {body} }}")


def feeds(*cases):
    """Each case is the length of x, and n."""
    rng = np.random.default_rng(0)
    return [{"x": rng.uniform(0.5, 2, (rows, 3)).astype(np.float32), "n": np.array(n)} for rows, n in cases]


def if_(condition, if_true, if_false):
    branches = f"then_branch = a () => (p) {{ {if_true} }}, else_branch = b () => (q) {{ {if_false} }}"
    return f"c = {condition} y = If<{branches}>(c)"


def loop(operands, body, results="y", rows=""):
    signature = f"(int64 i, bool go, float[] v) => (bool on, float[] u{rows})"
    return f"{results} = Loop<body = b {signature} {{ {body} }}>({operands})"


def with_rows(operands, body):
    return loop(operands, body, "y, z", ", float[] r")


def gradient(graph):
    return decomp.grad(decomp.trace(lambda x, n: decomp.ops.sum(graph(x, n)[0]), x="f32[T, 3]", n="i64[]"), wrt=["x"])


BRANCHES = {
    "by data": if_("Greater(n, one)", "p = Sqrt(x)", "q = Neg(x)"),
    "index out of range": if_("Less(n, t)", "p = Gather(x, n)", "q = Neg(h)"),
    "shapes by data": if_("Greater(n, one)", "p = Concat<axis=0>(x, x)", "q = Transpose(x)"),
    "shapes by size": if_("Greater(t, two)", "p = Concat<axis=0>(x, x)", "q = Neg(x)"),
    "requirement": if_("Equal(t, two)", "s = Constant<value_ints=[6]>() p = Reshape(x, s)", "q = Neg(h)"),
    "size read inside": if_(
        "Greater(n, one)", "k = Unsqueeze(n, first) e = Add(k, k) p = Slice(x, k, e)", "q = Neg(x)"
    ),
    "nested": if_(
        "Greater(n, zero)",
        """d = Less(n, t)
        p = If<then_branch = e () => (f) { f = Gather(x, n) }, else_branch = g () => (j) { j = Abs(h) }>(d)""",
        "q = Neg(h)",
    ),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_only_the_branch_that_is_taken_has_an_effect(name, tmp_path):
    assert_matches_onnx_runtime(model(tmp_path, BRANCHES[name]), feeds((2, 0), (2, 5), (5, 3), (1, 1), (4, 9)))


@pytest.mark.parametrize("name", ["by data", "index out of range", "nested"])
def test_branches_of_one_shape_decompose_to_the_forty(name, tmp_path):
    graph = decomp.load(model(tmp_path, BRANCHES[name]))
    low = decomp.decompose(graph)
    assert set(low.op_counts()) <= primitives.NAMES
    for feed in feeds((2, 0), (2, 5), (5, 3), (0, 2)):
        np.testing.assert_allclose(run(low, **feed)[0], run(graph, **feed)[0], rtol=1e-6)


def test_a_target_without_cond_takes_on_a_branchs_requirement(tmp_path):
    body = if_("Identity(on)", "m = MatMul(x, w) p = Mul(x, m)", "q = Neg(x)")
    graph = decomp.load(saved(tmp_path, f"(float[T] x, float[S] w, bool on) => (float[] y) {{ {body} }}"))
    assert run(decomp.decompose(graph), [1, 2], [3], False)[0].tolist() == [-1, -2]
    low = decomp.decompose(graph, target=primitives.NAMES)
    assert run(low, [1, 2], [3, 4], True)[0].tolist() == [11, 22]
    with pytest.raises(decomp.ShapeError):
        run(low, [1, 2], [3], False)


@pytest.mark.parametrize("order", ["grad first", "decompose first"])
def test_the_branch_not_taken_puts_no_nan_in_a_gradient(order, tmp_path):
    graph = decomp.load(model(tmp_path, BRANCHES["by data"]))
    step = decomp.decompose(gradient(graph)) if order == "grad first" else gradient(decomp.decompose(graph))
    assert run(step, [[4, -1, 0]], 0)["x.grad"].tolist() == [[-1, -1, -1]]
    assert run(step, [[4, 1, 16]], 2)["x.grad"].tolist() == [[0.25, 0.5, 0.125]]


def test_a_branch_on_sizes_gives_sizes(tmp_path):
    body = if_("Greater(t, two)", "p = Mul(shape, two)", "q = Identity(shape)").replace("y = If", "to = If")
    path = model(tmp_path, f"{body} y = ConstantOfShape(to)")
    assert_matches_onnx_runtime(path, feeds((2, 0), (3, 0)))
    assert set(decomp.decompose(decomp.load(path)).op_counts()) <= primitives.NAMES
    assert "read_size" not in decomp.load(model(tmp_path, BRANCHES["shapes by size"])).op_counts()


def test_branches_of_different_ranks_keep_to_the_usual_one(tmp_path):
    path = model(tmp_path, if_("Equal(t, one)", "p = Squeeze(x, first)", "q = Identity(x)"))
    assert_matches_onnx_runtime(path, feeds((2, 0), (0, 0)))
    with pytest.raises(decomp.ShapeError, match="different ranks"):
        run(decomp.load(path), [[1, 2, 3]], 0)
    with pytest.raises(decomp.UnsupportedOpError, match="different ranks"):
        decomp.load(model(tmp_path, if_("Equal(n, one)", "p = Identity(h)", "q = Identity(x)")))


ROW = "row = Gather(x, i) m = Mul(v, row) u = Tanh(m)"
GROW = "u = Add(v, v) s = ReduceSum<keepdims=0>(u) on = Less(s, much)"
WINDOW = "a = Unsqueeze(i, first) e = Add(a, ones)"
#: A loop, and how many sizes it may read.
LOOPS = {
    "size as count": (with_rows("t, yes, h", f"on = Identity(go) {ROW} r = Neg(u)"), 0),
    "no condition": (with_rows('t, "", h', f"on = Identity(go) {ROW} r = Neg(u)"), 0),
    "data as count": (with_rows("n, yes, h", "on = Identity(go) u = Sin(v) r = Cast<to=1>(i)"), 1),
    "bounded": (loop("ten, yes, h", GROW), 0),
    "bounded, with rows": (with_rows("ten, yes, h", f"{GROW} r = Cast<to=1>(i)"), 1),
    "bounded by a size": (with_rows("t, yes, h", f"{GROW} r = Gather(x, i)"), 1),
    "bounded by data": (with_rows("n, yes, h", f"{GROW} r = Neg(v)"), 2),
    "unbounded": ("begin = Less(total, much) " + loop("endless, begin, h", GROW), 1),
    "no limit": (with_rows('"", yes, h', f"{GROW} r = Neg(v)"), 2),
    "counter": ("begin = Less(zero, t) " + loop('"", begin, h', f"j = Add(i, one) on = Less(j, t) {ROW}"), 0),
    "counter, and then data": (
        loop(
            '"", yes, h',
            """u = Add(v, v) c = Less(i, t) on = If<else_branch = e () => (q) { q = Not(yes) },
            then_branch = a () => (p) { s = ReduceSum<keepdims=0>(u) p = Less(s, much) }>(c)""",
        ),
        0,
    ),
    "counter that overshoots": (loop('"", yes, h', "j = Mul(i, two) on = LessOrEqual(j, t) u = Sin(v)"), 0),
    "counter against a size that each trip reads": (
        loop(
            '"", yes, h',
            "u = Add(v, v) m = Less(u, much) at = NonZero(m) s = Shape(at) k = Gather(s, one) on = Less(i, k)",
        ),
        3,
    ),
    "slices as rows": (with_rows("t, yes, h", f"on = Identity(go) u = Sin(v) {WINDOW} r = Slice(x, a, e, first)"), 5),
    "nested": (
        loop(
            "t, yes, h",
            """on = Identity(go) u = Loop<body = c (int64 j, bool g, float[] w) => (bool o, float[] k) {
            o = Identity(g) row = Gather(x, j) m = Add(w, row) k = Sin(m) }>(i, yes, v)""",
        ),
        1,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_dynamic_loop_is_onnx_runtimes(name, tmp_path):
    body, reads = LOOPS[name]
    path = model(tmp_path, body, "float[] y, float[] z" if "y, z" in body else "float[] y")
    assert_matches_onnx_runtime(path, feeds((1, 1), (2, 7), (5, 2), (12, 3)))
    assert decomp.load(path).op_counts().get("read_size", 0) <= reads


@pytest.mark.parametrize("name", ["size as count", "data as count", "bounded by a size", "bounded by data"])
def test_a_loop_of_no_trips_keeps_its_state(name, tmp_path):
    graph = decomp.load(model(tmp_path, LOOPS[name][0], "float[] y, float[] z"))
    last, rows = run(graph, np.zeros((0, 3), np.float32), -2)
    assert (last.tolist(), len(rows)) == ([0, 0, 0], 0)


@pytest.mark.parametrize("name", ["bounded", "unbounded", "no limit"])
def test_a_gradient_counts_only_the_trips_that_ran(name, tmp_path):
    step = gradient(decomp.load(model(tmp_path, LOOPS[name][0])))
    assert run(step, [[1, 1, 1]], 0)["x.grad"].tolist() == [[16, 16, 16]]  # 3, 6, 12, 24, 48
    assert run(step, [[8, 8, 8]], 0)["x.grad"].tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("name", ["unbounded", "slices as rows"])
def test_a_loop_and_its_gradient_run_natively(name, tmp_path):
    step = gradient(decomp.load(model(tmp_path, LOOPS[name][0])))
    native = decomp.compile(step, backend="native")
    for feed in feeds((2, 0), (5, 0)):
        np.testing.assert_allclose(native(**feed)["x.grad"], run(step, **feed)["x.grad"], rtol=1e-4)


def test_a_static_loop_is_still_unrolled(tmp_path):
    graph = decomp.load(model(tmp_path, loop("ten, yes, h", "on = Less(i, two) u = Sin(v)")))
    assert graph.op_counts()["sin"] == 3
    assert set(decomp.decompose(graph).op_counts()) <= primitives.NAMES


@pytest.mark.parametrize("join", ["axis=0", "axis=1, new_axis=1"])
def test_a_dynamic_loop_appends_to_a_sequence(join, tmp_path):
    body = f"""begun = SequenceConstruct(h)
        all = Loop<body = b (int64 i, bool go, seq(float[]) v) => (bool on, seq(float[]) u) {{
            on = Identity(go) row = Gather(x, i) other = Neg(row)
            w = SequenceInsert(v, row) u = SequenceInsert(w, other) }}>(t, yes, begun)
        y = ConcatFromSequence<{join}>(all) z = SequenceAt(all, n) count = SequenceLength(all)"""
    path = model(tmp_path, body, "float[] y, float[] z, int64 count")
    assert_matches_onnx_runtime(path, feeds((1, -1), (4, 3)))


def test_each_trip_draws_its_own_numbers_and_both_runs_the_same(tmp_path):
    body = "r = RandomUniform<shape=[1]>() u = Add(v, r) s = ReduceSum<keepdims=0>(u) on = Less(s, much)"
    graph = decomp.load(model(tmp_path, with_rows('"", yes, h', body), "float[] y, float[] z"))
    last, drawn = run(graph, [[0, 0, 0]], 0)
    assert len(np.unique(drawn)) == len(drawn)
    assert 3 * drawn[:-1].sum() < 40 <= 3 * drawn.sum() == pytest.approx(last.sum())


@pytest.mark.parametrize(
    "axes", ["", ", scan_input_directions=[1, 0], scan_output_axes=[-1], scan_output_directions=[1]"]
)
def test_a_scan_of_dynamic_length_is_onnx_runtimes(axes, tmp_path):
    body = """b (float[3] v, float[3] a, float[3] e) => (float[3] u, float[3] r) {
        m = Mul(v, a) u = Sin(m) r = Add(u, e) }"""
    scan = f"w = Transpose(x) y, z = Scan<body = {body}, num_scan_inputs=2, scan_input_axes=[0, 1]{axes}>(h, x, w)"
    path = model(tmp_path, scan, "float[] y, float[] z")
    assert_matches_onnx_runtime(path, feeds((1, 0), (6, 0)))
    assert run(decomp.load(path), np.zeros((0, 3), np.float32), 0)["z"].size == 0


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (loop("t, yes, h", "on = Identity(go) u = Concat<axis=0>(v, v)"), r"f32\[3\] becomes f32\[6\]"),
        (loop('"", "", h', "on = Identity(go) u = Neg(v)"), "without end"),
        (loop("t, yes, h", "on = Identity(go) u = local.Mine(v)"), r"local.Mine \(at y > u\)"),
    ],
)
def test_a_loop_that_is_no_scan_is_refused(body, complaint, tmp_path):
    with pytest.raises(decomp.UnsupportedOpError, match=complaint):
        decomp.load(model(tmp_path, body))


@pytest.mark.parametrize(("length", "parts"), [(0, 0), (1, 1), (4, 2), (5, 3)])
def test_a_tensor_is_split_into_as_many_pairs_as_it_fills_or_starts(length, parts, tmp_path):
    text = f"""(float[{length}] x) => (int64 y) <int64 two = {{2}}>
        {{ pairs = SplitToSequence(x, two) y = SequenceLength(pairs) }}"""
    assert run(decomp.load(saved(tmp_path, text)), np.ones(length, np.float32))[0] == parts
