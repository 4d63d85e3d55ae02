"""The statements of a `.dg` file, parsed but not yet type-checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from decomp.dg.op_names import op_called
from decomp.dg.scanner import MAX_NESTING, Scanner, Source
from decomp.language.variants import variant_with
from primitives import constant
from primitives.control import MAX_DEPTH, cond, read_size, scan
from primitives.ir.node import Origin
from primitives.ir.op import Op
from primitives.ir.printing import VERSION
from primitives.ir.types import TensorType
from shape_infer import FormatError, Requirement, UnsupportedOpError
from shape_infer.errors import did_you_mean
from shape_infer.size import read_symbol_name, reading_order

MAX_LINES = 2_000_000
_MASK = re.compile(r"\bwanted_*\s*=")
#: The attributes that are written as `graph` statements under the call.
_GRAPHS: dict[Op, tuple[str, ...]] = {scan: ("body",), cond: ("if_true", "if_false")}


class Name(NamedTuple):
    """A name, and its position in the file."""

    text: str
    place: int


class Stored(NamedTuple):
    """The array that the weights file has under `key`."""

    key: str
    place: int


class Literal(NamedTuple):
    value: Any
    place: int


Argument: TypeAlias = Name | Stored | Literal


class Input(NamedTuple):
    name: Name
    type: TensorType
    default: Stored | Literal | None
    frozen: bool


class Result(NamedTuple):
    name: Name
    type: TensorType | None


class NodeStatement(NamedTuple):
    #: None stands for `_`.
    results: list[Result | None]
    op: Op
    place: int
    arguments: list[Argument]
    keywords: dict[str, Argument]
    origin: Origin
    graphs: dict[str, NestedGraph]


class Output(NamedTuple):
    name: Name
    value: Name
    of: Name | None
    wrt: Name | None


@dataclass
class Statements:
    """What the outermost graph and the nested ones have alike."""

    place: int = 0
    inputs: list[Input] = field(default_factory=list)
    requirements: list[tuple[Requirement, int]] = field(default_factory=list)
    calls: list[NodeStatement] = field(default_factory=list)


@dataclass
class NestedGraph(Statements):
    returned: list[Name] = field(default_factory=list)


@dataclass
class ParsedFile(Statements):
    weights: Name | None = None
    outputs: list[Output] = field(default_factory=list)


def parse(source: Source) -> ParsedFile:
    statements = source.statements()
    version = _version(source, next(statements, None))
    if source.text.count("\n") > MAX_LINES:
        raise FormatError(f"{source.name} has more lines than the limit of {MAX_LINES:,}.")
    parser = _Parser(version)
    for scanner in statements:
        parser.statement(scanner)
    if not parser.has_ended:
        message = "The file seems to be cut short. If it is whole, add a last line that says `end`."
        raise source.error(len(source.text.rstrip()), message)
    return parser.parsed


def weights_name(source: Source) -> str:
    """The weights file that the text names on its second line, read without the rest; empty if there is none."""
    for scanner in islice(source.statements(), 1, 2):
        if _keyword(scanner) == "weights":
            return scanner.name()
    return ""


def _version(source: Source, scanner: Scanner | None) -> int:
    if scanner is None or not scanner.accept_word("decomp"):
        message = f"This is not a .dg file, or it lacks its first line: `decomp {VERSION}`."
        raise source.error(scanner.place if scanner else 0, message)
    word = scanner.peek_word()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", word) and float(word) > VERSION:
        scanner.fail(
            f"The file has version {word} of the format, which is newer than this release reads (up to {VERSION}). "
            "Install a later release of primdecomp."
        )
    if word not in map(str, range(1, VERSION + 1)):
        scanner.expected(f"the format's version, from 1 to {VERSION}")
    scanner.accept(word)
    _finish(scanner)
    return int(word)


def _keyword(scanner: Scanner) -> str | None:
    """The word that starts a statement, unless that is a value's name: no word is reserved."""
    return None if scanner.word_is_followed_by("=", ":", ",") else scanner.name("a statement").lower()


def _finish(scanner: Scanner) -> None:
    if not scanner.at_end:
        scanner.expected("the end of the line")


def _name(scanner: Scanner, what: str = "a name") -> Name:
    place = scanner.place
    return Name(scanner.name(what), place)


def _options(scanner: Scanner, readers: Mapping[str, Callable[[Scanner], Any] | None]) -> dict[str, Any]:
    """The `name=value` pairs that end a statement. An option without a reader is a bare word."""
    found: dict[str, Any] = {}
    while not scanner.at_end:
        scanner.accept(",")
        word = _name(scanner, f"the end of the line, or {' or '.join(readers)}")
        option = word.text.lower()
        if option not in readers or option in found:
            complaint = f"{option} is given twice." if option in found else _unknown("option", word.text, readers)
            scanner.fail(complaint, word.place)
        if read := readers[option]:
            scanner.expect("=")
        found[option] = read(scanner) if read else True
    return found


