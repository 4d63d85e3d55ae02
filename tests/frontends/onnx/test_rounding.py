"""Where rounding decides: sizes that a model computes in floats, and the nearest element at a tie."""

import math
from fractions import Fraction

import numpy as np
import pytest

import decomp
from shape_infer import evaluate
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

FLOATS = {np.float32: 1, np.float16: 10, np.float64: 11}
STEPS = {"Mul": np.multiply, "Div": np.divide, "Add": np.add, "Sub": np.subtract}
WHOLE = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Identity": np.trunc}


def computed_size(folder, dtype, steps, whole):
    """A graph whose result has the size that these steps, each an op and a constant, make of N."""
    to, body = FLOATS[dtype], ""
    for at, (step, constant) in enumerate(steps):
        body += f"""d{at} = Constant<value = double[1] {{{float(dtype(constant))!r}}}>() c{at} = Cast<to={to}>(d{at})
            v{at + 1} = {step}(v{at}, c{at}) """
    text = f"""(float[N] x) => (float[] y) {{ n = Shape(x) v0 = Cast<to={to}>(n) {body}
        whole = {whole}(v{len(steps)}) signed = Cast<to=7>(whole) size = Abs(signed) y = ConstantOfShape(size) }}"""
    return decomp.load(saved(folder, text))


