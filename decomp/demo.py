"""A small 3-D network that finds a ball in a noisy volume. It convolves, resizes and takes maxima."""

import math
from collections.abc import Mapping

import numpy as np

from decomp import ops
from decomp.language.grad import grad
from primitives import Graph, TensorType
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from primitives.ir.types import Array

LEARNING_RATE = 1.0
_CHANNELS = 8
_VOLUMES = "f32[B, 1, D, H, W]"
_NOISE = 0.5


def training_step(seed: int = 0) -> Graph:
    """From a `volume` and its true `mask`, of any size, to the `loss` and a `<parameter>.grad` for each parameter."""
    with Builder() as builder:
        volume, mask = (builder.input(name, _VOLUMES, frozen=True) for name in ("volume", "mask"))
        start = _initial_parameters(np.random.default_rng(seed))
        weights = {name: builder.input(name, TensorType.of(array), array) for name, array in start.items()}
        with builder.at(Origin(place="encoder")):
            coarse = ops.conv(volume, weights["encoder.weight"], weights["encoder.bias"], stride=2, padding=1)
            coarse = ops.prelu(coarse, weights["encoder.slope"])
        with builder.at(Origin(place="decoder")):
            scores = ops.conv(coarse, weights["decoder.weight"], weights["decoder.bias"], padding=1)
            scores = ops.interpolate(scores, size=volume.shape[2:], mode="linear")
            guess = ops.activation(scores, kind="sigmoid")
        with builder.at(Origin(place="loss")):
            peak, true_peak = (ops.amax(each, axis=(2, 3, 4)) for each in (guess, mask))
            loss = ops.mse_loss(guess, mask) + 0.02 * ops.mse_loss(peak, true_peak)
    return grad(builder.finish({"loss": loss}))


def _initial_parameters(random: np.random.Generator) -> dict[str, Array]:
    def kernel(outputs: int, inputs: int) -> Array:
        return random.normal(0, 1 / math.sqrt(inputs * 27), (outputs, inputs, 3, 3, 3))

    parameters = {
        "encoder.weight": kernel(_CHANNELS, 1),
        "encoder.bias": np.zeros(_CHANNELS),
        "encoder.slope": np.full(_CHANNELS, 0.25),
        "decoder.weight": kernel(1, _CHANNELS),
        "decoder.bias": np.zeros(1),
    }
    return {name: array.astype(np.float32) for name, array in parameters.items()}


def random_batch(random: np.random.Generator) -> tuple[Array, Array]:
    """Noisy volumes with a ball in each, and the balls' masks. Every size is drawn anew."""
    count, extents = random.integers(1, 5), random.integers(12, 25, 3)
    centres = random.uniform(0.3, 0.7, (count, 3, 1, 1, 1)) * extents.reshape(3, 1, 1, 1)
    radii = random.uniform(0.3, 0.45, (count, 1, 1, 1, 1)) * extents.min()
    masks = np.linalg.norm(np.indices(tuple(extents)) - centres, axis=1, keepdims=True) < radii
    return (masks + random.normal(0, _NOISE, masks.shape)).astype(np.float32), masks.astype(np.float32)


def descend(parameters: Mapping[str, Array], results: Mapping[str, Array]) -> dict[str, Array]:
    """The parameters after one step of gradient descent, for a program that applies the update itself."""
    return {name: array - LEARNING_RATE * results[f"{name}.grad"] for name, array in parameters.items()}
