"""Walking a Paddle program."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from decomp.frontends.common.branches import either, truth_in
from decomp.frontends.common.importer import Refused, import_program, importer, is_installed
from decomp.frontends.common.loops import repeated
from decomp.frontends.common.table import Entry, read_as, supported
from decomp.frontends.paddle.assertions import require_in_run
from decomp.frontends.paddle.assignments import with_assigned_parts
from decomp.frontends.paddle.carried_lists import ListEnds
from decomp.frontends.paddle.complex_calls import is_complex, packed_array, packed_type, part_type, translate_complex
from decomp.frontends.paddle.interface import OUTPUT_MARKS, inputs_in_order, outputs_of
from decomp.frontends.paddle.liveness import needed_values
from decomp.frontends.paddle.pir import (
    DATA,
    FETCH,
    IF,
    OMITTED,
    PARAMETER,
    WHILE,
    YIELD,
    Block,
    Declared,
    Operation,
    PirFile,
    all_operations,
)
from decomp.frontends.paddle.reference import run_in_paddle
from decomp.frontends.paddle.stated_types import check_type, is_mistyped, stated_types, unset_variable
from decomp.frontends.paddle.table import REFUSED, dtype_of, paddle_op
from primitives import DType, Graph, Value, constant
from primitives.arrays import zeros
from primitives.checks import check
from primitives.ir.node import Origin
from primitives.ir.types import I64, Array
from shape_infer import FormatError, UnsupportedOpError
from shape_infer.errors import nearest

#: Attributes that say where or how a kernel runs, or only repeat the dtype of its result.
_IMMATERIAL = frozenset({
    "chunk_id", "comp_op_name", "dtype", "exhaustive_search", "is_distributed", "is_parameter", "mkldnn_data_type",
    "need_clip", "op_callstack", "op_role", "persistable", "place", "stop_gradient", "sym_shape_str", "trainable",
    "use_cudnn", "use_mkldnn", "use_onednn",
})  # fmt: skip
#: A few static trips may change shapes as they go. More are better off as a scan.
_MOST_UNROLLED = 16
_LIST_READS = ("array_read", "slice_array_dense")


def translate_program(program: PirFile, weights: Mapping[str, Array]) -> Graph:
    def in_framework(graph: Graph) -> Any:
        can_run = any(operation.name == FETCH for operation in program.operations) and is_installed("paddle")
        return partial(run_in_paddle, program) if can_run else None

    return import_program(program.path, lambda: _Walk(program, weights).run(), "Paddle", in_framework)


class _Walk:
    def __init__(self, program: PirFile, weights: Mapping[str, Array]) -> None:
        self._operations = with_assigned_parts(program.operations)
        self._locate = program.locate
        self._weights = weights
        self._values: ChainMap[int, Any] = ChainMap({OMITTED: None})
        self._storage = _storage(program.operations)
        self._types = stated_types(program.operations)
        self._outputs = outputs_of(program.operations)
        #: The variables that a branch or a loop is the first to assign.
        self._unset: set[int] = set()
        #: The values whose stated types Paddle has inferred from a wrong one.
        self._mistyped: set[int] = set()

    @cached_property
    def _needed(self) -> set[int]:
        return needed_values(self._operations, (id for _, id in self._outputs.values()))

    def run(self) -> dict[str, Any]:
        inputs = inputs_in_order(self._operations)
        for operation in inputs:
            self._values[operation.results[0].id] = self._step(operation, partial(self._input, operation))
        initial = {operation.attributes["name"]: self._values[operation.results[0].id] for operation in inputs}
        self._run_all([operation for operation in self._operations if operation.name not in (DATA, PARAMETER)])
        outputs = {name: self._step(mark, partial(self._output, id)) for name, (mark, id) in self._outputs.items()}
        final = {each.attributes["name"]: self._read(each.results[0].id) for each in inputs if each.persistent}
        changed = {name: value for name, value in final.items() if value is not initial[name]}
        updates = {f"{name}.new": value for name, value in changed.items()}
        if any(each.trainable and each.attributes["name"] in changed for each in inputs):  # an optimizer's step
            outputs |= updates
        else:
            importer().side_effects = {name: value for name, value in updates.items() if isinstance(value, Value)}
        return outputs | (importer().next_seed() if any(each.is_gradient for each in self._operations) else {})

    def _run_all(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            ids = [*(result.id for result in operation.results), *self._overwritten_by_blocks(operation)]
            results = self._step(operation, partial(self._translate, operation))
            values = repeat(Refused) if results is Refused else chain(results, repeat(None))
            for id, value in zip(ids, values):
                self._values[self._storage.get(id, id)] = value

    def _overwritten_by_blocks(self, operation: Operation) -> list[int]:
        """The outer values that an op's blocks change in place. They count as further results."""
        inner = (each for block in operation.blocks for each in all_operations(block.operations))
        targets = (self._storage.get(result.id) for each in inner for result in each.results)
        return [id for id in dict.fromkeys(targets) if id is not None and id in self._values]

    def _run_block(self, block: Block, given: Mapping[int, Any], overwritten: Sequence[int]) -> list[Any]:
        """What the block yields, and then the `overwritten` values as it leaves them."""
        outer, self._values = self._values, self._values.new_child(dict(given))
        try:
            self._run_all([each for each in block.operations if each.name != YIELD])
            results = [self._read(id) for id in (*block.yielded, *overwritten)]
        finally:
            self._values = outer
        if any(result is Refused for result in results):
            raise Refused
        return results

    def _translate_control(self, operation: Operation, operands: list[Any]) -> list[Any]:
        overwritten = self._overwritten_by_blocks(operation)
        if any(operand is Refused for operand in operands):
            for block in operation.blocks:  # for what else is refused in there
                with suppress(Refused):
                    self._run_block(block, dict.fromkeys(block.arguments, Refused), ())
            raise Refused
        condition = read_as(Value, operands[0], "cond")
        if operation.name == WHILE:
            return self._loop(operation, condition, [*operands[1:], *map(self._read, overwritten)], overwritten)
        ids = [result.id for result in operation.results]

        def run(block: Block) -> list[Any]:
            check(len(block.yielded) == len(ids), "Each branch should yield a value for each result.")
            return self._if_needed(ids, self._run_block(block, {}, overwritten))

        if_true, if_false = (partial(run, block) for block in operation.blocks)
        return either(condition, if_true, if_false)

    def _if_needed(self, ids: Sequence[int], values: Sequence[Any]) -> list[Any]:
        """The values, with None in the place of each of the `ids` that nothing needs. Further ones stay."""
        kept = [x if id in self._needed else None for id, x in zip(ids, values)]
        return [*kept, *values[len(ids) :]]

    def _loop(self, operation: Operation, going: Value, state: list[Any], overwritten: list[int]) -> list[Any]:
        (body,) = operation.blocks
        counts = {len(operation.operands) - 1, len(body.arguments), len(body.yielded) - 1, len(operation.results)}
        check(len(counts) == 1, "Its operands, its body's arguments and yield, and its results should pair up.")

        ids, state = (*body.arguments, *overwritten), self._if_needed(body.arguments, state)
        reads = (each for each in all_operations(body.operations) if each.table_name in _LIST_READS)
        read = {self._storage.get(id, id) for each in reads for id in each.operands[:1]}
        ends = ListEnds(state, [at for at, id in enumerate(ids) if id in read])

        def trip(number: Value, state: list[Any]) -> tuple[Value, list[Any], list[Value]]:
            goes_on, *following = self._run_block(body, dict(zip(ids, ends.removed(state))), overwritten)
            return goes_on, ends.added(self._if_needed(body.arguments, following)), []

        state = ends.added(state)
        if any(id in self._unset and x is not None for id, x in zip(operation.operands[1:], state)):
            # Only the first trip tells the sizes of what it is the first to assign.
            require_in_run(
                truth_in(going), "The loop has to run at least once, as it is the first to assign a variable."
            )
            going, state, _ = trip(constant(0, I64), state)
        return ends.removed(repeated(trip, state, None, going, most_unrolled=_MOST_UNROLLED)[0])

    def _step(self, operation: Operation, translate: Any) -> Any:
        return importer().step(Origin(operation.name, operation.place), translate, partial(self._locate, operation))

    def _read(self, id: int) -> Any:
        return self._values[self._storage.get(id, id)]

    def _output(self, id: int) -> Any:
        value = self._read(id)
        supported(value is Refused or isinstance(value, Value), "An output that is not a tensor we compute")
        return value

    def _input(self, operation: Operation) -> Value:
        name, declared = operation.attributes["name"], operation.results[0].type
        if not isinstance(name, str) or not name or not isinstance(declared, Declared):
            raise FormatError("It should have a name and a tensor type.")
        declared = packed_type(declared)
        dtype = dtype_of(declared.dtype)
        if not operation.persistent or name not in self._weights:
            return importer().data(name, dtype, [size if size >= 0 else None for size in declared.dims])
        array = packed_array(self._weights[name])
        if dtype is DType.BF16 and array.dtype == np.uint16:
            array = array.view(dtype.numpy)
        if array.dtype.name != dtype.numpy.name or array.shape != declared.dims:
            raise FormatError(
                f"The parameter {name} is {dtype}{list(declared.dims)}, but its weights are "
                f"{array.dtype.name}{list(array.shape)}. Do the two files belong together?"
            )
        return importer().parameter(name, array != 0 if dtype is DType.BOOL else array, frozen=not operation.trainable)

    def _translate(self, operation: Operation) -> list[Any]:
        operands = [self._read(id) for id in operation.operands]
        if operation.name in OUTPUT_MARKS:
            return operands
        if unset := unset_variable(operation):
            self._unset.add(operation.results[0].id)
            unset = packed_type(unset)
            return [zeros([max(size, 0) for size in unset.dims], dtype_of(unset.dtype))]
        if operation.name in (IF, WHILE):
            return self._translate_control(operation, operands)
        name = operation.table_name
        operand_types = [self._types.get(id) for id in operation.operands]
        types = [result.type for result in operation.results]
        if is_complex([operand_types, types]):
            as_real = partial(_translate_real, operation)
            results = translate_complex(name, operands, _settings(operation), (operand_types, types), as_real)
        else:
            results = _translate_real(operation, operands)
        if is_mistyped(name, operand_types) or self._mistyped.intersection(operation.operands):
            self._mistyped.update(result.id for result in operation.results)
        else:
            for value, declared in zip(results, types):
                check_type(value, declared)
        return results


