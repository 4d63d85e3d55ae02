/* The strategy for few outputs with long sums.
 *
 * Vectors are read from b where it lies, through windows along the sum, and the few rows of a are
 * copied into the same lanes. Each output has a whole vector of sums, added up at the end. */

#define pdc_dots_work PDC_TYPED(pdc_dots_work)
#define pdc_dots_tile PDC_TYPED(pdc_dots_tile)
#define pdc_dots_multiply PDC_TYPED(pdc_dots_multiply)
#define pdc_dots_sweep PDC_TYPED(pdc_dots_sweep)
#define pdc_dots_finish PDC_TYPED(pdc_dots_finish)
#define pdc_run_dots PDC_TYPED(pdc_run_dots)

typedef struct {
    pdc_vector sums[PDC_DOT_SUMS];                           /* by batch, row, column */
    pdc_vector factors[PDC_DOT_WINDOWS * PDC_MAX_TILE_ROWS]; /* a, by window, row */
    int64_t a_rows[PDC_DOT_ROWS], c_rows[PDC_DOT_ROWS];
    int64_t b_columns[PDC_DOT_COLUMNS], c_columns[PDC_DOT_COLUMNS];
    pdc_window windows[PDC_DOT_DEPTH];
    int rows, columns;
    int height, pitch; /* the same, rounded up to whole tiles */
} pdc_dots_work;

_Static_assert(sizeof(pdc_dots_work) <= PDC_PRIVATE_BYTES, "the scratch is too small");

PDC_INLINE void pdc_dots_tile(const pdc_dots_work *work, pdc_vector *out, const pdc_real *b,
                              const int64_t *offsets, const pdc_window *window, const pdc_window *end,
                              const int rows, const int columns) {
    pdc_vector sums[PDC_MAX_TILE_ROWS][PDC_MAX_TILE_VECTORS];
    const pdc_real *sources[PDC_MAX_TILE_VECTORS];
    PDC_UNROLL
    for (int j = 0; j < columns; j++) {
        sources[j] = b + offsets[j];
        PDC_OPAQUE(sources[j]);
        PDC_UNROLL
        for (int i = 0; i < rows; i++) sums[i][j] = (pdc_vector){0};
    }
    const pdc_vector *factors = work->factors;
    do {
        pdc_vector y[PDC_MAX_TILE_VECTORS];
        PDC_UNROLL
        for (int j = 0; j < columns; j++) y[j] = pdc_load(sources[j] + window->at);
        if (PDC_VECTOR_BYTES < 64 && window->lanes != PDC_ALL_LANES) {
            PDC_UNROLL
            for (int j = 0; j < columns; j++) y[j] = (pdc_vector)((pdc_mask)y[j] & pdc_mask_of(window->lanes));
        }
        PDC_UNROLL
        for (int i = 0; i < rows; i++) {
            pdc_vector x = factors[i];
            PDC_OPAQUE_VECTOR(x);
            PDC_UNROLL
            for (int j = 0; j < columns; j++) sums[i][j] = pdc_fma_lanes(x, y[j], sums[i][j], window->lanes);
        }
        factors += rows;
    } while (++window < end);
    const int pitch = work->pitch;
    PDC_UNROLL
    for (int i = 0; i < rows; i++, out += pitch) {
        PDC_UNROLL
        for (int j = 0; j < columns; j++) out[j] += sums[i][j];
    }
}

PDC_OUTLINE void pdc_dots_multiply(const pdc_dots_work *work, pdc_vector *out, const pdc_real *b,
                                   const int64_t *offsets, const pdc_window *windows,
                                   const pdc_window *end, int rows) {
#define PDC_TRY_TILE(ROWS, COLUMNS) \
    if (rows == ROWS) pdc_dots_tile(work, out, b, offsets, windows, end, ROWS, COLUMNS);
    PDC_DOT_TILES(PDC_TRY_TILE)
#undef PDC_TRY_TILE
}

