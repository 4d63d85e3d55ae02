/* Chooses a strategy from the extents and strides, and cuts the work into jobs.
 *
 * The order in which one element's terms are added depends only on the strategy and on how the sum
 * is cut. Neither looks at the thread count. */
#ifndef PD_CONTRACT_PLAN_H
#define PD_CONTRACT_PLAN_H

#include "contract_nest.h"

typedef enum { PDC_PACKED, PDC_DIRECT, PDC_DOTS } pdc_strategy;

/* Block sizes, which bound each strategy's working memory. */
enum {
    PDC_STRIP_ROWS = 48, /* a multiple of every tile's height and every vector's width */
    PDC_PACKED_DEPTH = PDC_VECTOR_BYTES == 64 ? 384 : 256, /* the panels fill about half of the second cache */
    PDC_PACKED_ROWS = 22 * PDC_STRIP_ROWS,
    PDC_PACKED_COLUMN_BYTES = 1536,
    PDC_PACKED_SUM_BYTES = 800 << 10,
    PDC_PREFETCHED_TERMS = 8,
    PDC_PREFETCHED_BYTES = 128,

    PDC_DIRECT_DEPTH = 128,
    PDC_DIRECT_ROWS = 32,
    PDC_DIRECT_COLUMNS = 4096,
    PDC_DIRECT_SUM_BYTES = 1 << 20,

    PDC_DOT_DEPTH = 4096,
    PDC_DOT_WINDOWS = 64,
    PDC_DOT_ROWS = 16,
    PDC_DOT_COLUMNS = 504,
    PDC_DOT_SUMS = PDC_DOT_ROWS * PDC_DOT_COLUMNS,

    /* The end of thread 0's scratch holds the partial results of a sum that is cut into parts. */
    PDC_PARTIAL_BYTES = 1280 << 10,
    PDC_PRIVATE_BYTES = PD_CONTRACT_SCRATCH - PDC_PARTIAL_BYTES,
    PDC_MAX_PARTS = 64,
    PDC_MIN_PART_TERMS = 2048,

    PDC_EPILOGUE_ELEMENTS = 1 << 15, /* of the small matrices that one job takes, so that they stay in the cache */
    PDC_MIN_EPILOGUE_RUN = 32,

    PDC_TINY_PRODUCTS = 256,   /* up to here, plain loops finish before a plan is made */
    PDC_MIN_JOB_CYCLES = 20000 /* less is not worth handing to another thread */
};

typedef struct {
    int rows, vectors;
} pdc_tile;

#define PDC_TILE_ENTRY(rows, vectors) {rows, vectors},
static const pdc_tile pdc_direct_tiles[] = {PDC_DIRECT_TILES(PDC_TILE_ENTRY){0, 0}};
static const pdc_tile pdc_dot_tiles[] = {PDC_DOT_TILES(PDC_TILE_ENTRY){0, 0}};

/* How one axis is cut: into `pieces` of nearly equal numbers of granules. */
typedef struct {
    int64_t granule, granules, pieces;
} pdc_cut;

typedef struct {
    pdc_nest *nest;
    pdc_strategy strategy;
    double cycles;
    pdc_tile tile;        /* direct and dots */
    bool transposes_b;    /* packed: whether b is read along the sum rather than the columns */
    bool transposes_c;    /* packed: whether c is written along the rows rather than the columns */
    bool scatters_c;      /* packed: whether c has gaps both ways, and is written one element at a time */
    bool packs_a;         /* packed: whether a is copied rather than read in place */
    const pd_packing *kept; /* packed: where the panels of b outlast this call; or NULL */
    pdc_cut cuts[4];      /* by pd_role */
    const pd_epilogue *epilogue; /* to run after each job; or NULL */
    bool finishes_strips;        /* packed: whether it runs sooner, after each strip of rows */
} pdc_plan;

/* The estimates below are in cycles for one batch, on a core that issues two multiply-adds or two
 * loads a cycle. They only need to rank the strategies. */

