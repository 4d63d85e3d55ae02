"""Reading the programs that Paddle 3 saves as JSON. Paddle itself is not needed."""

from decomp.frontends.paddle.graphs import translate_program
from decomp.frontends.paddle.program import Program
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.paddle.weights import read_weights
from decomp.support.paths import PathLike, existing_file
from primitives import Graph

__all__ = ["foreign_names", "load_paddle"]


def load_paddle(path: PathLike) -> Graph:
    """The graph of a saved program, with the values from the `.pdiparams` or `.pdparams` file beside it."""
    program = Program(existing_file(path))
    return translate_program(program, read_weights(program))


def foreign_names() -> dict[str, list[str]]:
    """For each of our ops, the Paddle ops that are translated with it."""
    return paddle_op.foreign_names()
