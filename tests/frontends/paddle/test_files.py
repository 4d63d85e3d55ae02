"""Paddle's files as people save and edit them, and files that are damaged. Nothing here imports Paddle."""

import json
import pickle
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import decomp
from decomp import FormatError
from tests.frontends.paddle.sample import SAMPLE, WEIGHTS

TEXT = SAMPLE.read_text(encoding="utf-8")
INDENTED = json.dumps(json.loads(TEXT), indent=2)
COMBINED = SAMPLE.with_suffix(".pdiparams").read_bytes()


def load(folder, text=TEXT, weights=COMBINED, suffix=".pdiparams"):
    path = folder / "model.json"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    if weights is not None:
        path.with_suffix(suffix).write_bytes(weights)
    return decomp.load(path)


def edited(change):
    """The indented sample, after `change` is made to its list of ops."""
    document = json.loads(TEXT)
    change(document["program"]["regions"][0]["blocks"][0]["ops"])
    return json.dumps(document, indent=2)


def named(ops, name):
    return next(op for op in ops if op["#"] == name)


def assert_is_the_sample(graph):
    """Of x = [[1, 2], [3, -4]], the layer makes [[12, 6], [-10, -12]]. The loss is the sum of the rows' largest."""
    results = decomp.compile(graph, backend="numpy")([[1, 2], [3, -4]])
    assert [each.tolist() for each in results] == [2, [[4, 0], [-2, 0]], [2, 0]]


def test_a_program_loads_and_runs_without_paddle():
    script = (
        "import sys; sys.modules['paddle'] = None; import decomp\n"
        f"print(decomp.compile(decomp.load({str(SAMPLE)!r}), backend='numpy')([[1, 2], [3, -4]])[0])"
    )
    root = Path(decomp.__file__).parent.parent
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root).stdout == "2.0\n"


