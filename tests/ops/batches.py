"""Many calls of ops in one graph, so that they share a native build, compared with PyTorch in float64."""

import ml_dtypes
import numpy as np
import torch

import decomp
from primitives import reduce_sum
from primitives.ir.results import as_results
from tests.ops.derivatives import reference_of

BF16 = ml_dtypes.bfloat16
#: The narrow dtypes are held to one rounding. A second may come from a saved result.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}


def noise(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def _is_float(array):
    return array.dtype.name in TOLERANCES


class Call:
    """An op, arrays for its tensors, and its attributes. `theirs` stands in for the op's PyTorch reference."""

    def __init__(self, op, theirs=None, /, **arguments):
        self.op = op
        self.arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
        self.attrs = {name: value for name, value in arguments.items() if name not in self.arrays}
        self.theirs = theirs or reference_of(op, **self.attrs)
        self.wrt = [name for name, x in self.arrays.items() if _is_float(x)]

    def __repr__(self):
        return f"{self.op.__name__}({ {name: f'{x.dtype}{x.shape}' for name, x in self.arrays.items()} | self.attrs })"

    def in_pytorch(self):
        """The first result, a gradient for it that every dtype holds exactly, and the inputs' gradients."""
        tensors = {
            name: torch.tensor(x.astype(float), requires_grad=True) if name in self.wrt else torch.tensor(x)
            for name, x in self.arrays.items()
        }
        out = as_results(self.theirs(**tensors))[0]
        weight = (torch.arange(out.numel()).double() * 5 % 7 + 4).reshape(out.shape) / 8
        grads = torch.autograd.grad(out, [tensors[name] for name in self.wrt], weight, materialize_grads=True)
        return [each.numpy(force=True) for each in (out, weight, *grads)]


def _dynamic_type(array):
    return f"{array.dtype}[{', '.join(f'n{size}' for size in array.shape)}]"


def assert_match_pytorch(calls, backend="numpy", *, decompose_first=False, floor=None):
    """Each call's first result and gradients have the right dtype, shape and elements.

    An error is measured against the element's own size plus `floor`: by default, the largest in its array.
    """
    inputs, expected = {}, {}
    for at, call in enumerate(calls):
        out, weight, *grads = call.in_pytorch()
        dtype = call.arrays[call.wrt[0]].dtype
        inputs |= {f"{name}{at}": x for name, x in call.arrays.items()} | {f"g{at}": weight.astype(dtype)}
        expected[f"out{at}"] = call, out, dtype
        expected |= {f"{name}{at}.grad": (call, g, call.arrays[name].dtype) for name, g in zip(call.wrt, grads)}

    def step(**values):
        outs = [
            as_results(call.op(**{name: values[f"{name}{at}"] for name in call.arrays}, **call.attrs))[0]
            for at, call in enumerate(calls)
        ]
        totals = [reduce_sum(y * values[f"g{at}"].reshape(y.shape)).astype("f64") for at, y in enumerate(outs)]
        return {"total": sum(totals)} | {f"out{at}": y for at, y in enumerate(outs)}

    graph = decomp.trace(step, **{name: _dynamic_type(x) for name, x in inputs.items()})
    wrt = [name.removesuffix(".grad") for name in expected if name.endswith(".grad")]
    graph = decomp.grad(decomp.decompose(graph) if decompose_first else graph, wrt=wrt)
    results = decomp.compile(graph, backend)(**inputs)
    complaints = [
        f"{name} of {call}: {complaint}"
        for name, (call, wanted, dtype) in expected.items()
        if (complaint := _difference(results[name], wanted, dtype, floor))
    ]
    assert not complaints, "\n".join(complaints)


def _difference(actual, wanted, dtype, floor):
    if (actual.dtype, actual.shape) != (dtype, wanted.shape):
        return f"{actual.dtype}{actual.shape} should be {dtype}{wanted.shape}"
    with np.errstate(over="ignore"):
        rounded = wanted.astype(dtype).astype(float)
    wanted = np.where(np.isinf(rounded), rounded, wanted)
    floor = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if floor is None else floor
    tolerance, actual = TOLERANCES[dtype.name], actual.astype(float)
    wrong = ~np.isclose(
        actual, wanted, tolerance, tolerance * floor + float(ml_dtypes.finfo(dtype).tiny), equal_nan=True
    )
    return wrong.any() and f"at {np.flatnonzero(wrong)[:4]}, {actual[wrong][:4]} should be {wanted[wrong][:4]}"
