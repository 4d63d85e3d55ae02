"""Running a StableHLO module on XLA's CPU client. JAX has no public way to do so, hence its pinned version."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib import _jax  # type: ignore[attr-defined]
from jax.extend.backend import get_backend
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo
from jaxlib.mlir.passmanager import PassManager

from primitives.ir.types import Array
from shape_infer import FormatError, ShapeError


class XlaModule:
    """XLA compiles only static shapes, so a module is refined and compiled for each set of them that it meets."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._client = get_backend("cpu")
        self._device = self._client.devices()[0]
        self._compiled = lru_cache(maxsize=8)(self._compile)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        with jax.enable_x64(True):  # otherwise JAX narrows f64 and i64
            executable = self._compiled(tuple((array.shape, array.dtype) for array in arrays))
            return list(map(np.array, executable.execute([jax.device_put(array, self._device) for array in arrays])))

    def _compile(self, types: Sequence[tuple[tuple[int, ...], Any]]) -> Any:
        with mlir.make_ir_context(), ir.Location.unknown():
            static = [ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(dtype)) for shape, dtype in types]
            try:
                refined = _refined(ir.Module.parse(self._text), static)
            except ValueError:  # an op may object to the sizes before an assertion can name the fault
                _refined(_assertions_of(ir.Module.parse(self._text)), static)
                raise
        return self._client.compile_and_load(refined, _jax.DeviceList((self._device,)), _jax.CompileOptions())


def signature_of(text: str) -> tuple[list[str], list[list[int | None]], list[str]]:
    """Of `@main`: its arguments' names, their sizes (None if dynamic), and its results' names. A name may be empty."""

    def names(attributes: str, count: int) -> list[str]:
        given = main.attributes[attributes] if attributes in main.attributes else [{}] * count
        return [each["decomp.name"].value if "decomp.name" in each else "" for each in given]

    with mlir.make_ir_context():
        try:
            module = ir.Module.parse(text)
            main = ir.SymbolTable(module.operation)["main"]
        except (ir.MLIRError, KeyError) as error:
            raise FormatError(f"This is no StableHLO module with a @main: {error}") from None
        shapes = [[size if size >= 0 else None for size in each.shape] for each in main.type.inputs]
        return names("arg_attrs", len(shapes)), shapes, names("res_attrs", len(main.type.results))


def _refined(module: Any, types: Sequence[Any]) -> str:
    _call_with(module, types)
    _composites_to_calls(module)
    return str(mlir.refine_polymorphic_shapes(module))


def _composites_to_calls(module: Any) -> None:
    """Refinement follows a call into its function, but not a composite into its decomposition."""
    stablehlo.register_stablehlo_passes()
    PassManager.parse("builtin.module(func.func(stablehlo-legalize-composite-to-call))").run(module.operation)


def _assertions_of(module: Any) -> Any:
    """Leave in `@main` only its own assertions on sizes, and what they read."""
    main = ir.SymbolTable(module.operation)["main"]
    for op in reversed(list(main.entry_block.operations)):
        if "error_message" not in op.attributes and not any(list(result.uses) for result in op.results):
            op.erase()
    main.function_type = ir.TypeAttr.get(ir.FunctionType.get(main.type.inputs, []))
    main.res_attrs = ir.ArrayAttr.get([])
    with ir.InsertionPoint(main.entry_block):
        func.ReturnOp([])
    return module


def _call_with(module: Any, types: Sequence[Any]) -> None:
    """Put in front of `@main` a new one with these static argument types, from which refinement starts."""
    original = ir.SymbolTable(module.operation)["main"]
    declared = original.type.inputs
    if len(declared) != len(types) or not all(map(_fits, types, declared)):
        raise ShapeError(f"@main takes ({', '.join(map(str, declared))}), but got ({', '.join(map(str, types))}).")
    ir.SymbolTable.set_symbol_name(original, "dynamic_main")
    ir.SymbolTable.set_visibility(original, "private")
    with ir.InsertionPoint(module.body):
        caller = func.FuncOp("main", (types, original.type.results))
    with ir.InsertionPoint(caller.add_entry_block()):
        pairs = zip(declared, caller.arguments)
        arguments = [ir.Operation.create("stablehlo.convert", [type], [argument]).result for type, argument in pairs]
        func.ReturnOp(func.CallOp(original, arguments).results)


def _fits(given: Any, declared: Any) -> bool:
    if (given.element_type, given.rank) != (declared.element_type, declared.rank):
        return False
    return all(size < 0 or size == actual for actual, size in zip(given.shape, declared.shape))