FORMS = {
    "indented": INDENTED,
    "CRLF": INDENTED.replace("\n", "\r\n"),
    "tabs and blank lines": INDENTED.replace("  ", "\t").replace("\n", "\n\n"),
    "comments": "// Saved on Monday\n" + INDENTED.replace(",\n", ', /* ] " */ # and, "more\n'),
    "trailing commas": re.sub(r"([^\s[{])(\n *[]}])", r"\1,\2", INDENTED),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True),
    "whole numbers with a point": json.dumps(json.loads(TEXT, parse_int=float)),
    "dtypes in capitals": TEXT.replace("0.t_f32", "0.t_F32"),
    "dtypes in full": TEXT.replace("0.t_f32", "0.t_float32"),
    **{encoding: INDENTED.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_is_saved(form, tmp_path):
    graph = load(tmp_path, FORMS[form])
    assert_is_the_sample(graph)
    assert str(graph) == str(load(tmp_path))


def test_names_and_paths_may_hold_spaces_dots_and_any_script(tmp_path):
    path = tmp_path / "我的 模型" / "step v1.2.json"
    path.parent.mkdir()
    path.write_text(TEXT.replace('"x"', '"输入 x"'), encoding="utf-16")
    shutil.copy(SAMPLE.with_suffix(".pdiparams"), path.with_suffix(".pdiparams"))
    assert decomp.load(path).input_names[0] == "输入 x"
    assert_is_the_sample(decomp.load(path))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_weights_may_be_a_pickled_dict(protocol, tmp_path):
    arrays = {name: np.asfortranarray(array).astype(">f4") for name, array in WEIGHTS.items()}
    assert_is_the_sample(load(tmp_path, weights=pickle.dumps(arrays, protocol), suffix=".pdparams"))


def test_weights_may_be_a_layers_state_dict(tmp_path):
    names = dict(zip(("weight", "bias"), WEIGHTS))
    state = {key: WEIGHTS[name] for key, name in names.items()} | {"StructuredToParameterName@@": names}
    assert_is_the_sample(load(tmp_path, weights=pickle.dumps(state), suffix=".pdparams"))


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    with pytest.raises(FormatError, match="only arrays are read"):
        load(tmp_path, weights=pickle.dumps(WEIGHTS | {"extra": Trap()}), suffix=".pdparams")
    assert not (tmp_path / "sprung").exists()


def test_weights_outside_the_folder_are_not_read(tmp_path):
    (tmp_path / "outside.pdiparams").write_bytes(COMBINED)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.pdiparams").symlink_to(tmp_path / "outside.pdiparams")
    with pytest.raises(FormatError, match="not a file inside its own folder"):
        load(tmp_path / "model", weights=None)


def vast_tensor():
    description = b"\x08\x05" + b"\x10\x80\x80\x80\x80\x80\x01" * 2
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description


@pytest.mark.parametrize(
    ("weights", "suffix", "complaint"),
    [
        (None, "", "weights are missing. Keep model.pdiparams"),
        (COMBINED * 2, ".pdiparams", "holds 4 tensors, but the program has 2"),
        (b"PK\x03\x04" + bytes(40), ".pdiparams", "not a Paddle parameter file"),
        (vast_tensor(), ".pdiparams", "cut short"),
        (b"", ".pdparams", "malformed"),
        (pickle.dumps([1]), ".pdparams", "does not hold a dict"),
        (pickle.dumps({"weight": WEIGHTS["weight"]}), ".pdparams", "missing the weights of bias"),
        (pickle.dumps(WEIGHTS | {"bias": np.zeros(3)}), ".pdparams", r"f32\[2\], but its weights are float64\[3\]"),
        (pickle.dumps(WEIGHTS | {"bias": np.array([None])}), ".pdparams", "malformed"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_missing_or_wrong_weights_are_named(weights, suffix, complaint, tmp_path):
    with pytest.raises(FormatError, match=complaint):
        load(tmp_path, weights=weights, suffix=suffix)


@pytest.mark.parametrize(
    ("suffix", "whole"), [(".pdiparams", COMBINED), (".pdparams", pickle.dumps(WEIGHTS))], ids=["bare", "pickle"]
)
def test_weights_that_are_cut_anywhere_are_refused(suffix, whole, tmp_path):
    for length in range(len(whole)):
        with pytest.raises(FormatError, match=f"model{suffix}"):
            load(tmp_path, weights=whole[:length], suffix=suffix)


BAD_FILES = {
    "empty": ("", "is empty"),
    "cut": (TEXT[: len(TEXT) // 2], "cut short"),
    "other JSON": ('{"model_type": "bert"}', "not a Paddle program"),
    "a list": ("[]", "not a Paddle program"),
    "binary": (b"\x89PNG\r\n\x1a\n\xff\xfe", "not UTF-8"),
    "newer": (re.sub(r'"version":\s*4', '"version": 5', TEXT), "version 5, and the newest we read is 4"),
    "no ops": (edited(list.clear), "has no outputs"),
    "nested": ("[" * 100_000, "nested too deeply"),
    "rank": (edited(lambda ops: named(ops, "1.data")["O"][0]["TT"]["D"][1].extend([1] * 40)), "above the limit of 32"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_a_format_error(name, tmp_path):
    text, complaint = BAD_FILES[name]
    with pytest.raises(FormatError, match=complaint):
        load(tmp_path, text)


def test_a_mistake_of_syntax_has_its_line_and_column(tmp_path):
    text = INDENTED.replace('"magic":', '"magic"')
    with pytest.raises(FormatError, match=r"line 3, column 13: This is not valid JSON"):
        load(tmp_path, text)


MISTAKES = {
    "no operands": (lambda op: op.pop("I"), FormatError, "it lacks 'I'"),
    "cycle": (lambda op: op["I"][0].update({"%": op["O"][0]["%"]}), FormatError, "Is there a cycle"),
    "unknown value": (lambda op: op["I"][0].update({"%": 999}), FormatError, "%999, which no op computes"),
    "two makers": (lambda op: op["O"][0].update({"%": op["I"][0]["%"]}), FormatError, "already exists"),
    "too few operands": (lambda op: op["I"].pop(), FormatError, "operand y is missing"),
    "wrong type": (lambda op: op["O"][0]["TT"]["D"][1].append(7), decomp.ShapeError, "the program says"),
    "slip": (lambda op: op.update({"#": "1.matmull"}), decomp.UnsupportedOpError, "that has one is matmul"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_an_op_has_its_line_and_column(name, tmp_path):
    change, kind, complaint = MISTAKES[name]
    text = '/* "ops": [{ */\r\n' + edited(lambda ops: change(named(ops, "1.matmul")))
    lines = text.splitlines()
    line = next(
        at for at, each in enumerate(lines) if re.search(r'"1.matmull?"', each)
    )  # the brace is on the one before
    with pytest.raises(kind, match=f"(?s)line {line}, column {lines[line - 1].index('{') + 1}.*{complaint}"):
        load(tmp_path, text)


def test_every_unsupported_op_is_listed_at_once(tmp_path):
    def change(ops):
        named(ops, "1.matmul")["A"].append({"N": "fused", "AT": {"#": "0.a_bool", "D": True}})
        named(ops, "1.amax")["#"] = "1.decode_jpeg"
        named(ops, "1.matmul_grad")["#"] = "3.mine"

    with pytest.raises(decomp.UnsupportedOpError) as caught:
        load(tmp_path, edited(change))
    assert [re.sub(r" \(at .*\)", "", line) for line in str(caught.value).splitlines()[1:]] == [
        "  pd_op.matmul: Its attribute fused=True is not supported.",
        "  pd_op.decode_jpeg: It has no translation.",
        "  custom_op.mine: It has no translation.",
    ]
