/* Planning a program's memory for given sizes, and running its steps. */
#ifndef PD_RUNNER_H
#define PD_RUNNER_H

#include "program.h"
#include "sizes.h"
#include "sorting.h"

#if defined(__SANITIZE_ADDRESS__)
#define PD_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define PD_SANITIZED
#endif
#endif

enum {
    PD_ALIGNMENT = 64,
    PD_LEAST_SHARED_WORK = 16384, /* the elements that are worth handing to another thread */
    PD_WATCHED_WORK = 1 << 22,    /* the elements between two looks for an interrupt */
};

/* A standalone program has a bit here for each kind of step that it uses, so that the others' code is dropped. */
#ifndef PD_LIBRARY_STEPS
#define PD_LIBRARY_STEPS (~0)
#endif
#define PD_IS(step, wanted) ((PD_LIBRARY_STEPS & 1 << wanted) && (step)->kind == wanted)

/* Where a temporary is in the arena, whose start is the team's scratch. */
typedef struct {
    i64 offset, bytes, bytes_per_thread;
    i64 next; /* while planning, the live temporary above this one; or -1 */
} pd_place;

/* A plan is this many i64: the sizes, and then a place for each temporary. */
PD_API PD_UNUSED i64 pd_plan_length(const pd_program *program) {
    return program->sizes->count + program->temporary_count * (i64)(sizeof(pd_place) / sizeof(i64));
}

/* Puts a temporary in the tightest gap between the live ones, or above them all. The dead leave the list. */
static void pd_find_place(const pd_temporary *temporaries, pd_place *places, i64 *lowest, i64 number, i64 floor) {
    i64 *link = lowest, *best_link = NULL, best_gap = INT64_MAX;
    pd_place *const place = &places[number];
    while (*link >= 0) {
        pd_place *const above = &places[*link];
        if (temporaries[*link].dies < temporaries[number].born) {
            *link = above->next;
            continue;
        }
        const i64 gap = above->offset - floor;
        if (gap >= place->bytes && gap < best_gap) {
            best_link = link;
            best_gap = gap;
            place->offset = floor;
        }
        floor = above->offset + above->bytes;
        link = &above->next;
    }
    if (!best_link) {
        best_link = link;
        place->offset = floor;
    }
    place->next = *best_link;
    *best_link = number;
}

/* Fills `plan`, and returns the bytes of arena that a run needs; -1 if a size overflows. */
PD_API i64 pd_plan(const pd_program *program, const i64 *named, int threads, i64 *plan) {
    if (!pd_compute_sizes(program->sizes, named, plan)) return -1;
    pd_place *const places = (pd_place *)(plan + program->sizes->count);
    const i64 scratch = (i64)program->scratch_bytes * threads;
    i64 arena = scratch, lowest = -1;
    int overflow = 0;
    for (i64 number = 0; number < program->temporary_count; number++) {
        const pd_temporary *const temporary = &program->temporaries[number];
        pd_place *const place = &places[number];
        const i64 exact = pd_size_mul(plan[temporary->elements], temporary->element_bytes, &overflow);
        place->bytes_per_thread = pd_size_add(exact, PD_ALIGNMENT - 1, &overflow) / PD_ALIGNMENT * PD_ALIGNMENT;
        place->bytes = pd_size_mul(place->bytes_per_thread, temporary->is_per_thread ? threads : 1, &overflow);
        pd_find_place(program->temporaries, places, &lowest, number, scratch);
        arena = i64_max(arena, pd_size_add(place->offset, place->bytes, &overflow));
        if (overflow) return -1;
    }
    return arena;
}

/* A long task, run a slice at a time so that it can be stopped. */
typedef struct {
    pd_task task;
    pd_call *call;
    i64 slice;
} pd_sliced_task;

static void pd_run_in_slices(void *context, i64 begin, i64 end, int thread) {
    const pd_sliced_task *const sliced = context;
    for (; begin < end && !pd_is_stopped(sliced->call->team, thread); begin += sliced->slice)
        sliced->task(sliced->call, begin, i64_min(begin + sliced->slice, end), thread);
}

static void pd_share(const pd_team *team, pd_task task, pd_call *call, i64 items, i64 work) {
    const i64 shares = work / PD_LEAST_SHARED_WORK, slices = work / PD_WATCHED_WORK;
    if (slices >= 2) {
        pd_sliced_task sliced = {task, call, i64_max(items / slices, 1)};
        pd_parallel(team, pd_run_in_slices, &sliced, items, i64_max(items / shares, 1));
    } else if (shares >= 2) {
        pd_parallel(team, task, call, items, i64_max(items / shares, 1));
    } else if (items > 0) {
        task(call, 0, items, 0);
    }
}

