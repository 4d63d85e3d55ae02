/* The strategy for many rows and many columns.
 *
 * A block of b is copied into panels a few vectors wide. A tile multiplies a panel by a few rows of
 * a, which are broadcast from where they lie through a table of offsets: a convolution needs no
 * unfolded copy of its input. Results gather in `sums`, and go to c a strip of rows at a time. */

#define pdc_packed_work PDC_TYPED(pdc_packed_work)
#define pdc_packed_call PDC_TYPED(pdc_packed_call)
#define pdc_packed_tile PDC_TYPED(pdc_packed_tile)
#define pdc_packed_multiply PDC_TYPED(pdc_packed_multiply)
#define pdc_pack_straight PDC_TYPED(pdc_pack_straight)
#define pdc_pack_strip PDC_TYPED(pdc_pack_strip)
#define pdc_unpack_scattered PDC_TYPED(pdc_unpack_scattered)
#define pdc_pack_transposed PDC_TYPED(pdc_pack_transposed)
#define pdc_unpack_straight PDC_TYPED(pdc_unpack_straight)
#define pdc_unpack_transposed PDC_TYPED(pdc_unpack_transposed)
#define pdc_packed_prepare PDC_TYPED(pdc_packed_prepare)
#define pdc_packed_prepare_terms PDC_TYPED(pdc_packed_prepare_terms)
#define pdc_find_panels PDC_TYPED(pdc_find_panels)
#define pdc_packed_strip PDC_TYPED(pdc_packed_strip)
#define pdc_run_packed PDC_TYPED(pdc_run_packed)

#define PDC_PANEL (PDC_PANEL_VECTORS * PDC_WIDTH)
#define PDC_PANEL_SIZE (PDC_PACKED_DEPTH * PDC_PANEL + PDC_PANEL)
#define PDC_STRIP_DEPTH (PDC_PACKED_DEPTH + 8) /* so that the groups do not share their cache sets */
#define PDC_PACKED_COLUMNS (PDC_PACKED_COLUMN_BYTES / PDC_REAL_BYTES)

typedef struct {
    _Alignas(64) pdc_real panels[PDC_PACKED_COLUMNS / PDC_PANEL * PDC_PANEL_SIZE];
    _Alignas(64) pdc_real strip[PDC_STRIP_DEPTH * PDC_STRIP_ROWS];
    _Alignas(64) pdc_real sums[PDC_PACKED_SUM_BYTES / PDC_REAL_BYTES];
    int64_t a_rows[PDC_PACKED_ROWS], c_rows[PDC_PACKED_ROWS];
    int64_t b_columns[PDC_PACKED_COLUMNS], c_columns[PDC_PACKED_COLUMNS];
    int64_t a_terms[PDC_PACKED_DEPTH], b_terms[PDC_PACKED_DEPTH], strip_terms[PDC_PACKED_DEPTH];
    pdc_window b_windows[PDC_PACKED_COLUMNS + PDC_PACKED_DEPTH], c_windows[PDC_PACKED_COLUMNS];
    const pdc_real *first_panel; /* of this block of b: in `panels`, or where a loop keeps them */
    int64_t panel_size;
    int b_window_count, c_window_count;
    int columns, pitch, terms; /* `pitch` is the length of a row of sums */
    int height;                /* of the tallest tile */
    bool stores_in_place;      /* whether tiles can write whole vectors straight to c */
} pdc_packed_work;

_Static_assert(sizeof(pdc_packed_work) <= PDC_PRIVATE_BYTES, "the scratch is too small");

typedef struct {
    const pdc_real *rows[PDC_MAX_TILE_ROWS];
    const pdc_real *earlier[PDC_MAX_TILE_ROWS];
    pdc_real *out[PDC_MAX_TILE_ROWS];
    const int64_t *terms;
    int term_count;
    bool continues; /* whether to add the `earlier` sums */
} pdc_packed_call;

