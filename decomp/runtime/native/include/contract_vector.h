/* Vectors of `pdc_real`: all the code that differs between instruction sets. */

#define pdc_vector PDC_TYPED(pdc_vector)
#define pdc_mask PDC_TYPED(pdc_mask)
#define pdc_load PDC_TYPED(pdc_load)
#define pdc_store PDC_TYPED(pdc_store)
#define pdc_splat PDC_TYPED(pdc_splat)
#define pdc_fma PDC_TYPED(pdc_fma)
#define pdc_mask_of PDC_TYPED(pdc_mask_of)
#define pdc_fma_lanes PDC_TYPED(pdc_fma_lanes)
#define pdc_load_lanes PDC_TYPED(pdc_load_lanes)
#define pdc_store_lanes PDC_TYPED(pdc_store_lanes)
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
#undef PDC_X86_VECTOR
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
PDC_INLINE pdc_vector pdc_splat(pdc_real x) { return x - (pdc_vector){0}; }

/* x * y + sum, fused wherever the processor can, whatever the compiler's flags say. */
PDC_INLINE pdc_vector pdc_fma(pdc_vector x, pdc_vector y, pdc_vector sum) {
#if defined(PDC_X86)
    return PDC_X86(fmadd)(x, y, sum);
#elif defined(__aarch64__) && PDC_REAL_BYTES == 4
    return (pdc_vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)x, (float32x4_t)y);
#elif defined(__aarch64__)
    return (pdc_vector)vfmaq_f64((float64x2_t)sum, (float64x2_t)x, (float64x2_t)y);
#else
    return x * y + sum;
#endif
}

PDC_INLINE pdc_mask pdc_mask_of(pdc_lanes lanes) {
    pdc_mask bits = {0};
    PDC_UNROLL
    for (int lane = 0; lane < PDC_WIDTH; lane++) bits[lane] = 1 << lane;
    return (pdc_mask)((bits & (int32_t)lanes) != 0);
}

/* Adds x * y to `sum` in the given lanes. In the others x is zero, and y may be anything. */
PDC_INLINE pdc_vector pdc_fma_lanes(pdc_vector x, pdc_vector y, pdc_vector sum, pdc_lanes lanes) {
#if PDC_VECTOR_BYTES == 64
    return PDC_X86(mask3_fmadd)(x, y, sum, lanes);
#else
    return pdc_fma(x, (pdc_vector)((pdc_mask)y & pdc_mask_of(lanes)), sum);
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
    else
        PDC_EACH_LANE(lane, lanes) to[lane] = v[lane];
#endif
}

/* Fills the window's lanes from elements that are `stride` apart; the others are zero. */
PDC_INLINE pdc_vector pdc_gather(const pdc_real *from, int64_t stride, pdc_window window) {
    if (stride == 1 && window.count == PDC_WIDTH) return pdc_load(from);
#if PDC_VECTOR_BYTES == 64
    if (stride == 1)
        return PDC_X86(maskz_expand)(window.lanes, pdc_load_lanes(from, pdc_first_lanes(window.count)));
#endif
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
#if PDC_VECTOR_BYTES == 64
    if (stride == 1 || stride == 2) {
        v = PDC_X86(maskz_compress)(window.lanes, v);
        if (stride == 1) {
            pdc_store_lanes(to, v, pdc_first_lanes(window.count));
            return;
        }
        const pdc_lanes even = 0x55555555 & pdc_first_lanes(2 * window.count - 1);
        pdc_store_lanes(to, PDC_SHUFFLE(v, v, PDC_LOW_HALVES), even & PDC_ALL_LANES);
        if (even >> PDC_WIDTH)
            pdc_store_lanes(to + PDC_WIDTH, PDC_SHUFFLE(v, v, PDC_HIGH_HALVES), even >> PDC_WIDTH);
        return;
    }
#endif
    int64_t point = 0;
    PDC_EACH_LANE(lane, window.lanes) to[point++ * stride] = v[lane];
}

/* Copies the points of a window at `from` to consecutive elements. */
PDC_INLINE void pdc_collect(pdc_real *to, const pdc_real *from, pdc_window window) {
    if (window.count == PDC_WIDTH) {
        pdc_store(to, pdc_load(from));
        return;
    }
#if PDC_VECTOR_BYTES == 64
    pdc_scatter(to, 1, pdc_load_lanes(from, window.lanes), window);
#else
    PDC_EACH_LANE(lane, window.lanes) *to++ = from[lane];
#endif
}

/* Copies consecutive elements to the points of a window at `to`. */
PDC_INLINE void pdc_spread(pdc_real *to, const pdc_real *from, pdc_window window) {
    if (window.count == PDC_WIDTH) {
        pdc_store(to, pdc_load(from));
        return;
    }
#if PDC_VECTOR_BYTES == 64
    pdc_store_lanes(to, pdc_gather(from, 1, window), window.lanes);
#else
    PDC_EACH_LANE(lane, window.lanes) to[lane] = *from++;
#endif
}

/* Each round of interleaving rotates the bits of (vector, lane) by one. */
PDC_INLINE void pdc_transpose(pdc_vector square[PDC_WIDTH]) {
    PDC_UNROLL
    for (int round = 0; round < __builtin_ctz(PDC_WIDTH); round++) {
        pdc_vector mixed[PDC_WIDTH];
        PDC_UNROLL
        for (int i = 0; i < PDC_WIDTH / 2; i++) {
            mixed[2 * i] = PDC_SHUFFLE(square[i], square[i + PDC_WIDTH / 2], PDC_LOW_HALVES);
            mixed[2 * i + 1] = PDC_SHUFFLE(square[i], square[i + PDC_WIDTH / 2], PDC_HIGH_HALVES);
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
