"""The conformance kit. The example backend passes it in the test of the examples."""

from types import SimpleNamespace

import numpy as np
import pytest

import decomp
import primitives as p
from decomp.testing import verify_backend
from examples.small_backend import KERNELS


def scatter_without_repeats(x, index, updates, axis):
    total = x.copy()
    np.put_along_axis(total, index, np.take_along_axis(x, index, axis) + updates, axis)
    return total


def test_each_wrong_primitive_is_named_and_the_rest_pass():
    wrong = {
        "reduce_max": lambda x, axes: np.fmax.reduce(x, axes, initial=-np.inf),
        "argsort": lambda x, axis: np.flip((-x).argsort(axis, kind="stable"), axis),
        "scatter_add": scatter_without_repeats,
        "matmul": lambda a, b: np.matmul(a, b, dtype=np.float64),
        "sin": lambda x: np.sin(x, out=x),
        "cumprod": lambda x, axis: x.cumprod(axis) if x.size else x[0, 0, 0],
    }
    rest = {"cos": np.cos, "fold": lambda x, **attributes: p.fold.evaluate([x], attributes, p.DType.F32)}
    report = verify_backend(SimpleNamespace(**KERNELS | rest | wrong), dtypes=["f32"])
    assert {check.name for check in report.checks if check.failure} == {*wrong, "convolve"}  # lowered to matmul
    assert [check.name for check in report.checks if check.status == "skipped"] == ["cast", "a training step"]
    assert "changed its input x" in str(report)


def test_a_compiler_is_given_only_the_ops_of_its_target_and_may_lack_a_dtype():
    given = set()

    def compiler(graph):
        given.update(graph.op_counts())
        if {value.dtype for value in graph.inputs.values()} == {p.DType.I8}:
            raise NotImplementedError
        return decomp.compile(graph, "numpy")

    target = p.NAMES - {"convolve", "reduce_max", "sub"}
    notes = {check.name: check for check in verify_backend(compiler, target=target, dtypes=["i8", "i32"]).checks}
    assert given <= target
    assert notes["add"].notes == ("i32; not implemented: i8",)
    assert notes["sub"].status == "passed" and "as lowered" in notes["sub"].notes[0]
    assert "reduce_max is missing" in notes["reduce_max"].failure.message


@pytest.mark.parametrize("backend", [3, {"convolute": np.add}, {}])
def test_what_is_no_backend_is_refused(backend):
    with pytest.raises(decomp.DecompError):
        verify_backend(backend)