PDC_INLINE void pdc_packed_tile(const pdc_packed_call *call, const pdc_real *panel, int column,
                                const int rows, const int vectors) {
    pdc_vector sums[PDC_MAX_TILE_ROWS][PDC_PANEL_VECTORS];
    const pdc_real *a[PDC_MAX_TILE_ROWS];
    PDC_UNROLL
    for (int i = 0; i < rows; i++) {
        a[i] = call->rows[i];
        PDC_UNROLL
        for (int j = 0; j < vectors; j++) sums[i][j] = (pdc_vector){0};
    }
    const int64_t *const terms = call->terms, count = call->term_count;
    PDC_UNROLL_BY_4
    for (int64_t k = 0; k < count; k++) {
        pdc_vector b[PDC_PANEL_VECTORS];
        PDC_UNROLL
        for (int j = 0; j < vectors; j++) b[j] = pdc_load(panel + j * PDC_WIDTH);
        PDC_UNROLL
        for (int i = 0; i < rows; i++) {
            const pdc_vector x = pdc_splat(a[i][terms[k]]);
            PDC_UNROLL
            for (int j = 0; j < vectors; j++) sums[i][j] = pdc_fma(x, b[j], sums[i][j]);
        }
        panel += PDC_PANEL;
    }
    if (call->continues) {
        PDC_UNROLL
        for (int i = 0; i < rows; i++) {
            PDC_UNROLL
            for (int j = 0; j < vectors; j++)
                sums[i][j] += pdc_load(call->earlier[i] + column + j * PDC_WIDTH);
        }
    }
    PDC_UNROLL
    for (int i = 0; i < rows; i++) {
        pdc_real *out = call->out[i] + column;
        PDC_UNROLL
        for (int j = 0; j < vectors; j++) pdc_store(out + j * PDC_WIDTH, sums[i][j]);
    }
}

/* Runs the smallest tile that has `rows` rows and `vectors` vectors. */
PDC_OUTLINE void pdc_packed_multiply(const pdc_packed_call *call, const pdc_real *panel, int column,
                                     int rows, int vectors) {
#define PDC_TRY_TILE(ROWS, VECTORS)                          \
    if (vectors == VECTORS && rows <= ROWS) {                \
        pdc_packed_tile(call, panel, column, ROWS, VECTORS); \
        return;                                              \
    }
    PDC_PACKED_TILES(PDC_TRY_TILE)
#undef PDC_TRY_TILE
}

/* Fills the panels from windows that lie along the columns. What a window stores beyond its points is overwritten by
 * the next, or is padding. */
PDC_OUTLINE void pdc_pack_straight(pdc_packed_work *work, const pdc_real *b) {
    const pdc_window *const end = work->b_windows + work->b_window_count;
    const int terms = work->terms;
    for (int k = 0; k < terms; k++) {
        pdc_real *to = work->panels + k * PDC_PANEL;
        const pdc_real *line = b + work->b_terms[k];
        const pdc_real *ahead = b + work->b_terms[pdc_min(k + PDC_PREFETCHED_TERMS, terms - 1)];
        for (const pdc_window *window = work->b_windows; window < end; window++) {
            __builtin_prefetch(ahead + window->at);
            pdc_store(to + window->partner, pdc_collect(line + window->at, *window));
        }
    }
}

/* Copies `count` rows of a to the strip, in groups of `height` that each lie term by term. */
PDC_INLINE void pdc_pack_strip(pdc_packed_work *work, const pdc_real *a, const int64_t *rows, int count,
                               const int height) {
    const int terms = work->terms;
    bool adjacent = count == PDC_STRIP_ROWS;
    for (int row = 1; row < count; row++) adjacent &= rows[row] == rows[0] + row;
    for (int k = 0; k < terms; k++) {
        pdc_real *to = work->strip + k * height;
        const pdc_real *line = a + work->a_terms[k];
        for (int row = 0; row < PDC_STRIP_ROWS; row += PDC_CACHE_LINE / PDC_REAL_BYTES) /* for the next strip */
            __builtin_prefetch(line + rows[count - 1] + row + PDC_CACHE_LINE / PDC_REAL_BYTES, 0, 2);
        if (adjacent) {
            line += rows[0];
            PDC_UNROLL
            for (int row = 0; row < PDC_STRIP_ROWS; row += height)
                memcpy(to + row * PDC_STRIP_DEPTH, line + row, (size_t)height * sizeof *to);
        } else {
            for (int top = 0; top < count; top += height)
                for (int row = top; row < pdc_min(top + height, count); row++)
                    to[top * PDC_STRIP_DEPTH + row - top] = line[rows[row]];
        }
    }
}

