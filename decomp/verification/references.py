"""An op's independent PyTorch form, with its autograd, as an oracle for the op and its gradient."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from decomp.exporters import to_torch
from decomp.rewrite.rules import ByName
from decomp.support.extras import import_extra
from decomp.verification.differences import repeated_to
from decomp.verification.forward_calls import spec_of
from decomp.verification.inputs.roles import concrete
from decomp.verification.inputs.sizes import Sizes
from decomp.verification.oracles import Oracle
from decomp.verification.round_trips import RoundTrip
from decomp.verification.widened import widen_all
from primitives import DType, Value
from primitives.ir.op import Op
from primitives.ir.results import as_results
from primitives.ir.types import Array

NAME = "PyTorch"
_PURPOSE = "Comparing with PyTorch"
_UNRELATED_SIZES = (13, 11, 7, 5, 3, 2)


def oracle_of(op: Op, trip: RoundTrip) -> Oracle:
    """It runs in float64. A run in the op's own dtype is the second opinion, for kinks that rounding moves."""
    torch = import_extra("torch", _PURPOSE)
    reference = spec_of(op).reference
    if reference is None:  # a primitive, which the FX exporter spells in ATen ops
        return Oracle(NAME, partial(_run_exported, to_torch(trip.graph)), is_executor=True)
    run = partial(_run, torch, ByName(reference), trip)
    return Oracle(NAME, lambda arrays: run(widen_all(arrays)), run, is_framework=True, is_reference=True)


def needless_requirement(op: Op, trip: RoundTrip) -> str:
    """A complaint if the op ties its example's sizes together, where its reference takes them all different.

    Cases meet the requirements, so they would never show this. A wrong axis often does no more than add one.
    """
    reference, graph = spec_of(op).reference, trip.graph
    sizes = dict(zip(graph.size_names, cycle(_UNRELATED_SIZES)))
    broken = [each.condition for each in graph.entry_requirements if not each.condition.holds(sizes)]
    equations = [each for each in broken if any(relation == "==" for _, relation, _ in each.alternatives)]
    if reference is None or not equations:
        return ""
    arrays = {name: np.zeros(concrete(x.shape, sizes), x.dtype.numpy) for name, x in graph.inputs.items()}
    torch, tensors = import_extra("torch", _PURPOSE), _tensors(trip, arrays)
    try:
        _call(torch, ByName(reference), trip, tensors, sizes)
    except Exception:  # the reference is anyone's code
        return ""
    return f"{op.name} requires {equations[0]}, but its reference accepts the sizes {sizes}."


def _tensors(trip: RoundTrip, arrays: Mapping[str, Array]) -> dict[str, Any]:
    from decomp.foreign.torch_arrays import to_tensor

    return {name: to_tensor(array).requires_grad_(name in trip.claim.gradients) for name, array in arrays.items()}


def _call(torch: Any, reference: ByName, trip: RoundTrip, tensors: Mapping[str, Any], sizes: Sizes) -> tuple[Any, ...]:
    by_value = dict(zip(trip.graph.inputs.values(), tensors.values()))

    def given(argument: Any) -> Any:
        if type(argument) is tuple:
            return tuple(map(given, argument))
        return by_value[argument] if isinstance(argument, Value) else concrete(argument, sizes)

    return as_results(reference({"torch": torch, **{name: given(each) for name, each in trip.arguments.items()}}))


def _run_exported(module: Callable[..., Any], arrays: Mapping[str, Array]) -> list[Array]:
    from decomp.foreign.torch_arrays import to_array, to_tensor

    return list(map(to_array, module(*map(to_tensor, arrays.values()))))


def _run(torch: Any, reference: ByName, trip: RoundTrip, arrays: Mapping[str, Array]) -> list[Array | None]:
    from decomp.foreign.torch_arrays import to_array

    graph, (seeds, gradients, _), _ = trip
    sizes, tensors = graph.binder.bind({name: array.shape for name, array in arrays.items()}), _tensors(trip, arrays)
    with torch.enable_grad():
        returned = _call(torch, reference, trip, tensors, sizes)
        forward = [name for name in graph.outputs if name not in gradients.values()]
        results = dict(zip(forward, (each for each in returned if each is not None)))
        tracked = [name for name in seeds if name in results and results[name].requires_grad]
        if tracked:
            outputs, out_grads = [results[name] for name in tracked], [tensors[str(seeds[name])] for name in tracked]
            declared = [graph.outputs[name].shape == graph.inputs[str(seeds[name])].shape for name in tracked]
            out_grads = [g if whole else repeated_to(g, y.shape) for g, y, whole in zip(out_grads, outputs, declared)]
            if all(output.shape == out_grad.shape for output, out_grad in zip(outputs, out_grads)):
                varied = [tensors[name] for name in gradients]
                found = torch.autograd.grad(outputs, varied, out_grads, materialize_grads=True)
                results |= zip(gradients.values(), found)
    rounded = {name: _rounded(to_array(result), graph.outputs[name].dtype) for name, result in results.items()}
    return list(map(rounded.get, graph.outputs))


def _rounded(array: Array, dtype: DType) -> Array:
    """A float takes the op's own dtype. Any other dtype stays, so that a wrong one shows."""
    is_float = array.dtype.kind == "f" or array.dtype == DType.BF16.numpy
    return np.asarray(array).astype(dtype.numpy) if is_float and dtype.is_float else array
