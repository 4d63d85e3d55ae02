"""Reading the programs that Paddle 3 saves as JSON. Paddle itself is not needed."""

from decomp.frontends.paddle.pir import PirFile
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.paddle.walk import translate_program
from decomp.frontends.paddle.weights import read_weights
from decomp.support.paths import PathLike, existing_file
from primitives import Graph

__all__ = ["foreign_names", "load_paddle"]


def load_paddle(path: PathLike) -> Graph:
    """The graph of a saved program, with the values from the `.pdiparams` or `.pdparams` file beside it."""
    program = PirFile(existing_file(path))
    return translate_program(program, read_weights(program))


def foreign_names() -> dict[str, list[str]]:
    """For each of our ops, the Paddle ops that mean it."""
    return paddle_op.foreign_names()