/* Fills the panels from windows that lie along the sum. */
PDC_OUTLINE void pdc_pack_transposed(pdc_packed_work *work, const pdc_real *b) {
    for (int column = 0; column < work->columns; column += PDC_WIDTH) {
        pdc_real *to = work->panels + column / PDC_PANEL * PDC_PANEL_SIZE + column % PDC_PANEL;
        const int64_t *columns = work->b_columns + column;
        for (int w = 0; w < work->b_window_count; w++) {
            const pdc_window window = work->b_windows[w];
            pdc_vector square[PDC_WIDTH];
            PDC_UNROLL
            for (int i = 0; i < PDC_WIDTH; i++) {
                __builtin_prefetch(b + window.at + columns[i] + PDC_PREFETCHED_BYTES / PDC_REAL_BYTES);
                square[i] = pdc_load_lanes(b + window.at + columns[i], window.lanes);
            }
            pdc_transpose(square);
            PDC_UNROLL
            for (int i = 0; i < PDC_WIDTH; i++) {
                if (!(window.lanes >> i & 1)) continue;
                pdc_store(to, square[i]);
                to += PDC_PANEL;
            }
        }
    }
}

PDC_OUTLINE void pdc_unpack_straight(const pdc_packed_work *work, pdc_real *c, const pdc_real *sums,
                                     const int64_t *rows, int row_count) {
    const pdc_window *windows = work->c_windows, *end = windows + work->c_window_count;
    for (int i = 0; i < row_count; i++, sums += work->pitch) {
        pdc_real *line = c + rows[i];
        for (const pdc_window *window = windows; window < end; window++)
            pdc_spread(line + window->at, sums + window->partner, *window);
    }
}

/* Writes a strip of sums through windows that lie along the rows. */
PDC_OUTLINE void pdc_unpack_transposed(const pdc_packed_work *work, pdc_real *c, const pdc_real *sums,
                                       const pdc_window *windows, int window_count) {
    for (int column = 0; column < work->columns; column += PDC_WIDTH) {
        const pdc_real *from = sums + column;
        const int64_t *columns = work->c_columns + column;
        for (int w = 0; w < window_count; w++) {
            const pdc_window window = windows[w];
            pdc_vector square[PDC_WIDTH];
            PDC_UNROLL
            for (int i = 0; i < PDC_WIDTH; i++) {
                square[i] = (pdc_vector){0};
                if (!(window.lanes >> i & 1)) continue;
                square[i] = pdc_load(from);
                from += work->pitch;
            }
            pdc_transpose(square);
            /* Backwards, so that the last real column overwrites its padding twins. */
            PDC_UNROLL
            for (int i = PDC_WIDTH - 1; i >= 0; i--)
                pdc_store_lanes(c + window.at + columns[i], square[i], window.lanes);
        }
    }
}

/* Writes sums one by one, which beats masked stores of half-empty windows. The inner list is the denser one in c. */
PDC_OUTLINE void pdc_unpack_scattered(pdc_real *c, const pdc_real *sums, const int64_t *outer, int outer_count,
                                      int outer_pitch, const int64_t *inner, int inner_count, int inner_pitch) {
    for (int i = 0; i < outer_count; i++) {
        pdc_real *const line = c + outer[i];
        const pdc_real *from = sums + i * outer_pitch;
        PDC_UNROLL_BY_4
        for (int j = 0; j < inner_count; j++) line[inner[j]] = from[j * inner_pitch];
    }
}

