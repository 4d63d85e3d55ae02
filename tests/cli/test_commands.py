import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import decomp
import primitives
from decomp.cli import COMMANDS, main
from tests.pages import assert_same_output, blocks_of

X, G, DX = np.array([[1, 3, 3], [5, 2, 0]], np.float32), np.array([1, 4], np.float32), [[0, 0.5, 0.5], [4, 0, 0]]
DEMO_GRADIENTS = {"amax_grad", "prelu_grad", "conv_grad", "interpolate_grad", "activation_grad"}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_command_has_help_with_examples(cli, command):
    assert re.search(rf"Examples:\n +decomp {command}", cli(f"{command} --help"))


def test_the_version_is_the_packages(cli):
    assert cli("--version") == f"decomp {decomp.__version__}\n"


def test_lower_prints_op_counts_before_and_after(cli):
    printed = cli("lower backward.dg")
    assert re.search(r"amax_grad +composite +1 +-", printed)
    assert re.search(r"reduce_max +primitive +- +1", printed)


def test_lower_writes_each_format_and_checks_the_onnx_file(cli):
    result = cli("lower backward.dg -o low.dg -o low.onnx -o low.svg --verify --json")
    assert result["ok"] and result["before"] == {"amax": 1, "amax_grad": 1}
    assert [check["subject"] for check in result["checks"]] == ["the decomposed graph", "low.onnx"]
    assert decomp.load("low.dg").op_counts() == result["after"]
    assert result["after"].keys() <= primitives.NAMES
    assert Path("low.svg").read_text().startswith("<svg")


def test_lower_keeps_ops_and_fixes_sizes(cli):
    cli("lower backward.dg --keep amax,softmax --size N=2 -o low.dg")
    low = decomp.load("low.dg")
    assert low.op_counts().keys() - primitives.NAMES == {"amax"}
    assert str(low.inputs["x"].type) == "f32[2, C]"


def test_lower_stops_at_a_target(cli):
    Path("chip.toml").write_text('ops = ["amax", "amax_grad"]')
    assert cli("lower backward.dg --target chip.toml --json")["after"] == {"amax": 1, "amax_grad": 1}


def test_lower_writes_nothing_when_the_check_fails(cli):
    Path("wrong.py").write_text(
        "import decomp\n"
        "@decomp.rule(lambda x, out, g: decomp.ops.amax_grad(x, out, g, axis=1))\n"
        "def ties_not_shared(x, out, g):\n"
        "    return (x == out[:, None]).astype(g.dtype) * g[:, None]\n"
    )
    assert "nothing was written" in cli("lower backward.dg --rules wrong.py --verify -o low.dg", status=1)
    assert not Path("low.dg").exists()


def test_grad_adds_outputs_that_run(cli):
    assert cli("grad loss.dg --wrt w,x -o step.dg --json")["gradients"] == {"w.grad": "f32[]", "x.grad": "f32[N]"}
    outputs = cli("run step.dg x=[1,2] --backend numpy --json")["outputs"]
    assert {name: each["elements"] for name, each in outputs.items()} == {"loss": 6, "w.grad": 2, "x.grad": [0, 3]}


def test_grad_and_show_print_the_graph(cli):
    assert cli("grad loss.dg") == f"{decomp.grad(decomp.load('loss.dg'))}\n" == cli("show loss.dg --backward")


def test_show_describes_and_draws(cli):
    assert cli("show loss.dg --json")["inputs"][1] == {"name": "w", "type": "f32[]", "stored": True, "frozen": False}
    assert re.search(r"x +f32\[N\].*N >= 1.*amax +1", cli("show loss.dg --summary"), re.DOTALL)
    cli("show loss.dg -o loss.dot")
    assert "amax" in Path("loss.dot").read_text()


def test_a_type_that_looks_like_markup_is_shown_as_it_is(cli):
    decomp.save(decomp.trace(lambda x: {"[/red] :smile:": x}, x="f32[b]"), "odd.dg")
    assert re.search(r"\[/red\] :smile: +f32\[b\]", cli("show odd.dg --summary"))


@pytest.mark.parametrize(
    "arrays",
    ["x=x.npy g=g.npy", "g.npy x.npy", "'a b.npy' g.npy", "all.npz", "all.safetensors", "x=all.npz 'g=[1, 4]'"],
)
def test_run_takes_each_kind_of_array_file(cli, arrays):
    for name, array in {"x": X, "a b": X, "g": G}.items():
        np.save(name, array)
    np.savez_compressed("all.npz", x=X, g=G)
    safetensors.numpy.save_file({"x": X, "g": G}, "all.safetensors")
    assert cli(f"run backward.dg {arrays} --backend numpy --json")["outputs"]["dx"]["elements"] == DX


