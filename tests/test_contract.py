"""The public interface, called as a new user would call it: rightly, and by mistake."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import decomp
import primitives
from decomp import DecompError, FormatError, ShapeError, UnsupportedOpError, ops

X, G = np.array([[1, 3, 3], [5, 2, 0]], np.float32), np.array([1, 4], np.float32)
DX = [[0, 0.5, 0.5], [4, 0, 0]]
DTYPES = dict(bool=bool, i8="i1", u8="u1", i32="i4", i64="i8", f16="f2", bf16=ml_dtypes.bfloat16, f32="f4", f64="f8")


def backward(x, g):
    return ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1)


class Tied(nn.Module):
    """It has a tied weight, a frozen parameter, buffers and dropout."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(3, 3), nn.BatchNorm1d(3, affine=False), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.drop = nn.Dropout(dropout)

    def forward(self, x, scale):
        return (self.drop(self.second(self.norm(self.first(x)))) * scale).square().mean()


@pytest.fixture(scope="module")
def graph():
    return decomp.trace(backward, x="f32[N, C]", g="f32[N]")


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Tied()


@pytest.fixture(scope="module")
def step(model):
    return decomp.from_torch(model, (torch.randn(4, 3), 2.0), dynamic=[{0: "B"}, None], backward=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(graph, *args, **kwargs):
    return decomp.compile(graph, "numpy")(*args, **kwargs)


def types_of(graph):
    return [str(value.type) for value in graph.outputs.values()]


def test_the_opening_example(graph):
    low = decomp.decompose(graph)
    assert set(low.op_counts()) <= primitives.NAMES and len(primitives.NAMES) <= 40
    (dx,) = decomp.compile(low)(X, G)
    assert dx.tolist() == DX
    assert decomp.verify(low).ok
    decomp.export(low, "backward.onnx")
    assert onnxruntime.InferenceSession("backward.onnx").run(None, {"x": X, "g": G})[0].tolist() == DX


def test_trace_passes_values_by_keyword_with_shapes_dtypes_and_operators():
    def function(*, b, a, fn):
        assert (a.shape[1], b.shape) == (3, ()) and a.shape[0] == fn.shape[0]
        assert a.dtype == "f32" and a.dtype == np.float32 and a.dtype != "f64" and a.dtype != np.dtype(bool)
        return [-a + 1, (2 * a / 4 - b) ** 2, None, (a > 1) & ~(a >= 5), abs(a % 2 // 1), a.T @ a, a[:, ::-1], 1 - fn]

    traced = decomp.trace(function, a="f32[N, 3]", fn="f32[N, 2*H]", b="f32[]")
    assert traced.input_names == ("a", "fn", "b") and traced.output_names == tuple(f"out{at}" for at in range(7))
    fn = np.ones((2, 4), np.float32)
    expected = [-X + 1, (X / 2 - 1) ** 2, (X > 1) & ~(X >= 5), abs(X % 2 // 1), X.T @ X, X[:, ::-1], 1 - fn]
    np.testing.assert_equal(list(run(traced, X, fn, np.float32(1))), expected)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_goes_in_and_comes_out(name):
    x = np.array([0, 1]).astype(DTYPES[name])
    (twice,) = run(decomp.trace(lambda x: x * x, x=f"{name}[?]"), x)
    assert twice.dtype == x.dtype and twice.tolist() == x.tolist()


def test_a_training_step_has_the_promised_names_and_pytorchs_values(model, step, backend):
    buffers = ("norm.running_mean", "norm.running_var", "norm.num_batches_tracked")
    assert step.input_names == ("x", "first.weight", "first.bias", "second.bias", *buffers)
    assert step.output_names == ("loss", "first.weight.grad", "second.bias.grad", *(f"{each}.new" for each in buffers))
    assert list(step.stored) == list(step.input_names[1:])
    twin, x = Tied(), torch.randn(7, 3)
    twin.load_state_dict(model.state_dict())
    loss = twin(x, 2.0)
    expected = [loss, *torch.autograd.grad(loss, [twin.first.weight, twin.second.bias]), *twin.buffers()]
    for result, wanted in zip(decomp.compile(step, backend)(x.numpy()), expected, strict=True):
        np.testing.assert_allclose(result, wanted.detach(), rtol=1e-4, atol=1e-5)


def test_from_torch_takes_a_function_that_differentiates_and_keeps_its_gradient_op_whole():
    def function(x, g):
        x = x.detach().requires_grad_()
        return {"dx": torch.autograd.grad(x.relu(), x, g)[0], "nothing": None}

    captured = decomp.from_torch(function, (torch.ones(4, 3), torch.ones(4, 3)), dynamic=[{0: "N"}, {0: "N"}])
    assert (captured.input_names, captured.output_names) == (("x", "g"), ("dx",))
    assert any(name.endswith("_grad") for name in captured.op_counts())
    assert run(captured, X - 2, X)["dx"].tolist() == [[0, 3, 3], [5, 0, 0]]


def test_save_and_load_keep_a_training_step(step):
    decomp.save(step, "my step.dg")
    again = decomp.load("my step.dg")
    assert str(again) == str(step)
    np.testing.assert_equal(list(run(again, X)), list(run(step, X)))


def test_a_graph_can_be_copied_and_sent_to_another_process(step):
    for again in (copy.deepcopy(step), pickle.loads(pickle.dumps(step))):
        np.testing.assert_equal(list(run(again, X)), list(run(step, X)))


def test_load_reads_onnx_and_pt2(graph):
    decomp.export(graph, "a.onnx")
    assert run(decomp.load("a.onnx"), X, G)[0].tolist() == DX
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2, 3),)), "a.pt2")
    assert run(decomp.load("a.pt2"), X - 2)[0].tolist() == [[0, 1, 1], [3, 0, 0]]


def test_grad_follows_wrt_gives_zeros_where_unused_and_works_on_its_own_result():
    cube = decomp.trace(lambda x, n, idle: {"y": x * x * x, "z": 5 * x}, x="f64[]", n="i64[]", idle="f64[N]")
    first = decomp.grad(cube)
    assert first.output_names == ("y", "z", "x.grad", "idle.grad")
    assert decomp.grad(cube, wrt=["idle", "x"]).output_names[2:] == ("idle.grad", "x.grad")
    assert run(decomp.grad(cube, of="z"), 2.0, 0, [1.0])["x.grad"] == 5
    results = run(decomp.grad(first, of="x.grad", wrt=["x"]), 3.0, 0, [1.0, 2.0])
    assert (results["x.grad"], results["x.grad.grad"], results["idle.grad"].tolist()) == (27, 18, [0, 0])


def test_grad_leaves_out_buffers_and_frozen_parameters(model):
    with pytest.warns(decomp.CaptureWarning, match="norm.running_mean"):
        forward = decomp.from_torch(model, (torch.randn(4, 3), 2.0))
    added = decomp.grad(forward).output_names[len(forward.output_names) :]
    assert added == ("x.grad", "first.weight.grad", "second.bias.grad")


def test_decompose_makes_a_new_graph_and_keeps_what_is_allowed():
    whole = decomp.trace(lambda x: ops.amax(ops.softmax(x, axis=1)), x="f32[N, C]")
    for options in ({"keep": {"softmax"}}, {"target": "onnx"}):
        assert decomp.decompose(whole, **options).op_counts()["softmax"] == 1
    assert whole.op_counts() == {"softmax": 1, "amax": 1}


def test_keywords_fill_or_override_any_input_and_none_is_reserved(step, backend):
    names = ["self", "args", "kwargs", "backend", "threads", "a.b"]
    total = decomp.trace(lambda **inputs: sum(inputs.values()), **dict.fromkeys(names, "i64[]"))
    assert decomp.compile(total, backend)(**{name: np.int64(2**at) for at, name in enumerate(names)})[0] == 63
    zeros = {"first.weight": np.zeros((3, 3), np.float32), "second.bias": np.full(3, 0.5, np.float32)}
    assert decomp.compile(step, backend)(x=X, **zeros)["loss"] == 1


def test_a_call_changes_nothing_and_its_outputs_are_the_callers(step, backend):
    function, x, stored = decomp.compile(step, backend), X.copy(), {k: v.copy() for k, v in step.stored.items()}
    first, second = function(x), function(np.asfortranarray(x.astype(">f4")))
    np.testing.assert_equal(list(first), list(second))
    arrays = [x, *step.stored.values(), *first, *second]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
    for result in first:
        result[...] = 9
    np.testing.assert_equal([x, dict(step.stored), list(function(x))], [X, stored, list(second)])


def test_calls_from_several_threads_are_safe(graph, backend):
    function = decomp.compile(graph, backend)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: function(np.tile(X, (n, 1)), np.tile(G, n))[0].tolist() == DX * n, range(40))
    assert all(results)


