"""Walking a Paddle program."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from decomp.frontends.common.importer import Refused, import_program, importer, is_installed
from decomp.frontends.common.table import Entry, supported
from decomp.frontends.paddle.pir import DATA, FETCH, OMITTED, PARAMETER, Declared, Operation, PirFile
from decomp.frontends.paddle.reference import run_in_paddle
from decomp.frontends.paddle.table import dtype_of, paddle_op
from primitives import DType, Graph, Value
from primitives.checks import check, require
from primitives.ir.node import Origin
from primitives.ir.types import Array
from shape_infer import FormatError, UnsupportedOpError, eq
from shape_infer.errors import nearest

#: Attributes that say where or how a kernel runs, or only repeat the dtype of its result.
_IMMATERIAL = frozenset({
    "chunk_id", "comp_op_name", "dtype", "exhaustive_search", "is_distributed", "is_parameter", "mkldnn_data_type",
    "need_clip", "op_callstack", "op_role", "persistable", "place", "stop_gradient", "sym_shape_str", "trainable",
    "use_cudnn", "use_mkldnn", "use_onednn",
})  # fmt: skip
_OPTIMIZERS = ("sgd", "momentum", "adam", "adamw")
_OUTPUT_MARKS = {FETCH: "name", "builtin.shadow_output": "output_name"}


def translate_program(program: PirFile, weights: Mapping[str, Array]) -> Graph:
    def in_framework(graph: Graph) -> Any:
        can_run = any(operation.name == FETCH for operation in program.operations) and is_installed("paddle")
        return partial(run_in_paddle, program) if can_run else None

    return import_program(program.path, lambda: _Walk(program, weights).run(), "Paddle", in_framework)


class _Walk:
    def __init__(self, program: PirFile, weights: Mapping[str, Array]) -> None:
        self._operations = program.operations
        self._locate = program.locate
        self._weights = weights
        self._values: dict[int, Any] = {OMITTED: None}
        #: For the result of an in-place op, the id of the tensor that it overwrote.
        self._storage: dict[int, int] = {}

    def run(self) -> dict[str, Any]:
        inputs = _inputs_in_order(self._operations)
        for operation in inputs:
            self._values[operation.results[0].id] = self._step(operation, partial(self._input, operation))
        initial = {operation.attributes["name"]: self._values[operation.results[0].id] for operation in inputs}
        for operation in self._operations:
            if operation.name not in (DATA, PARAMETER):
                results = self._step(operation, partial(self._translate, operation))
                self._record(operation, [Refused] * len(operation.results) if results is Refused else results)
        outputs = {
            name: self._step(mark, partial(self._output, id)) for name, (mark, id) in _outputs(self._operations).items()
        }
        final = {each.attributes["name"]: self._read(each.results[0].id) for each in inputs if each.persistent}
        changed = {name: value for name, value in final.items() if value is not initial[name]}
        updates = {f"{name}.new": value for name, value in changed.items()}
        if any(each.trainable and each.attributes["name"] in changed for each in inputs):  # an optimizer's step
            outputs |= updates
        else:
            importer().side_effects = {name: value for name, value in updates.items() if isinstance(value, Value)}
        return outputs | (importer().next_seed() if any(map(_is_gradient, self._operations)) else {})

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
        dtype = dtype_of(declared.dtype)
        if not operation.persistent or name not in self._weights:
            return importer().data(name, dtype, [size if size >= 0 else None for size in declared.dims])
        array = self._weights[name]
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
        if operation.name in _OUTPUT_MARKS:
            return operands
        name = _table_name(operation)
        entry, gradient = paddle_op.entries.get(name), paddle_op.gradients.get(name)
        if entry is None and gradient is None:
            raise UnsupportedOpError(f"It has no translation.{_suggestion(name)}")
        if any(operand is Refused for operand in operands):
            raise Refused
        attributes = {key: each for key, each in operation.attributes.items() if key not in _IMMATERIAL}
        types = [result.type for result in operation.results]
        if entry is not None:
            results = entry(operands, attributes | _stated(entry, types))
        elif gradient is not None:
            results = gradient(operands, attributes, [declared is not None for declared in types])
        for value, declared in zip(results, types):
            _check_type(value, declared)
        return results

    def _record(self, operation: Operation, results: list[Any]) -> None:
        in_place = operation.name.endswith("_") and operation.name != "pd_op.share_data_"
        overwritten = paddle_op.overwrites.get(_table_name(operation), [0]) if in_place else []
        for at, result in enumerate(operation.results):
            position = overwritten[at] if at < len(overwritten) else None
            if position is not None and (target := operation.operands[position]) != OMITTED:
                self._storage[result.id] = self._storage.get(target, target)
            self._values[self._storage.get(result.id, result.id)] = results[at] if at < len(results) else None


@lru_cache(maxsize=256)
def _suggestion(name: str) -> str:
    meant = nearest(name, [*paddle_op.entries, *paddle_op.gradients], similarity=0.82)
    return f" The nearest name that has one is {meant}." if meant else ""


def _stated(entry: Entry, types: list[Any]) -> dict[str, Any]:
    """What the entry asks to be told of its first result."""
    if not types or not isinstance(types[0], Declared):
        return {}
    offered = {"result": dtype_of(types[0].dtype), "result_rank": len(types[0].dims)}
    return {name: each for name, each in offered.items() if entry.declares(name)}


def _table_name(operation: Operation) -> str:
    """An in-place op has the entry of the plain one."""
    return operation.name.removeprefix("pd_op.").removesuffix("_")


def _is_gradient(operation: Operation) -> bool:
    return _table_name(operation).endswith("_grad")


def _check_type(value: Any, declared: Any) -> None:
    """Hold a translation to the type that Paddle inferred."""
    if isinstance(value, list) and isinstance(declared, list):
        check(len(value) == len(declared), f"It gives {len(value)} tensors, but the program says {len(declared)}.")
        for pair in zip(value, declared):
            _check_type(*pair)
    elif isinstance(value, Value) and isinstance(declared, Declared):
        complaint = f"It gives {value.type}, but the program says {declared.dtype}{list(declared.dims)}."
        check(value.dtype is dtype_of(declared.dtype) and value.ndim == len(declared.dims), complaint)
        for size, stated in zip(value.shape, declared.dims):
            if stated >= 0 and isinstance(size, int):
                require(eq(size, stated), complaint)


def _inputs_in_order(operations: list[Operation]) -> list[Operation]:
    """Data, then parameters, each as the user declared them.

    Paddle puts a parameter at the very top of the program, and data after whatever data is at the top.
    """
    runs: list[list[Operation]] = [[]]
    for operation in operations:
        if operation.name == DATA:
            runs[-1].append(operation)
        elif operation.is_parameter:
            runs += [[operation], []]
    return sorted(
        (each for run in reversed(runs) for each in run), key=lambda each: (each.persistent, not each.trainable)
    )


def _outputs(operations: list[Operation]) -> dict[str, tuple[Operation, int]]:
    """The op that marks or computes each output, and its id."""
    marks = sorted(
        (each for each in operations if each.name in _OUTPUT_MARKS), key=lambda each: each.attributes.get("col", 0)
    )
    if marks:
        return {str(mark.attributes[_OUTPUT_MARKS[mark.name]]): (mark, mark.operands[0]) for mark in marks}
    # Unmarked, the outputs are what nothing reads. Backpropagation starts by reading the shape of the loss.
    seeded = any(map(_is_gradient, operations))
    read = {id for each in operations if not (seeded and each.name == "pd_op.full_like") for id in each.operands}
    unread = [
        (operation, result.id)
        for operation in operations
        if operation.operands and _table_name(operation) not in _OPTIMIZERS
        for result in _principal_results(operation, read)
    ]
    return {f"out{number}": output for number, output in enumerate(unread)}


def _principal_results(operation: Operation, read: set[int]) -> list[Any]:
    """The unread results, but for those that an op only saves for its gradient."""
    unread = [each for each in operation.results if each.id not in read and isinstance(each.type, Declared)]
    if _is_gradient(operation):
        return unread
    return [each for each in unread if each is operation.results[_principal_position(_table_name(operation))]]


def _principal_position(name: str) -> int:
    if name == "cross_entropy_with_softmax":  # the softmax comes before the loss
        return 1
    gradient = paddle_op.gradients.get(f"{name}_grad")
    return gradient.of_result if gradient else 0
