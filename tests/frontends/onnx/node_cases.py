"""Runs the node tests of the installed `onnx` package. `python -m tests.frontends.onnx.node_cases [REGEX]` lists them."""

import collections
import functools
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import decomp

#: Their expected values are draws from NumPy's generator.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if not RANDOM.match(case.name)]


def as_array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def outcome(case, folder, stored=False):
    """ "right", or why the case is refused; a wrong result raises. `stored` turns the inputs into initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    ((inputs, expected), *_) = case.data_sets
    if stored and all(each.type.HasField("tensor_type") for each in model.graph.input):
        pairs = zip(inputs, model.graph.input)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(as_array(x), info.name) for x, info in pairs)
        inputs = []
    onnx.save(model, folder / "case.onnx")
    try:
        graph = decomp.load(folder / "case.onnx")
    except decomp.UnsupportedOpError as error:
        return str(error).partition("\n")[2].strip()
    results = decomp.compile(graph, backend="numpy")(*map(as_array, inputs))
    for result, wanted in zip(results, map(as_array, expected), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if result.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            # As in ONNX's own runner, bf16 is compared to two units in its last place.
            rtol = max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), rtol, case.atol)
    return "right"


def main(pattern="."):
    for stored in (False, True):
        counts = collections.Counter()
        with tempfile.TemporaryDirectory() as folder:
            for case in node_cases():
                if re.search(pattern, case.name) and "_expanded" not in case.name:
                    try:
                        result = outcome(case, Path(folder), stored)
                    except Exception as error:
                        result = f"WRONG {type(error).__name__}: {error}"
                    counts["right" if result == "right" else "wrong" if result[:5] == "WRONG" else "refused"] += 1
                    if result != "right":
                        print(case.name, "(stored)" * stored, " ".join(result.split())[:400])
        print(f"Inputs as {'initializers' if stored else 'they come'}: {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
