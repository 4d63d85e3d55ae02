"""Which compiler builds, what it needs, and what happens where there is none that works."""

import re
import warnings

import numpy as np
import pytest

import decomp
from decomp.demo import training_step
from decomp.runtime.native import toolchain
from decomp.runtime.native.toolchain import INCLUDE, Toolchain
from tests.runtime.native.support import run_python

#: Each script is the compiler, and the error should say this of it.
BROKEN = {
    "failing": ('#!/bin/sh\necho "cannot compile $@" >&2\nexit 1', "failed.\ncannot compile"),
    "silent": ("#!/bin/sh\nexit 3", "exit status 3"),
    "killed": ("#!/bin/sh\nkill -9 $$", "exit status -9"),
    "idle": ("#!/bin/sh\nexit 0", "cannot be built"),
    "no program": ("rubbish", "cannot be built"),
    "garbling": ('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho rubbish > "$2"', "cannot be loaded"),
}


def assert_falls_back(complaint):
    graphs = [decomp.trace(lambda x, factor=factor: x * factor, x="f32[N]") for factor in (2, 3)]
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.compile(graphs[0], "native")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs = [decomp.compile(graph) for graph in graphs]
    assert [(run.backend, run(np.float32([1]))[0].item()) for run in runs] == [("numpy", 2), ("numpy", 3)]
    (warning,) = caught
    assert "Running on NumPy" in str(warning.message) and warning.filename == __file__


@pytest.fixture(autouse=True)
def not_yet_warned():
    decomp.runtime.compiled._warn_once.cache_clear()


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_compiler_is_an_error_for_native_and_one_warning_for_auto(kind, cache, tmp_path, monkeypatch):
    script, complaint = BROKEN[kind]
    (tmp_path / "cc").write_text(script)
    (tmp_path / "cc").chmod(0o700)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    assert_falls_back(complaint)
    assert not list(cache.glob("*"))


@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ({"PATH": "", "CC": ""}, "no C compiler: cc or gcc or clang is not installed"),
        ({"CC": "no-such-compiler -O3"}, "no-such-compiler is not installed"),
        ({"CC": "'cc"}, "CC or DECOMP_CFLAGS cannot be read"),
        ({"DECOMP_CFLAGS": "-march=abacus"}, "abacus"),
    ],
)
def test_so_is_a_missing_compiler_or_a_wrong_setting(environment, complaint, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert_falls_back(complaint)


def test_cc_may_hold_arguments_and_cflags_replace_the_choice_of_processor(monkeypatch):
    monkeypatch.setenv("CC", "cc -DFIRST=40")
    monkeypatch.setenv("DECOMP_CFLAGS", "'-DSECOND=1 + 1'")
    found = Toolchain.find()
    assert found.load(["int answer(void) { return FIRST + SECOND; }"]).answer() == 42
    assert "-march=native" not in found.command


def test_the_c_needs_no_headers_of_python_or_numpy():
    text = "".join(path.read_text() for path in INCLUDE.iterdir())
    standard = {"math", "stdatomic", "stdbool", "stddef", "stdint", "string", "time", "float", "limits", "stdalign"}
    allowed = standard | {"pthread", "sched", "signal", "immintrin", "arm_neon"}
    assert set(re.findall(r"#\s*include <(.+)\.h>", text)) <= allowed


def test_a_cold_build_runs_compilers_side_by_side(cache, tmp_path, monkeypatch):
    """Each compiler waits until there are four: for the runtime, the contraction and the graph's two units."""
    script = f"""#!/bin/sh
        touch {tmp_path}/started.$$
        for try in $(seq 600); do
            [ $(ls {tmp_path}/started.* | wc -l) -ge 4 ] && echo together >&2 && exit 1
            sleep 0.1
        done
        touch {tmp_path}/alone
        exit 1
    """
    (tmp_path / "cc").write_text(script)
    (tmp_path / "cc").chmod(0o700)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    monkeypatch.setattr(toolchain, "usable_cores", lambda: 2)
    with pytest.raises(decomp.DecompError, match="together"):
        decomp.compile(training_step(), "native")
    assert not (tmp_path / "alone").exists()


def test_a_thread_that_outlives_the_main_one_can_still_build():
    code = """if True:
        import threading, decomp
        def work():
            threading.main_thread().join()
            print(decomp.compile(decomp.trace(lambda x: x * 2, x="f32[N]"), "native")([4])[0].item())
        threading.Thread(target=work).start()
    """
    assert run_python(code) == "8.0\n"
