"""f16 and bf16 are computed in f32 and rounded once, in every op."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import decomp
from decomp import ops
from primitives import DType, TensorType
from tests.ops.batches import BF16, Call, assert_match_pytorch, noise
from tests.ops.calls import static_calls, trace_call


def takes_floats(call):
    return any(isinstance(type, TensorType) and type.dtype.is_float for type in call.values())


def results_in(dtype, op, call, narrow):
    """The op's results in `dtype`, for floats that `narrow` holds exactly, and 0 for most integers."""
    call = {name: x._replace(dtype=dtype) if getattr(x, "dtype", None) is DType.F32 else x for name, x in call.items()}
    graph, rng = trace_call(op, call), np.random.default_rng(0)
    drawn = {}
    if "target_lengths" in call:  # they have to add up
        lengths = ops.ctc_loss.spec.draw["target_lengths"](rng, call["targets"], call["target_lengths"])
        drawn[f"x{op.input_names.index('target_lengths')}"] = lengths
    arrays = [
        rng.uniform(0.1, 0.9, x.shape).astype(narrow.numpy)
        if x.dtype.is_float
        else drawn.get(name, np.full(x.shape, x.dtype is DType.BOOL))
        for name, x in graph.inputs.items()
    ]
    if op is ops.cholesky:  # it refuses a matrix that is not positive definite
        arrays = [(x + 4 * np.eye(x.shape[-1])).astype(x.dtype) for x in arrays]
    return decomp.compile(graph, "numpy")(
        *(x.astype(type.dtype.numpy) for x, type in zip(arrays, graph.inputs.values()))
    )


@pytest.mark.parametrize("name", [name for name in ops.__all__ if name != "nextafter"])  # its step is the dtype's own
def test_a_narrow_result_is_the_f32_result_rounded(name):
    op = getattr(ops, name)
    for call, narrow in zip(filter(takes_floats, static_calls(name)), [DType.BF16, DType.F16] * 2):
        results = zip(*(results_in(dtype, op, call, narrow)[:-1] for dtype in (narrow, DType.F32)))
        for position, (actual, wide) in enumerate(results):
            is_statistic = op.output_names[position % len(op.output_names)] in ("mean", "rstd")
            expected = wide.astype(narrow.numpy) if wide.dtype == np.float32 and not is_statistic else wide
            assert actual.dtype == expected.dtype
            assert_array_equal(actual.astype(float), expected.astype(float))


def test_thousands_of_terms_that_meet_in_one_element_are_all_counted(backend):
    """A bf16 total stops growing at 256 times its terms."""
    one, many, zeros = np.ones((1, 1, 1), BF16), np.ones((1, 1, 3000), BF16), np.zeros(3000, np.int64)
    calls = [
        *(
            Call(op, x=many, axis=-1)
            for op in (ops.sum, ops.mean, ops.softmax, ops.logsumexp, ops.vector_norm, ops.amax)
        ),
        Call(ops.prelu, x=-many, weight=one[0, 0]),
        Call(ops.maximum, x=-many, y=one),
        Call(ops.clamp, x=-many, low=one),
        Call(ops.conv, x=many, weight=one, bias=one[0, 0]),
        Call(ops.contract, a=many, b=many, axes=-1),
        Call(ops.interpolate, x=one, size=3000, mode="linear"),
        Call(ops.replication_pad, x=one, padding=((1500, 1500),)),
        Call(ops.adaptive_avg_pool, x=many, output_size=(7,)),
        Call(ops.adaptive_max_pool, x=one, output_size=(3000,)),
        Call(ops.avg_pool, x=many, kernel_size=(1500,), stride=2),
        Call(ops.unfold, x=many[..., :1200], axis=2, size=600),
        Call(ops.grid_sample, x=one[None], grid=np.zeros((1, 1, 3000, 2), BF16), padding_mode="border"),
        Call(ops.tile, x=one, counts=(50, 1, 60)),
        Call(ops.cummax, x=np.concatenate([one + one, many], -1), axis=-1),
        Call(ops.index_select, x=one, index=zeros, axis=2),
        Call(ops.index_add, x=one, index=zeros, updates=many, axis=2),
        Call(ops.scatter_reduce, x=one, index=zeros[None, None], updates=many, axis=2, reduce="mean"),
        Call(ops.segment_reduce, x=many[0, 0], offsets=np.array([0, 3000]), reduce="sum"),
        Call(ops.embedding_bag, weight=one[0], indices=zeros, offsets=zeros[:1], mode="sum"),
        Call(ops.cdist, x=one, y=noise(3000, 1, dtype=BF16)),
    ]
    assert_match_pytorch(calls, backend)
