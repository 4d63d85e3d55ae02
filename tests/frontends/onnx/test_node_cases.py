"""Each of the standard's node tests is right or refused."""

import pytest

from tests.frontends.figures import NODE_CASES_RIGHT
from tests.frontends.onnx.node_cases import node_cases, refusal
from tests.sweeps import some_as_sweeps, sweep


@pytest.mark.parametrize("form", some_as_sweeps(NODE_CASES_RIGHT, ["as they come"]))
def test_as_many_cases_are_right_as_the_manual_says_and_none_is_wrong(form, tmp_path):
    assert sum(refusal(case, tmp_path, form) is None for case in node_cases()) >= NODE_CASES_RIGHT[form]


@pytest.mark.parametrize("every", [150, sweep(1)])
def test_the_cases_are_right_natively(every, tmp_path):
    refusals = [refusal(case, tmp_path, "stored", backend="native") for case in node_cases()[::every]]
    assert refusals.count(None) > len(refusals) / 2
