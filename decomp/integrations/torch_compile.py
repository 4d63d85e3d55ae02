"""`torch.compile(model, backend="decomp")`: AOTAutograd splits off the backward graph, and we run both."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import _disable_current_modes

from decomp.frontends.torch import require_torch
from decomp.integrations.kernels import Kernel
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
    compiled: Callable[..., Any] = aot_autograd(fw_compiler=partial(_compile, options=chosen))(module, examples)
    return compiled


def _compile(module: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    with _disable_current_modes():  # a capture runs on real tensors
        return make_boxed_func(split_off_views(module, partial(Kernel, **options)))
