"""Seeded mutations of good Paddle and ONNX files: each loads, decomposes and runs, or raises a DecompError."""

import copy
import itertools
import json
import math
import pickle
import tempfile
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
import pytest

import decomp
from shape_infer import evaluate
from tests.frontends.onnx.node_cases import in_form, node_cases
from tests.frontends.paddle.cases import all_cases
from tests.frontends.paddle.comparison import saved_case
from tests.frontends.paddle.sample import SAMPLE, WEIGHTS
from tests.fuzzing import Fuzzer, as_bytes, mutate

INTEGERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 5, -7, 33, 1000, 65_537, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]
ODDITIES = [None, True, "", "NULL", "\ud800", [], [[]], {}, {"#": "NULL"}, 10**30, *INTEGERS, *FLOATS]
#: Larger tensors are loaded and decomposed, but not computed.
LARGEST_RUN = 100_000


def is_accepted(path):
    try:
        graph = decomp.decompose(decomp.load(path))
        sizes = dict.fromkeys(graph.size_names, 4)
        values = [*graph.inputs.values(), *(node.output for node in graph.nodes)]
        shapes = {value: [evaluate(size, sizes) for size in value.shape] for value in values}
        if all(math.prod(max(size, 1) for size in shape) <= LARGEST_RUN for shape in shapes.values()):
            fed = (value for name, value in graph.inputs.items() if name not in graph.stored)
            decomp.compile(graph, backend="numpy")(*(np.ones(shapes[value], value.dtype.numpy) for value in fed))
    except decomp.DecompError:
        return False
    return True


def mutate_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        new = chance.choice([chance.randbytes(1), bytes([chance.randrange(24)]), b"\xff" * 9, data[other : other + 8]])
        data[at : at + chance.choice([0, len(new), len(new), len(new), 3])] = new
    return bytes(data)


def places_in(tree):
    for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from places_in(part)


def mutate_document(document, chance):
    """Mostly put one part in place of another of its kind, so that many results get as far as the translations."""
    places = list(places_in(document))
    for holder, key in chance.sample(places, chance.choice([1, 1, 2, 3])):
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        kind = type(holder[key])
        match chance.randrange(8):
            case 0:
                del holder[key]
                return
            case 1:
                holder[key] = copy.deepcopy(chance.choice(ODDITIES))
            case _ if kind in (int, float, bool):
                holder[key] = chance.choice({int: INTEGERS, float: FLOATS, bool: [True, False]}[kind])
            case _:
                holder[key] = copy.deepcopy(chance.choice([h[k] for h, k in places if type(h[k]) is kind]))


PADDLE_CASES = all_cases()


@cache
def paddle_text(number):
    with tempfile.TemporaryDirectory() as folder:
        return saved_case(folder, PADDLE_CASES[number])[0].path.read_text(encoding="utf-8")


def fuzz_paddle_json(chance, folder):
    text = (
        paddle_text(chance.randrange(len(PADDLE_CASES)))
        if chance.random() < 0.8
        else SAMPLE.read_text(encoding="utf-8")
    )
    if chance.random() < 0.3:
        text = mutate(text, chance)
    else:
        document = json.loads(text)
        mutate_document(document, chance)
        text = json.dumps(document)
    (folder / "model.json").write_bytes(as_bytes(text, chance))
    (folder / "model.pdiparams").write_bytes(SAMPLE.with_suffix(".pdiparams").read_bytes())
    return is_accepted(folder / "model.json")


def fuzz_paddle_weights(suffix, good_bytes):
    def fuzz(chance, folder):
        (folder / "model.json").write_bytes(SAMPLE.read_bytes())
        (folder / "model").with_suffix(suffix).write_bytes(mutate_bytes(good_bytes(chance), chance))
        return is_accepted(folder / "model.json")

    return fuzz


def fields_in(message):
    for field, content in message.ListFields():
        if field.name != "doc_string":
            yield message, field.name
        if field.message_type is not None:
            for part in [content] if hasattr(content, "ListFields") else content:
                yield from fields_in(part)


def mutate_model(model, chance):
    fields = list(fields_in(model))
    message, name = chance.choice(fields)
    content = getattr(message, name)
    words = [each for each in itertools.starmap(getattr, fields) if isinstance(each, str)]

    def other(given):
        if isinstance(given, str):
            return chance.choice(onnx_op_names() if name == "op_type" else ["", *words])
        if isinstance(given, bytes):
            return mutate_bytes(given, chance)
        return chance.choice(FLOATS if isinstance(given, float) else [*INTEGERS, *range(30)])

    if chance.random() < 0.1 or hasattr(content, "ListFields"):
        message.ClearField(name)
    elif name == "raw_data" and message.data_type == onnx.TensorProto.INT64 and len(content) >= 8:
        at = 8 * chance.randrange(len(content) // 8)
        message.raw_data = content[:at] + np.int64(chance.choice(INTEGERS)).tobytes() + content[at + 8 :]
    elif isinstance(content, int | float | str | bytes):
        setattr(message, name, other(content))
    elif (way := chance.randrange(4)) == 0:
        content.append(chance.choice(content))
    elif way == 1 or hasattr(content[0], "ListFields"):
        del content[chance.randrange(len(content))]
    else:
        content[chance.randrange(len(content))] = other(content[0])


@cache
def onnx_op_names():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def fuzz_onnx(chance, folder):
    case = chance.choice(node_cases())
    model, _ = in_form(case, chance.choice(["stored", "dynamic"]), case.data_sets[0][0])
    if chance.random() < 0.2:
        data = mutate_bytes(model.SerializeToString(), chance)
    else:
        for _ in range(chance.choice([1, 1, 2, 3])):
            with suppress(ValueError):  # a number that the field cannot hold
                mutate_model(model, chance)
        data = model.SerializeToString()
    (folder / "model.onnx").write_bytes(data)
    return is_accepted(folder / "model.onnx")


fuzz_pdiparams = fuzz_paddle_weights(".pdiparams", lambda _: SAMPLE.with_suffix(".pdiparams").read_bytes())
fuzz_pdparams = fuzz_paddle_weights(".pdparams", lambda chance: pickle.dumps(WEIGHTS, chance.randint(2, 5)))
FUZZERS = {
    "paddle_json": Fuzzer(fuzz_paddle_json, cases_per_round=100),
    "pdiparams": Fuzzer(fuzz_pdiparams, cases_per_round=600),
    "pdparams": Fuzzer(fuzz_pdparams, cases_per_round=600),
    "onnx_model": Fuzzer(fuzz_onnx, cases_per_round=250),
}


@pytest.mark.parametrize("reader", FUZZERS)
def test_a_mutated_file_raises_only_our_errors(reader, tmp_path):
    FUZZERS[reader].run_sample(tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("reader", FUZZERS)
def test_long_fuzzing_raises_only_our_errors(reader, tmp_path):
    FUZZERS[reader].run_long(tmp_path)
