/* The strategy for a 3x3 filter that moves one element at a time, in f32: Winograd's minimal filtering.
 *
 * The loops of such a contraction have the form `plane[y][x] ~ sum of image[y + i][x + j] * filter[i][j]`. Either the
 * plane is the result, or the filter is, as in a weight's gradient. The plane is cut into tiles of 2x2 or 4x4. Each
 * tile, the patch of the image under it and the filter become n x n numbers, with n = 4 or 6, which meet in n*n
 * independent matrix products: 2.25 or 4 times fewer multiplications.
 *
 * A job transforms a block of each operand into its thread's scratch, with channels in the lanes of its vectors, and
 * multiplies those with the tiles of the packed strategy. */
#ifndef PD_CONTRACT_WINOGRAD_H
#define PD_CONTRACT_WINOGRAD_H

#include <stdatomic.h>

enum {
    PDW_BLOCK = 64,   /* channels, and columns, in one block */
    PDW_CELLS = 2304, /* a block's tiles, times n*n */
    PDW_STAGED = 1560, /* the pixels under a block's tiles, were those all in one line */
    PDW_MIN_PIXELS = 100, /* with fewer, the time goes to the filter's memory, which the estimates leave out */
    PDW_ARRAY = (PDW_CELLS + 36) * PDW_BLOCK,
    PDW_PARTIAL_FLOATS = PDC_PARTIAL_BYTES / 4,
};

/* Polynomials are evaluated at 0, 1, -1, then for n = 6 at 1/2 and -2, and last at infinity. */
typedef float pdw_matrix[6][6];
static const pdw_matrix pdw_image_4 = {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}};
static const pdw_matrix pdw_plane_4 = {{1, 0}, {1, 1}, {1, -1}, {0, 1}};
static const pdw_matrix pdw_filter_4 = {{-1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}};
static const pdw_matrix pdw_image_6 = {{1, -1.5f, -2, 1.5f, 1, 0}, {0, -1, 0.5f, 2.5f, 1, 0},  {0, 1, -2.5f, 0.5f, 1, 0},
                                       {0, -2, -1, 2, 1, 0},       {0, 0.5f, -1, -0.5f, 1, 0}, {0, 1, -1.5f, -2, 1.5f, 1}};
static const pdw_matrix pdw_plane_6 = {{1, 0, 0, 0},   {1, 1, 1, 1}, {1, -1, 1, -1}, {1, 0.5f, 0.25f, 0.125f},
                                       {1, -2, 4, -8}, {0, 0, 0, 1}};
static const pdw_matrix pdw_filter_6 = {{1, 0, 0},
                                        {1 / 3.f, 1 / 3.f, 1 / 3.f},
                                        {-1 / 3.f, 1 / 3.f, -1 / 3.f},
                                        {-16 / 15.f, -8 / 15.f, -4 / 15.f},
                                        {1 / 15.f, -2 / 15.f, 4 / 15.f},
                                        {0, 0, 1}};

/* One of the three arrays. For each of its items and lanes, it holds a rectangle of pixels. */
typedef struct {
    pdc_array array;
    const pdc_axis *items, *lanes;
    int64_t extent[2], stride[2]; /* down, and across */
    int patch;                    /* the side of what one transform reads or writes */
} pdw_side;

/* A part of a side: for a range of its items, a rectangle of tiles. */
typedef struct {
    pdc_range items, tiles[2];
} pdw_block;

typedef struct {
    pdc_nest nest; /* all loops but the four over pixels */
    pdw_side image, plane, filter;
    int n;
    bool gives_filter;
    int64_t tiles[2], block_tiles[2], block_images;
    int64_t tile_blocks, channel_blocks, column_blocks, parts;
    double cycles;
} pdw_plan;

typedef struct {
    /* Each is n*n matrices of [panel][tile or channel][lane]. */
    _Alignas(64) float images[PDW_ARRAY], factors[PDW_ARRAY], sums[PDW_ARRAY];
    pdc_vector staged[PDW_STAGED];
    pdc_window windows[PDW_STAGED];
    int64_t lanes[PDW_BLOCK], items[PDW_CELLS / 16], terms[PDW_CELLS / 16];
} pdw_work;

