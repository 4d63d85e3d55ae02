"""Forward and backward of PyTorch's OpInfo entries, captured, run and compared with eager in float64.

    python -m tests.frontends.torch.opinfo [PATTERN ...] [--backend native] [--samples 8] [--dynamic] [--explain]

An entry is right if every sample is, and refused if some sample raises a DecompError and no sample is wrong.
"""

import argparse
import collections
import contextlib
import json
import random
import re
import sys
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import decomp
from decomp.foreign.torch_arrays import to_array
from decomp.frontends.torch.vector_signs import InOurConvention

VERDICTS = ("right", "refused", "wrong", "crashed")  # from best to worst
RANDOM_TRIALS, STANDARD_ERRORS = 300, 6

ENTRIES = {
    entry.full_name: entry
    for entry in op_db
    if entry.supports_autograd and torch.float64 in entry.supported_backward_dtypes("cpu")
}
#: The entries that may be refused: those that need sparse tensors or a general matrix's eigenvalues, take the number of
#: their results from a tensor, or read memory outside their input; and `cov`, with weights of another dtype.
BEYOND_US = re.compile(r".*sparse.*|linalg\.eig(vals)?|tensor_split|as_strided\.partial_views|cov")
#: These return eigenvectors or singular vectors. LAPACK's get our documented signs, and are then compared in full.
WITH_VECTORS = {"linalg.eigh", "linalg.svd", "svd", "svd_lowrank", "pca_lowrank"}
#: Repeated rows would leave their matrices all but singular, and the results mostly rounding error.
NEED_CONDITIONING = re.compile(r"pinverse|linalg\.(pinv|lstsq|cholesky_ex).*")
#: These have C++ that takes static sizes only.
STATIC_ONLY = {"corrcoef", "gradient", "nn.functional.linear_cross_entropy"}
#: Repeating the elements of an embedding bag's offsets makes them invalid, and so do fewer classes CTC's labels. At a
#: width of 1, PyTorch's antialiasing gives every row the value of the first.
NOT_RESIZED = {"nn.functional.embedding_bag", "nn.functional.ctc_loss", "_upsample_bilinear2d_aa"}


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


class Program:
    """One sample as a function of its tensors and of a cotangent for each differentiable result."""

    def __init__(self, entry, sample):
        self.entry = entry
        call = (sample.input, sample.args, sample.kwargs)
        self.leaves, self.structure = tree_flatten(call, is_leaf=lambda leaf: isinstance(leaf, torch.Size))
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]
        self.tensors = [self.leaves[i] for i in self.places]

    def forward(self, tensors):
        leaves = list(self.leaves)
        inputs = [tensor.detach().requires_grad_(like.requires_grad) for tensor, like in zip(tensors, self.tensors)]
        for place, tensor in zip(self.places, inputs):
            leaves[place] = tensor if tensor.requires_grad else tensor.clone()  # running statistics are written to
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        results = tree_leaves(self.entry.op(first, *args, **kwargs))
        return [x for x in inputs if x.requires_grad], [y for y in results if isinstance(y, torch.Tensor)]

    def with_cotangents(self, tensors):
        _, results = self.forward(tensors)
        return [
            *(x.detach() for x in tensors),
            *(torch.randn(y.shape, dtype=y.dtype) for y in results if y.requires_grad),
        ]

    def __call__(self, *arguments):
        inputs, results = self.forward(arguments[: len(self.tensors)])
        differentiable, cotangents = [y for y in results if y.requires_grad], arguments[len(self.tensors) :]
        if not differentiable:
            return results
        grads = torch.autograd.grad(differentiable, inputs, cotangents, allow_unused=True)
        return results + [grad for grad in grads if grad is not None]

    def eager(self, arguments):
        with InOurConvention() if self.entry.full_name in WITH_VECTORS else contextlib.nullcontext():
            return [to_array(y.to_dense() if y.is_sparse else y) for y in self(*arguments)]


def compare(actual, expected):
    assert len(actual) == len(expected), f"{len(actual)} results, not {len(expected)}"
    for position, (ours, theirs) in enumerate(zip(actual, expected)):
        rtol, atol = (1e-7, 1e-9) if theirs.dtype == np.float64 else (1e-4, 1e-5)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {position} has the wrong type"
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol, err_msg=f"result {position}")


def compare_statistics(run, program, arguments):
    """The mean and the mean square of every element agree to within their sampling error."""
    arrays = [to_array(x) for x in arguments]
    ours = [run(*arrays, seed=np.int64(seed)) for seed in range(RANDOM_TRIALS)]
    theirs = []
    for seed in range(RANDOM_TRIALS):
        torch.default_generator.manual_seed(seed)
        with mock.patch("torch.manual_seed"):  # OpInfo would give every trial the same seed
            theirs.append(program.eager(arguments))
    for position, draws in enumerate(zip(zip(*ours), zip(*theirs), strict=True)):
        a, b = map(np.stack, draws)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {position} has the wrong type"
        for power in (1, 2):
            x, y = a.astype(float) ** power, b.astype(float) ** power
            error = np.sqrt((x.var(0) + y.var(0)) / RANDOM_TRIALS)
            agrees = np.isclose(x.mean(0), y.mean(0), 1e-7, np.nan_to_num(STANDARD_ERRORS * error) + 1e-9, True)
            assert agrees.all(), f"moment {power} of result {position} is off"


