"""Arranging one stage's loops: which runs on vectors, in what order they nest, and whether a long sum is cut up."""

from decomp.codegen.loops.expressions import Access, Buffer
from decomp.codegen.loops.indices import Index, Loop
from decomp.codegen.loops.stages import PIECE, Stage, are_too_few
from decomp.codegen.loops.storing import MAX_UNROLLED_TERMS
from primitives import DType
from shape_infer import ceil_divide, maximum, minimum, product

_MAX_PIECES = 16
_MOST_INTERLEAVED = 4
_TOO_FEW_LANES = 3
#: Each piece starts on a cache line, so that its vectors are aligned and no two threads write to one line.
_PARTIALS_PER_LINE = 8
#: The least work that is worth a piece of its own: rows of a column sum, and elements of a total.
_ROWS_PER_PIECE, _ELEMENTS_PER_PIECE = 8, 16384


def vectorized(stage: Stage) -> Stage:
    """Run the innermost loop on vectors, if its lanes have evenly spaced targets."""
    if stage.loops and stage.may_vectorize(last := stage.loops[-1]) and stage.target.address.stride(last) != 0:
        stage.vector = stage.loops[-2] if _interleaves(stage) else last
    return stage


def _interleaves(stage: Stage) -> bool:
    """Whether the innermost loop takes one element from each of a few rows, along which vectors would do better."""
    if len(stage.loops) < 2 or not stage.only_assigns:
        return False
    along, across = stage.loops[-2:]
    if _is_known_at_most(along, _MOST_INTERLEAVED) or not _is_known_at_most(across, _MOST_INTERLEAVED):
        return False
    if not stage.may_vectorize(along) or stage.target.address.stride(along) == 0:
        return False
    return any(load.address.stride(along) == 1 and load.address.stride(across) not in (0, 1) for load in stage.loads)


def _is_known_at_most(loop: Loop, limit: int) -> bool:
    return isinstance(loop.extent, int) and loop.extent <= limit


def _contiguous_loop(stage: Stage) -> Loop | None:
    """The loop along which most of the large inputs are adjacent in memory; at a tie, the innermost."""

    def merit(loop: Loop) -> int:
        return sum(len(load.address.terms) for load in stage.loads if load.address.stride(loop) in (1, 2))

    roomy = [loop for loop in stage.loops if not _is_known_at_most(loop, _TOO_FEW_LANES)]
    ranked = sorted(roomy or stage.loops, key=merit)[::-1]
    candidates = [*ranked[:1], *filter(merit, ranked[1:])]
    return next(filter(stage.may_vectorize, candidates), None)


def arrange_reduction(stage: Stage, may_cut: bool) -> Stage:
    """Order the loops. A long reduction with too few rows of its own to share among threads is cut into pieces."""
    vector = stage.vector = _contiguous_loop(stage)
    in_order = sorted(stage.loops, key=lambda loop: loop is vector)
    kept = [loop for loop in in_order if loop not in stage.reduced]
    reduced = [loop for loop in in_order if loop in stage.reduced]
    terms = product(loop.extent for loop in reduced)
    sums_columns = vector in kept and in_order[0] in reduced
    per_piece = _ROWS_PER_PIECE if sums_columns else _ELEMENTS_PER_PIECE
    is_short = isinstance(terms, int) and terms <= max(2 * per_piece, MAX_UNROLLED_TERMS)
    has_rows = not are_too_few(product(loop.extent for loop in kept))
    if not may_cut or is_short or (has_rows and not sums_columns):
        stage.loops, stage.serial = [*kept, *reduced], stage.reduced
        return stage
    stage.loops, stage.accumulates = in_order, True
    stage.pieces = minimum(maximum(terms // per_piece, 1), _MAX_PIECES)
    result = stage.target.buffer
    dtype = DType.F64 if result.dtype.is_float and stage.combine == "add" else result.dtype
    pitch = ceil_divide(product(result.shape), _PARTIALS_PER_LINE) * _PARTIALS_PER_LINE
    stage.target = Access(Buffer(dtype, (stage.pieces, pitch)), (Index.of(PIECE), stage.target.address))
    return stage
