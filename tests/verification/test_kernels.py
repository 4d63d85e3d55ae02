"""`against=` a hand-written kernel: the usual mistakes are caught, and right kernels raise no alarm."""

from unittest import mock

import numpy as np
import pytest

import decomp
from tests.verification.kernels import RIGHT, WRONG, elementary


def each_dtype(table):
    return [
        pytest.param(kernel, dtype, id=f"{name}-{dtype}") for name, kernel in table.items() for dtype in kernel.dtypes
    ]


def alarms(kernel, dtype, seeds):
    """The report for each seed that finds fault. Shrinking is tested elsewhere."""
    graph = kernel.graph(dtype)
    with mock.patch("decomp.verification.examination.shrink", lambda case, *_: case):
        reports = [decomp.verify(graph, kernel.function, seed, backend="numpy") for seed in seeds]
    return [report for report in reports if not report.ok]


@pytest.mark.parametrize(("kernel", "dtype"), each_dtype(WRONG))
def test_a_wrong_kernel_is_caught(kernel, dtype):
    (report,) = alarms(kernel, dtype, [0])
    assert [check.status for check in report.checks] == ["failed"]


@pytest.mark.parametrize(("kernel", "dtype"), each_dtype(RIGHT))
def test_a_right_kernel_raises_no_alarm(kernel, dtype):
    assert alarms(kernel, dtype, [0]) == []


@pytest.mark.sweep
@pytest.mark.parametrize(("kernel", "dtype"), each_dtype(WRONG))
def test_a_wrong_kernel_is_caught_whatever_the_seed(kernel, dtype):
    assert len(alarms(kernel, dtype, range(10))) == 10


@pytest.mark.sweep
@pytest.mark.parametrize(("kernel", "dtype"), each_dtype(RIGHT))
def test_a_right_kernel_raises_no_alarm_over_100_seeds(kernel, dtype):
    assert alarms(kernel, dtype, range(100)) == []


def test_the_default_backend_raises_no_alarm_over_100_seeds():
    kernel = RIGHT["amax_by_mask"]
    graph = decomp.decompose(kernel.graph("f32"))
    assert [seed for seed in range(100) if not decomp.verify(graph, kernel.function, seed).ok] == []


@pytest.mark.parametrize(
    "name", ["amax_gives_all_to_each_tie", "amax_starts_from_zero", "amax_is_transposed_when_square"]
)
def test_static_sizes_still_get_hard_values(name):
    graph = decomp.trace(WRONG[name].traced, x="f32[3, 3]", g="f32[3]")
    assert decomp.verify(graph, WRONG[name].function, backend="numpy").failures
    assert decomp.verify(graph, elementary.amax_by_mask, backend="numpy").ok


def test_a_saved_result_is_computed_and_not_drawn():
    graph = decomp.trace(
        lambda x, out, g: decomp.ops.amax_grad(x, out, g, axis=1), x="f32[N, C]", out="f32[N]", g="f32[N]"
    )

    def kernel(x, out, g):
        np.testing.assert_array_equal(out, x.max(1))
        return elementary.amax_by_mask(x, g)

    assert decomp.verify(decomp.decompose(graph), kernel, backend="numpy").ok


def test_a_convention_at_nan_is_told_and_is_no_failure():
    report = decomp.verify(RIGHT["amax_by_rows"].graph("f32"), elementary.amax_by_rows, backend="numpy")
    assert report.ok
    assert "Conventions differ where a NaN meets a comparison" in str(report)


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: x.astype(np.float64), "is float32[1] in the graph, but float64[1]"),
        (lambda x: x[None], "is float32[1] in the graph, but float32[1, 1]"),
        (lambda x: (x, x), "has 1 outputs, but the function <lambda> gives 2"),
        (lambda x: None, "gives 0"),
        (lambda x: x + x[4] * 0, "raises IndexError"),
    ],
)
def test_a_wrong_type_or_an_exception_is_named(kernel, complaint):
    report = decomp.verify(decomp.trace(lambda x: x, x="f32[N]"), kernel, backend="numpy")
    assert complaint in report.failures[0].message


def test_a_kernel_may_work_in_place_and_return_a_dict():
    def kernel(x):
        x *= 2
        return {"square": x * x / 4, "double": x}

    graph = decomp.trace(lambda x: {"double": x + x, "square": x * x}, x="f32[N]")
    assert decomp.verify(graph, kernel, backend="numpy").ok
