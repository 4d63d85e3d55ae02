/* The vectors that generated kernels are written in, for gcc and clang on any processor.
 *
 * All values of a loop have as many lanes: `wide_` vectors where none has 64 bits, else `slim_` ones.
 * Every load and store names its lanes, so one loop body serves a row's middle, its tail and its padding. */
#ifndef PD_VECTORS_H
#define PD_VECTORS_H

#include "scalars.h"

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__AVX512DQ__)
#define PD_MASKED_MOVES 1
#define PD_WIDE_LANES 16
#define PD_SLIM_LANES 8
#elif defined(__AVX2__)
#define PD_WIDE_LANES 8
#define PD_SLIM_LANES 4
#else
#define PD_WIDE_LANES 4
#define PD_SLIM_LANES 2
#endif

/* A set of lanes, one bit each. */
typedef u32 pd_lanes;

PD_INLINE pd_lanes pd_first(i64 count, int lanes) { return ((pd_lanes)1 << i64_min(count, lanes)) - 1; }

PD_OUTLINE pd_lanes pd_within_any_step(i64 first, i64 step, i64 limit, int lanes) {
    pd_lanes found = 0;
    for (int lane = 0; lane < lanes; lane++) found |= (pd_lanes)((u64)(first + step * lane) < (u64)limit) << lane;
    return found;
}

/* The lanes in which 0 <= first + step*lane < limit. */
PD_INLINE pd_lanes pd_within(i64 first, i64 step, i64 limit, int lanes) {
    if (!__builtin_constant_p(step) || step < 1) return pd_within_any_step(first, step, limit, lanes);
    const u64 start = (u64)(i64_max(-first, 0) + step - 1) / (u64)step;
    const u64 stop = (u64)(i64_max(limit - first, 0) + step - 1) / (u64)step;
    return pd_first((i64)stop, lanes) & ~pd_first((i64)start, lanes);
}

/* Moves each of the low 8 bits to twice its position. */
PD_INLINE pd_lanes pd_spread(pd_lanes bits) {
#ifdef __BMI2__
    return __builtin_ia32_pdep_si(bits, 0x5555);
#else
    bits = ((bits & 0xff) | (bits & 0xff) << 4) & 0x0f0f;
    bits = (bits | bits << 2) & 0x3333;
    return (bits | bits << 1) & 0x5555;
#endif
}

#define PD_CONVERT __builtin_convertvector
#ifdef __clang__
#define PD_PERMUTE __builtin_shufflevector
#define PD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define PD_PERMUTE __builtin_shuffle
#define PD_UNROLL _Pragma("GCC unroll 16")
#endif

/* A scalar function of one or two vectors. Compilers make vector instructions of sqrt and floor. */
#define PD_EACH_LANE1(function, a) PD_EACH_LANE(a, function((a)[lane]))
#define PD_EACH_LANE2(function, a, b) PD_EACH_LANE(a, function((a)[lane], (b)[lane]))
#define PD_EACH_LANE(a, value)                                                                 \
    __extension__({                                                                            \
        __auto_type result = (a);                                                              \
        for (unsigned lane = 0; lane < sizeof result / sizeof result[0]; lane++) result[lane] = value; \
        result;                                                                                \
    })

#define PD_JOIN_NOW(a, b) a##b
#define PD_JOIN(a, b) PD_JOIN_NOW(a, b)

#define PD_FORM wide_
#define PD_LANES PD_WIDE_LANES
#include "vector_form.h"
#undef PD_FORM
#undef PD_LANES

#define PD_FORM slim_
#define PD_LANES PD_SLIM_LANES
#define PD_HAS_64_BITS
#include "vector_form.h"
#undef PD_FORM
#undef PD_LANES

typedef union {
    wide_f32 whole;
    slim_f32 halves[2];
} pd_halves;

PD_INLINE slim_f32 wide_f32_add_halves(wide_f32 x) {
    const pd_halves parts = {x};
    return parts.halves[0] + parts.halves[1];
}

#endif
