"""The words of a `.dg` file: its statements, and the names, types and literals in them."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from decomp.support.text import error_at
from primitives.ir.printing import WORDS
from primitives.ir.types import DTYPE_WORDS, MAX_RANK, TensorType
from shape_infer import Condition, DecompError, FormatError, symbol, symbols_in
from shape_infer.errors import did_you_mean
from shape_infer.size import reading_order
from shape_infer.text import SizeParser

T = TypeVar("T")

#: Room for the nested lists of a constant of the highest rank.
MAX_NESTING = MAX_RANK + 8

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_LETTER = r"[^\s\x00-\-/:-@\[-^`{-\x7f]"  # anything but space and ASCII punctuation, other than `.` and `_`
_NUMBER = re.compile(rf"[-+]?(?ai:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|nan|inf)(?!{_LETTER})")
_NAME = re.compile(rf"{_STRING}|%?{_LETTER}+")
_SPACE = re.compile(r"\s*")
_COMMENT = re.compile(rf'{_STRING}|"[^\n]*|(#[^\n]*)')
_QUOTED = re.compile(rf'{_STRING}|".*')
#: A list that reads the same wherever it stands, so that one reading serves all of its copies.
_PLAIN_LIST = re.compile(r'\[[^\[\]"?]{0,200}\]')
_ARITHMETIC = re.compile(r"\s*(?:[-+*%]|//)")
_ADVICE = {
    "'": " Use double quotes.",
    "“": " Use straight double quotes.",
    "/": " A comment starts with #, and // divides sizes.",
    ";": " End the line instead.",
    '"': " Its closing quote is missing.",
}


class Source:
    """A file's text, and what has been read of it so far."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        #: The named sizes that the inputs so far give, and those that have been read and are still in scope.
        self.sizes: set[str] = set()
        self.lists: dict[tuple[str, str], Any] = {}
        if "?" in text:  # an unnamed size must not be given a name that the file uses further down
            for taken in re.findall(r"\b_[0-9]+\b", text):
                symbol(taken)

    def forget_sizes(self, names: set[str]) -> None:
        if names:
            self.sizes -= names
            self.lists.clear()

    def error(self, position: int, message: str) -> FormatError:
        return error_at(self.name, self.text, position, message)

    def statements(self) -> Iterator["Scanner"]:
        """A scanner for each statement: a line, or several while a bracket is open, without a trailing comma."""
        code = _COMMENT.sub(lambda match: " " * len(match[0]) if match[1] else match[0], self.text)
        start = depth = 0
        for line in re.finditer(r"\S.*", code):
            start = start if depth > 0 else line.start()
            bare = _QUOTED.sub("", line[0])
            depth = max(depth + bare.count("(") + bare.count("[") - bare.count(")") - bare.count("]"), 0)
            if depth == 0:
                yield Scanner(self, code[start : line.end()].rstrip().removesuffix(","), start)
        if depth:
            yield Scanner(self, code[start:], start)


class _Sizes(SizeParser):
    """Reports a mistake at its place in the file."""

    def __init__(self, scanner: "Scanner") -> None:
        super().__init__(scanner.text, scanner.position)
        self.scanner = scanner

    def fail(self, expected: str) -> NoReturn:
        self.scanner.position = self.position
        self.scanner.expected(expected)


