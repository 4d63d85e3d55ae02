"""The errors that all three packages raise."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


class DecompError(Exception):
    """Bad input, or something that we cannot do. The message names the cause."""

    #: The op that was being built or run, and where it came from.
    where: str = ""
    #: The call of a composite op that was refused, with the types of its tensors.
    call: str = ""

    def __str__(self) -> str:
        detail = super().__str__() + (f"\n  The call was {self.call}." if self.call else "")
        return f"{self.where}\n  {detail}" if self.where else detail


class ShapeError(DecompError):
    """Sizes, ranks, dtypes, axes or indices that do not fit."""


class UnsupportedOpError(DecompError):
    """An op, or a form of one, that has no rule or no translation."""


class FormatError(DecompError):
    """Text or a file that cannot be read."""


def nearest(word: str, known: Iterable[str], similarity: float = 0.6) -> str | None:
    """The one of `known` that `word` may be a slip for."""
    by_lowercase = {name.lower(): name for name in known}
    found = difflib.get_close_matches(word[:200].lower(), by_lowercase, n=1, cutoff=similarity)
    return by_lowercase[found[0]] if found else None


def listed(names: Iterable[str], separator: str = ", ", most: int = 6) -> str:
    """The first few, and a count of the rest."""
    names = list(names)
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def did_you_mean(word: str, known: Iterable[str], *, or_list: bool = False) -> str:
    """A sentence, with a space before it, that offers the nearest of `known`. If none is near: all, or nothing."""
    names = list(known)
    if (meant := nearest(word, names)) is not None:
        return f" Did you mean {meant}?"
    return f" There are: {', '.join(names[:_MOST_LISTED])}." if or_list else ""