/* Moving the points of one window. SSE2 and NEON move a partly filled one lane by lane. */
static double pdc_move_cycles(const pdc_axis *axis, double windows, int width) {
    const double points = (double)axis->size / windows;
    return points >= width ? 2 : PDC_VECTOR_BYTES == 64 ? 3.5 : PDC_VECTOR_BYTES == 32 ? 5 : 4 + 2 * points;
}

/* Copying between `array` and a buffer whose vectors lie along `lanes`: window by window, or by
 * transposing squares whose windows lie along `across`, whichever is less. Either way, a vector
 * takes half a cycle for each lane to come from the outer caches. */
static double pdc_copy_cycles(const pdc_axis *lanes, const pdc_axis *across, pdc_array array,
                              int width, bool *transposes) {
    const double windows = pdc_count_windows(lanes, array, PDC_FLAT, width);
    const double straight = windows * (pdc_move_cycles(lanes, windows, width) + width / 2) * (double)across->size;
    const double squares = pdc_count_windows(across, array, PDC_FLAT, width) *
                           (double)pdc_ceil_div(lanes->size, width);
    const double transposed = squares * (width * (5 + width / 2) + 10);
    *transposes = transposed < straight;
    return *transposes ? transposed : straight;
}

/* The packing, if it is for the nest's b and has room for all of it. */
static const pd_packing *pdc_usable_packing(const pdc_nest *nest, int width, const pd_packing *packing) {
    if (!packing || packing->is_of_a != nest->swapped) return NULL;
    const double columns = (double)pdc_round_up(nest->axes[PD_COLUMN].size, PDC_PANEL_VECTORS * width);
    const double needed = (double)nest->axes[PD_BATCH].size * (double)nest->axes[PD_SUM].size * columns;
    return needed <= (double)packing->elements ? packing : NULL;
}

static pdc_plan pdc_plan_packed(pdc_nest *nest, int width, const pd_packing *packing) {
    const pdc_axis *rows = &nest->axes[PD_ROW], *columns = &nest->axes[PD_COLUMN];
    const pdc_axis *sum = &nest->axes[PD_SUM];
    pdc_plan plan = {.nest = nest, .strategy = PDC_PACKED, .kept = pdc_usable_packing(nest, width, packing)};
    const int64_t vectors = pdc_ceil_div(columns->size, width);
    const double steps = (double)pdc_round_up(rows->size, vectors < PDC_PANEL_VECTORS ? 8 : 4) *
                         (double)(sum->size + 4);
    plan.cycles = steps * (vectors == 1 ? 0.75 : 0.5 * (double)vectors + 0.1);
    const double one_copy = pdc_copy_cycles(columns, sum, PDC_B, width, &plan.transposes_b);
    if (!plan.kept) plan.cycles += one_copy * (double)pdc_ceil_div(rows->size, PDC_PACKED_ROWS / 2);
    const double unpacking = pdc_copy_cycles(columns, rows, PDC_C, width, &plan.transposes_c);
    plan.scatters_c = PDC_VECTOR_BYTES < 64 && pdc_abs(rows->loops[0].stride[PDC_C]) != 1 &&
                      pdc_abs(columns->loops[0].stride[PDC_C]) != 1;
    plan.cycles += plan.scatters_c ? 2 * (double)rows->size * (double)columns->size : unpacking;
    /* In place, each term would touch another cache line, and those may all share a cache set. */
    plan.packs_a = pdc_abs(sum->loops[0].stride[PDC_A]) * PDC_VECTOR_BYTES >= 4 * PDC_CACHE_LINE * width &&
                   rows->loops[0].stride[PDC_A] == 1 && rows->loops[0].extent >= width;
    if (plan.packs_a) plan.cycles += 3 * steps / width;
    return plan;
}

/* The tile that covers the rows soonest, with its `cycles` for each vector and term. */
static pdc_tile pdc_choose_tile(const pdc_tile *tiles, int64_t rows, double *cycles) {
    pdc_tile best = tiles[0];
    for (const pdc_tile *tile = tiles; tile->rows; tile++) {
        /* A vector read in place usually straddles two cache lines. */
        const double each = 0.5 * tile->rows + (tile->rows == 1 ? 0.8 : 0.5);
        const double total = each * (double)pdc_ceil_div(rows, tile->rows);
        if (tile == tiles || total < *cycles) {
            best = *tile;
            *cycles = total;
        }
    }
    return best;
}

