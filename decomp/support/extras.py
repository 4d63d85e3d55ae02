"""Importing the optional packages, with a message that says how to install a missing one."""

import importlib
import sys
from typing import Any

from shape_infer import DecompError

#: What each extra installs, as in pyproject.toml. A message names these packages, and not `primdecomp[extra]`, so its
#: command works wherever this project was installed from.
EXTRAS = {
    "torch": ["torch>=2.13,<2.15"],
    "onnx": ["onnx>=1.21", "onnxruntime>=1.22"],
    "xla": ["jax==0.10.2", "jaxlib==0.10.2"],
    "iree": ["iree-base-compiler>=3.14", "iree-base-runtime>=3.14"],
    "paddle": ["paddlepaddle>=3.3,<3.4"],
}
#: The extra that brings each optional module.
EXTRA_OF = {extra: extra for extra in EXTRAS if extra != "xla"} | {"onnxruntime": "onnx", "jax": "xla", "jaxlib": "xla"}


def missing_extra(module: str, purpose: str, cause: ImportError | None = None) -> DecompError:
    """The error for an optional module that could not be imported."""
    package = module.partition(".")[0]
    extra = EXTRA_OF[package]
    is_absent = cause is None or (isinstance(cause, ModuleNotFoundError) and cause.name in (package, module))
    state = "is not installed" if is_absent else f"cannot be imported ({cause})"
    packages = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
    return DecompError(
        f"{purpose} needs {package}, which {state}. It belongs to the extra primdecomp[{extra}]. "
        f"Install it with: pip install {packages}"
    )


def import_extra(module: str, purpose: str) -> Any:
    """Import an optional module. `purpose` starts the error's sentence: "Writing ONNX"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, purpose, error) from error


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is of an optional module's class. If nothing has imported the module, it cannot be."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
