"""Bad input gets a FormatError that says where, what, and what to do."""

import os
import pickle

import numpy as np
import pytest

import decomp
from decomp import FormatError
from decomp.demo import training_step
from decomp.dg.syntax import MAX_LINES
from decomp.support.safetensors_files import serialize

#: A third line, the column of its mistake, and what the message says.
MISTAKES = [
    ("y = amxa(x)", 5, "Did you mean amax?"),
    ("y = amax(x, axsi=1)", 13, "Did you mean axis?"),
    ("y = amax(x, axis=1, axis=0)", 21, "axis is given twice"),
    ("y = amax(x, axis=5)", 5, "Axis 5 is out of range for rank 2"),
    ("y = amax(axis=1, x)", 18, "Expected name=value"),
    ("y = amax(xx)", 10, "Did you mean x?"),
    ("y = amax()", 5, "is missing x"),
    ("y = amax(x axis=1)", 12, "Expected ',' or ')'"),
    ("y = amax(x, axis=1", 19, "Is a bracket left open?"),
    ("y = amax(x, axis=one)", 18, 'put it in quotes: "one"'),
    ("y = amax(x, axis='one')", 18, "Use double quotes"),
    ("y = amax(x, axis=“one”)", 18, "Use straight double quotes"),
    ('y = amax(x, axis="one)', 18, "closing quote is missing"),
    ("y = x + 1", 7, "as in y = add(x, 1)"),
    ("y = mul(x, N)", 12, "Write (N)"),
    ("y exp(x)", 3, "Expected '=' or ':'"),
    ("exp(x)", 1, "Give the result a name"),
    ("y = exp(x);", 11, "End the line instead"),
    ("// a note", 1, "A comment starts with #"),
    ("x = exp(x)", 1, "x is defined twice"),
    ("y, z = exp(x)", 8, "exp has 1 result here, not 2"),
    ("y = exp(y)", 9, "cycle"),
    ("y = exp(z)\nz = exp(y)", 9, "before line 4 defines it"),
    ("y: f64[N, 3] = exp(x)", 16, "The result is f32[N, 3], but is written as f64[N, 3]"),
    ("y: f32[N + 1, 3] = exp(x)", 20, "is written as f32[N + 1, 3]"),
    ("y: f32[n, 3] = exp(x)", 7, "Did you mean N?"),
    ("y = constant([[1, 2], [3]])", 14, "equally long"),
    ("y = constant([1, [2]])", 14, "all at one depth"),
    ("y: u8[] = constant(256)", 20, "256 is not a value of u8"),
    ("y: i32[] = constant(0.5)", 21, "0.5 is not a value of i32"),
    ("y: f32[2] = constant([1, 2, 3])", 22, "The array is f32[3]"),
    ("inptu y: f32[]", 1, "Did you mean input?"),
    ("input y: flaot32[]", 10, "Did you mean float32?"),
    ("input y f32[]", 9, "Expected ':'"),
    ("input y: f32", 13, "Expected '['"),
    ("input y: f32[N 3]", 16, "Expected ']'"),
    ("input y: f32[N/2]", 15, "// divides sizes"),
    ("input y: f32[-1]", 7, "cannot be negative"),
    ("input y: f32[], frozn", 17, "Did you mean frozen?"),
    ("input y: f32[] = stored", 18, "none is named"),
    ('input "a\\qb": f32[]', 7, "Write a backslash as"),
    ("input x: f32[]", 7, "x is defined twice"),
    ("require N < 0", 9, "No sizes can satisfy"),
    ("require N", 10, "Expected a comparison"),
    ("require N > 1 and N < 9", 15, "line of its own"),
    ("output y", 8, "no value called y"),
    ("output y = x, of=y", 8, "needs both"),
    ("output y = x, of=y, wrt=w", 25, "no input called w"),
    ('weights "w.safetensors"', 1, "straight after the version line"),
    ("origin group=x", 14, "called x"),
    ("y = __import__(os)", 5, "no op called __import__"),
    ("input y: f32[" + "1, " * 33 + "]", 10, "above the limit of 32"),
    ("input y: f32[" + "(" * 5000 + "]", 46, "levels of nesting"),
    ("y = constant(" + "[" * 5000, 55, "nested deeper than the limit"),
    ("y = amax(x, axis=" + "9" * 5000 + ")", 18, "too many digits"),
]


@pytest.mark.parametrize(("line", "column", "advice"), MISTAKES, ids=[line[:32] for line, _, _ in MISTAKES])
def test_a_mistake_gets_its_line_column_and_advice(load_text, line, column, advice):
    with pytest.raises(FormatError) as caught:
        load_text(f"decomp 1\ninput x: f32[N, 3]\n{line}\nend\n")
    assert f"typed by hand.dg, line 3, column {column}: " in str(caught.value)
    assert advice in str(caught.value)


