"""Writing limits down, and being told which are broken."""

import json

import pytest
from click.testing import CliRunner

import decomp
import primitives as p
from decomp.cli import main
from decomp.decomposition.decomposing import rulebook
from decomp.decomposition.explaining import explain

LIMITS = dict(max_rank=4, index_dtype="i32", layout="channels_last", compute_dtype="f16")


def test_a_file_gives_the_limits_that_python_does(tmp_path):
    path = tmp_path / "npu.toml"
    path.write_text('extends = "primitives"\n' + "".join(f"{key} = {value!r}\n" for key, value in LIMITS.items()))
    for target in (decomp.Target.of(path), decomp.Target("npu", p.NAMES, **LIMITS)):
        assert {key: getattr(target, key) for key in LIMITS} == LIMITS


@pytest.mark.parametrize(
    "key, value",
    [("max_rank", 0), ("max_rank", "4"), ("index_dtype", "i16"), ("layout", "nhwc"), ("compute_dtype", 16)],
)
def test_a_limit_that_does_not_exist_is_named(tmp_path, key, value):
    with pytest.raises(decomp.DecompError, match=f"{key} should be"):
        decomp.Target("npu", p.NAMES, **{key: value})
    (tmp_path / "npu.toml").write_text(f'extends = "primitives"\n{key} = {value!r}\n')
    with pytest.raises(decomp.FormatError, match=f"line 2.*{key} should be"):
        decomp.Target.of(tmp_path / "npu.toml")


def test_needs_names_the_limit_that_each_node_breaks(tmp_path):
    graph = decomp.trace(
        lambda x, i, y: (x.reshape(6), i + 2**40, p.log(y)), x="f32[1, 1, 1, 2, 3]", i="i64[]", y="f32[N]"
    )
    decomp.save(graph, tmp_path / "graph.dg")
    settings = 'extends = "primitives"\nmax_rank = 4\nindex_dtype = "i32"\n[when.log]\nstatic = true\n'
    (tmp_path / "npu.toml").write_text(settings)
    command = ["needs", str(tmp_path / "graph.dg"), "--target", str(tmp_path / "npu.toml")]
    needs = json.loads(CliRunner().invoke(main, [*command, "--json"]).output)["needs"]
    assert {need["op"]: need["limits"] for need in needs} == {
        "reshape": ["max_rank=4"],
        "constant": ["index_dtype=i32"],
        "add": ["index_dtype=i32"],
        "log": ["when.log.static"],
    }
    assert "breaks max_rank=4" in CliRunner().invoke(main, command).output


def test_explain_counts_no_node_as_refused_that_only_awaits_i32():
    book = rulebook(target=decomp.Target("i32", p.NAMES, index_dtype="i32"))
    assert explain(decomp.trace(lambda x: p.iota(x.size), x="f32[N]"), p.iota, book).refused == 0
    assert explain(decomp.trace(lambda: p.iota(2**31 + 1)), p.iota, book).refused == 1
