import gc
import os
import shutil
import subprocess
import sys

import pytest

from decomp.language.composite import USER_OPS

# Both runtimes report their use to their makers by default.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
# With five frameworks loaded, a full collection takes a second.
gc.set_threshold(100_000, 20, 100)


@pytest.fixture(autouse=True)
def _second_compiler(request):
    """A machine with gcc alone can pass. CI installs clang, so nothing is skipped there."""
    callspec = getattr(request.node, "callspec", None)
    if callspec and "'clang'" in repr(callspec.params) and not shutil.which("clang"):
        pytest.skip("clang is not installed.")


@pytest.fixture
def forget_new_ops():
    """Later tests do not see the ops that this one defines."""
    before = dict(USER_OPS)
    yield
    USER_OPS.clear()
    USER_OPS.update(before)


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture
def in_python(tmp_path, pytestconfig):
    """Runs Python with these arguments and variables in a process of its own, in an empty folder. It must succeed."""

    def run(*arguments, **variables):
        path = os.pathsep.join(filter(None, [str(pytestconfig.rootpath), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, **variables}
        command = [sys.executable, *arguments]
        finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    return run