_Static_assert(sizeof(pdw_work) <= PDC_PRIVATE_BYTES, "the scratch is too small");

PDC_INLINE int pdw_capacity(int n) { return PDW_CELLS / (n * n); }
/* With a spare row, so that the matrices do not share their cache sets. */
PDC_INLINE int pdw_panel_size(int n) { return (pdw_capacity(n) + 1) * PDC_PANEL; }
PDC_INLINE int pdw_matrix_size(int n) { return (pdw_capacity(n) + 1) * PDW_BLOCK; }
PDC_INLINE int pdw_lane_offset(int n, int lane) { return lane / PDC_PANEL * pdw_panel_size(n) + lane % PDC_PANEL; }

/* to = matrix * from, or its transpose times `from`. The zeros of the matrix cost nothing, since the loops vanish. */
PDC_INLINE void pdw_apply(const pdw_matrix matrix, const bool transposed, pdc_vector *to, int64_t to_step,
                          const int outputs, const pdc_vector *from, int64_t from_step, const int inputs) {
    pdc_vector x[6];
    PDC_UNROLL
    for (int j = 0; j < inputs; j++) x[j] = from[j * from_step];
    PDC_UNROLL
    for (int i = 0; i < outputs; i++) {
        pdc_vector sum = {0};
        bool is_first = true;
        PDC_UNROLL
        for (int j = 0; j < inputs; j++) {
            const float factor = transposed ? matrix[j][i] : matrix[i][j];
            if (factor == 0) continue;
            sum = is_first ? factor * x[j] : factor == 1 ? sum + x[j] : factor == -1 ? sum - x[j]
                                                                    : pdc_fma(pdc_splat(factor), x[j], sum);
            is_first = false;
        }
        to[i * to_step] = sum;
    }
}

/* Between a patch of pixels, whose lines are `pitch` apart, and n x n cells, each in a matrix of its own. */
PDC_INLINE void pdw_transform_as(const pdw_matrix matrix, const int n, const int patch, const bool to_pixels,
                                 pdc_vector *pixels, int64_t pitch, pdc_vector *cells) {
    const int64_t apart = pdw_matrix_size(n) / PDC_WIDTH;
    pdc_vector half[6][6];
    if (to_pixels) {
        for (int x = 0; x < n; x++) pdw_apply(matrix, true, &half[0][x], 6, patch, cells + x * apart, n * apart, n);
        for (int y = 0; y < patch; y++) pdw_apply(matrix, true, pixels + y * pitch, 1, patch, half[y], 1, n);
    } else {
        for (int x = 0; x < patch; x++) pdw_apply(matrix, false, &half[0][x], 6, n, pixels + x, pitch, patch);
        for (int y = 0; y < n; y++) pdw_apply(matrix, false, cells + y * n * apart, apart, n, half[y], 1, patch);
    }
}

