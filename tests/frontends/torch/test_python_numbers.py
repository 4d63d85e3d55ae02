"""A dynamic size acts as the `int` that eager sees, or capture names the line that it cannot follow."""

import copy
import logging
import math
import numbers

import numpy as np
import pytest
import torch

import decomp
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run

N = [{0: "N"}]


def is_exactly_int(thing):
    return type(thing) is int


def logged(n):
    logging.getLogger(__name__).warning("%d rows, %s, %.2f", n, (n,), n / 3)
    return len([f"{n:04d} {n / 2:.1f} {n!r}", "%5d" % n, str(n)])  # noqa: UP031


SYMBOLIC = {
    "round to tens": lambda n: round(n, -1),
    "round to places": lambda n: round(n, 1) + round(n) + round(n / 2),
    "divmod": lambda n: sum(divmod(n, 4)) + sum(divmod(100, n)),
    "negative division": lambda n: -n // 4 + n // -4 + n % -4,
    "division by a float": lambda n: n // 2.0 + n % 1.5 + (n / 2) // 2,
    "bits": lambda n: ~n + (n & 3) + (n << 2) + (n >> 1),
    "powers": lambda n: n**2 + n**-1 + n**0.5 + 0.5**n,
    "parts": lambda n: n.real + n.imag + n.numerator + n.denominator + copy.deepcopy(n),
    "isinstance": lambda n: isinstance(n, int) + 2 * isinstance(n, numbers.Integral) + 4 * isinstance(n, float),
    "isinstance of a float": lambda n: isinstance(n / 2, float) + 2 * isinstance(n / 2, int | numbers.Integral),
    "type": lambda n: (type(n) is int) + 2 * (type(n / 2) is float) + 4 * is_exactly_int(n),
    "type beside int": lambda n: int(n / 2) + (type(n) is int) + (int is int),
    "numpy": lambda n: np.prod((n, 2)) + np.isscalar(n) + np.sqrt(n) + np.log(n / 2),
    "a log": logged,
}

LIMITED = {
    "a floor that floats miss": lambda n: n // 0.1,
    "round a float": lambda n: round(n / 7, 1),
    "other bits": lambda n: (n | 2) + (n ^ 5) + (n & 6) + n.bit_length(),
    "a power of two": lambda n: 2**n,
    "a comparison with a float": lambda n: (n > 14.5) + (n * 0.1 < 2.6),
    "a key": lambda n: {20: 1}.get(n, 2),
    "a logarithm": lambda n: math.log2(n),
    "numpy's logarithm": lambda n: np.log2(n),
    "text that the example finds": lambda n: {"20": 2}.get(str(n), 1),
    "text that another size finds": lambda n: {"at27": 2}.get(f"at{n}", 1),
    "text by %": lambda n: "%d" % n == "27",  # noqa: UP031
    "the text of a shape": lambda n: str(torch.Size([n, 6])) == "torch.Size([27, 6])",
    "the length of the text": lambda n: len(f"{n}"),
    "text read back": lambda n: float(f"{n / 3:.1f}"),
}


def scaled_by(formula):
    return lambda x: x * formula(x.shape[0])


@pytest.mark.parametrize("name", SYMBOLIC)
def test_a_size_computes_as_an_int_does(name):
    fn = scaled_by(SYMBOLIC[name])
    assert_matches_eager(fn, [randn(20)], N, [[randn(n)] for n in (3, 5, 15, 25, 27, 104)])


@pytest.mark.parametrize("formula", LIMITED.values(), ids=LIMITED)
def test_what_holds_for_the_example_alone_is_required_and_its_line_is_named(formula):
    fn = scaled_by(formula)
    for size in (3, 27, 104):
        try:
            results = run(decomp.from_torch(fn, [randn(20)], N), [randn(size)])
        except decomp.DecompError as error:
            assert "test_python_numbers.py:" in str(error)
        else:
            assert_close(results, eager(fn, [randn(size)]))


def test_a_log_shows_the_examples_sizes_and_no_others(capsys, caplog):
    decomp.from_torch(lambda x: (print(x.shape), x * logged(x.shape[0]))[1], [randn(3)], N)
    assert set(capsys.readouterr().out.splitlines()) == {"torch.Size([3])"}
    assert set(caplog.messages) == {"3 rows, (3,), 1.00"}


def test_pytorchs_own_symbols_are_left_as_they_were():
    before = dict(vars(torch.SymInt))
    decomp.from_torch(scaled_by(logged), [randn(3)], N)
    assert dict(vars(torch.SymInt)) == before
