"""Reading ONNX models."""

from decomp.frontends.onnx.table import onnx_op
from decomp.support.extras import import_extra
from decomp.support.paths import PathLike, existing_file
from primitives import Graph

__all__ = ["foreign_names", "load_onnx"]


def load_onnx(path: PathLike) -> Graph:
    """The graph of an `.onnx` file. Its weights are inputs with stored values, so `decomp.grad` can train them."""
    import_extra("onnx", "Reading ONNX")
    from decomp.frontends.onnx.model import read_model
    from decomp.frontends.onnx.walk import translate_model

    return translate_model(read_model(existing_file(path)))


def foreign_names() -> dict[str, list[str]]:
    """For each of our ops, the ONNX ops that mean it."""
    return onnx_op.foreign_names()
