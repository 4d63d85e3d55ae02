"""The options that put an optimizer inside a step."""

import ast
import functools
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import click

from decomp import optim
from decomp.cli.options import pairs
from decomp.language.grad import grad
from decomp.language.steps import carried_inputs, differentiated_inputs
from decomp.training.updating import with_optimizer
from primitives import Graph
from shape_infer import DecompError
from shape_infer.errors import did_you_mean

_OPTIMIZERS = {name.lower(): getattr(optim, name) for name in optim.__all__}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize())  # so that `true` is True
    except (SyntaxError, TypeError):
        raise ValueError(text) from None


def optimizer_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command receives `add_optimizer`: a function from a step to one that updates, or else None."""

    @click.option(
        "--optimizer",
        type=click.Choice(list(_OPTIMIZERS), case_sensitive=False),
        help="Put this optimizer's update inside the training step. Implies --backward.",
    )
    @click.option("--lr", type=float, help="The learning rate. By default, the optimizer's own.")
    @click.option(
        "--option",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=lambda _context, _parameter, given: pairs(given, "momentum=0.9 or betas=0.9,0.95", _literal),
        help="Another argument of the optimizer, by its name in torch.optim. May be repeated.",
    )
    @click.option("--clip-norm", type=float, help="Limit the norm of all the gradients together.")
    @click.option("--accumulate", type=click.IntRange(min=1), help="Average this many calls' gradients for an update.")
    @functools.wraps(command)
    def choosing(
        optimizer: str | None,
        lr: float | None,
        settings: Mapping[str, Any],
        clip_norm: float | None,
        accumulate: int | None,
        **options: Any,
    ) -> None:
        if optimizer is None:
            if settings or (lr, clip_norm, accumulate) != (None, None, None):
                raise click.UsageError("--lr, --option, --clip-norm and --accumulate need --optimizer.")
            return command(add_optimizer=None, **options)
        arguments = {name.replace("-", "_"): value for name, value in settings.items()}
        chosen = _optimizer(optimizer, arguments if lr is None else arguments | {"lr": lr})

        def add_optimizer(step: Graph) -> Graph:
            return with_optimizer(step, chosen, clip_norm=clip_norm, accumulate=accumulate or 1)

        return command(add_optimizer=add_optimizer, **options | {"backward": True, "as_step": _as_step})

    return choosing


def _as_step(graph: Graph) -> Graph:
    if differentiated_inputs(graph):
        return graph
    if updated := [name for name in carried_inputs(graph) if name not in graph.frozen]:
        raise DecompError(f"The model has an optimizer already: it returns {updated[0]}.new. Leave out --optimizer.")
    return grad(graph)


def _optimizer(name: str, arguments: Mapping[str, Any]) -> Any:
    kind = _OPTIMIZERS[name]
    known = [field.name for field in fields(kind)]
    for argument in arguments:
        if argument not in known:
            advice = did_you_mean(argument, known, or_list=True)
            raise click.BadParameter(f"{kind.__name__} has no argument {argument}.{advice}", param_hint="--option")
    return kind(**arguments)
