"""Naming the tensors inside nested arguments and results."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from numbers import Real
from typing import Any

import torch

from decomp.foreign.torch_internals import tree_flatten, tree_flatten_with_path
from decomp.frontends.torch.sizes.symbolic import SYMBOLIC
from shape_infer import DecompError
from shape_infer.errors import did_you_mean


def flatten_argument(name: str, argument: Any) -> dict[str, Any]:
    """The leaves of one argument, named `x`, `x.0` or `x.key`."""
    named: dict[str, Any] = {}
    for keys, leaf in tree_flatten_with_path(argument, is_leaf=_is_size)[0]:
        path = ".".join([name, *(str(*dataclasses.astuple(key)) for key in keys)])  # type: ignore[call-overload]
        named |= flatten_argument(path, dict(leaf)) if _is_batch(leaf) else {path: leaf}
    return named


def with_tensors(argument: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """A copy of an argument's containers, with the next of `tensors` in the place of each tensor."""

    def replaced(leaf: Any) -> Any:
        if not _is_batch(leaf):
            return next(tensors) if isinstance(leaf, torch.Tensor) else leaf
        entries = with_tensors(dict(leaf), tensors)
        if not isinstance(leaf, MutableMapping):
            return type(leaf)(entries)
        # A shallow copy could share the dict in which the mapping keeps its entries.
        batch = copy.deepcopy(leaf, {id(each): each for each in leaf.values()})
        for key, entry in entries.items():
            batch[key] = entry
        return batch

    leaves, structure = tree_flatten(argument, is_leaf=_is_size)
    return structure.unflatten(map(replaced, leaves))


def _is_size(item: Any) -> bool:
    return isinstance(item, torch.Size)


def _is_batch(leaf: Any) -> bool:
    """Whether a leaf is a mapping of a kind that PyTorch does not look into, with tensors inside."""
    return isinstance(leaf, Mapping) and any(map(torch.is_tensor, flatten_argument("", dict(leaf)).values()))


def entries_of(result: Any) -> Mapping[str, Any]:
    """The entries of a dict, a named tuple or a dataclass. Other results have none."""
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        return {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    if isinstance(result, tuple):
        return dict(zip(getattr(result, "_fields", ()), result))
    return result if isinstance(result, Mapping) else {}


def kept_results(result: Any, names: Sequence[str]) -> dict[str, Any]:
    """The results that `names` ask for: each names an entry, or a part of one, as `hidden_states.0` does."""
    entries = {str(key): entry for key, entry in entries_of(result).items() if entry is not None}
    kept: dict[str, Any] = {}
    for name in names:
        inside = name_results({key: entry for key, entry in entries.items() if _is_within(name, key)})
        chosen = {path: leaf for path, leaf in inside.items() if _is_within(path, name)}
        if not chosen:
            known = inside or entries
            hint = did_you_mean(name, known, or_list=True) if known else " Return a dict, whose keys are the names."
            raise DecompError(f"outputs names {name}, which is not in the result.{hint}")
        kept |= chosen
    return kept


def _is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}.")


def name_results(result: Any) -> dict[str, Any]:
    """A dict's keys name its results; others are `out0`, `out1` and so on. Nones are dropped."""
    leaves = list(_leaves(result, (), ()))
    if not isinstance(result, Mapping):
        return {f"out{number}": leaf for number, (_, leaf) in enumerate(leaves)}
    named = {".".join(path): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise DecompError(f"Two results have the same name, among {', '.join(named)}.")
    return named


def _leaves(item: Any, path: tuple[str, ...], holders: tuple[int, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """`holders` are the plain objects, such as an attention cache, that `item` is in. Only their tensors count."""
    if isinstance(item, torch.Tensor) or (not holders and isinstance(item, (Real, *SYMBOLIC))):
        yield path, item
    elif isinstance(item, Mapping | list | tuple):
        for key, part in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _leaves(part, (*path, str(key)), holders)
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        yield from _leaves({each.name: getattr(item, each.name) for each in dataclasses.fields(item)}, path, holders)
    elif item is not None and id(item) not in holders:
        fields = {} if callable(item) else getattr(item, "__dict__", {})
        inside = list(_leaves(fields, path, (*holders, id(item))))
        if not inside and not holders:
            raise DecompError(f"A result should be a tensor, a number or a container of them, but is {item!r}.")
        yield from inside
