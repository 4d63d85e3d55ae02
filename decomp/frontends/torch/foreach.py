"""The `_foreach_*` ops of optimizers and gradient clipping: each is a plain op, at every position of its lists."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import OpOverload, schema

aten = torch.ops.aten

_PREFIX = "_foreach_"

#: The plain ops that have other names. `maximum` and `minimum` take no numbers, and have no in-place forms.
_PLAIN_NAMES = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def is_foreach(op: OpOverload) -> bool:
    return str(op).startswith(f"aten.{_PREFIX}")


def foreach_expansion(op: OpOverload) -> Callable[..., Any]:
    """`op` as a loop. A list gives each position its own argument, and any other argument is shared."""
    full_name = op.overloadpacket.__name__.removeprefix(_PREFIX)
    name = full_name.removesuffix("_")
    plain = _plain_op(name, is_in_place=full_name != name)
    parameters = schema(op).arguments

    def loop(*args: Any, out: list[Tensor] | None = None, **kwargs: Any) -> list[Tensor] | None:
        count = next(len(each) for each in args if isinstance(each, list | tuple))
        columns = [_column(each, parameter.name, count) for each, parameter in zip(args, parameters)]
        results = [plain(*row, **kwargs) for row in zip(*columns, strict=True)]
        if out is not None:
            for target, result in zip(out, results, strict=True):
                target.copy_(result)
        return results if schema(op).returns else None

    return loop


def _column(argument: Any, name: str, count: int) -> Any:
    if isinstance(argument, Tensor) and name == "scalars":
        return argument.unbind()
    return argument if isinstance(argument, list | tuple) else [argument] * count


def _plain_op(name: str, *, is_in_place: bool) -> Callable[..., Any]:
    if name == "powsum":
        return lambda x, order=2, dtype=None: x.to(dtype or x.dtype).abs().pow(order).sum()
    plain: Callable[..., Any] = getattr(aten, _PLAIN_NAMES.get(name, name) + ("_" if is_in_place else ""))
    if name == "norm":
        return lambda x, order=2, dtype=None: plain(x, order, dtype=dtype)
    if name not in ("addcmul", "addcdiv"):
        return plain

    def add_scaled(x: Tensor, a: Tensor, b: Tensor, factor: Any = 1) -> Any:
        return plain(x, a * factor.to(a.dtype), b) if isinstance(factor, Tensor) else plain(x, a, b, value=factor)

    return add_scaled
