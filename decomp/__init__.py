"""Decompose gradient ops into forty primitives with dynamic sizes; run, verify and export the result."""

from decomp import ops, optim
from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import Target
from decomp.dg.files import save
from decomp.exporters import export, to_torch
from decomp.frontends.torch import CaptureWarning, from_torch, translation
from decomp.language.composite import op
from decomp.language.control import cond, read_size, scan
from decomp.language.grad import grad, jvp, vjp
from decomp.language.gradients import gradient_of
from decomp.language.tracing import trace
from decomp.language.vmap import vmap
from decomp.loading import load
from decomp.pictures.network import to_networkx
from decomp.rewrite.rules import rule
from decomp.runtime.compiled import compile
from decomp.training.recomputation.fitting import fit_memory
from decomp.training.trainer import Trainer
from decomp.training.updating import with_optimizer
from decomp.verification import verify
from primitives import Graph, Value
from shape_infer import DecompError, FormatError, ShapeError, UnsupportedOpError

__version__ = "0.1.0"

__all__ = [
    "CaptureWarning",
    "DecompError",
    "FormatError",
    "Graph",
    "ShapeError",
    "Target",
    "Trainer",
    "UnsupportedOpError",
    "Value",
    "compile",
    "cond",
    "decompose",
    "export",
    "fit_memory",
    "from_torch",
    "grad",
    "gradient_of",
    "jvp",
    "load",
    "op",
    "ops",
    "optim",
    "read_size",
    "rule",
    "save",
    "scan",
    "to_networkx",
    "to_torch",
    "trace",
    "translation",
    "verify",
    "vjp",
    "vmap",
    "with_optimizer",
]