def test_auto_runs_on_numpy_with_one_warning_where_there_is_no_compiler(in_python):
    printed = in_python(
        "-c",
        "import decomp\nfor n in (2, 3): print(decomp.compile(decomp.trace(lambda x: x * n, x='i64[]'))(5)[0])",
        PATH="",
        CC="",
        XDG_CACHE_HOME="empty",
    )
    assert printed.stdout.split() == ["10", "15"] and printed.stderr.count("Running on NumPy") == 1


def test_equal_seeds_give_equal_bits_and_each_random_node_has_its_own_stream():
    def twice(x):
        return nn.functional.dropout(x, 0.5), nn.functional.dropout(x, 0.5)

    noisy, x = decomp.from_torch(twice, (torch.ones(9),), dynamic=[{0: "N"}]), np.ones(100_003, np.float32)
    assert noisy.stored["seed"].dtype == np.int64 and noisy.stored["seed"].shape == ()
    a, b = run(noisy, x, seed=np.int64(7))[:2]
    assert abs(a.mean() - 1) < 0.02 and abs((a == b).mean() - 0.5) < 0.02
    assert not np.array_equal(run(noisy, x, seed=np.int64(8))[0], a)
    for threads in (1, 3):
        np.testing.assert_equal(list(decomp.compile(noisy, "native", threads)(x, seed=np.int64(7))[:2]), [a, b])


