"""Linear algebra that PyTorch spells in other ops, in C++ that takes static sizes only or reads a result's elements."""

from typing import Any

import torch

from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for

aten = torch.ops.aten


@substitute_for("linalg_cholesky", "linalg_inv", "linalg_solve", "linalg_lu_factor")
def with_its_check(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch checks `info` in an op of its own, which has no result that could carry our check."""
    *results, _ = getattr(aten, f"{original.__name__}_ex").default(*args, **kwargs, check_errors=True)
    return results[0] if len(results) == 1 else tuple(results)
