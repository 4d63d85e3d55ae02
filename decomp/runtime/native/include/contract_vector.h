/* Vectors of `pdc_real`: all the code that differs between instruction sets. */

#define pdc_vector PDC_TYPED(pdc_vector)
#define pdc_mask PDC_TYPED(pdc_mask)
#define pdc_load PDC_TYPED(pdc_load)
#define pdc_store PDC_TYPED(pdc_store)
#define pdc_splat PDC_TYPED(pdc_splat)
#define pdc_fma PDC_TYPED(pdc_fma)
#define pdc_add_product PDC_TYPED(pdc_add_product)
#define pdc_mask_of PDC_TYPED(pdc_mask_of)
#define pdc_fma_lanes PDC_TYPED(pdc_fma_lanes)
#define pdc_load_lanes PDC_TYPED(pdc_load_lanes)
#define pdc_store_lanes PDC_TYPED(pdc_store_lanes)
#define pdc_reorder PDC_TYPED(pdc_reorder)
#define pdc_compress PDC_TYPED(pdc_compress)
#define pdc_expand PDC_TYPED(pdc_expand)
#define pdc_gather PDC_TYPED(pdc_gather)
#define pdc_scatter PDC_TYPED(pdc_scatter)
#define pdc_collect PDC_TYPED(pdc_collect)
#define pdc_spread PDC_TYPED(pdc_spread)
#define pdc_transpose PDC_TYPED(pdc_transpose)
#define pdc_total PDC_TYPED(pdc_total)

#define PDC_WIDTH (PDC_VECTOR_BYTES / PDC_REAL_BYTES)
#define PDC_ALL_LANES pdc_first_lanes(PDC_WIDTH)
#define PDC_EACH_LANE(lane, lanes) \
    for (pdc_lanes left = (lanes), lane; left && (lane = (pdc_lanes)__builtin_ctz(left), 1); left &= left - 1)

#undef PDC_X86
#undef PDC_LOW_HALVES
#undef PDC_HIGH_HALVES

#if PDC_VECTOR_BYTES == 64 && PDC_REAL_BYTES == 4
#define PDC_X86(name) _mm512_##name##_ps
#elif PDC_VECTOR_BYTES == 64
#define PDC_X86(name) _mm512_##name##_pd
#elif PDC_VECTOR_BYTES == 32 && PDC_REAL_BYTES == 4
#define PDC_X86(name) _mm256_##name##_ps
#elif PDC_VECTOR_BYTES == 32
#define PDC_X86(name) _mm256_##name##_pd
#endif

/* The lane numbers that interleave two vectors. */
#if PDC_WIDTH == 16
#define PDC_LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define PDC_HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif PDC_WIDTH == 8
#define PDC_LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define PDC_HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#elif PDC_WIDTH == 4
#define PDC_LOW_HALVES 0, 4, 1, 5
#define PDC_HIGH_HALVES 2, 6, 3, 7
#else
#define PDC_LOW_HALVES 0, 2
#define PDC_HIGH_HALVES 1, 3
#endif

#ifdef __clang__
#define PDC_SHUFFLE(x, y, lanes) __builtin_shufflevector(x, y, lanes)
#else
#define PDC_SHUFFLE(x, y, lanes) __builtin_shuffle(x, y, (pdc_mask){lanes})
#endif

typedef pdc_real pdc_vector __attribute__((vector_size(PDC_VECTOR_BYTES)));
#if PDC_REAL_BYTES == 4
typedef int32_t pdc_mask __attribute__((vector_size(PDC_VECTOR_BYTES)));
#else
typedef int64_t pdc_mask __attribute__((vector_size(PDC_VECTOR_BYTES)));
#endif

PDC_INLINE pdc_vector pdc_load(const pdc_real *from) {
    pdc_vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

PDC_INLINE void pdc_store(pdc_real *to, pdc_vector v) { memcpy(to, &v, sizeof v); }

/* Subtracting zero changes no value, not even -0, so only the broadcast is left. */
PDC_INLINE pdc_vector pdc_splat(pdc_real x) {
#if PDC_IS_PAIR
    return _mm512_set1_ps(x); /* its bits may be those of a signalling NaN */
#else
    return x - (pdc_vector){0};
#endif
}

/* x * y + sum, fused wherever the processor can, whatever the compiler's flags say. */
PDC_INLINE pdc_vector pdc_fma(pdc_vector x, pdc_vector y, pdc_vector sum) {
#if PDC_IS_PAIR
    return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)y);
