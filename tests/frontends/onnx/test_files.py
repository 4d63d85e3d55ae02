"""ONNX files as they are found, and files that are damaged or cannot be translated."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest

import decomp
from decomp import FormatError, UnsupportedOpError
from tests.frontends.onnx.models import parsed, run, saved

SCALED = "(float[N] x) => (float[N] y) <float[1] w = {3}> { y = Mul(x, w) }"


def with_external_weights(folder, location="weights.bin", **fields):
    model = parsed(SCALED)
    (tensor,) = model.graph.initializer
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in dict(location=location, **fields).items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(folder, model)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_is_read_from_beside_the_model(one_file, tmp_path):
    text = "(float[2] x) => (float[2] y) { k = Constant<value = float[1] {0}>() p = Mul(x, w) y = Add(p, k) }"
    model, path = parsed(text), tmp_path / "my models" / "модель 1.ONNX"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([10, 20]), "k"))
    path.parent.mkdir()
    settings = dict(all_tensors_to_one_file=one_file, size_threshold=0, convert_attribute=True)
    onnx.save(model, path, "protobuf", save_as_external_data=True, **settings)
    assert len(list(path.parent.iterdir())) == (2 if one_file else 3)
    graph = decomp.load(path)
    assert run(graph, [1, 1])[0].tolist() == [12, 23]
    assert graph.provenance.framework({"x": np.float32([1, 1]), **graph.stored})[0].tolist() == [12, 23]


def test_a_download_caches_links_are_followed(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_weights(blobs).rename(blobs / "a1"))
    (blobs / "b2").write_bytes(np.float32(5).tobytes())
    (snapshot / "weights.bin").symlink_to(blobs / "b2")
    assert run(decomp.load(snapshot / "model.onnx"), [2])[0].tolist() == [10]


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    outside, folder = tmp_path / "outside.bin", tmp_path / "model"
    outside.write_bytes(bytes(4))
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    location = {"parent": "../outside.bin", "absolute": outside, "link": "link.bin"}[way]
    with pytest.raises(FormatError, match="not a file inside its own folder"):
        decomp.load(with_external_weights(folder, location))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        (dict(location="other.bin"), "other.bin, which is missing"),
        (dict(offset=2), "cut short"),
        (dict(offset=-4), "does not fit"),
        (dict(length=8), "does not fit"),
        (dict(offset="two"), "malformed"),
    ],
)
def test_missing_or_misplaced_external_data_is_named(fields, complaint, tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(4))
    with pytest.raises(FormatError, match=complaint):
        decomp.load(with_external_weights(tmp_path, **fields))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    model = parsed(SCALED)
    del model.opset_import[1:]
    whole, path = model.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="cut short" if length else "empty"):
            decomp.load(path)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'{"graph": []}', "not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
)
def test_a_foreign_file_is_refused(data, complaint, tmp_path):
    (tmp_path / "foreign.onnx").write_bytes(data)
    with pytest.raises(FormatError, match=complaint):
        decomp.load(tmp_path / "foreign.onnx")


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(FormatError, match="opset version 999, newer"):
        decomp.load(saved(tmp_path, SCALED, opset=999))


def of_x(body, functions=""):
    return f"(float[N] x) => (float[] y) {{ {body} }} {functions}"


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}'


def doubling_functions(depth):
    calls = (function(f"f{at + 1}", f"c = local.f{at}(a) b = local.f{at}(c)") for at in range(depth))
    return of_x(f"y = local.f{depth}(x)", " ".join([function("f0", "b = Neg(a)"), *calls]))


def loop(steps, inner="u = Neg(v)", carried="x", result="y"):
    body = f"b (int64 i, bool go, float[N] v) => (bool on, float[N] u) {{ on = Identity(go) {inner} }}"
    return f'n{steps} = Constant<value_int={steps}>() {result} = Loop<body = {body}>(n{steps}, "", {carried})'


MISTAKES = {
    "cycle": (of_x("a = Add(x, y) y = Relu(a)"), "cycle: (a -> y -> a|y -> a -> y)"),
    "recursion": (of_x("y = local.f(x)", function("f", "b = local.f(a)")), "f calls itself"),
    "unknown value": (of_x("hidden = Relu(x) y = Relu(hiden)"), "value hiden. Did you mean hidden?"),
    "two makers": (of_x("y = Relu(x) y = Neg(x)"), "Two nodes compute the value y"),
    "input made again": (of_x("x = Constant<value_float=1.0>() y = Neg(x)"), "x already exists"),
    "too many inputs": (of_x("y = Relu(x, x)"), "cannot have 2 inputs"),
    "missing attribute": (of_x("y = Concat(x, x)"), "axis is missing"),
    "short weights": (SCALED.replace("float[1]", "float[5]"), "tensor w .* is malformed"),
    "vast weights": (SCALED.replace("float[1]", "float[1000000, 1000000]"), "tensor w .* is malformed"),
    "rank": (SCALED.replace("float[1]", f"float{[1] * 40}"), "above the limit of 32"),
    "inlined ops": (doubling_functions(30), "ops, .* above the limit of 1,000,000"),
    "nesting": (doubling_functions(70), "nested functions, 65, is above the limit of 64"),
    "steps": (of_x(loop(10**12)), "steps, .* above the limit of 10,000"),
    "nested steps": (of_x(loop(9000, loop(200, carried="v", result="u"))), "ops, .* above the limit"),
}  # fmt: skip


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_or_an_excess_is_refused_at_once(name, tmp_path):
    text, complaint = MISTAKES[name]
    path = saved(tmp_path, text)
    with cProfile.Profile() as work, pytest.raises(FormatError, match=complaint):
        decomp.load(path)
    assert pstats.Stats(work).total_calls < 10**6


@pytest.mark.parametrize("start", ["Identity(n)", "Add(n, one)"])
def test_a_size_that_is_squared_again_and_again_is_refused(start, tmp_path):
    squares = " ".join(f"s{at + 1} = Mul(s{at}, s{at})" for at in range(40))
    text = of_x(f"n = Shape(x) one = Constant<value_int=1>() s0 = {start} {squares} y = ConstantOfShape(s40)")
    with pytest.raises(decomp.DecompError, match="the limit of"):
        decomp.load(saved(tmp_path, text))


def test_nodes_in_any_order_and_functions_with_attributes_load(tmp_path):
    leaky = '<domain: "local", opset_import: ["": 18]> f <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }'
    graph = decomp.load(saved(tmp_path, of_x("y = local.f<slope=0.5>(t) t = local.f<slope=0.25>(x)", leaky)))
    assert run(graph, [-8, 8])[0].tolist() == [-1, 8]


def test_every_unsupported_op_is_listed_at_once(tmp_path):
    branches = "then_branch = a () => (p) { p = ImageDecoder(d) }, else_branch = b () => (q) { q = local.Mine(d) }"
    body = f"a = local.Far(x) b = Cast<to=8>(x) c = local.Far(a) d = Relu(c) e = Relu<tilt=2>(x) y = If<{branches}>(d)"
    with pytest.raises(UnsupportedOpError) as caught:
        decomp.load(saved(tmp_path, of_x(body)))
    assert str(caught.value).splitlines()[1:] == [
        "  local.Far (at a; c): It has no translation.",
        "  onnx.Cast (at b): The element type string is not supported.",
        "  onnx.Relu (at e): Its attribute tilt, which the standard does not have, is not supported.",
        "  onnx.ImageDecoder (at y > p): It has no translation.",
        "  local.Mine (at y > q): It has no translation.",
    ]


def test_sizes_that_disagree_name_the_node(tmp_path):
    with pytest.raises(decomp.ShapeError, match=r"onnx.MatMul, product"):
        decomp.load(saved(tmp_path, "(float[2, 3] x) => (float[] product) { product = MatMul(x, x) }"))
