import click
import pytest

from benchmarks.medians import charted_rows, medians

REPORT = """
## Kernels

| Gradient of | Shape | primdecomp | eager | Over the fastest peer |
|---|---|---|---|---|
| relu6 | 16x64 | {} | {} | {}x |
"""


def test_each_figure_is_the_median_of_its_own_three():
    runs = [("9.50", "20.0", "2.11"), ("10.5", "19.0", "1.81"), ("2.00", "100", "50.00")]
    report = medians([REPORT.format(*run) for run in runs])
    assert report == REPORT.format("9.50", "20.0", "2.11")
    (row,) = charted_rows(report)
    assert (row.name, row.speedup()) == ("relu6", pytest.approx(20 / 9.5))


def test_the_runs_may_disagree_on_the_ceiling_that_limits_a_kernel():
    runs = ["| 41% of bandwidth |", "| 9% of bandwidth |", "| 40% of FLOP/s |"]
    assert medians(runs) == "| 40% of FLOP/s |"


def test_a_run_that_was_cut_short_is_refused():
    whole = REPORT.format(1, 2, 2)
    with pytest.raises(click.UsageError, match="same parts"):
        medians([whole, whole[:-30]])
