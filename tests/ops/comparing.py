"""Comparing ops, traced once with dynamic sizes, with PyTorch in float64."""

import numpy as np
import torch

import decomp
import primitives


def lowered(fn, backend="numpy", **types):
    """`fn` traced, checked to decompose into primitives alone, and compiled."""
    graph = decomp.decompose(decomp.trace(fn, **types))
    assert set(graph.op_counts()) <= primitives.NAMES
    return decomp.compile(graph, backend)


def evaluate(fn, *arrays, backend="numpy"):
    """The results of `fn` on `arrays`, every axis of which is traced as a size of its own."""
    arrays = {f"x{at}": np.asarray(array) for at, array in enumerate(arrays)}
    types = {name: f"{x.dtype}[{', '.join('?' * x.ndim)}]" for name, x in arrays.items()}
    results = lowered(lambda **values: fn(*values.values()), backend, **types)(*arrays.values())
    return results[0] if len(results) == 1 else tuple(results)


def torch_vjp(fn, x, rng):
    """PyTorch's result on the array x, a random gradient for that result, and the gradient of x."""
    leaf = torch.tensor(x, requires_grad=True)
    out = fn(leaf)
    out_grad = rng.standard_normal(out.shape)
    return out.numpy(force=True), out_grad, torch.autograd.grad(out, leaf, torch.tensor(out_grad))[0].numpy()


def assert_equal_arrays(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
