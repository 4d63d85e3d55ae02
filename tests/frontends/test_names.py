"""The op that a foreign name is said to mean is one that its translation records."""

import collections
import contextlib
import random
import warnings

import pytest
import torch

import decomp
import primitives
from decomp.frontends.common.importer import Importer
from decomp.frontends.onnx.table import onnx_op
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.torch import table as aten_table
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from tests.frontends.onnx.models import saved
from tests.frontends.onnx.node_cases import in_form, node_cases
from tests.frontends.paddle.cases import F, all_cases, case, classes, single
from tests.frontends.paddle.comparison import saved_case
from tests.frontends.paddle.programs import paddle
from tests.frontends.torch.opinfo import BEYOND_US, ENTRIES, Program, samples_of


@pytest.fixture
def recorded(monkeypatch):
    """For each foreign op, the ops that are recorded while it is translated, even if no output needs them."""
    found, emit = collections.defaultdict(set), Builder.emit

    def emit_and_note(builder, op, *rest):
        name = builder.origin.op.partition(".")[2]
        for spelling in (name, name.removesuffix("_")):  # an in-place op has the entry of the plain one
            found[spelling].add(op.name)
        return emit(builder, op, *rest)

    monkeypatch.setattr(Builder, "emit", emit_and_note)
    return found


def unfounded(foreign_names, recorded):
    claims = [(theirs.removeprefix("aten."), ours) for ours, names in foreign_names.items() for theirs in names]
    return [(theirs, ours) for theirs, ours in claims if ours not in recorded[theirs]]


def call_what_opinfo_does_not(x, image, volume, channels, counts):
    """Ops that have no gradient, and those that only PyTorch's compilers and kernels call."""
    aten, row = torch.ops.aten, x[0]
    for name in ("all", "argmax", "argmin", "uniform", "special_modified_bessel_i0", "special_modified_bessel_i1"):
        getattr(aten, name)(x)
    for name in ("bucketize", "searchsorted", "bitwise_or", "bitwise_xor", "__lshift__", "__rshift__"):
        getattr(aten, name)(counts, counts)
    for name in ("_unique", "_unique2", "unique_consecutive", "bincount"):
        getattr(aten, name)(counts)
    aten.unique_dim(x, 0)
    aten.unique_dim_consecutive(x, 0)
    aten.nonzero_static(x, size=2)
    aten.floor_divide(x, x)
    aten._grouped_mm(volume.reshape(2, 4), volume.expand(4, 1, 2, 2, 2).reshape(2, 4, 4), counts.int())
    aten.sgn_(x.clone())
    with torch.inference_mode():
        aten._fused_rms_norm(x, [3], None, None)
    aten.bitwise_not(counts)
    aten.bitwise_left_shift(counts, counts)
    aten.bitwise_right_shift(counts, counts)
    aten._logcumsumexp(x, 0)
    aten._reshape_alias(x, [6], [1])
    aten._reshape_copy(x, [6])
    aten._unsafe_index(x, [counts])
    aten._unsafe_index_put(x, [counts], row)
    aten._index_put_impl(x, [counts], row)
    *_, peaks = aten._embedding_bag_forward_only(x, counts, counts, False, 2)
    aten._embedding_bag_dense_backward(x, counts, counts, counts, peaks, 2, False, 0, None)
    aten.rrelu_with_noise_functional(x, x, 0.1, 0.3, True)
    aten._convolution(image, image, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, False, False)
    aten.affine_grid_generator(x[None], [1, 1, 2, 2], False)

    statistics = [channels] * 4
    aten._batch_norm_no_update(image, *statistics, 0.1, 1e-5)
    aten._native_batch_norm_legit_no_training(image, *statistics, 0.1, 1e-5)
    aten._batch_norm_with_update_functional(image, *statistics, 0.1, 1e-5)
    aten._native_batch_norm_legit_functional(image, *statistics, True, 0.1, 1e-5)

    x, image, volume = (each.detach().requires_grad_() for each in (x, image, volume))
    results = [
        aten._weight_norm_interface(x, x[:, :1].contiguous())[0],
        aten._upsample_bicubic2d_aa(image, [3, 3], False),
        aten._upsample_lanczos2d_aa(image, [3, 3], False),
        aten._grid_sampler_2d_cpu_fallback(image, image, 0, 0, False),
        aten._upsample_nearest_exact3d(volume, [3, 3, 3]),
        aten.reflection_pad3d(volume, [1] * 6),
        aten.replication_pad3d(volume, [1] * 6),
    ]
    return torch.autograd.grad(sum(each.sum() for each in results), [x, image, volume])


def translate_atens_gpu_ops():
    backward = aten_table.entries()[torch.ops.aten._fused_rms_norm_backward.default].function
    with Builder() as builder, builder.at(Origin("aten._fused_rms_norm_backward")):
        x = primitives.constant([[1.0, 2.0]])
        backward(x, x, (2,), x[:, :1], None, (True, False))


