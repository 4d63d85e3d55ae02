"""Files as people save and type them read the same as clean ones."""

import re

import numpy as np
import pytest

import decomp
from decomp.support.safetensors_files import serialize
from tests.support.saved_forms import SAVED

CLEAN = """\
decomp 1

input x: f32[N, C]
input 勾配: f32[N]

require C >= 1, reason="A # sign is text here."

%0: f32[N] = amax(x, axis=[1])
%1: f32[N, C] = amax_grad(x, %0, 勾配, axis=[1], keepdim=false)

output dx = %1
end
"""
TYPED = {
    "F32": lambda text: text.replace("f32", "F32"),
    "float32": lambda text: text.replace("f32", "float32"),
    "tabs after keywords": lambda text: re.sub(r"(?m)^(\w+) ", "\\1\t", text),
    "capital keywords": lambda text: re.sub(r"(?m)^[a-z]+", lambda word: word[0].upper(), text),
    "no spaces": lambda text: re.sub(r" ?([,:=]|>=) ?", r"\1", text),
    "spaces in brackets": lambda text: re.sub(r"([][()])", r" \1 ", text),
    "no-break spaces": lambda text: re.sub(r"([,=:]) ", "\\1\u00a0", text),
    "commas at line ends": lambda text: re.sub(r"(?<=.)\n", ",\n", text),
    "calls over several lines": lambda text: text.replace("(", "(  # why\n").replace(", axis", ",\n\n  axis"),
    "Python's tuples and words": lambda text: text.replace("[1]", "(1,)").replace("false", "False"),
    "own names, no result types": lambda text: re.sub(r"%(\d)(: f32\[.*?\])?", r"output.\1", text),
    "keywords as names": lambda text: text.replace("%0", "input").replace("%1", "end"),
    "inputs by keyword": lambda text: text.replace("%0, 勾配", "out_grad=勾配, out=%0"),
    "quoted names": lambda text: text.replace("勾配", '"\\u52fe配"').replace("[N", '["N"'),
}


@pytest.mark.parametrize("form", [*SAVED, *TYPED])
def test_a_graph_reads_the_same_in_each_form(load_text, form):
    changed = (SAVED | TYPED)[form](CLEAN)
    assert changed not in (CLEAN, CLEAN.encode())
    assert f"{load_text(changed)}\n" == CLEAN.replace(", keepdim=false", "")


def test_numbers_broadcasting_and_defaults_may_be_written_the_short_way(load_text):
    graph = load_text("""
        decomp 1
        input x: f32[N, 2]
        input w: f32[2] = [1, .5]
        scaled = mul(x, w)
        shifted = add(scaled, -1e1)
        flat = reshape(shifted, [2*N])
        mean = div(flat, (N))
        ones: i8[2] = constant([1, +1])
        half = constant(0.5, f16)
        output mean
        output ones
        output half
        end
    """)
    mean, ones, half = decomp.compile(graph, "numpy")(np.array([[2, 4], [6, 8]], np.float32))
    assert mean.tolist() == [-4, -4, -2, -3]
    assert (ones.tolist(), ones.dtype, half, half.dtype) == ([1, 1], np.int8, 0.5, np.float16)


def test_an_unnamed_size_differs_from_every_named_one(load_text):
    names = ", ".join(f"_{int(str(decomp.trace(lambda x: x, x='f32[?]').size_names[0])[1:]) + n}" for n in range(4, 30))
    graph = load_text(f"decomp 1\ninput a: f32[{', '.join('?' * 30)}]\ninput b: f32[{names}]\nend")
    assert len(graph.size_names) == 56


def test_a_file_may_use_weights_that_another_program_wrote(tmp_path, load_text):
    (tmp_path / "my weights").mkdir()
    arrays = {"layer/0": np.array([2, 3], np.float32), "unused": np.zeros(1)}
    (tmp_path / "my weights" / "w.safetensors").write_bytes(serialize(arrays))
    text = 'decomp 1\nweights "my weights/w.safetensors"\ninput w: f32[N] = stored("layer/0")\noutput w\nend'
    assert load_text(text).stored["w"].tolist() == [2, 3]


@pytest.mark.parametrize("name", ["my model.dg", "模型 (1).DG", ".hidden.dg", "a.b.c.dg", 'q"#.dg', "é" * 120 + ".dg"])
def test_any_file_name_works(tmp_path, load_text, name):
    graph = load_text("decomp 1\ninput w: f32[] = 2\noutput w\nend")
    decomp.save(graph, str(tmp_path / name))
    assert decomp.load(str(tmp_path / name)).stored["w"] == 2
