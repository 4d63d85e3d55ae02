/* The contraction for one element type, `pdc_real`. Like the headers that it includes, it is
 * compiled once for each type, and so has no include guard. */

#define pdc_job PDC_TYPED(pdc_job)
#define pdc_shared PDC_TYPED(pdc_shared)
#define pdc_run_plainly PDC_TYPED(pdc_run_plainly)
#define pdc_run_jobs PDC_TYPED(pdc_run_jobs)
#define pdc_goes_on PDC_TYPED(pdc_goes_on)
#define pdc_add_parts PDC_TYPED(pdc_add_parts)
#define pdc_run_in_parts PDC_TYPED(pdc_run_in_parts)

/* One thread's piece of the work: it sets a block of c to the sum of a range of terms. */
typedef struct {
    const pdc_real *a, *b;
    pdc_real *c;
    pdc_range batches, rows, columns, terms;
    const pd_team *team;
    int thread;
} pdc_job;

/* Whether to add the block of terms at k. Only a long sum is worth stopping on the way. */
static inline bool pdc_goes_on(const pdc_job *job, int64_t k) {
    return k < job->terms.end && (k - job->terms.begin < PDC_UNWATCHED_TERMS || !pd_is_stopped(job->team, job->thread));
}

#include "contract_vector.h"
#include "contract_packed.h"
#include "contract_direct.h"
#include "contract_dots.h"
#if PDC_HAS_WINOGRAD
#include "contract_winograd.h"
#endif

typedef struct {
    const pdc_plan *plan;
    pd_team team;
    const pdc_real *a, *b;
    pdc_real *c;
    pdc_real *partials; /* by part, batch, row, column; NULL if the sum is in one part */
    pdc_axis outputs;   /* leads from a position among the partials to its place in c */
} pdc_shared;

/* For sums that are tiny or empty. */
static void pdc_run_plainly(const pdc_nest *nest, const pdc_real *a, const pdc_real *b, pdc_real *c) {
    const pdc_axis *axes = nest->axes;
    const int64_t terms = axes[PD_SUM].size, *const along = axes[PD_ROW].loops[0].stride;
    int64_t a_terms[PDC_TINY_PRODUCTS], b_terms[PDC_TINY_PRODUCTS];
    if (terms > 0) {
        pdc_list_offsets(a_terms, &axes[PD_SUM], pdc_whole(&axes[PD_SUM]), PDC_A);
        pdc_list_offsets(b_terms, &axes[PD_SUM], pdc_whole(&axes[PD_SUM]), PDC_B);
    }
    PDC_EACH_POINT(batch, &axes[PD_BATCH], pdc_whole(&axes[PD_BATCH])) {
        PDC_EACH_POINT(column, &axes[PD_COLUMN], pdc_whole(&axes[PD_COLUMN])) {
            const int64_t in_b = batch.offset[PDC_B] + column.offset[PDC_B];
            pdc_cursor row;
            pdc_seek(&row, &axes[PD_ROW], 0);
            for (int64_t run; (run = pdc_run(&row, axes[PD_ROW].size)) > 0; pdc_advance(&row, run)) {
                const int64_t in_a = batch.offset[PDC_A] + row.offset[PDC_A];
                pdc_real *const out = c + batch.offset[PDC_C] + row.offset[PDC_C] + column.offset[PDC_C];
                for (int64_t i = 0; i < run; i++) {
                    pdc_real sum = 0;
                    for (int64_t k = 0; k < terms; k++)
                        sum = pdc_add_product(a[in_a + i * along[PDC_A] + a_terms[k]], b[in_b + b_terms[k]], sum);
                    out[i * along[PDC_C]] = sum;
                }
            }
        }
    }
}

static void pdc_run_jobs(void *context, int64_t begin, int64_t end, int thread) {
    const pdc_shared *shared = context;
    const pdc_plan *plan = shared->plan;
    void *scratch = shared->team.scratch + (size_t)thread * shared->team.scratch_bytes;
    for (int64_t number = begin; number < end && !pd_is_stopped(&shared->team, thread); number++) {
        int64_t piece[4];
        pdc_locate_job(plan, number, piece);
        pdc_job job = {shared->a,
                       shared->b,
                       shared->c,
                       pdc_piece(plan, PD_BATCH, piece[PD_BATCH]),
                       pdc_piece(plan, PD_ROW, piece[PD_ROW]),
                       pdc_piece(plan, PD_COLUMN, piece[PD_COLUMN]),
                       pdc_piece(plan, PD_SUM, piece[PD_SUM]),
                       &shared->team,
                       thread};
        if (shared->partials) job.c = shared->partials + piece[PD_SUM] * shared->outputs.size;
        switch (plan->strategy) {
        case PDC_PACKED: pdc_run_packed(plan, &job, scratch); break;
        case PDC_DIRECT: pdc_run_direct(plan, &job, scratch); break;
        case PDC_DOTS: pdc_run_dots(plan, &job, scratch); break;
        }
        if (plan->epilogue && !plan->finishes_strips)
            pdc_run_epilogue(plan, (pdc_range[]){job.batches, job.rows, job.columns}, thread);
    }
}

