"""The public call that reads a graph, in whichever format its suffix names."""

import importlib
import sys
from typing import Any

from decomp.support.paths import PathLike, existing_file
from primitives import Graph
from shape_infer import FormatError
from shape_infer.errors import did_you_mean

#: The module and function that read each suffix. They are imported on first use.
READERS = {
    ".dg": ("decomp.dg.files", "load_dg"),
    ".onnx": ("decomp.frontends.onnx", "load_onnx"),
    ".pt2": ("decomp.frontends.torch", "load_pt2"),
    ".json": ("decomp.frontends.paddle", "load_paddle"),
}
_WEIGHTS_ONLY = "It holds only weights: load the {} file beside it."
_PICKLED = "Save the model with torch.export.save as .pt2, or capture it with decomp.from_torch."
_ADVICE = {
    ".safetensors": _WEIGHTS_ONLY.format(".dg"),
    ".pdiparams": _WEIGHTS_ONLY.format(".json"),
    ".pdmodel": "Save the program again with Paddle 3, which writes .json.",
    ".pt": _PICKLED,
    ".pth": _PICKLED,
}


def load(path: PathLike | Any) -> Graph:
    """Read a graph from a `.dg`, `.onnx`, `.pt2` or Paddle `.json` file, or from a `torch.export.ExportedProgram`."""
    if "torch.export" in sys.modules and isinstance(path, sys.modules["torch.export"].ExportedProgram):
        from decomp.frontends.torch import from_torch

        return from_torch(path)
    file = existing_file(path)
    suffix = file.suffix.lower()
    if suffix not in READERS:
        advice = f" {_ADVICE[suffix]}" if suffix in _ADVICE else did_you_mean(suffix, READERS)
        raise FormatError(f"Cannot tell how to read {file}: its suffix is not one of {', '.join(READERS)}.{advice}")
    module, function = READERS[suffix]
    graph: Graph = getattr(importlib.import_module(module), function)(file)
    return graph
