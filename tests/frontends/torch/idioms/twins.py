"""Training a captured module for four steps beside its twin in eager, in float64."""

import random
import warnings
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

import decomp

WIDTH = 6
#: The batch and the length of each step. The first is the example.
SIZES = [(3, 4), (5, 7), (2, 4), (4, 12)]
RATE = 0.1
IDIOMS = []


class Net(nn.Module):
    """Two layers on `[batch, length, WIDTH]`. An idiom overrides `setup`, and `features` or `forward`."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.setup()

    def setup(self):
        pass

    def features(self, x):
        return self.first(x).tanh()

    def forward(self, x):
        return (self.second(self.features(x)) - x).square().mean()


def right(kind):
    """The graph has to train as the module does, with no warning."""
    IDIOMS.append((kind, None))
    return kind


def right_or_said(thing):
    """Or else capture raises or warns, and names `thing` (a regular expression) and the user's line."""

    def register(kind):
        IDIOMS.append((kind, thing))
        return kind

    return register


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def seed(number):
    torch.manual_seed(number)
    np.random.seed(number)
    random.seed(number)


def build(kind):
    seed(0)
    return kind()


def batches():
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(batch, length, WIDTH, generator=generator) for batch, length in SIZES]


def eager_steps(module):
    """Each step's loss, its gradients and the state after its update, by the names that the graph gives them."""
    for step, x in enumerate(batches()):
        seed(step)
        module.zero_grad()
        loss = module(x)
        loss.backward()
        trained = {name: each for name, each in module.named_parameters() if each.grad is not None}
        results = {"loss": loss, **{f"{name}.grad": each.grad for name, each in trained.items()}}
        for each in trained.values():
            each.data -= RATE * each.grad
        state = dict(module.named_parameters()) | dict(module.named_buffers())
        yield {name: each.detach().numpy().copy() for name, each in (results | state).items()}


def graph_steps(graph):
    run, state = decomp.compile(graph, "numpy"), dict(graph.stored)
    for x in batches():
        results = dict(zip(graph.outputs, run(x.numpy(), **state)))
        state = {name: results.get(f"{name}.new", value) for name, value in state.items()}
        state |= {name: state[name] - RATE * results[f"{name}.grad"] for name in state if f"{name}.grad" in results}
        yield results | state


def assert_same_steps(actual, expected):
    for step, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        for name, wanted in theirs.items():
            assert name in ours, f"There is no {name}."
            np.testing.assert_allclose(ours[name], wanted, rtol=1e-6, atol=1e-9, err_msg=f"{name}, at step {step}")


def train_beside_twin(kind, may_say):
    """What capture said, if it `may_say` something and did. Otherwise the steps are compared, and it returns ""."""
    with in_float64():
        expected = list(eager_steps(build(kind)))
        module, said = build(kind), []
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                graph = decomp.from_torch(module, batches()[:1], [{0: "B", 1: "T"}], backward=True)
            said = [str(each.message) for each in caught if each.category.__name__ == "CaptureWarning"]
            actual = [] if said else list(graph_steps(graph))
        except decomp.DecompError as error:
            said = [str(error)]
        assert_same_steps(eager_steps(module), expected)  # the module is as it was
        if said:
            assert may_say, f"A false alarm: {said[0]}"
            return "\n".join(said)
        assert_same_steps(actual, expected)
        return ""
