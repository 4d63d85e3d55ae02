/* The vectors that generated kernels are written in, for gcc and clang on any processor.
 *
 * All values of a loop have as many lanes: `wide_` vectors where none has 64 bits, else `slim_` ones.
 * Every load and store names its lanes, so one loop body serves a row's middle, its tail and its padding. */
#ifndef PD_VECTORS_H
#define PD_VECTORS_H

#include "scalars.h"
#include "team.h"

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__AVX512DQ__)
#define PD_MASK_REGISTERS 1
#define PD_WIDE_LANES 16
#define PD_SLIM_LANES 8
#elif defined(__AVX2__)
#define PD_WIDE_LANES 8
#define PD_SLIM_LANES 4
#else
#define PD_WIDE_LANES 4
#define PD_SLIM_LANES 2
#endif

/* AddressSanitizer does not see the lanes of a masked move, so it is given them one by one. */
#if defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
#define PD_MASKED_MOVES 1
#endif

/* A set of lanes, one bit each. */
typedef u32 pd_lanes;

PD_INLINE pd_lanes pd_first(i64 count, int lanes) { return ((pd_lanes)1 << i64_min(count, lanes)) - 1; }

PD_OUTLINE pd_lanes pd_within_any_step(i64 first, i64 step, i64 limit, int lanes) {
    pd_lanes found = 0;
    for (int lane = 0; lane < lanes; lane++) found |= (pd_lanes)((u64)(first + step * lane) < (u64)limit) << lane;
    return found;
}

/* The least count of positive steps that takes `first` to `limit`. */
PD_INLINE i64 pd_steps_to(i64 first, i64 step, i64 limit) { return (i64)((u64)(i64_max(limit - first, 0) + step - 1) / (u64)step); }

/* The lanes in which 0 <= first + step*lane < limit. */
PD_INLINE pd_lanes pd_within(i64 first, i64 step, i64 limit, int lanes) {
    if (!__builtin_constant_p(step) || step < 1) return pd_within_any_step(first, step, limit, lanes);
    return pd_first(pd_steps_to(first, step, limit), lanes) & ~pd_first(pd_steps_to(first, step, 0), lanes);
}

/* `to - from`, cut off far beyond where a vector's lanes reach. It lets positions be compared in 32 bits. */
PD_INLINE i32 pd_distance(i64 from, i64 to) {
    const i64 far = 1 << 30;
    return (i32)(i64_min(i64_max(to, from - far), from + far) - from);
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

/* Written out, since clang makes one instruction of a permutation only if it sees the constants. */
#define PD_NUMBERS_2 0, 1
#define PD_NUMBERS_4 PD_NUMBERS_2, 2, 3
#define PD_NUMBERS_8 PD_NUMBERS_4, 4, 5, 6, 7
#define PD_NUMBERS_16 PD_NUMBERS_8, 8, 9, 10, 11, 12, 13, 14, 15

#include "vector_x86.h"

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

/* Element lists, from which gcc makes better conversions than from PD_CONVERT. */
#define PD_ELEMENTS_2(x, at) (x)[at], (x)[at + 1]
#define PD_ELEMENTS_4(x, at) PD_ELEMENTS_2(x, at), PD_ELEMENTS_2(x, at + 2)
#define PD_ELEMENTS_8(x, at) PD_ELEMENTS_4(x, at), PD_ELEMENTS_4(x, at + 4)
#define PD_SLIM_ELEMENTS PD_JOIN(PD_ELEMENTS_, PD_SLIM_LANES)
#define PD_LOW_HALF(x, type) (type){PD_SLIM_ELEMENTS(x, 0)}
#define PD_HIGH_HALF(x, type) (type){PD_SLIM_ELEMENTS(x, PD_SLIM_LANES)}

PD_INLINE slim_f64 slim_f32_widen(slim_f32 x) { return PD_LOW_HALF(x, slim_f64); }
PD_INLINE slim_i64 slim_i32_widen(slim_i32 x) { return PD_LOW_HALF(x, slim_i64); }

PD_INLINE slim_f32 wide_f32_add_halves(wide_f32 x) { return PD_LOW_HALF(x, slim_f32) + PD_HIGH_HALF(x, slim_f32); }

/* The lanes in which a comparison holds. */

PD_INLINE pd_lanes pd_lanes_of(wide_i32 holds) {
#if defined(PD_MASK_REGISTERS)
    return __builtin_ia32_cvtd2mask512(holds);
#elif defined(__AVX2__)
    return (pd_lanes)__builtin_ia32_movmskps256((wide_f32)holds);
#else
    return (pd_lanes)((holds[0] & 1) | (holds[1] & 2) | (holds[2] & 4) | (holds[3] & 8));
#endif
}

PD_INLINE pd_lanes pd_slim_lanes_of(slim_i64 holds) {
#if defined(PD_MASK_REGISTERS)
    return __builtin_ia32_cvtq2mask512((pd_64x8)holds);
#elif defined(__AVX2__)
    return (pd_lanes)__builtin_ia32_movmskpd256((slim_f64)holds);
#else
    return (pd_lanes)((holds[0] & 1) | (holds[1] & 2));
#endif
}

/* Wide vectors go to 64-bit memory in two halves, so that the loop around them can stay wide. */

PD_INLINE void wide_i32_store_widened(i64 *to, i64 step, pd_lanes lanes, wide_i32 x) {
    slim_i64_store(to, step, lanes & pd_first(PD_SLIM_LANES, PD_SLIM_LANES), slim_i32_widen(PD_LOW_HALF(x, slim_i32)));
    slim_i64_store(to + step * PD_SLIM_LANES, step, lanes >> PD_SLIM_LANES, slim_i32_widen(PD_HIGH_HALF(x, slim_i32)));
}

PD_INLINE void slim_f32_add_widened(f64 *to, i64 step, pd_lanes lanes, slim_f32 x) {
    slim_f64_store(to, step, lanes, slim_f64_load(to, step, lanes) + slim_f32_widen(x));
}

PD_INLINE void wide_f32_add_widened(f64 *to, i64 step, pd_lanes lanes, wide_f32 x) {
    slim_f32_add_widened(to, step, lanes & pd_first(PD_SLIM_LANES, PD_SLIM_LANES), PD_LOW_HALF(x, slim_f32));
    slim_f32_add_widened(to + step * PD_SLIM_LANES, step, lanes >> PD_SLIM_LANES, PD_HIGH_HALF(x, slim_f32));
}

#include "vector_loops.h"
#include "vector_tiles.h"

#endif
