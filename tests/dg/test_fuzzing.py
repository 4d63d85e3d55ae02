"""Seeded mutations of good input: each parser accepts one or raises a DecompError, and what it accepts round-trips.

`make fuzz` fuzzes each parser for DECOMP_FUZZ_SECONDS (600 by default), starting at the seed DECOMP_FUZZ_SEED.
"""

import itertools
import os
import random
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import decomp
from decomp.support.array_files import SUFFIXES, read_arrays, write_arrays
from decomp.support.text import decode, parse_json
from primitives import TensorType
from shape_infer import DecompError, FormatError, parse_size
from shape_infer.text import SizeParser
from tests.dg.op_examples import OPS, example_graphs

SAMPLES = Path(__file__).with_name("version1")
WORD = re.compile(r'"[^"\n]*"|[\w.%]+|\s+|.', re.DOTALL)
MARKS = "( ) [ ] { } , : = + - * // % / ? _ # \" \\ < <= == != >= . ' \n \t \0 \u2028 \ufeff é ² ٣ 🙂 [] () [[]]"
NUMBERS = "0 1 -1 2 33 65536 2147483648 9223372036854775807 99999999999999999999 0.5 -0.0 1e999 1e-999 nan inf"
NAMES = 'none true f16 bool i8 N H Q or min max broadcast scale stored frozen via end input output "" "\\ud800"'
EXCESSES = ["(" * 40, "[" * 60, "-" * 40, "*N" * 40, "*(N + H + 1)" * 6, "9" * 500]
SPARE_WORDS = f"{MARKS} {NUMBERS} {NAMES}".split(" ") + EXCESSES
SIZES = ["(H + 2*P - 3)//2 + 1", "min(N, 4)*max(H % 3, 1) - N*N", 'broadcast(N, "a b") + scale(H, 0.3)', "N//(H - 1)"]
TYPES = ["f32[N, 3, 2*H]", "i64[]", "Float16[?, ?, ]", f"bool[{', '.join(SIZES)}]"]
CONDITIONS = ["N >= 1", f"{SIZES[0]} == {SIZES[1]} or N != 2 or H < {SIZES[2]}"]
JSON = ['{"a": [1, -2.5e3, true, null,], /* b */ "c\\n": {"d": "#"}, // e\n}']


def mutate(text, chance):
    """Change a few words, mostly for others of their kind, so that many results get past the syntax."""
    words = WORD.findall(text)
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        at, other = chance.randrange(len(words)), chance.randrange(len(words))
        match chance.randrange(8):
            case 0:
                words[at] = ""
            case 1:
                words[at] += chance.choice(SPARE_WORDS)
            case 2:
                words[at:at] = words[other : other + chance.randrange(30)]
            case 3 | 4:
                words[at] = chance.choice(SPARE_WORDS)
            case _:
                at = chance.choice([each for each, word in enumerate(words) if word[-1:].isalnum()] or [at])
                alike = [word for word in words + SPARE_WORDS if kind_of(word) == kind_of(words[at])]
                words[at] = chance.choice(alike)
    return "".join(words)


def kind_of(word):
    return word[-1:].isalnum(), word.lstrip("-")[:1].isdigit(), word[:1].islower(), word[:1] == "%"


def as_bytes(text, chance):
    data = bytearray(text.encode(chance.choice(["utf-8"] * 8 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])))
    if data and chance.random() < 0.05:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


@cache
def graph_texts(source):
    """A permanent sample or an op's examples: as they are, and without result types, which refuse most changes."""
    texts = [source.read_text(encoding="utf-8")] if isinstance(source, Path) else list(map(str, example_graphs(source)))
    return texts + [re.sub(r"(%\d+): \w+\[[^]]*\]", r"\1", text) for text in texts]


def fuzz_graphs(chance, folder):
    source = chance.choice(sorted(SAMPLES.glob("*.dg")) if chance.random() < 0.3 else OPS)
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
    assert [line for line in reloaded if line in saved or not line.startswith("require")] == saved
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


FUZZERS = {
    "dg": fuzz_graphs,
    "type": fuzz_text(TensorType.of, TYPES),
    "size": fuzz_text(parse_size, SIZES),
    "condition": fuzz_text(lambda text: SizeParser(text).condition(), CONDITIONS),
    "json": fuzz_json,
    "arrays": fuzz_arrays,
}


def assert_survives(parser, seeds, folder):
    for weights in SAMPLES.glob("*.safetensors"):
        (folder / weights.name).write_bytes(weights.read_bytes())
    accepted = []
    for seed in seeds:
        try:
            accepted.append(FUZZERS[parser](random.Random(seed), folder))
        except Exception as error:
            error.add_note(f"Repeat it with DECOMP_FUZZ_SEED={seed}.")
            raise
    print(f"{parser}: {len(accepted)} cases, {sum(accepted)} accepted")
    assert any(accepted) and not all(accepted)


@pytest.mark.parametrize("parser", FUZZERS)
def test_mutated_input_raises_only_our_errors(parser, tmp_path):
    assert_survives(parser, range(300), tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("parser", FUZZERS)
def test_long_fuzzing_raises_only_our_errors(parser, tmp_path):
    deadline = time.monotonic() + float(os.environ.get("DECOMP_FUZZ_SECONDS", "600"))
    seeds = itertools.count(int(os.environ.get("DECOMP_FUZZ_SEED", "300")))
    assert_survives(parser, itertools.takewhile(lambda _: time.monotonic() < deadline, seeds), tmp_path)
