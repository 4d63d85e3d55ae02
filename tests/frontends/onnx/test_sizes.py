"""Shape arithmetic becomes symbolic sizes, so that one graph is right at every size."""

import random

import numpy as np
import pytest

import decomp
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved
from tests.sweeps import seeds

SHAPES = [(2, 4, 6, 7), (1, 4, 9, 4), (3, 4, 5, 5), (2, 4, 13, 10)]
HEAD = """(float[N, 4, H, W] x) => (y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64[1] first = {0}, int64[1] third = {2},
     int64[1] rest = {-1}, int64[1] end = {9223372036854775807}, int64[1] start = {-9223372036854775807},
     int64[4] zeros = {0, 0, 0, 0}, float half = {0.5}, float factor = {1.5}>
    { shape = Shape(x) n = Gather(shape, zero) h = Gather(shape, two) w = Gather(shape, three)
      hs = Unsqueeze(h, first) ws = Unsqueeze(w, first) """
ARITHMETIC = {
    "reshape": "area = Mul(hs, ws) to = Concat<axis=0>(first, rest, area) y = Reshape(x, to)",
    "product": "count = ReduceProd(shape) y = Reshape(x, count)",
    "half": "cut = Div(hs, third) y = Slice(x, cut, end, third)",
    "from the end": "part = Div(hs, third) cut = Neg(part) y = Slice(x, cut, end, third)",
    "clamped": "y = Slice(x, first, ws, third)",
    "backward": "y = Slice(x, rest, start, third, rest)",
    "range": "y = Range(one, h, two)",
    "range down": "step = Neg(two) y = Range(h, w, step)",
    "fill": "to = Concat<axis=0>(ws, hs) y = ConstantOfShape<value = int32[1] {7}>(to)",
    "expand": """asked = Concat<axis=0>(ws, rest, rest, hs, ws) kept = Equal(asked, rest) to = Where(kept, one, asked)
        y = Expand(x, to)""",
    "tile": "counts = Div(shape, two) times = Max(counts, one) y = Tile(x, times)",
    "pad to a multiple": """left = Mod(shape, three) more = Sub(three, left) pads = Concat<axis=0>(zeros, more)
        y = Pad(x, pads)""",
    "split": "most = Add(hs, rest) last = Neg(rest) parts = Concat<axis=0>(most, last) y, z = Split<axis=2>(x, parts)",
    "top k": "k = Div(ws, third) y, z = TopK(x, k)",
    "scaled in floats": """real = Cast<to=1>(shape) grown = Mul(real, factor) whole = Floor(grown)
        to = Cast<to=7>(whole) y = ConstantOfShape(to)""",
    "rounded up": """real = Cast<to=1>(hs) part = Mul(real, half) whole = Ceil(part) cut = Cast<to=7>(whole)
        y = Slice(x, first, cut, third)""",
    "size as data": "real = Cast<to=1>(w) root = Sqrt(real) y = Div(x, root)",
    "last row": "at = Sub(h, one) y = Gather<axis=2>(x, at)",
    "branch on sizes": """tall = Greater(h, w)
        y = If<then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => (q) { q = Neg(x) }>(tall)""",
    "loop": """y = Loop<body = b (int64 i, bool go, float[N, 4, H, W] v) => (bool on, float[N, 4, H, W] u) {
        on = Identity(go) u = Mul(v, x) }>(three, "", x)""",
    "causal mask": """to = Concat<axis=0>(hs, ws) ones = ConstantOfShape<value = float[1] {1}>(to)
        mask = Trilu(ones) y = Mul(x, mask)""",
}


def feeds(shapes=SHAPES):
    return [{"x": np.random.default_rng(0).standard_normal(shape, np.float32)} for shape in shapes]


def typed(folder, body, opset=18, element="float", head=HEAD):
    return saved(folder, f"{head.replace('=> (y)', f'=> ({element}[] y)')} {body} }}", opset)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_computed_sizes_are_onnx_runtimes(name, tmp_path):
    element = {"range": "int64", "range down": "int64", "fill": "int32"}.get(name, "float")
    assert_matches_onnx_runtime(typed(tmp_path, ARITHMETIC[name], element=element), feeds())