def test_the_message_shows_the_line_with_a_caret_under_the_mistake(load_text):
    with pytest.raises(FormatError) as caught:
        load_text("# 一\r\ndecomp 1\r\n\tinput 重み: f33[]\r\nend".encode("utf-16"))
    heading, line, caret = str(caught.value).splitlines()
    assert "line 3, column 12" in heading
    assert (line, caret) == ("   input 重み: f33[]", " " * 15 + "^")  # each of those two letters is two cells wide


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"# only a comment", "not a .dg file"),
        (b"input x: f32[]\nend", "lacks its first line"),
        (b'{"nodes": []}', "not a .dg file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not UTF-"),
        (pickle.dumps(print), "is not UTF-"),
        (b"\0" * 64, "not a .dg file"),
        ("decomp 1\n# café\nend".encode("latin-1"), "line 2, column 6: This is not UTF-8"),
        (b"decomp 3\nanything at all", "version 3 of the format, which is newer"),
        (b"decomp 2.5\nend", "version 2.5 of the format, which is newer"),
        (b"decomp 0\nend", "Expected the format's version"),
        (b"decomp 1\nend\ndecomp 1\nend", "Nothing may follow"),
        (b"decomp 1\ninput x: f32[A*B]\nend", "does not determine"),
        (b"decomp 1\n" + b"\n" * (MAX_LINES + 1) + b"end", "more lines than the limit"),
    ],
    ids=lambda each: ascii(each[:20]),
)
def test_an_empty_foreign_or_newer_file_is_refused(load_text, content, complaint):
    with pytest.raises(FormatError, match=complaint):
        load_text(content)


def test_a_file_cut_at_any_byte_is_refused(load_text):
    whole = str(decomp.grad(decomp.trace(lambda é: decomp.ops.amax(é * 2), é="f32[N]"))).encode()
    for length in range(len(whole)):
        with pytest.raises(FormatError):
            load_text(whole[:length])
    with pytest.raises(FormatError, match="cut short"):
        load_text(whole[: -len("end")])


def test_a_written_size_that_may_differ_is_checked_when_the_graph_runs(load_text):
    run = decomp.compile(load_text("decomp 1\ninput x: f32[N]\ny: f32[2] = exp(x)\noutput y\nend"), "numpy")
    assert run([0, 0])["y"].tolist() == [1, 1]
    with pytest.raises(decomp.ShapeError, match="N = 3"):
        run([0, 0, 0])


def test_sizes_that_would_multiply_out_to_billions_of_terms_are_refused(load_text):
    names = [f"A{number}" for number in range(32)]
    inputs = f"input a: f32[{', '.join(names)}]\ninput b: f32[{' + 1, '.join(names)} + 1]"
    with pytest.raises(FormatError, match="line 4"):
        load_text(f"decomp 1\n{inputs}\ny = reshape(b, [-1])\nend")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("absent.dg", "does not exist"),
        ("folder.dg", "is a folder"),
        ("pipe.dg", "is not a file"),
        ("model.pth", "torch.export.save"),
        ("model.onx", "Did you mean .onnx"),
        ("model", "not one of .dg, .onnx, .pt2, .json"),
    ],
)
def test_a_path_that_cannot_be_a_graph_is_refused(tmp_path, name, complaint):
    (tmp_path / "folder.dg").mkdir()
    os.mkfifo(tmp_path / "pipe.dg")
    for each in ("model.pth", "model.onx", "model"):
        (tmp_path / each).write_text("decomp 1\nend")
    with pytest.raises(FormatError, match=complaint):
        decomp.load(tmp_path / name)


@pytest.mark.parametrize("path", [None, 3, "", "a\0.dg", b"a.dg"])
def test_what_is_not_a_path_is_refused(path):
    with pytest.raises(decomp.DecompError, match="Expected a file's path"):
        decomp.load(path)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda file: file.unlink(), "which is missing"),
        (lambda file: file.write_bytes(b""), "cut short or has changed"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "cut short or has changed"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1] + b"\x01"), "cut short or has changed"),
    ],
)
def test_missing_or_damaged_weights_are_refused(tmp_path, damage, complaint):
    decomp.save(training_step(), tmp_path / "step.dg")
    damage(*tmp_path.glob("*.safetensors"))
    with pytest.raises(FormatError, match=complaint):
        decomp.load(tmp_path / "step.dg")


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [
        (b"not weights", "not a safetensors file"),
        (serialize({"weigth": np.ones(2, np.float32)}), "Did you mean weigth"),
        (serialize({"weight": np.ones(3, np.float32)}), r"The array is f32\[3\]"),
        (serialize({"weight": np.ones(2)}), r"The array is f64\[2\]"),
        (serialize({"weight": np.ones(2, np.uint16)}), "as U16"),
    ],
    ids=["foreign", "name", "shape", "dtype", "unknown dtype"],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, load_text, weights, complaint):
    (tmp_path / "w.safetensors").write_bytes(weights)
    with pytest.raises(FormatError, match=complaint):
        load_text('decomp 1\nweights "w.safetensors"\ninput weight: f32[2] = stored\nend')


@pytest.mark.parametrize("name", ["../w.safetensors", "{root}/w.safetensors", "link.safetensors", "up/w.safetensors"])
def test_weights_outside_the_folder_are_not_read(tmp_path, name):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "w.safetensors").write_bytes(serialize({"w": np.ones(2, np.float32)}))
    (folder / "link.safetensors").symlink_to(tmp_path / "w.safetensors")
    (folder / "up").symlink_to(tmp_path)
    (folder / "a.dg").write_text(f'decomp 1\nweights "{name.format(root=tmp_path)}"\ninput w: f32[2] = stored\nend')
    with pytest.raises(FormatError, match="not a file inside its own folder"):
        decomp.load(folder / "a.dg")


def test_requirements_that_square_a_size_again_and_again_are_refused(load_text):
    sizes = ", ".join(f"A{number}" for number in range(32))
    squares = "\n".join(f"require A{number + 1}*A{number + 1} == A{number}" for number in range(31))
    with pytest.raises(FormatError, match="above the limit"):
        load_text(f"decomp 1\ninput a: f32[{sizes}]\n{squares}\nend")
