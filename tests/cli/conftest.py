import json
import shlex
import sys

import pytest
from click.testing import CliRunner

from decomp.cli import main

BACKWARD = """\
decomp 1
input x: f32[N, C]
input g: f32[N]
peak = amax(x, axis=1)
dx = amax_grad(x, peak, g, axis=1)
output dx
end
"""
LOSS = """\
decomp 1
input x: f32[N]
input w: f32[] = 3
scaled = mul(x, w)
loss = amax(scaled)
output loss
end
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in a folder that holds backward.dg and loss.dg. Only a usual exit may end it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "backward.dg").write_text(BACKWARD)
    (tmp_path / "loss.dg").write_text(LOSS)

    def invoke(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), prog_name="decomp", catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line and result.stdout else result.output

    return invoke
