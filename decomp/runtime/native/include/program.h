/* What a generated program consists of: kernels, and tables that say when to run them and on what. */
#ifndef PD_PROGRAM_H
#define PD_PROGRAM_H

#include "contract.h"
#include "scalars.h"
#include "team.h"

#ifndef PD_KERNEL
#define PD_KERNEL __attribute__((visibility("hidden")))
#endif

typedef enum { PD_NO_FAULT, PD_INDEX_FAULT, PD_SIZE_FAULT, PD_REQUIREMENT_FAULT, PD_MEMORY_FAULT } pd_fault_kind;

/* Why a run stopped. An index fault has the site of a gather or a scatter, and the others that of a phase.
 * For a memory fault, `limit` is the arena that would have let the run go on. */
typedef struct {
    i64 kind, site, index, limit;
} pd_fault;

typedef struct {
    void *data;
    i64 bytes_per_thread;
} pd_buffer;

/* A kernel's context. */
typedef struct {
    const pd_buffer *buffers;
    const i64 *sizes;
    pd_fault *fault;
    const pd_team *team;
} pd_call;

/* What a step's sizes are:
 *   kernel       the items to share among threads, the elements that they add up to, then the kernel's own
 *   epilogue     the same. Its items are the elements of the contraction before it, which may run it block by block
 *   contraction  the offsets into a, b and c, then each `pd_loop`'s five fields, and then perhaps the
 *                `elements` and `is_of_a` of a `pd_packing`, whose panels are the last buffer. After a and b may
 *                come a buffer of two more offsets, from data
 *   sort         the elements before, along and after the axis, then the start and the stop of the ranks to write
 * control.h describes the other kinds. */
typedef enum {
    PD_RUN_KERNEL, PD_EPILOGUE, PD_CONTRACT_F32, PD_CONTRACT_F64, PD_CONTRACT_PAIRS,
    PD_SORT_I64, PD_SORT_F32, PD_SORT_F64,
    PD_SCAN, PD_COND, PD_NEXT_PHASE, PD_HAND_OVER
} pd_step_kind;

/* Its operands are the numbers of its buffers, and then those of its sizes. */
typedef struct {
    pd_step_kind kind;
    pd_task kernel;
    i32 first_operand, buffer_count, size_count;
} pd_step;

/* A buffer that lives from one step to another. They are listed in order of birth.
 * One with no `element_bytes` marks where a nested program's temporaries begin, above all that are alive. */
typedef struct {
    i32 elements; /* the number of a size */
    i32 element_bytes, is_per_thread, born, dies;
} pd_temporary;

typedef enum {
    PD_INTEGER_SIZE, PD_NAMED_SIZE, PD_ADD, PD_MULTIPLY, PD_MINIMUM, PD_MAXIMUM, PD_FLOOR_DIVIDE, PD_FLOOR_SCALE
} pd_size_operation;

/* `a` is the integer itself, or the number of a named size. Otherwise `a` and `b` are the numbers of earlier steps. */
typedef struct {
    pd_size_operation operation;
    i32 a;
    union {
        i32 b;
        f64 scale;
    };
} pd_size_step;

/* How sizes follow from the named ones. Each of the `count` results is the number of a step. */
typedef struct {
    const pd_size_step *steps;
    const i32 *results;
    i32 step_count, count;
} pd_size_table;

/* The part of a program from its start, or from a size that it reads, to the next such size. */
typedef struct {
    const pd_size_table *sizes; /* those that it is the first to use, from the number `first_size` on */
    i32 first_size;
    i32 requirement_count; /* its first sizes are 1 where a requirement holds, and 0 elsewhere */
    i32 temporary_end;     /* the temporaries below this number have a place once it has begun */
    i32 name;              /* the number of the named size that is read for it, if one is */
    i32 site;
} pd_phase;

/* A loop's body, or a branch. */
typedef struct {
    const struct pd_program *program;
    i32 start; /* the number of the temporary that marks where its own begin */
} pd_nested;

typedef struct pd_program {
    const pd_size_table *sizes; /* NULL if it has `phases` */
    i32 external_count; /* the caller's buffers, which are numbered before the temporaries */
    const pd_temporary *temporaries;
    i32 temporary_count;
    const pd_step *steps;
    i32 step_count;
    i32 first_update; /* the steps from this one on write inputs, so once begun they all run */
    const i32 *operands;
    size_t scratch_bytes;
    int wants_direct_sums;
    /* The rest is 0 unless the graph has loops, branches or sizes from data. */
    const pd_phase *phases;
    i32 phase_count, size_count;
    const pd_nested *nested;
    i32 nested_count;
} pd_program;

PD_INLINE void *pd_own_row(const pd_call *call, int buffer, int thread) {
    return (char *)call->buffers[buffer].data + call->buffers[buffer].bytes_per_thread * thread;
}

PD_OUTLINE PD_COLD void pd_report(pd_fault *fault, i64 site, i64 index, i64 limit) {
#ifdef PD_SERIAL
    if (fault->kind) return;
    fault->kind = PD_INDEX_FAULT;
#else
    if (__atomic_exchange_n(&fault->kind, PD_INDEX_FAULT, __ATOMIC_RELAXED)) return;
#endif
    fault->site = site;
    fault->index = index;
    fault->limit = limit;
}

/* Returns an index that came from data; -1, which no guard lets through, if it is out of range. */
PD_INLINE i64 pd_look_up(const pd_call *call, i64 index, i64 limit, u32 wanted, i64 site) {
    if (__builtin_expect((u64)index < (u64)limit, 1)) return index;
    if (wanted) pd_report(call->fault, site, index, limit);
    return -1;
}

#endif
