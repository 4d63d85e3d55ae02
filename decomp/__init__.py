"""Decompose gradient ops into forty primitives with dynamic sizes; run, verify and export the result."""

from decomp import ops
from decomp.autodiff.graphs import grad
from decomp.composite import op
from decomp.exporters import export, to_torch
from decomp.files.dg import save
from decomp.files.loading import load
from decomp.frontends.torch import from_torch
from decomp.gradients import gradient_of
from decomp.pictures.network import to_networkx
from decomp.rewrite.decomposition import decompose
from decomp.rewrite.rules import rule
from decomp.runtime.compiled import compile
from decomp.targets import Target
from decomp.tracing import trace
from decomp.verification import verify
from primitives import Graph, Value
from shape_infer import DecompError, FormatError, ShapeError, UnsupportedOpError

__version__ = "0.1.0"

__all__ = [
    "DecompError",
    "FormatError",
    "Graph",
    "ShapeError",
    "Target",
    "UnsupportedOpError",
    "Value",
    "compile",
    "decompose",
    "export",
    "from_torch",
    "grad",
    "gradient_of",
    "load",
    "op",
    "ops",
    "rule",
    "save",
    "to_networkx",
    "to_torch",
    "trace",
    "verify",
]