def test_a_training_step_with_dropout_returns_the_next_seed():
    noisy = decomp.from_torch(Tied(0.5), (torch.randn(2, 3), 2.0), backward=True)
    first = run(noisy, X)
    assert first["loss"] == run(noisy, X)["loss"] != run(noisy, X, seed=first["seed.new"])["loss"]


def test_verify_takes_a_callable_a_graph_or_a_file():
    double, triple = (decomp.trace(lambda x, n=n: x * n, x="f32[N]") for n in (2, 3))
    decomp.export(double, "double.onnx")
    for against in (lambda x: x + x, double, "double.onnx"):
        assert decomp.verify(double, against, backend="numpy").ok
        report = decomp.verify(triple, against, backend="numpy")
        assert not report.ok and "out0" in str(report)


def test_verify_is_not_ok_when_no_check_could_run():
    report = decomp.verify(decomp.trace(lambda x: x + 1, x="i32[N]"))
    assert not report.ok and "skipped" in str(report)


def test_an_export_keeps_names_and_stored_values(step, tmp_path):
    for suffix in ("onnx", "mlir", "c", "svg", "dot"):
        decomp.export(step, f"step.{suffix}")
    assert {each.suffix for each in tmp_path.iterdir()} == {".onnx", ".mlir", ".c", ".h", ".svg", ".dot"}
    written = onnx.load("step.onnx").graph
    assert tuple(each.name for each in written.input) == step.input_names
    assert tuple(each.name for each in written.output) == step.output_names
    assert written.input[0].type.tensor_type.shape.dim[0].dim_param == "B"
    zeros = {"first.weight": np.zeros((3, 3), np.float32), "second.bias": np.full(3, 0.5, np.float32)}
    assert onnxruntime.InferenceSession("step.onnx").run(["loss"], {"x": X, **zeros}) == [1]
    decomp.export(step, "fixed.onnx", sizes={"B": 8})
    assert onnxruntime.InferenceSession("fixed.onnx").get_inputs()[0].shape == [8, 3]


def test_to_torch_takes_the_inputs_with_no_stored_value(step):
    module = decomp.to_torch(step)
    results = module(torch.from_numpy(X))
    assert isinstance(module, torch.fx.GraphModule) and isinstance(results, tuple)
    np.testing.assert_allclose(results[0].detach(), run(step, X)["loss"], rtol=1e-5)
    assert module.to("meta")(torch.empty(5, 3, device="meta"))[1].shape == (3, 3)


