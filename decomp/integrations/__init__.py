"""Working inside PyTorch: the `torch.compile` backend, and a decomposition table. Importing this imports no PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

from decomp.frontends.torch import require_torch

__all__ = ["decomposition_table"]


def decomposition_table(ops: Iterable[Any] | None = None) -> dict[Any, Callable[..., Any]]:
    """Our rules as plain ATen ops, for `make_fx` and `ExportedProgram.run_decompositions`.

    `ops` are ATen ops or overloads; by default, every backward op that we translate. A call in a form that we cannot
    translate stays as it is.
    """
    require_torch()
    from decomp.integrations.decompositions import build_table

    return build_table(ops)