class Scanner:
    """Reads one statement from left to right. Between calls it stands at the start of a word, or at the end."""

    def __init__(self, source: Source, text: str, offset: int) -> None:
        self.source = source
        self.text = text
        self.offset = offset
        self.position = 0

    @property
    def place(self) -> int:
        """The position in the whole file."""
        return self.offset + self.position

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def fail(self, message: str, place: int | None = None) -> NoReturn:
        raise self.source.error(self.place if place is None else place, message)

    def expected(self, what: str) -> NoReturn:
        self._move_to(self.position)
        word = _NAME.match(self.text, self.position)
        found = word[0][:40] if word else self.text[self.position : self.position + 1]
        last = len(self.text[: self.position].rstrip())
        if self.at_end or "\n" in self.text[last : self.position]:
            is_cut = not self.source.text[self.place :].strip()
            advice = "" if self.at_end else " Is a bracket left open?"
            if is_cut:
                advice = " The file seems to be cut short."
            self.fail(f"Expected {what} at the end of this line.{advice}", self.offset + last)
        advice = _ADVICE.get(found[0] if found[0] != '"' else found, "")
        self.fail(f"Expected {what}, but found {found!r}.{advice}")

    def _move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    def count(self, pattern: re.Pattern[str]) -> int:
        """How often `pattern` occurs in the rest of the statement, outside quotes."""
        return len(pattern.findall(_QUOTED.sub("", self.text[self.position :])))

    def sees(self, *marks: str) -> bool:
        return self.text.startswith(marks, self.position)

    def accept(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.position)
        if found:
            self._move_to(self.position + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            self.expected(repr(mark))

    def peek_word(self) -> str:
        """The next name as it is written, quotes and all; empty if something else comes next."""
        word = _NAME.match(self.text, self.position)
        return word[0] if word else ""

    def word_is_followed_by(self, *marks: str) -> bool:
        word = self.peek_word()
        space = _SPACE.match(self.text, self.position + len(word))
        return bool(word and space and self.text.startswith(marks, space.end()))

    def accept_word(self, keyword: str) -> bool:
        word = self.peek_word()
        return word.lower() == keyword and self.accept(word)

    def sees_literal(self) -> bool:
        """Whether a number, a list or a word such as `none` comes next, rather than a name."""
        return bool(self.sees("[", "(") or _NUMBER.match(self.text, self.position) or self.peek_word().lower() in WORDS)

    def name(self, what: str = "a name") -> str:
        word = self.peek_word() or self.expected(what)
        try:
            name: str = json.loads(word, strict=False) if word.startswith('"') else word
        except ValueError:
            self.fail(r"This text has an escape that JSON does not know. Write a backslash as \\.")
        self.accept(word)
        return name

    def items(self, closing: str, read: Callable[[], T]) -> list[T]:
        """What `read` gives for each item up to the `closing` bracket. A trailing comma is allowed."""
        found = []
        while not self.accept(closing):
            found.append(read())
            if not self.accept(",") and not self.sees(closing):
                self.expected(f"',' or {closing!r}")
        return found

    def type(self, *, gives_sizes: bool = False) -> TensorType:
        """A type such as `f32[N, 3]`. Unless it `gives_sizes`, as an input's does, its sizes must be known already."""
        place, word = self.place, self.name("a type such as f32[N, 3]")
        if word.lower() not in DTYPE_WORDS:
            choices = ", ".join(dict.fromkeys(map(str, DTYPE_WORDS.values())))
            self.fail(f"There is no dtype {word}.{did_you_mean(word, DTYPE_WORDS)} The dtypes are {choices}.", place)
        shape = self._remembered("shape", lambda: self._shape(gives_sizes))
        if len(shape) > MAX_RANK:
            self.fail(f"The rank is {len(shape)}, above the limit of {MAX_RANK}.", place)
        return TensorType(DTYPE_WORDS[word.lower()], shape)

    def _shape(self, gives_sizes: bool) -> Any:
        place, shape = self.place, self._sized(SizeParser.shape)
        names = {name for size in shape for name in symbols_in(size)}
        if gives_sizes:
            self.source.sizes |= names
        self.check_sizes(names, place)
        return shape

    def condition(self, *, may_wait: bool) -> Condition:
        """If it `may_wait`, the caller has to see that the sizes from data in it are read."""
        place, condition = self.place, self._sized(SizeParser.condition)
        self.check_sizes({name for name in condition.symbols if not may_wait or reading_order(name) < 0}, place)
        return condition

    def literal(self, depth: int = 0) -> Any:
        """A number, size, string, dtype, `none`, `true`, `false`, or a list of them, as a tuple."""
        if depth > MAX_NESTING:
            self.fail(f"The lists are nested deeper than the limit of {MAX_NESTING}.")
        if self.sees("["):
            return self._remembered("list", lambda: self._list("[", "]", depth))
        if self.sees("(") and self._sees_tuple():
            return self._list("(", ")", depth)
        if (number := _NUMBER.match(self.text, self.position)) and not _ARITHMETIC.match(self.text, number.end()):
            return self._number(number[0])
        word = self.peek_word()
        if word.startswith('"') and not _ARITHMETIC.match(self.text, self.position + len(word)):
            return self.name()
        for meanings in (WORDS, DTYPE_WORDS):
            if word.lower() in meanings and self.accept(word):
                return meanings[word.lower()]
        place, size = self.place, self._sized(SizeParser.size)
        self.check_sizes(symbols_in(size), place, f' If it is text, put it in quotes: "{word}".' if word else "")
        return size

    def _list(self, opening: str, closing: str, depth: int) -> tuple[Any, ...]:
        self.expect(opening)
        return tuple(self.items(closing, lambda: self.literal(depth + 1)))

    def _sees_tuple(self) -> bool:
        """As in Python, `(2)` is a number, and `()`, `(2,)` and `(2, 3)` are lists."""
        depth = 0
        for mark in re.compile(rf"{_STRING}|\(\s*\)|[][(),]").finditer(self.text, self.position):
            depth += (mark[0] in "([") - (mark[0] in ")]")
            if depth == 0 or (depth == 1 and mark[0] == ","):
                return mark[0] != ")"
        return True

    def _number(self, word: str) -> int | float:
        is_integer = word.lstrip("+-").isdigit()
        if is_integer and len(word) > 400:
            self.fail("This number has too many digits.")
        self.accept(word)
        return int(word) if is_integer else math.copysign(float(word), -1 if word.startswith("-") else 1)

    def _sized(self, read: Callable[[SizeParser], T]) -> T:
        parser = _Sizes(self)
        try:
            result = read(parser)
        except FormatError:
            raise
        except DecompError as error:
            self.fail(str(error))
        self._move_to(parser.position)
        return result

    def check_sizes(self, names: set[str] | frozenset[str], place: int, advice: str = "") -> None:
        if unknown := min(names - self.source.sizes, default=None):
            if reading_order(unknown) >= 0:
                scope = "A size from data lasts from its read_size to the end of that graph."
                self.fail(f"The size {unknown} has not been read here. {scope}{advice}", place)
            suggestion = did_you_mean(unknown, self.source.sizes) or advice
            self.fail(f"No input above has a size called {unknown}.{suggestion}", place)

    def _remembered(self, kind: str, read: Callable[[], Any]) -> Any:
        plain = _PLAIN_LIST.match(self.text, self.position)
        if plain is None:
            return read()
        key = kind, plain[0]
        if key in self.source.lists:
            self._move_to(plain.end())
        else:
            self.source.lists[key] = read()
        return self.source.lists[key]