def test_run_writes_each_kind_of_array_file(cli, backend):
    np.savez("all.npz", x=X, g=G)
    printed = cli(f"run backward.dg all.npz -o out.npy -o out.npz -o out.safetensors --backend {backend}")
    assert re.search(r"dx +f32\[2, 3\] +0, 0.5, 0.5, 4, 0, 0", printed)
    written = np.load("out.npy"), np.load("out.npz")["dx"], safetensors.numpy.load_file("out.safetensors")["dx"]
    assert [array.tolist() for array in written] == [DX] * 3


def test_run_handles_bf16_and_nan(cli):
    decomp.save(decomp.trace(lambda x: {"file": x / x}, x="bf16[N]"), "ratio.dg")
    safetensors.numpy.save_file({"x": np.array([0, 2], ml_dtypes.bfloat16)}, "x.safetensors")
    line = "run ratio.dg x.safetensors --backend numpy"
    assert cli(f"{line} --json")["outputs"]["file"] == {"dtype": "bf16", "shape": [2], "elements": ["nan", 1]}
    assert "Use .safetensors" in cli(f"{line} -o out.npz", status=1)


def test_ops_lists_filters_and_details(cli):
    assert {each["name"] for each in cli("ops --json")} >= DEMO_GRADIENTS | primitives.NAMES
    assert {each["name"] for each in cli("ops --primitives --json")} == primitives.NAMES
    assert [each["name"] for each in cli("ops backward.dg --json")] == ["amax", "amax_grad"]
    assert "Ties share the gradient evenly" in cli("ops amax")


@pytest.mark.parametrize(
    ("word", "first"),
    [
        ("convolution_backward", "conv_grad"),
        ("aten.convolution_backward", "conv_grad"),
        ("aten::convolution_backward", "conv_grad"),
        ("torch.ops.aten.sum.dim_IntList", "sum"),
        ("mm", "matmul"),
        ("upsample_bilinear2d_backward", "interpolate_grad"),
        ("Conv", "conv"),
        ("Gather", "index_select"),
        ("conv2d_grad", "conv_grad"),
        ("aten.unfold", "unfold"),
        ("pd_op.unfold", "im2col"),
    ],
)
def test_ops_finds_an_op_by_its_foreign_name(cli, word, first):
    assert cli(f"ops {word} --json")[0]["name"] == first


def test_ops_finds_foreign_names_without_the_frameworks(cli, monkeypatch):
    for framework in ("torch", "onnx", "paddle"):
        monkeypatch.setitem(sys.modules, framework, None)
    found = cli("ops convolution_backward aten.native_layer_norm_backward Gemm pd_op.p_norm --json")
    assert [each["name"] for each in found] == ["conv_grad", "layer_norm_grad", "matmul", "vector_norm"]
    assert "needs torch" in cli("ops aten.mm", status=1)


def test_the_demo_decomposes_verifies_and_trains_on_changing_sizes(cli):
    result = cli("demo --json")
    assert result["backend"] == "native"
    assert result["before"].keys() >= DEMO_GRADIENTS and result["after"].keys() <= primitives.NAMES
    assert result["verified"] and result["loss_after"] < result["loss_before"] / 3
    assert len({tuple(step["shape"]) for step in result["steps"]}) > 20


@pytest.mark.parametrize("style", ["fast", "plain"])
def test_lower_reports_the_working_memory_once_every_size_is_given(cli, style):
    Path("sums.py").write_text('import primitives as p\ndef twice(x: "f32[N, C]"): return p.cumsum(p.cumsum(x, 1), 0)')
    assert "also give --size for C" in cli(f"lower sums.py:twice --size N=64 --style {style}")
    needed = cli(f"lower sums.py:twice --size N=64,C=100 --style {style} --json")["working_memory"]
    assert 0 <= needed - 64 * 100 * 4 < 64  # one value in between, and its alignment


