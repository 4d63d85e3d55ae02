"""An ONNX model file, and its weights beside it where they are too large for one."""

import glob
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from decomp.support.atomic import refusal_to_overwrite, replacing, reporting_failure, starts_with
from primitives.ir.types import Array

PRODUCER = "primdecomp"
#: Protocol Buffers stop at 2 GiB, and the nodes need some of that.
MAX_INLINE_BYTES = 2**31 - 2**27
#: Smaller tensors, among them the shapes that shape inference reads, always stay in the model.
MIN_EXTERNAL_BYTES = 1024
#: So that a runtime can map each external tensor into memory.
ALIGNMENT = 4096
_INTERIM_DIGITS = 8
_DATA_MARK = b"Weights exported by primdecomp.\n"


def save_model(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """Write `model`, with `arrays` as its initializers."""
    if sum(array.nbytes for array in arrays.values()) <= MAX_INLINE_BYTES:
        with replacing(path) as (draft,):
            _add_initializers(model, arrays)
            draft.write_bytes(model.SerializeToString())
    else:
        _save_with_data(model, arrays, path)
    for interim in path.parent.glob(f"{glob.escape(path.name)}.data.{'[0-9a-f]' * _INTERIM_DIGITS}"):
        if starts_with(interim, _DATA_MARK):  # from this export, or from one that was killed
            interim.unlink()


def _save_with_data(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    data = path.with_name(f"{path.name}.data")
    with reporting_failure(path):
        if data.is_file() and not (starts_with(data, _DATA_MARK) or _is_ours_and_reads(path, data)):
            raise refusal_to_overwrite(data, path)
    moves = [data, path]
    if data.exists():
        # Replacing the data first would leave the old model on new weights, if the process were killed just then. So
        # the new model is put in place with an interim copy of its weights, and only then takes over the usual name.
        moves = [data.with_name(f"{data.name}.{secrets.token_hex(_INTERIM_DIGITS // 2)}"), path, data, path]
    with replacing(*moves) as drafts:
        for weights_draft, model_draft in zip(drafts[::2], drafts[1::2]):
            with weights_draft.open("wb") as file:
                file.write(_DATA_MARK)
                _add_initializers(model, arrays, file)
            model_draft.write_bytes(model.SerializeToString())


def _is_ours_and_reads(path: Path, data: Path) -> bool:
    """The first release's data files have no mark, but its models tell of them."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (FileNotFoundError, DecodeError):
        return False
    entries = {(entry.key, entry.value) for tensor in model.graph.initializer for entry in tensor.external_data}
    return model.producer_name == PRODUCER and ("location", data.name) in entries


def _add_initializers(model: onnx.ModelProto, arrays: Mapping[str, Array], external: BinaryIO | None = None) -> None:
    del model.graph.initializer[:]
    for name, array in arrays.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if external is None or array.nbytes < MIN_EXTERNAL_BYTES:
            tensor.raw_data = data.tobytes()
            continue
        external.write(bytes(-external.tell() % ALIGNMENT))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in dict(location=Path(external.name).name, offset=external.tell(), length=array.nbytes).items():
            tensor.external_data.add(key=key, value=str(value))
        external.write(data.data)
