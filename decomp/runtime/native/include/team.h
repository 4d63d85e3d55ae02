/* The threads that a kernel may use, and their working memory. */
#ifndef PD_TEAM_H
#define PD_TEAM_H

#include <stddef.h>
#include <stdint.h>

/* A standalone program defines this as `static`. */
#ifndef PD_API
#define PD_API
#endif

#define PD_UNUSED __attribute__((unused))

/* Says whether a run should be abandoned. It is asked between pieces of work, and thread 0 is the caller's. */
typedef struct pd_watch {
    int (*is_stopped)(struct pd_watch *watch, int thread);
} pd_watch;

/* Where a contraction in a loop may keep its packed copy of an operand that is the same in every trip. */
typedef struct {
    void *panels; /* 64-byte aligned */
    int64_t elements;
    int is_of_a;   /* or else of b */
    int is_repeat; /* whether this very contraction has run before, with these panels */
} pd_packing;

typedef void (*pd_task)(void *context, int64_t begin, int64_t end, int thread);

/* A task over the elements of a contraction's dense result. The contraction runs it on all of them or on none. */
typedef struct {
    pd_task task;
    void *context;
    int has_run;
} pd_epilogue;

/* Thread t owns the `scratch_bytes` at `scratch + t * scratch_bytes`, which are 64-byte aligned. */
typedef struct {
    int threads;
    char *scratch;
    size_t scratch_bytes;
    pd_watch *watch;           /* or NULL */
    const pd_packing *packing; /* or NULL */
    pd_epilogue *epilogue;     /* or NULL */
    int wants_direct_sums;     /* and so no Winograd */
} pd_team;

static inline PD_UNUSED int pd_is_stopped(const pd_team *team, int thread) {
    return team->watch && team->watch->is_stopped(team->watch, thread);
}

/* Runs `task` over [0, count) in chunks of at least `grain`, on up to `team->threads` threads.
 * Where the chunks end depends on the thread count, so results must not. */
PD_API PD_UNUSED void pd_parallel(const pd_team *team, pd_task task, void *context, int64_t count,
                                  int64_t grain);

#ifdef PD_SERIAL
PD_API void pd_parallel(const pd_team *team, pd_task task, void *context, int64_t count,
                        int64_t grain) {
    (void)team;
    (void)grain;
    if (count > 0) task(context, 0, count, 0);
}
#endif

#endif
