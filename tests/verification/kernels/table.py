"""The right and the wrong kernels, by name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import decomp


class Kernel(NamedTuple):
    function: Callable
    #: The same computation in our ops, and its input types, in which `f` is the dtype under test.
    traced: Callable
    types: dict[str, str]
    dtypes: tuple[str, ...]

    def graph(self, dtype):
        return decomp.trace(self.traced, **{name: each.replace("f[", f"{dtype}[") for name, each in self.types.items()})


RIGHT: dict[str, Kernel] = {}
WRONG: dict[str, Kernel] = {}
FLOATS = ("f32", "f64", "f16", "bf16")


def problem(traced, **types):
    """Decorators for the right and the wrong kernels of one computation."""

    def register(table, dtypes):
        def add(function):
            table[function.__name__] = Kernel(function, traced, types, dtypes or FLOATS)
            return function

        return add

    return (lambda *dtypes: register(RIGHT, dtypes)), (lambda *dtypes: register(WRONG, dtypes))


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def single(x):
    """The dtype that a careful kernel accumulates in."""
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)