def test_the_gradient_ops_take_the_promised_keywords():
    def function(x, w, slope):
        options = dict(stride=2, padding=[(0, 1)], dilation=1, groups=1, transposed=False, output_padding=0)
        y, big = ops.conv(x, w, **options), ops.interpolate(x, scales=[2.0], mode="linear", align_corners=False)
        dx, dw, no_bias = ops.conv_grad(x, w, y, **options, output_mask=(True, True, False))
        assert no_bias is None
        return (
            dx,
            dw,
            ops.amin_grad(x, ops.amin(x, axis=(0, 2), keepdim=True), x[:1, :, :1], axis=(0, 2), keepdim=True),
            *ops.prelu_grad(x, slope, ops.prelu(x, slope)),
            ops.interpolate_grad(big, input_size=x.shape[2:], mode="linear", align_corners=False, scales=[2.0]),
            ops.activation_grad(ops.activation(x, kind="relu1"), x, kind="relu1"),
        )

    like_x = "f32[N, 2, L]"
    traced = decomp.trace(function, x=like_x, w="f32[4, 2, 3]", slope="f32[2]")
    assert types_of(traced) == [like_x, "f32[4, 2, 3]", like_x, like_x, "f32[2]", like_x, like_x]


def test_a_run_that_needs_more_memory_than_there_is_raises(backend):
    outer = decomp.compile(decomp.trace(lambda x: primitives.broadcast(x, x.shape * 3) * 4, x="f32[N]"), backend)
    for size in (2**16, 2**22):
        with pytest.raises(DecompError, match="memory"):
            outer(np.ones(size, np.float32))
    assert outer(np.full(1, 2, np.float32))[0].tolist() == [[[8]]]


def test_an_index_out_of_range_or_a_broken_requirement_raises(graph, backend):
    pick = decomp.compile(
        decomp.trace(lambda x, at: primitives.gather(x, at, axis=0), x="f32[N]", at="i64[K]"), backend
    )
    with pytest.raises(ShapeError, match="Index 2"):
        pick(G, np.array([0, 2]))
    with pytest.raises(ShapeError, match="should not be empty"):
        decomp.compile(graph, backend)(X[:, :0], G)


def traced(function):
    return decomp.trace(function, x="f32[N, 3]")


def captured(function, *example, **options):
    return decomp.from_torch(function, example or (torch.ones(2, 3),), **options)


