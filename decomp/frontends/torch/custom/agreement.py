"""Comparing a user's translation with its op, element by element."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomp.foreign.torch_arrays import our_dtype, to_array, to_tensor
from decomp.foreign.torch_internals import OpOverload, tree_leaves, tree_map_only
from decomp.frontends.torch.custom.calls import apply
from decomp.frontends.torch.table import CustomEntry
from decomp.runtime.compiled import compile
from primitives import TensorType
from primitives.ir.builder import SEED, Builder
from shape_infer import UnsupportedOpError

#: A result may be off by this many times what one rounding of the operands does to it.
_ROUNDINGS = 30


class _Operands(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(tuple(self)) if isinstance(leaf, Tensor)]

    def mapped(self, function: Callable[[Tensor], Any]) -> "_Operands":
        return _Operands(*tree_map_only(Tensor, function, tuple(self)))


def expect_agreement(op: OpOverload, entry: CustomEntry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raise if the translation gives other elements than the op, for these tensors and numbers.

    An operand whose elements are all alike, as an example of ones or the gradient of a sum, hides most mistakes. So the
    two are compared again with random elements in its place, wherever the op makes sense of those.
    """
    example = _Operands(args, kwargs)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        _compare(op, entry, example, is_example=True)
        if any(map(_is_uniform, example.tensors)):
            _compare(
                op, entry, example.mapped(lambda x: torch.randn_like(x) if _is_uniform(x) else x), is_example=False
            )


def _is_uniform(x: Tensor) -> bool:
    return x.is_floating_point() and x.numel() > 1 and bool(x.min() == x.max())


def _compare(op: OpOverload, entry: CustomEntry, operands: _Operands, *, is_example: bool) -> None:
    expected = _in_eager(op, entry, operands)
    if expected is None or any(each is not None and each.is_complex() for each in expected):
        return  # recording the call says what is wrong with it
    for position, (ours, theirs) in enumerate(zip(_translated(op, entry, operands, expected), expected)):
        if ours is None or theirs is None or ours.shape != theirs.shape:
            continue
        allowed = _allowance(entry, theirs, operands)
        is_compared = torch.ones_like(theirs, dtype=torch.bool) if is_example else theirs.isfinite()
        differs = _differ(ours, theirs, allowed) & is_compared
        if differs.any() and theirs.is_floating_point():
            allowed += _ROUNDINGS * _effect_of_rounding(op, entry, operands, position, theirs)
            differs &= _differ(ours, theirs, allowed)
        if differs.any():
            place = tuple(differs.nonzero()[0].tolist())
            where = "On the example" if is_example else "With random elements in its uniform operands"
            raise UnsupportedOpError(
                f"Its translation disagrees with it. {where}, element {list(place)} of result {position} is "
                f"{ours[place].item():.7g}, but {theirs[place].item():.7g} in PyTorch. Correct the translation, or "
                "give it a tolerance if the op is that inexact."
            )


def _in_eager(op: OpOverload, entry: CustomEntry, operands: _Operands) -> list[Tensor | None] | None:
    """The results, and then the arguments that the op writes to. None if it refuses these operands."""
    args, kwargs = operands.mapped(Tensor.clone)
    try:
        returned = op(*args, **kwargs)
    except Exception:
        return None
    results = list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
    return results + [args[position] for position in entry.updates]


def _translated(
    op: OpOverload, entry: CustomEntry, operands: _Operands, expected: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """None for each result of a translation that draws random numbers, which are not PyTorch's."""
    names = (f"x{count}" for count in itertools.count())

    def plain(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            array = to_array(argument)
            return builder.input(next(names), TensorType.of(array), array)
        if isinstance(argument, list | tuple):
            return tuple(map(plain, argument))
        return our_dtype(argument) if isinstance(argument, torch.dtype) else argument

    with Builder() as builder:
        kwargs = {name: plain(each) for name, each in operands.kwargs.items()}
        values = apply(op, entry, plain(operands.args), kwargs, expected)
    outputs = {f"out{position}": value for position, value in enumerate(values) if value is not None}
    if SEED in builder.inputs or not outputs:
        return [None] * len(values)
    arrays = iter(compile(builder.finish(outputs), backend="numpy")())
    return [None if value is None else to_tensor(next(arrays)) for value in values]


def _allowance(entry: CustomEntry, expected: Tensor, operands: _Operands) -> float:
    """By default, the last third of the digits of the least exact dtype, and of f32 at best, may differ."""
    if entry.tolerance is not None:
        return entry.tolerance * _largest(expected)
    if not expected.is_floating_point():
        return 0
    dtypes = {torch.float32, *(x.dtype for x in (expected, *operands.tensors) if x.is_floating_point())}
    return float(max(torch.finfo(dtype).eps for dtype in dtypes) ** (2 / 3)) * _largest(expected)


def _effect_of_rounding(
    op: OpOverload, entry: CustomEntry, operands: _Operands, position: int, result: Tensor
) -> float:
    """Where terms cancel, this is large beside the result."""

    def nudged(x: Tensor) -> Tensor:
        return x * (1 + 2 * torch.finfo(x.dtype).eps * torch.randn_like(x).sign()) if x.is_floating_point() else x

    others = _in_eager(op, entry, operands.mapped(nudged))
    other = None if others is None else others[position]
    if other is None or other.shape != result.shape:
        return 0
    return _largest(other - result)


def _largest(x: Tensor) -> float:
    return float(x.double().nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0.0


def _differ(ours: Tensor, theirs: Tensor, allowed: float) -> Tensor:
    if not allowed and not theirs.is_floating_point():
        return ours != theirs
    return ~torch.isclose(ours.to(theirs.dtype).double(), theirs.double(), 0, allowed, equal_nan=True)
