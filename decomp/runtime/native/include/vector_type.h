/* The functions of one vector type, whose elements are `PD_SCALAR`s of `PD_BITS` bits. Included once for each.
 * A type that is computed in, not just stored, also names the integer of its size, `PD_INTEGER`.
 * `PD_GREATER(a, b)` may name an instruction for `a > b ? a : b`. */

#define PD_VECTOR PD_TYPE(PD_SCALAR)
#define PD_NAME(suffix) PD_JOIN(PD_VECTOR, suffix)
#define PD_ALL pd_first(PD_LANES, PD_LANES)
#define PD_KNOWN_ALL(lanes) (__builtin_constant_p(lanes) && (lanes) == PD_ALL)

#ifdef PD_INTEGER
#define PD_MASK PD_TYPE(PD_INTEGER)

PD_INLINE PD_VECTOR PD_NAME(_splat)(PD_SCALAR x) { return x - (PD_VECTOR){0}; }

PD_INLINE PD_MASK PD_NAME(_numbers)(void) { return (PD_MASK){PD_JOIN(PD_NUMBERS_, PD_LANES)}; }

PD_INLINE PD_VECTOR PD_NAME(_ramp)(i64 first, i64 step) {
    return PD_CONVERT((PD_INTEGER)first + (PD_INTEGER)step * PD_NAME(_numbers)(), PD_VECTOR);
}

PD_INLINE PD_VECTOR PD_NAME(_blend)(PD_MASK mask, PD_VECTOR a, PD_VECTOR b) {
    return (PD_VECTOR)((mask & (PD_MASK)a) ^ (~mask & (PD_MASK)b)); /* with `|`, gcc misses the masked move */
}

PD_INLINE PD_VECTOR PD_NAME(_select)(PD_TYPE(i32) condition, PD_VECTOR a, PD_VECTOR b) {
    return PD_NAME(_blend)(PD_CONVERT(condition, PD_MASK), a, b);
}

PD_INLINE PD_MASK PD_NAME(_mask)(pd_lanes lanes) {
    const PD_MASK bits = 1 << PD_NAME(_numbers)();
    return (PD_MASK)(((PD_INTEGER)lanes & bits) == bits);
}

PD_INLINE PD_VECTOR PD_NAME(_choose)(pd_lanes lanes, PD_VECTOR a, PD_VECTOR b) {
    if (PD_KNOWN_ALL(lanes)) return a;
#ifdef PD_MASK_REGISTERS
    return (PD_VECTOR)PD_X86(_choose)(lanes, (PD_X86())a, (PD_X86())b);
#else
    return PD_NAME(_blend)(PD_NAME(_mask)(lanes), a, b);
#endif
}

/* NaN if either is. */
PD_INLINE PD_VECTOR PD_NAME(_max)(PD_VECTOR a, PD_VECTOR b) {
    const PD_VECTOR same = b;
#ifdef PD_GREATER
    return PD_NAME(_blend)((PD_MASK)(b != same), b, PD_GREATER(b, a));
#else
    return PD_NAME(_blend)((PD_MASK)((b > a) | (b != same)), b, a);
#endif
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

#include "vector_moves.h"

#undef PD_VECTOR
#undef PD_NAME
#undef PD_MASK
#undef PD_ALL
#undef PD_KNOWN_ALL
#undef PD_SCALAR
#undef PD_BITS
#undef PD_INTEGER
#undef PD_GREATER
