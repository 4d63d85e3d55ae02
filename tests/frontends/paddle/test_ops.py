"""Each translation, forward and backward, against eager Paddle, at two sizes of one saved program."""

import pytest

from tests.frontends.paddle.cases import all_cases, quick_names
from tests.frontends.paddle.comparison import assert_conforms, saved_case
from tests.pages import ROOT
from tests.sweeps import some_as_sweeps

CASES = {each.name: each for each in all_cases()}


@pytest.mark.parametrize("name", some_as_sweeps(CASES, quick_names()))
def test_results_and_gradients_are_paddles(tmp_path, name):
    assert_conforms(CASES[name], *saved_case(tmp_path, CASES[name]))


def test_each_case_has_a_name_of_its_own():
    assert [each.name for each in all_cases()] == list(CASES)
    assert quick_names() <= CASES.keys()


def test_the_manual_counts_the_cases_and_those_that_depart_from_eager_paddle():
    page, cases = (ROOT / "docs/importing.md").read_text(encoding="utf-8"), CASES.values()
    assert f"compares {len(cases)} small programs" in page
    assert f"- {sum(each.reference == 'differences' for each in cases)} cases take their gradients from" in page
    assert f"- {sum(bool(each.left_out) for each in cases)} cases leave out ties" in page
    assert f"- {sum(each.skips_nans for each in cases)} cases leave out the elements" in page
