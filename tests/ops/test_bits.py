import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from decomp import ops
from tests.ops.comparing import evaluate


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_every_bit_matches_pytorch_up_to_the_ends_of_the_range(backend, dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 300), dtype, endpoint=True)
    x[:4], y[2:6] = [limits.min, limits.max] * 2, [limits.max, limits.min] * 2
    count = (np.arange(300) % (limits.bits + 4) - 2).astype(dtype)

    def each(x, y, count):
        logic = [op(x, y) for op in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)]
        return *logic, ops.bitwise_not(x), ops.shift_left(x, count), ops.shift_right(x, count)

    a, b, n = map(torch.tensor, (x, y, count))
    for ours, theirs in zip(evaluate(each, x, y, count, backend=backend), (a & b, a | b, a ^ b, ~a, a << n, a >> n)):
        assert_array_equal(ours, theirs.numpy(), strict=True)
