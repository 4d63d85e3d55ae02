"""What an installation holds, and what it says when an extra is missing."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
import venv

import pytest

import decomp
from decomp.frontends.torch import SUPPORTED_VERSIONS
from decomp.support.extras import EXTRA_OF, EXTRAS, import_extra
from tests.pages import ROOT, TUTORIALS, blocks_of, follow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEV_EXTRA = PROJECT["optional-dependencies"]["dev"]
PACKAGES = ("decomp", "primitives", "shape_infer")


def test_importing_loads_no_framework_and_nothing_slow(in_python):
    loaded = set(in_python("-c", "import sys, decomp; print(*sys.modules)").stdout.split())
    assert loaded & {*EXTRA_OF, "hypothesis", "networkx", "ml_dtypes", "rich"} == set()


def test_the_advice_installs_what_each_extra_does():
    assert {name: packages for name, packages in PROJECT["optional-dependencies"].items() if name != "dev"} == EXTRAS
    first, beyond = SUPPORTED_VERSIONS
    assert EXTRAS["torch"] == ["torch>={}.{},<{}.{}".format(*first, *beyond)]


@pytest.mark.parametrize(
    ("module", "call", "package"),
    [
        ("torch", lambda graph, path: decomp.from_torch(abs, ()), "torch"),
        ("torch", lambda graph, path: decomp.to_torch(graph), "torch"),
        ("torch", lambda graph, path: decomp.load(path.with_suffix(".pt2")), "torch"),
        ("onnx", lambda graph, path: decomp.load(path), "onnxruntime"),
        ("onnx", lambda graph, path: decomp.export(graph, path), "onnx"),
        ("onnxruntime", lambda graph, path: decomp.verify(graph, path, backend="numpy"), "onnxruntime"),
        ("jax", lambda graph, path: decomp.verify(graph, path.with_suffix(".mlir"), backend="numpy"), "jaxlib"),
        ("paddle", lambda graph, path: import_extra("paddle", "This"), "paddlepaddle"),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch, tmp_path, module, call, package):
    graph = decomp.trace(lambda x: x + x, x="f32[N]")
    for suffix in (".onnx", ".mlir"):
        decomp.export(graph, tmp_path / f"a{suffix}")
    (tmp_path / "a.pt2").write_bytes(b"PK")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(
        decomp.DecompError, match=f'needs {module}, which is not installed.*pip install.* "{package}[>=]'
    ):
        call(graph, tmp_path / "a.onnx")


def test_an_extra_that_is_installed_but_broken_says_why(monkeypatch, tmp_path):
    (tmp_path / "paddle.py").write_text("import its_missing_part")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "paddle", raising=False)
    with pytest.raises(decomp.DecompError, match=r"cannot be imported .*its_missing_part"):
        import_extra("paddle", "This")


@pytest.mark.parametrize("version", ["2.12.1", "2.15.0a0+git1234", "3.0"])
def test_a_pytorch_outside_the_range_is_refused(monkeypatch, version):
    monkeypatch.setattr("torch.__version__", version)
    with pytest.raises(decomp.DecompError, match=f"{re.escape(version)} is not supported.*pip install"):
        decomp.from_torch(abs, ())


def built_wheel(folder):
    """By way of the source archive, so that this checks both."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def new_environment(folder):
    """The variables of a shell in which a new, empty virtual environment is active."""
    venv.create(folder / "venv", with_pip=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return environment | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}", "XDG_CACHE_HOME": str(folder / "cache")}


@pytest.mark.sweep
@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda page: page.stem)
def test_each_tutorial_prints_what_it_shows_when_installed_from_a_wheel(tmp_path, tutorial):
    environment = new_environment(tmp_path)
    (install,) = (block.text for block in blocks_of(tutorial) if block.label == "install")
    extras = shlex.split(install)[-1].removeprefix(".")
    tested_torch = [each for each in DEV_EXTRA if each.startswith("torch==") and "torch" in extras]
    command = ["pip", "install", f"{built_wheel(tmp_path / 'dist')}{extras}", *tested_torch]
    subprocess.run(command, env=environment, check=True)
    (tmp_path / "work").mkdir()
    follow(tutorial, tmp_path / "work", environment)


@pytest.mark.sweep
@pytest.mark.parametrize("source", [built_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_the_demo_runs_natively_when_installed_with_no_extras(tmp_path, source):
    environment = new_environment(tmp_path)

    def run(line, status=0):
        finished = subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished

    run(f"pip install {shlex.quote(str(source(tmp_path / 'dist')))}")
    (installed,) = tmp_path.glob("venv/lib/*/site-packages")
    assert all((installed / package / "py.typed").is_file() for package in PACKAGES)
    assert list(installed.glob("primdecomp-*/licenses/LICENSE"))
    assert not any((installed / module).exists() for module in EXTRA_OF)
    result = json.loads(run("decomp demo --json -o step.dg -o step.c -o step.mlir -o step.svg").stdout)
    assert result["backend"] == "native" and result["verified"] and result["loss_after"] < result["loss_before"] / 5

    complaint = run("decomp lower step.dg -o step.onnx", status=1).stderr
    run(re.search("pip install .*", complaint)[0])
    run("decomp lower step.dg -o step.onnx --verify")
