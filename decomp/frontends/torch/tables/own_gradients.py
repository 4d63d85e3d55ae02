"""Ops whose gradients, of every order, are those of their translations.

PyTorch's formulas for these branch on sizes, on data or on the layout. They still run on the example.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomp.frontends.torch.formulas import Formula
from decomp.frontends.torch.recorder import Recorder, map_arguments
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import op_name, overload_named
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.translation import Call, positional_defaults
from primitives import Value

#: For each op, the results that have gradients.
_DIFFERENTIABLE = {
    "linalg_cholesky_ex": [0], "linalg_solve_triangular": [0], "triangular_solve": [0, 1],
    "linalg_lu_factor_ex": [0], "linalg_lu": [1, 2], "lu_unpack": [1, 2], "linalg_lu_solve": [0],
    "_linalg_solve_ex": [0], "linalg_inv_ex": [0], "_linalg_det": [0], "_linalg_slogdet": [0, 1],
    "linalg_qr": [0, 1], "linalg_householder_product": [0], "ormqr": [0], "linalg_matrix_exp": [0],
    "_linalg_eigh": [0, 1], "_linalg_svd": [0, 1, 2], "linalg_pinv.atol_rtol_tensor": [0], "linalg_lstsq": [0, 1],
}  # fmt: skip


def _with_our_gradient(name: str, recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    op, leaves = overload_named(name), list[Any]()
    arguments = [*args, *positional_defaults(op)[len(args) :]], kwargs
    map_arguments(leaves.append, arguments)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    # For a symmetric matrix, PyTorch's gradient of pinv is for both triangles, though it reads one.
    if not is_recorded or is_transformed() or kwargs.get("hermitian"):
        return original(*args, **kwargs)
    examples: list[Tensor] = []

    def holding(operands: Sequence[Any]) -> Any:
        supply = iter(operands)
        return map_arguments(lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf, arguments)

    def in_eager(*operands: Tensor) -> Sequence[Tensor]:
        args, kwargs = holding(operands)
        returned = op(*args, **kwargs)
        examples[:] = returned if isinstance(returned, tuple) else [returned]
        return tuple(examples)

    def of_values(*values: Value) -> Any:
        args, kwargs = holding(values)
        return Call(op, args, kwargs, examples, None, recorder.guards).translate()

    # Copies are saved, because PyTorch lets the user go on to overwrite most of these inputs.
    results = Formula(op_name(op), of_values, in_eager)(*(x.clone() for x in tensors))
    results = tuple(result if at in _DIFFERENTIABLE[name] else result.detach() for at, result in enumerate(results))
    return results[0] if len(results) == 1 else results


for _name in _DIFFERENTIABLE:
    substitute_for(_name)(functools.partial(_with_our_gradient, _name))

if hasattr(torch.ops.aten, "cholesky"):  # it ends with PyTorch 2.13
    substitute_for("cholesky")(lambda recorder, original, x, upper=False: torch.linalg.cholesky(x, upper=upper))
