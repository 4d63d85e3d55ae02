"""TOML as people type it, and the places of their mistakes."""

import re
import tomllib
from typing import Any

from decomp.support.paths import PathLike, as_path
from decomp.support.text import error_at, read_text
from shape_infer import FormatError

_STRING = r'''"""[\s\S]*?(?:"""|\Z)|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?'''
_COMMENT = re.compile(rf"{_STRING}|(#[^\n]*)")
_TOKEN = re.compile(rf"{_STRING}|\w+|[\[\]{{}},\s]")
#: What follows a comma that is one too many, outside any bracket and inside a table.
_AFTER_SPARE_COMMA = {"": re.compile(r"[^\S\n]*+$", re.MULTILINE), "{": re.compile(r"\s*+\}")}
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"


class TomlFile:
    def __init__(self, path: PathLike) -> None:
        self.path, self._text = as_path(path), read_text(path)
        self._strict = _made_strict(self._text)

    def parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self._strict)
        except tomllib.TOMLDecodeError as error:
            problem, _, place = str(error).rpartition(" (at ")
            position = len(self._strict.rstrip())
            if numbers := re.findall(r"\d+", place):
                line, column = map(int, numbers)
                position = sum(len(each) + 1 for each in self._strict.split("\n")[: line - 1]) + column - 1
            message = f"This is not valid TOML ({problem}). {_advice(problem, self._strict[position:])}"
            raise error_at(self.path, self._text, position, message) from None
        except (RecursionError, ValueError):
            raise FormatError(f"{self.path} is nested too deeply, or holds a number that is too long.") from None

    def error(self, message: str, *words: str) -> FormatError:
        """tomllib keeps no positions, so the place is found from a top-level key and the words that follow it."""
        position = end = 0
        for at, word in enumerate(words):
            before = r"(?<![\w-])" if at else r"""^[ \t\["']*+"""
            if found := re.compile(rf"{before}({re.escape(word)})(?![\w-])", re.MULTILINE).search(self._strict, end):
                position, end = found.span(1)
        return error_at(self.path, self._text, position, message)


def _made_strict(text: str) -> str:
    """The text without what TOML forbids though its meaning is plain. Every character keeps its position.

    That is a comma at the end of a line or table, a line break in `{ }`, an unusual space, and `True` or `False`.
    """
    brackets: list[str] = []

    def strict(match: re.Match[str]) -> str:
        token, inside = match[0], "".join(brackets[-1:])
        if token in "[{":
            brackets.append(token)
        elif token in "]}":
            del brackets[-1:]
        elif token == "," and inside != "[" and _AFTER_SPARE_COMMA[inside].match(match.string, match.end()):
            return " "
        elif token.isspace():
            return token if token == "\n" and inside != "{" else " "
        return token.lower() if token.lower() in ("true", "false") else token

    without_comments = _COMMENT.sub(lambda match: match[0] if match[1] is None else " " * len(match[0]), text)
    return _TOKEN.sub(strict, without_comments)


def _advice(problem: str, rest: str) -> str:
    """`rest` is the text from the mistake on."""
    if problem.startswith("Cannot"):
        return "Give each setting only once."
    if not rest.strip():
        return "The file seems to be cut short."
    if rest[0] in _CURLY_QUOTES:
        return 'Use plain quotes, ", and not curly ones.'
    if problem == "Invalid value" and (word := re.match(r"[^\W\d]\w{0,60}", rest)):
        return f'Put text in quotes: "{word[0]}".'
    if problem.startswith("Unclosed"):
        return "A comma or a closing bracket is missing before this."
    if problem.startswith(("Illegal character", "Found invalid character")) and rest[0] == "\n":
        return "A closing quote is missing."
    return 'A setting looks like ops = ["add", "mul"].'
