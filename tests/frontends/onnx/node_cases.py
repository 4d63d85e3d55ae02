"""The node tests of the installed `onnx` package. `python -m tests.frontends.onnx.node_cases [REGEX]` counts them."""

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
from tests.frontends.figures import NODE_CASES_RIGHT


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]


def as_array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def in_form(case, form, inputs):
    """The model, and the inputs that are left. "dynamic" stores the integers, and hides every size of the rest."""
    model, fed = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    if form == "as they come" or not all(each.type.HasField("tensor_type") for each in model.graph.input):
        return model, inputs
    for array, info in zip(map(as_array, inputs), model.graph.input):
        if form == "stored" or array.dtype.kind in "iu" or info.name in ("scales", "roi"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        else:
            fed.append(array)
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    return model, fed


def _data_of(case):
    """The inputs and the expected results.

    Those of test_dft_inverse were computed in f32, and have 1.9e-7 for an exact 0, beside an atol of 1e-7. The exact
    result would fail, so it is computed again in f64.
    """
    ((inputs, expected), *_) = case.data_sets
    if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        exact = np.fft.ifft(as_array(inputs[0]) @ np.array([1, 1j]), axis=1)
        expected = [np.stack([exact.real, exact.imag], axis=-1).astype(np.float32)]
    return inputs, expected


def _absolute_tolerance(case, form, wanted):
    """At a dynamic length a transform is a convolution, whose error follows its largest result even at an exact 0."""
    is_convolution = form == "dynamic" and any(node.op_type in ("DFT", "STFT") for node in case.model.graph.node)
    return 2 * np.finfo(np.float32).eps * np.abs(wanted).max() if is_convolution else case.atol


def refusal(case, folder, form, backend="numpy"):
    """None if the case gives the right results, else the DecompError. A wrong result raises."""
    inputs, expected = _data_of(case)
    model, inputs = in_form(case, form, inputs)
    onnx.save(model, folder / "case.onnx")
    try:
        results = decomp.compile(decomp.load(folder / "case.onnx"), backend=backend)(*map(as_array, inputs))
    except decomp.DecompError as error:
        if form != "dynamic" and not isinstance(error, decomp.UnsupportedOpError):
            raise  # only a hidden size can make a valid case break a requirement
        return error
    for result, wanted in zip(results, map(as_array, expected), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), case.name
        if result.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted, case.name)
        else:
            # As in ONNX's own runner, bf16 is compared to two units in its last place.
            rtol = max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol
            result, wanted = result.astype(np.float64), wanted.astype(np.float64)
            atol = _absolute_tolerance(case, form, wanted)
            np.testing.assert_allclose(result, wanted, rtol, atol, err_msg=case.name)
    return None


def main(pattern=".", *forms):
    """The exit status: whether a case is wrong, or the whole suite has fewer right than the manual says."""
    failed = False
    for form in forms or NODE_CASES_RIGHT:
        counts = collections.Counter(right=0, refused=0, wrong=0)
        with tempfile.TemporaryDirectory() as folder:
            for case in (case for case in node_cases() if re.search(pattern, case.name)):
                try:
                    verdict = "refused" if (error := refusal(case, Path(folder), form)) else "right"
                except Exception as failure:
                    verdict, error = "wrong", failure
                counts[verdict] += 1
                if error:
                    print(verdict, case.name, type(error).__name__, " ".join(str(error).split())[:400])
        print(f"Inputs {form}: {dict(counts)}")
        least = NODE_CASES_RIGHT[form] if pattern == "." else 0
        if counts["wrong"] or counts["right"] < least:
            print(f"At least {least} should be right, and none wrong.")
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