def test_lower_puts_an_optimizer_inside_and_checks_the_step_and_the_file(cli):
    options = "--optimizer sgd --lr 0.5 --option maximize=true --option weight-decay=1 --clip-norm 1"
    result = cli(f"lower loss.dg {options} --state external -o train.onnx -o train.dg --verify --json")
    assert [check["subject"] for check in result["checks"]] == ["the decomposed graph", "train.onnx"]
    assert Path("train.safetensors").is_file()
    # The gradient, 4, is clipped to 1. So w becomes 3 - 0.5*(-1 + 3).
    assert decomp.compile(decomp.load("train.dg"), "numpy")([4, 2])["w.new"] == pytest.approx(2)
    assert "has an optimizer already" in cli("lower train.dg --optimizer sgd", status=1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("lower loss.dg --style plain -o low.onnx", 2, "is for a .c file"),
        ("lower loss.dg --state external -o low.dg", 2, "but none is written"),
        ("lower loss.dg --lr 0.1", 2, "need --optimizer"),
        ("lower loss.dg --optimizer adam --option beta=0.9,0.9", 2, "Did you mean betas?"),
        ("lower loss.dg --optimizer adam --option eps=small", 2, "should look like momentum=0.9"),
        ("lower loss.dg --optimizer adam --lr -1", 1, "lr should be a number, 0 or more"),
        ("lowr loss.dg", 2, "Did you mean lower?"),
        ("lower", 2, "Missing argument"),
        ("lower absent.dg", 1, "absent.dg does not exist"),
        ("lower cut.dg", 1, "cut.dg, line 2"),
        ("lower loss.dg -o low.onx", 2, "Did you mean .onnx?"),
        ("lower loss.dg -o absent/low.dg", 2, "does not exist"),
        ("lower loss.dg --keep amxa", 1, "Did you mean amax?"),
        ("lower loss.dg --target onxx", 1, "onnx"),
        ("lower loss.dg --size N", 2, "should look like B=8"),
        ("lower loss.dg --size N=two", 2, "should look like B=8"),
        ("lower loss.dg --size M=2", 1, "no size called M"),
        ("lower loss.dg --size N=0", 1, "should not be empty"),
        ("lower loss.dg --input x=f32[]", 1, "--input is for a function"),
        ("grad backward.dg", 1, "needs a floating scalar"),
        ("run loss.dg", 1, "No array is given for the input x"),
        ("run loss.dg x=[1] x=[2]", 1, "given twice"),
        ("run loss.dg x=one", 2, "should be a number"),
        ("run loss.dg doubles.npy", 1, "float64"),
        ("run loss.dg doubles.npy doubles.npy", 1, "more files than inputs"),
        ("run loss.dg objects.npy", 1, "not a NumPy file of numbers"),
        ("run loss.dg cut.npy", 1, "cut short"),
        ("run loss.dg text.npz", 1, "not a NumPy file"),
        ("run loss.dg --backward x=[1] -o out.npy --backend numpy", 1, "can hold one array"),
        ("ops sofmtax", 1, "Did you mean softmax?"),
    ],
)
def test_a_mistake_gets_a_message_and_the_usual_status(cli, line, status, message):
    np.save("doubles", np.ones(9))
    np.save("objects", np.array([None]))
    Path("cut.npy").write_bytes(Path("doubles.npy").read_bytes()[:-9])
    Path("cut.dg").write_text("decomp 1\ninput x: f32[")
    Path("text.npz").write_text("1, 2")
    assert message in cli(line, status)


def test_an_interruption_ends_quietly(cli, monkeypatch):
    def interrupt(_path):
        raise KeyboardInterrupt

    monkeypatch.setattr(decomp, "load", interrupt)
    assert cli("show loss.dg", status=130) == "Interrupted.\n"


def test_the_command_lines_of_the_manual_work(cli, pytestconfig):
    path = pytestconfig.rootpath / "docs/cli.md"
    page = path.read_text(encoding="utf-8")
    for block in blocks_of(path):
        if block.language == "python":
            name, text = block.text.removeprefix("# ").split("\n", 1)
            Path(name).write_text(text)
        results = [cli(line) for line in re.findall(r"^decomp (.*)", block.text, re.MULTILINE)]
        if block.output is not None:
            assert_same_output(block.output, "".join(results))
    assert cli('run backward.dg x=dx.npy "g=[4]" --json')["outputs"]["dx"]["elements"] == [[0, 2, 2]]
    assert all(f"`decomp {command}" in page for command in COMMANDS)


def test_progress_shows_in_a_terminal_and_stays_out_of_the_json(cli, monkeypatch):
    assert "Decomposing" not in cli("lower loss.dg")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Decomposing" in cli("lower loss.dg")
    assert cli("lower loss.dg --json")["ok"]


@pytest.mark.parametrize("line", ["show a.dg", "show a.dg --summary"])
def test_a_name_that_the_terminal_cannot_show_is_escaped(cli, line):
    decomp.save(decomp.trace(lambda 重み: 重み, 重み="f32[]"), "a.dg")
    result = CliRunner(charset="cp1252").invoke(main, line, catch_exceptions=False)
    assert "\\u91cd\\u307f" in result.output


def test_a_missing_extra_is_reported_before_any_work(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert cli("lower loss.dg -o a.onnx", status=1).startswith("Error: Writing ONNX needs onnx")


def test_a_traceback_is_there_for_the_asking(cli, monkeypatch):
    monkeypatch.setenv("DECOMP_TRACEBACK", "1")
    with pytest.raises(decomp.FormatError):
        cli("show absent.dg")


def test_lower_writes_the_ops_of_its_target(cli):
    Path("chip.toml").write_text('extends = "primitives"\nops = ["amax_grad"]\nindex_dtype = "i32"\n')
    cli("lower backward.dg --target chip.toml -o chip.onnx -o chip.mlir -o chip.c")
    cli("lower backward.dg --keep amax -o kept.mlir")
    assert '"decomp.amax_grad"' in Path("chip.mlir").read_text() and '"decomp.amax"' in Path("kept.mlir").read_text()
    assert b"decomp.operands" in Path("chip.onnx").read_bytes()
    assert decomp.compile(decomp.load("chip.onnx"), "numpy")(X, G)[0].tolist() == DX
