"""Checking a captured function against eager PyTorch."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import decomp
from decomp.foreign.torch_arrays import to_array

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def randn(*shape, dtype=torch.float64, seed=0):
    """The same numbers for the same arguments."""
    generator = torch.Generator().manual_seed(hash((seed, *shape)) % 2**31)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def eager(fn, args):
    results = tree_leaves(fn(*[x.detach().clone().requires_grad_(x.requires_grad) for x in args]))
    return [torch.as_tensor(y, dtype=torch.float64 if type(y) is float else None) for y in results if y is not None]


def run(graph, args, backend="numpy"):
    return decomp.compile(graph, backend)(*map(to_array, args))


def assert_close(actual, expected, dtypes=None):
    """Each array has its tensor's shape and dtype, and its elements to that precision, relative to the largest."""
    assert len(actual) == len(expected)
    for position, (ours, theirs) in enumerate(zip(actual, expected)):
        dtype = dtypes[position] if dtypes else theirs.dtype
        assert (ours.shape, f"torch.{ours.dtype}") == (theirs.shape, str(dtype)), f"result {position}"
        wanted, tolerance = to_array(theirs.to(dtype).double()), TOLERANCES.get(dtype, 0)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            ours.astype(float), wanted, tolerance, tolerance * scale, err_msg=f"result {position}"
        )


def assert_matches_eager(fn, example, dynamic=None, others=(), backend="numpy"):
    """Capture once on `example`, and compare there and on each of `others`. Returns the graph."""
    graph = decomp.from_torch(fn, example, dynamic)
    compiled = decomp.compile(graph, backend)
    for args in (example, *others):
        assert_close(compiled(*map(to_array, args)), eager(fn, args))
    return graph


def with_gradients(fn):
    """A function that gives the result of `fn`, then the gradients of a weighted sum of it for its floating inputs."""

    def both(*args):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
        result = fn(*inputs)
        # Weights that are all alike would hide a gradient that lands in the wrong place.
        weights = (torch.arange(result.numel()) * 5 % 7 + 4).to(result.dtype).reshape(result.shape) / 8
        wrt = [x for x in inputs if x.requires_grad]
        return result, *torch.autograd.grad(result, wrt, weights, allow_unused=True)

    return both
