"""Applying a table entry to one call, and checking its results against PyTorch's on the example."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

import primitives
from decomp.foreign.torch_arrays import our_dtype
from decomp.foreign.torch_internals import OpOverload, schema
from decomp.frontends.torch.sizes.guards import Guards
from decomp.frontends.torch.sizes.symbolic import DataTruth, FloatNode, from_torch_size
from decomp.frontends.torch.table import Entry, entries
from primitives import DType, Value
from primitives.ops.operands import lift
from shape_infer import Sym, UnsupportedOpError

#: Keywords that say where or how a result is stored, or whose whole effect is the dtype that PyTorch reports.
IMMATERIAL = frozenset({"device", "dtype", "generator", "layout", "memory_format", "non_blocking", "pin_memory"})


@dataclass(frozen=True)
class Call:
    """A call of an op in the table. Its tensors have become values; `expected` is what PyTorch returned."""

    op: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    expected: Sequence[torch.Tensor | None]
    #: The dtype that the promoted arguments meet in, where the result's does not show it.
    compared_as: torch.dtype | None
    guards: Guards

    def on(self, first: Value) -> "Call":
        return replace(self, args=(first, *self.args[1:]))

    @property
    def dtype(self) -> DType:
        return next((our_dtype(result.dtype) for result in self.expected if result is not None), DType.F64)

    def plain_arguments(self) -> list[Any]:
        return [self.plain(argument, self.dtype) for argument in self.args]

    def unchecked(self, first: Value) -> Any:
        """What the entry of a view returns for another first argument, of any dtype."""
        entry = entries()[self.op]
        return entry.function(first, *self.plain_arguments()[1:], **self.keywords_for(entry, first.dtype))

    def translate(self) -> list[Value | None]:
        """A value for each expected result, then one for each argument that the entry updates."""
        entry, dtype, args = entries()[self.op], self.dtype, self.plain_arguments()
        common = dtype if self.compared_as is None else our_dtype(self.compared_as)
        for position in entry.promoted:
            args[position] = promote(args[position], common.compute if entry.widen and dtype is common else common)
        if entry.at_least_1d:
            args = [x.reshape(1) if isinstance(x, Value) and x.ndim == 0 else x for x in args]
        returned = entry.function(*args, **self.keywords_for(entry, dtype))
        if not isinstance(returned, tuple | list):
            returned = [returned] if self.expected else []
        results = list(returned)
        if len(results) != len(self.expected) + len(entry.updates):
            raise UnsupportedOpError(f"It gives {len(results)} results here, and {len(self.expected)} in PyTorch.")
        checked = [self.conformed(result, expected, entry) for result, expected in zip(results, self.expected)]
        return checked + results[len(checked) :]

    def keywords_for(self, entry: Entry, dtype: DType) -> dict[str, Any]:
        offered: dict[str, Any] = {
            "result_dtype": dtype,
            "at_example": self.guards.at_example,
            "as_plain_number": self.guards.fix,
            "data": self.guards.data,
        }
        if "result_shapes" in entry.keywords:
            offered["result_shapes"] = [None if result is None else result.shape for result in self.expected]
        keywords: dict[str, Any] = {name: offered[name] for name in entry.keywords & offered.keys()}
        for name, default in keyword_defaults(self.op).items():
            given = self.kwargs.get(name, default)
            if name in entry.keywords:
                keywords[name] = self.plain(given, dtype)
            elif name not in IMMATERIAL and given is not default and (isinstance(given, Value) or given != default):
                raise UnsupportedOpError(f"Its argument {name}={given} has no translation.")
        return keywords

    def plain(self, argument: Any, dtype: DType) -> Any:
        if isinstance(argument, list | tuple):
            return tuple([self.plain(each, dtype) for each in argument])
        if isinstance(argument, torch.SymInt):
            return from_torch_size(argument)
        if isinstance(argument, torch.SymFloat):
            number = float_value(argument.node)
            return number.astype(dtype.compute) if isinstance(number, Value) and dtype.is_float else number
        if isinstance(argument, torch.SymBool):
            return argument.node.value if isinstance(argument.node, DataTruth) else bool(argument)
        return our_dtype(argument) if isinstance(argument, torch.dtype) else argument

    def conformed(self, result: Value | None, expected: torch.Tensor | None, entry: Entry) -> Value | None:
        if result is None or expected is None:
            return None
        if entry.at_least_1d and expected.dim() == 0 and result.shape == (1,):
            result = result.reshape()
        dtype = our_dtype(expected.dtype)
        only_narrows = result.dtype.numpy.itemsize > dtype.numpy.itemsize and _kind(result.dtype) == _kind(dtype)
        self.guards.learn(result.shape, expected.shape)
        shape = tuple(map(self.guards.at_example, result.shape))
        if shape != expected.shape or not (result.dtype is dtype or only_narrows):
            raise UnsupportedOpError(f"It gives {result.type} here, and {dtype}{list(expected.shape)} in PyTorch.")
        return result.astype(dtype)


def _kind(dtype: DType) -> tuple[bool, bool]:
    return dtype.is_float, dtype.is_integer


def promote(operand: Any, dtype: DType) -> Any:
    """A tensor, size or number as a value of `dtype`. A number that does not fit wraps or truncates, as in PyTorch."""
    if operand is None:
        return None
    if isinstance(operand, tuple):
        return tuple(promote(each, dtype) for each in operand)
    if isinstance(operand, Value | Sym):
        return lift(operand).astype(dtype)
    with np.errstate(all="ignore"):
        return primitives.constant(np.array(operand).astype(dtype.numpy))


def float_value(node: FloatNode) -> Value | float:
    """A float that Python computed from sizes or elements, as an f64 scalar."""
    return node.value() if node.is_symbolic() else node.float_()


@functools.cache
def keyword_defaults(op: OpOverload) -> dict[str, Any]:
    return {each.name: each.default_value for each in schema(op).arguments if each.kwarg_only and not each.is_out}


@functools.cache
def positional_defaults(op: OpOverload) -> tuple[Any, ...]:
    return tuple(each.default_value for each in schema(op).arguments if not each.kwarg_only)