RANDOM_ONNX = """(float[2] x) => (float[2] a, float[2] b, float[2] c) <float rate = {0.5}> {
    on = Constant<value = bool {1}>()
    a = RandomUniform<shape = [2]>()
    b = RandomUniformLike(x)
    c = Dropout(x, rate, on)
}"""


def translate_paddles_gpu_ops():
    settings = dict(normalized_shape=[2], epsilon=1e-5)
    with Importer({}, frozenset()) as importer:
        x = importer.data("x", primitives.DType.F32, [2])
        with importer.at(Origin("pd_op.rms_norm")):
            paddle_op.entries["rms_norm"]([x, x], settings)
        with importer.at(Origin("pd_op.rms_norm_grad")):
            paddle_op.gradients["rms_norm_grad"]([x, x, None, x], settings, [True, True])


def adaptive_pool(pool, x, kind, layout):
    rank = x.ndim - 2
    return pool(x, [2] * rank, [1] * rank, [0] * rank, False, True, layout, kind, False, True, "EXPLICIT")


def assigned(x, y):
    return paddle.static.setitem(paddle.static.setitem(x.detach() * 1, 0, 1.0), 1, y)


MORE_PADDLE_CASES = [
    case("elementwise", lambda x: [paddle.acosh(x), F.dropout(x), x * paddle.uniform([3], "float64")], "3"),
    case("bits", lambda x: [x | x, x ^ x], "3", draw=classes),
    case("matrices", lambda x, y: [paddle.mv(x, y), paddle._C_ops.linear_v2(x, x, y, False)], "3 3", "3"),
    case("var", lambda x: paddle._C_ops.var(x, [0], False, True, 1), "2 3"),
    case("batch_norm", lambda x, y: F.batch_norm(x, y.detach(), y.detach(), y, y), "2 3", "3"),
    case("rnn", lambda x: paddle.nn.GRU(2, 2)(x), "2 3 2", draw=single),
    case("ctc", lambda x, n: F.ctc_loss(x, paddle.ones([2, 2], "int32"), n, n), "3 2 3", n=(classes, "2")),
    case("fourier", lambda x: paddle.fft.irfft(paddle.fft.fft(paddle.fft.rfft(x))), "2 4"),
    case("frames", lambda x: paddle.signal.overlap_add(paddle.signal.frame(x, 3, 2), 1), "2 5", draw=single),
    case("stft", lambda x, fixed: paddle._C_ops.stft(x, fixed, 4, 2, False, True).abs(), "2 6", "4", draw=single),
    case("assignment", assigned, "2 3", "3"),
    case("put", lambda x: paddle.put_along_axis(x, paddle.zeros([3], "int64"), x, 0), "3"),
    case("pool2d", lambda x: adaptive_pool(paddle._C_ops.pool2d, x, "max", "NCHW"), "1 1 3 3"),
    case(
        "pool3d",
        lambda x: [adaptive_pool(paddle._C_ops.pool3d, x, kind, "NCDHW") for kind in ("max", "avg")],
        "1 1 3 3 3",
    ),
    case("indices", lambda x: [F.max_pool3d(x, 2, return_mask=True)[0], F.adaptive_max_pool3d(x, 2)], "1 1 3 3 3"),
]


@pytest.mark.sweep
def test_each_aten_op_records_the_ops_that_it_means(recorded):
    with warnings.catch_warnings(action="ignore"):
        for name, entry in ENTRIES.items():
            samples = [] if BEYOND_US.fullmatch(name) else samples_of(entry, 40)
            for sample in random.Random(0).sample(samples, min(4, len(samples))):
                program = Program(entry, sample)
                decomp.from_torch(program, program.with_cotangents(program.tensors))
    examples = [torch.ones(shape) for shape in [(2, 3), (1, 2, 2, 2), (1, 1, 2, 2, 2), (2,)]]
    decomp.from_torch(call_what_opinfo_does_not, [*examples, torch.tensor([0, 1])])
    translate_atens_gpu_ops()
    assert unfounded(aten_table.foreign_names(), recorded) == []


def test_each_onnx_op_records_the_ops_that_it_means(recorded, tmp_path):
    for each in node_cases():
        model, _ = in_form(each, "stored", each.data_sets[0][0])
        with contextlib.suppress(decomp.UnsupportedOpError):
            decomp.load(saved(tmp_path, model))
    decomp.load(saved(tmp_path, RANDOM_ONNX))
    assert unfounded(onnx_op.foreign_names(), recorded) == []


@pytest.mark.sweep
def test_each_paddle_op_records_the_ops_that_it_means(recorded, tmp_path_factory):
    for each in [*all_cases(), *MORE_PADDLE_CASES]:
        program, _ = saved_case(tmp_path_factory.mktemp("program"), each)
        decomp.load(program.path)
    translate_paddles_gpu_ops()
    assert unfounded(paddle_op.foreign_names(), recorded) == []
