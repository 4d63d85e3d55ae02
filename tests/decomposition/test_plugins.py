"""Entry points, from packages that pip has installed into a folder of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: Added to the example: a whole module of rules, and entry points that are broken.
MORE_ENTRY_POINTS = {
    "decomp.rules": 'whole = "more_rules"\nabsent = "no_such_module"',
    "decomp.targets": 'mistyped = "toy_npu:RULES"',
}
MORE_RULES = """\
import decomp
import primitives as p

@decomp.rule(lambda x: p.log(p.exp(x)))
def cancel_exp(x):
    return x
"""
PROBE = """\
import json, sys, warnings
import decomp
import primitives as p
from decomp import ops

def counts(function, **options):
    return decomp.decompose(decomp.trace(function, x="f32[N, C]"), **options).op_counts()

def complaint(target):
    try:
        decomp.Target.of(target)
    except decomp.DecompError as error:
        return str(error)

found = {"is imported early": "toy_npu" in sys.modules}
open("norm.dg", "w").write("decomp 1\\ninput x: f32[N, C]\\ny = reciprocal_norm(x)\\noutput y\\nend\\n")
with warnings.catch_warnings(record=True) as caught:
    graph = decomp.load("norm.dg")
    found["op"] = decomp.compile(graph, backend="numpy")([[3, 4]])[0].tolist()
found["warnings"] = [str(each.message) for each in caught]
found["rule"] = counts(ops.sigmoid)
found["overridden rule"] = counts(ops.sigmoid, rules=[decomp.rule(ops.sigmoid)(lambda x: p.erf(x))])
found["module of rules"] = counts(lambda x: p.log(p.exp(x)))
norm = lambda x: 1 / p.sqrt(p.reduce_sum(x * x, 1))
found["target"], found["no target"] = counts(norm, target="toy_npu"), counts(norm)
found["misspelt"], found["mistyped"] = complaint("toy-npu"), complaint("mistyped")
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the package installed, and reads the JSON that it prints."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    (source / "more_rules.py").write_text(MORE_RULES)
    project = (source / "pyproject.toml").read_text() + '[tool.setuptools]\npy-modules = ["toy_npu", "more_rules"]\n'
    for group, lines in MORE_ENTRY_POINTS.items():
        project = project.replace(f'"{group}"]', f'"{group}"]\n{lines}')
    (source / "pyproject.toml").write_text(project)
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)])}

    def run(*arguments):
        return json.loads(subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment))

    return run


@pytest.fixture(scope="module")
def found(python):
    return python("-c", PROBE)


def test_a_file_can_use_an_installed_op_which_is_imported_only_then(found):
    assert found["op"] == [pytest.approx(1 / 5)]
    assert not found["is imported early"]


def test_an_installed_rule_beats_the_body_and_yields_to_the_callers(found):
    assert "tanh" in found["rule"] and "exp" not in found["rule"]
    assert found["overridden rule"] == {"erf": 1}


def test_an_entry_point_may_be_a_module_of_rules(found):
    assert found["module of rules"] == {}


def test_an_installed_target_is_found_by_name_and_its_rules_are_its_own(found):
    assert found["target"] == {"reciprocal_norm": 1}
    assert "sqrt" in found["no target"]
    assert "Did you mean toy_npu?" in found["misspelt"]


def test_a_broken_plug_in_is_named_and_stops_only_the_work_that_needs_it(found):
    (warning,) = found["warnings"]
    assert "absent (no_such_module) cannot be loaded" in warning
    assert "mistyped (toy_npu:RULES)" in found["mistyped"] and "should be a decomp.Target" in found["mistyped"]


def test_the_command_line_sees_installed_rules_and_ops(python):
    explained = python("-m", "decomp", "explain", "sigmoid", "--target", "toy_npu", "--json")
    assert explained["verdicts"][0] == {"rule": "sigmoid_by_tanh", "source": "plug-in toy_npu", "obstacle": ""}
    assert "reciprocal_norm" in [entry["name"] for entry in python("-m", "decomp", "ops", "--json")]
