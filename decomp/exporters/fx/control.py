"""The submodules that run a loop or a branch. They are plain Python, so autograd of any order goes through them.

`torch.compile` breaks its graph at each, and compiles the graphs inside once. It would otherwise write out every trip.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shape_infer import UnsupportedOpError


class Scan(nn.Module):
    def __init__(self, body: nn.Module, reverse: bool) -> None:
        super().__init__()
        self.body, self.reverse = body, reverse

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def forward(
        self, length: int, carries: Sequence[Tensor], sliced: Sequence[Tensor], whole: list[Any], no_rows: list[Tensor]
    ) -> list[Tensor]:
        _expect_known(length, "The length of a loop")
        if length == 0:
            return [*carries, *no_rows]
        columns = [x.unbind() for x in sliced]  # the gradient of one row by itself would be as large as x
        rows: list[Sequence[Tensor]] = [()] * length
        for trip in reversed(range(length)) if self.reverse else range(length):
            results = self.body(*carries, *[column[trip] for column in columns], *whole)
            carries, rows[trip] = results[: len(carries)], results[len(carries) :]
        return [*carries, *map(torch.stack, zip(*rows))]


class Cond(nn.Module):
    def __init__(self, if_true: nn.Module, if_false: nn.Module) -> None:
        super().__init__()
        self.if_true, self.if_false = if_true, if_false

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def forward(self, condition: Tensor | int, operands: list[Any]) -> Any:
        _expect_known(condition, "The choice of a branch")
        return self.if_true(*operands) if condition else self.if_false(*operands)


def _expect_known(number: object, what: str) -> None:
    if isinstance(number, torch.SymInt):
        raise UnsupportedOpError(
            f"{what} depends on a dynamic size, but a trace would hold only this example's. "
            "Trace with that size static, or export to .onnx or .mlir."
        )
