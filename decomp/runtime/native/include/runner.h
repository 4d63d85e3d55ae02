/* Running a program's steps. */
#ifndef PD_RUNNER_H
#define PD_RUNNER_H

#include "planner.h"
#include "sorting.h"

#if defined(__SANITIZE_ADDRESS__)
#define PD_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define PD_SANITIZED
#endif
#endif

enum {
    PD_LEAST_SHARED_WORK = 16384, /* the elements that are worth handing to another thread */
    PD_WATCHED_WORK = 1 << 22,    /* the elements between two looks for an interrupt */
};

/* A size from data that asks one kernel for more elements than this is refused, even if they need no memory. */
#define PD_MOST_WORK (INT64_C(1) << 38)

/* A standalone program has a bit here for each kind of step that it uses, so that the others' code is dropped. */
#ifndef PD_LIBRARY_STEPS
#define PD_LIBRARY_STEPS (~0)
#endif
#define PD_IS(step, wanted) ((PD_LIBRARY_STEPS & 1 << wanted) && (step)->kind == wanted)

/* What all programs of one run share. */
typedef struct {
    pd_team team; /* its scratch is the start of the arena, which is aligned to PD_ALIGNMENT */
    i64 arena_bytes;
    i64 *named;     /* the graph's named sizes, and then those that are read */
    void **results; /* receives where each output lies whose size is read */
    /* The rest starts as zeros. */
    pd_fault fault;
    i64 used_bytes;
    int has_read_size;
} pd_runner;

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
static void pd_run_contraction(pd_team team, const pd_step *step, const pd_call *call, int is_repeat) {
    pd_loop loops[PD_CONTRACT_MAX_LOOPS];
    const int count = (step->size_count - 3) / 5;
    const i64 *const at = call->sizes;
    for (int loop = 0; loop < count; loop++) {
        const i64 *const fields = at + 3 + 5 * loop;
        loops[loop] = (pd_loop){(pd_role)fields[0], fields[1], fields[2], fields[3], fields[4]};
    }
    const int is_packed = (step->size_count - 3) % 5 != 0, is_shifted = step->buffer_count - is_packed > 3;
    pd_packing packing;
    if (is_packed) {
        const i64 *const fields = at + step->size_count - 2;
        packing = (pd_packing){call->buffers[step->buffer_count - 1].data, fields[0], (int)fields[1], is_repeat};
        team.packing = &packing;
    }
    const i64 *const shifts = is_shifted ? call->buffers[2].data : NULL;
    const i64 in_a = at[0] + (shifts ? shifts[0] : 0), in_b = at[1] + (shifts ? shifts[1] : 0);
    void *const a = call->buffers[0].data, *const b = call->buffers[1].data, *const c = call->buffers[2 + is_shifted].data;
    if (PD_IS(step, PD_CONTRACT_F32))
        pd_contract_f32(&team, count, loops, (f32 *)a + in_a, (f32 *)b + in_b, (f32 *)c + at[2]);
    else if (PD_IS(step, PD_CONTRACT_F64))
        pd_contract_f64(&team, count, loops, (f64 *)a + in_a, (f64 *)b + in_b, (f64 *)c + at[2]);
#ifdef PD_BF16_PAIRS
    else if (PD_IS(step, PD_CONTRACT_PAIRS))
        pd_contract_pairs(&team, count, loops, (f32 *)a + in_a, (f32 *)b + in_b, (f32 *)c + at[2]);
#endif
}
#endif

static void pd_run_step(const pd_team *team, const pd_step *step, pd_call *call, int is_repeat PD_UNUSED) {
    const i64 *const sizes = call->sizes;
    if (step->kind == PD_RUN_KERNEL || step->kind == PD_EPILOGUE) {
        pd_share(team, step->kernel, call, sizes[0], sizes[1]);
    } else if (PD_IS(step, PD_SORT_I64) || PD_IS(step, PD_SORT_F32) || PD_IS(step, PD_SORT_F64)) {
        const pd_task sort =
            PD_IS(step, PD_SORT_I64) ? pd_sort_i64 : PD_IS(step, PD_SORT_F32) ? pd_sort_f32 : pd_sort_f64;
        const i64 rows = sizes[0] * sizes[2];
        pd_share(team, sort, call, rows, 16 * rows * sizes[1]);
#ifndef PD_NO_CONTRACTIONS
    } else {
        pd_run_contraction(*team, step, call, is_repeat);
#endif
    }
}

/* To AddressSanitizer the arena is one array. So under it, each step is allowed only its own temporaries' elements. */
#ifdef PD_SANITIZED
void __asan_poison_memory_region(const volatile void *start, size_t bytes);
void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);

