/* What the contraction knows of the processor and the compiler. */
#ifndef PD_CONTRACT_MACHINE_H
#define PD_CONTRACT_MACHINE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define PDC_VECTOR_BYTES 64
#define PDC_REGISTERS 32
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define PDC_VECTOR_BYTES 32
#define PDC_REGISTERS 16
#elif defined(__aarch64__)
#include <arm_neon.h>
#define PDC_VECTOR_BYTES 16
#define PDC_REGISTERS 32
#else
#define PDC_VECTOR_BYTES 16
#define PDC_REGISTERS 16
#endif

/* The register tiles of each strategy, as X(rows, vectors). Sums take three quarters of the
 * registers at most, and each row or vector that is read in place takes a pointer register. */
#if PDC_REGISTERS == 32
#define PDC_PANEL_VECTORS 4
#define PDC_PACKED_TILES(X) X(8, 1) X(8, 2) X(8, 3) X(4, 4) X(6, 4)
#define PDC_DIRECT_TILES(X) X(1, 6) X(2, 6) X(3, 6) X(4, 6) X(8, 3)
#define PDC_DOT_TILES(X) X(1, 9) X(2, 9) X(3, 6) X(4, 6)
#else
#define PDC_PANEL_VECTORS 2
#define PDC_PACKED_TILES(X) X(8, 1) X(4, 2) X(6, 2)
#define PDC_DIRECT_TILES(X) X(1, 6) X(2, 4) X(3, 3) X(4, 3)
#define PDC_DOT_TILES(X) X(1, 9) X(2, 4) X(3, 3) X(4, 3)
#endif

enum { PDC_MAX_TILE_ROWS = 8, PDC_MAX_TILE_VECTORS = 9, PDC_CACHE_LINE = 64 };

#define PDC_INLINE static inline __attribute__((always_inline, unused))
#define PDC_OUTLINE static __attribute__((noinline))

/* Tiles stay in registers only if the loops over them vanish. */
#ifdef __clang__
#define PDC_UNROLL _Pragma("clang loop unroll(full)")
#else
#define PDC_UNROLL _Pragma("GCC unroll 16")
#endif

/* A loop's own instructions count when a core is shared between two threads. */
#define PDC_UNROLL_BY_4 _Pragma("GCC unroll 4")

/* Keeps a pointer in a register of its own, which the compiler would rather recompute in the loop. */
#define PDC_OPAQUE(pointer) __asm__("" : "+r"(pointer))

/* Likewise a vector, which gcc would rather load again for each use. */
#if PDC_VECTOR_BYTES >= 32
#define PDC_OPAQUE_VECTOR(vector) __asm__("" : "+v"(vector))
#else
#define PDC_OPAQUE_VECTOR(vector) (void)(vector)
#endif

PDC_INLINE int64_t pdc_min(int64_t x, int64_t y) { return x < y ? x : y; }
PDC_INLINE int64_t pdc_abs(int64_t x) { return x < 0 ? -x : x; }
PDC_INLINE int64_t pdc_ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }
PDC_INLINE int64_t pdc_round_up(int64_t x, int64_t y) { return pdc_ceil_div(x, y) * y; }

/* A set of a vector's lanes, one bit each. */
typedef uint32_t pdc_lanes;

PDC_INLINE pdc_lanes pdc_first_lanes(int64_t count) { return ((pdc_lanes)1 << count) - 1; }

#if PDC_VECTOR_BYTES == 32
/* AVX2 cannot compress or expand a vector. For each set of 8 lanes, these give the permutation that does, with four
 * bits for each lane. */
#define PDC_TAKE(set, lane, later) ((later) << 4 * ((set) >> lane & 1) | lane * ((set) >> lane & 1))
#define PDC_GIVE(set, lane, later) (((later) + ((set) >> lane & 1) * 0x11111111u) << 4)
#define PDC_ORDER(f, set) f(set, 0, f(set, 1, f(set, 2, f(set, 3, f(set, 4, f(set, 5, f(set, 6, f(set, 7, 0u))))))))
#define PDC_4_ORDERS(f, n) PDC_ORDER(f, n), PDC_ORDER(f, n + 1u), PDC_ORDER(f, n + 2u), PDC_ORDER(f, n + 3u)
#define PDC_16_ORDERS(f, n) PDC_4_ORDERS(f, n), PDC_4_ORDERS(f, n + 4), PDC_4_ORDERS(f, n + 8), PDC_4_ORDERS(f, n + 12)
#define PDC_64_ORDERS(f, n) \
    PDC_16_ORDERS(f, n), PDC_16_ORDERS(f, n + 16), PDC_16_ORDERS(f, n + 32), PDC_16_ORDERS(f, n + 48)
#define PDC_ORDERS(f) {PDC_64_ORDERS(f, 0u), PDC_64_ORDERS(f, 64u), PDC_64_ORDERS(f, 128u), PDC_64_ORDERS(f, 192u)}
static const uint32_t pdc_compressions[256] = PDC_ORDERS(PDC_TAKE), pdc_expansions[256] = PDC_ORDERS(PDC_GIVE);
#endif

#endif
