"""Packed sequences: the rows of each time step, one step after another, with the longest sequences first."""

from typing import Any

import torch
from torch import Tensor

from decomp.frontends.torch.formulas import Formula
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.ops.resampling import take_rows
from decomp.ops.segments import bounds_passed
from primitives import Value, cumsum, gather, iota, reduce_sum, where
from primitives.arrays import pad_axis
from primitives.flow import checked
from primitives.ir.types import I64
from shape_infer import Size


class Packing:
    """Moves between `[rows, ...]` and `[steps, batch, ...]`."""

    def __init__(self, batch_sizes: Value, *, rows: Size, batch: Size) -> None:
        never_grows = batch_sizes <= pad_axis(batch_sizes - batch, 0, 1, -1) + batch
        is_valid = never_grows & (batch_sizes >= 0) & (reduce_sum(batch_sizes) == rows)
        batch_sizes = checked(
            batch_sizes, is_valid, "batch_sizes should not rise, and should add up to the rows of data."
        )
        self._rows, self._batch = rows, batch
        self._ends = cumsum(batch_sizes, 0)
        self._starts = self._ends - batch_sizes
        self._is_live = iota(batch) < batch_sizes[:, None]
        self.lengths = reduce_sum(self._is_live.astype(I64), 0)

    def unpack(self, data: Value) -> Value:
        places = where(self._is_live, self._starts[:, None] + iota(self._batch), 0)
        rows = take_rows(data, places, 0).reshape(*places.shape, *data.shape[1:])
        return where(self._is_live.reshape(*places.shape, *[1] * (data.ndim - 1)), rows, 0)

    def pack(self, padded: Value) -> Value:
        steps = bounds_passed(self._ends, self._rows)
        places = steps * self._batch + iota(self._rows) - gather(self._starts, steps, 0)
        return take_rows(padded.reshape(padded.shape[0] * self._batch, *padded.shape[2:]), places, 0)


@substitute_for("_pack_padded_sequence")
def _pack(recorder: Recorder, original: Any, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    padded = x.transpose(0, 1) if batch_first else x

    def with_check(padded: Value, lengths: Value) -> list[Value]:
        before = pad_axis(lengths - padded.shape[0], 0, 1, -1) + padded.shape[0]
        failure = "The lengths should be sorted, longest first, and lie between 1 and the number of steps."
        return [checked(lengths, (lengths <= before) & (lengths > 0), failure)]

    def in_eager(padded: Tensor, lengths: Tensor) -> list[Tensor]:
        original(padded, lengths, False)  # raises PyTorch's own errors
        return [lengths]

    (lengths,) = Formula("aten._pack_padded_sequence", with_check, in_eager).untracked(padded, lengths)
    is_live = torch.arange(padded.shape[0])[:, None] < lengths
    batch_sizes = is_live.sum(1)
    return padded[is_live], batch_sizes[batch_sizes > 0]


def pad_packed(data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: Any, steps: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's own takes `steps` as a plain number."""
    batch_sizes = torch.constant_pad_nd(batch_sizes, [0, torch.sym_max(steps - batch_sizes.shape[0], 0)])
    is_live = torch.arange(batch_sizes[0].item()) < batch_sizes[:, None]
    padded = data.new_full((*is_live.shape, *data.shape[1:]), fill).index_put((is_live,), data)
    return padded.transpose(0, 1) if batch_first else padded, is_live.sum(0)
