/* Tiles of an array that a kernel reads across its rows. Part of vectors.h. */

enum { PD_TILE_SIDE = 64 };

/* The lanes that interleave two vectors, from lane `at` of each on. */
#define PD_ZIP_4(at) at, at + PD_WIDE_LANES, at + 1, at + 1 + PD_WIDE_LANES
#define PD_ZIP_8(at) PD_ZIP_4(at), PD_ZIP_4(at + 2)
#define PD_ZIP_16(at) PD_ZIP_8(at), PD_ZIP_8(at + 4)
#ifdef __clang__
#define PD_ZIP(a, b, at) __builtin_shufflevector(a, b, PD_JOIN(PD_ZIP_, PD_WIDE_LANES)(at))
#else
#define PD_ZIP(a, b, at) __builtin_shuffle(a, b, (wide_i32){PD_JOIN(PD_ZIP_, PD_WIDE_LANES)(at)})
#endif

/* Interleaving the two halves of a square, once for each bit of its side, transposes it. */
PD_INLINE void pd_transpose_square(wide_f32 *square) {
    PD_UNROLL for (int bit = 1; bit < PD_WIDE_LANES; bit *= 2) {
        wide_f32 zipped[PD_WIDE_LANES];
        PD_UNROLL for (int at = 0; at < PD_WIDE_LANES / 2; at++) {
            zipped[2 * at] = PD_ZIP(square[at], square[at + PD_WIDE_LANES / 2], 0);
            zipped[2 * at + 1] = PD_ZIP(square[at], square[at + PD_WIDE_LANES / 2], PD_WIDE_LANES / 2);
        }
        PD_UNROLL for (int at = 0; at < PD_WIDE_LANES; at++) square[at] = zipped[at];
    }
}

typedef union {
    f32 at[PD_TILE_SIDE][PD_TILE_SIDE];
    wide_f32 vectors[PD_TILE_SIDE][PD_TILE_SIDE / PD_WIDE_LANES];
} pd_tile;

/* `tile->at[row][column] = from[row + step*column]`. */
PD_OUTLINE void pd_load_tile(pd_tile *tile, const f32 *from, i64 step, i64 rows, i64 columns) {
    for (i64 column = 0; column < columns; column += PD_WIDE_LANES) {
        for (i64 row = 0; row < rows; row += PD_WIDE_LANES) {
            const pd_lanes live = pd_first(rows - row, PD_WIDE_LANES);
            wide_f32 square[PD_WIDE_LANES];
            PD_UNROLL for (int at = 0; at < PD_WIDE_LANES; at++) {
                const f32 *const part = from + row + step * i64_min(column + at, columns - 1);
                __builtin_prefetch((const void *)((uintptr_t)part + PD_TILE_SIDE * sizeof *part));
                square[at] = wide_f32_load(part, 1, live);
            }
            pd_transpose_square(square);
            PD_UNROLL for (int at = 0; at < PD_WIDE_LANES; at++)
                tile->vectors[row + at][column / PD_WIDE_LANES] = square[at];
        }
    }
}
