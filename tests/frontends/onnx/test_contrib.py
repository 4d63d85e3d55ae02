"""ONNX Runtime's own ops, one node at a time, against ONNX Runtime or else the standard ops that they fuse."""

import functools

import numpy as np
import onnx
import pytest

import decomp
from decomp import DecompError, UnsupportedOpError, ops
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run

SIZES = [dict(B=2, T=5, S=3, P=4), dict(B=3, T=1, S=2, P=2), dict(B=1, T=2, S=1, P=0)]
X, HEADS, CACHE = "float[B, T, 8]", "float[B, 2, S, 4]", "float[B, 2, P, 4]"
ANGLES = dict(cos="float[16, 2]", sin="float[16, 2]")


def drawn(function, type):
    """An input whose elements `function` gives, from a generator, the sizes and the shape."""
    return type, function


def integers(type, low, high):
    return drawn(type=type, function=lambda rng, sizes, shape: rng.integers(low, eval(str(high), {}, sizes), shape))


class Case:
    """One node. Its results are the names on the left, and its inputs' types have sizes such as `P + T`.

    `like` is the same in other ops, and `ms.` stands for ONNX Runtime's domain.
    """

    def __init__(self, node, like=None, opset=16, tolerance=1e-5, sizes=SIZES, **inputs):
        self.node, self.like, self.opset, self.tolerance, self.sizes = node, like, opset, tolerance, sizes
        self.inputs = {name: each if isinstance(each, tuple) else (each, None) for name, each in inputs.items()}

    def __str__(self):
        return self.node.partition("= ")[2].replace("ms.", "")

    def saved(self, folder, body=None, element="float"):
        def declared(name, type):
            kind, dims = type.removesuffix("]").split("[")
            dims = ",".join(dim if dim.isalnum() else f'"{dim}"' for dim in dims.replace(" ", "").split(",") if dim)
            return f"{kind.replace('float', element)}{f'[{dims}]' if dims else ''} {name}"

        inputs = ", ".join(declared(name, type) for name, (type, _) in self.inputs.items())
        header = f'<ir_version: 10, opset_import: ["": {self.opset}, "com.microsoft": 1]>'
        text = f"{header} main ({inputs}) => () {{ {body or self.node} }}".replace("ms.", "com.microsoft.")
        model = onnx.parser.parse_model(text)
        names = self.node.partition(" =")[0].replace('""', "").replace(",", " ").split()
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        onnx.save(model, path := folder / f"{'plain' if body else element}.onnx")
        return path

    def feed(self, sizes, element="float"):
        rng, feed = np.random.default_rng(0), {}
        for name, (type, draw) in self.inputs.items():
            kind, dims = type.removesuffix("]").split("[")
            shape = eval(f"[{dims}]", {}, sizes)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(
                getattr(onnx.TensorProto, kind.replace("float", element).upper())
            )
            feed[name] = np.asarray(draw(rng, sizes, shape) if draw else rng.standard_normal(shape)).astype(dtype)
        return feed


def attention(attributes="", operands="", results="y", **inputs):
    inputs = dict(x=X, w="float[8, 24]", b="float[24]") | inputs
    return Case(f"{results} = ms.Attention<num_heads = 2{attributes}>(x, w, b{operands})", tolerance=1e-4, **inputs)


def multi_head(attributes="", operands="", results="y", **inputs):
    inputs = dict(q=X, k=X, v=X) | inputs
    return Case(f"{results} = ms.MultiHeadAttention<num_heads = 2{attributes}>(q, k, v{operands})", **inputs)


def grouped(attributes="", operands="", first="q, k, v, pk, pv", last=None, **inputs):
    """After a cache, ONNX Runtime takes several tokens of one sequence, or one token of several."""
    every = dict(q="float[B, T, 64]", k="float[B, T, 32]", v="float[B, T, 32]") | dict.fromkeys(("pk", "pv"), KEYS)
    earlier = "P" if "pk" in first else "0"

    def last_positions(rng, sizes, shape):
        longest, shortest = eval(f"{earlier} + T, T", {}, sizes)
        return np.maximum(longest - np.arange(shape[0]), shortest) - 1

    return Case(
        "y, key, value = ms.GroupQueryAttention"
        f"<num_heads = 4, kv_num_heads = 2{attributes}>({first}, last, longest{operands})",
        **{name: type for name, type in every.items() if name in first.split(", ")} | inputs,
        last=drawn(last or last_positions, "int32[B]"),
        longest=drawn(lambda rng, sizes, shape: eval(f"{earlier} + T", {}, sizes), "int32[]"),
        sizes=[dict(B=1, T=3, P=4), dict(B=3, T=1, P=3), dict(B=2, T=5, P=0)],
    )


