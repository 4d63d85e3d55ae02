"""`x[...]` and `x[...] = y`, as people write them."""

import numpy as np

from tests.frontends.paddle.cases import case, classes, named
from tests.frontends.paddle.programs import paddle


def either_end(rng, shape):
    return rng.integers(-3, 3, shape)


def distinct(rng, shape):
    return rng.permutation([0, 1, -1])[: shape[0]]


def assigned(x, index, value):
    """A static program has a call in the place of `x[index] = value`. `paddle.jit.save` makes that call too."""
    x = x * 1
    if not paddle.in_dynamic_mode():
        return paddle.static.setitem(x, index, value)
    x[index] = value
    return x


class _Index:
    def __getitem__(self, index):
        return index


at = _Index()

READS = {
    "two": lambda x, i, j: x[i, j],
    "three": lambda x, i, j: x[i, j, i],
    "second": lambda x, i, j: x[:, i],
    "last": lambda x, i, j: x[..., i],
    "last two": lambda x, i, j: x[:, i, j],
    "apart": lambda x, i, j: x[i, :, j],
    "outer": lambda x, i, j: x[i[:, None], j],
    "matrix": lambda x, i, j: x[:, i[:, None] * j[None] % 3],
    "beside a number": lambda x, i, j: [x[1, i], x[i, -1], x[0, :, j]],
    "beside a slice": lambda x, i, j: [x[1:, i], x[i, ::2]],
    "beside a new axis": lambda x, i, j: [x[i, None], x[:, j, None]],
    "lists": lambda x, i, j: [x[[0, 2, 0]], x[[0, 1], [2, 0]], x[:, [-1, 1]]],
    "a tensor of no axes": lambda x, i, j: [x[i[0]], x[:, j[0]], x[i[0], j[0]], x[i[0], j]],
    "bounds from data": lambda x, i, j: [x[i[0] :], x[:, : j[0].abs() + 1]],
    "i32": lambda x, i, j: x[i.astype("int32"), j.astype("int32")],
    "each row": lambda x, i, j: x[paddle.arange(x.shape[0] if paddle.in_dynamic_mode() else paddle.shape(x)[0]), i[0]],
    "mask": lambda x, i, j: x[x > 0],
    "mask of rows": lambda x, i, j: x[x[:, 0, 0] >= x[0, 0, 0]],
    "mask of two axes": lambda x, i, j: x[x[..., 0] >= x[0, 0, 0]],
    "mask of columns": lambda x, i, j: x[:, x[0, :, 0] >= x[0, 0, 0]],
    "true": lambda x, i, j: x[True],
    "empty": lambda x, i, j: x[2:1].sum() + x[:, 100:].sum() + x,
    "backwards": lambda x, i, j: [x[::-2], x[-1:0:-1, ::-1], x[:, 2::-1], x[..., -2:-100:-1]],
}
WRITES = {
    "number to a row": lambda x, y, i: assigned(x, 1, 2.5),
    "number to a slice": lambda x, y, i: assigned(x, at[1:, ::2], 0),
    "number to the last": lambda x, y, i: assigned(x, at[..., -1], -1.0),
    "number backwards": lambda x, y, i: assigned(x, at[::-2], 3.0),
    "list to a slice": lambda x, y, i: assigned(x, at[:, 0, :2], np.array([1.0, 2.0])),
    "row": lambda x, y, i: assigned(x, 1, y),
    "last row": lambda x, y, i: assigned(x, -1, y * 2),
    "every row": lambda x, y, i: assigned(x, at[:], y),
    "everything": lambda x, y, i: assigned(x, ..., y),
    "broadcast": lambda x, y, i: assigned(x, at[1:, 1:3], y[0]),
    "element": lambda x, y, i: assigned(x, at[0, 1, 2], y[0, 0]),
    "backwards": lambda x, y, i: assigned(x, at[0, ::-1], y),
    "new axis": lambda x, y, i: assigned(x, at[None, 1], y[None]),
    "inner new axis": lambda x, y, i: assigned(x, at[1, :, None], y[:, None]),
    "row from data": lambda x, y, i: assigned(x, i[0], y),
    "number to a row from data": lambda x, y, i: assigned(x, i[0], 1.0),
    "slice from data": lambda x, y, i: assigned(x, at[i[0] :], y),
    "twice": lambda x, y, i: assigned(assigned(x, 0, y), at[:, 1], 0.0) * x,
    "number to rows": lambda x, y, i: assigned(x, i, 1.5),
    "rows": lambda x, y, i: assigned(x, i, y),
    "columns": lambda x, y, i: assigned(x, at[:, i], y[0]),
    "pairs": lambda x, y, i: assigned(x, at[i, i], y[0]),
    "pairs apart": lambda x, y, i: assigned(x, at[i, :, i], y[:, 0]),
    "rows of a slice": lambda x, y, i: assigned(x, at[i, 1:], y[1:]),
    "beside a number": lambda x, y, i: assigned(x, at[0, i], y[0]),
    "listed rows": lambda x, y, i: assigned(x, [2, 0], paddle.stack([y, y * y])),
    "number to a mask": lambda x, y, i: assigned(x, x > 0, 0.5),
    "element to a mask": lambda x, y, i: assigned(x, x > 0, y[0, 0]),
    "selection to a mask": lambda x, y, i: assigned(x, x >= x[0, 0, 0], x[x >= x[0, 0, 0]] * 2) * y,
    "mask of rows": lambda x, y, i: assigned(x, x[:, 0, 0] >= x[0, 0, 0], y),
    "mask of columns": lambda x, y, i: assigned(x, at[:, x[0, :, 0] >= x[0, 0, 0]], 0.0) * y,
    "chain": lambda x, y, i: assigned(assigned(assigned(x, 0, 1.0) + x, 1, 2.0).sin(), at[:, 2], 3.0),
    "side by side": lambda x, y, i: assigned(x.sin(), 0, 1.0) * assigned(x * y, 1, 2.0) + assigned(x, 2, 3.0).cos(),
    "scaled side by side": lambda x, y, i: assigned(x, 0, 1.0) * 2 + assigned(x, 1, 1.0) * 3,
    "joined": lambda x, y, i: paddle.concat([assigned(x, 0, 1.0), x * y, assigned(x, 1, 0.0)]),
    "stacked": lambda x, y, i: paddle.stack([assigned(z := paddle.concat([x, x * y]), 0, 1.0), assigned(z, 1, 0.0)]),
    "beside one with no gradient": lambda x, y, i: (
        (z := assigned(x, 0, 1.0)) * (assigned(z, 1, 2.0) > 0).astype(x.dtype)
    ),
    "zeros": lambda x, y, i: assigned(paddle.zeros_like(x), 0, y) + x,
}
#: Eager Paddle runs these with kernels whose gradients crash, hold stray memory or are not the derivative.
UNSOUND = {
    "read second", "read last", "read matrix", "read beside a number", "read beside a slice", "read beside a new axis",
    "read two", "read three", "read last two", "read apart", "read outer", "read lists", "read i32", "read each row",
    "read a tensor of no axes", "read mask of columns", "write inner new axis", "write rows",
    "write columns", "write pairs", "write pairs apart", "write rows of a slice", "write beside a number",
    "write listed rows", "write element to a mask", "write selection to a mask", "write mask of rows",
    "write mask of columns",
}  # fmt: skip


