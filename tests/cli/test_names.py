"""Commands tell a user's op from the built-in one of the same name."""

from pathlib import Path

import pytest

from tests.language.namesakes import multiplier

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def test_a_qualified_name_is_an_op_unless_it_is_a_file(cli):
    multiplier("relu", 3)
    Path("user.dg").write_text("decomp 1\ninput x: f32[N]\ny = user.relu(x)\nz = relu(y)\noutput z\nend")
    assert [entry["name"] for entry in cli("ops user.dg --json")] == ["user.relu", "relu"]
    assert [entry["name"] for entry in cli("ops builtin.relu --json")] == ["relu"]
    # The file has no gradient and no source framework, so it alone goes unverified.
    reports = cli("verify user.dg user.relu builtin.relu --backend numpy --json", status=1)["reports"]
    assert [report["subject"] for report in reports] == ["user.dg", "user.relu", "relu, relu_grad"]
    assert [report["ok"] for report in reports] == [False, True, True]
