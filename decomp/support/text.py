"""Reading text as people save and type it, and pointing at their mistakes."""

import json
import re
import unicodedata
from typing import Any

from decomp.support.paths import PathLike, read_bytes
from shape_infer import FormatError

#: How much of a long line an error shows, on each side of the mistake.
_EXCERPT = 60
_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"{_JSON_STRING}|((?://|#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z))")
_JSON_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|(,)(?=\s*+[\]}}])")


def read_text(path: PathLike) -> str:
    """A UTF-8, UTF-16 or UTF-32 file's text, without its byte-order mark, and with every line ending as `\\n`."""
    return decode(read_bytes(path), str(path))


def decode(data: bytes, name: str) -> str:
    """What `read_text` gives for a file of these bytes."""
    encoding = json.detect_encoding(data).removesuffix("-sig")  # _tidy removes the mark
    try:
        text = _tidy(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _tidy(data[: error.start].decode(encoding, errors="replace"))
        message = f"This is not {encoding.upper()} text. If it is the right file, save it as UTF-8."
        raise error_at(name, before, len(before), message) from None
    if not text or text.isspace():
        raise FormatError(f"{name} is empty.")
    return text


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, name: str) -> Any:
    """Comments and trailing commas are allowed."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else " " * len(match[0])  # the same length keeps each error's place

    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            return json.loads(_JSON_TRAILING_COMMA.sub(blank, _JSON_COMMENT.sub(blank, text)))
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        advice = "The file seems to be cut short." if cut else "Check the commas, quotes and brackets before it."
        raise error_at(name, text, error.pos, f"This is not valid JSON ({error.msg}). {advice}") from None
    except (RecursionError, ValueError):
        raise FormatError(f"{name} is nested too deeply, or holds a number that is too long.") from None


def error_at(name: PathLike, text: str, position: int, message: str) -> FormatError:
    """An error about `text[position]` of the file `name`: its line and column, the line itself, and a caret."""
    start = text.rfind("\n", 0, position) + 1
    line = text.count("\n", 0, start) + 1
    before = _printable(text[max(start, position - _EXCERPT) : position])
    after = _printable(text[position : position + _EXCERPT].partition("\n")[0])
    indent = sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in before)
    place = f"{name}, line {line}, column {position - start + 1}"
    return FormatError(f"{place}: {message}\n  {before}{after}\n  {' ' * indent}^")


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " if each.isspace() else "?" for each in text)