static pdc_plan pdc_plan_direct(pdc_nest *nest, int width) {
    const pdc_axis *columns = &nest->axes[PD_COLUMN];
    const int64_t rows = nest->axes[PD_ROW].size;
    const double terms = (double)nest->axes[PD_SUM].size;
    pdc_plan plan = {.nest = nest, .strategy = PDC_DIRECT};
    double step = 0;
    plan.tile = pdc_choose_tile(pdc_direct_tiles, rows, &step);
    const double windows = pdc_count_windows(columns, PDC_B, PDC_C, width);
    const int64_t stride = columns->loops[0].stride[PDC_C];
    const double store = stride == 1 || stride == 2 ? 2 * pdc_move_cycles(columns, windows, width)
                                                    : 4 + 2 * (double)columns->size / windows;
    plan.cycles = (double)pdc_round_up((int64_t)windows, plan.tile.vectors) * terms * step +
                  (double)rows * (windows * store + 1.5 * terms);
    return plan;
}

static pdc_plan pdc_plan_dots(pdc_nest *nest, int width) {
    const pdc_axis *sum = &nest->axes[PD_SUM];
    const int64_t rows = nest->axes[PD_ROW].size, columns = nest->axes[PD_COLUMN].size;
    pdc_plan plan = {.nest = nest, .strategy = PDC_DOTS};
    double step = 0;
    plan.tile = pdc_choose_tile(pdc_dot_tiles, rows, &step);
    const double windows = pdc_count_windows(sum, PDC_B, PDC_A, width);
    const double load = sum->loops[0].stride[PDC_A] == 1 ? pdc_move_cycles(sum, windows, width)
                                                         : 10 + 2 * (double)sum->size / windows;
    plan.cycles = (double)pdc_round_up(columns, plan.tile.vectors) * windows * step +
                  (double)rows * (windows * load + 10 * (double)columns);
    return plan;
}

static void pdc_keep_faster(pdc_plan *best, pdc_plan other) {
    if (other.cycles < best->cycles) *best = other;
}

static pdc_plan pdc_fastest_plan(pdc_nest *nest, int width, const pd_packing *packing) {
    pdc_plan best = pdc_plan_packed(nest, width, packing);
    if (nest->axes[PD_ROW].size > PDC_DIRECT_ROWS) return best;
    if (pdc_span(&nest->axes[PD_COLUMN], PDC_B) >= width)
        pdc_keep_faster(&best, pdc_plan_direct(nest, width));
    if (pdc_span(&nest->axes[PD_SUM], PDC_B) >= width)
        pdc_keep_faster(&best, pdc_plan_dots(nest, width));
    return best;
}

/* Cuts an axis into as few pieces as leave none longer than `limit`, a multiple of `granule`. */
static void pdc_cut_axis(pdc_plan *plan, pd_role role, int64_t granule, int64_t limit) {
    const int64_t size = plan->nest->axes[role].size;
    if (size <= granule) {
        plan->cuts[role] = (pdc_cut){granule, 1, 1};
        return;
    }
    const int64_t granules = pdc_ceil_div(size, granule);
    const int64_t pieces = size <= limit ? 1 : pdc_ceil_div(granules, limit / granule);
    plan->cuts[role] = (pdc_cut){granule, granules, pieces};
}

static int64_t pdc_longest_piece(const pdc_cut *cut) {
    return (cut->pieces == 1 ? cut->granules : pdc_ceil_div(cut->granules, cut->pieces)) * cut->granule;
}

static pdc_range pdc_piece(const pdc_plan *plan, pd_role role, int64_t piece) {
    const pdc_cut *cut = &plan->cuts[role];
    const int64_t size = plan->nest->axes[role].size;
    if (cut->pieces == 1) return (pdc_range){0, size};
    return (pdc_range){piece * cut->granules / cut->pieces * cut->granule,
                       pdc_min((piece + 1) * cut->granules / cut->pieces * cut->granule, size)};
}

