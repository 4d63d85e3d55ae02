"""`decomp kernel`: one op as plain C, with its test."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from decomp.cli.kernel.calls import as_typed
from decomp.foreign.c_library import ExportedLibrary
from decomp.language.composite import COMPOSITES
from decomp.runtime.native.toolchain import Toolchain
from decomp.verification.examples import examples_of
from decomp.verification.round_trips import round_trip_of_example
from tests.sweeps import some_as_sweeps, sweep

CONV = '"x=f32[N,C,H,W]" "weight=f32[K,C,3,3]" stride=2'
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Wshadow", "-Wvla", "-Werror"]
GRADIENT_OPS = [name for name, op in COMPOSITES.items() if op.forward and op.is_built_in]


def run_its_test():
    subprocess.run([Toolchain.find().command[0], *STRICT, "k.c", "k_test.c", "-lm"], check=True)
    return subprocess.run(["./a.out"], capture_output=True, text=True)


def statuses(found):
    return {check["name"]: check["status"] for check in found["checks"][0]["checks"]}


def typed(arguments):
    return " ".join(as_typed(name, value) for name, value in arguments.items())


def test_a_short_kernel_replaces_convolution_backward(cli):
    found = cli(f"kernel aten.convolution_backward {CONV} -o k.c --verify --json")
    assert set(statuses(found).values()) == {"passed"} and {"PyTorch", "k_test.c"} < statuses(found).keys()
    assert sum(len(Path(name).read_text().splitlines()) for name in ("k.c", "k.h")) <= 400
    x, weight, out_grad = torch.randn(2, 3, 8, 7), torch.randn(4, 3, 3, 3), torch.randn(2, 4, 3, 3)
    settings = [4], [2, 2], [0, 0], [1, 1], False, [0, 0], 1, [True] * 3
    expected = torch.ops.aten.convolution_backward(out_grad.double(), x.double(), weight.double(), *settings)
    results = ExportedLibrary(Path("k.c")).run(dict(x=x.numpy(), weight=weight.numpy(), out_grad=out_grad.numpy()))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f32", sweep("f16"), sweep("bf16"), sweep("f64")])
def test_the_test_beside_a_kernel_passes_and_finds_a_fault(cli, dtype):
    cli(f"kernel conv_grad {CONV.replace('f32', dtype)} -o k.c")
    assert run_its_test().stdout == "3 of 3 examples passed\n"
    source = Path("k.c").read_text()
    Path("k.c").write_text(source.replace("+ 2 - j]", "+ j]"))
    assert Path("k.c").read_text() != source
    finished = run_its_test()
    assert finished.returncode == 1 and "x_grad[" in finished.stdout and "but should be" in finished.stdout


def test_verify_fails_for_a_wrong_rule(cli):
    Path("mine.py").write_text(
        "import decomp\nfrom decomp.spec import checked\n"
        "@checked(reference=lambda x: x**3)\n@decomp.op\ndef kernel_cube(x):\n    return x * x * x\n"
        "@decomp.gradient_of(kernel_cube)\ndef kernel_cube_grad(x, out_grad):\n    return 2 * x * x * out_grad\n"
    )
    found = cli('kernel --import mine.py kernel_cube_grad "x=f32[N]" -o k.c --verify --json', status=1)
    assert statuses(found)["PyTorch"] == "failed"


@pytest.mark.parametrize(
    ("line", "op", "inputs", "outputs"),
    [
        (
            'max_pool2d_with_indices_backward "self=f32[N,C,2*H,2*W]" kernel_size=2,2',
            "max_pool_grad",
            {"x": "f32[N, C, 2*H, 2*W]", "indices": "i64[N, C, H, W]", "out_grad": "f32[N, C, H, W]"},
            {"x_grad": "f32[N, C, 2*H, 2*W]"},
        ),
        (
            'softmax_grad "out=f16[N,C]" dim=1',
            "softmax_grad",
            {"out": "f16[N, C]", "out_grad": "f16[N, C]"},
            {"x_grad": "f16[N, C]"},
        ),
        (
            'embedding_grad "weight=f32[V,D]" "indices=i32[N]"',
            "embedding_grad",
            {"indices": "i32[N]", "out_grad": "f32[N, D]"},
            {"weight_grad": "f32[V, D]"},
        ),
        (
            'conv2d_transpose_grad "x=f32[N,C,H,W]" "weight=f32[C,K,2,2]" stride=2 output_mask=true,false,false',
            "conv_grad",
            {"x": "f32[N, C, H, W]", "weight": "f32[C, K, 2, 2]", "out_grad": "f32[N, K, 2*H, 2*W]"},
            {"x_grad": "f32[N, C, H, W]"},
        ),
        (
            'matmul_grad "a=f32[N,K]" "b=f32[K,M]"',
            "matmul_grad",
            {"a": "f32[N, K]", "b": "f32[K, M]", "out_grad": "f32[N, M]"},
            {"a_grad": "f32[N, K]", "b_grad": "f32[K, M]"},
        ),
        ('aten.tanh_backward "x=bf16[N]"', "tanh_grad", {"out": "bf16[N]", "out_grad": "bf16[N]"}, {"grad": "bf16[N]"}),
        ('Softmax "x=f32[N,3]" axis=1', "softmax", {"x": "f32[N, 3]"}, {"out": "f32[N, 3]"}),
    ],
)
def test_names_and_types_are_worked_out(cli, line, op, inputs, outputs):
    found = cli(f"kernel {line} -o k.c --json")
    assert (found["op"], found["inputs"], found["outputs"]) == (op, inputs, outputs)


def onnx_result(op_type, x, **attributes):
    inputs, feed = {"LayerNormalization": ["x", "scale"]}.get(op_type, ["x"]), {"x": x}
    if "scale" in inputs:
        feed["scale"] = np.ones(x.shape[attributes["axis"] :], np.float32)
    return ReferenceEvaluator(onnx.helper.make_node(op_type, inputs, ["y"], **attributes)).run(None, feed)[0]


@pytest.mark.filterwarnings("default")
def test_paddles_relu6_grad_is_found(cli):
    cli('kernel relu6_grad "x=f32[N]" -o k.c')
    arrays = dict(out=np.float32([0, 3, 6]), out_grad=np.float32([5, 5, 5]))
    assert ExportedLibrary(Path("k.c")).run(arrays)[0].tolist() == [0, 5, 0]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", dict(kernel_shape=(2, 2))),
        sweep("HardSigmoid", {}),
        sweep("Selu", {}),
        sweep("ArgMax", {}),
        sweep("ReduceMax", {}),
        sweep("GlobalAveragePool", {}),
        sweep("LayerNormalization", dict(axis=2)),
    ],
)
def test_an_onnx_name_has_onnxs_defaults(cli, op_type, attributes):
    cli(f'kernel {op_type} "X=f32[N,C,H,W]" {typed(attributes)} -o k.c')
    x = torch.randn(2, 3, 4, 5).numpy()
    result, expected = ExportedLibrary(Path("k.c")).run(dict(x=x))[0], onnx_result(op_type, x, **attributes)
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("line", "forward"),
    [
        ("aten::reflection_pad2d_backward padding=1,2,0,1", torch.nn.ReflectionPad2d((1, 2, 0, 1))),
        sweep("replication_pad2d_backward padding=2", torch.nn.ReplicationPad2d(2)),
        sweep("avg_pool2d_backward kernel_size=2", torch.nn.AvgPool2d(2)),
        sweep("leaky_relu_backward negative_slope=0.25", torch.nn.LeakyReLU(0.25)),
    ],
)
def test_an_aten_name_reads_its_arguments_as_aten_does(cli, line, forward):
    cli(f'kernel {line} "self=f32[C,H,W]" -o k.c')
    x = torch.randn(3, 4, 6, requires_grad=True)
    out_grad = torch.randn_like(out := forward(x))
    (result,) = ExportedLibrary(Path("k.c")).run(dict(x=x.detach().numpy(), out_grad=out_grad.numpy()))
    np.testing.assert_allclose(result, torch.autograd.grad(out, x, out_grad)[0], atol=1e-5)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('depthwise_conv2d_grad "x=f32[N,4,H,W]" "filter=f32[4,1,3,3]"', "groups=4"),
        (f"conv_grad {CONV} padding=SAME", "padding='same'"),
        ('embedding_dense_backward "grad=f32[N,D]" "indices=i64[N]" num_weights=V padding_idx=-1', "V, scale_grad"),
        ('upsample_nearest2d_backward "grad=f32[N,C,2*H,2*W]" input_size=N,C,H,W', "input_size=(H, W)"),
        ('aten.addmm "a=f32[N,K]" "b=f32[K,M]"', "The kernel is our matmul"),
        ('pd_op.leaky_relu "x=f32[N]"', "Check that it has our defaults: slope=0.01"),
    ],
)
def test_a_foreign_habit_is_followed_or_warned_of(cli, line, said):
    assert said in cli(f"kernel {line} -o k.c")


@pytest.mark.parametrize(
    "settings",
    [
        "padding=same stride=2",
        sweep("padding=valid"),
        sweep("padding=same stride=3 dilation=2"),
        sweep('"padding=(0, 2),"'),
        sweep('"padding=(-1, 2)," stride=2'),
        sweep("padding=same stride=3 transposed=true"),
        sweep("padding=same dilation=3 transposed=true"),
        sweep('"padding=(1, 0)," stride=2 transposed=true output_padding=1'),
    ],
)
def test_pytorch_checks_a_convolution_with_any_padding(cli, settings):
    found = cli(f'kernel conv_grad "x=f32[N,2,L]" "weight=f32[2,2,2]" "bias=f32[2]" {settings} -o k.c --verify --json')
    assert statuses(found)["PyTorch"] == "passed"


def test_a_kernel_is_tested_at_other_shapes_than_its_ops_example(cli):
    found = cli('kernel max_unpool2d "x=f32[N,C,2,2]" "indices=i64[N,C,2,2]" output_size=3 -o k.c --verify --json')
    assert set(statuses(found).values()) == {"passed"}


def test_the_command_in_a_test_builds_it_whatever_its_name(cli):
    cli('kernel relu_grad "x=f32[N]" -o "./-my kernel.c"')
    command = Path("-my kernel_test.c").read_text().splitlines()[2].removeprefix("/*").removesuffix("*/")
    subprocess.run(shlex.split(command), check=True)
    assert subprocess.check_output("./a.out") == b"3 of 3 examples passed\n"
    assert "like kernel.c" in cli('kernel relu_grad "x=f32[N]" -o k.C', 2)


def test_a_size_that_no_input_has_is_an_argument(cli):
    cli('kernel embedding_grad "indices=i64[N]" "out_grad=f32[N,D]" num_weights=V -o k.c')
    arrays = dict(indices=np.int64([2, 0, 2]), out_grad=np.float32([[1], [2], [4]]))
    assert ExportedLibrary(Path("k.c")).run(arrays, dict(N=3, D=1, V=4))[0].tolist() == [[2], [0], [5], [0]]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ('conv_grad "x=f32[N,C,H,W]"', 1, "conv_grad needs weight. For example:\n  decomp kernel conv_grad "),
        ("sigmoid_grad", 1, "sigmoid_grad needs x, or else out, out_grad."),
        (f"conv_gard {CONV}", 1, "Did you mean conv_grad?"),
        (f"conv_grad {CONV} pading=1", 1, "no parameter pading. Did you mean padding?"),
        (f"conv_grad {CONV} groups=two", 1, "groups should be an integer, but is 'two'"),
        (f'conv_grad {CONV} "padding=f32[2]"', 1, "padding is an attribute, not a tensor"),
        (f'conv_grad {CONV} "out_grad=f32[N,K,9]"', 1, "the forward result"),
        ("relu_grad x=3", 1, 'x takes a type, in quotes: "x=f32[N, C]"'),
        ('pool2d_grad "x=f32[N,C,H,W]"', 1, "Type one of: "),
        ("scan", 1, "so it is no kernel"),
        ("relu_grad x", 2, "should look like"),
    ],
)
def test_a_mistake_is_told_what_to_type(cli, line, status, message):
    assert message in cli(f"kernel {line} -o k.c", status)
    assert not list(Path().glob("k*"))


def test_a_test_of_the_users_own_is_not_replaced(cli):
    Path("k_test.c").write_text("int main(void) { return 0; }\n")
    assert "was not written by primdecomp" in cli('kernel relu_grad "x=f32[N]" -o k.c', 1)
    assert [path.name for path in Path().glob("k*")] == ["k_test.c"]


@pytest.mark.filterwarnings("default")
def test_a_kernel_of_large_fixed_sizes_has_no_test(cli):
    cli('kernel relu_grad "x=f32[N]" -o k.c')
    assert "Name the large sizes" in cli('kernel relu_grad "x=f32[1000,1000]" -o k.c')
    assert sorted(path.name for path in Path().glob("k*")) == ["k.c", "k.h"]


@pytest.mark.parametrize("name", some_as_sweeps(GRADIENT_OPS, ["layer_norm_grad"]))
def test_each_gradient_op_is_right_from_its_forward_arguments(cli, name):
    example = examples_of(COMPOSITES[name].forward)[0]
    found = cli(f"kernel {name} {typed(example)} -o k.c --verify --json")
    assert set(statuses(found).values()) == {"passed"} and "k_test.c" in statuses(found)
    assert run_its_test().returncode == 0


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in COMPOSITES if name.endswith("_grad") and name not in GRADIENT_OPS])
def test_each_gradient_op_with_no_forward_op_is_right(cli, name):
    found = cli(f"kernel {name} {typed(examples_of(COMPOSITES[name])[0])} -o k.c --verify --json")
    assert set(statuses(found).values()) == {"passed"}


@pytest.mark.parametrize("name", some_as_sweeps(GRADIENT_OPS, ["embedding_grad"]))
def test_each_gradient_op_is_right_from_its_own_arguments(cli, name):
    op = COMPOSITES[name]
    graph = round_trip_of_example(op.forward, examples_of(op.forward)[-1]).graph
    node = next(node for node in graph.nodes if node.op is op)
    arguments = {key: getattr(value, "type", value) for key, value in node.arguments.items()}
    assert statuses(cli(f"kernel {name} {typed(arguments)} -o k.c --verify --json"))["k_test.c"] == "passed"