def assert_is_float_arithmetic(graph, dtype, steps, whole):
    """At every size that the graph accepts, which the first 200 have to be."""
    sizes = np.array([*range(200), *(int(1.37**power) // 10 * 10 + odd for power in range(17, 58) for odd in (0, 3))])
    with np.errstate(over="ignore"):
        values = sizes.astype(dtype)
        for step, constant in steps:
            values = STEPS[step](values, dtype(constant))
    for size, expected in zip(sizes.tolist(), abs(WHOLE[whole](values)).tolist()):
        if size < 200 or all(each.condition.holds({"N": size}) for each in graph.requirements):
            assert all(each.condition.holds({"N": size}) for each in graph.requirements), size
            assert evaluate(graph.outputs["y"].shape[0], {"N": size}) == expected, size


PRODUCTS = [("Mul", 0.7), ("Mul", 1.1), ("Mul", 1.3), ("Mul", -0.29), ("Mul", 4095 / 4096), ("Div", 3)]
QUICK = {(np.float32, "Floor"), (np.float16, "Ceil"), *((np.float64, whole) for whole in WHOLE)}
ROUNDINGS = [
    pytest.param(dtype, whole, marks=() if (dtype, whole) in QUICK else pytest.mark.sweep)
    for dtype in FLOATS
    for whole in WHOLE
]


@pytest.mark.parametrize(("dtype", "whole"), ROUNDINGS)
def test_a_scaled_size_is_what_floats_give(dtype, whole, tmp_path):
    for step in PRODUCTS if dtype is np.float64 else [*PRODUCTS, ("Div", 0.6), ("Div", 1.1)]:
        assert_is_float_arithmetic(computed_size(tmp_path, dtype, [step], whole), dtype, [step], whole)


@pytest.mark.parametrize("whole", WHOLE)
@pytest.mark.parametrize("steps", [[("Sub", 7), ("Div", 2), ("Add", 1)], [("Mul", 3), ("Sub", 9.5), ("Div", 7)]])
def test_exact_steps_may_come_before_a_rounded_one(steps, whole, tmp_path):
    assert_is_float_arithmetic(computed_size(tmp_path, np.float32, steps, whole), np.float32, steps, whole)


@pytest.mark.parametrize(("dtype", "steps"), [(np.float32, [("Div", 49), ("Mul", 49)]), (np.float64, [("Div", 1.1)])])
def test_rounding_that_a_size_cannot_follow_is_left_to_the_run(dtype, steps, tmp_path):
    graph = computed_size(tmp_path, dtype, steps, "Floor")
    assert "read_size" in graph.op_counts()
    for size in (1, 2, 11, 33, 49):
        expected = dtype(size)
        for name, operand in steps:
            expected = expected / dtype(operand) if name == "Div" else expected * dtype(operand)
        assert len(run(graph, np.zeros(size, np.float32))[0]) == int(expected)


def test_a_branch_on_a_quotient_of_sizes_goes_as_in_floats(tmp_path):
    text = """(float[N] x, float[M] like) => (float[] y)
        <float[1] one = {1}, float[1] three = {3}, float[1] limit = {1.5}> {
        n = Shape(x) m = Shape(like) a = Cast<to=1>(n) some = Cast<to=1>(m) b = Add(some, one) ratio = Div(a, b)
        third = Div(a, three) above = Greater(ratio, limit) same = Equal(ratio, third) below = Less(ratio, limit)
        flags = Concat<axis=0>(above, same, below) to = Cast<to=7>(flags) y = ConstantOfShape(to) }"""
    feeds = [{"x": np.ones(n, np.float32), "like": np.ones(m, np.float32)} for n in range(8) for m in range(5)]
    assert_matches_onnx_runtime(saved(tmp_path, text), feeds)


def test_native_code_cuts_where_floats_do(tmp_path):
    text = """(float[N] x) => (float[] y) <float[1] share = {0.53}, int64[1] first = {0}>
        { n = Shape(x) real = Cast<to=1>(n) part = Mul(real, share) end = Cast<to=7>(part) y = Slice(x, first, end) }"""
    cut = decomp.compile(decomp.load(saved(tmp_path, text)), backend="native")
    for size in (0, 1, 100, 200, 300, 1900):
        assert len(cut(np.zeros(size, np.float32))[0]) == int(np.float32(size) * np.float32(0.53))


@pytest.mark.parametrize("scale", [0.7, 1.3, 2.1])
def test_resize_scales_its_size_in_f32(scale, tmp_path):
    text = f'(float[N] x) => (float[] y) <float[1] scales = {{{scale}}}> {{ y = Resize(x, "", scales) }}'
    feeds = [{"x": np.ones(size, np.float32)} for size in range(10, 200, 10)]
    assert_matches_onnx_runtime(saved(tmp_path, text), feeds)


HALF = Fraction(1, 2)
#: From the standard: where output `at` lies, for a scale, an input length and an output length.
POSITIONS = {
    "half_pixel": lambda at, scale, n, m: (at + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda at, scale, n, m: n * HALF * (1 - m / (scale * n)) + (at + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda at, scale, n, m: (at + HALF) / scale - HALF if m > 1 else 0,
    "asymmetric": lambda at, scale, n, m: at / scale,
    "align_corners": lambda at, scale, n, m: Fraction(at * (n - 1), max(m - 1, 1)),
}
NEAREST = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
}


@pytest.mark.parametrize("rounding", NEAREST)
@pytest.mark.parametrize("coordinates", POSITIONS)
def test_the_nearest_element_is_that_of_exact_arithmetic(coordinates, rounding, tmp_path):
    resize = f'Resize<mode="nearest", nearest_mode="{rounding}", coordinate_transformation_mode="{coordinates}">'
    text = f"""(float[N] x, float[M] like) => (float[] sized, float[] shrunk, float[] grown)
        <float[1] less = {{0.75}}, float[1] more = {{2.5}}>
        {{ to = Shape(like) sized = {resize}(x, "", "", to)
        shrunk = {resize}(x, "", less) grown = {resize}(x, "", more) }}"""
    resized = decomp.compile(decomp.load(saved(tmp_path, text, opset=19)), backend="numpy")
    for n, m in [(n, m) for n in (1, 7, 14, 20, 26, 40) for m in (1, 6, 9, 22, 41)]:
        results = resized(np.arange(n, dtype=np.float32), np.zeros(m, np.float32))
        for result, scale in zip(results, (Fraction(m, n), Fraction(3, 4), Fraction(5, 2)), strict=True):
            count = math.floor(n * scale)
            nearest = (NEAREST[rounding](POSITIONS[coordinates](at, scale, n, count)) for at in range(count))
            assert result.tolist() == [min(max(each, 0), n - 1) for each in nearest]
