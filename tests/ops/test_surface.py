"""What `decomp.ops` makes public, and that each op is described."""

import inspect

import pytest

from decomp import ops
from decomp.language.composite import COMPOSITES
from tests.ops.calls import FORWARD

CONV = "stride=1, padding=0, dilation=1, groups=1, transposed=False, output_padding=0"
PARAMETERS = {
    "amax": "x, *, axis=None, keepdim=False",
    "amin": "x, *, axis=None, keepdim=False",
    "amax_grad": "x, out, out_grad, *, axis=None, keepdim=False",
    "amin_grad": "x, out, out_grad, *, axis=None, keepdim=False",
    "prelu": "x, weight",
    "prelu_grad": "x, weight, out_grad",
    "conv": f"x, weight, bias=None, *, {CONV}",
    "conv_grad": f"x, weight, out_grad, *, {CONV}, output_mask=(True, True, True)",
    "interpolate": "x, *, size=None, scales=None, mode, align_corners=False",
    "interpolate_grad": "out_grad, *, input_size, mode, align_corners=False, scales=None",
    "activation": "x, *, kind",
    "activation_grad": "out, out_grad, *, kind",
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_an_op_starts_with_the_parameters_that_it_was_released_with(name):
    assert getattr(ops, name).parameter_list().startswith(PARAMETERS[name])


def test_every_op_of_the_library_is_public_and_described():
    ours = {name for name, op in COMPOSITES.items() if (op.forward or op).body.__module__.startswith("decomp.ops.")}
    assert ours == set(ops.__all__)
    assert [name for name in ops.__all__ if not inspect.getdoc(getattr(ops, name))] == []


def test_every_forward_op_has_examples_and_states_its_conventions():
    assert [op for op in FORWARD if not (op.spec and op.spec.examples and op.spec.conventions)] == []
