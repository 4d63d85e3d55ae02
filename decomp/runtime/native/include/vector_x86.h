/* The x86 instructions that plain vector C does not reach. Part of vectors.h.
 *
 * These are the builtins behind <immintrin.h>, which takes longer to read than most graphs take to build.
 * A type and its functions are named for the bits of a lane and the count of lanes, as in `pd_32x16_load`. */

enum { PD_CURRENT_ROUNDING = 4 }; /* the last argument of AVX-512's arithmetic */

#if defined(PD_MASK_REGISTERS)

#define PD_MASKED_TYPE(name, scalar, bytes, instruction)                        \
    typedef scalar name __attribute__((vector_size(bytes)));                    \
    PD_INLINE name name##_load(const void *from, pd_lanes lanes) {              \
        return __builtin_ia32_loaddqu##instruction##_mask(from, (name){0}, lanes); \
    }                                                                           \
    PD_INLINE void name##_store(void *to, pd_lanes lanes, name x) {             \
        __builtin_ia32_storedqu##instruction##_mask(to, x, lanes);              \
    }

PD_MASKED_TYPE(pd_8x16, char, 16, qi128)
PD_MASKED_TYPE(pd_16x8, short, 16, hi128)
PD_MASKED_TYPE(pd_16x16, short, 32, hi256)
PD_MASKED_TYPE(pd_32x8, int, 32, si256)
PD_MASKED_TYPE(pd_32x16, int, 64, si512)
PD_MASKED_TYPE(pd_64x8, long long, 64, di512)

/* Eight bytes are the low half of the smallest register. */
typedef char pd_8x8 __attribute__((vector_size(8)));
typedef long long pd_64x2 __attribute__((vector_size(16)));

PD_INLINE pd_8x8 pd_8x8_load(const void *from, pd_lanes lanes) {
    return (pd_8x8)((pd_64x2)pd_8x16_load(from, (u8)lanes))[0];
}

PD_INLINE void pd_8x8_store(void *to, pd_lanes lanes, pd_8x8 x) {
    pd_8x16_store(to, (u8)lanes, (pd_8x16)(pd_64x2){(long long)x, 0});
}

#ifdef __clang__
#define PD_CHOOSE(instruction, lanes, a, b) __builtin_ia32_select##instruction(lanes, a, b)
#else
#define PD_CHOOSE(instruction, lanes, a, b) __builtin_ia32_blendm##instruction##_mask(b, a, lanes)
#endif

PD_INLINE pd_32x8 pd_32x8_choose(pd_lanes lanes, pd_32x8 a, pd_32x8 b) { return PD_CHOOSE(d_256, lanes, a, b); }
PD_INLINE pd_32x16 pd_32x16_choose(pd_lanes lanes, pd_32x16 a, pd_32x16 b) { return PD_CHOOSE(d_512, lanes, a, b); }
PD_INLINE pd_64x8 pd_64x8_choose(pd_lanes lanes, pd_64x8 a, pd_64x8 b) { return PD_CHOOSE(q_512, lanes, a, b); }

#elif defined(__AVX2__)

/* AVX2 masks only lanes of 32 and 64 bits, and its mask is a vector. */
#define PD_MASKED_TYPE(name, bytes, instruction)                                \
    typedef float name __attribute__((vector_size(bytes)));                     \
    typedef int name##_mask __attribute__((vector_size(bytes)));                \
    PD_INLINE name name##_load(const void *from, name##_mask mask) {            \
        return __builtin_ia32_maskload##instruction(from, mask);                \
    }                                                                           \
    PD_INLINE void name##_store(void *to, name##_mask mask, name x) {           \
        __builtin_ia32_maskstore##instruction(to, mask, x);                     \
    }

PD_MASKED_TYPE(pd_32x4, 16, ps)
PD_MASKED_TYPE(pd_32x8, 32, ps256)
PD_MASKED_TYPE(pd_64x4, 32, ps256)

#endif

/* One of those names, for the vector type that is being defined. */
#define PD_X86(suffix) PD_JOIN(PD_JOIN(PD_JOIN(pd_, PD_BITS), PD_JOIN(x, PD_LANES)), suffix)