def window_attributes(chance, taps, auto_pads=("SAME_UPPER", "SAME_LOWER", "VALID")):
    attributes = f"kernel_shape={taps}, strides={[chance.randint(1, each) for each in taps]}"
    if chance.random() < 0.4:
        return f'{attributes}, auto_pad="{chance.choice(auto_pads)}"'
    return f"{attributes}, pads={[chance.randrange(each) for each in taps * 2]}"


def random_image_op(kind, chance):
    taps = [chance.randint(1, 3), chance.randint(1, 3)]
    windows, flag = window_attributes(chance, taps), chance.randrange(2)
    if kind.startswith("Conv"):
        numbers = [chance.randint(-3, 3) for _ in range(8 * taps[0] * taps[1])]
        weight = f"float[4, 2, {taps[0]}, {taps[1]}] {{{str(numbers)[1:-1]}}}"
        dilations = f", dilations={[chance.randint(1, 2), 1]}" if "pads" in windows else ""
        return f"k = Constant<value = {weight}>() y = {kind}<{windows}, group=2{dilations}>(x, k)"
    if kind == "Resize":
        modes = chance.choice(["nearest", "linear", "cubic"]), chance.choice(["floor", "ceil", "round_prefer_floor"])
        coordinates = chance.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
        method = f'mode="{modes[0]}", nearest_mode="{modes[1]}", coordinate_transformation_mode="{coordinates}"'
        if flag:
            return f'to = Concat<axis=0>(ws, hs) y = Resize<{method}, axes=[2, 3]>(x, "", "", to)'
        scales = [1.0, 1.0, *chance.choices([0.5, 0.75, 1.5, 2.0, 3.0], k=2)]
        return f'scales = Constant<value_floats={scales}>() y = Resize<{method}>(x, "", scales)'
    extra = f", count_include_pad={flag}" if kind == "AveragePool" else ""
    return f"y = {kind}<{windows}, ceil_mode={chance.randrange(2) if 'pads' in windows else 0}{extra}>(x)"


@pytest.mark.parametrize("seed", seeds(12, 80))
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"])
def test_image_ops_with_random_attributes_are_onnx_runtimes(kind, seed, tmp_path):
    assert_matches_onnx_runtime(typed(tmp_path, random_image_op(kind, random.Random(seed)), opset=19), feeds(), 1e-4)


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18, 21, 23])
def test_an_op_means_what_it_did_in_the_models_opset(opset, tmp_path):
    mean = "ReduceMean(s, rest)" if opset >= 18 else "ReduceMean<axes=[-1]>(s)"
    head = "(float[N, 4, H, W] x) => (y) <int64[1] rest = {-1}> {"
    assert_matches_onnx_runtime(typed(tmp_path, f"s = Softmax<axis=1>(x) y = {mean}", opset, head=head), feeds())


def test_names_of_sizes_survive_and_anonymous_ones_are_inferred(tmp_path):
    text = (
        "(float[batch, ?] a, float[?, ?] b, float[?, 3] c) => (float[] y) { p = MatMul(a, b) y = Concat<axis=0>(p, c) }"
    )
    graph = decomp.load(saved(tmp_path, text))
    types = [str(value.type) for value in (*graph.inputs.values(), *graph.outputs.values())]
    assert types == ["f32[batch, a_dim1]", "f32[a_dim1, 3]", "f32[c_dim0, 3]", "f32[batch + c_dim0, 3]"]


def test_a_sizes_name_is_not_read_as_arithmetic(tmp_path):
    path = saved(tmp_path, '(float[past] a, float["past + 1"] b) => (float[] y) { y = Concat<axis=0>(a, b) }')
    assert run(decomp.load(path), [1], [2, 3, 4])[0].tolist() == [1, 2, 3, 4]


def test_a_table_of_positions_limits_the_length(tmp_path):
    text = """(float[T] x) => (float[] y) <float[3] table = {1, 2, 3}, int64[1] first = {0}>
        { length = Shape(x) part = Slice(table, first, length) y = Add(x, part) }"""
    graph = decomp.load(saved(tmp_path, text))
    assert str(graph.outputs["y"].type) == "f32[T]"
    assert run(graph, [10, 10])[0].tolist() == [11, 12]
    with pytest.raises(decomp.ShapeError):
        run(graph, [10] * 4)