static void pd_allow_only(const pd_frame *frame, char *arena, const pd_step *step, const pd_step *last) {
    const pd_program *const program = frame->program;
    const pd_place *const places = frame->places;
    for (const pd_place *place = places; place < places + frame->placed; place++)
        (step ? __asan_poison_memory_region : __asan_unpoison_memory_region)(arena + place->offset, (size_t)place->bytes);
    for (; step && step <= last; step++) {
        for (int at = 0; at < step->buffer_count; at++) {
            const i32 number = program->operands[step->first_operand + at] - program->external_count;
            if (number < 0) continue;
            const pd_temporary temporary = program->temporaries[number];
            const i64 exact = frame->sizes[temporary.elements] * temporary.element_bytes;
            for (i64 start = 0; start < places[number].bytes; start += places[number].bytes_per_thread)
                __asan_unpoison_memory_region(arena + places[number].offset + start, (size_t)exact);
        }
    }
}
#else
#define pd_allow_only(frame, arena, step, last) ((void)0)
#endif

static int pd_goes_on(const pd_runner *runner) { return !runner->fault.kind && !pd_is_stopped(&runner->team, 0); }

/* Returns 0, as whatever stops a run does. */
static int pd_fail(pd_runner *runner, const pd_frame *frame, pd_fault_kind kind) {
    runner->fault = (pd_fault){kind, pd_phase_of(frame).site, 0, frame->end};
    return 0;
}

static int pd_run_steps(pd_runner *runner, pd_frame *frame, void *const *externals);

#include "control.h"

/* A step's arguments, which `buffers` and `sizes` have room for. */
static pd_call pd_call_for(pd_runner *runner, const pd_frame *frame, void *const *externals, const pd_step *step,
                           pd_buffer *buffers, i64 *sizes) {
    const i32 *const operands = frame->program->operands + step->first_operand;
    for (int at = 0; at < step->buffer_count; at++) {
        const i32 temporary = operands[at] - frame->program->external_count;
        buffers[at] = temporary < 0 ? (pd_buffer){externals[operands[at]], 0}
                                    : (pd_buffer){runner->team.scratch + frame->places[temporary].offset,
                                                  frame->places[temporary].bytes_per_thread};
    }
    for (int at = 0; at < step->size_count; at++) sizes[at] = frame->sizes[operands[step->buffer_count + at]];
    return (pd_call){buffers, sizes, &runner->fault, &runner->team};
}

/* Runs a contraction, and the step after it. */
static void pd_run_with_epilogue(pd_runner *runner, const pd_frame *frame, void *const *externals, const pd_step *step,
                                 pd_call *call) {
    const pd_step *const next = step + 1;
    pd_buffer buffers[next->buffer_count + 1];
    i64 sizes[next->size_count + 1];
    pd_call next_call = pd_call_for(runner, frame, externals, next, buffers, sizes);
    pd_epilogue epilogue = {next->kernel, &next_call, 0};
    pd_team team = runner->team;
    team.epilogue = &epilogue;
    pd_run_step(&team, step, call, frame->is_repeat);
    if (!epilogue.has_run) pd_run_step(&runner->team, next, &next_call, 0);
}

static int pd_run_steps(pd_runner *runner, pd_frame *frame, void *const *externals) {
    const pd_program *const program = frame->program;
    const pd_step *const end = program->steps + program->step_count;
    int goes_on = 1;
    for (const pd_step *step = program->steps; goes_on && step < end; step++) {
        if (step == program->steps + program->first_update) runner->team.watch = NULL;
        pd_buffer buffers[step->buffer_count + 1];
        i64 sizes[step->size_count + 1];
        pd_call call = pd_call_for(runner, frame, externals, step, buffers, sizes);
        const int has_epilogue = step + 1 < end && step[1].kind == PD_EPILOGUE;
        pd_allow_only(frame, runner->team.scratch, step, step + has_epilogue);
        if (step->kind >= PD_SCAN)
            pd_run_control(runner, frame, step, &call);
        else if (runner->has_read_size && step->kind == PD_RUN_KERNEL && sizes[1] > PD_MOST_WORK)
            pd_fail(runner, frame, PD_SIZE_FAULT);
        else if (has_epilogue)
            pd_run_with_epilogue(runner, frame, externals, step++, &call);
        else
            pd_run_step(&runner->team, step, &call, frame->is_repeat);
        goes_on = pd_goes_on(runner);
    }
    pd_allow_only(frame, runner->team.scratch, NULL, NULL);
    return goes_on;
}

/* Stops after a step that sets the runner's fault, or once its team's watch says so. Runs may share one `plan`. */
PD_API void pd_run(pd_runner *runner, const pd_program *program, i64 *plan, void *const *externals) {
    runner->team.scratch_bytes = program->scratch_bytes;
    runner->team.wants_direct_sums = program->wants_direct_sums;
    const i64 start = (i64)program->scratch_bytes * runner->team.threads;
    if (program->phase_count > 1) {
        pd_plan_and_run(runner, program, start, externals);
    } else {
        pd_frame frame = pd_new_frame(program, plan, start);
        frame.placed = program->temporary_count;
        pd_run_steps(runner, &frame, externals);
    }
}

#endif