#ifndef PD_NO_CONTRACTIONS
static void pd_run_contraction(const pd_team *team, const pd_step *step, const pd_call *call) {
    pd_loop loops[PD_CONTRACT_MAX_LOOPS];
    const int count = (step->size_count - 3) / 5;
    const i64 *const at = call->sizes;
    for (int loop = 0; loop < count; loop++) {
        const i64 *const fields = at + 3 + 5 * loop;
        loops[loop] = (pd_loop){(pd_role)fields[0], fields[1], fields[2], fields[3], fields[4]};
    }
    void *const a = call->buffers[0].data, *const b = call->buffers[1].data, *const c = call->buffers[2].data;
    if (PD_IS(step, PD_CONTRACT_F32))
        pd_contract_f32(team, count, loops, (f32 *)a + at[0], (f32 *)b + at[1], (f32 *)c + at[2]);
    else if (PD_IS(step, PD_CONTRACT_F64))
        pd_contract_f64(team, count, loops, (f64 *)a + at[0], (f64 *)b + at[1], (f64 *)c + at[2]);
}
#endif

static void pd_run_step(const pd_team *team, const pd_step *step, pd_call *call) {
    const i64 *const sizes = call->sizes;
    if (step->kind == PD_RUN_KERNEL) {
        pd_share(team, step->kernel, call, sizes[0], sizes[1]);
    } else if (PD_IS(step, PD_SORT_I64) || PD_IS(step, PD_SORT_F64)) {
        const i64 rows = sizes[0] * sizes[2];
        pd_share(team, step->kind == PD_SORT_F64 ? pd_sort_floats : pd_sort_integers, call, rows, 16 * rows * sizes[1]);
#ifndef PD_NO_CONTRACTIONS
    } else {
        pd_run_contraction(team, step, call);
#endif
    }
}

/* To AddressSanitizer the arena is one array. So under it, each step is allowed only its own temporaries' elements. */
#ifdef PD_SANITIZED
void __asan_poison_memory_region(const volatile void *start, size_t bytes);
void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);

static void pd_allow_only(const pd_program *program, const i64 *plan, char *arena, const pd_step *step) {
    const pd_place *const places = (const pd_place *)(plan + program->sizes->count);
    for (const pd_place *place = places; place < places + program->temporary_count; place++)
        (step ? __asan_poison_memory_region : __asan_unpoison_memory_region)(arena + place->offset, (size_t)place->bytes);
    for (int at = 0; step && at < step->buffer_count; at++) {
        const i32 number = program->operands[step->first_operand + at] - program->external_count;
        if (number < 0) continue;
        const i64 exact = plan[program->temporaries[number].elements] * program->temporaries[number].element_bytes;
        for (i64 start = 0; start < places[number].bytes; start += places[number].bytes_per_thread)
            __asan_unpoison_memory_region(arena + places[number].offset + start, (size_t)exact);
    }
}
#else
#define pd_allow_only(program, plan, arena, step) ((void)0)
#endif

/* `arena` is aligned to PD_ALIGNMENT. Stops after a step that sets `fault`, which starts as zeros,
 * or once `watch` says so. */
PD_API void pd_run(const pd_program *program, const i64 *plan, int threads, char *arena, void *const *externals,
                   pd_fault *fault, pd_watch *watch) {
    pd_team team = {threads, arena, program->scratch_bytes, watch};
    const pd_place *const places = (const pd_place *)(plan + program->sizes->count);
    for (const pd_step *step = program->steps; step < program->steps + program->step_count; step++) {
        if (step == program->steps + program->first_update) team.watch = NULL;
        const i32 *const operands = program->operands + step->first_operand;
        pd_buffer buffers[step->buffer_count + 1];
        i64 sizes[step->size_count + 1];
        for (int at = 0; at < step->buffer_count; at++) {
            const i32 temporary = operands[at] - program->external_count;
            buffers[at] = temporary < 0 ? (pd_buffer){externals[operands[at]], 0}
                                        : (pd_buffer){arena + places[temporary].offset, places[temporary].bytes_per_thread};
        }
        for (int at = 0; at < step->size_count; at++) sizes[at] = plan[operands[step->buffer_count + at]];
        pd_call call = {buffers, sizes, fault, &team};
        pd_allow_only(program, plan, arena, step);
        pd_run_step(&team, step, &call);
        if (fault->happened || pd_is_stopped(&team, 0)) break;
    }
    pd_allow_only(program, plan, arena, NULL);
}

#endif
