/* The functions of one vector type, whose elements are `PD_SCALAR`s of `PD_BITS` bits. Included once for each.
 * A type that is computed in, not just stored, also names the integer of its size, `PD_INTEGER`. */

#define PD_VECTOR PD_TYPE(PD_SCALAR)
#define PD_NAME(suffix) PD_JOIN(PD_VECTOR, suffix)

PD_OUTLINE PD_VECTOR PD_NAME(_load_lanes)(const PD_SCALAR *from, i64 step, pd_lanes lanes) {
    PD_VECTOR x = {0};
    if (lanes == pd_first(PD_LANES, PD_LANES)) {
        PD_UNROLL for (int lane = 0; lane < PD_LANES; lane++) x[lane] = from[step * lane];
        return x;
    }
    for (; lanes; lanes &= lanes - 1) x[__builtin_ctz(lanes)] = from[step * __builtin_ctz(lanes)];
    return x;
}

PD_OUTLINE void PD_NAME(_store_lanes)(PD_SCALAR *to, i64 step, pd_lanes lanes, PD_VECTOR x) {
    for (; lanes; lanes &= lanes - 1) to[step * __builtin_ctz(lanes)] = x[__builtin_ctz(lanes)];
}

#ifdef PD_MASKED_MOVES
/* Assembly, because the header of intrinsics takes longer to read than most graphs take to build. */
typedef struct { PD_SCALAR elements[PD_LANES]; } PD_NAME(_memory);

PD_INLINE PD_VECTOR PD_NAME(_load_adjacent)(const PD_SCALAR *from, pd_lanes lanes) {
    PD_VECTOR x;
    __asm__("vmovdqu" PD_BITS " %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*(const PD_NAME(_memory) *)from), "Yk"((u16)lanes));
    return x;
}

PD_INLINE void PD_NAME(_store_adjacent)(PD_SCALAR *to, pd_lanes lanes, PD_VECTOR x) {
    __asm__("vmovdqu" PD_BITS " %1, %0%{%2%}" : "+m"(*(PD_NAME(_memory) *)to) : "v"(x), "Yk"((u16)lanes));
}
#else
PD_INLINE PD_VECTOR PD_NAME(_load_adjacent)(const PD_SCALAR *from, pd_lanes lanes) {
    if (__builtin_expect(lanes != pd_first(PD_LANES, PD_LANES), 0)) return PD_NAME(_load_lanes)(from, 1, lanes);
    PD_VECTOR x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
}

PD_INLINE void PD_NAME(_store_adjacent)(PD_SCALAR *to, pd_lanes lanes, PD_VECTOR x) {
    if (__builtin_expect(lanes != pd_first(PD_LANES, PD_LANES), 0))
        PD_NAME(_store_lanes)(to, 1, lanes, x);
    else
        __builtin_memcpy(to, &x, sizeof x);
}
#endif

#ifdef PD_INTEGER
#define PD_MASK PD_TYPE(PD_INTEGER)

PD_INLINE PD_VECTOR PD_NAME(_splat)(PD_SCALAR x) { return x - (PD_VECTOR){0}; }

PD_INLINE PD_MASK PD_NAME(_numbers)(void) {
    static const PD_INTEGER numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    PD_MASK x;
    __builtin_memcpy(&x, numbers, sizeof x);
    return x;
}

PD_INLINE PD_VECTOR PD_NAME(_ramp)(i64 first, i64 step) {
    return PD_CONVERT((PD_INTEGER)first + (PD_INTEGER)step * PD_NAME(_numbers)(), PD_VECTOR);
}

PD_INLINE PD_VECTOR PD_NAME(_blend)(PD_MASK mask, PD_VECTOR a, PD_VECTOR b) {
    return (PD_VECTOR)((mask & (PD_MASK)a) | (~mask & (PD_MASK)b));
}

PD_INLINE PD_VECTOR PD_NAME(_select)(PD_TYPE(i32) condition, PD_VECTOR a, PD_VECTOR b) {
    return PD_NAME(_blend)(PD_CONVERT(condition, PD_MASK), a, b);
}

PD_INLINE PD_VECTOR PD_NAME(_choose)(pd_lanes lanes, PD_VECTOR a, PD_VECTOR b) {
#ifdef PD_MASKED_MOVES
    __asm__("vmovdqa" PD_BITS " %1, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"((u16)lanes));
    return b;
#else
    return PD_NAME(_blend)((PD_MASK)(((PD_INTEGER)(lanes & 0xffff) & (1 << PD_NAME(_numbers)())) != 0), a, b);
#endif
}

/* NaN if either is. */
PD_INLINE PD_VECTOR PD_NAME(_max)(PD_VECTOR a, PD_VECTOR b) {
    const PD_VECTOR same = b;
    return PD_NAME(_blend)((PD_MASK)((b > a) | (b != same)), b, a);
}

PD_INLINE PD_SCALAR PD_NAME(_add_lanes)(PD_VECTOR x) {
    PD_UNROLL for (int half = PD_LANES / 2; half; half /= 2) x += PD_PERMUTE(x, PD_NAME(_numbers)() ^ half);
    return x[0];
}

PD_INLINE PD_SCALAR PD_NAME(_max_lanes)(PD_VECTOR x) {
    PD_UNROLL for (int half = PD_LANES / 2; half; half /= 2)
        x = PD_NAME(_max)(x, PD_PERMUTE(x, PD_NAME(_numbers)() ^ half));
    return x[0];
}
#endif

/* The elements `from[step*lane]` in the given lanes, and 0 in the others, whose memory is not touched. */
PD_INLINE PD_VECTOR PD_NAME(_load)(const PD_SCALAR *from, i64 step, pd_lanes lanes) {
    if (step == 1) return PD_NAME(_load_adjacent)(from, lanes);
#if defined(PD_INTEGER) && defined(PD_MASKED_MOVES)
    if (__builtin_constant_p(step) && step == 2) {
        const PD_MASK numbers = PD_NAME(_numbers)(), even = 2 * numbers & (PD_LANES - 1);
        const PD_VECTOR low = PD_NAME(_load_adjacent)(from, pd_spread(lanes));
        const PD_VECTOR high = PD_NAME(_load_adjacent)(from + PD_LANES, pd_spread(lanes >> PD_LANES / 2));
        return PD_PERMUTE(PD_NAME(_blend)((PD_MASK)((numbers & 1) == 0), low, PD_PERMUTE(high, numbers & ~1)),
                          even - (PD_MASK)(numbers >= PD_LANES / 2));
    }
#endif
    return PD_NAME(_load_lanes)(from, step, lanes);
}

PD_INLINE void PD_NAME(_store)(PD_SCALAR *to, i64 step, pd_lanes lanes, PD_VECTOR x) {
    if (step == 1) {
        PD_NAME(_store_adjacent)(to, lanes, x);
#if defined(PD_INTEGER) && defined(PD_MASKED_MOVES)
    } else if (__builtin_constant_p(step) && step == 2) {
        const PD_MASK pairs = PD_NAME(_numbers)() >> 1;
        PD_NAME(_store_adjacent)(to, pd_spread(lanes), PD_PERMUTE(x, pairs));
        PD_NAME(_store_adjacent)(to + PD_LANES, pd_spread(lanes >> PD_LANES / 2), PD_PERMUTE(x, pairs + PD_LANES / 2));
#endif
    } else {
        PD_NAME(_store_lanes)(to, step, lanes, x);
    }
}

#undef PD_VECTOR
#undef PD_NAME
#undef PD_MASK
#undef PD_SCALAR
#undef PD_BITS
#undef PD_INTEGER