#elif defined(PDC_X86)
    return PDC_X86(fmadd)(x, y, sum);
#elif defined(__aarch64__) && PDC_REAL_BYTES == 4
    return (pdc_vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)x, (float32x4_t)y);
#elif defined(__aarch64__)
    return (pdc_vector)vfmaq_f64((float64x2_t)sum, (float64x2_t)x, (float64x2_t)y);
#else
    return x * y + sum;
#endif
}

PDC_INLINE pdc_real pdc_add_product(pdc_real x, pdc_real y, pdc_real sum) {
    return PDC_IS_PAIR ? pdc_fma(pdc_splat(x), pdc_splat(y), pdc_splat(sum))[0] : sum + x * y;
}

PDC_INLINE pdc_mask pdc_mask_of(pdc_lanes lanes) {
    pdc_mask bits = {0};
    PDC_UNROLL
    for (int lane = 0; lane < PDC_WIDTH; lane++) bits[lane] = 1 << lane;
    return (pdc_mask)((bits & (int32_t)lanes) == bits);
}

/* Adds x * y to `sum` in the given lanes. Without mask registers, x and y have to be zero in the others. */
PDC_INLINE pdc_vector pdc_fma_lanes(pdc_vector x, pdc_vector y, pdc_vector sum, pdc_lanes lanes PD_UNUSED) {
#if PDC_IS_PAIR
    return _mm512_mask_dpbf16_ps(sum, (__mmask16)lanes, (__m512bh)x, (__m512bh)y);
#elif PDC_VECTOR_BYTES == 64
    return PDC_X86(mask3_fmadd)(x, y, sum, lanes);
#else
    return pdc_fma(x, y, sum);
#endif
}

/* Reads only the given lanes; the others are zero. */
PDC_INLINE pdc_vector pdc_load_lanes(const pdc_real *from, pdc_lanes lanes) {
#if PDC_VECTOR_BYTES == 64
    return PDC_X86(maskz_loadu)(lanes, from);
#elif PDC_VECTOR_BYTES == 32
    return PDC_X86(maskload)(from, (__m256i)pdc_mask_of(lanes));
#else
    if (lanes == PDC_ALL_LANES) return pdc_load(from);
    pdc_vector v = {0};
    PDC_EACH_LANE(lane, lanes) v[lane] = from[lane];
    return v;
#endif
}

/* Writes only the given lanes. */
PDC_INLINE void pdc_store_lanes(pdc_real *to, pdc_vector v, pdc_lanes lanes) {
#if PDC_VECTOR_BYTES == 64
    PDC_X86(mask_storeu)(to, lanes, v);
#else
    if (lanes == PDC_ALL_LANES)
        pdc_store(to, v);
#if PDC_VECTOR_BYTES == 32
    else
        PDC_X86(maskstore)(to, (__m256i)pdc_mask_of(lanes), v);
#else
    else
        PDC_EACH_LANE(lane, lanes) to[lane] = v[lane];
#endif
#endif
}

#if PDC_VECTOR_BYTES == 32
PDC_INLINE pdc_vector pdc_reorder(pdc_vector v, const uint32_t *orders, pdc_lanes lanes) {
    if (PDC_WIDTH == 4) lanes = 3 * ((lanes & 1) | (lanes & 2) << 1 | (lanes & 4) << 2 | (lanes & 8) << 3);
    const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    return (pdc_vector)_mm256_permutevar8x32_ps((__m256)v, _mm256_srlv_epi32(_mm256_set1_epi32((int)orders[lanes]), shifts));
}
#endif

/* Moves the given lanes to the front. What follows them is zero, or a copy of a lane. */
PDC_INLINE pdc_vector pdc_compress(pdc_vector v, pdc_lanes lanes) {
#if PDC_VECTOR_BYTES == 64
    return PDC_X86(maskz_compress)(lanes, v);
#elif PDC_VECTOR_BYTES == 32
    return pdc_reorder(v, pdc_compressions, lanes);
#else
    pdc_vector front = {0};
    int next = 0;
    PDC_EACH_LANE(lane, lanes) front[next++] = v[lane];
    return front;
#endif
}

/* Moves the first lanes to the given ones; the others are zero. */
PDC_INLINE pdc_vector pdc_expand(pdc_vector v, pdc_lanes lanes) {
#if PDC_VECTOR_BYTES == 64
    return PDC_X86(maskz_expand)(lanes, v);
#elif PDC_VECTOR_BYTES == 32
    return (pdc_vector)((pdc_mask)pdc_reorder(v, pdc_expansions, lanes) & pdc_mask_of(lanes));
#else
    pdc_vector apart = {0};
    int next = 0;
    PDC_EACH_LANE(lane, lanes) apart[lane] = v[next++];
    return apart;
#endif
}

