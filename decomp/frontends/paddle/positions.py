"""Finding a part of a JSON document in its text, which the `json` module does not report."""

import json
import re
from collections.abc import Sequence

#: A string, a comment, a mark, or a bare word such as a number.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|(?P<comment>(?://|#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z))|[][{}:,]|[^][{}:,"\s/#]+')


def element_positions(text: str, path: Sequence[str | int]) -> list[int]:
    """Where each element starts, of the array that the keys and indices in `path` lead to. The text is valid."""
    wanted = list(path)
    positions: list[int] = []
    here: list[str | int] = []
    previous = ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match["comment"]:
            continue
        if previous in ("[", ",") and token != "]" and here[:-1] == wanted and isinstance(here[-1], int):
            positions[here[-1] :] = [match.start()]  # of a key that is given twice, the last counts
        if token in ("[", "{"):
            here.append(0 if token == "[" else "")
        elif token in ("]", "}"):
            here.pop()
        elif token == ":":
            here[-1] = json.loads(previous)
        elif token == "," and isinstance(here[-1], int):
            here[-1] += 1
        previous = token
    return positions