def _unknown(kind: str, word: str, known: Iterable[str]) -> str:
    advice = did_you_mean(word, known) or f" Use one of: {', '.join(known)}."
    return f"There is no {kind} {word} here.{advice}"


def _integer(scanner: Scanner) -> int:
    place, value = scanner.place, scanner.literal()
    if type(value) is not int:
        scanner.fail("Expected an integer.", place)
    return value


def _data(scanner: Scanner, own_name: str) -> Stored | Literal:
    """`stored`, `stored("key")`, or elements written out."""
    place = scanner.place
    if not scanner.accept_word("stored"):
        return Literal(scanner.literal(), place)
    keys = scanner.items(")", scanner.name) if scanner.accept("(") else [own_name]
    if len(keys) != 1:
        scanner.fail("stored takes one key of the weights file.", place)
    return Stored(keys[0], place)


@dataclass
class _Open:
    """A graph whose statements are being read."""

    statements: Statements
    origin: Origin = field(default_factory=Origin)
    sizes_read: set[str] = field(default_factory=set)

    @property
    def awaited(self) -> list[str]:
        """The graphs that its last call still lacks."""
        return [
            name for call in self.statements.calls[-1:] for name in _GRAPHS.get(call.op, ()) if name not in call.graphs
        ]


class _Parser:
    def __init__(self, version: int) -> None:
        self.parsed = ParsedFile()
        self._version = version
        self.has_ended = False
        self._is_first = True
        self._open = [_Open(self.parsed)]
        self._statements: dict[str, Callable[[Scanner], None]] = {
            "weights": self._weights,
            "input": self._input,
            "require": self._require,
            "origin": self._set_origin,
            "output": self._output,
            "end": self._end,
        }
        if version >= 2:
            self._statements |= {"graph": self._graph, "return": self._return}

    def statement(self, scanner: Scanner) -> None:
        if self.has_ended:
            scanner.fail("Nothing may follow `end`.")
        place, is_bare_call = scanner.place, scanner.word_is_followed_by("(")
        keyword = _keyword(scanner)
        if keyword != "graph" and (awaited := self._open[-1].awaited):
            scanner.fail(f"The call above lacks a graph. Expected a line that starts `graph {awaited[0]}(`.", place)
        if len(self._open) > 1 and keyword in ("weights", "input", "output", "end"):
            scanner.fail(f"`{keyword}` cannot stand in a nested graph. End that graph with a `return` line.", place)
        if keyword is None:
            self._call(scanner)
        elif keyword in self._statements:
            self._statements[keyword](scanner)
        elif is_bare_call:
            scanner.fail(f"Give the result a name: y = {keyword}(...).", place)
        elif scanner.word_is_followed_by("(", "["):
            scanner.expected("'=' or ':'")
        else:
            scanner.fail(_unknown("statement", keyword, self._statements), place)
        _finish(scanner)
        self._is_first = False

    def _weights(self, scanner: Scanner) -> None:
        if not self._is_first:
            scanner.fail("The weights line comes once, straight after the version line.", scanner.offset)
        self.parsed.weights = _name(scanner, "a file's name in quotes")

    def _input(self, scanner: Scanner) -> None:
        name = _name(scanner)
        scanner.expect(":")
        type = scanner.type(gives_sizes=True)
        default = _data(scanner, name.text) if scanner.accept("=") else None
        is_frozen = "frozen" in _options(scanner, {"frozen": None})
        self.parsed.inputs.append(Input(name, type, default, is_frozen))

    def _require(self, scanner: Scanner) -> None:
        place, condition = scanner.place, scanner.condition(may_wait=self._version >= 2)
        if scanner.peek_word() == "and":
            scanner.fail("Write each part of an `and` on a `require` line of its own.")
        options = _options(scanner, {"reason": Scanner.name, "where": Scanner.name})
        self._open[-1].statements.requirements.append((Requirement(condition, **options), place))

    def _set_origin(self, scanner: Scanner) -> None:
        readers: dict[str, Callable[[Scanner], Any]] = {"op": Scanner.name, "place": Scanner.name, "group": _integer}
        if self._version >= 2:
            readers["failure"] = Scanner.name
        self._open[-1].origin = Origin(**_options(scanner, readers))

    def _output(self, scanner: Scanner) -> None:
        name = _name(scanner)
        value = _name(scanner, "a value's name") if scanner.accept("=") else name
        options = _options(scanner, {"of": _name, "wrt": _name})
        if len(options) == 1:
            scanner.fail("A gradient needs both `of`, an output, and `wrt`, an input.", name.place)
        self.parsed.outputs.append(Output(name, value, options.get("of"), options.get("wrt")))

    def _end(self, scanner: Scanner) -> None:
        self._close(scanner)
        self.has_ended = True

    def _graph(self, scanner: Scanner) -> None:
        name, awaited = _name(scanner, "the graph's name"), self._open[-1].awaited
        if not awaited:
            scanner.fail("A graph stands straight under the scan or the cond that it belongs to.", scanner.offset)
        if name.text not in awaited:
            scanner.fail(_unknown("graph", name.text, awaited), name.place)
        if len(self._open) > MAX_DEPTH:
            scanner.fail(f"The graphs are nested deeper than the limit of {MAX_DEPTH}.", name.place)
        scanner.expect("(")
        nested = NestedGraph(name.place, scanner.items(")", lambda: _parameter(scanner)))
        self._open[-1].statements.calls[-1].graphs[name.text] = nested
        self._open.append(_Open(nested))

    def _return(self, scanner: Scanner) -> None:
        nested = self._open[-1].statements
        if not isinstance(nested, NestedGraph):
            scanner.fail("`return` ends a nested graph. The file's own results are `output` lines.", scanner.offset)
        nested.returned.append(_name(scanner, "a value's name"))
        while scanner.accept(","):
            nested.returned.append(_name(scanner, "a value's name"))
        self._close(scanner)

    def _close(self, scanner: Scanner) -> None:
        """A requirement may stand above the reading of its sizes, so only now can it be seen that they are all read."""
        closed = self._open.pop()
        for requirement, place in closed.statements.requirements:
            scanner.check_sizes(requirement.condition.symbols, place)
        scanner.source.forget_sizes(closed.sizes_read if self._open else set())

    def _call(self, scanner: Scanner) -> None:
        results = scanner.items("=", lambda: _result(scanner))
        name = _name(scanner, "an op's name")
        if not scanner.accept("("):
            scanner.expected("'(' after an op's name, as in y = add(x, 1)")
        try:
            op = op_called(name.text, min(scanner.count(_MASK), MAX_NESTING), self._version)
        except UnsupportedOpError as error:
            scanner.fail(str(error), name.place)
        current = self._open[-1]
        call = NodeStatement(results, op, name.place, [], {}, current.origin, {})
        scanner.items(")", lambda: _add_argument(scanner, call))
        origin = current.origin._replace(rules=_rules(scanner))
        current.statements.calls.append(call._replace(op=variant_with(op, call.keywords), origin=origin))
        if op is read_size:
            size = _size_read_by(scanner, call)
            current.sizes_read.add(size)
            scanner.source.sizes.add(size)


