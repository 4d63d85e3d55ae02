"""Finding our ops by what another framework calls them."""

import re
from collections.abc import Callable
from typing import NamedTuple

from decomp.frontends import onnx, paddle, torch
from decomp.frontends.common.names import namesakes
from decomp.language.composite import COMPOSITES
from primitives.ir.op import Op
from primitives.ir.primitive import PRIMITIVES
from shape_infer import DecompError


class Framework(NamedTuple):
    title: str
    #: What its programs write before an op's name.
    prefix: str
    foreign_names: Callable[[], dict[str, list[str]]]


FRAMEWORKS = (
    Framework("PyTorch", "aten", torch.foreign_names),
    Framework("ONNX", "onnx", onnx.foreign_names),
    Framework("Paddle", "pd_op", paddle.foreign_names),
)
_QUALIFIED = re.compile(r"(?:torch\.ops\.)?(?P<prefix>aten|onnx|pd_op)\.(?P<name>\w+)(?:\.\w+)?")


def ops_called(foreign_name: str) -> list[Op]:
    """The built-in ops that `Conv`, `conv2d_grad`, `aten.mm` or `aten.sum.dim_IntList` means, if any.

    PyTorch is asked last, since its table imports it. Where no table answers, the name's spelling may.
    """
    qualified = _QUALIFIED.fullmatch(foreign_name)
    name = qualified["name"] if qualified else foreign_name
    for framework in reversed(FRAMEWORKS):
        if qualified and qualified["prefix"] != framework.prefix:
            continue
        try:
            table = framework.foreign_names()
        except DecompError:  # the framework is not installed
            if qualified and not namesakes(name):
                raise
            continue
        spellings = {name, f"{framework.prefix}.{name}"}
        if found := [ours for ours, theirs in table.items() if not spellings.isdisjoint(theirs)]:
            return [PRIMITIVES.get(ours) or COMPOSITES[ours] for ours in found]
    return namesakes(name)
