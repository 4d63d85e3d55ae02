"""Answers that hold for the example alone, and that the code most often has no real use for.

The text of a size usually goes to a log, and `is_contiguous()` usually chooses between two ways to one result. So these
require nothing at first. The code runs again with other answers, and only if that changes the graph do they count.
"""

from __future__ import annotations

import io
import itertools
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from decomp.frontends.torch.origins import calling_line
from decomp.frontends.torch.sizes.data import Datum
from shape_infer import Size

if TYPE_CHECKING:
    from decomp.frontends.torch.sizes.guards import Question

#: Numbers that no code is likely to look for.
_STRANGE_NUMBERS = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049)
_MOST_KEYS_TRIED = 8
_MOST_ENTRIES_READ = 256
_TABLES = (Mapping, set, frozenset, tuple, list, nn.ModuleDict, nn.ParameterDict)


class Variation(NamedTuple):
    """How one run's answers differ from the example's."""

    #: What sizes are written as, in the order in which they first are.
    numbers: tuple[int, ...] = ()
    denies_layouts: bool = False


AS_THE_EXAMPLE = Variation()


class Guesses:
    def __init__(self, variation: Variation) -> None:
        self._variation = variation
        #: The sizes whose text was taken, and the lines that took it.
        self.texts: dict[Size | Datum, dict[str, None]] = {}
        #: Each question about a layout, its answer and the line that asked.
        self.layouts: list[tuple[Question, bool, str]] = []
        self._keys: dict[tuple[int, ...], None] = {}

    def as_text(self, size: Size | Datum, at_example: float, frame: FrameType) -> float:
        """The number to write for `size`, for the code in `frame`."""
        lines = self.texts.setdefault(size, {})
        if (line := calling_line()) not in lines:
            lines[line] = None
            self._keys |= dict.fromkeys(tuple(map(int, re.findall(r"\d+", key))) for key in _texts_at_hand(frame))
        numbers = self._variation.numbers
        return numbers[list(self.texts).index(size) % len(numbers)] if numbers else at_example

    def is_contiguous(self, question: Question, at_example: bool) -> bool:
        self.layouts.append((question, at_example, calling_line()))
        return at_example != self._variation.denies_layouts

    def other_texts(self) -> list[Variation]:
        """Numbers that miss every key that the code might look a text up by, and then numbers that hit each."""
        keys = itertools.islice(filter(None, self._keys), _MOST_KEYS_TRIED)
        return [Variation(numbers) for numbers in (_STRANGE_NUMBERS, *keys)] if self.texts else []


@contextmanager
def silenced() -> Iterator[None]:
    """A run with made-up answers should leave nothing in the user's logs."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _texts_at_hand(frame: FrameType) -> Iterator[str]:
    """The texts that a function spells out, and those in the tables and modules that it names."""
    names, variables = frame.f_code.co_names, list(frame.f_locals.values())
    modules = [each for each in variables if isinstance(each, nn.Module)]
    named: list[Any] = [*frame.f_code.co_consts, *variables, *map(frame.f_globals.get, names)]
    for module in modules:
        children = dict(module.named_children())
        attributes = vars(type(module)) | vars(module) | children
        named += map(attributes.get, names)
        if not {"getattr", "hasattr"}.isdisjoint(names):
            named.append(attributes)
    for thing in named:
        entries = itertools.islice(thing, _MOST_ENTRIES_READ) if isinstance(thing, _TABLES) else [thing]
        yield from (each for each in entries if type(each) is str)