PDC_OUTLINE void pdw_transform(int n, int patch, bool to_pixels, pdc_vector *pixels, int64_t pitch, pdc_vector *cells) {
#define PDW_TRY(matrix, N, PATCH, TO_PIXELS) \
    if (n == N && patch == PATCH && to_pixels == TO_PIXELS) pdw_transform_as(matrix, N, PATCH, TO_PIXELS, pixels, pitch, cells);
#define PDW_TRY_ALL(N)                       \
    PDW_TRY(pdw_image_##N, N, N, false)      \
    PDW_TRY(pdw_plane_##N, N, N - 2, false)  \
    PDW_TRY(pdw_plane_##N, N, N - 2, true)   \
    PDW_TRY(pdw_filter_##N, N, 3, false)     \
    PDW_TRY(pdw_filter_##N, N, 3, true)
    PDW_TRY_ALL(4)
    PDW_TRY_ALL(6)
#undef PDW_TRY_ALL
#undef PDW_TRY
}

/* The pixels under a block's tiles: where they lie in the side's array, and in `staged`. */
typedef struct {
    int64_t origin, pitch, step;
    int window_count;
} pdw_staging;

static pdw_staging pdw_stage(pdw_work *work, const pdw_side *side, const pdw_block *block, int tile) {
    pdc_loop loops[2];
    pdc_axis box = {loops, 2, 1};
    int64_t origin = 0, first_staged = 0, staged_count = 1, pitch = 0;
    for (int way = 1; way >= 0; way--) {
        const int64_t first = block->tiles[way].begin * tile;
        const int64_t span = (pdc_length(block->tiles[way]) - 1) * tile + side->patch;
        const int64_t count = pdc_min(span, side->extent[way] - first), sign = side->stride[way] < 0 ? -1 : 1;
        const int64_t start = sign < 0 ? count - 1 : 0; /* memory is walked upward, even in a mirrored filter */
        loops[1 - way] = (pdc_loop){count, {sign * side->stride[way], sign * staged_count, 0, 0}};
        origin += (first + start) * side->stride[way];
        first_staged += start * staged_count;
        pitch = staged_count;
        staged_count *= span;
    }
    pdc_finish_axis(&box);
    if (box.size < staged_count) memset(work->staged, 0, (size_t)staged_count * sizeof *work->staged);
    const int count = pdc_list_windows(work->windows, &box, pdc_whole(&box), PDC_A, PDC_B, PDC_WIDTH);
    for (int w = 0; w < count; w++) work->windows[w].partner += first_staged;
    return (pdw_staging){origin, pitch, loops[0].stride[PDC_B], count};
}

PDC_OUTLINE void pdw_load_pixels(pdw_work *work, pdw_staging staging, const float *from, const int64_t *lanes) {
    for (const pdc_window *window = work->windows; window < work->windows + staging.window_count; window++) {
        pdc_vector square[PDC_WIDTH], *to = work->staged + window->partner;
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i++) {
            __builtin_prefetch(from + window->at + lanes[i] + PDC_PREFETCHED_BYTES / 4);
            square[i] = pdc_load_lanes(from + window->at + lanes[i], window->lanes);
        }
        pdc_transpose(square);
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i++) {
            if (!(window->lanes >> i & 1)) continue;
            *to = square[i];
            to += staging.step;
        }
    }
}

/* Returns whether all are finite. */
PDC_OUTLINE bool pdw_store_pixels(const pdw_work *work, pdw_staging staging, float *to, const int64_t *lanes) {
    pdc_vector zeros = {0};
    for (const pdc_window *window = work->windows; window < work->windows + staging.window_count; window++) {
        const pdc_vector *from = work->staged + window->partner;
        pdc_vector square[PDC_WIDTH];
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i++) {
            square[i] = (pdc_vector){0};
            if (!(window->lanes >> i & 1)) continue;
            square[i] = *from;
            from += staging.step;
        }
        pdc_transpose(square);
        pdc_vector differences[4] = {{0}};
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i++) {
            __builtin_prefetch(to + window->at + lanes[i] + PDC_PREFETCHED_BYTES / 4, 1);
            differences[i % 4] = pdc_fma(square[i], (pdc_vector){0}, differences[i % 4]);
            pdc_store_lanes(to + window->at + lanes[i], square[i], window->lanes);
        }
        zeros += (differences[0] + differences[1]) + (differences[2] + differences[3]);
    }
    return pdc_total(zeros) == 0;
}

/* Transforms a block of a side into `cells`, or back. Returns whether all that it writes to `data` is finite. */
static bool pdw_convert(pdw_work *work, int n, const pdw_side *side, const pdw_block *block, pdc_range lanes,
                        float *data, float *cells, bool to_pixels) {
    const int tile = n - 2, lane_count = (int)pdc_length(lanes);
    const int64_t down = pdc_length(block->tiles[0]), across = pdc_length(block->tiles[1]);
    const pdw_staging staging = pdw_stage(work, side, block, tile);
    pdc_list_offsets(work->items, side->items, block->items, side->array);
    pdc_list_offsets(work->lanes, side->lanes, lanes, side->array);
    for (int lane = lane_count; lane % PDC_WIDTH; lane++) work->lanes[lane] = work->lanes[lane - 1];
    bool is_finite = true;
    for (int lane = 0; lane < lane_count; lane += PDC_WIDTH) {
        float *cell = cells + pdw_lane_offset(n, lane);
        for (int64_t item = 0; item < pdc_length(block->items); item++) {
            float *const pixels = data + staging.origin + work->items[item];
            if (!to_pixels) pdw_load_pixels(work, staging, pixels, work->lanes + lane);
            for (int64_t y = 0; y < down; y++)
                for (int64_t x = 0; x < across; x++, cell += PDC_PANEL)
                    pdw_transform(n, side->patch, to_pixels, work->staged + (y * staging.pitch + x) * tile,
                                  staging.pitch, (pdc_vector *)(void *)cell);
            if (to_pixels) is_finite &= pdw_store_pixels(work, staging, pixels, work->lanes + lane);
        }
    }
    return is_finite;
}

/* The n*n products. For a plane the rows are tiles and the terms are channels; for a filter, the other way round. */
static void pdw_multiply(pdw_work *work, const pdw_plan *plan, int tiles, int channels, int columns, bool continues) {
    const int n = plan->n, rows = plan->gives_filter ? channels : tiles;
    pdc_packed_call call = {.terms = work->terms, .term_count = plan->gives_filter ? tiles : channels, .continues = continues};
    for (int k = 0; k < call.term_count; k++) work->terms[k] = plan->gives_filter ? k * PDC_PANEL : pdw_lane_offset(n, k);
    const int tallest = columns <= PDC_PANEL - PDC_WIDTH ? 8 : 6;
    for (int cell = 0; cell < n * n * pdw_matrix_size(n); cell += pdw_matrix_size(n)) {
        for (int row = 0, height; row < rows; row += height) {
            height = tallest == 6 && rows - row == 8 ? 4 : (int)pdc_min(tallest, rows - row);
            for (int i = 0; i < PDC_MAX_TILE_ROWS; i++) {
                const int r = row + (int)pdc_min(i, height - 1);
                call.rows[i] = work->images + cell + (plan->gives_filter ? pdw_lane_offset(n, r) : r * PDC_PANEL);
                call.earlier[i] = call.out[i] = work->sums + cell + r * PDC_PANEL;
            }
            for (int column = 0; column < columns; column += PDC_PANEL)
                pdc_packed_multiply(&call, work->factors + cell + pdw_lane_offset(n, column), pdw_lane_offset(n, column),
                                    height, (int)pdc_ceil_div(pdc_min(PDC_PANEL, columns - column), PDC_WIDTH));
        }
    }
}

/* One of `count` nearly equal parts of [0, size), in whole granules. */
static pdc_range pdw_part(int64_t size, int64_t granule, int64_t count, int64_t number) {
    const int64_t granules = pdc_ceil_div(size, granule);
    return (pdc_range){number * granules / count * granule, pdc_min((number + 1) * granules / count * granule, size)};
}

static pdw_block pdw_tile_block(const pdw_plan *plan, int64_t number) {
    pdw_block block;
    for (int way = 1; way >= 0; way--) {
        const int64_t count = pdc_ceil_div(plan->tiles[way], plan->block_tiles[way]);
        block.tiles[way] = pdw_part(plan->tiles[way], 1, count, number % count);
        number /= count;
    }
    const int64_t images = plan->image.items->size;
    block.items = pdw_part(images, 1, pdc_ceil_div(images, plan->block_images), number);
    return block;
}

typedef struct {
    const pdw_plan *plan;
    const pd_team *team;
    float *data[3];
    int64_t part_size; /* how far apart in c the parts of a long sum are written */
    atomic_bool is_spoiled;
} pdw_shared;

static int64_t pdw_count_jobs(const pdw_plan *plan) {
    const int64_t row_blocks = plan->gives_filter ? plan->channel_blocks * plan->parts : plan->tile_blocks;
    return plan->nest.axes[PD_BATCH].size * plan->column_blocks * row_blocks;
}

static void pdw_run_jobs(void *context, int64_t begin, int64_t end, int thread) {
    pdw_shared *shared = context;
    const pdw_plan *plan = shared->plan;
    pdw_work *work = (void *)(shared->team->scratch + (size_t)thread * shared->team->scratch_bytes);
    const bool gives_filter = plan->gives_filter;
    const int64_t row_blocks = gives_filter ? plan->channel_blocks : plan->tile_blocks;
    const int64_t term_blocks = gives_filter ? plan->tile_blocks : plan->channel_blocks;
    for (int64_t job = begin; job < end && !shared->is_spoiled; job++) {
        const int64_t row_block = job % row_blocks, column_block = job / row_blocks % plan->column_blocks;
        const int64_t outer = job / row_blocks / plan->column_blocks, part = outer % plan->parts;
        const pdc_range columns = pdw_part(plan->plane.lanes->size, PDC_WIDTH, plan->column_blocks, column_block);
        const pdc_range terms = pdw_part(term_blocks, 1, plan->parts, part);
        pdc_cursor batch;
        pdc_seek(&batch, &plan->nest.axes[PD_BATCH], outer / plan->parts);
        float *const a = shared->data[PDC_A] + batch.offset[PDC_A], *const b = shared->data[PDC_B] + batch.offset[PDC_B];
        float *const c = shared->data[PDC_C] + batch.offset[PDC_C] + part * shared->part_size;
        const bool has_filter = !gives_filter && term_blocks == 1 && job > begin && row_block > 0;

        pdw_block tiles, taps = {.tiles = {{0, 1}, {0, 1}}};
        for (int64_t term = terms.begin; term < terms.end; term++) {
            if (pd_is_stopped(shared->team, thread)) return;
            tiles = pdw_tile_block(plan, gives_filter ? term : row_block);
            taps.items = pdw_part(plan->image.lanes->size, PDC_WIDTH, plan->channel_blocks, gives_filter ? row_block : term);
            if (gives_filter) pdw_convert(work, plan->n, &plan->plane, &tiles, columns, b, work->factors, false);
            else if (!has_filter) pdw_convert(work, plan->n, &plan->filter, &taps, columns, b, work->factors, false);
            pdw_convert(work, plan->n, &plan->image, &tiles, taps.items, a, work->images, false);
            const int64_t count = pdc_length(tiles.items) * pdc_length(tiles.tiles[0]) * pdc_length(tiles.tiles[1]);
            pdw_multiply(work, plan, (int)count, (int)pdc_length(taps.items), (int)pdc_length(columns), term > terms.begin);
        }
        if (!pdw_convert(work, plan->n, gives_filter ? &plan->filter : &plan->plane, gives_filter ? &taps : &tiles,
                         columns, c, work->sums, true))
            shared->is_spoiled = true;
    }
}

/* Cuts the work into blocks, and estimates the cycles for one batch, as contract_plan.h does. */
static void pdw_cut(pdw_plan *plan, int n) {
    plan->n = plan->image.patch = n;
    plan->plane.patch = n - 2;
    const int64_t images = plan->image.items->size, channels = plan->image.lanes->size, columns = plan->plane.lanes->size;
    int64_t room = pdw_capacity(n);
    plan->tile_blocks = 1;
    for (int way = 1; way >= 0; way--) {
        plan->tiles[way] = pdc_ceil_div(plan->plane.extent[way], n - 2);
        plan->block_tiles[way] = pdc_even_block((pdc_range){0, plan->tiles[way]}, room, 1);
        plan->tile_blocks *= pdc_ceil_div(plan->tiles[way], plan->block_tiles[way]);
        room /= plan->block_tiles[way];
    }
    plan->block_images = room;
    plan->tile_blocks *= pdc_ceil_div(images, room);
    plan->channel_blocks = pdc_ceil_div(channels, PDW_BLOCK);
    plan->column_blocks = pdc_ceil_div(columns, PDW_BLOCK);
    const int64_t filters = 9 * plan->nest.axes[PD_BATCH].size * channels * columns;
    plan->parts = 1;
    while (plan->gives_filter && 8 * plan->parts <= plan->tile_blocks && 2 * plan->parts * filters <= PDW_PARTIAL_FLOATS)
        plan->parts *= 2;

    const double tiles = (double)images * (double)plan->tiles[0] * (double)plan->tiles[1], cells = n * n;
    const double channel_vectors = (double)pdc_ceil_div(channels, PDC_WIDTH), vectors = (double)pdc_ceil_div(columns, PDC_WIDTH);
    const double image_transforms = tiles * channel_vectors * (double)plan->column_blocks;
    const double plane_transforms = tiles * vectors * (double)(plan->gives_filter ? plan->channel_blocks : 1);
    const double filter_transforms = (double)channels * vectors * (double)(plan->gives_filter ? plan->parts : plan->tile_blocks);
    plan->cycles = cells * (tiles * (double)(channels + 4) * (0.5 * vectors + 0.1) + 7 * image_transforms +
                            6 * plane_transforms) + (130 + 5 * cells) * filter_transforms;
}

/* The innermost loop of 3 taps, and a loop of the other role that moves through a in the same steps. */
static bool pdw_find_pair(int count, const pd_loop *loops, pd_role tap_role, int taken[4], int way) {
    const pd_role other_role = tap_role == PD_SUM ? PD_ROW : PD_SUM;
    int *const found = taken + 2 * way;
    for (int tap = 0; tap < count; tap++) {
        for (int place = 0; place < count; place++) {
            const pd_loop *taps = &loops[tap], *places = &loops[place];
            const bool is_pair = taps->role == tap_role && taps->extent == 3 && places->role == other_role && taps->a == places->a;
            const bool is_free = way == 1 || (tap != taken[2] && place != taken[3]);
            if (is_pair && is_free && taps->a > 0 && (found[0] < 0 || taps->a < loops[found[0]].a)) {
                found[0] = tap;
                found[1] = place;
            }
        }
    }
    return found[0] >= 0;
}

static pdw_side pdw_side_of(const pd_loop *down, const pd_loop *across, pdc_array array, const pdc_axis *items,
                            const pdc_axis *lanes) {
    const int64_t strides[3][2] = {{down->a, across->a}, {down->b, across->b}, {down->c, across->c}};
    return (pdw_side){array, items, lanes, {down->extent, across->extent}, {strides[array][0], strides[array][1]}, 3};
}

/* Whether the loops have the form, with pixels that lie side by side in all three arrays. */
static bool pdw_recognize(pdw_plan *plan, int count, const pd_loop *loops, bool gives_filter) {
    int taken[4] = {-1, -1, -1, -1}; /* the loops over taps and over places: down, and then across */
    const pd_role tap_role = gives_filter ? PD_ROW : PD_SUM;
    if (!pdw_find_pair(count, loops, tap_role, taken, 1) || !pdw_find_pair(count, loops, tap_role, taken, 0)) return false;
    pd_loop others[PD_CONTRACT_MAX_LOOPS];
    memcpy(others, loops, (size_t)count * sizeof *loops);
    for (int at = 0; at < 4; at++) others[taken[at]].extent = 1;
    pdc_build_nest(&plan->nest, count, others, false);
    const pdc_axis *const axes = plan->nest.axes;
    const pdc_axis *images = &axes[gives_filter ? PD_SUM : PD_ROW], *channels = &axes[tap_role];
    plan->gives_filter = gives_filter;
    plan->filter = pdw_side_of(&loops[taken[0]], &loops[taken[2]], gives_filter ? PDC_C : PDC_B, channels, &axes[PD_COLUMN]);
    plan->plane = pdw_side_of(&loops[taken[1]], &loops[taken[3]], gives_filter ? PDC_B : PDC_C, images, &axes[PD_COLUMN]);
    plan->image = pdw_side_of(&loops[taken[1]], &loops[taken[3]], PDC_A, images, channels);
    plan->image.extent[0] += 2;
    plan->image.extent[1] += 2;
    return plan->image.stride[1] == 1 && plan->plane.stride[1] == 1 && pdc_abs(plan->filter.stride[1]) == 1;
}

/* With n = 4 each result depends on its own 3x3 pixels alone, so that equal ones give equal results, as a maximum
 * after them may need. So n = 6 is only for gradients: of the filter, or through its mirror image. */
static void pdw_choose_size(pdw_plan *plan) {
    pdw_cut(plan, 4);
    const double cycles = plan->cycles;
    if (plan->gives_filter || plan->filter.stride[1] < 0) pdw_cut(plan, 6);
    if (plan->cycles > cycles) pdw_cut(plan, 4);
}

/* Makes the loops write each part of a sum to a dense array, and returns how large that is.
 * `adding` receives the loops that add the parts into c. */
static int64_t pdw_redirect(int count, pd_loop *loops, pd_loop *adding, int64_t parts) {
    int64_t size = 1;
    for (int at = count - 1; at >= 0; at--) {
        const bool is_sum = loops[at].role == PD_SUM;
        adding[at] = (pd_loop){PD_ROW, is_sum ? 1 : loops[at].extent, size, 0, loops[at].c};
        if (!is_sum) loops[at].c = size;
        size *= adding[at].extent;
    }
    adding[count] = (pd_loop){PD_SUM, parts, size, 0, 0};
    return size;
}

static bool pdw_run(const pd_team *team, const pdw_plan *plan, const float *a, const float *b, float *c, int64_t part_size) {
    const int64_t *const origin = plan->nest.origin;
    pdw_shared shared = {plan, team, {(float *)a + origin[PDC_A], (float *)b + origin[PDC_B], c + origin[PDC_C]}, part_size, false};
    pd_parallel(team, pdw_run_jobs, &shared, pdw_count_jobs(plan), 1);
    return !shared.is_spoiled;
}

/* Makes a plan, if the loops have the form. Returns whether it takes fewer than `cycles` for each batch. */
static bool pdw_is_faster(pdw_plan *plan, int count, const pd_loop *loops, double cycles) {
    if (!pdw_recognize(plan, count, loops, false) && !pdw_recognize(plan, count, loops, true)) return false;
    pdw_choose_size(plan);
    if (count == PD_CONTRACT_MAX_LOOPS) plan->parts = 1; /* adding parts takes one more loop */
    const int64_t pixels = plan->plane.items->size * plan->plane.extent[0] * plan->plane.extent[1];
    return plan->cycles < cycles && pixels >= PDW_MIN_PIXELS;
}

/* A transform spreads a NaN or an infinity over its tile. So if any result is one, this returns false, and the direct
 * sums have to decide where they land. */
static bool pdw_contract(const pd_team *team, pdw_plan *plan, int count, const pd_loop *loops, const float *a,
                         const float *b, float *c) {
    if (plan->parts == 1) return pdw_run(team, plan, a, b, c, 0);

    static const float one = 1;
    pd_loop redirected[PD_CONTRACT_MAX_LOOPS], adding[PD_CONTRACT_MAX_LOOPS];
    memcpy(redirected, loops, (size_t)count * sizeof *loops);
    const int64_t part_size = pdw_redirect(count, redirected, adding, plan->parts);
    float *const partials = (float *)(void *)(team->scratch + PDC_PRIVATE_BYTES);
    pdw_recognize(plan, count, redirected, true);
    pdw_cut(plan, plan->n);
    if (!pdw_run(team, plan, a, b, partials, part_size)) return false;
    pd_team adders = *team;
    adders.packing = NULL;
    pd_contract_f32(&adders, count + 1, adding, partials, &one, c);
    return true;
}

#endif
