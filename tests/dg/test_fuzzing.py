"""Seeded mutations of good input: each parser accepts one or raises a DecompError, and what it accepts round-trips."""

import re
import shutil
from functools import cache
from pathlib import Path

import pytest

import decomp
from decomp.verification.form_examples import form_examples
from primitives import TensorType
from primitives.control import CONTROL
from shape_infer import DecompError, FormatError, parse_size
from shape_infer.text import SizeParser
from tests.dg.op_examples import OPS, example_graphs
from tests.fuzzing import Fuzzer, as_bytes, mutate

SAMPLES = [Path(__file__).with_name(name) for name in ("version1", "version2")]
SIZES = ["(H + 2*P - 3)//2 + 1", "min(N, 4)*max(H % 3, 1) - N*N", 'broadcast(N, "a b") + scale(H, 0.3)', "N//(H - 1)"]
TYPES = ["f32[N, 3, 2*H]", "i64[]", "Float16[?, ?, ]", f"bool[{', '.join(SIZES)}]"]
CONDITIONS = ["N >= 1", f"{SIZES[0]} == {SIZES[1]} or N != 2 or H < {SIZES[2]}"]


@cache
def graph_texts(source):
    """A permanent sample or an op's examples: as they are, and without result types, which refuse most changes."""
    if isinstance(source, Path):
        texts = [source.read_text(encoding="utf-8")]
    else:
        texts = list(map(str, example_graphs(source) if isinstance(source, str) else form_examples(source)))
    return texts + [re.sub(r"(%\d+): \w+\[[^]]*\](?=.* = )", r"\1", text) for text in texts]


def fuzz_graphs(chance, folder):
    return fuzz_one(chance.choice(sorted(SAMPLES[0].glob("*.dg")) if chance.random() < 0.3 else OPS), chance, folder)


def fuzz_nested_graphs(chance, folder):
    return fuzz_one(chance.choice([*sorted(SAMPLES[1].glob("*.dg")), *CONTROL.values()]), chance, folder)


def fuzz_one(source, chance, folder):
    path = folder / "fuzzed.dg"
    path.write_bytes(as_bytes(mutate(chance.choice(graph_texts(source)), chance), chance))
    try:
        graph = decomp.load(path)
    except FormatError:
        return False
    try:
        decomp.save(graph, folder / "again.dg")
    except FormatError as error:  # a size that an op computed may be past the limits of one that is written out
        assert "Expected a smaller" in str(error)
        return False
    saved, reloaded = (str(each).splitlines() for each in (graph, decomp.load(folder / "again.dg")))
    # An op may state again, in other terms, what the saved requirements already imply.
    assert [line for line in reloaded if line in saved or not line.lstrip().startswith("require")] == saved
    return True


def fuzz_text(parse, samples):
    def fuzz(chance, _folder):
        try:
            parsed = parse(mutate(chance.choice(samples), chance))
        except DecompError:
            return False
        assert parse(str(parsed)) == parsed
        return True

    return fuzz


FUZZERS = {
    "dg": Fuzzer(fuzz_graphs, cases_per_round=200),
    "nested dg": Fuzzer(fuzz_nested_graphs, cases_per_round=200),
    "type": Fuzzer(fuzz_text(TensorType.of, TYPES), cases_per_round=1500),
    "size": Fuzzer(fuzz_text(parse_size, SIZES), cases_per_round=2000),
    "condition": Fuzzer(fuzz_text(lambda text: SizeParser(text).condition(), CONDITIONS), cases_per_round=1500),
}


@pytest.fixture
def folder(tmp_path):
    for weights in (file for samples in SAMPLES for file in samples.glob("*.safetensors")):
        shutil.copy(weights, tmp_path)
    return tmp_path


@pytest.mark.parametrize("parser", FUZZERS)
def test_mutated_input_raises_only_our_errors(parser, folder):
    FUZZERS[parser].run_sample(folder)


@pytest.mark.sweep
@pytest.mark.parametrize("parser", FUZZERS)
def test_long_fuzzing_raises_only_our_errors(parser, folder):
    FUZZERS[parser].run_long(folder)