/* Adds the terms in a few windows to all the sums of one batch. */
static void pdc_dots_sweep(pdc_dots_work *work, const pdc_plan *plan, pdc_vector *sums,
                           const pdc_real *a, const pdc_real *b, const pdc_window *windows, int count) {
    const pdc_tile tile = plan->tile;
    const int64_t stride = plan->nest->axes[PD_SUM].loops[0].stride[PDC_A];
    for (int top = 0; top < work->rows; top += tile.rows) {
        for (int i = 0; i < tile.rows; i++) {
            const pdc_real *row = a + work->a_rows[pdc_min(top + i, work->rows - 1)];
            for (int w = 0; w < count; w++)
                work->factors[w * tile.rows + i] = pdc_gather(row + windows[w].partner, stride, windows[w]);
        }
        for (int column = 0; column < work->columns; column += tile.vectors)
            pdc_dots_multiply(work, sums + top * work->pitch + column, b, work->b_columns + column,
                              windows, windows + count, tile.rows);
    }
}

static void pdc_dots_finish(const pdc_dots_work *work, const pdc_vector *sums, pdc_real *c) {
    for (int row = 0; row < work->rows; row++, sums += work->pitch)
        for (int column = 0; column < work->columns; column++)
            c[work->c_rows[row] + work->c_columns[column]] = pdc_total(sums[column]);
}

static void pdc_run_dots(const pdc_plan *plan, const pdc_job *job, void *scratch) {
    pdc_dots_work *work = scratch;
    const pdc_axis *axes = plan->nest->axes;
    work->rows = (int)pdc_length(job->rows);
    work->columns = (int)pdc_length(job->columns);
    work->height = (int)pdc_round_up(work->rows, plan->tile.rows);
    work->pitch = (int)pdc_round_up(work->columns, plan->tile.vectors);
    pdc_list_offsets(work->a_rows, &axes[PD_ROW], job->rows, PDC_A);
    pdc_list_offsets(work->c_rows, &axes[PD_ROW], job->rows, PDC_C);
    pdc_list_offsets(work->b_columns, &axes[PD_COLUMN], job->columns, PDC_B);
    pdc_list_offsets(work->c_columns, &axes[PD_COLUMN], job->columns, PDC_C);
    for (int spare = work->columns; spare < work->pitch; spare++)
        work->b_columns[spare] = work->b_columns[spare - 1];
    const int per_batch = work->height * work->pitch;
    memset(work->sums, 0, (size_t)(pdc_length(job->batches) * per_batch) * sizeof(pdc_vector));

    const int64_t span = pdc_span(&axes[PD_SUM], PDC_B);
    const int64_t depth = pdc_even_block(job->terms, PDC_DOT_DEPTH, PDC_WIDTH);
    for (int64_t k = job->terms.begin; pdc_goes_on(job, k); k += depth) {
        const int count = pdc_list_windows(work->windows, &axes[PD_SUM], pdc_block(job->terms, k, depth),
                                           PDC_B, PDC_A, PDC_WIDTH);
        pdc_confine_windows(work->windows, count, span, PDC_WIDTH);
        const int step = (int)pdc_even_block((pdc_range){0, count}, PDC_DOT_WINDOWS, 1);
        pdc_vector *sums = work->sums;
        PDC_EACH_POINT(batch, &axes[PD_BATCH], job->batches) {
            for (int w = 0; w < count; w += step)
                pdc_dots_sweep(work, plan, sums, job->a + batch.offset[PDC_A],
                               job->b + batch.offset[PDC_B], work->windows + w,
                               (int)pdc_min(step, count - w));
            sums += per_batch;
        }
    }
    const pdc_vector *sums = work->sums;
    PDC_EACH_POINT(batch, &axes[PD_BATCH], job->batches) {
        pdc_dots_finish(work, sums, job->c + batch.offset[PDC_C]);
        sums += per_batch;
    }
}