/* Adds the parts pairwise, and writes the totals to c. */
static void pdc_add_parts(void *context, int64_t begin, int64_t end, int thread) {
    const pdc_shared *shared = context;
    const int64_t size = shared->outputs.size;
    (void)thread;
    for (int64_t half = shared->plan->cuts[PD_SUM].pieces / 2; half > 0; half /= 2) {
        for (int64_t part = 0; part < half; part++) {
            pdc_real *to = shared->partials + part * size;
            const pdc_real *from = to + half * size;
            int64_t i = begin;
            for (; i + PDC_WIDTH <= end; i += PDC_WIDTH) pdc_store(to + i, pdc_load(to + i) + pdc_load(from + i));
            for (; i < end; i++) to[i] += from[i];
        }
    }
    const int64_t stride = shared->outputs.loops[0].stride[PDC_C];
    pdc_cursor cursor;
    pdc_seek(&cursor, &shared->outputs, begin);
    for (int64_t run; (run = pdc_run(&cursor, end)) > 0; pdc_advance(&cursor, run))
        for (int64_t i = 0; i < run; i++)
            shared->c[cursor.offset[PDC_C] + i * stride] = shared->partials[cursor.offset[PDC_FLAT] + i];
}

static void pdc_run_in_parts(pdc_shared *shared, pdc_plan *plan) {
    pdc_loop loops[PD_CONTRACT_MAX_LOOPS + 4];
    shared->outputs = pdc_redirect_outputs(plan->nest, loops);
    shared->partials = (pdc_real *)(void *)(shared->team.scratch + PDC_PRIVATE_BYTES);
    plan->transposes_c = plan->scatters_c = false;
    pd_parallel(&shared->team, pdc_run_jobs, shared, pdc_count_jobs(plan), 1);
    pd_parallel(&shared->team, pdc_add_parts, shared, shared->outputs.size, 4096);
}

PD_API void PDC_TYPED(pd_contract)(const pd_team *team, int count, const pd_loop *loops,
                                   const pdc_real *a, const pdc_real *b, pdc_real *c) {
    pdc_nest given, swapped;
    pdc_build_nest(&given, count, loops, false);
    const int64_t outputs = pdc_count_outputs(&given), terms = given.axes[PD_SUM].size;
    if (outputs == 0) return;
    if (terms == 0) {
        pdc_run_plainly(&given, a, b, c + given.origin[PDC_C]);
        return;
    }
    if ((double)outputs * (double)terms <= PDC_TINY_PRODUCTS) {
        pdc_run_plainly(&given, a + given.origin[PDC_A], b + given.origin[PDC_B], c + given.origin[PDC_C]);
        return;
    }

    pdc_build_nest(&swapped, count, loops, true);
    pdc_plan plan = pdc_fastest_plan(&given, PDC_WIDTH, team->packing);
    pdc_keep_faster(&plan, pdc_fastest_plan(&swapped, PDC_WIDTH, team->packing));
#if PDC_HAS_WINOGRAD
    pdw_plan winograd;
    if (!team->wants_direct_sums && pdw_is_faster(&winograd, count, loops, plan.cycles)) {
        if (pdw_contract(team, &winograd, count, loops, a, b, c)) return;
        plan.kept = NULL; /* the earlier trips of a loop may have packed nothing */
    }
#endif
    pdc_cut_sum(&plan, PDC_WIDTH);
    if (team->epilogue && plan.cuts[PD_SUM].pieces == 1 && pdc_dense_role(plan.nest) != PD_SUM) {
        plan.epilogue = team->epilogue;
        plan.finishes_strips = plan.strategy == PDC_PACKED && pdc_dense_role(plan.nest) == PD_COLUMN;
        team->epilogue->has_run = 1;
    }
    pdc_cut_outputs(&plan, PDC_WIDTH);

    const pdc_nest *nest = plan.nest;
    pdc_shared shared = {.plan = &plan,
                         .team = *team,
                         .a = (nest->swapped ? b : a) + nest->origin[PDC_A],
                         .b = (nest->swapped ? a : b) + nest->origin[PDC_B],
                         .c = c + nest->origin[PDC_C]};
    shared.team.threads = pdc_share_out(&plan, team->threads);
    if (plan.cuts[PD_SUM].pieces > 1)
        pdc_run_in_parts(&shared, &plan);
    else
        pd_parallel(&shared.team, pdc_run_jobs, &shared, pdc_count_jobs(&plan), 1);
}