def _translate_real(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    name = operation.table_name
    entry, gradient = paddle_op.entries.get(name), paddle_op.gradients.get(name)
    if entry is None and gradient is None:
        raise UnsupportedOpError(REFUSED.get(name) or f"It has no translation.{_suggestion(name)}")
    if any(operand is Refused for operand in operands):
        raise Refused
    if entry is not None:
        return entry(operands, _settings(operation) | _stated(entry, operation))
    assert gradient is not None
    return gradient(operands, _settings(operation), [result.type is not None for result in operation.results])


def _settings(operation: Operation) -> dict[str, Any]:
    return {key: each for key, each in operation.attributes.items() if key not in _IMMATERIAL}


def _storage(operations: Sequence[Operation]) -> dict[int, int]:
    """For the result of each in-place op, the id of the tensor that it overwrites."""
    storage: dict[int, int] = {}
    for operation in all_operations(operations):
        if operation.name.endswith("_") and operation.name != "pd_op.share_data_":
            for result, position in zip(operation.results, paddle_op.overwritten_by(operation.table_name)):
                if position is not None and (target := operation.operands[position]) != OMITTED:
                    storage[result.id] = storage.get(target, target)
    return storage


@lru_cache(maxsize=256)
def _suggestion(name: str) -> str:
    meant = nearest(name, [*paddle_op.entries, *paddle_op.gradients], similarity=0.82)
    return f" The nearest name that has one is {meant}." if meant else ""


def _stated(entry: Entry, operation: Operation) -> dict[str, Any]:
    """What the entry asks to be told of the op's results."""
    offered: dict[str, Any] = {}
    if "dtype" in operation.attributes:
        offered["dtype"] = part_type(operation.attributes["dtype"])
    if operation.results and isinstance(first := operation.results[0].type, Declared):
        offered["result_rank"] = len(first.dims)
        if entry.declares("result"):
            offered["result"] = dtype_of(part_type(first.dtype))
    return {name: each for name, each in offered.items() if entry.declares(name)}