enum { PDC_UNWATCHED_TERMS = 1 << 15 };

static int64_t pdc_count_jobs(const pdc_plan *plan) {
    const pdc_cut *cuts = plan->cuts;
    return cuts[PD_BATCH].pieces * cuts[PD_ROW].pieces * cuts[PD_COLUMN].pieces * cuts[PD_SUM].pieces;
}

/* Finds which piece of each axis, by pd_role, a job covers. */
static void pdc_locate_job(const pdc_plan *plan, int64_t job, int64_t piece[4]) {
    static const pd_role inner_first[] = {PD_COLUMN, PD_ROW, PD_BATCH, PD_SUM};
    for (int i = 0; i < 4; i++) {
        const int64_t pieces = plan->cuts[inner_first[i]].pieces;
        const int64_t outer = job < pieces ? 0 : job / pieces;
        piece[inner_first[i]] = job - outer * pieces;
        job = outer;
    }
}

/* A long sum with few outputs is cut into parts: they run in parallel, and rounding errors have
 * less room to grow. */
static void pdc_cut_sum(pdc_plan *plan, int width) {
    const pdc_axis *sum = &plan->nest->axes[PD_SUM];
    const int64_t bytes = pdc_count_outputs(plan->nest) * (PDC_VECTOR_BYTES / width);
    const int64_t shortest = PDC_MIN_PART_TERMS * (plan->strategy == PDC_DOTS ? 4 : 1);
    int64_t parts = 1;
    while (parts < PDC_MAX_PARTS && 2 * parts * shortest <= sum->size &&
           2 * parts * bytes <= PDC_PARTIAL_BYTES)
        parts *= 2;
    const int64_t line = sum->loops[0].extent;
    pdc_cut_axis(plan, PD_SUM, line <= shortest / 8 ? line : width, sum->size);
    plan->cuts[PD_SUM].pieces = parts;
}

/* Cuts the outputs into the largest blocks that the strategy has room for. */
static void pdc_cut_outputs(pdc_plan *plan, int width) {
    const int64_t real_bytes = PDC_VECTOR_BYTES / width;
    const pdc_cut *rows = &plan->cuts[PD_ROW], *columns = &plan->cuts[PD_COLUMN];
    int64_t batches = plan->nest->axes[PD_BATCH].size;
    switch (plan->strategy) {
    case PDC_PACKED:
        pdc_cut_axis(plan, PD_COLUMN, PDC_PANEL_VECTORS * width, PDC_PACKED_COLUMN_BYTES / real_bytes);
        pdc_cut_axis(plan, PD_ROW, PDC_STRIP_ROWS,
                     pdc_min(PDC_PACKED_ROWS,
                             PDC_PACKED_SUM_BYTES / (pdc_longest_piece(columns) * real_bytes)));
        break;
    case PDC_DIRECT: {
        pdc_cut_axis(plan, PD_ROW, PDC_DIRECT_ROWS, PDC_DIRECT_ROWS);
        /* At worst, every column has a window to itself. */
        const int64_t tall = pdc_round_up(plan->nest->axes[PD_ROW].size, plan->tile.rows);
        const int64_t room = PDC_DIRECT_SUM_BYTES / (tall * PDC_VECTOR_BYTES) - PDC_MAX_TILE_VECTORS;
        const bool keeps_sums = plan->nest->axes[PD_SUM].size > PDC_DIRECT_DEPTH;
        pdc_cut_axis(plan, PD_COLUMN, plan->tile.vectors * width,
                     keeps_sums ? pdc_min(room, PDC_DIRECT_COLUMNS) : PDC_DIRECT_COLUMNS);
        break;
    }
    case PDC_DOTS:
        pdc_cut_axis(plan, PD_ROW, plan->tile.rows, PDC_DOT_ROWS);
        pdc_cut_axis(plan, PD_COLUMN, plan->tile.vectors, PDC_DOT_COLUMNS);
        batches = PDC_DOT_SUMS / (pdc_longest_piece(rows) * pdc_longest_piece(columns));
        break;
    }
    if (plan->epilogue)
        batches = pdc_min(batches, 1 + PDC_EPILOGUE_ELEMENTS / (pdc_longest_piece(rows) * pdc_longest_piece(columns)));
    pdc_cut_axis(plan, PD_BATCH, 1, batches);
}

