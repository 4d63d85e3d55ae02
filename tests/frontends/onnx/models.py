"""Small ONNX models from the standard's text form, and ONNX Runtime's opinion of them."""

import numpy as np
import onnx
import onnxruntime

import decomp


def parsed(text, opset=18):
    """`text` is a graph from its inputs on, and may go on to define functions in the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> main {text}')


def saved(folder, model, opset=18):
    path = folder / "model.onnx"
    path.write_bytes((parsed(model, opset) if isinstance(model, str) else model).SerializeToString())
    return path


def run(graph, *args, **kwargs):
    return decomp.compile(graph, backend="numpy")(*args, **kwargs)


def assert_matches_onnx_runtime(path, feeds, tolerance=1e-5, reference=None):
    """ONNX Runtime runs the same file, or else `reference`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(reference or path, options)
    ours = decomp.compile(decomp.load(path), backend="numpy")
    for feed in feeds:
        for result, expected in zip(ours(**feed), session.run(None, feed), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, tolerance, tolerance)
