"""The lowerings that every exporter needs, since no format has these ops as the primitives define them."""

from decomp.lowerings import indexing, integers, movement, precision, randomness, windows

FOR_EVERY_FORMAT = (
    precision.cast_through_f32,
    precision.cast_through_i64,
    integers.less_or_equal,
    integers.negation,
    integers.division_of_multiples,
    integers.flooring_division,
    randomness.uniform_by_bit_ops,
    movement.slice_then_reverse,
    movement.pad_then_crop,
    indexing.gather_whole_rows,
    windows.window_by_slices,
    windows.window_by_gather,
    windows.fold_by_blocks,
    windows.fold_by_scatter,
)
