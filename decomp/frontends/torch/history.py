"""The calls of one run, kept to tell whether another run made the same ones."""

from collections.abc import Mapping
from typing import Any

import torch

from decomp.frontends.torch.symbolic import FloatNode
from decomp.frontends.torch.tensor import TracedTensor
from primitives.node import Attributes
from shape_infer import Sym, substitute

_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_ATTENTION_GRAD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
#: The positions of the keys and of `is_causal`.
_CAUSAL_FLAGS = {_ATTENTION.default: (1, 4), _ATTENTION_GRAD.default: (2, 7)}


class Diverged(BaseException):
    """Ends a run that has left the one it is compared with. The user's `except Exception` must not catch it."""


class History:
    def __init__(self, expected: "History | None" = None, sizes: Mapping[str, int] | None = None) -> None:
        """With `expected`, each call is compared with that run's, as both would be at `sizes`."""
        self._calls: list[tuple[Any, Any]] = []
        self._expected, self._sizes = expected, sizes or {}

    def add(self, op: Any, arguments: Any) -> None:
        self._calls.append((op, _snapshot(arguments)))
        if self._expected is not None:
            theirs = self._expected._calls[len(self._calls) - 1 : len(self._calls)]
            if not theirs or self._at_sizes(*theirs[0]) != self._at_sizes(*self._calls[-1]):
                raise Diverged

    def _at_sizes(self, op: Any, arguments: Any) -> Any:
        fixed = self._fix(arguments)
        if op in _CAUSAL_FLAGS:
            # Libraries turn is_causal off for a single token, where it hides nothing.
            positional, (keys, flag) = fixed[0], _CAUSAL_FLAGS[op]
            _, shape = positional[keys]
            positional[flag] = positional[flag] and shape[-2] != 1
        return op, fixed

    def _fix(self, item: Any) -> Any:
        if isinstance(item, list):
            return list(map(self._fix, item))
        if isinstance(item, Attributes):
            return item.key
        return substitute(item, self._sizes) if isinstance(item, Sym) else repr(item) if type(item) is float else item


def _snapshot(item: Any) -> Any:
    """Nested lists that say what an argument is, and keep no tensor alive."""
    if isinstance(item, TracedTensor):
        return [item.number, list(item.sizes)]
    if isinstance(item, list | tuple):
        return list(map(_snapshot, item))
    if type(item) is dict:
        return [[name, _snapshot(each)] for name, each in item.items()]
    if isinstance(item, torch.SymInt):
        return item.node.size
    if isinstance(item, torch.SymFloat | torch.SymBool):
        return _snapshot(item.node) if isinstance(item, torch.SymFloat) else bool(item)
    return [item.operation, _snapshot(item.operands)] if isinstance(item, FloatNode) else item
