"""Finding sizes that meet a graph's requirements, as near as may be to those wished for."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from primitives.ir.types import Array
from shape_infer import Condition, Size, interpret

_MAX_MOVES = 80
_ALWAYS_TRIED = np.concatenate([np.arange(520), 2 ** np.arange(10, 17)])
_GAP_MULTIPLES = np.array([1 / 8, 1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4, 8])
#: What it costs to move a size from its wish, where a broken condition costs 1 or more.
_FREE, _PINNED = 0.01, 0.3


class _Candidates:
    """Evaluates sizes where one name stands for an array of candidates, so that all are tried at once."""

    add, multiply = staticmethod(np.add), staticmethod(np.multiply)
    minimum, maximum = staticmethod(np.minimum), staticmethod(np.maximum)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._memo: dict[Size, Any] = {}

    def integer(self, value: int) -> Any:
        return float(value)

    def symbol(self, name: str) -> Any:
        return self._values[name] * 1.0

    def floor_divide(self, a: Any, b: Any) -> Any:
        return np.where(b == 0, 0, a // np.where(b == 0, 1, b))

    def floor_scale(self, a: Any, scale: float) -> Any:
        return np.floor(a * scale)

    def gap(self, condition: Condition) -> Any:
        """How far `condition` is from holding; 0 where it does."""
        gaps = []
        for left, relation, right in condition.alternatives:
            excess = interpret(left, self, self._memo) - interpret(right, self, self._memo)
            gaps.append({"==": abs(excess), "<=": np.maximum(excess, 0), "!=": excess == 0}[relation])
        return reduce(np.minimum, gaps) * 1.0


def solve(
    conditions: Iterable[Condition], wish: Mapping[str, int], pinned: Collection[str] = ()
) -> dict[str, int] | None:
    """Sizes at which all `conditions` hold, or None. The `pinned` ones are the last to leave their wish.

    Each move changes the one size that mends the most. A condition that stays broken weighs more at each move, which
    gets the search out of corners where two sizes must change together.
    """
    weights = dict.fromkeys(conditions, 0)
    symbols = {condition: condition.symbols for condition in weights}
    sizes = dict(wish)
    for _ in range(_MAX_MOVES):
        now = _Candidates(sizes)
        broken = {condition: gap for condition in weights if (gap := now.gap(condition))}
        if not broken:
            return sizes
        for condition in broken:
            weights[condition] += 1
        moves = []
        for name in sorted(frozenset[str]().union(*map(symbols.__getitem__, broken))):
            candidates = _candidates(sizes[name], broken.values())
            tried = _Candidates({**sizes, name: candidates})
            cost = np.log1p(abs(candidates - wish[name])) * (_PINNED if name in pinned else _FREE)
            cost += 0.001 * (candidates < wish[name]) + 0.5 * (candidates == 0) * (wish[name] != 0)
            for condition, weight in weights.items():
                if name in symbols[condition]:
                    gap = tried.gap(condition)
                    cost += (1 + weight) * ((gap > 0) + np.log1p(gap) / 8)
            moves.append((cost.min() - cost[0], name, int(candidates[cost.argmin()])))
        if not moves:
            break
        _, name, sizes[name] = min(moves)
    return None


def _candidates(current: int, gaps: Iterable[float]) -> Array:
    """The current value first; then small ones, near ones, and those that a linear condition would need."""
    steps = np.concatenate([np.arange(1, 33), np.outer(sorted(set(gaps))[-4:], _GAP_MULTIPLES).ravel()]).round()
    candidates: Array = np.concatenate([[current], _ALWAYS_TRIED, current + steps, current - steps])
    return candidates.clip(0)
