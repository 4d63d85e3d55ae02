"""The table from ATen ops to ours. Its entries are in `tables/`, one module for each family.

    @aten("add.Tensor", "add.Scalar", promote=2)
    def add(x: Value, y: Value, *, alpha: float = 1) -> Value:
        return x + alpha * y

An entry gets every positional argument of the op's schema, defaults filled in: tensors as `Value`s, sizes as `int` or
`Sym`, dtypes as `DType`, and scalars as numbers (or as a `Sym` or a 0-d `Value`, if they are computed from sizes). It
gets the keyword-only arguments that it declares. It may also declare `result_dtype`, the dtype of PyTorch's first
result; `result_shapes`, those of its results on the example; and `at_example`, a function from a size to its value in
the example. An entry that branches on that value must `require` the branch. `as_plain_number` fixes a size at that
value, and `data` reads sizes from scalars and masks.

It returns what the op returns. None stands for a result that is masked out, or that only PyTorch's own backward kernel
reads; it reaches the next entry as None. A result may be wider than PyTorch's, and is then rounded.

In-place, `out=` and `*_copy` forms need no entry: they use that of the plain op.
"""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from decomp.foreign.torch_internals import OpOverload, composite_kernel, custom_op_body, schema
from decomp.frontends.common.names import Meaning, by_our_name, ops_meant
from decomp.frontends.torch.foreach import foreach_expansion, is_foreach
from decomp.frontends.torch.prims import prims_expansion
from primitives.ir.op import Op
from shape_infer import DecompError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    promoted: tuple[int, ...]
    widen: bool
    at_least_1d: bool
    updates: tuple[int, ...]
    means: Sequence[Op]

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


@dataclass(frozen=True)
class CustomEntry(Entry):
    """One that a user gave, with `decomp.translation`."""

    tolerance: float | None


_ENTRIES: dict[OpOverload, Entry] = {}
_EXPANSIONS: dict[OpOverload, Callable[..., Any]] = {}
#: Likewise for other libraries' ops, by their qualified names, since they may not be defined yet.
LIBRARY_EXPANSIONS: dict[str, Callable[..., Any]] = {}


def aten(
    *names: str,
    means: Meaning | None = None,
    promote: int | Sequence[int] = 0,
    widen: bool = True,
    at_least_1d: bool = False,
    updates: Sequence[int] = (),
) -> Callable[[F], F]:
    """Translate the named overloads, such as `"sum.dim_IntList"`, or `"exp"` for the default one, with this function.

    means: which of our ops this is, if neither the function nor the name says so. See `common/names.py`.
    promote: how many leading arguments, or which positions, to turn into `Value`s of the result's dtype. Numbers become
        0-d values, None stays None, and a list is promoted element by element. If the result is bool, they take the
        dtype that PyTorch compares them in.
    widen: whether promoted f16 and bf16 become f32, so that a formula of several steps rounds once.
    at_least_1d: pass 0-d tensors as vectors of one element, for ops that let axis 0 or -1 name a scalar's missing axis.
    updates: the positions of arguments that the op writes to, such as running statistics. The function returns their
        new values, or None for no change, after its results.
    """

    def register(function: F) -> F:
        promoted = tuple(range(promote) if isinstance(promote, int) else promote)
        for op in map(overload_named, names):
            if op in _ENTRIES:
                raise DecompError(f"{op} already has a translation, in {_ENTRIES[op].function.__module__}.")
            meant = ops_meant(op_name(op).removeprefix("aten."), function if means is None else means)
            _ENTRIES[op] = Entry(function, promoted, widen, at_least_1d, tuple(updates), meant)
        return function

    return register


def expansion(*names: str) -> Callable[[F], F]:
    """Spell the named overloads in other ATen ops, with this function of tensors. Autograd does not see inside it."""

    def register(function: F) -> F:
        _EXPANSIONS.update(dict.fromkeys(map(overload_named, names), function))
        return function

    return register


def overload_named(name: str) -> OpOverload:
    packet, _, overload = name.partition(".")
    op: OpOverload = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return op


@functools.cache
def entries() -> Mapping[OpOverload, Entry]:
    package = importlib.import_module(f"{__package__}.tables")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _ENTRIES


def replace_entry(op: OpOverload, entry: CustomEntry) -> None:
    entries()  # ours come first, or they would find their ops taken
    _ENTRIES[op] = entry
    plain_form.cache_clear()
    expansion_of.cache_clear()


def custom_entry(op: OpOverload) -> CustomEntry | None:
    entry = entries().get(plain_form(op))
    return entry if isinstance(entry, CustomEntry) else None


def op_name(op: OpOverload) -> str:
    """`aten.sum`, without the overload."""
    return str(op.overloadpacket)


def foreign_names() -> dict[str, list[str]]:
    return by_our_name((op_name(op), entry.means) for op, entry in entries().items())


def written_arguments(op: OpOverload) -> list[Any]:
    return [each for each in schema(op).arguments if each.alias_info is not None and each.alias_info.is_write]


@functools.cache
def plain_form(op: OpOverload) -> OpOverload:
    """The op that returns what an in-place or `out=` op writes, or the view that a `*_copy` op copies. Else `op`."""
    if op in entries() or op.namespace != "aten":
        return op
    name = op.overloadpacket.__name__
    if torch.Tag.view_copy in op.tags:
        name = name.removesuffix("_copy")
    elif not schema(op).is_mutable:
        return op
    elif name.startswith("__i") and name.endswith("__"):
        name = "__" + name.removeprefix("__i")
    else:
        name = name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet is not None else []
    matches = (each for each in overloads if each in entries() and _positional_types(each) == _positional_types(op))
    return max(matches, key=lambda each: _keyword_names(each) == _keyword_names(op), default=op)


@functools.cache
def expansion_of(op: OpOverload) -> Callable[..., Any] | None:
    """An op's spelling in other ops: ours, or else PyTorch's, for those that get here under `inference_mode`."""
    if custom_entry(op) is not None:
        return None
    if op not in entries() and op in _EXPANSIONS:
        return _EXPANSIONS[op]
    if op.name() in LIBRARY_EXPANSIONS:
        return LIBRARY_EXPANSIONS[op.name()]
    if is_foreach(op):
        return foreach_expansion(op)
    if op.namespace == "prims":
        return prims_expansion(op)
    if op.namespace == "torch_nn":
        return custom_op_body(op)
    return None if plain_form(op) in entries() else composite_kernel(op)


def _positional_types(op: OpOverload) -> list[str]:
    return [str(each.type) for each in schema(op).arguments if not each.kwarg_only]


def _keyword_names(op: OpOverload) -> list[str]:
    return [each.name for each in schema(op).arguments if each.kwarg_only and not each.is_out]
