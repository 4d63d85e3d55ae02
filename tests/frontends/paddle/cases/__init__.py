"""Paddle programs to compare with eager Paddle. Every module here lists its own in `CASES`, and is found by that.

`make test` runs those that a module names in `QUICK`, and `make sweep` and `make conformance` run them all.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.frontends.paddle.programs import paddle

F = paddle.nn.functional
DIVIDES_BY_ZERO = "At a 0, Paddle's gradient kernel divides by it."
WRONG_AT_ZERO = "At a logit of 0, Paddle's gradient is off by 1 from the derivative."


def normal(rng, shape):
    return rng.standard_normal(shape)


def single(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def chances(rng, shape):
    return rng.uniform(0.05, 0.95, shape)


def on_kinks(rng, shape):
    """Few distinct values, so there are ties, and each lies on some op's kink."""
    return rng.choice([-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0], shape)


def classes(rng, shape):
    return rng.integers(0, 3, shape)


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    #: For each input, `(draw, shape)`. A float input has a gradient, unless its name starts with "fixed".
    inputs: dict
    #: What gives the expected values: "eager", "executor" or "differences".
    reference: str = "eager"
    #: For f64 inputs, as a share of a result's largest element.
    tolerance: float = 1e-6
    #: The feeds of `comparison.EDGES` at which Paddle is no reference, and "static" for its program with static sizes.
    left_out: tuple = ()
    skips_nans: bool = False
    #: Why it has another reference, or leaves out an edge.
    why: str = ""

    def by_executor(self, why):
        """For a program that eager Paddle cannot run, or runs as other ops."""
        return replace(self, reference="executor", why=why)

    def by_differences(self, why):
        """For a gradient kernel that is missing, or disagrees with finite differences of eager Paddle's results."""
        return replace(self, reference="differences", why=why)

    def but_for_nans(self, why):
        """For a gradient that is NaN in Paddle at points where ours is a number. The other elements are compared."""
        return replace(self, skips_nans=True, why=f"{self.why} {why}".strip())

    def not_at(self, *edges, why):
        return replace(self, left_out=(*self.left_out, *edges), why=f"{self.why} {why}".strip())


def case(name, function, *shapes, draw=normal, **others):
    """Inputs are x, y and z, of these shapes; `others` are more of them, as `(draw, shape)`.

    In a shape such as "N 3 W", the letters N, D, H and W are dynamic sizes.
    """
    return Case(name, function, {name: (draw, shape) for name, shape in zip("xyz", shapes)} | others)


def unary(name, *settings, owner=F, draw=normal, **keywords):
    return case(name, lambda x: getattr(owner, name)(x, *settings, **keywords), "N 3 W", draw=draw)


def named(programs, *shapes, **inputs):
    """A case for each function of a dict. They all take the same inputs."""
    return [case(name, function, *shapes, **inputs) for name, function in programs.items()]


def _modules():
    for found in pkgutil.iter_modules(__path__):
        yield found.name, importlib.import_module(f"{__name__}.{found.name}")


def all_cases():
    """Each is named `module.case`."""
    return [replace(each, name=f"{prefix}.{each.name}") for prefix, module in _modules() for each in module.CASES]


def quick_names():
    return {f"{prefix}.{name}" for prefix, module in _modules() for name in getattr(module, "QUICK", ())}
