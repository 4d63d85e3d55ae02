"""Ops whose result has a size that depends on the data."""

from tests.frontends.paddle.cases import case, classes
from tests.frontends.paddle.programs import paddle

CASES = [
    case("nonzero", lambda x: paddle.nonzero(x > 0), "H W"),
    case("masked_select", lambda x, y: paddle.masked_select(x, y > 0), "H W", "H W"),
    case("repeat_interleave", lambda x, i: paddle.repeat_interleave(x, i + 1, 1), "H W", i=(classes, "W")),
    case("unique", lambda x: [*paddle.unique(x, True, True, True), paddle.unique(x)], "H W", draw=classes),
    case("unique-axis", lambda x: paddle.unique(x, True, True, True, axis=0, dtype="int32"), "H 1", draw=classes),
    case("unique_consecutive", lambda x: paddle.unique_consecutive(x, True, True), "H W", draw=classes),
    case("bincount", lambda x, fixed: paddle.bincount(x, fixed, 2), "H", draw=classes, fixed=(classes, "H")),
    case("bincount-minlength", lambda x: paddle.bincount(x, minlength=5), "H", draw=classes),
]
QUICK = {each.name for each in CASES}
