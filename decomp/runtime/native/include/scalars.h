/* Element types, and the integer arithmetic that C leaves undefined or rounds the other way. */
#ifndef PD_SCALARS_H
#define PD_SCALARS_H

#include <math.h>
#include <stdint.h>

typedef int8_t i8;
typedef uint8_t u8;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#define PD_INLINE static inline __attribute__((always_inline, unused))
#define PD_OUTLINE static __attribute__((noinline, unused))
#define PD_COLD __attribute__((cold))

PD_INLINE i64 i64_min(i64 a, i64 b) { return a < b ? a : b; }
PD_INLINE i64 i64_max(i64 a, i64 b) { return a > b ? a : b; }
PD_INLINE i32 i32_max(i32 a, i32 b) { return a > b ? a : b; }
PD_INLINE f32 f32_max(f32 a, f32 b) { return b > a || b != b ? b : a; }
PD_INLINE f64 f64_max(f64 a, f64 b) { return b > a || b != b ? b : a; }

/* Rounds down, and is 0 where b is 0. */
PD_INLINE i64 i64_div(i64 a, i64 b) {
    if (b == 0 || b == -1) return b ? (i64)-(u64)a : 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

PD_INLINE i32 i32_div(i32 a, i32 b) { return (i32)i64_div(a, b); }
PD_INLINE i64 i64_mod(i64 a, i64 b) { return a - b * i64_div(a, b); }

PD_OUTLINE i64 i64_pow(i64 base, i64 power) {
    if (power < 0 && base != 1 && base != -1) return 0;
    u64 result = 1, square = (u64)base;
    for (u64 bits = (u64)power; bits; bits >>= 1, square *= square)
        if (bits & 1) result *= square;
    return (i64)result;
}

PD_INLINE i32 i32_pow(i32 base, i32 power) { return (i32)i64_pow(base, power); }

#endif
