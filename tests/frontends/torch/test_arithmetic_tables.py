"""The formulas that the tables of maths and reductions spell out themselves, at the values where those branch."""

import pytest
import torch
from numpy.testing import assert_allclose

import decomp
from tests.frontends.torch.compare import assert_matches_eager, eager, randn, run, with_gradients

SIZES = torch.tensor([0, 1e-30, 1e-5, 0.25, 0.5, 1, 2.5, 8, 1000, torch.inf], dtype=torch.float64)
POINTS = torch.cat([SIZES, -SIZES, torch.tensor([torch.nan])])
UNARY = {
    **{
        name: getattr(torch, name) for name in ("sinc", "log2", "log10", "exp2", "frac", "angle", "rsqrt", "nan_to_num")
    },
    **{f"pow {power}": lambda x, power=power: x**power for power in (0, 2, 3, -1, -2, 0.5, -0.5, 1.5)},
    "entr": torch.special.entr,
    "round": lambda x: x.round(decimals=-1),
}
BINARY = {
    **{name: getattr(torch, name) for name in ("fmax", "fmin", "heaviside", "xlogy", "logaddexp2", "pow")},
    "xlog1py": torch.special.xlog1py,
    "lerp": lambda x, y: x.lerp(y, 0.75),
}


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_zeros_infinities_and_nan_give_what_eager_gives(name):
    fn, args = (
        (UNARY[name], [POINTS]) if name in UNARY else (BINARY[name], torch.cartesian_prod(POINTS, POINTS).unbind(1))
    )
    assert_allclose(run(decomp.from_torch(fn, args), args), eager(fn, args), 1e-12, 1e-12)


def test_the_logarithm_of_a_power_of_its_base_is_whole():
    exponents = torch.arange(11.0)
    args = 2**exponents, 10**exponents
    for result in run(decomp.from_torch(lambda a, b: (a.log2(), b.log10()), args), args):
        assert result.tolist() == exponents.tolist()


def test_distances_between_many_rows_are_a_matrix_product_as_in_pytorch():
    example, other = (randn(30, 4), randn(40, 4)), (randn(33, 4), randn(27, 4))
    graph = assert_matches_eager(with_gradients(torch.cdist), example, [{0: "N"}, {0: "M"}], [other])
    assert max(value.ndim for node in decomp.decompose(graph).nodes for value in node.outputs) == 2
