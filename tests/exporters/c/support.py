"""The compilers and flags that exported C has to satisfy, and running it in a process of its own."""

import math
import shutil
from pathlib import Path

import numpy as np

import decomp
from shape_infer import evaluate
from tests.runtime.native.support import run

CORTEX_M4 = ("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
COMPILERS = [compiler for compiler in (("gcc",), ("clang",), CORTEX_M4) if shutil.which(compiler[0])]
STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wdouble-promotion", "-Wvla", "-Wshadow")


def piped(graph, folder, style, compiler, start):
    """Like `decomp.compile`, but by way of an export and piped.c. `start` gives the command for some arguments."""
    decomp.export(graph, folder / "step.c", style=style)
    dims = "".join(f"atoi(words[{at + 1}])," for at in range(len(graph.size_names)))
    sources = Path(__file__).with_name("piped.c"), "step.c"
    run(*compiler, "-I.", f"-DDIMS={dims}", *sources, "-lm", "-o", "piped", cwd=folder)

    def call(*positional, **named):
        given = graph.stored | dict(zip(graph.inputs, positional)) | named
        arrays = {name: np.asarray(given[name], value.dtype.numpy) for name, value in graph.inputs.items()}
        sizes = graph.binder.bind({name: array.shape for name, array in arrays.items()})
        (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
        run(*start([str(sizes[name]) for name in graph.size_names]), cwd=folder)
        results = []
        with (folder / "outputs").open("rb") as file:
            for value in graph.outputs.values():
                shape, dtype = [evaluate(size, sizes) for size in value.shape], value.dtype.numpy
                results.append(np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape))
            assert not file.read()
        return results

    return call
