"""Pictures from the command line."""

import json
from pathlib import Path

import pytest

import decomp
from decomp.demo import training_step


@pytest.fixture
def cli(cli):
    decomp.save(training_step(), "step.dg")
    return cli


def test_show_draws_a_part_in_each_format_and_saves_the_whole(cli):
    cli("show step.dg --focus encoder --ancestors-of loss -o a.svg -o a.dot -o a.json -o a.dg")
    for name in ("a.svg", "a.dot", "a.json"):
        assert "prelu" in Path(name).read_text("utf-8")
        assert not any(word in Path(name).read_text("utf-8") for word in ("prelu_grad", "interpolate"))
    assert decomp.load("a.dg").op_counts() == training_step().op_counts()


def test_show_folds(cli):
    cli("show step.dg --fold 1 -o a.json")
    labels = [node["label"] for node in json.loads(Path("a.json").read_text("utf-8"))["graphs"][0]["nodes"]]
    assert labels.count("encoder") == labels.count("decoder") == 2 and "conv" not in labels


def test_a_view_needs_a_picture_and_a_module_that_exists(cli):
    assert "are for a picture" in cli("show step.dg --fold 0", status=2)
    assert "Did you mean encoder?" in cli("show step.dg --focus encodr -o a.dg -o a.svg", status=1)
    assert not Path("a.dg").exists()


@pytest.mark.parametrize("line", ["explain amax_grad", "explain amax_grad backward.dg"])
def test_explain_draws_the_op_beside_its_decomposition(cli, line):
    assert "Wrote a.svg" in cli(f"{line} -o a.svg")
    assert all(f">{text}<" in Path("a.svg").read_text("utf-8") for text in ("before", "amax_grad", "after", "equal"))


def test_explain_draws_an_op_that_only_arises_during_decomposition(cli):
    Path("silu.dg").write_text("decomp 1\ninput x: f32[N]\ny = silu(x)\noutput y\nend\n")
    assert "node" not in cli("explain sigmoid silu.dg -o a.svg --json")
    assert all(f">{text}<" in Path("a.svg").read_text("utf-8") for text in ("sigmoid", "exp"))
