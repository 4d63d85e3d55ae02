/* Running a program on tuples of NumPy arrays, in one foreign call and with no Python headers.
 *
 * The objects are only read, and the caller holds them. libraries.py checks these layouts before relying on them. */
#ifndef PD_NUMPY_CALL_H
#define PD_NUMPY_CALL_H

#include "python_signals.h"
#include "runner.h"

typedef struct {
    intptr_t references;
    const void *type;
} pd_object;

typedef struct {
    pd_object object;
    const void *scalar_type;
    char kind, code, byte_order;
} pd_dtype;

typedef struct {
    pd_object object;
    void *data;
    int rank;
    const intptr_t *shape, *strides;
    const void *base;
    const pd_dtype *dtype;
    int flags;
} pd_array;

enum {
    PD_DENSE_AND_ALIGNED = 0x0001 | 0x0100,
    PD_SWAPPED = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<',
};

/* All that one thread needs for runs at one set of sizes. */
typedef struct {
    const pd_program *program;
    i64 *plan;
    char *arena;
    void **externals; /* followed by room for the runner's `results` */
    i64 *named;
    const i32 *numbers; /* of the buffer that each input is */
    const intptr_t *expected; /* for each input: its dtype's scalar type, rank and shape */
    const void *array_type;
    i64 tuple_header_bytes, threads, input_count, arena_bytes, used_bytes;
    pd_fault fault;
    void *error[3]; /* after PD_INTERRUPTED, what a signal handler raised */
} pd_session;

enum { PD_DONE, PD_OTHER_INPUTS, PD_FAULTED, PD_INTERRUPTED };

static const pd_array *const *pd_items(const pd_session *session, const pd_object *tuple) {
    return (const pd_array *const *)((const char *)tuple + session->tuple_header_bytes);
}

/* For inputs that are known to fit the session. */
PD_API int pd_run_arrays(pd_session *session, const pd_object *inputs, const pd_object *outputs) {
    const i64 count = session->input_count;
    for (i64 at = 0; at < count; at++) session->externals[session->numbers[at]] = pd_items(session, inputs)[at]->data;
    for (i64 at = count; at < session->program->external_count; at++)
        session->externals[at] = pd_items(session, outputs)[at - count]->data;
    pd_signal_watch signals = {{pd_handler_has_raised}, 0, 0, session->error};
    pd_runner runner = {.team = {.threads = (int)session->threads, .scratch = session->arena, .watch = &signals.watch},
                        .arena_bytes = session->arena_bytes,
                        .named = session->named,
                        .results = session->externals + session->program->external_count};
    pd_run(&runner, session->program, session->plan, session->externals);
    session->fault = runner.fault;
    session->used_bytes = runner.used_bytes;
    if (signals.has_raised) return PD_INTERRUPTED;
    return runner.fault.kind ? PD_FAULTED : PD_DONE;
}

/* For the right number of any objects: runs only if they are just like the arrays that the session was made for. */
PD_API int pd_run_arrays_if_alike(pd_session *session, const pd_object *inputs, const pd_object *outputs) {
    const intptr_t *expected = session->expected;
    for (i64 at = 0; at < session->input_count; at++) {
        const pd_array *const array = pd_items(session, inputs)[at];
        if (array->object.type != session->array_type || (intptr_t)array->dtype->scalar_type != *expected++ ||
            array->dtype->byte_order == PD_SWAPPED || array->rank != *expected++ ||
            (array->flags & PD_DENSE_AND_ALIGNED) != PD_DENSE_AND_ALIGNED)
            return PD_OTHER_INPUTS;
        for (int axis = 0; axis < array->rank; axis++)
            if (array->shape[axis] != *expected++) return PD_OTHER_INPUTS;
    }
    return pd_run_arrays(session, inputs, outputs);
}

#endif
