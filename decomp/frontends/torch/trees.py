"""Naming the tensors inside nested arguments and results."""

import dataclasses
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import torch

from decomp.foreign.torch_internals import TreeSpec, tree_flatten_with_path
from decomp.frontends.torch.symbolic import SYMBOLIC
from shape_infer import DecompError


def flatten_argument(name: str, argument: Any) -> tuple[dict[str, Any], TreeSpec]:
    """The leaves of one argument, named `x`, `x.0` or `x.key`, and what puts them together again."""
    leaves, structure = tree_flatten_with_path(argument, is_leaf=lambda leaf: isinstance(leaf, torch.Size))
    keys = ([str(*dataclasses.astuple(key)) for key in path] for path, _ in leaves)  # type: ignore[call-overload]
    return {".".join([name, *path]): leaf for path, (_, leaf) in zip(keys, leaves)}, structure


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
