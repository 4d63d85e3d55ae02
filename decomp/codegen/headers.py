"""Numbers that Python has to share with the fixed C in `runtime/native/include`. A test holds each to its header."""

#: `PD_ALIGNMENT`: of the arena, and of each temporary in it.
ALIGNMENT = 64
#: `PD_CONTRACT_SCRATCH`: the bytes that each thread needs for a contraction.
CONTRACTION_SCRATCH = 4 << 20
#: `PD_CONTRACT_MAX_LOOPS`.
MAX_CONTRACTION_LOOPS = 32
#: A multiple of the columns in a packed panel, on every processor.
PANEL_COLUMNS = 64
#: The i64 that a sort works in, for each element: two `pd_entry`.
SORT_WORDS_PER_ELEMENT = 4
#: `PD_TILE_SIDE`: of the square in which a kernel transposes.
TILE_SIDE = 64
