"""The weight that interpolation gives an element, as a function of its distance from the point that is sampled."""

import math

from primitives import Value, sin, where

#: The free parameter of the cubic in PyTorch, OpenCV and ONNX. Antialiasing follows Pillow, which has -0.5.
SHARP_CUBIC, SMOOTH_CUBIC = -0.75, -0.5
#: The distance from which each filter is 0.
RADIUS = {"linear": 1, "cubic": 2, "lanczos": 3}


def filter_weight(mode: str, distance: Value, a: float = SHARP_CUBIC) -> Value:
    """The weight at a `distance` between 0 and the filter's radius."""
    if mode == "linear":
        return 1 - distance
    if mode == "cubic":
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
        return where(distance <= 1, near, far)
    return _sinc(distance) * _sinc(distance / RADIUS["lanczos"])


def _sinc(x: Value) -> Value:
    angle = math.pi * x
    return where(x == 0, 1, sin(angle) / angle)
