import numpy as np
import pytest
import torch

import decomp
from decomp import ops
from tests.ops.batches import BF16, Call, assert_match_pytorch, noise
from tests.ops.comparing import evaluate
from tests.ops.derivatives import Derivatives, reference_of

SEES = np.array([[1, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 1]], bool)


def heads(queries=3, keys=4, groups=2, dtype=np.float64, width=5):
    shapes = dict(query=(2, 4, queries, width), key=(2, groups, keys, width), value=(2, groups, keys, 6))
    return {name: noise(*shape, dtype=dtype) for name, shape in shapes.items()}


def test_masks_grouped_heads_and_a_query_that_sees_nothing_match_pytorch(backend):
    calls = [
        Call(ops.attention, **heads(), mask=SEES),
        Call(ops.attention, **heads(groups=1), mask=np.where(SEES, noise(3, 4), -np.inf)),
        Call(ops.attention, **heads(queries=7, groups=4), causal=True, scale=40.0),
    ]
    assert_match_pytorch(calls, backend)


def test_a_query_that_sees_nothing_has_second_derivatives_of_zero():
    arrays = heads() | dict(mask=SEES)
    Derivatives(ops.attention, arrays).assert_match(reference_of(ops.attention), **arrays)


def test_causal_and_a_mask_both_apply():
    def theirs(query, key, value, mask):
        return reference_of(ops.attention)(query=query, key=key, value=value, mask=mask & torch.ones_like(mask).tril())

    assert_match_pytorch([Call(ops.attention, theirs, **heads(), mask=SEES, causal=True)])


def test_no_keys_give_zeros():
    out, query_grad, *_ = evaluate(
        lambda q, k, v: (out := ops.attention(q, k, v), *ops.attention_grad(q, k, v, None, out + 1)),
        *heads(keys=0).values(),
    )
    assert (out.shape, out.any(), query_grad.any()) == ((2, 4, 3, 6), False, False)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_narrow_dtypes_keep_their_scores_in_f32(dtype):
    arrays = heads(keys=600, dtype=dtype)
    large = arrays | dict(query=arrays["query"] + dtype(250), key=arrays["key"] / dtype(128) + dtype(1))
    assert_match_pytorch(
        [Call(ops.attention, **arrays, mask=noise(600, dtype=np.float32)), Call(ops.attention, **large)]
    )


def test_the_gradient_drops_the_same_weights_as_the_forward_op(backend):
    """With the identity as the values, the result is the dropped weights, from which the mask can be read."""
    arrays = dict(query=noise(40, 5), key=noise(50, 5), value=np.eye(50))
    graph = decomp.trace(lambda query, key, value: ops.attention(query, key, value, dropout=0.25), **arrays)
    kept = torch.tensor(decomp.compile(graph, backend)(**arrays)[0] != 0)
    assert kept.double().mean() == pytest.approx(0.75, abs=0.04)

    def theirs(query, key, value):
        return ((query @ key.T / 5**0.5).softmax(-1) * kept / 0.75) @ value

    assert_match_pytorch([Call(ops.attention, theirs, **arrays, dropout=0.25)], backend)


def test_heads_that_do_not_divide_are_refused_when_the_graph_runs():
    with pytest.raises(decomp.ShapeError, match="multiple of key's"):
        evaluate(ops.attention, *heads(groups=3).values())
