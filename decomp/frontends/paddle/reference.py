"""Running the source program in Paddle, for `verify` to compare with."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from decomp.frontends.paddle.complex_calls import is_complex, packed_array
from decomp.frontends.paddle.pir import DATA, FETCH, PARAMETER, PirFile
from decomp.support.extras import import_extra
from primitives.ir.types import Array


def run_in_paddle(program: PirFile, arrays: Mapping[str, Array]) -> list[Array]:
    """What the program's fetch ops give."""
    paddle = import_extra("paddle", "Comparing with Paddle")
    inputs = (each for each in program.operations if each.name in (DATA, PARAMETER))
    packed = {each.attributes["name"] for each in inputs if is_complex(each.results[0].type)}
    arrays = {name: x[..., 0] + 1j * x[..., 1] if name in packed else x for name, x in arrays.items()}
    was_dynamic = paddle.in_dynamic_mode()
    paddle.enable_static()
    try:
        loaded, scope, place = paddle.static.Program(), paddle.static.Scope(), paddle.CPUPlace()
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "source.json")  # Paddle reads nothing but plain JSON
            file.write_text(json.dumps(program.document))
            paddle.base.core.deserialize_pir_program(str(file), loaded)
        persistent = {each.attributes["name"] for each in program.operations if each.persistent}
        for name in persistent & arrays.keys():
            scope.var(name).get_tensor().set(np.array(arrays[name]), place)
        feed = {name: np.array(array) for name, array in arrays.items() if name not in persistent}
        marks = sorted((op for op in loaded.global_block().ops if op.name() == FETCH), key=lambda op: op.attrs()["col"])
        fetched = [op.operand_source(0) for op in marks]
        results = paddle.static.Executor(place).run(loaded, feed=feed, fetch_list=fetched, scope=scope)
        return list(map(packed_array, results))
    finally:
        if was_dynamic:
            paddle.disable_static()