/* Lists what depends only on the job's rows and columns. */
static void pdc_packed_prepare(pdc_packed_work *work, const pdc_plan *plan, const pdc_job *job) {
    const pdc_axis *rows = &plan->nest->axes[PD_ROW], *columns = &plan->nest->axes[PD_COLUMN];
    work->columns = (int)pdc_length(job->columns);
    work->pitch = (int)pdc_round_up(work->columns, PDC_WIDTH);
    work->height = work->pitch < PDC_PANEL ? 8 : 6;
    pdc_list_offsets(work->a_rows, rows, job->rows, PDC_A);
    pdc_list_offsets(work->c_rows, rows, job->rows, PDC_C);
    pdc_list_offsets(work->b_columns, columns, job->columns, PDC_B);
    pdc_list_offsets(work->c_columns, columns, job->columns, PDC_C);
    /* The last vector is padded with twins of the last column. */
    for (int column = work->columns; column < work->pitch; column++) {
        work->b_columns[column] = work->b_columns[column - 1];
        work->c_columns[column] = work->c_columns[column - 1];
    }

    work->stores_in_place = false;
    if (!plan->transposes_c) {
        work->c_window_count =
            pdc_list_windows(work->c_windows, columns, job->columns, PDC_C, PDC_FLAT, PDC_WIDTH);
        work->stores_in_place = true;
        for (int w = 0; w < work->c_window_count; w++) {
            pdc_window *window = &work->c_windows[w];
            window->partner -= job->columns.begin;
            work->stores_in_place &=
                window->count == PDC_WIDTH && window->at == work->c_columns[0] + window->partner;
        }
    }
    if (plan->transposes_b) return;
    work->b_window_count = 0;
    for (int column = 0; column < work->columns; column += PDC_PANEL) {
        const pdc_range panel = pdc_block(job->columns, job->columns.begin + column, PDC_PANEL);
        pdc_window *windows = work->b_windows + work->b_window_count;
        const int count = pdc_list_windows(windows, columns, panel, PDC_B, PDC_FLAT, PDC_WIDTH);
        for (int w = 0; w < count; w++)
            windows[w].partner += column / PDC_PANEL * PDC_PANEL_SIZE - panel.begin;
        work->b_window_count += count;
    }
}

/* Lists what depends on the block of terms. */
static void pdc_packed_prepare_terms(pdc_packed_work *work, const pdc_plan *plan, pdc_range terms) {
    const pdc_axis *sum = &plan->nest->axes[PD_SUM];
    work->terms = (int)pdc_length(terms);
    pdc_list_offsets(work->a_terms, sum, terms, PDC_A);
    for (int k = 0; plan->packs_a && k < work->terms; k++) work->strip_terms[k] = k * work->height;
    if (plan->transposes_b) {
        work->b_window_count = pdc_list_windows(work->b_windows, sum, terms, PDC_B, PDC_FLAT, PDC_WIDTH);
        return;
    }
    pdc_list_offsets(work->b_terms, sum, terms, PDC_B);
    if (work->columns == work->pitch) return;
    /* Stale padding could be subnormal, which is slow to multiply. */
    const int last = work->pitch - PDC_WIDTH;
    pdc_real *padded = work->panels + last / PDC_PANEL * PDC_PANEL_SIZE + last % PDC_PANEL;
    for (int k = 0; k < work->terms; k++) pdc_store(padded + k * PDC_PANEL, (pdc_vector){0});
}

/* Packs the block of b whose terms start at k, unless a loop has kept it. Kept panels are as deep as the whole sum,
 * and are written by the jobs that have the first row. */
static void pdc_find_panels(pdc_packed_work *work, const pdc_plan *plan, const pdc_job *job, const pdc_real *b,
                            int64_t batch, int64_t k) {
    const int64_t kept_size = plan->nest->axes[PD_SUM].size * PDC_PANEL;
    const int64_t number = batch * pdc_ceil_div(plan->nest->axes[PD_COLUMN].size, PDC_PANEL) + job->columns.begin / PDC_PANEL;
    pdc_real *const kept = plan->kept ? (pdc_real *)plan->kept->panels + number * kept_size + k * PDC_PANEL : NULL;
    const bool is_kept = kept && plan->kept->is_repeat;
    work->first_panel = is_kept ? kept : work->panels;
    work->panel_size = is_kept ? kept_size : PDC_PANEL_SIZE;
    if (is_kept) return;
    if (plan->transposes_b)
        pdc_pack_transposed(work, b);
    else
        pdc_pack_straight(work, b);
    for (int panel = 0; kept && job->rows.begin == 0 && panel * PDC_PANEL < work->columns; panel++)
        memcpy(kept + panel * kept_size, work->panels + panel * PDC_PANEL_SIZE, (size_t)work->terms * PDC_PANEL * sizeof *kept);
}

