"""Every op refuses bad input with an error that names the op, the argument and its value."""

import pytest

import decomp
from decomp import ops
from primitives import DType, TensorType, Value
from tests.ops.calls import static_calls, trace_call

ODD_ATTRIBUTES = "x", -9, 0, 99, 1.5, float("nan"), None, (), (1,) * 7, ((1, 2, 3),), ("x",)


def refusal(op, call):
    """The message for a call, or None if the op takes it. A Python error that was merely wrapped does not count."""
    try:
        trace_call(op, call)
    except decomp.DecompError as error:
        assert error.__cause__ is None, error
        assert str(error).startswith(f"{op.name}\n")
        return str(error)
    return None


def tensors_of(call):
    return {name: type for name, type in call.items() if isinstance(type, TensorType)}


def odd_types(type):
    yield from (type._replace(dtype=dtype) for dtype in (DType.F64, DType.I8, DType.BOOL))
    yield from (type._replace(shape=shape) for shape in ((), (*type.shape, 11), (0,) * type.ndim, (11,) * type.ndim))


@pytest.fixture(params=ops.__all__)
def op(request):
    return getattr(ops, request.param)


def test_odd_tensors_and_attributes_are_taken_or_named(op):
    call = static_calls(op.name)[0]
    tensors = tensors_of(call)
    changes = [{name: odd} for name, type in tensors.items() for odd in odd_types(type)]
    changes += [dict(zip(tensors, odds)) for odds in zip(*map(odd_types, tensors.values()))]
    changes += [{name: odd} for name in op.attribute_names for odd in ODD_ATTRIBUTES]
    for change in changes:
        message = refusal(op, call | change)
        assert message is None or all(f"{name}={value!r}" in message for name, value in change.items())


def test_what_no_op_could_mean_is_refused(op):
    call = max(static_calls(op.name), key=len)
    wrong = [(name, "x") for name in op.attribute_names]
    wrong += [
        (name, None)
        for name, each in op.signature.parameters.items()
        if each.annotation is Value and name != op.variadic
    ]
    wrong += [("axis", 9), ("axis", -9), ("axes", (0, 9)), ("output_mask", (True,) * 5)]
    if grad := call.get("out_grad"):
        wrong.append(("out_grad", grad._replace(shape=(*grad.shape, 11))))
    for name, value in wrong:
        if name in op.signature.parameters:
            assert name in (refusal(op, call | {name: value}) or ""), (name, value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.amax(x, axis=2), "out of range for rank 2.\n  The call was amax(x=f16[N, 3], axis=2)."),
        (lambda x: ops.softmax(x, safe="no"), "safe should be True or False, but is 'no'."),
        (lambda x: ops.leaky_relu(x, slope=None), "slope should be a number, but is None."),
        (lambda x: ops.sum(x, axis=(0, 1.0)), "axis should be an integer or a sequence (each entry an integer)"),
        (lambda x: ops.prelu(x, None), "weight should be a tensor, but is None."),
        (lambda x: ops.activation(x, kind="gelu"), "kind should be one of none, relu, relu1, relu6, tanh, sigmoid"),
    ],
)  # fmt: skip
def test_a_message_says_what_was_needed_and_what_came(call, message):
    with pytest.raises(decomp.ShapeError) as raised:
        decomp.trace(call, x="f16[N, 3]")
    assert message in str(raised.value)
