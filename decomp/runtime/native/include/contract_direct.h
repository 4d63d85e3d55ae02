/* The strategy for few rows, where a copy of b would cost as much as the arithmetic.
 *
 * Vectors are read from b where it lies, through windows along the columns. Lanes between the
 * columns compute values that are never stored. */

#define pdc_direct_work PDC_TYPED(pdc_direct_work)
#define pdc_direct_tile PDC_TYPED(pdc_direct_tile)
#define pdc_direct_multiply PDC_TYPED(pdc_direct_multiply)
#define pdc_direct_pack PDC_TYPED(pdc_direct_pack)
#define pdc_direct_sweep PDC_TYPED(pdc_direct_sweep)
#define pdc_run_direct PDC_TYPED(pdc_run_direct)

typedef struct {
    pdc_vector sums[PDC_DIRECT_SUM_BYTES / PDC_VECTOR_BYTES];              /* tile after tile */
    pdc_real factors[(PDC_DIRECT_ROWS + PDC_MAX_TILE_ROWS) * PDC_DIRECT_DEPTH]; /* a, by tile, term, row */
    int64_t a_rows[PDC_DIRECT_ROWS], c_rows[PDC_DIRECT_ROWS];
    int64_t a_terms[PDC_DIRECT_DEPTH], b_terms[PDC_DIRECT_DEPTH];
    pdc_window windows[PDC_DIRECT_COLUMNS + PDC_MAX_TILE_VECTORS];
    int rows, terms, window_count;
} pdc_direct_work;

_Static_assert(sizeof(pdc_direct_work) <= PDC_PRIVATE_BYTES, "the scratch is too small");

PDC_INLINE void pdc_direct_tile(const pdc_direct_work *work, pdc_vector *out, bool continues,
                                const pdc_real *factors, const pdc_real *b, const pdc_window *windows,
                                const int rows, const int vectors) {
    pdc_vector sums[PDC_MAX_TILE_ROWS][PDC_MAX_TILE_VECTORS];
    const pdc_real *sources[PDC_MAX_TILE_VECTORS];
    PDC_UNROLL
    for (int j = 0; j < vectors; j++) {
        sources[j] = b + windows[j].at;
        PDC_OPAQUE(sources[j]);
        PDC_UNROLL
        for (int i = 0; i < rows; i++) sums[i][j] = (pdc_vector){0};
    }
    const int64_t *term = work->b_terms, *end = term + work->terms;
    do {
        pdc_vector y[PDC_MAX_TILE_VECTORS];
        PDC_UNROLL
        for (int j = 0; j < vectors; j++) {
            y[j] = pdc_load(sources[j] + *term);
            if (rows > 1) PDC_OPAQUE_VECTOR(y[j]);
        }
        PDC_UNROLL
        for (int i = 0; i < rows; i++) {
            const pdc_vector x = pdc_splat(factors[i]);
            PDC_UNROLL
            for (int j = 0; j < vectors; j++) sums[i][j] = pdc_fma(x, y[j], sums[i][j]);
        }
        factors += rows;
    } while (++term < end);
    PDC_UNROLL
    for (int i = 0; i < rows; i++) {
        PDC_UNROLL
        for (int j = 0; j < vectors; j++, out++) *out = continues ? *out + sums[i][j] : sums[i][j];
    }
}

PDC_OUTLINE void pdc_direct_multiply(const pdc_direct_work *work, pdc_vector *out, bool continues,
                                     const pdc_real *factors, const pdc_real *b,
                                     const pdc_window *windows, int rows) {
#define PDC_TRY_TILE(ROWS, VECTORS) \
    if (rows == ROWS) pdc_direct_tile(work, out, continues, factors, b, windows, ROWS, VECTORS);
    PDC_DIRECT_TILES(PDC_TRY_TILE)
#undef PDC_TRY_TILE
}

static void pdc_direct_pack(pdc_direct_work *work, pdc_tile tile, const pdc_real *a) {
    pdc_real *to = work->factors;
    for (int top = 0; top < work->rows; top += tile.rows)
        for (int k = 0; k < work->terms; k++)
            for (int row = top; row < top + tile.rows; row++)
                *to++ = row < work->rows ? a[work->a_rows[row] + work->a_terms[k]] : 0;
}

/* Adds one block of terms to every tile, and writes c if they are the `last`. */
static void pdc_direct_sweep(pdc_direct_work *work, const pdc_plan *plan, const pdc_real *b,
                             pdc_real *c, bool first, bool last) {
    const pdc_tile tile = plan->tile;
    const int64_t stride = plan->nest->axes[PD_COLUMN].loops[0].stride[PDC_C];
    pdc_vector *sums = work->sums;
    for (int w = 0; w < work->window_count; w += tile.vectors) {
        const pdc_window *windows = work->windows + w;
        const int vectors = (int)pdc_min(tile.vectors, work->window_count - w);
        for (int top = 0; top < work->rows; top += tile.rows) {
            pdc_direct_multiply(work, sums, !first, work->factors + top * work->terms, b, windows,
                                tile.rows);
            const int finished_rows = last ? (int)pdc_min(tile.rows, work->rows - top) : 0;
            for (int i = 0; i < finished_rows; i++) {
                pdc_real *line = c + work->c_rows[top + i];
                for (int j = 0; j < vectors; j++)
                    pdc_scatter(line + windows[j].partner, stride, sums[i * tile.vectors + j], windows[j]);
            }
            if (!(first && last)) sums += tile.rows * tile.vectors;
        }
    }
}

static void pdc_run_direct(const pdc_plan *plan, const pdc_job *job, void *scratch) {
    pdc_direct_work *work = scratch;
    const pdc_axis *axes = plan->nest->axes;
    const int64_t depth = pdc_even_block(job->terms, PDC_DIRECT_DEPTH, 1);
    work->rows = (int)pdc_length(job->rows);
    pdc_list_offsets(work->a_rows, &axes[PD_ROW], job->rows, PDC_A);
    pdc_list_offsets(work->c_rows, &axes[PD_ROW], job->rows, PDC_C);
    const int count = work->window_count =
        pdc_list_windows(work->windows, &axes[PD_COLUMN], job->columns, PDC_B, PDC_C, PDC_WIDTH);
    pdc_confine_windows(work->windows, count, pdc_span(&axes[PD_COLUMN], PDC_B), PDC_WIDTH);
    for (int spare = 0; spare < plan->tile.vectors; spare++)
        work->windows[count + spare] = work->windows[count - 1];

    PDC_EACH_POINT(batch, &axes[PD_BATCH], job->batches) {
        for (int64_t k = job->terms.begin; pdc_goes_on(job, k); k += depth) {
            const bool first = k == job->terms.begin, last = k + depth >= job->terms.end;
            if (!(first && last) || batch.offset[PDC_FLAT] == job->batches.begin) {
                const pdc_range terms = pdc_block(job->terms, k, depth);
                work->terms = (int)pdc_length(terms);
                pdc_list_offsets(work->a_terms, &axes[PD_SUM], terms, PDC_A);
                pdc_list_offsets(work->b_terms, &axes[PD_SUM], terms, PDC_B);
            }
            pdc_direct_pack(work, plan->tile, job->a + batch.offset[PDC_A]);
            pdc_direct_sweep(work, plan, job->b + batch.offset[PDC_B], job->c + batch.offset[PDC_C],
                             first, last);
        }
    }
}
