"""Identifiers for what users have named. A prefix keeps each clear of the keywords and macros of C and C++."""

import re
from collections.abc import Iterable

#: A file's stem would make names that the C library or our own code has taken.
_TAKEN_STEMS = re.compile(r"\d|(pdc?|kernel\d+|in|out|dim|exit)(_|$)|$", re.IGNORECASE)


def in_ascii(text: str) -> str:
    """Letters of other scripts become their code points, so that they still tell names apart."""
    return re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", text)


def _words(name: str) -> str:
    """With no two underscores in a row, which C++ reserves."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", in_ascii(name)))


def library_name(stem: str) -> str:
    """What every public name starts with."""
    name = _words(stem)
    return f"graph_{name}".rstrip("_") if _TAKEN_STEMS.match(name) else name


def argument_names(prefix: str, names: Iterable[str]) -> list[str]:
    """Distinct identifiers. Of names that are spelled alike, the later ones gain a number."""
    plain = [f"{prefix}_{_words(name) or 'unnamed'}" for name in names]
    reserved, chosen = set(plain), dict[str, None]()
    for name in plain:
        candidate, number = name, 1
        while candidate in chosen or (number > 1 and candidate in reserved):
            number += 1
            candidate = f"{name}_{number}"
        chosen[candidate] = None
    return list(chosen)
