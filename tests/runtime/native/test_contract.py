"""The fixed C under matmul and convolve, driven by the C programs beside this file."""

import platform
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
INCLUDE = HERE.parents[2] / "decomp" / "runtime" / "native" / "include"
STRICT = ["-std=c11", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{INCLUDE}"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

INSTRUCTION_SETS = {"native": ["-march=native"], "baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_contract_check(folder, compiler, *flags):
    program = folder / "contract_check"
    sources = [HERE / "contract_check.c", INCLUDE / "runtime.c"]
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


def test_millions_of_terms_keep_five_digits(contract_check):
    assert run(contract_check, "long_sum", "8") == "ok\n"


@pytest.mark.parametrize("instructions", sorted(INSTRUCTION_SETS.keys() - {"native"}))
def test_narrower_vectors_match_plain_loops(tmp_path, instructions):
    flags = [*INSTRUCTION_SETS[instructions], "-ffp-contract=fast"]
    assert run(build_contract_check(tmp_path, "gcc", *flags), "values", "600") == "ok\n"


def test_clang_build_is_clean_under_address_sanitizer(tmp_path):
    program = build_contract_check(tmp_path, "clang", "-march=native", "-fsanitize=address")
    assert run(program, "values", "400") == "ok\n"


@pytest.mark.sweep
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
def test_every_build_is_clean_under_sanitizers(tmp_path, compiler, instructions):
    program = build_contract_check(tmp_path, compiler, *INSTRUCTION_SETS[instructions], *SANITIZE)
    assert run(program, "values", "3000") == "ok\n"
    assert run(program, "threads", "1000") == "ok\n"


def test_serial_build_is_private_and_needs_no_threads(tmp_path):
    source, program = tmp_path / "standalone.c", tmp_path / "standalone"
    source.write_text(
        """
        #define PD_API static
        #define PD_SERIAL
        #include "runtime.c"

        int main(void) {
            static _Alignas(64) char scratch[PD_CONTRACT_SCRATCH];
            static float ramp[1000], total;
            for (int i = 0; i < 1000; i++) ramp[i] = (float)(i % 10);
            const pd_loop loop = {PD_SUM, 1000, 1, 1, 0};
            pd_contract_f32(&(pd_team){1, scratch, sizeof scratch}, 1, &loop, ramp, ramp, &total);
            return total != 28500;
        }
        """
    )
    run("gcc", *STRICT, source, "-o", program)
    run(program)
    symbols = run("nm", "--extern-only", program)
    assert not [name for name in ("pthread", "alloc", "pd_", "pdc_") if name in symbols]


@pytest.mark.parametrize(
    "check", ["coverage", "laziness", "sleep", "callers", "nesting", "fork", "refusal"]
)
def test_pool(pool_check, check):
    assert run(pool_check, check) == "ok\n"