#: A call, given the opening example's graph; the error that it gets; and what that says.
MISTAKES = [
    (lambda _: decomp.trace(3, x="f32[]"), DecompError, "not a callable"),
    (lambda _: decomp.trace(backward, x="f32[N, C]"), DecompError, "missing a required argument: 'g'"),
    (lambda _: decomp.trace(lambda x: x, x=(2, 3)), FormatError, "should look like"),
    (lambda _: decomp.trace(lambda x: x, x="f33[N]"), ShapeError, "f33 is not one of"),
    (lambda _: decomp.trace(lambda x: x, x="f32[N, -1]"), ShapeError, "cannot be negative"),
    (lambda _: decomp.trace(lambda x, y: x + y, x="f32[N]", y="f64[N]"), ShapeError, "one dtype"),
    (lambda _: traced(lambda x: "text"), ShapeError, "'text'"),
    (lambda _: traced(lambda x: x if x > 0 else -x), DecompError, "Use where"),
    (lambda _: traced(lambda x: len(x)), DecompError, ".shape"),
    (lambda _: traced(lambda x: x.sum()), DecompError, "use decomp.ops"),
    (lambda _: traced(lambda x: np.exp(x)), DecompError, "use decomp.ops"),
    (lambda _: traced(lambda x: torch.exp(x)), DecompError, "use decomp.ops"),
    (lambda _: traced(lambda x: range(x.shape[0])), DecompError, "dynamic size"),
    (lambda _: traced(lambda x: x * (1 / x.shape[0])), DecompError, "primitives.dim"),
    (lambda _: traced(lambda x: x[x > 0]), UnsupportedOpError, "depends on data"),
    (lambda _: traced(lambda x: x[:, 5]), ShapeError, "axis 1"),
    (lambda _: traced(lambda x: ops.amax(x, dim=1)), DecompError, "axis=None"),
    (lambda _: traced(lambda x: ops.amax(x, axis=2)), ShapeError, "out of range"),
    (lambda _: traced(lambda x: ops.amax_grad(x, x, x, axis=1)), ShapeError, "the forward result"),
    (lambda _: traced(lambda x: ops.activation_grad(x, x, kind="gelu")), ShapeError, "relu6"),
    (lambda _: traced(lambda x: ops.conv(x, x)), ShapeError, "rank"),
    (lambda _: ops.amax(X), DecompError, "decomp.trace"),
    (lambda _: decomp.op("name"), DecompError, "above a function"),
    (lambda _: captured("model"), DecompError, "but got str"),
    (lambda _: captured(nn.Linear(3, 1), X), DecompError, "ndarray"),
    (lambda _: captured(nn.Linear(4, 1)), DecompError, "on the example"),
    (lambda _: captured(torch.relu, dynamic=[{5: "B"}]), ShapeError, "Axis 5"),
    (lambda _: captured(torch.relu, dynamic=[{0: "B", 1: "B"}]), ShapeError, "B = 2"),
    (lambda _: captured(torch.relu, dynamic=[None, None]), ShapeError, "for each of the 1"),
    (lambda _: captured(nn.Linear(3, 1), backward=True), ShapeError, "scalar loss"),
    (lambda _: captured(lambda x: torch.linalg.eigvals(x @ x.T)), UnsupportedOpError, "eig"),
    (lambda graph: decomp.load(graph), DecompError, "a file's path"),
    (lambda _: decomp.load("absent.onnx"), FormatError, "does not exist"),
    (lambda graph: decomp.save("a.dg", graph), DecompError, "Expected a graph"),
    (lambda graph: decomp.save(graph, "a.onnx"), DecompError, "decomp.export"),
    (lambda graph: decomp.grad(graph), ShapeError, "floating scalar"),
    (lambda graph: decomp.grad(graph, of="loss"), DecompError, "no output called loss"),
    (lambda _: decomp.grad(traced(ops.amax), wrt=["y"]), DecompError, "no input called y"),
    (lambda _: decomp.grad(backward), DecompError, "Expected a graph"),
    (lambda graph: decomp.decompose(graph, keep={"amxa"}), UnsupportedOpError, "Did you mean amax?"),
    (lambda graph: decomp.decompose(graph, target="tpu"), DecompError, "onnx"),
    (lambda graph: decomp.decompose(graph, rules=[backward]), DecompError, "decomp.rule"),
    (lambda graph: decomp.compile(graph, "cuda"), DecompError, "native, numpy"),
    (lambda graph: decomp.compile(graph, X), DecompError, "backend should be"),
    (lambda graph: decomp.compile(graph, threads=0), DecompError, "1 or more"),
    (lambda graph: run(graph, X), DecompError, "input g"),
    (lambda graph: run(graph, X, G, G), DecompError, "takes 2"),
    (lambda graph: run(graph, X, G, x=X), DecompError, "twice"),
    (lambda graph: run(graph, X, G, y=X), DecompError, "no input called y"),
    (lambda graph: run(graph, G, X), ShapeError, "rank"),
    (lambda graph: run(graph, X, G[:1]), ShapeError, "N = 2"),
    (lambda graph: run(graph, X.astype(float), G), ShapeError, "float64"),
    (lambda graph: run(graph, torch.tensor(X, requires_grad=True), G), ShapeError, "detach"),
    (lambda graph: run(graph, X, G)["dx"], DecompError, "no output called dx"),
    (lambda graph: decomp.verify(graph, against=3), DecompError, "against should be"),
    (lambda graph: decomp.verify(graph, against=lambda x: x), DecompError, "(x, g)"),
    (lambda graph: decomp.verify(graph, against="absent.onnx"), FormatError, "does not exist"),
    (lambda graph: decomp.verify(graph, seed=None), DecompError, "seed should be"),
    (lambda graph: decomp.export(graph, "a.txt"), FormatError, ".onnx"),
    (lambda graph: decomp.export(graph, "absent/a.onnx"), DecompError, "folder does not exist"),
    (lambda graph: decomp.export(graph, "a.onnx", sizes=[2]), DecompError, "sizes should map"),
    (lambda graph: decomp.export(graph, "a.onnx", sizes={"B": 2}), ShapeError, "no size called B"),
    (lambda graph: decomp.export(graph, "a.onnx", sizes={"N": 2**70}), ShapeError, "below 2**63"),
    (lambda graph: decomp.export(graph, "a.onnx", sizes={"C": 0}), ShapeError, "should not be empty"),
    (lambda _: decomp.to_torch(nn.ReLU()), DecompError, "Expected a graph"),
]


@pytest.mark.parametrize(("call", "error", "words"), MISTAKES, ids=[words for _, _, words in MISTAKES])
def test_a_mistake_gets_a_decomp_error_that_names_its_cause(graph, tmp_path, call, error, words):
    with pytest.raises(error) as caught:
        call(graph)
    assert isinstance(caught.value, DecompError) and words in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_a_traced_functions_own_error_stays_its_own():
    with pytest.raises(TypeError, match="NoneType"):
        traced(lambda x: x * len(None))
