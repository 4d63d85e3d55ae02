"""Each example of the arithmetic families, traced once, against PyTorch in float64 up to its second derivative."""

import pytest
import torch

import decomp
from decomp import ops
from primitives import TensorType
from tests.ops.calls import ARITHMETIC, SIZES, at_sizes, draw
from tests.ops.derivatives import Derivatives, reference_of

EXAMPLES = {f"{op.name}-{number}": (op, each) for op in ARITHMETIC for number, each in enumerate(op.spec.examples)}


def margin_of_each(x, target, weight, p, margin):
    others = torch.arange(x.shape[-1]) != target[..., None]
    shortfalls = (margin - x.gather(-1, target[..., None]) + x).relu() * others
    return (shortfalls**p).mean(-1) * (1 if weight is None else weight[target])


def multilabel_margin_of_each(x, target):
    listed = (target >= 0).cumprod(-1)
    counts = torch.zeros_like(target).scatter_add(-1, target * listed, listed)
    pairs = counts[..., :, None] * (counts[..., None, :] == 0)
    return ((1 - x[..., :, None] + x[..., None, :]).relu() * pairs).sum(-2).mean(-1)


def reduced(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


#: PyTorch's own kernels have no second derivative for these, so that is compared with a formula.
SPELLED_OUT = {
    "cdist": lambda x, y, p=2: torch.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], p, -1),
    "pdist": lambda x, p=2: torch.linalg.vector_norm(torch.sub(*x[torch.triu_indices(len(x), len(x), 1)]), p, -1),
    "multi_margin_loss": lambda x, target, weight=None, p=1, margin=1, reduction="mean": reduced(
        margin_of_each(x, target, weight, p, margin), reduction
    ),
    "multilabel_margin_loss": lambda x, target, reduction="mean": reduced(
        multilabel_margin_of_each(x, target), reduction
    ),
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(("op", "example"), EXAMPLES.values(), ids=EXAMPLES)
def test_one_graph_matches_pytorch_at_usual_single_and_empty_sizes(op, example):
    types = {name: TensorType.of(example[name].replace("f32", "f64")) for name in op.input_names if name in example}
    attrs = {name: example[name] for name in op.attribute_names if name in example}
    derivatives, reference = Derivatives(lambda **values: op(**values, **attrs), types), reference_of(op, **attrs)

    def drawn(sizes):
        return draw(op, {name: at_sizes(type, sizes) for name, type in types.items()} | attrs)

    order = 1 if op.name in SPELLED_OUT else 2
    derivatives.assert_match(reference, order=order, **drawn(SIZES))
    if op.name in SPELLED_OUT:
        derivatives.assert_match(lambda **tensors: SPELLED_OUT[op.name](**tensors, **attrs), **drawn(SIZES))
    # The spread of one element is NaN, and has no derivative.
    derivatives.assert_match(
        reference, order=0 if op in (ops.var, ops.std) else order, **drawn(dict.fromkeys(SIZES, 1))
    )
    empty = drawn(SIZES | dict(N=0, L=0))
    if op in (ops.argmax, ops.argmin) and attrs.get("axis") != 1:
        with pytest.raises(decomp.ShapeError, match="should not be empty"):
            derivatives.run(**empty)
    else:
        derivatives.assert_match(reference, order=order, **empty)
