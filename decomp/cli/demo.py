"""`decomp demo`: the whole job, on a built-in network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import decomp
from decomp.cli.console import before_and_after, console, print_json, progress, table, working
from decomp.cli.options import backend_option, json_option
from decomp.cli.writing import output_option, write_graph
from decomp.demo import LEARNING_RATE, random_batch, training_step
from primitives import Graph

_STEPS_SHOWN = 8


class Training(NamedTuple):
    backend: str
    #: Each step's batch shape and loss.
    steps: list[tuple[tuple[int, ...], float]]
    #: The loss on one batch that is never trained on.
    loss_before: float
    loss_after: float


@click.command()
@click.option("--steps", type=click.IntRange(min=1), default=120, show_default=True, help="How long to train.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seeds the weights and data.")
@output_option("Also write the decomposed training step.")
@backend_option
@json_option
def demo(steps: int, seed: int, outputs: Sequence[Path], backend: str, as_json: bool) -> None:
    """Decompose, verify and train a small 3-D network.

    The network finds a ball in a noisy volume. Its training step holds the gradients of convolution, prelu, trilinear
    interpolation, a sigmoid and amax. It is compiled once, and then every batch has other sizes.

    \b
    Examples:
      decomp demo
      decomp demo -o step.svg -o step.c
    """
    screen = console(quiet=as_json)
    step = training_step(seed)
    low = decomp.decompose(step)
    screen.print(f"1. Decompose the training step of a 3-D network, for volumes of {step.inputs['volume'].type}\n")
    screen.print(before_and_after(step, low))

    screen.print("\n2. Verify it\n")
    with working("Verifying"):
        report = decomp.verify(low, seed=seed)
    screen.print(str(report))

    training = _train(low, backend, steps, seed)
    screen.print(f"\n3. Train it on the {training.backend} backend: compiled once, with new sizes at each step\n")
    screen.print(_losses(training))
    has_fallen = training.loss_after < training.loss_before
    change = f"from {training.loss_before:.4f} to {training.loss_after:.4f}"
    screen.print(f"\nOn a held-out batch, the loss {'fell' if has_fallen else 'did not fall: it went'} {change}.")

    for path in outputs:
        write_graph(low, path)
        screen.print(f"Wrote {path}")
    if as_json:
        steps_taken = [{"shape": shape, "loss": loss} for shape, loss in training.steps]
        counts = {"before": step.op_counts(), "after": low.op_counts()}
        print_json({**counts, "verified": report.ok, **training._asdict(), "steps": steps_taken})
    click.get_current_context().exit(0 if report.ok and has_fallen else 1)


def _train(graph: Graph, backend: str, steps: int, seed: int) -> Training:
    random = np.random.default_rng(seed)
    held_out, history = random_batch(random), []
    with working("Compiling"):
        trainer = decomp.Trainer(decomp.with_optimizer(graph, decomp.optim.SGD(LEARNING_RATE)), backend)
        evaluate = decomp.compile(graph, backend)
    with progress() as bar:
        for _ in bar.track(range(steps), description="Training"):
            volume, mask = random_batch(random)
            history.append((volume.shape, float(trainer(volume, mask)["loss"])))
    before, after = (float(evaluate(*held_out, **weights)["loss"]) for weights in (graph.stored, trainer.state))
    return Training(trainer.backend, history, before, after)


def _losses(training: Training) -> Any:
    shown = np.unique(np.geomspace(1, len(training.steps), _STEPS_SHOWN).round().astype(int))
    rows = [(number, *training.steps[number - 1]) for number in shown]
    return table([">step", "volume", ">loss"], [(number, list(shape), f"{loss:.4f}") for number, shape, loss in rows])
