"""Running an exported file in the program that it is meant for, on NumPy arrays."""

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from decomp.foreign.c_library import ExportedLibrary
from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.support.extras import import_extra
from decomp.support.paths import PathLike, existing_file
from primitives import DType
from primitives.ir.graph import read_only
from primitives.ir.types import BF16, Array
from shape_infer import DecompError, FormatError

#: Takes the inputs by name, in the graph's order, and returns the outputs in order.
Runner: TypeAlias = Callable[[Mapping[str, Array]], list[Array]]


def load_exported(path: PathLike, runtime: str | None = None) -> Runner:
    """Load an `.onnx` file in `"onnxruntime"`, an `.mlir` file in `"xla"` (the default) or `"iree"`, or a `.c` file.

    ONNX and C may be given only some of the stored inputs. Whatever the runtime refuses is a DecompError.
    """
    file = existing_file(path)
    loaders = _LOADERS.get(file.suffix.lower())
    if loaders is None:
        raise FormatError(f"Cannot run {file}: its name should end in {' or '.join(_LOADERS)}.")
    runtime = runtime or next(iter(loaders))
    if runtime not in loaders:
        raise DecompError(f"{file} runs in {' or '.join(loaders)}, not in {runtime}.")
    with _reporting(f"{runtime} cannot load {file}"):
        run = loaders[runtime](file)

    def run_and_report(arrays: Mapping[str, Array]) -> list[Array]:
        with _reporting(f"{runtime} cannot run {file}"):
            return run({name: read_only(array) for name, array in arrays.items()})

    return run_and_report


@contextmanager
def _reporting(failure: str) -> Iterator[None]:
    try:
        yield
    except DecompError:
        raise
    except Exception as error:  # each runtime has its own classes, with no common base
        raise DecompError(f"{failure}: {error.__cause__ or error}") from error


def _in_onnxruntime(file: Path) -> Runner:
    ort = import_extra("onnxruntime", "Running ONNX")
    options = ort.SessionOptions()
    options.log_severity_level = 4  # it warns of each initializer that can be overridden, and logs what it raises
    session = ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def wrap(array: Array) -> Any:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, ELEMENT_TYPES[DType.of(array.dtype)])

    def unwrap(value: Any) -> Array:
        if value.element_type() != ELEMENT_TYPES[BF16]:
            return np.array(value.numpy())
        size = math.prod(value.shape()) * BF16.numpy.itemsize
        data = ctypes.string_at(value.data_ptr(), size) if size else b""  # it has no NumPy dtype for bf16
        return np.frombuffer(data, BF16.numpy).reshape(value.shape()).copy()

    return lambda arrays: list(map(unwrap, session.run_with_ort_values(None, {n: wrap(a) for n, a in arrays.items()})))


def _in_xla(file: Path) -> Runner:
    import_extra("jax", "Running StableHLO in XLA")
    from decomp.foreign.xla import XlaModule

    module = XlaModule(file.read_text("utf-8"))
    return lambda arrays: module.run(list(arrays.values()))


def _in_iree(file: Path) -> Runner:
    compiler, iree = (import_extra(f"iree.{part}", "Running StableHLO in IREE") for part in ("compiler", "runtime"))
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    binary = compiler.compile_file(str(file), target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags)
    context = iree.SystemContext(config=iree.Config("local-sync"))
    module = iree.VmModule.copy_buffer(context.instance, binary)
    context.add_vm_module(module)

    def run(arrays: Mapping[str, Array]) -> list[Array]:
        returned = context.modules[module.name]["main"](*arrays.values())
        results = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        return [np.array(result.to_host()) for result in results]

    return run


_LOADERS: dict[str, dict[str, Callable[[Path], Runner]]] = {
    ".onnx": {"onnxruntime": _in_onnxruntime},
    ".mlir": {"xla": _in_xla, "iree": _in_iree},
    ".c": {"C": lambda file: ExportedLibrary(file).run},
}
