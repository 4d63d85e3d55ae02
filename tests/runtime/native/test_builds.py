"""The generated C is right for other processors and compilers than this machine's, and stays within its arrays."""

import platform
from functools import cache

import pytest

from decomp.codegen.c.graph_code import GraphCode
from decomp.runtime.machine import processor_identity
from decomp.runtime.native.libraries import translation_units
from decomp.runtime.native.toolchain import INCLUDE
from tests.random_graphs import every_primitive_graph
from tests.runtime.native.support import check_against_reference, fused_graph, run, run_python
from tests.runtime.native.test_corners import check_sorts, check_transposes
from tests.runtime.native.test_maths import check_accuracy, check_narrow_floats, check_powers
from tests.sweeps import sweep

FLAGS = {
    "native": "",
    "sse2": "-march=x86-64",
    "avx2": "-march=x86-64 -mavx2 -mfma",
    "avx2 alone": "-mavx2",
    "avx512": "-march=skylake-avx512",
}
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="These are x86 instruction sets.")


def work_out(seed):
    check_against_reference(every_primitive_graph(seed), seed)
    check_against_reference(fused_graph(1000 + seed), seed)


def skip_unless_runnable(instructions):
    if instructions != "native" and instructions.split()[0] not in processor_identity().split():
        pytest.skip(f"This processor has no {instructions}.")


@pytest.fixture(
    params=[
        *[("gcc", "sse2"), ("gcc", "avx2"), ("clang", "native")],
        *map(sweep, [("clang", "sse2"), ("clang", "avx2"), ("gcc", "avx2 alone")]),
    ],
    ids=" ".join,
)
def build(request, monkeypatch):
    compiler, instructions = request.param
    skip_unless_runnable(instructions)
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("DECOMP_CFLAGS", FLAGS[instructions])


@pytest.mark.parametrize("seed", [0, *map(sweep, range(1, 12))])
def test_each_build_matches_the_reference(build, seed):
    work_out(seed)


def test_each_build_has_accurate_maths(build):
    check_accuracy(step=40009)
    check_narrow_floats()
    check_powers()


@pytest.mark.sweep
def test_each_build_sorts_and_transposes(build):
    check_sorts("f32")
    check_sorts("f64")
    check_transposes()


@pytest.mark.parametrize(
    ("instructions", "seeds"), [("native", [1]), sweep("native", [*range(2, 16)]), sweep("sse2", [*range(16, 24)])]
)
def test_runs_are_clean_under_address_and_undefined_behaviour_sanitizers(instructions, seeds):
    skip_unless_runnable(instructions)
    code = f"""if True:
        import os
        del os.environ["LD_PRELOAD"]  # which would slow the compiler down
        from tests.runtime.native.test_builds import work_out
        from tests.codegen.test_indices import check_bad_indices
        from tests.runtime.native.test_corners import check_sorts, check_transposes
        check_bad_indices("native")
        if {len(seeds) > 1}:
            check_sorts("f32")
            check_transposes()
        for seed in {seeds}:
            work_out(seed)
    """
    machine = FLAGS[instructions] or ("-march=native" if platform.machine() == "x86_64" else "")
    flags = f"{machine} -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    sanitizer = run("gcc", "-print-file-name=libasan.so").strip()
    run_python(code, CC="gcc", DECOMP_CFLAGS=flags, LD_PRELOAD=sanitizer, ASAN_OPTIONS="detect_leaks=0")


@cache
def kernels_of_many_kinds():
    graphs = every_primitive_graph(), fused_graph(1000)
    return [unit for graph in graphs for unit in translation_units(GraphCode(graph))]


def compile_only(compiler, instructions, level, units, folder):
    flags = [level, *FLAGS[instructions].split(), "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}"]
    for unit in units:
        run(compiler, *flags, "-x", "c", "-c", "-", "-o", folder / "unit.o", input=unit)


@x86_only
@pytest.mark.parametrize("instructions", ["sse2", "avx2", "avx512"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_kernels_compile_for_each_instruction_set_on_any_x86(compiler, instructions, tmp_path):
    compile_only(compiler, instructions, "-O1", kernels_of_many_kinds(), tmp_path)


@x86_only
@pytest.mark.parametrize("seed", [*map(sweep, range(1001, 1012))])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_more_kernels_compile_for_avx512_on_any_x86(compiler, seed, tmp_path):
    compile_only(compiler, "avx512", "-O2", translation_units(GraphCode(fused_graph(seed))), tmp_path)


@x86_only
@pytest.mark.parametrize("compiler", ["gcc", sweep("clang")])
def test_the_avx512_contraction_compiles_on_any_x86(compiler, tmp_path):
    contraction = '#define PD_CONTRACTION pd_contract_f32\n#include "contraction.c"\n'
    compile_only(compiler, "avx512", "-O1", [contraction], tmp_path)