def _size_read_by(scanner: Scanner, call: NodeStatement) -> str:
    given = call.keywords.get("name")
    place, name = (given.place, given.value) if isinstance(given, Literal) else (call.place, None)
    if not isinstance(name, str) or reading_order(name) < 0 or read_symbol_name(reading_order(name)) != name:
        scanner.fail('read_size needs a name for its size: name="_n0" for the first, then "_n1", and so on.', place)
    if name in scanner.source.sizes:
        scanner.fail(f"There is already a size called {name} here. Give each a name of its own.", place)
    return name


def _parameter(scanner: Scanner) -> Input:
    name = _name(scanner)
    scanner.expect(":")
    return Input(name, scanner.type(), None, False)


def _result(scanner: Scanner) -> Result | None:
    if scanner.accept_word("_"):
        return None
    return Result(_name(scanner), scanner.type() if scanner.accept(":") else None)


def _add_argument(scanner: Scanner, call: NodeStatement) -> None:
    op = call.op
    if scanner.word_is_followed_by("="):
        keyword, known = _name(scanner), (*op.input_names, *op.attribute_names)
        if keyword.text in call.keywords:
            scanner.fail(f"{keyword.text} is given twice.", keyword.place)
        if keyword.text in _GRAPHS.get(op, ()):
            scanner.fail(f"Write {keyword.text} under the call, as `graph {keyword.text}(...)`.", keyword.place)
        if keyword.text not in known and variant_with(op, [keyword.text]) is op:
            advice = did_you_mean(keyword.text, known)
            scanner.fail(f"{op.name}({op.parameter_list()}) has no parameter {keyword.text}.{advice}", keyword.place)
        scanner.expect("=")
        call.keywords[keyword.text] = _argument(scanner, is_tensor=keyword.text in op.input_names)
    elif call.keywords:
        scanner.expected("name=value, as in the argument before")
    elif op is constant and not call.arguments:
        own_name = next((result.name.text for result in call.results if result), "")
        call.arguments.append(_data(scanner, own_name))
    else:
        is_tensor = bool(op.variadic) or len(call.arguments) < len(op.input_names)
        call.arguments.append(_argument(scanner, is_tensor))


def _argument(scanner: Scanner, is_tensor: bool) -> Argument:
    place = scanner.place
    if is_tensor and not scanner.sees_literal():
        return _name(scanner, "a value's name")
    return Literal(scanner.literal(), place)


def _rules(scanner: Scanner) -> tuple[str, ...]:
    if not scanner.accept_word("via"):
        return ()
    rules = [scanner.name("a rule's name")]
    while scanner.accept(","):
        rules.append(scanner.name("a rule's name"))
    return tuple(rules)
