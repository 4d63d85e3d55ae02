"""Activations and softmax."""

import functools
from typing import Any

from torch import Tensor

from decomp import ops
from decomp.foreign.torch_internals import is_in_func_transform
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tensor import TracedTensor
from primitives import DType, Value, broadcast
from primitives.ops.operands import broadcast_shapes, broadcast_together


def _alike(*tensors: Value) -> list[Value]:
    """The operands of an elementwise backward op, which broadcasts and promotes as its forward op does."""
    dtypes = {x.dtype for x in tensors}
    dtype = dtypes.pop() if len(dtypes) == 1 else DType.F64 if DType.F64 in dtypes else DType.F32
    return broadcast_together(*(x.astype(dtype) for x in tensors))


aten("relu")(ops.relu)
aten("sigmoid", promote=1, widen=False)(ops.sigmoid)
aten("silu")(ops.silu)
aten("mish")(ops.mish)
aten("hardswish")(ops.hardswish)
aten("hardsigmoid")(ops.hardsigmoid)
aten("log_sigmoid_forward")(lambda x: (ops.log_sigmoid(x), None))
aten("threshold")(lambda x, limit, value: ops.threshold(x, limit=limit, value=value))
aten("hardtanh")(lambda x, low, high: ops.hardtanh(x, low=low, high=high))
aten("leaky_relu")(lambda x, slope: ops.leaky_relu(x, slope=slope))
aten("hardshrink")(lambda x, limit: ops.hardshrink(x, limit=limit))
aten("softshrink")(lambda x, limit: ops.softshrink(x, limit=limit))
aten("softplus")(lambda x, beta, threshold: ops.softplus(x, beta=beta, threshold=threshold))
aten("logit", promote=1, widen=False)(lambda x, eps: ops.logit(x, eps=_margin(eps)))
aten("elu")(lambda x, alpha, scale, input_scale: ops.elu(x, alpha=alpha, scale=scale, input_scale=input_scale))
aten("celu", means=ops.elu)(lambda x, alpha: ops.elu(x, alpha=alpha, input_scale=1 / alpha))
aten("gelu")(lambda x, *, approximate: ops.gelu(x, approximate=approximate))
aten("glu")(lambda x, axis: ops.glu(x, axis=axis))

aten("sigmoid_backward")(lambda grad, out: ops.sigmoid_grad(*_alike(out, grad)))
aten("tanh_backward")(lambda grad, out: ops.tanh_grad(*_alike(out, grad)))
aten("silu_backward")(lambda grad, x: ops.silu_grad(*_alike(x, grad)))
aten("mish_backward")(lambda grad, x: ops.mish_grad(*_alike(x, grad)))
aten("hardswish_backward")(lambda grad, x: ops.hardswish_grad(*_alike(x, grad)))
aten("hardsigmoid_backward")(lambda grad, x: ops.hardsigmoid_grad(*_alike(x, grad)))
aten("log_sigmoid_backward")(lambda grad, x, buffer: ops.log_sigmoid_grad(*_alike(x, grad)))
aten("hardtanh_backward")(lambda grad, x, low, high: ops.hardtanh_grad(*_alike(x, grad), low=low, high=high))
aten("leaky_relu_backward")(lambda grad, x, slope, is_result: ops.leaky_relu_grad(*_alike(x, grad), slope=slope))
aten("hardshrink_backward")(lambda grad, x, limit: ops.hardshrink_grad(*_alike(x, grad), limit=limit))
aten("softshrink_backward")(lambda grad, x, limit: ops.softshrink_grad(*_alike(x, grad), limit=limit))
aten("logit_backward")(lambda grad, x, eps: ops.logit_grad(*_alike(x, grad), eps=_margin(eps)))
aten("gelu_backward")(lambda grad, x, *, approximate: ops.gelu_grad(*_alike(x, grad), approximate=approximate))
aten("glu_backward")(lambda grad, x, axis: ops.glu_grad(x, grad, axis=axis))


def _margin(eps: float | None) -> float | None:
    """To logit, a negative eps means none."""
    return None if eps is None or eps < 0 else eps


@aten("threshold_backward", means=[ops.threshold_grad, ops.relu_grad])
def threshold_backward(grad: Value, x: Value, limit: float) -> Value:
    return ops.threshold_grad(*_alike(x, grad), limit=limit) if limit else ops.relu_grad(*_alike(x, grad))


@aten("softplus_backward")
def softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    return ops.softplus_grad(*_alike(x, grad), beta=beta, threshold=threshold)


@aten("elu_backward")
def elu_backward(grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, saved: Value) -> Value:
    saved, grad = _alike(saved, grad)
    x, out = (None, saved) if is_result else (saved, None)
    return ops.elu_grad(x, out, grad, alpha=alpha, scale=scale, input_scale=input_scale)


@aten("_prelu_kernel", means=ops.prelu)
def prelu(x: Value, weight: Value) -> Value:
    return ops.prelu(*_with_equal_ranks(x, weight))


def _with_equal_ranks(x: Value, weight: Value) -> tuple[Value, Value]:
    """The kernel broadcasts from the last axis, where our op would lay a vector along the channels."""
    x = broadcast(x, broadcast_shapes(x.shape, weight.shape))
    return x, weight.reshape(*[1] * (x.ndim - weight.ndim), *weight.shape)


@aten("_prelu_kernel_backward", means=ops.prelu_grad)
def prelu_backward(grad: Value, x: Value, weight: Value) -> tuple[Value, Value]:
    """The kernel leaves the weight's gradient unsummed, as if each element had its own slope."""
    return ops.prelu_grad(*_alike(x, weight, grad))


@substitute_for("_prelu_kernel")
def prelu_with_a_whole_gradient(recorder: Recorder, original: Any, x: Tensor, weight: Tensor) -> Any:
    """Autograd sums the weight's gradient after the backward kernel. Our op includes that sum."""
    out = original(x, weight)
    if is_in_func_transform():
        return out
    if out.grad_fn is None or not isinstance(x, TracedTensor) or out.dim() != x.dim() or weight.dim() != x.dim():
        return out
    operands: tuple[Any, Any] = x.value, recorder.adopt(weight).value

    def restate(grads: tuple[Tensor | None, ...], given: tuple[Tensor, ...]) -> None:
        both = functools.cache(lambda out_grad: ops.prelu_grad(*operands, out_grad))
        recorder.restate(grads[0], "aten.prelu", lambda out_grad: both(out_grad)[0], given[0])
        recorder.restate(grads[1], "aten.prelu", lambda out_grad: both(out_grad)[1], given[0])

    if x.example.shape == out.example.shape:
        out.grad_fn.register_hook(restate)
    return out


aten("_softmax", promote=1, widen=False)(lambda x, axis, to_f32: ops.softmax(x, axis=axis))
aten("_safe_softmax", means=ops.softmax, promote=1, widen=False)(
    lambda x, axis, dtype: ops.softmax(x, axis=axis, safe=True)
)
aten("_log_softmax", promote=1, widen=False)(lambda x, axis, to_f32: ops.log_softmax(x, axis=axis))
aten("_softmax_backward_data")(lambda grad, out, axis, dtype: ops.softmax_grad(out, grad, axis=axis))
aten("_log_softmax_backward_data")(lambda grad, out, axis, dtype: ops.log_softmax_grad(out, grad, axis=axis))