def subscripts():
    reads = named(
        {f"read {name}": each for name, each in READS.items()}, "D H W", i=(either_end, "N"), j=(classes, "N")
    )
    writes = named({f"write {name}": each for name, each in WRITES.items()}, "D H W", "H W", i=(distinct, "N"))
    for each in (*reads, *writes):
        yield each.by_differences("Eager Paddle's gradient is unsound.") if each.name in UNSOUND else each


CASES = [
    *subscripts(),
    *(
        case(
            f"index_put-repeated-{adds}",
            lambda x, y, i, j, adds=adds: paddle.index_put(x, (i, j), y, adds),
            "3 3",
            "W",
            i=(classes, "W"),
            j=(either_end, "W"),
        )
        for adds in (False, True)
    ),
    case("index_put-rows", lambda x, y, i: paddle.index_put(x, (i,), y), "3 H", "W H", i=(classes, "W")),
    case("index_put-broadcast", lambda x, y, i: paddle.index_put(x, (i,), y), "3 H", "H", i=(classes, "W")),
    case("index_put-mask", lambda x, y: [paddle.index_put(x, (x > 0,), y, adds) for adds in (False, True)], "N W", "1"),
    case("index_fill", lambda x, i: paddle.index_fill(x, i, 1, 2.0), "N 3 W", i=(classes, "D")),
    case("masked_scatter", lambda x, y: paddle.masked_scatter(x, x > 0, y), "3 4", "12"),
    case("select_scatter", lambda x, y: paddle.select_scatter(x, y, 1, 2), "2 3 4", "2 4"),
    case("slice_scatter", lambda x, y: paddle.slice_scatter(x, y, [1], [0], [4], [2]), "N 5", "N 2"),
    case(
        "take",
        lambda x, i: [paddle.take(x, i), paddle.take(x, i * 9, "wrap"), paddle.take(x, i * 9, "clip")],
        "3 4",
        i=(either_end, "N"),
    ),
]
QUICK = {
    "read two", "write chain", "write side by side", "write beside one with no gradient", "write backwards",
    "write new axis", "write joined", "index_put-repeated-False",
}  # fmt: skip
