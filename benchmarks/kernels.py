"""Timing the gradient kernels beside eager PyTorch, torch.compile and XLA."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import decomp
from benchmarks.cases import Case, Shape
from benchmarks.ceilings import Ceilings
from benchmarks.timing import EAGER, INDUCTOR, OURS, XLA, Row, expect_close, median_seconds


def measure(case: Case, threads: int, ceilings: Ceilings) -> Iterator[Row]:
    """We and torch.compile build once for both shapes. XLA builds for each."""
    torch.manual_seed(0)
    torch.compiler.reset()
    ours = decomp.compile(case.graph(), backend="native", threads=threads)
    inductor = torch.compile(case.to_compile or case.in_torch, dynamic=True)
    for shape in case.shapes:
        yield _measure_shape(case, shape, ours, inductor, ceilings)


def _measure_shape(
    case: Case, shape: Shape, ours: Callable[..., Any], inductor: Callable[..., Any], ceilings: Ceilings
) -> Row:
    tensors = case.inputs(shape)
    arrays = [tensor.numpy() for tensor in tensors]
    in_xla, placed = jax.jit(case.in_jax), jax.device_put(arrays)
    rivals: dict[str, Callable[[], Any]] = {
        OURS: lambda: ours(*arrays),
        EAGER: lambda: case.in_torch(*tensors),
        INDUCTOR: lambda: inductor(*tensors),
        XLA: lambda: jax.block_until_ready(in_xla(*placed)),
    }
    expected = tree_leaves(case.in_torch(*(x.double() if x.is_floating_point() else x for x in tensors)))
    for name, run in rivals.items():
        results = run()
        for actual, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
            expect_close(f"{case.name}: {name}", np.reshape(np.asarray(actual), wanted.shape), wanted)
    seconds = median_seconds(rivals)
    moved = sum(array.nbytes for at, array in enumerate(arrays) if at not in case.unread)
    moved += sum(result.nbytes for result in ours(*arrays))
    least_seconds = {
        "bandwidth": moved / ceilings.bytes_per_second,
        "FLOP/s": case.flops(*tensors) / ceilings.flops_per_second if case.flops else 0,
    }
    limit = max(least_seconds, key=least_seconds.__getitem__)
    share = f"{least_seconds[limit] / seconds[OURS]:.0%} of {limit}"
    return Row(case.name, "x".join(map(str, shape)), seconds, share)