def fused_conv(activation):
    return Case(f"y = ms.FusedConv<activation = {activation}>(x, w)", x="float[B, 2, T, 3]", w="float[3, 2, 1, 2]")


def fused_gemm(activation):
    node = f"y = ms.FusedGemm<transB = 1, alpha = 0.5, beta = 2.0, activation = {activation}>(a, b, c)"
    return Case(node, a="float[T, 3]", b="float[4, 3]", c="float[4]")


def mask(dims, seen=0):
    """Each query sees one key at least."""

    def draw(rng, sizes, shape):
        return np.maximum(rng.integers(0, 2, shape), np.arange(shape[-1]) == seen)

    return drawn(draw, f"int32[{dims}]")


KEYS = "float[B, 2, P, 16]"
TURNS = dict(cos="float[16, 8]", sin="float[16, 8]")
ROW = "float[8]"
NORM = dict(x=X, skip=X, g=ROW, beta=ROW, bias=ROW)
TABLES = dict(ids=integers("int32[B, T]", 0, 9), words="float[9, 8]", places="float[6, 8]", g=ROW, beta=ROW)
BYTES = functools.partial(integers, low=0, high=256)
IMAGE = "float[B, 2, T + 3, 5]"

CASES = [
    Case("y = ms.Gelu(x)", x=X),
    Case("y = ms.BiasGelu(x, b)", x=X, b=ROW),
    Case("y = ms.FastGelu(x)", x=X),
    Case("y = ms.FastGelu(x, b)", x=X, b=ROW),
    Case("y = ms.QuickGelu(x)", x=X),
    Case("y = ms.QuickGelu<alpha = 1.0>(x)", x=X),
    *map(fused_conv, ['"Relu"', '"Tanh"', '"Sigmoid"', '"LeakyRelu", activation_params = [0.3]']),
    *map(fused_conv, ['"Clip", activation_params = [-0.5, 1.0]', '"HardSigmoid", activation_params = [0.3, 0.4]']),
    Case(
        'y = ms.FusedConv<activation = "Relu", group = 2, pads = [1, 0, 1, 2], dilations = [1, 2]>(x, w, b, z)',
        x=IMAGE,
        w="float[2, 1, 3, 2]",
        b="float[2]",
        z=IMAGE,
    ),
    Case('y = ms.FusedConv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)', x=IMAGE, w="float[3, 2, 2, 2]"),
    *map(fused_gemm, ['"Relu"', '"Softplus"', '"Softsign"', '"Elu", activation_alpha = 0.7']),
    *map(
        fused_gemm,
        ['"Selu", activation_alpha = 0.7, activation_gamma = 1.5', '"ThresholdedRelu", activation_alpha = 0.2'],
    ),
    *(
        fused_gemm(f'"{name}", activation_alpha = 0.3, activation_beta = 0.6')
        for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
    ),
    Case("y = ms.FusedMatMul<alpha = 0.5, transA = 1>(a, b)", a="float[B, 3, T]", b="float[3, S]"),
    Case("y = ms.FusedMatMul<transA = 1, transB = 1>(a, b)", a="float[3]", b="float[B, T, 3]"),
    Case(
        "y = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(a, b)",
        a="float[T, B, 2, 3]",
        b="float[S, B, 2, 3]",
    ),
    Case(
        "y, mean, rstd = LayerNormalization<axis = 1, epsilon = 0.1>(x, g, b)",
        x="float[B, 3, 2]",
        g="float[3, 2]",
        b="float[3, 2]",
    ),
    Case("y, rstd = SimplifiedLayerNormalization(x, g)", opset=21, x=X, g=ROW),
    Case("y, mean, rstd, total = ms.SkipLayerNormalization<epsilon = 0.1>(x, skip, g, beta, bias)", **NORM),
    Case("y = ms.SkipLayerNormalization(x, skip, g)", x=X, skip="float[T, 8]", g=ROW),
    Case(
        "y, mean, rstd, total = ms.SkipSimplifiedLayerNormalization(x, skip, g, bias)",
        x=X,
        skip="float[1, T, 8]",
        g=ROW,
        bias=ROW,
    ),
    Case('y, lengths = ms.EmbedLayerNormalization(ids, "", words, places, "", g, beta)', **TABLES),
    Case(
        "y, lengths, total = ms.EmbedLayerNormalization(ids, kind, words, places, kinds, g, beta, mask, at)",
        **TABLES,
        kind=integers("int32[B, T]", 0, 2),
        kinds="float[2, 8]",
        mask=mask("B, T"),
        at=integers("int32[1, T]", 0, 6),
    ),
    attention(),
    attention(", unidirectional = 1, scale = 0.2"),
    attention(", qkv_hidden_sizes = [6, 6, 12]", ", mask", mask=mask("B, T, T")),
    attention("", ", mask", mask=integers("int32[B]", 1, "T + 1")),
    attention(
        "",
        ", mask",
        mask=drawn(lambda rng, sizes, shape: np.repeat([sizes["T"], sizes["T"] // 2], sizes["B"]), "int32[2*B]"),
    ),
    attention(", unidirectional = 1, mask_filter_value = -2.0", ", mask", mask=mask("B, T", seen=-1)),
    attention(", unidirectional = 1", ", mask, past", "y, present", mask=mask("B, P + T"), past="float[2, B, 2, P, 4]"),
    attention("", ', mask, "", offsets', mask=mask("B, T"), offsets="float[1, 2, T, T]"),
    multi_head(", unidirectional = 1"),
    multi_head(", scale = 0.3", ", b, mask", k="float[B, S, 8]", v="float[B, S, 6]", b="float[22]", mask=mask("B, S")),
    multi_head("", ", b", k=HEADS, v=HEADS, b="float[24]"),
    multi_head(", unidirectional = 1", k="float[B, S, 8]", v="float[B, S, 8]"),
    multi_head(
        ", unidirectional = 1",
        ", b, mask, offsets, pk, pv",
        "y, key, value",
        b="float[24]",
        mask=mask("B, P + T"),
        offsets="float[B, 1, T, P + T]",
        pk=CACHE,
        pv=CACHE,
    ),
    Case("y = ms.RotaryEmbedding(x, at, cos, sin)", x=X, at=integers("int64[B, T]", 0, 16), **ANGLES),
    Case("y = ms.RotaryEmbedding<interleaved = 1>(x, at, cos, sin)", x=HEADS, at=integers("int64[1]", 1, 9), **ANGLES),
    Case(
        "y = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, at, cos, sin)",
        x="float[B, T, 12]",
        at=integers("int64[B, T]", 0, 16),
        **ANGLES,
    ),
    grouped(),
    grouped(first='q, k, v, "", ""'),
    grouped(first='q, k, v, "", ""', last=lambda rng, sizes, shape: np.full(shape, sizes["T"] // 2)),
    grouped(", scale = 0.1", first='q, "", "", pk, pv', q="float[B, T, 128]"),
    grouped(", local_window_size = 2"),
    grouped(", do_rotary = 1", ", cos, sin", **TURNS),
    grouped(", do_rotary = 1, rotary_interleaved = 1", ", cos, sin, at", **TURNS, at=integers("int64[B, T]", 0, 11)),
    grouped(", softcap = 1.5", ', "", "", "", offsets', offsets="float[B, 1, T, P + T]"),
    grouped(", smooth_softmax = 1"),
    grouped("", ', "", "", "", "", sinks', sinks="float[4]"),
    grouped(pk="float[B, 2, P + 9, 16]", pv="float[B, 2, P + 9, 16]"),
    Case("y = Affine<alpha = 2.0, beta = 0.5>(x)", opset=7, x=X),
    Case("y = Scale<scale = 2.0>(x)", opset=7, x=X),
    Case("y = ThresholdedRelu(x)", opset=7, x=X),
    Case("y = ImageScaler<scale = 2.0, bias = [0.5, 1.5]>(x)", opset=7, x=IMAGE),
    Case("y = Crop<border = [1, 2, 2, 0]>(x)", opset=7, x=IMAGE),
    Case("y = Crop<border = [1, 2, 0, 0], scale = [2, 3]>(x)", opset=7, x=IMAGE),
    Case("y = MeanVarianceNormalization(x)", opset=7, x=IMAGE),
    Case("y = MeanVarianceNormalization<across_channels = 1, normalize_variance = 0>(x)", opset=7, x=IMAGE),
    Case(
        "y = DynamicSlice(x, starts, ends)",
        opset=7,
        x=X,
        starts=integers("int64[2]", 0, 1),
        ends=integers("int64[2]", 1, 3),
    ),
]

QUANTIZED = [
    Case(
        "y = ms.DynamicQuantizeMatMul(a, b, scale, zero, bias)",
        tolerance=1e-4,
        a=X,
        b=BYTES("uint8[8, 8]"),
        scale=ROW,
        zero=BYTES("uint8[8]"),
        bias=ROW,
    ),
    Case(
        "y = ms.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero)",
        a=BYTES("uint8[B, T, 8]"),
        b=integers("int8[8, 8]", -60, 60),
        a_scale="float[]",
        b_scale=ROW,
        a_zero=BYTES("uint8[]"),
    ),
    *(
        Case(
            f"y = ms.MatMulNBits<K = 40, N = 2, block_size = 16, bits = {bits}>(a, b, scales{', zeros' * bool(zeros)})",
            tolerance=1e-4,
            a="float[B, T, 40]",
            b=BYTES(f"uint8[2, 3, {2 * bits}]"),
            scales="float[2, 3]",
            **zeros,
        )
        for bits, zeros in [(4, {}), (8, {}), (4, dict(zeros=BYTES("uint8[2, 2]"))), (4, dict(zeros="float[2, 3]"))]
    ),
]

#: ONNX Runtime has these for GPUs only, so each stands beside the ops that it replaces.
LAST, FIRST = "Transpose<perm = [0, 2, 3, 1]>", "Transpose<perm = [0, 3, 1, 2]>"
GROUP_NORM = f"a = {FIRST}(total) b = GroupNormalization<num_groups = 2>(a, g, beta) c = {LAST}(b)"
PIXELS = "float[B, T, 3, 8]"
FOR_GPUS = [
    Case(
        "y = ms.BiasSoftmax<axis = 3, is_inner_broadcast = 1>(x, b)",
        "a = Add(x, b) y = Softmax(a)",
        x="float[B, 2, T, S]",
        b="float[B, 1, 1, S]",
    ),
    Case(
        "y = ms.BiasSoftmax<axis = 2, is_inner_broadcast = 0>(x, b)",
        "a = Add(x, b) y = Softmax<axis = 2>(a)",
        opset=12,
        x="float[B, 2, T, S]",
        b="float[2, T, S]",
    ),
    Case("y = ms.BiasDropout(x, b, skip)", "y = Sum(x, b, skip)", x=X, b=ROW, skip=X),
    Case("y = ms.BiasAdd(x, b, skip)", "y = Sum(x, b, skip)", x=X, b=ROW, skip=X),
    Case(
        "y = ms.BiasSplitGelu(x, b)", "a = Add(x, b) l, r = Split<axis = 2>(a) g = ms.Gelu(r) y = Mul(l, g)", x=X, b=ROW
    ),
    Case("y = ms.GemmFastGelu(x, w, b)", "a = MatMul(x, w) y = ms.FastGelu(a, b)", x=X, w="float[8, 8]", b=ROW),
    Case(
        "y = ms.NhwcConv<pads = [1, 0, 0, 1]>(x, w)",
        f"a = {FIRST}(x) b = {FIRST}(w) c = Conv<pads = [1, 0, 0, 1]>(a, b) y = {LAST}(c)",
        x=PIXELS,
        w="float[4, 2, 3, 8]",
    ),
    Case(
        "y = ms.GroupNorm<groups = 2, activation = 1>(total, g, beta)",
        f"{GROUP_NORM} d = Sigmoid(c) y = Mul(c, d)",
        opset=21,
        total=PIXELS,
        g=ROW,
        beta=ROW,
    ),
    Case(
        "c, total = ms.SkipGroupNorm<groups = 2, activation = 0>(x, g, beta, skip, bias)",
        f"total = Sum(x, skip, bias) {GROUP_NORM}",
        opset=21,
        **NORM | dict(x=PIXELS, skip="float[B, 1, 1, 8]"),
    ),
]


@pytest.mark.parametrize("case", CASES + QUANTIZED, ids=str)
def test_a_node_gives_what_onnx_runtime_does(tmp_path, case):
    assert_matches_onnx_runtime(case.saved(tmp_path), map(case.feed, case.sizes), case.tolerance)


@pytest.mark.parametrize("case", FOR_GPUS, ids=str)
def test_a_node_for_gpus_gives_what_the_ops_that_it_fuses_do(tmp_path, case):
    fused, plain = case.saved(tmp_path), case.saved(tmp_path, case.like)
    assert_matches_onnx_runtime(fused, map(case.feed, SIZES), reference=plain)


@pytest.mark.sweep
@pytest.mark.parametrize("case", CASES + FOR_GPUS, ids=str)
def test_gradients_match_finite_differences(tmp_path, case):
    model, feed = (
        decomp.load(case.saved(tmp_path, element="double")),
        case.feed(case.sizes[0], "double"),
    )
    types = {name: value.type for name, value in model.inputs.items()}
    loss = decomp.trace(lambda **inputs: ops.sum(ops.sigmoid(model(**inputs)[0])), **types)
    gradients, rng = run(decomp.grad(loss), **feed), np.random.default_rng(1)
    for name in (name for name, array in feed.items() if array.dtype.kind == "f"):
        step = 1e-6 * rng.standard_normal(feed[name].shape)
        above, below = (run(loss, **feed | {name: feed[name] + each})[0] for each in (step, -step))
        np.testing.assert_allclose((gradients[f"{name}.grad"] * step).sum(), (above - below) / 2, 1e-5, 1e-12)


@pytest.mark.sweep
@pytest.mark.parametrize("case", CASES + FOR_GPUS, ids=str)
def test_halves_give_halves(tmp_path, case):
    feed = case.feed(case.sizes[0], "float16")
    result = run(decomp.load(case.saved(tmp_path, element="float16")), **feed)[0]
    wide = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in feed.items()}
    expected = run(decomp.load(case.saved(tmp_path)), **wide)[0]
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, expected, 0, 0.01 * np.abs(expected).max())


def test_bias_dropout_drops_before_the_residual(tmp_path):
    on = "on = Constant<value = bool {1}>() ratio = Constant<value = float {0.75}>()"
    case = Case("y, kept = ms.BiasDropout(x, b, skip, ratio, on)", x=X, b=ROW, skip=X)
    feed = case.feed(dict(B=4, T=50))
    y, kept = run(decomp.load(case.saved(tmp_path, f"{on} {case.node}")), **feed)
    assert 0.2 < kept.mean() < 0.3
    np.testing.assert_allclose(y, 4 * kept * (feed["x"] + feed["b"]) + feed["skip"], 1e-5, 1e-5)


def test_a_length_that_the_cache_cannot_have_raises(tmp_path):
    case = grouped(last=lambda rng, sizes, shape: np.full(shape, 20))
    with pytest.raises(DecompError, match="seqlens_k should give"):
        run(decomp.load(case.saved(tmp_path)), **case.feed(case.sizes[0]))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("y = ms.Gelu<fast = 1>(x)", x=X), "Its attribute fast=1"),
        (fused_conv('"Relu", layout = 1'), "Its attribute layout=1"),
        (fused_conv('"Mish"'), "activation='Mish'"),
        (fused_gemm('"Relu", activation_alpha = 0.5'), "with the settings"),
        (attention(", do_rotary = 1"), "do_rotary=1"),
        (attention(", past_present_share_buffer = 1"), "past_present_share_buffer=1"),
        (multi_head(results="y, key, value, scores"), "A form with 4 outputs"),
        (grouped(", qk_output = 1"), "qk_output=1"),
        (Case("y = ms.nchwc.ReorderInput(x)", x=IMAGE), "ORT_ENABLE_EXTENDED"),
        (Case("y = ms.BeamSearch(x)", x=X), "no translation"),
    ],
    ids=str,
)
def test_what_is_not_translated_is_refused(tmp_path, case, message):
    with pytest.raises(UnsupportedOpError, match=message):
        decomp.load(case.saved(tmp_path))
