"""How large a saved program may be. Each limit is above anything real, and a file past it is refused at once."""

from shape_infer import FormatError

#: Ops in a program, once its functions are inlined and its loops unrolled.
MAX_OPS = 1_000_000
#: Functions, branches and loop bodies within one another.
MAX_NESTING = 64
#: Unrolled steps of a loop or a recurrent layer, and results of one op.
MAX_REPEATS = 10_000
#: Elements of a setting that comes from data: two for each axis, as in padding.
MAX_READ = 64
#: Static forms of an op that axes from data choose among.
MAX_FORMS = 64
#: Elements of a tensor that is computed while loading, because it gives a size, an axis or another setting.
MAX_FOLDED = 65_536


def within(limit: int, count: int, what: str) -> int:
    """`count`, if it is no more than `limit`."""
    if count > limit:
        raise FormatError(f"The number of {what}, {count:,}, is above the limit of {limit:,}.")
    return count
