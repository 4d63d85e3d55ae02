"""Running a graph that a target has given i32 indices on the cases of the graph that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decomp.verification.oracles import Run
from primitives import Graph
from primitives.ir.types import I32, I64, Array


class TooWide(NotImplementedError):
    """The case has an integer that i32 cannot hold."""


def narrowed_inputs(arrays: Mapping[str, Array], narrow: Graph, wide: Graph) -> dict[str, Array]:
    def narrowed(name: str, array: Array) -> Array:
        if narrow.inputs[name].dtype is wide.inputs[name].dtype:
            return array
        if array is wide.stored.get(name):
            return narrow.stored[name]
        if (array != array.astype(np.int32)).any():
            raise TooWide
        return array.astype(np.int32)

    return {name: narrowed(name, array) for name, array in arrays.items()}


def as_if_wide(run: Run, narrow: Graph, wide: Graph) -> Run:
    """`run` takes and gives arrays as `narrow` does. The result does so as `wide` does."""
    was_narrowed = [(x.dtype, y.dtype) == (I32, I64) for x, y in zip(narrow.outputs.values(), wide.outputs.values())]

    def run_wide(arrays: Mapping[str, Array]) -> Sequence[Any]:
        outputs = list(run(narrowed_inputs(arrays, narrow, wide)))
        for at, (output, is_narrow) in enumerate(zip(outputs, was_narrowed)):
            if is_narrow and getattr(output, "dtype", None) == np.int32:
                outputs[at] = np.asarray(output, np.int64)
        return outputs

    return run_wide