def capture_dynamic(program, arguments):
    """Capture with every extent above 1 dynamic, equal ones under one name, less those that the call itself fixes."""
    extents = {extent for x in arguments for extent in x.shape if extent > 1}
    while True:
        dynamic = [{axis: f"n{n}" for axis, n in enumerate(x.shape) if n in extents} for x in arguments]
        try:
            return decomp.from_torch(program, arguments, dynamic), extents
        except decomp.ShapeError as error:
            if not (fixed := re.search(r"Size n(\d+) was declared dynamic", str(error))):
                raise
            extents.remove(int(fixed[1]))


def resized(tensor, new_extents):
    for axis, extent in enumerate(tensor.shape):
        if extent in new_extents:
            tensor = tensor.index_select(axis, torch.arange(new_extents[extent]) % extent)
    return tensor * (1 - 1e-3 * torch.rand_like(tensor)) if tensor.is_floating_point() else tensor  # no new ties


def compare_at_other_sizes(run, program, extents, count):
    """Wherever eager runs, the graph gives the same results, or says that the sizes are outside what it accepts."""
    for new_extents in [{n: n + 3 for n in extents}, *({n: small} for n in extents for small in (1, 2))]:
        try:
            tensors = [resized(x.detach(), new_extents) for x in program.tensors]
            if NEED_CONDITIONING.fullmatch(program.entry.full_name):
                tensors = [x + 4 * torch.eye(*x.shape[-2:]) if x.dim() >= 2 else x for x in tensors]
            arguments = program.with_cotangents(tensors)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        if len(arguments) != count:  # the number of results, so of cotangents, depends on a size
            continue
        # Ours runs first: at some sizes that it refuses, PyTorch's backward kernels write out of bounds.
        with contextlib.suppress(decomp.ShapeError):
            compare(run(*map(to_array, arguments)), program.eager(arguments))


def check_sample(entry, sample, backend, dynamic):
    program = Program(entry, sample)
    try:
        arguments = program.with_cotangents(program.tensors)
        graph, extents = capture_dynamic(program, arguments) if dynamic else (decomp.from_torch(program, arguments), ())
        run = decomp.compile(graph, backend)
        if "seed" in graph.input_names:
            compare_statistics(run, program, arguments)
        else:
            compare(run(*map(to_array, arguments)), program.eager(arguments))
            if extents and entry.full_name not in NOT_RESIZED:
                compare_at_other_sizes(run, program, extents, len(arguments))
    except decomp.DecompError as error:
        return Outcome("refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", str(error))
    except Exception:
        return Outcome("crashed", traceback.format_exc(limit=-4))
    return Outcome("right")


def samples_of(entry, limit=None):
    """The first `limit` samples, drawn from a fixed seed. `entry.sample_inputs` would inspect the stack, slowly."""
    torch.default_generator.manual_seed(0)
    return list(islice(entry.sample_inputs_func(entry, "cpu", torch.float64, True), limit))


def check_entry(name, backend="numpy", limit=None, dynamic=False):
    """The worst outcome among the entry's samples, or among `limit` of them, chosen with a fixed seed."""
    worst = Outcome("right")
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng():
        samples = samples_of(ENTRIES[name])
        for sample in random.Random(0).sample(samples, min(limit or len(samples), len(samples))):
            verdict, detail = check_sample(ENTRIES[name], sample, backend, dynamic and name not in STATIC_ONLY)
            if VERDICTS.index(verdict) > VERDICTS.index(worst.verdict):
                worst = Outcome(verdict, f"{detail.strip()}\non {sample.summary()}")
            if verdict in ("wrong", "crashed"):
                break
    return worst


def is_expected(name, verdict):
    return verdict == "right" or (verdict == "refused" and BEYOND_US.fullmatch(name) is not None)


def outcomes_of(names, check, jobs):
    if jobs == 1:
        yield from map(check, names)
    else:
        with ProcessPoolExecutor(jobs, mp_context=get_context("spawn")) as pool:
            yield from pool.map(check, names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="regular expressions, each matched against whole entry names")
    parser.add_argument("--backend", default="numpy", choices=["numpy", "native"])
    parser.add_argument("--samples", type=int, help="the most samples to run of each entry (default: all)")
    parser.add_argument("--dynamic", action="store_true", help="capture with dynamic sizes, and run at other sizes too")
    parser.add_argument("--explain", action="store_true", help="say in full why an entry is refused")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", help="a file for every entry's outcome")
    options = parser.parse_args()

    names = [name for name in ENTRIES if any(re.fullmatch(pattern, name) for pattern in options.patterns or [".*"])]
    check = partial(check_entry, backend=options.backend, limit=options.samples, dynamic=options.dynamic)
    outcomes = {}
    for name, (verdict, detail) in zip(names, outcomes_of(names, check, options.jobs)):
        outcomes[name] = verdict, detail
        if verdict != "right":
            brief = verdict == "refused" and not options.explain
            print(f"{verdict:8}{name}: {' '.join(detail.split())[:160] if brief else detail}", flush=True)
    for title, prefix in (("all", ""), ("nn.functional", "nn.functional.")):
        counts = collections.Counter(verdict for name, (verdict, _) in outcomes.items() if name.startswith(prefix))
        print(f"{title}: {counts.total()} entries, " + ", ".join(f"{counts[kind]} {kind}" for kind in VERDICTS))
    if options.json:
        with open(options.json, "w") as file:
            json.dump(outcomes, file, indent=1)
    return not all(is_expected(name, verdict) for name, (verdict, _) in outcomes.items())


if __name__ == "__main__":
    sys.exit(main())
