"""The fixed C under matmul and convolve, driven by the C programs beside this file."""

import platform
from pathlib import Path

import pytest

from decomp.runtime.native.toolchain import INCLUDE
from tests.runtime.native.support import run

HERE = Path(__file__).parent
STRICT = ["-std=c11", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{INCLUDE}"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

INSTRUCTION_SETS = {"native": ["-march=native"], "baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]


def build_contract_check(folder, compiler, *flags):
    program = folder / "contract_check"
    library = folder / "library.c"
    library.write_text('#define _POSIX_C_SOURCE 200809L\n#include "pool.h"\n#include "contract_impl.h"\n')
    sources = [HERE / "contract_check.c", library]
    run(compiler, *STRICT, *flags, *sources, "-pthread", "-lm", "-o", program)
    return program


@pytest.fixture(scope="module")
def contract_check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    return build_contract_check(folder, "gcc", "-march=native", "-ffp-contract=off")


@pytest.fixture(scope="module")
def pool_check(tmp_path_factory):
    program = tmp_path_factory.mktemp("pool") / "pool_check"
    run("gcc", *STRICT, HERE / "pool_check.c", "-pthread", "-o", program)
    return program


def test_random_loop_nests_match_plain_loops(contract_check):
    assert run(contract_check, "values", "1500") == "ok\n"


def test_thread_count_changes_no_bit(contract_check):
    assert run(contract_check, "threads", "1000") == "ok\n"


def test_small_filters_match_plain_loops_at_any_thread_count(contract_check):
    assert run(contract_check, "filter", "40") == "ok\n"


def test_millions_of_terms_keep_five_digits(contract_check):
    assert run(contract_check, "long_sum", "8") == "ok\n"


@pytest.mark.parametrize("instructions", sorted(INSTRUCTION_SETS.keys() - {"native"}))
def test_narrower_vectors_match_plain_loops(tmp_path, instructions):
    flags = [*INSTRUCTION_SETS[instructions], "-ffp-contract=fast"]
    program = build_contract_check(tmp_path, "gcc", *flags)
    assert run(program, "values", "600") == run(program, "filter", "15") == "ok\n"


@pytest.mark.sweep
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
def test_every_build_is_clean_under_sanitizers(tmp_path, compiler, instructions):
    program = build_contract_check(tmp_path, compiler, *INSTRUCTION_SETS[instructions], *SANITIZE)
    assert run(program, "values", "3000") == "ok\n"
    assert run(program, "threads", "1000") == "ok\n"
    assert run(program, "filter", "100") == "ok\n"


@pytest.mark.parametrize("check", ["coverage", "laziness", "sleep", "callers", "nesting", "fork", "refusal"])
def test_pool(pool_check, check):
    assert run(pool_check, check) == "ok\n"
