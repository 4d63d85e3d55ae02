"""Importing the optional packages, with a message that says how to install a missing one."""

import importlib
from typing import Any

from shape_infer import DecompError

#: The extra of `primdecomp` that brings each optional package.
EXTRAS = {"torch": "torch", "onnx": "onnx", "onnxruntime": "onnx", "jax": "xla", "jaxlib": "xla", "iree": "iree"}


def missing_extra(module: str, purpose: str = "") -> DecompError:
    """The error for an optional module that is not installed."""
    package = module.partition(".")[0]
    command = f'pip install "primdecomp[{EXTRAS[package]}]"' if package in EXTRAS else f"pip install {package}"
    return DecompError(f"{purpose or 'This'} needs {package}, which is not installed. Install it with: {command}")


def import_extra(module: str, purpose: str = "") -> Any:
    """Import an optional module. `purpose` starts the error's sentence: "Writing ONNX"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, purpose) from error
