"""The types that a Paddle program states for its values. Each translation is held to them, unless they are wrong."""

from collections.abc import Sequence
from typing import Any

from decomp.frontends.paddle.complex_calls import packed_type, part_type
from decomp.frontends.paddle.pir import Declared, Operation, all_operations
from decomp.frontends.paddle.table import GIVE_F32_FOR_INTEGERS, dtype_of
from primitives import Value
from primitives.checks import check, require
from shape_infer import eq

#: Ops whose kernels give other types than the program states.
_MISTYPED = (
    "accuracy", "as_strided", "bincount", "equal_all", "matrix_rank", "matrix_rank_atol_rtol", "matrix_rank_tol",
    "multi_dot_grad", "multiplex_grad", "rmsprop", "shuffle_batch", "slogdet", "unique", "unique_consecutive",
)  # fmt: skip


def stated_types(operations: Sequence[Operation]) -> dict[int, Any]:
    """The stated type of each value. A loop's body takes what the loop gives."""
    types: dict[int, Any] = {}
    for operation in all_operations(operations):
        types.update((result.id, result.type) for result in operation.results)
        for block in operation.blocks:
            types.update((id, result.type) for id, result in zip(block.arguments, operation.results))
    return types


def unset_variable(operation: Operation) -> Declared | None:
    """The type of a variable that has no value yet, which Paddle writes as a scalar that claims to have axes."""
    if operation.name != "pd_op.full" or operation.attributes.get("shape") != [] or not operation.results:
        return None
    declared = operation.results[0].type
    return declared if isinstance(declared, Declared) and declared.dims else None


def is_mistyped(name: str, operand_types: Sequence[Any]) -> bool:
    tensors = [each for each in operand_types if isinstance(each, Declared)]
    if name in ("all", "any"):  # the program states the operand's dtype
        return any(each.dtype != "bool" for each in tensors)
    if name in GIVE_F32_FOR_INTEGERS:
        return any(not dtype_of(part_type(each.dtype)).is_float for each in tensors)
    if name == "matmul":  # it states the batch of the longer operand, which the other may broadcast
        ranks = {len(each.dims) for each in tensors}
        return len(ranks) > 1 and min(ranks) > 2
    return name in _MISTYPED


def check_type(value: Any, declared: Any) -> None:
    """Hold a translation to the type that Paddle inferred."""
    if isinstance(value, list) and isinstance(declared, list):
        check(len(value) == len(declared), f"It gives {len(value)} tensors, but the program says {len(declared)}.")
        for pair in zip(value, declared):
            check_type(*pair)
    elif isinstance(value, Value) and isinstance(declared, Declared):
        declared = packed_type(declared)
        complaint = f"It gives {value.type}, but the program says {declared.dtype}{list(declared.dims)}."
        check(value.dtype is dtype_of(declared.dtype) and value.ndim == len(declared.dims), complaint)
        for size, stated in zip(value.shape, declared.dims):
            if stated >= 0 and isinstance(size, int):
                require(eq(size, stated), complaint)