/* Fills the window's lanes from elements that are `stride` apart; the others are zero. */
PDC_INLINE pdc_vector pdc_gather(const pdc_real *from, int64_t stride, pdc_window window) {
    if (stride == 1 && window.count == PDC_WIDTH) return pdc_load(from);
    if (stride == 1) return pdc_expand(pdc_load_lanes(from, pdc_first_lanes(window.count)), window.lanes);
    pdc_vector v = {0};
    int64_t point = 0;
    PDC_EACH_LANE(lane, window.lanes) v[lane] = from[point++ * stride];
    return v;
}

/* Writes the window's lanes to elements that are `stride` apart. */
PDC_INLINE void pdc_scatter(pdc_real *to, int64_t stride, pdc_vector v, pdc_window window) {
    if (stride == 1 && window.count == PDC_WIDTH) {
        pdc_store(to, v);
        return;
    }
    v = pdc_compress(v, window.lanes);
    if (stride == 1) {
        pdc_store_lanes(to, v, pdc_first_lanes(window.count));
    } else if (stride == 2 && PDC_VECTOR_BYTES == 64) {
        const pdc_lanes even = 0x55555555 & pdc_first_lanes(2 * window.count - 1);
        pdc_store_lanes(to, PDC_SHUFFLE(v, v, PDC_LOW_HALVES), even & PDC_ALL_LANES);
        if (even >> PDC_WIDTH)
            pdc_store_lanes(to + PDC_WIDTH, PDC_SHUFFLE(v, v, PDC_HIGH_HALVES), even >> PDC_WIDTH);
    } else {
        for (int point = 0; point < window.count; point++) to[point * stride] = v[point];
    }
}

/* The points of a window at `from`, in the first lanes. */
PDC_INLINE pdc_vector pdc_collect(const pdc_real *from, pdc_window window) {
    if (window.count == PDC_WIDTH) return pdc_load(from);
    return pdc_compress(pdc_load_lanes(from, window.lanes), window.lanes);
}

/* Copies consecutive elements to the points of a window at `to`. */
PDC_INLINE void pdc_spread(pdc_real *to, const pdc_real *from, pdc_window window) {
    pdc_store_lanes(to, pdc_gather(from, 1, window), window.lanes);
}

/* Each round of interleaving rotates the bits of (vector, lane) by one. AVX2 interleaves quickly only within each half
 * of a vector, so there the halves are exchanged first. */
PDC_INLINE void pdc_transpose(pdc_vector square[PDC_WIDTH]) {
    const int side = PDC_VECTOR_BYTES == 32 ? PDC_WIDTH / 2 : PDC_WIDTH;
#if PDC_VECTOR_BYTES == 32
    PDC_UNROLL
    for (int i = 0; i < side; i++) {
        const pdc_vector upper = square[i], lower = square[i + side];
        square[i] = PDC_X86(permute2f128)(upper, lower, 0x20);
        square[i + side] = PDC_X86(permute2f128)(upper, lower, 0x31);
    }
#endif
    PDC_UNROLL
    for (int round = 0; round < __builtin_ctz(side); round++) {
        pdc_vector mixed[PDC_WIDTH];
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i += 2) {
            const pdc_vector *pair = square + i / side * side + i % side / 2;
#if PDC_VECTOR_BYTES == 32
            mixed[i] = PDC_X86(unpacklo)(pair[0], pair[side / 2]);
            mixed[i + 1] = PDC_X86(unpackhi)(pair[0], pair[side / 2]);
#else
            mixed[i] = PDC_SHUFFLE(pair[0], pair[side / 2], PDC_LOW_HALVES);
            mixed[i + 1] = PDC_SHUFFLE(pair[0], pair[side / 2], PDC_HIGH_HALVES);
#endif
        }
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH; i++) square[i] = mixed[i];
    }
}

/* The sum of the lanes. */
PDC_INLINE pdc_real pdc_total(pdc_vector v) {
    PDC_UNROLL
    for (int round = 0; round < __builtin_ctz(PDC_WIDTH); round++)
        v = PDC_SHUFFLE(v, v, PDC_LOW_HALVES) + PDC_SHUFFLE(v, v, PDC_HIGH_HALVES);
    return v[0];
}
