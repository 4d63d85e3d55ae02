"""`torch.compile(model, backend="decomp")`: AOTAutograd splits off the backward graph, and we run both."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from decomp.foreign.torch_internals import aot_backend, modes_disabled
from decomp.frontends.torch import require_torch
from decomp.integrations.kernels import Kernel
from decomp.integrations.preparing import adopt_dtypes
from decomp.integrations.upsampling import upsampling_kept_whole
from decomp.integrations.views import split_off_views
from shape_infer import DecompError

_OPTIONS = ("backend", "threads")


def backend(
    module: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The entry point. `options` are `backend` and `threads`, as for `decomp.compile`. Every `mode` is the same."""
    require_torch()
    chosen = {"threads": torch.get_num_threads(), **(options or {})}
    if unknown := chosen.keys() - _OPTIONS:
        raise DecompError(f"The decomp backend has no option {min(unknown)}. It has: {', '.join(_OPTIONS)}.")
    build = partial(_build, options=chosen)
    split_and_build = aot_backend(build, partial(_built_when_called, build=build))
    with upsampling_kept_whole():
        compiled: Callable[..., Any] = split_and_build(module, examples)
    return compiled


def _build(module: fx.GraphModule, options: Mapping[str, Any]) -> Callable[..., Any]:
    with modes_disabled(), torch.autocast("cpu", enabled=False):  # a capture runs on real tensors
        return split_off_views(module, partial(Kernel, **options))


def _built_when_called(module: fx.GraphModule, build: Callable[[fx.GraphModule], Any]) -> Callable[..., Any]:
    """A backward pass may never run, and only then are the saved tensors at hand."""
    built = None

    def run(*inputs: Any) -> Any:
        nonlocal built
        if built is None:
            adopt_dtypes(module.graph, inputs)
            built = build(module)
        return built(*inputs)

    return run
