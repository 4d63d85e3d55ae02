"""Sizes against Python's own integers."""

import itertools
import math
import operator
import random

import pytest

from shape_infer import (
    Binder,
    DecompError,
    Facts,
    FormatError,
    Requirement,
    ShapeError,
    eq,
    evaluate,
    floor_scale,
    ge,
    le,
    maximum,
    minimum,
    ne,
    parse_size,
    substitute,
    symbol,
)
from shape_infer.size import broadcast_size, floor_divide

A, B = symbol("a"), symbol("b")
POINTS = [{"a": a, "b": b} for a, b in itertools.product([0, 1, 2, 3, 7, 49, 100], repeat=2)]


def divide(a, b):
    return a // b if b else 0


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (floor_divide, divide),
    (lambda a, b: a - b * floor_divide(a, b), lambda a, b: a % b if b else a),
    (minimum, min),
    (maximum, max),
]


def random_size(rng, depth):
    """A size, and the same calculation on plain integers."""
    if depth == 0 or rng.random() < 0.2:
        leaf = rng.choice(["a", "b", "a", "b", -3, -1, 0, 1, 2, 3, 5, 49])
        return (leaf, lambda point: leaf) if isinstance(leaf, int) else (symbol(leaf), lambda point: point[leaf])
    symbolic, plain = rng.choice(OPERATIONS)
    (left, left_at), (right, right_at) = random_size(rng, depth - 1), random_size(rng, depth - 1)
    return symbolic(left, right), lambda point: plain(left_at(point), right_at(point))


@pytest.mark.parametrize("seed", range(10))
def test_arithmetic_bounds_and_text_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(40):
        size, at = random_size(rng, 3)
        low, high = Facts().bounds(size)
        reread = parse_size(str(size))
        for point in POINTS:
            assert evaluate(size, point) == evaluate(reread, point) == at(point), (size, point)
            assert evaluate(substitute(size, {"a": point["a"]}), point) == at(point), (size, point)
            assert low <= at(point) <= high, (size, point)
        assert reread == size


@pytest.mark.parametrize("seed", range(10))
def test_what_the_facts_conclude_is_true_wherever_they_hold(seed):
    rng = random.Random(seed)
    relations = [(eq, operator.eq), (le, operator.le), (le, operator.le), (ne, operator.ne)]
    for _ in range(30):
        facts, allowed = Facts(), POINTS
        for _ in range(4):
            (left, left_at), (right, right_at) = random_size(rng, 2), random_size(rng, 1)
            relation, test = rng.choice(relations)
            answer = facts.decide(relation(left, right))
            for point in allowed:
                assert answer in (None, test(left_at(point), right_at(point))), (facts.requirements, left, right)
                assert evaluate(facts.simplify(left), point) == left_at(point)
            if answer is not False:
                facts.require(relation(left, right))
                allowed = [point for point in allowed if test(left_at(point), right_at(point))]


def test_equal_window_formulas_are_one_size():
    assert (A - 1) // 2 + 1 is (A + 1) // 2
    assert (A // 2) // 2 is A // 4
    assert (6 * A + 3) // 3 is 2 * A + 1


@pytest.mark.parametrize(("x", "y"), [(A, B), (B, A)])
def test_a_minimum_or_maximum_has_one_form_in_either_order(x, y):
    """Its text has the operands sorted, so another form in the other order would not read back as it was."""
    size = x % 3 + y + 3 * (y // 3)  # never negative
    assert maximum(-size, 0) == maximum(0, -size) == 0
    assert minimum(size, 0) == minimum(0, size)
    assert all(evaluate(minimum(size, 0), point) == 0 for point in POINTS)


def test_a_comparison_is_true_false_or_unknown():
    facts = Facts()
    assert [facts.decide(c) for c in (le(2 * (A // 2), A), le(A + 1, A // 2), ge(A, 1))] == [True, False, None]
    facts.require(le(A, 64))
    assert facts.simplify(minimum(A, 64)) is A
    with pytest.raises(ShapeError, match="dynamic size"):
        bool(A > 1)


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.57, 0.7, 1.1, 1.15, 1.2, 1.5, 2.0, 2.3, math.pi])
def test_a_scaled_size_rounds_as_float64_does(scale):
    size = parse_size(str(floor_scale(A, scale)))
    assert [evaluate(size, {"a": n}) for n in range(400)] == [math.floor(n * scale) for n in range(400)]


@pytest.mark.parametrize(("a", "b", "expected"), [(0, 1, 0), (1, 0, 0), (1, 1, 1), (1, 5, 5), (5, 1, 5), (4, 4, 4)])
def test_broadcasting_with_one_keeps_the_other_size(a, b, expected):
    assert evaluate(broadcast_size(A, B), {"a": a, "b": b}) == expected


def test_binding_solves_for_sizes_inside_expressions():
    binder = Binder({"x": (2 * A + 1, A * B)}, [Requirement(le(A, 9))])
    assert binder.bind({"x": (7, 15)}) == {"a": 3, "b": 5}
    with pytest.raises(ShapeError, match=r"not of the form 2\*a \+ 1"):
        binder.bind({"x": (8, 15)})
    with pytest.raises(ShapeError, match="a <= 9, but a = 10"):
        binder.bind({"x": (21, 10)})
    with pytest.raises(ShapeError, match="does not determine a"):
        Binder({"x": (A // 2,)})


@pytest.mark.parametrize("name", ["N", "S", "E", "I", "lambda", "min", "or", "高さ", "batch size", 'a"b'])
def test_no_name_is_special(name):
    assert evaluate(parse_size(str(symbol(name) + 1)), {name: 4}) == 5


@pytest.mark.parametrize("text", ["", "a +", "a / 2", "__import__('os')", "(" * 99 + "a", "9" * 99, "a // 0", "1.5"])
def test_bad_text_is_refused(text):
    with pytest.raises(FormatError):
        parse_size(text)


def test_an_expression_that_would_explode_is_refused():
    with pytest.raises(DecompError, match="smaller"):
        parse_size("*".join(f"(a{i} + b{i})" for i in range(40)))
