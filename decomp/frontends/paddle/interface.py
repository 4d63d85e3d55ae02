"""Which values of a Paddle program are its inputs and its outputs, and in what order."""

from decomp.frontends.paddle.pir import DATA, FETCH, Declared, Operation, Result, all_operations
from decomp.frontends.paddle.table import paddle_op

#: The ops that mark an output, and the attribute that has its name.
OUTPUT_MARKS = {FETCH: "name", "builtin.shadow_output": "output_name"}
_OPTIMIZERS = ("adadelta", "adagrad", "adam", "adamax", "adamw", "lamb", "momentum", "rmsprop", "sgd")


def inputs_in_order(operations: list[Operation]) -> list[Operation]:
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


def outputs_of(operations: list[Operation]) -> dict[str, tuple[Operation, int]]:
    """The op that marks or computes each output, and its id."""
    marks = sorted(
        (each for each in operations if each.name in OUTPUT_MARKS), key=lambda each: each.attributes.get("col", 0)
    )
    if marks:
        return {str(mark.attributes[OUTPUT_MARKS[mark.name]]): (mark, mark.operands[0]) for mark in marks}
    # Unmarked, the outputs are what nothing reads. Backpropagation starts by reading the shape of the loss.
    seeded = any(each.is_gradient for each in operations)
    readers = (each for each in all_operations(operations) if not (seeded and each.name == "pd_op.full_like"))
    read = {id for each in readers for id in each.operands}
    # A recurrent layer lays its weights side by side, and goes on reading them under their old names.
    laid_out = {result.id for each in operations if each.name == "pd_op.coalesce_tensor" for result in each.results}
    state = {each.results[0].id for each in operations if each.persistent}

    def is_upkeep(operation: Operation) -> bool:
        first, name = operation.operands[0], operation.table_name
        return name in _OPTIMIZERS or first in laid_out or (operation.name.endswith("_") and first in state)

    unread = [
        (operation, result.id)
        for operation in operations
        if operation.operands and not is_upkeep(operation)
        for result in _principal_results(operation, read)
    ]
    return {f"out{number}": output for number, output in enumerate(unread)}


def _principal_results(operation: Operation, read: set[int]) -> list[Result]:
    """The unread results, but for those that an op only saves for its gradient."""
    unread = [each for each in operation.results if each.id not in read and isinstance(each.type, Declared)]
    if operation.is_gradient or operation.blocks:
        return unread
    return [each for each in unread if each is operation.results[_principal_position(operation.table_name)]]


def _principal_position(name: str) -> int:
    if name == "cross_entropy_with_softmax":  # the softmax comes before the loss
        return 1
    gradient = paddle_op.gradients.get(f"{name}_grad")
    return gradient.of_result if gradient else 0
