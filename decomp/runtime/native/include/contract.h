/* One strided tensor contraction, which runs every matrix product and convolution. */
#ifndef PD_CONTRACT_H
#define PD_CONTRACT_H

#include "team.h"

/* A PD_ROW loop has no stride in b, a PD_COLUMN loop none in a, and a PD_SUM loop none in c. */
typedef enum { PD_BATCH, PD_ROW, PD_COLUMN, PD_SUM } pd_role;

/* Strides count elements. Those of a and b may be zero or negative. */
typedef struct {
    pd_role role;
    int64_t extent, a, b, c;
} pd_loop;

#define PD_CONTRACT_MAX_LOOPS 32

/* The least `scratch_bytes` of the team. */
#define PD_CONTRACT_SCRATCH ((size_t)4 << 20)

/* c[...] = the sum over the PD_SUM loops of a[...] * b[...], for loops in any order.
 *
 * Writes exactly the addressed elements of c, which are distinct and overlap neither operand. Reads
 * nothing below an operand's lowest addressed element or above its highest. The result has the same
 * bits at any thread count. */
PD_API PD_UNUSED void pd_contract_f32(const pd_team *team, int count, const pd_loop *loops,
                                      const float *a, const float *b, float *c);
PD_API PD_UNUSED void pd_contract_f64(const pd_team *team, int count, const pd_loop *loops,
                                      const double *a, const double *b, double *c);
#ifdef PD_BF16_PAIRS
/* Each element of a and b holds two bf16, and a term is the sum of two products. It needs AVX-512's BF16. */
PD_API PD_UNUSED void pd_contract_pairs(const pd_team *team, int count, const pd_loop *loops,
                                        const float *a, const float *b, float *c);
#endif

#endif
