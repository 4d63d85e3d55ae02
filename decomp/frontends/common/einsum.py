"""Einstein summation, as matrix products."""

import re
from collections.abc import Sequence

from decomp import ops
from primitives import Value, reduce_sum, reshape, transpose
from primitives.arrays import expand_dims
from primitives.checks import check

#: A letter, or a negative position among the axes that `...` stands for.
Label = str | int


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """The operands are contracted from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    check(left.count(",") + 1 == len(operands), f"The equation {equation} should have {len(operands)} operands.")
    terms = [_labels(term, x.ndim - len(term.replace("...", ""))) for term, x in zip(left.split(","), operands)]
    check(all(len(term) == x.ndim for term, x in zip(terms, operands)), f"{equation} does not fit {list(operands)}.")
    every = [label for term in terms for label in term]
    if not arrow:
        right = "..." + "".join(sorted(each for each in every if isinstance(each, str) and every.count(each) == 1))
    result = _labels(right, len({label for label in every if isinstance(label, int)}))
    check(len(set(result) & set(every)) == len(result), f"The result of {equation} has a new or repeated label.")
    order = list(dict.fromkeys([*result, *every]))
    product, *others = (_in_order(x, term, order) for x, term in zip(operands, terms))
    for position, other in enumerate(others, 2):
        needed = {*result, *(label for term in terms[position:] for label in term)}
        product = ops.contract(product, other, axes=[axis for axis, label in enumerate(order) if label not in needed])
    summed = range(len(result), len(order))
    return reshape(product, product.shape[: len(result)]) if others else reduce_sum(product, summed)


def _labels(term: str, unnamed: int) -> list[Label]:
    check(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) is not None, f"{term!r} is not a term of an equation.")
    before, dots, after = term.partition("...")
    return [*before, *range(-unnamed if dots else 0, 0), *after]


def _in_order(x: Value, labels: list[Label], order: list[Label]) -> Value:
    """x with one axis for each label of `order`: the diagonal of those that it repeats, and size 1 if it has none."""
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        second = labels.index(twice, first + 1)
        x = ops.diagonal(x, axes=(first, second))
        labels = [*(label for axis, label in enumerate(labels) if axis not in (first, second)), twice]
    x = transpose(x, [labels.index(label) for label in order if label in labels])
    return expand_dims(x, [axis for axis, label in enumerate(order) if label not in labels])
