/* Computing a program's sizes, and finding a place in the arena for each of its temporaries. */
#ifndef PD_PLANNER_H
#define PD_PLANNER_H

#include "program.h"
#include "sizes.h"

enum { PD_ALIGNMENT = 64 };

/* Where a temporary is in the arena, whose start is the team's scratch. */
typedef struct {
    i64 offset, bytes, bytes_per_thread;
    i64 next; /* while planning, the live temporary above this one; or -1 */
} pd_place;

/* A program, as far as it is planned. */
typedef struct {
    const pd_program *program;
    i64 *sizes;
    pd_place *places;
    i64 start, end; /* of its part of the arena */
    i64 placed;     /* how many temporaries have a place */
    i64 lowest;     /* the live one that lies lowest; or -1 */
    i32 phase;
    int is_repeat; /* whether it has run before, as a loop's body, with its temporaries in the same places */
} pd_frame;

static i64 pd_size_count(const pd_program *program) {
    return program->phases ? program->size_count : program->sizes->count;
}

/* A plan is this many i64: the sizes, and then a place for each temporary. */
PD_API PD_UNUSED i64 pd_plan_length(const pd_program *program) {
    return pd_size_count(program) + program->temporary_count * (i64)(sizeof(pd_place) / sizeof(i64));
}

static pd_frame pd_new_frame(const pd_program *program, i64 *plan, i64 start) {
    return (pd_frame){program, plan, (pd_place *)(plan + pd_size_count(program)), start, start, 0, -1, 0, 0};
}

static pd_phase pd_phase_of(const pd_frame *frame) {
    const pd_program *const program = frame->program;
    if (program->phases) return program->phases[frame->phase];
    return (pd_phase){.sizes = program->sizes, .temporary_end = program->temporary_count};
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
        if (gap >= place->bytes && gap < best_gap && temporaries[number].element_bytes) {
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

/* Computes the sizes of the frame's phase, checks its requirements, and places its temporaries. */
static pd_fault_kind pd_plan_phase(pd_frame *frame, const i64 *named, int threads) {
    const pd_phase phase = pd_phase_of(frame);
    i64 *const own_sizes = frame->sizes + phase.first_size;
    if (!pd_compute_sizes(phase.sizes, named, own_sizes)) return PD_SIZE_FAULT;
    for (i32 at = 0; at < phase.requirement_count; at++)
        if (!own_sizes[at]) return PD_REQUIREMENT_FAULT;
    int overflow = 0;
    for (; frame->placed < phase.temporary_end; frame->placed++) {
        const pd_temporary *const temporary = &frame->program->temporaries[frame->placed];
        pd_place *const place = &frame->places[frame->placed];
        const i64 exact = pd_size_mul(frame->sizes[temporary->elements], temporary->element_bytes, &overflow);
        place->bytes_per_thread = pd_size_add(exact, PD_ALIGNMENT - 1, &overflow) / PD_ALIGNMENT * PD_ALIGNMENT;
        place->bytes = pd_size_mul(place->bytes_per_thread, temporary->is_per_thread ? threads : 1, &overflow);
        if (overflow || exact < 0) return PD_SIZE_FAULT;
        pd_find_place(frame->program->temporaries, frame->places, &frame->lowest, frame->placed, frame->start);
        frame->end = i64_max(frame->end, pd_size_add(place->offset, place->bytes, &overflow));
    }
    return overflow ? PD_SIZE_FAULT : PD_NO_FAULT;
}

/* Where a planned frame ends, with all that it may enter. What cannot be planned fails as it is entered. */
static i64 pd_end_with_nested(const pd_frame *frame, const i64 *named, int threads) {
    i64 end = frame->end;
    for (i32 at = 0; at < frame->program->nested_count; at++) {
        const pd_nested nested = frame->program->nested[at];
        if (nested.start >= frame->placed) break;
        i64 plan[pd_plan_length(nested.program) + 1];
        pd_frame inner = pd_new_frame(nested.program, plan, frame->places[nested.start].offset);
        if (!pd_plan_phase(&inner, named, threads)) end = i64_max(end, pd_end_with_nested(&inner, named, threads));
    }
    return end;
}

static i64 pd_plan_start(const pd_program *program, const i64 *named, int threads, i64 *plan, int with_nested) {
    pd_frame frame = pd_new_frame(program, plan, (i64)program->scratch_bytes * threads);
    if (pd_plan_phase(&frame, named, threads)) return -1;
    return with_nested ? pd_end_with_nested(&frame, named, threads) : frame.end;
}

/* Fills `plan`, and returns the bytes of arena that a run needs until it reads a size; -1 if a size overflows. */
PD_API i64 pd_plan(const pd_program *program, const i64 *named, int threads, i64 *plan) {
    return pd_plan_start(program, named, threads, plan, 1);
}

/* The same for a run that enters no loop and no branch. */
PD_API PD_UNUSED i64 pd_plan_outermost(const pd_program *program, const i64 *named, int threads, i64 *plan) {
    return pd_plan_start(program, named, threads, plan, 0);
}

#endif
