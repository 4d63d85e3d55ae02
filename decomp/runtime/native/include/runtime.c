/* The library that runs every program. The contractions are in libraries of their own: see contraction.c. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#define PD_BF16_PAIRS
#include "pool.h"
#include "numpy_call.h"

/* Each is set before a program that needs it can run. */
__typeof__(pd_contract_f32) *pd_linked_f32, *pd_linked_pairs;
__typeof__(pd_contract_f64) *pd_linked_f64;

void pd_contract_f32(const pd_team *team, int count, const pd_loop *loops, const f32 *a, const f32 *b, f32 *c) {
    pd_linked_f32(team, count, loops, a, b, c);
}

void pd_contract_f64(const pd_team *team, int count, const pd_loop *loops, const f64 *a, const f64 *b, f64 *c) {
    pd_linked_f64(team, count, loops, a, b, c);
}

void pd_contract_pairs(const pd_team *team, int count, const pd_loop *loops, const f32 *a, const f32 *b, f32 *c) {
    pd_linked_pairs(team, count, loops, a, b, c);
}
