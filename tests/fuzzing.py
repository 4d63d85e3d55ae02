"""The driver of every fuzz test, and seeded mutations of text.

A long run has DECOMP_FUZZ_ROUNDS rounds of about a second each, and starts at the seed DECOMP_FUZZ_SEED.
"""

import os
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

WORD = re.compile(r'"[^"\n]*"|[\w.%]+|\s+|.', re.DOTALL)
MARKS = "( ) [ ] { } , : = + - * // % / ? _ # \" \\ < <= == != >= . ' \n \t \0 \u2028 \ufeff é ² ٣ 🙂 [] () [[]]"
NUMBERS = "0 1 -1 2 33 65536 2147483648 9223372036854775807 99999999999999999999 0.5 -0.0 1e999 1e-999 nan inf"
NAMES = 'none true f16 bool i8 N H Q or min max broadcast scale stored frozen via end input output "" "\\ud800"'
EXCESSES = ["(" * 40, "[" * 60, "-" * 40, "*N" * 40, "*(N + H + 1)" * 6, "9" * 500]
SPARE_WORDS = f"{MARKS} {NUMBERS} {NAMES}".split(" ") + EXCESSES


class Fuzzer(NamedTuple):
    #: Gives a parser one mutated input, and returns whether it was accepted. It may write to the folder.
    try_case: Callable[[random.Random, Path], bool]
    cases_per_round: int
    #: How many seeds the ordinary tests try. A long run goes on from there.
    sample_size: int = 300

    def run_sample(self, folder):
        self._run(range(self.sample_size), folder)

    def run_long(self, folder):
        first = int(os.environ.get("DECOMP_FUZZ_SEED", self.sample_size))
        rounds = int(os.environ.get("DECOMP_FUZZ_ROUNDS", "20"))
        self._run(range(first, first + rounds * self.cases_per_round), folder)

    def _run(self, seeds, folder):
        accepted = 0
        for seed in seeds:
            try:
                accepted += self.try_case(random.Random(seed), folder)
            except Exception as error:
                error.add_note(f"Repeat it with DECOMP_FUZZ_SEED={seed}.")
                raise
        print(f"{len(seeds)} cases, {accepted} accepted")
        assert 0 < accepted < len(seeds)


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