/* Multiplies one strip of rows by all the panels. The strip goes to c if these terms are the `last`. */
static void pdc_packed_strip(pdc_packed_work *work, const pdc_plan *plan, const pdc_job *job,
                             pdc_range strip, const pdc_real *a, pdc_real *c, bool first, bool last) {
    const pdc_axis *row_axis = &plan->nest->axes[PD_ROW];
    const int top = (int)(strip.begin - job->rows.begin), rows = (int)pdc_length(strip);
    pdc_real *sums = work->sums + (first && last ? 0 : top * work->pitch);
    const bool in_place = last && work->stores_in_place;
    pdc_window windows[PDC_STRIP_ROWS];

    pdc_packed_call call;
    call.terms = plan->packs_a ? work->strip_terms : work->a_terms;
    call.term_count = work->terms;
    call.continues = !first;
    const int tallest = work->height;
    if (plan->packs_a && tallest == 6) pdc_pack_strip(work, a, work->a_rows + top, rows, 6);
    if (plan->packs_a && tallest == 8) pdc_pack_strip(work, a, work->a_rows + top, rows, 8);

    for (int row = 0, height; row < rows; row += height) {
        height = tallest == 6 && rows - row == 8 ? 4 : (int)pdc_min(tallest, rows - row);
        /* A tile's spare rows repeat the last one, and store the same values again. */
        for (int i = 0; i < PDC_MAX_TILE_ROWS; i++) {
            const int r = row + (int)pdc_min(i, height - 1);
            call.rows[i] = plan->packs_a ? work->strip + (r - r % tallest) * PDC_STRIP_DEPTH + r % tallest
                                         : a + work->a_rows[top + r];
            call.earlier[i] = call.out[i] = sums + r * work->pitch;
            if (in_place) call.out[i] = c + work->c_rows[top + r] + work->c_columns[0];
        }
        const pdc_real *panel = work->first_panel;
        if (last && plan->transposes_c) /* too many streams for the processor to foresee */
            for (int column = 0; column < work->columns; column++)
                __builtin_prefetch(c + work->c_columns[column] + work->c_rows[top + row + height - 1], 1, 2);
        for (int column = 0; column < work->pitch; column += PDC_PANEL, panel += work->panel_size)
            pdc_packed_multiply(&call, panel, column, height,
                                (int)pdc_min(PDC_PANEL, work->pitch - column) / PDC_WIDTH);
    }

    if (!last || in_place) return;
    if (plan->scatters_c && plan->transposes_c)
        pdc_unpack_scattered(c, sums, work->c_columns, work->columns, 1, work->c_rows + top, rows, work->pitch);
    else if (plan->scatters_c)
        pdc_unpack_scattered(c, sums, work->c_rows + top, rows, work->pitch, work->c_columns, work->columns, 1);
    else if (!plan->transposes_c)
        pdc_unpack_straight(work, c, sums, work->c_rows + top, rows);
    else
        pdc_unpack_transposed(work, c, sums, windows,
                              pdc_list_windows(windows, row_axis, strip, PDC_C, PDC_FLAT, PDC_WIDTH));
}

static void pdc_run_packed(const pdc_plan *plan, const pdc_job *job, void *scratch) {
    pdc_packed_work *work = scratch;
    const int64_t depth = pdc_even_block(job->terms, PDC_PACKED_DEPTH, PDC_WIDTH);
    pdc_packed_prepare(work, plan, job);
    PDC_EACH_POINT(batch, &plan->nest->axes[PD_BATCH], job->batches) {
        const pdc_real *a = job->a + batch.offset[PDC_A], *b = job->b + batch.offset[PDC_B];
        pdc_real *c = job->c + batch.offset[PDC_C];
        for (int64_t k = job->terms.begin; pdc_goes_on(job, k); k += depth) {
            const bool first = k == job->terms.begin, last = k + depth >= job->terms.end;
            if (!(first && last) || batch.offset[PDC_FLAT] == job->batches.begin)
                pdc_packed_prepare_terms(work, plan, pdc_block(job->terms, k, depth));
            pdc_find_panels(work, plan, job, b, batch.offset[PDC_FLAT], k);
            for (int64_t row = job->rows.begin; row < job->rows.end; row += PDC_STRIP_ROWS) {
                const pdc_range strip = pdc_block(job->rows, row, PDC_STRIP_ROWS);
                const pdc_range matrix = pdc_block(job->batches, batch.offset[PDC_FLAT], 1);
                pdc_packed_strip(work, plan, job, strip, a, c, first, last);
                if (last && plan->finishes_strips) pdc_run_epilogue(plan, (pdc_range[]){matrix, strip, job->columns}, job->thread);
            }
        }
    }
}