/* The axis along which the results lie side by side, in runs that are worth a call; or PD_SUM. */
static pd_role pdc_dense_role(const pdc_nest *nest) {
    for (pd_role role = PD_COLUMN; role >= PD_ROW; role--) {
        const pdc_axis *axis = &nest->axes[role];
        int64_t run = 1;
        for (int i = 0; i < axis->count && axis->loops[i].stride[PDC_C] == run; i++) run *= axis->loops[i].extent;
        if (run >= PDC_MIN_EPILOGUE_RUN) return role;
    }
    return PD_SUM;
}

/* Runs the epilogue on a block of results, given by pd_role, in runs that are as long as can be. */
static void pdc_run_epilogue(const pdc_plan *plan, const pdc_range block[3], int thread) {
    const pdc_axis *axes = plan->nest->axes;
    const pd_role dense = pdc_dense_role(plan->nest), other = dense == PD_ROW ? PD_COLUMN : PD_ROW;
    pdc_range pending = {0, 0};
    PDC_EACH_POINT(batch, &axes[PD_BATCH], block[PD_BATCH]) {
        PDC_EACH_POINT(line, &axes[other], block[other]) {
            pdc_cursor along;
            pdc_seek(&along, &axes[dense], block[dense].begin);
            for (int64_t run; (run = pdc_run(&along, block[dense].end)) > 0; pdc_advance(&along, run)) {
                const int64_t at = plan->nest->origin[PDC_C] + batch.offset[PDC_C] + line.offset[PDC_C] + along.offset[PDC_C];
                if (at != pending.end) {
                    if (pdc_length(pending)) plan->epilogue->task(plan->epilogue->context, pending.begin, pending.end, thread);
                    pending.begin = at;
                }
                pending.end = at + run;
            }
        }
    }
    plan->epilogue->task(plan->epilogue->context, pending.begin, pending.end, thread);
}

/* The axis whose further cutting repeats the least work, or PD_SUM if none can be cut. */
static pd_role pdc_axis_to_cut(const pdc_plan *plan) {
    const pdc_cut *batch = &plan->cuts[PD_BATCH];
    const pdc_cut *rows = &plan->cuts[PD_ROW], *columns = &plan->cuts[PD_COLUMN];
    if (batch->pieces < batch->granules) return PD_BATCH;
    if (rows->pieces == rows->granules) return columns->pieces < columns->granules ? PD_COLUMN : PD_SUM;
    if (columns->pieces == columns->granules) return PD_ROW;
    return pdc_longest_piece(rows) > 2 * pdc_longest_piece(columns) ? PD_ROW : PD_COLUMN;
}

/* Cuts further until the jobs can be shared evenly, even among cores of unequal speed.
 * Returns how many threads are worth using. */
static int pdc_share_out(pdc_plan *plan, int threads) {
    const double worthwhile = plan->cycles * (double)plan->nest->axes[PD_BATCH].size / PDC_MIN_JOB_CYCLES;
    if (worthwhile < threads) threads = (int)worthwhile;
    if (threads < 2) return 1;
    for (;;) {
        const pd_role role = pdc_axis_to_cut(plan);
        const int64_t jobs = pdc_count_jobs(plan);
        const bool cheap = role == PD_BATCH || plan->strategy != PDC_PACKED;
        /* A cut of the packed strategy repeats some packing, which only long pieces can afford. */
        const int64_t long_piece = role == PD_ROW || plan->packs_a ? 512 : 192;
        const bool affordable = cheap || pdc_longest_piece(&plan->cuts[role]) >= long_piece;
        const int64_t each = affordable && worthwhile >= 8 * threads ? (cheap ? 8 : 4) : 1;
        if (role == PD_SUM || jobs >= 8 * threads || (jobs >= each * threads && jobs % threads == 0))
            return threads;
        plan->cuts[role].pieces++;
    }
}

#endif
