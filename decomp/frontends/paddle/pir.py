"""The JSON form of a Paddle program (PIR), as plain records."""

from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from decomp.frontends.common.importer import well_formed
from decomp.frontends.common.limits import MAX_OPS, within
from decomp.frontends.paddle.positions import element_positions
from decomp.support.text import error_at, parse_json, read_text
from primitives.ir.types import MAX_RANK
from shape_infer import FormatError

NEWEST_VERSION = 4
#: The operand that stands for an omitted one.
OMITTED = 0
PARAMETER, DATA, FETCH = "builtin.parameter", "pd_op.data", "pd_op.fetch"
#: Our name for a parameter that is only a kernel's working state, and has no weights in the files.
SCRATCH = "builtin.scratch"
_OPS = ("program", "regions", 0, "blocks", 0, "ops")
_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}


class Declared(NamedTuple):
    """A tensor's type, as the program states it. A dynamic size is negative."""

    dtype: str
    dims: tuple[int, ...]


class Result(NamedTuple):
    id: int
    #: A list for a list of tensors, and None for a result that nobody asked for.
    type: Declared | list[Any] | None


class Operation(NamedTuple):
    name: str
    number: int
    place: str
    operands: tuple[int, ...]
    results: tuple[Result, ...]
    attributes: dict[str, Any]
    #: Whether the op stands for a tensor that Paddle saves: a parameter, a buffer, or an optimizer's state.
    persistent: bool = False
    trainable: bool = False

    @property
    def is_parameter(self) -> bool:
        return self.name == PARAMETER


class PirFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        self.document = parse_json(self._text, str(path))
        self.operations: list[Operation] = []
        for number, record in enumerate(self._records()):
            try:
                with well_formed(f"Op {number}"):
                    self.operations.append(_operation(record, number))
            except FormatError as error:
                raise self._error(number, str(error)) from error
        self._check_order()

    def locate(self, operation: Operation) -> str:
        position = self._positions[operation.number]
        line, line_start = self._text.count("\n", 0, position) + 1, self._text.rfind("\n", 0, position)
        return f"line {line}, column {position - line_start}"

    @cached_property
    def _positions(self) -> list[int]:
        """Where each op starts in the text. Only an error needs to know."""
        return element_positions(self._text, _OPS)

    def _error(self, number: int, message: str) -> FormatError:
        return error_at(self.path, self._text, self._positions[number], message)

    def _records(self) -> list[Any]:
        header = self.document.get("base_code") if isinstance(self.document, dict) else None
        if not isinstance(header, dict) or header.get("magic") != "pir":
            raise FormatError(
                f'{self.path} is JSON, but not a Paddle program: it has no "magic": "pir" in "base_code".'
            )
        with well_formed(f"The version in {self.path}"):
            if (version := _expect(int, header["version"])) > NEWEST_VERSION:
                raise FormatError(f"{self.path} has version {version}, and the newest we read is {NEWEST_VERSION}.")
        with well_formed(self.path):
            records: list[Any] = _expect(list, reduce(getitem, _OPS, self.document))
        within(MAX_OPS, len(records), "ops")
        return records

    def _check_order(self) -> None:
        """Paddle runs ops in the order of the file, so each value is made once, before it is read."""
        everything = {result.id for operation in self.operations for result in operation.results}
        made = {OMITTED}
        for each in self.operations:
            for id in each.operands:
                if id not in made:
                    cause = "before it is computed. Is there a cycle?" if id in everything else "which no op computes."
                    raise self._error(each.number, f"{each.name} reads the value %{id}, {cause}")
            for id, _ in each.results:
                if id in made:
                    raise self._error(each.number, f"{each.name} computes the value %{id}, which already exists.")
                made.add(id)


def _operation(record: dict[str, Any], number: int) -> Operation:
    place = f"op {number}"
    if record["#"] == "p":
        is_saved, stops_gradient, *_ = record.get("OA", (True, False))
        named = {"name": _expect(str, record["A"][3])}
        if not is_saved and "__non_persistable" in named["name"]:
            return Operation(SCRATCH, number, place, (), (_result(record["O"]),), {})
        return Operation(PARAMETER, number, place, (), (_result(record["O"]),), named, True, not stops_gradient)
    dialect, _, name = record["#"].partition(".")
    attributes, of_results = (_attributes(record.get(key, ())) for key in ("A", "OA"))
    if layer := attributes.pop("struct_name", "").strip("/"):
        place = f"{place} in {layer}"
    name = f"{_DIALECTS.get(dialect, dialect)}.{name}"
    return Operation(
        DATA if name == "pd_op.feed" else name,
        number,
        place,
        tuple(_expect(int, operand["%"]) for operand in record["I"]),
        tuple(map(_result, record["O"])),
        attributes,
        name == DATA and any(of_results.get("persistable", ())),
    )


def _expect(kind: type, given: Any) -> Any:
    if kind is int and type(given) is float and given.is_integer():  # as tools that know one kind of number write it
        return int(given)
    if type(given) is not kind:
        raise ValueError(f"{given!r:.60} should be of type {kind.__name__}")
    return given


def _attributes(records: list[Any]) -> dict[str, Any]:
    return {_expect(str, record["N"]): _setting(record["AT"]) for record in records}


def _setting(record: dict[str, Any]) -> Any:
    if "VD" in record:
        return float(record["VD"])  # an infinity or a NaN
    if record["#"] == "0.a_array":
        return [_setting(element) for element in record["D"]]
    return record["D"][-1] if record["#"] == "1.a_scalar" else record.get("D")


def _result(record: dict[str, Any]) -> Result:
    return Result(_expect(int, record["%"]), _type(record["TT"]))


def _type(record: dict[str, Any]) -> Declared | list[Any] | None:
    if record["#"] == "NULL":
        return None
    if record["#"] == "0.t_vec":
        return [_type(element) for element in record["D"]]
    if record["#"] != "0.t_dtensor":
        return Declared(_expect(str, record["#"]), ())
    dtype, dims, *_ = record["D"]
    within(MAX_RANK, len(dims), "axes of a tensor")
    return Declared(dtype["#"].removeprefix("0.t_"), tuple(_expect(int, size) for size in dims))
