"""Seeded mutations of good JSON and array files: each is read, or raises a FormatError."""

from contextlib import suppress

import numpy as np
import pytest

from decomp.support.array_files import SUFFIXES, read_arrays, write_arrays
from decomp.support.text import decode, parse_json
from shape_infer import FormatError
from tests.fuzzing import Fuzzer, as_bytes, mutate

JSON = ['{"a": [1, -2.5e3, true, null,], /* b */ "c\\n": {"d": "#"}, // e\n}']


def fuzz_json(chance, _folder):
    with suppress(FormatError):
        parse_json(decode(as_bytes(mutate(chance.choice(JSON), chance), chance), "fuzzed"), "fuzzed")
        return True
    return False


def fuzz_arrays(chance, folder):
    good = folder / f"good{chance.choice(SUFFIXES)}"
    if not good.exists():
        write_arrays(good, {"x": np.ones((2, 3), np.float32)})
    path = good.with_stem("fuzzed")
    path.write_bytes(mutate(good.read_bytes().decode("latin-1"), chance).encode("latin-1", "replace"))
    with suppress(FormatError):
        read_arrays(path)
        return True
    return False


FUZZERS = {"json": Fuzzer(fuzz_json, cases_per_round=3000), "arrays": Fuzzer(fuzz_arrays, cases_per_round=1000)}


@pytest.mark.parametrize("reader", FUZZERS)
def test_a_mutated_file_raises_only_our_errors(reader, tmp_path):
    FUZZERS[reader].run_sample(tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("reader", FUZZERS)
def test_long_fuzzing_raises_only_our_errors(reader, tmp_path):
    FUZZERS[reader].run_long(tmp_path)
