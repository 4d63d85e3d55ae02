/* The loads and stores of one vector type. Part of vector_type.h. */

PD_OUTLINE PD_VECTOR PD_NAME(_load_lanes)(const PD_SCALAR *from, i64 step, pd_lanes lanes) {
    PD_VECTOR x = {0};
    for (; lanes; lanes &= lanes - 1) x[__builtin_ctz(lanes)] = from[step * __builtin_ctz(lanes)];
    return x;
}

PD_OUTLINE void PD_NAME(_store_lanes)(PD_SCALAR *to, i64 step, pd_lanes lanes, PD_VECTOR x) {
    for (; lanes; lanes &= lanes - 1) to[step * __builtin_ctz(lanes)] = x[__builtin_ctz(lanes)];
}

PD_INLINE PD_VECTOR PD_NAME(_load_adjacent)(const PD_SCALAR *from, pd_lanes lanes) {
    PD_VECTOR x;
#if defined(PD_MASKED_MOVES) && defined(PD_MASK_REGISTERS)
    if (!PD_KNOWN_ALL(lanes)) return (PD_VECTOR)PD_X86(_load)(from, lanes);
#elif defined(PD_MASKED_MOVES) && defined(PD_INTEGER)
    if (!PD_KNOWN_ALL(lanes)) return (PD_VECTOR)PD_X86(_load)(from, (PD_X86(_mask))PD_NAME(_mask)(lanes));
#else
    if (__builtin_expect(lanes != PD_ALL, 0)) return PD_NAME(_load_lanes)(from, 1, lanes);
#endif
    __builtin_memcpy(&x, from, sizeof x);
    return x;
}

PD_INLINE void PD_NAME(_store_adjacent)(PD_SCALAR *to, pd_lanes lanes, PD_VECTOR x) {
    typedef PD_VECTOR unaligned __attribute__((aligned(sizeof(PD_SCALAR))));
#if defined(PD_MASKED_MOVES) && defined(PD_MASK_REGISTERS)
    if (!PD_KNOWN_ALL(lanes))
        PD_X86(_store)(to, lanes, (PD_X86())x);
#elif defined(PD_MASKED_MOVES) && defined(PD_INTEGER)
    if (lanes != PD_ALL) /* worth the branch: AMD's masked stores are slow */
        PD_X86(_store)(to, (PD_X86(_mask))PD_NAME(_mask)(lanes), (PD_X86())x);
#else
    if (__builtin_expect(lanes != PD_ALL, 0))
        PD_NAME(_store_lanes)(to, 1, lanes, x);
#endif
    else
        *(unaligned *)to = x;
}

/* The elements `from[step*lane]` in the given lanes, and 0 in the others, whose memory is not touched. */
PD_INLINE PD_VECTOR PD_NAME(_load)(const PD_SCALAR *from, i64 step, pd_lanes lanes) {
    if (step == 1) return PD_NAME(_load_adjacent)(from, lanes);
#ifdef PD_INTEGER
    if (__builtin_constant_p(step) && step == -1 && lanes == PD_ALL)
        return PD_PERMUTE(PD_NAME(_load_adjacent)(from - (PD_LANES - 1), PD_ALL), PD_LANES - 1 - PD_NAME(_numbers)());
#endif
#if defined(PD_MASKED_MOVES) && defined(PD_INTEGER)
    if (__builtin_constant_p(step) && step == 2) {
        /* The first half is in the even lanes of one vector, and the second in the odd lanes of another. */
        const PD_MASK numbers = PD_NAME(_numbers)();
        const pd_lanes even = PD_KNOWN_ALL(lanes) ? PD_ALL : pd_spread(lanes);
        const pd_lanes odd = PD_KNOWN_ALL(lanes) ? PD_ALL : pd_spread(lanes >> PD_LANES / 2) << 1;
        const PD_VECTOR mixed = PD_NAME(_blend)((PD_MASK)((numbers & 1) == 0), PD_NAME(_load_adjacent)(from, even),
                                                PD_NAME(_load_adjacent)(from + PD_LANES - 1, odd));
        return PD_PERMUTE(mixed, (2 * numbers & (PD_LANES - 1)) - (PD_MASK)(numbers >= PD_LANES / 2));
    }
#endif
    if (lanes != PD_ALL) return PD_NAME(_load_lanes)(from, step, lanes);
    PD_VECTOR x = {0};
    PD_UNROLL for (int lane = 0; lane < PD_LANES; lane++) x[lane] = from[step * lane];
    return x;
}

PD_INLINE void PD_NAME(_store)(PD_SCALAR *to, i64 step, pd_lanes lanes, PD_VECTOR x) {
    if (step == 1) {
        PD_NAME(_store_adjacent)(to, lanes, x);
#if defined(PD_MASKED_MOVES) && defined(PD_MASK_REGISTERS) && defined(PD_INTEGER)
    } else if (__builtin_constant_p(step) && step == 2) {
        const PD_MASK pairs = PD_NAME(_numbers)() >> 1;
        PD_NAME(_store_adjacent)(to, pd_spread(lanes), PD_PERMUTE(x, pairs));
        PD_NAME(_store_adjacent)(to + PD_LANES, pd_spread(lanes >> PD_LANES / 2), PD_PERMUTE(x, pairs + PD_LANES / 2));
#endif
    } else if (PD_KNOWN_ALL(lanes)) {
        PD_UNROLL for (int lane = 0; lane < PD_LANES; lane++) to[step * lane] = x[lane];
    } else {
        PD_NAME(_store_lanes)(to, step, lanes, x);
    }
}
