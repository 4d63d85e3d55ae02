/* What a generated program consists of: kernels, and tables that say when to run them and on what. */
#ifndef PD_PROGRAM_H
#define PD_PROGRAM_H

#include "contract.h"
#include "scalars.h"
#include "team.h"

#ifndef PD_KERNEL
#define PD_KERNEL __attribute__((visibility("hidden")))
#endif

/* The first index that was out of range. */
typedef struct {
    i64 happened, site, index, limit;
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
 *   contraction  the offsets into a, b and c, then each `pd_loop`'s five fields
 *   sort         the elements before, along and after the axis */
typedef enum { PD_RUN_KERNEL, PD_CONTRACT_F32, PD_CONTRACT_F64, PD_SORT_I64, PD_SORT_F64 } pd_step_kind;

/* Its operands are the numbers of its buffers, and then those of its sizes. */
typedef struct {
    pd_step_kind kind;
    pd_task kernel;
    i32 first_operand, buffer_count, size_count;
} pd_step;

/* A buffer that lives from one step to another. They are listed in order of birth. */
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

typedef struct {
    const pd_size_table *sizes;
    i32 external_count; /* the caller's buffers, which are numbered before the temporaries */
    const pd_temporary *temporaries;
    i32 temporary_count;
    const pd_step *steps;
    i32 step_count;
    i32 first_update; /* the steps from this one on write inputs, so once begun they all run */
    const i32 *operands;
    size_t scratch_bytes;
} pd_program;

PD_INLINE void *pd_own_row(const pd_call *call, int buffer, int thread) {
    return (char *)call->buffers[buffer].data + call->buffers[buffer].bytes_per_thread * thread;
}

PD_OUTLINE PD_COLD void pd_report(pd_fault *fault, i64 site, i64 index, i64 limit) {
#ifdef PD_SERIAL
    if (fault->happened++) return;
#else
    if (__atomic_exchange_n(&fault->happened, 1, __ATOMIC_RELAXED)) return;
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
