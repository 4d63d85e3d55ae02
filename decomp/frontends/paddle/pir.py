"""The JSON form of a Paddle program (PIR), as plain records."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from decomp.frontends.common.importer import well_formed
from decomp.frontends.common.limits import MAX_NESTING, MAX_OPS, within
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
IF, WHILE, YIELD = "pd_op.if", "pd_op.while", "cf.yield"
#: The keys and indices that lead to a part of the document.
Address: TypeAlias = tuple[str | int, ...]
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
    #: Where the list of ops is that holds this one.
    block: Address
    number: int
    place: str
    operands: tuple[int, ...]
    results: tuple[Result, ...]
    attributes: dict[str, Any]
    #: Whether the op stands for a tensor that Paddle saves: a parameter, a buffer, or an optimizer's state.
    persistent: bool = False
    trainable: bool = False
    #: Whether a gradient may reach one of its results.
    differentiable: bool = False
    #: The branches, or a loop's body.
    blocks: "tuple[Block, ...]" = ()

    @property
    def table_name(self) -> str:
        """An in-place op has the entry of the plain one."""
        return self.name.removeprefix("pd_op.").removesuffix("_")

    @property
    def is_parameter(self) -> bool:
        return self.name == PARAMETER

    @property
    def is_gradient(self) -> bool:
        return self.name.removesuffix("_").endswith("_grad")


class Block(NamedTuple):
    arguments: tuple[int, ...]
    operations: list[Operation]

    @property
    def yielded(self) -> tuple[int, ...]:
        return next((each.operands for each in self.operations[-1:] if each.name == YIELD), ())


def all_operations(operations: Sequence[Operation]) -> Iterator[Operation]:
    """Each op, after those in its blocks."""
    for operation in operations:
        for block in operation.blocks:
            yield from all_operations(block.operations)
        yield operation


class PirFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        self.document = parse_json(self._text, str(path))
        self._positions: dict[Address, list[int]] = {}
        self._check_header()
        with well_formed(self.path):
            self.operations = self._block(("program",), 0, ()).operations
        everything = list(all_operations(self.operations))
        within(MAX_OPS, len(everything), "ops")
        self._check_order(everything)

    def locate(self, operation: Operation) -> str:
        position = self._position(operation.block, operation.number)
        line, line_start = self._text.count("\n", 0, position) + 1, self._text.rfind("\n", 0, position)
        return f"line {line}, column {position - line_start}"

    def _position(self, block: Address, number: int) -> int:
        """Where an op starts in the text. Only an error needs to know."""
        if block not in self._positions:
            self._positions[block] = element_positions(self._text, block)
        return self._positions[block][number]

    def _error(self, block: Address, number: int, message: str) -> FormatError:
        return error_at(self.path, self._text, self._position(block, number), message)

    def _check_header(self) -> None:
        header = self.document.get("base_code") if isinstance(self.document, dict) else None
        if not isinstance(header, dict) or header.get("magic") != "pir":
            raise FormatError(
                f'{self.path} is JSON, but not a Paddle program: it has no "magic": "pir" in "base_code".'
            )
        with well_formed(f"The version in {self.path}"):
            if (version := _expect(int, header["version"])) > NEWEST_VERSION:
                raise FormatError(f"{self.path} has version {version}, and the newest we read is {NEWEST_VERSION}.")

    def _block(self, owner: Address, region: int, outer_places: tuple[str, ...]) -> Block:
        """The block of a region of the program, or of an op."""
        within(MAX_NESTING, len(outer_places), "nested blocks")
        address = (*owner, "regions", region, "blocks", 0, "ops")
        block = reduce(getitem, address[:-1], self.document)
        within(MAX_OPS, len(_expect(list, block["ops"])), "ops")
        operations = []
        for number, record in enumerate(block["ops"]):
            places = (*outer_places, f"op {number}")
            try:
                with well_formed(f"Op {number}"):
                    operation = _operation(record, address, number, " > ".join(places))
                    regions = range(len(record["regions"]) if operation.name in (IF, WHILE) else 0)
            except FormatError as error:
                raise self._error(address, number, str(error)) from error
            blocks = tuple(self._block((*address, number), each, places) for each in regions)
            operations.append(operation._replace(blocks=blocks))
        return Block(tuple(_expect(int, each["#"]) for each in block.get("args", ())), _with_layers(operations))

    def _check_order(self, everything: list[Operation]) -> None:
        """Paddle runs ops in the order of the file, so each value is made once, before it is read."""
        computed = {result.id for operation in everything for result in operation.results}
        made = {OMITTED}

        def check_block(block: Block, visible: ChainMap[int, None]) -> None:
            visible.update(dict.fromkeys(block.arguments))
            for each in block.operations:
                for id in each.operands:
                    if id not in visible:
                        cause = (
                            "before it is computed. Is there a cycle?" if id in computed else "which no op computes."
                        )
                        raise self._error(each.block, each.number, f"{each.name} reads the value %{id}, {cause}")
                for inner in each.blocks:
                    check_block(inner, visible.new_child())
                for id, _ in each.results:
                    if id in made:
                        message = f"{each.name} computes the value %{id}, which already exists."
                        raise self._error(each.block, each.number, message)
                    made.add(id)
                    visible[id] = None

        check_block(Block((OMITTED,), self.operations), ChainMap())


def _with_layers(operations: list[Operation]) -> list[Operation]:
    """Paddle records no layer for a gradient op. It gets that of the forward op whose operand or result it takes."""
    # For a forward op's name and a value's id: the layers in which such an op takes or makes that value.
    layers: dict[tuple[str, int], set[str]] = defaultdict(set)
    placed = []
    for operation in operations:
        _, has_layer, layer = operation.place.partition(" in ")
        if operation.is_gradient and not has_layer:
            forward = operation.table_name.removesuffix("_grad")
            candidates = (layers[forward, id] for id in operation.operands)
            (layer,) = next((each for each in candidates if len(each) == 1), {""})
            operation = operation._replace(place=f"{operation.place} in {layer}") if layer else operation
        else:
            for id in (*operation.operands, *(result.id for result in operation.results)):
                layers[operation.table_name, id].add(layer)
        placed.append(operation)
    return placed


def _operation(record: dict[str, Any], block: Address, number: int, place: str) -> Operation:
    if record["#"] == "p":
        is_saved, stops_gradient, *_ = record.get("OA", (True, False))
        named = {"name": _expect(str, record["A"][3])}
        if not is_saved and "__non_persistable" in named["name"]:
            return Operation(SCRATCH, block, number, place, (), (_result(record["O"]),), {})
        results, learns = (_result(record["O"]),), not stops_gradient
        return Operation(PARAMETER, block, number, place, (), results, named, True, learns, differentiable=learns)
    dialect, _, name = record["#"].partition(".")
    attributes, of_results = (_attributes(record.get(key, ())) for key in ("A", "OA"))
    if layer := attributes.pop("struct_name", "").strip("/"):
        place = f"{place} in {layer}"
    name = f"{_DIALECTS.get(dialect, dialect)}.{name}"
    return Operation(
        DATA if name == "pd_op.feed" else name,
        block,
        number,
        place,
        tuple(_expect(int, operand["%"]) for operand in record["I"]),
        tuple(map(_result, record["O"])),
        attributes,
        name == DATA and any(of_results.get("persistable", ())),
        differentiable=not all(of_results.get("stop_gradient", ())),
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
