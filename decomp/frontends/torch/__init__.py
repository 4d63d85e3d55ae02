"""The PyTorch frontend. Importing this package does not import PyTorch; calling its functions does."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from decomp.frontends.torch.warning import CaptureWarning
from decomp.support.extras import import_extra
from primitives import Graph
from shape_infer import DecompError

#: The first release that works, and the first that is not known to. Capture leans on PyTorch's private interfaces.
SUPPORTED_VERSIONS = (2, 13), (2, 15)

__all__ = ["CaptureWarning", "foreign_names", "from_fx", "from_torch", "load_pt2", "translation"]

F = TypeVar("F", bound=Callable[..., Any])


def require_torch() -> Any:
    """The `torch` module, if a supported version is installed."""
    torch = import_extra("torch", "Reading a PyTorch program")
    first, beyond = SUPPORTED_VERSIONS
    if not first <= tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < beyond:
        wanted = "torch>={}.{},<{}.{}".format(*first, *beyond)
        raise DecompError(f"PyTorch {torch.__version__} is not supported. Install one that is: pip install '{wanted}'")
    return torch


def from_torch(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    dynamic: Sequence[Mapping[int, str] | None] | Mapping[str, Any] | None = None,
    backward: bool = False,
    *,
    kwargs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
    branches: str = "refuse",
) -> Graph:
    """Capture a function of tensors, a module, or an `ExportedProgram`, by running it on example `args` and `kwargs`.

    `dynamic` has one `{axis: "name"}` or None for each argument, or maps argument names to those; other sizes, and
    arguments that are not tensors, are baked in. Parameters and buffers become inputs with stored values. With
    `backward=True`, `fn` returns a scalar loss or a dict with a `loss`, and the outputs are `loss`, `<parameter>.grad`,
    `<buffer>.new`, `<parameter>.new` for each that `fn` writes, and the entries of the result that `outputs` names.

    Python that branches on data is refused. With `branches="check"` it follows the example, and the graph raises in a
    run that would go another way.

    A `CaptureWarning` says what the graph froze or dropped, if that can change later steps.
    """
    torch = require_torch()
    from decomp.frontends.torch import arguments, capture
    from decomp.frontends.torch.programs import exported

    outputs = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(outputs, Collection) or not all(isinstance(name, str) for name in outputs):
        raise DecompError(f"outputs should be names of entries of the result, such as ['logits'], but is {outputs!r}.")
    if not isinstance(branches, str) or branches not in ("refuse", "check"):
        raise DecompError(f'branches should be "refuse" or "check", but is {branches!r}.')
    if not isinstance(fn, torch.export.ExportedProgram):
        return capture.capture(fn, args, dynamic, backward, kwargs, list(outputs), checks_branches=branches == "check")
    if outputs:
        raise DecompError("outputs cannot name the results of an ExportedProgram. Capture program.module() instead.")
    return exported.from_exported(fn, *arguments.by_position(fn, args, kwargs, dynamic), backward)


def translation(torch_op: Any, *, tolerance: float | None = None) -> Callable[[F], F]:
    """A decorator that gives a `torch.library` or ATen op a translation, in place of any that it has.

    The function takes the op's arguments, tensors as symbolic values. It returns the op's results, and then the new
    value of each argument that the op writes to. Capture compares it with the op at each call, and refuses it if they
    differ by more than rounding does, or than `tolerance` times the result's largest element.
    """
    require_torch()
    from decomp.frontends.torch.custom import registration

    return registration.decorator_for(torch_op, tolerance)


def from_fx(module: Any, examples: Sequence[Any] | None = None) -> Graph:
    """Translate a `torch.fx.GraphModule` of ATen ops, with the symbolic sizes of its placeholders' `meta["val"]`.

    The graph has an input for each placeholder, in order. A `SymInt` placeholder of value `n` is an empty `u8[0, n]`
    array, since a graph reads its sizes off shapes. Outputs are `out<position>`, with a `SymInt` as `i64[]`; a position
    that holds None is left out. `examples` stand in for missing `meta["val"]`s, and give the sizes and elements
    that the graph is run on.
    """
    require_torch()
    from decomp.frontends.torch.programs import fx

    return fx.from_fx(module, examples)


def load_pt2(path: str | PathLike[str]) -> Graph:
    """Read a file that `torch.export.save` wrote. PyTorch may unpickle parts of it, so trust it as you would code."""
    require_torch()
    from decomp.frontends.torch.programs import exported

    return exported.load_pt2(path)


def foreign_names() -> dict[str, list[str]]:
    """For each of our ops, the ATen ops that mean it."""
    require_torch()
    from decomp.frontends.torch import table

    return table.foreign_names()
