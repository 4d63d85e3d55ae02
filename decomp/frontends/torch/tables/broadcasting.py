"""Broadcasts that only a run can tell, such as that of `[A]` with `[B]`.

Autograd sums a gradient over the axes that it knows were broadcast, so these are spelled out for it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import from_torch_size, to_torch_size
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.tensor import TracedTensor
from primitives.ops.operands import broadcast_shapes
from shape_infer import Shape, maximum

_WITH_IN_PLACE_FORMS = (
    "add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "div.Tensor_mode", "fmod.Tensor", "remainder.Tensor",
    "copysign.Tensor", "xlogy.Tensor", "atan2", "hypot", "lerp.Scalar", "lerp.Tensor", "addcmul", "addcdiv",
    "clamp.Tensor", "clamp_min.Tensor", "clamp_max.Tensor", "masked_fill.Scalar", "masked_fill.Tensor",
)  # fmt: skip
_OTHERS = (
    "rsub.Tensor", "pow.Tensor_Tensor", "maximum", "minimum", "fmax", "fmin", "logaddexp", "logaddexp2", "where.self",
    "special_xlog1py", "ldexp.Tensor", "copy_",
)  # fmt: skip
_WITH_SCALAR_FORMS = ("add", "sub", "rsub", "mul", "div", "fmod", "remainder", "copysign")


def _in_place(name: str) -> str:
    return name.replace(".", "_.") if "." in name else f"{name}_"


def _shape_settled_by_the_run(recorder: Recorder, shapes: Sequence[Shape]) -> Shape | None:
    pairs = (pair for a in shapes for b in shapes if a != b for pair in zip(a[::-1], b[::-1]))
    if recorder.failures or not any(recorder.guards.may_broadcast(*pair) for pair in pairs):
        return None
    recorder.guards.equate_like_sizes(shapes)
    return broadcast_shapes(*shapes)


def _sizes(x: Tensor) -> Shape:
    return tuple(map(from_torch_size, x.shape))


def _needs_a_gradient(x: Any) -> bool:
    return isinstance(x, TracedTensor) and x.requires_grad


@substitute_for(*_WITH_IN_PLACE_FORMS, *map(_in_place, _WITH_IN_PLACE_FORMS), *_OTHERS)
def elementwise(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    if is_transformed() and original.__name__.rstrip("_") in _WITH_SCALAR_FORMS and not isinstance(args[1], Tensor):
        # A number that poses as a tensor gets a tangent or a wrapper, which PyTorch cannot hand to Python.
        forms = getattr(torch.ops.aten, original.__name__)
        scalar_form = forms.Scalar_mode if "rounding_mode" in kwargs else forms.Scalar
        return scalar_form(*args, **kwargs)
    shapes = [x.sizes if isinstance(x, TracedTensor) else _sizes(x) for x in args if isinstance(x, Tensor)]
    if any(map(_needs_a_gradient, args)) and (shape := _shape_settled_by_the_run(recorder, shapes)):
        written = int(original.__name__.endswith("_"))
        shape = shapes[0] if written else shape
        args = (*args[:written], *(_repeated(x, shape) if _needs_a_gradient(x) else x for x in args[written:]))
    return original(*args, **kwargs)


@substitute_for("expand")
def expand(recorder: Recorder, original: Any, x: Any, sizes: Any, **kwargs: Any) -> Any:
    if _needs_a_gradient(x) and len(sizes) >= x.dim():
        wanted = enumerate(map(from_torch_size, sizes), -len(sizes))
        shape = tuple(x.sizes[axis] if size == -1 else size for axis, size in wanted)
        if _shape_settled_by_the_run(recorder, [x.sizes, shape]):
            x = _repeated(x, shape)
    return original(x, sizes, **kwargs)


@substitute_for("broadcast_tensors")
def broadcast_tensors(recorder: Recorder, original: Any, tensors: Sequence[Tensor]) -> Any:
    shape = _shape_settled_by_the_run(recorder, list(map(_sizes, tensors)))
    if shape is None:
        return original(tensors)
    return [x.expand([to_torch_size(recorder.guards, size) for size in shape]) for x in tensors]


def _repeated(x: TracedTensor, shape: Shape) -> Tensor:
    """`x`, with each dynamic axis repeated as often as fits in `shape`: once, or in full if its size is 1."""
    guards = x.recorder.guards
    result: Tensor = x
    for axis, (size, wanted) in enumerate(zip(x.sizes, shape[len(shape) - x.dim() :])):
        if size != 1 and not guards.facts.same(size, wanted):
            before, after = result.shape[:axis], result.shape[axis + 1 :]
            count = to_torch_size(guards, wanted // maximum(size, 1))
            copies = result.unsqueeze(axis).expand(*before, count, *result.shape[axis:])
            result = torch.ops.aten._unsafe_view(copies.clone(), [*before, to_torch_size(guards, wanted), *after])
    return result
