/* The most that this machine can do: arithmetic with no memory, and memory with no arithmetic. */
#include <stddef.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12 };

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));

/* Returns how many floating-point operations it did. */
double multiply_add(size_t rounds, float *sink) {
    vector sums[CHAINS];
    const vector factor = *sink + (vector){0};
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factor + (float)chain;
    for (size_t round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
    }
    for (int chain = 0; chain < CHAINS; chain++) *sink += sums[chain][0];
    return 2.0 * LANES * CHAINS * (double)rounds;
}

/* Returns how many bytes it read and wrote. */
double add_arrays(size_t count, const float *a, const float *b, float *sum) {
    for (size_t at = 0; at + LANES <= count; at += LANES)
        *(vector *)(sum + at) = *(const vector *)(a + at) + *(const vector *)(b + at);
    return 3.0 * sizeof(float) * (double)count;
}
