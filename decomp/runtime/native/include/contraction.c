/* The library of one contraction, PD_CONTRACTION. The others are private and unused, so the compiler drops them. */
#define PD_API static
#include "contract_impl.h"

static __typeof__(pd_parallel) *pd_shared_pool;

static void pd_parallel(const pd_team *team, pd_task task, void *context, int64_t count, int64_t grain) {
    pd_shared_pool(team, task, context, count, grain);
}

/* Joins this library to that of runtime.c, both ways. */
void pd_link(__typeof__(pd_parallel) *pool, __typeof__(PD_CONTRACTION) **slot) {
    pd_shared_pool = pool;
    *slot = PD_CONTRACTION;
}
