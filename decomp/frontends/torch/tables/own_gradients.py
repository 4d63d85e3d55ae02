"""Ops whose gradients, of every order, are those of their translations.

PyTorch's formulas for these branch on sizes, on data or on the layout. They still run on the example.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomp.frontends.torch.recorder import Recorder, map_arguments
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import op_name, overload_named
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.translation import Call, positional_defaults
from decomp.language.backpropagation import pull_back_function
from primitives import Value

#: For each op, the results that have gradients.
_DIFFERENTIABLE = {
    "cholesky": [0], "linalg_cholesky_ex": [0], "linalg_solve_triangular": [0], "triangular_solve": [0, 1],
    "linalg_lu_factor_ex": [0], "linalg_lu": [1, 2], "lu_unpack": [1, 2], "linalg_lu_solve": [0],
    "_linalg_solve_ex": [0], "linalg_inv_ex": [0], "_linalg_det": [0], "_linalg_slogdet": [0, 1],
    "linalg_qr": [0, 1], "linalg_householder_product": [0], "ormqr": [0], "linalg_matrix_exp": [0],
    "_linalg_eigh": [0, 1], "_linalg_svd": [0, 1, 2], "linalg_pinv.atol_rtol_tensor": [0], "linalg_lstsq": [0, 1],
}  # fmt: skip


class _Twins(NamedTuple):
    """One function, of plain tensors and of values."""

    name: str
    eager: Callable[..., Sequence[Tensor]]
    ours: Callable[..., Sequence[Value | None]]

    def pulled_back(self, wanted: Sequence[int], seeded: Sequence[int], undefined: set[int]) -> "_Twins":
        """From the inputs and the gradients of the `seeded` results to the gradients of the `wanted` inputs.

        Where PyTorch gives an input no gradient, that is zeros, and `undefined` gains the input's position.
        """
        count = len(seeded)

        def eager(*tensors: Tensor) -> Sequence[Tensor]:
            is_nested = any(x.requires_grad for x in tensors)
            inputs = list(tensors[:-count])
            for at in wanted:
                inputs[at] = inputs[at] if inputs[at].requires_grad else inputs[at].detach().requires_grad_()
            with torch.enable_grad():
                results = self.eager(*inputs)
            pairs = [(results[at], grad) for at, grad in zip(seeded, tensors[-count:]) if results[at].requires_grad]
            outputs, grads = [output for output, _ in pairs], [grad for _, grad in pairs]
            sources = [inputs[at] for at in wanted]
            found = torch.autograd.grad(outputs, sources, grads, create_graph=is_nested, allow_unused=True)
            undefined.update(at for at, grad in zip(wanted, found) if grad is None)
            return [torch.zeros_like(x) if grad is None else grad for x, grad in zip(sources, found)]

        def ours(*values: Value) -> Sequence[Value]:
            return pull_back_function(self.ours, values[:-count], dict(zip(seeded, values[-count:])), wanted)

        return _Twins(f"{self.name}_backward", eager, ours)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorder: Recorder, run: Any, differentiable: Sequence[int], *tensors: Tensor) -> Any:
        results, ctx.twins = run(*tensors)
        ctx.recorder = recorder
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(result for at, result in enumerate(results) if at not in differentiable))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        needs = ctx.needs_input_grad[3:]
        wanted = [at for at, is_needed in enumerate(needs) if is_needed]
        seeds = {at: grad for at, grad in enumerate(grads) if grad is not None}
        inputs, undefined = ctx.saved_tensors, set[int]()
        twins = ctx.twins.pulled_back(wanted, list(seeds), undefined)

        def run(*tensors: Tensor) -> Any:
            return ctx.recorder.record(*twins, tensors), twins

        results = _apply(ctx.recorder, run, range(len(wanted)), *inputs, *seeds.values()) if seeds else ()
        # PyTorch leaves out some gradients of empty tensors. We follow it only for one that is empty at every size.
        found = {at: grad for at, grad in zip(wanted, results) if not (at in undefined and _is_empty(inputs[at]))}
        return None, None, None, *map(found.get, range(len(needs)))


def _is_empty(x: Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in x.shape)


_apply: Callable[..., Any] = _Differentiated.apply


def _with_our_gradient(name: str, recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    op, leaves = overload_named(name), list[Any]()
    arguments = [*args, *positional_defaults(op)[len(args) :]], kwargs
    map_arguments(leaves.append, arguments)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    # For a symmetric matrix, PyTorch's gradient of pinv is for both triangles, though it reads one.
    if not is_recorded or is_transformed() or kwargs.get("hermitian"):
        return original(*args, **kwargs)

    def holding(operands: Sequence[Any]) -> Any:
        supply = iter(operands)
        return map_arguments(lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf, arguments)

    def call(function: Any, *operands: Tensor) -> Any:
        args, kwargs = holding(operands)
        returned = function(*args, **kwargs)
        return returned if isinstance(returned, tuple) else (returned,)

    def run(*operands: Tensor) -> Any:
        results = call(original, *operands)
        examples = [recorder.adopt(result).example for result in results]

        def ours(*values: Value) -> Any:
            args, kwargs = holding(values)
            return Call(op, args, kwargs, examples, None, recorder.guards).translate()

        return results, _Twins(op_name(op), functools.partial(call, op), ours)

    # Copies are saved, because PyTorch lets the user go on to overwrite most of these inputs.
    results = _apply(recorder, run, _DIFFERENTIABLE[name], *(x.clone() for x in tensors))
    return results[0] if len(results) == 1 else results


for _name in _DIFFERENTIABLE:
    substitute_for(_name)(functools.partial(_with_our_gradient, _name))
