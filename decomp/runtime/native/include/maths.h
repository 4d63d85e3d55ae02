/* Functions of f32 vectors, within a few units in the last place.
 *
 * Each is written once, for wide vectors. Slim vectors and scalars go through the same code, so a value has the
 * same bits wherever it is recomputed. */
#ifndef PD_MATHS_H
#define PD_MATHS_H

#include "vectors.h"

#if defined(PD_MASK_REGISTERS) || (defined(__AVX2__) && defined(__FMA__))
#define PD_FUSES_PRODUCTS 1
#endif

PD_INLINE wide_f32 pd_fma(wide_f32 a, wide_f32 b, wide_f32 c) {
#if defined(PD_MASK_REGISTERS)
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, PD_CURRENT_ROUNDING);
#elif defined(PD_FUSES_PRODUCTS)
    return __builtin_ia32_vfmaddps256(a, b, c);
#else
    return a * b + c;
#endif
}

/* The coefficients are in rising order. They are taken in pairs, which halves the chain of dependent steps. */
PD_INLINE wide_f32 pd_polynomial(wide_f32 x, const f32 *coefficients, int count) {
    const wide_f32 square = x * x;
    wide_f32 sum = wide_f32_splat(coefficients[count - 1]);
    if (count % 2 == 0) sum = pd_fma(sum, x, wide_f32_splat(coefficients[count - 2]));
    PD_UNROLL for (int at = (count - 1) / 2 * 2 - 2; at >= 0; at -= 2)
        sum = pd_fma(sum, square, pd_fma(wide_f32_splat(coefficients[at + 1]), x, wide_f32_splat(coefficients[at])));
    return sum;
}

/* NaN stays. */
PD_INLINE wide_f32 pd_at_most(wide_f32 x, f32 limit) {
#if defined(PD_MASK_REGISTERS) && defined(__clang__)
    return __builtin_ia32_minps512(wide_f32_splat(limit), x, PD_CURRENT_ROUNDING);
#elif defined(PD_MASK_REGISTERS)
    return __builtin_ia32_minps512_mask(wide_f32_splat(limit), x, x, -1, PD_CURRENT_ROUNDING);
#elif defined(__AVX2__)
    return __builtin_ia32_minps256(wide_f32_splat(limit), x);
#else
    return wide_f32_select(x > limit, wide_f32_splat(limit), x);
#endif
}

PD_INLINE wide_f32 pd_magnitude(wide_f32 x) { return (wide_f32)((wide_i32)x & INT32_MAX); }

PD_INLINE wide_f32 pd_with_sign_of(wide_f32 x, wide_f32 source) {
    return (wide_f32)((wide_i32)pd_magnitude(x) | ((wide_i32)source & INT32_MIN));
}

#define PD_ROUNDER 0x1.8p23f /* so large that a sum with it has no fraction */
#define PD_LN2_HIGH 0.693359375f /* few bits, so that its multiples are exact */
#define PD_LN2_LOW (-2.12194440e-4f)

/* Returns the whole number n that is nearest to x / log(2), and puts n + `bias` in the low bits of `bits`. */
PD_INLINE wide_f32 pd_halvings(wide_f32 x, f32 bias, wide_u32 *bits) {
    const wide_f32 rounder = wide_f32_splat(PD_ROUNDER + bias);
    const wide_f32 shifted = pd_fma(x, wide_f32_splat(1.44269504f), rounder);
    *bits = (wide_u32)shifted;
    return shifted - rounder;
}

/* e^x - 1, for |x| up to log(2) / 2. */
PD_INLINE wide_f32 pd_small_expm1(wide_f32 x) {
    static const f32 series[] = {0.49999997f, 0.166665435f, 0.0416672006f, 0.00836660061f, 0.00138825178f};
    return pd_fma(x * x, pd_polynomial(x, series, 5), x);
}

/* Where no instruction scales by 2^n, that is made of two factors, so that a result may be subnormal or infinite. */
PD_INLINE wide_f32 wide_f32_exp(wide_f32 x) {
    const wide_i32 vanishes = x < -104.0f; /* kept out of the arithmetic, where an underflow is slow */
    x = (wide_f32)(~vanishes & (wide_i32)pd_at_most(x, 89.0f));
    wide_u32 bits;
    const wide_f32 n = pd_halvings(x, 2 * 127, &bits);
    const wide_f32 rest = pd_fma(n, wide_f32_splat(-PD_LN2_LOW), pd_fma(n, wide_f32_splat(-PD_LN2_HIGH), x));
#ifdef PD_MASK_REGISTERS
    const wide_f32 near_one = pd_small_expm1(rest) + 1.0f;
    return __builtin_ia32_scalefps512_mask(near_one, n, (wide_f32){0}, pd_lanes_of(~vanishes), PD_CURRENT_ROUNDING);
#else
    const wide_u32 half = bits >> 1 << 23;
    const wide_f32 first = (wide_f32)half, second = (wide_f32)((wide_u32)~vanishes & ((bits << 23) - half));
    return pd_fma(pd_small_expm1(rest), first, first) * second;
#endif
}

/* e^x - 1, for |x| below 80. Far from 0 it loses a few bits, which tanh and erf have no use for. */
PD_INLINE wide_f32 pd_expm1(wide_f32 x) {
    wide_u32 bits;
    const wide_f32 rest = pd_fma(pd_halvings(x, 127, &bits), wide_f32_splat(-(PD_LN2_HIGH + PD_LN2_LOW)), x);
    const wide_f32 scale = (wide_f32)(bits << 23);
    return pd_fma(pd_small_expm1(rest), scale, scale - 1.0f);
}

PD_INLINE wide_f32 wide_f32_tanh(wide_f32 x) {
    const wide_f32 grown = pd_expm1(2.0f * pd_at_most(pd_magnitude(x), 10.0f));
    return pd_with_sign_of(grown / (grown + 2.0f), x);
}

#ifdef PD_FUSES_PRODUCTS
/* A minimax fit around each of eight points, up to where erf rounds to 1. A register holds one coefficient of each. */
PD_INLINE wide_f32 wide_f32_erf(wide_f32 x) {
    static const wide_f32 fits[] = {
        {0.0f, 0.547528446f, 0.867058277f, 0.975797713f, 0.997345984f, 0.999827683f, 0.999993443f,
         0.999999881f},
        {1.12837923f, 0.85091418f, 0.364903331f, 0.0889876038f, 0.0123408204f, 0.000973238086f,
         4.36470909e-05f, 1.11392637e-06f},
        {-1.14220541e-06f, -0.452047884f, -0.38771084f, -0.141823664f, -0.0262269191f, -0.00258179591f,
         -0.000137583585f, -4.14039869e-06f},
        {-0.376075894f, -0.123570271f, 0.152941093f, 0.121046506f, 0.033040043f, 0.00425278069f,
         0.000280871871f, 9.80367531e-06f},
        {-0.000818502391f, 0.183466896f, 0.0480282344f, -0.0491746403f, -0.0262803789f, -0.00490829023f,
         -0.000457389047f, -1.69373798e-05f},
        {0.118857235f, -0.000994354603f, -0.064764522f, -0.005641344f, 0.0123346187f, 0.0038609195f,
         0.000443599536f, 2.47994903e-05f},
        {-0.0205653738f, -0.0475431681f, 0.00958766881f, 0.0156962778f, -0.00236503338f, -0.00100902014f,
         0.000153074769f, -2.49567456e-05f},
    };
    const f32 spacing = 17.0f / 32;
    const wide_f32 size = pd_at_most(pd_magnitude(x), 3.98f);
    const wide_f32 shifted = pd_fma(size, wide_f32_splat(1 / spacing), wide_f32_splat(PD_ROUNDER));
    const wide_f32 rest = pd_fma(shifted - PD_ROUNDER, wide_f32_splat(-spacing), size);
    const wide_i32 nearest = (wide_i32)shifted & (PD_WIDE_LANES - 1);
    wide_f32 sum = PD_PERMUTE(fits[6], nearest);
    PD_UNROLL for (int power = 5; power >= 0; power--) sum = pd_fma(sum, rest, PD_PERMUTE(fits[power], nearest));
    return pd_with_sign_of(sum, x);
}
#else
/* A minimax fit of log(erfc(x)) / x on [0, 4], beyond which erf rounds to 1. */
PD_INLINE wide_f32 wide_f32_erf(wide_f32 x) {
    static const f32 fit[] = {-1.12837923f,     -0.636616468f,   -0.102814443f,   0.0193218142f,
                              -0.000205848803f, -0.00125165365f, 0.000380968646f, -4.07036714e-05f};
    const wide_f32 size = pd_at_most(pd_magnitude(x), 4.0f);
    return pd_with_sign_of(pd_expm1(size * pd_polynomial(size, fit, 8)), x);
}
#endif

/* x = 2^n (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(f / (2 + f)). */
PD_INLINE wide_f32 wide_f32_log(wide_f32 x) {
    static const f32 series[] = {2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9};
    const u32 root_half = 0x3f3504f3;
    const wide_i32 subnormal = x < 0x1p-126f;
    const wide_u32 bits = (wide_u32)wide_f32_select(subnormal, x * 0x1p24f, x) - root_half;
    const wide_f32 n = PD_CONVERT(((wide_i32)bits >> 23) - (subnormal & 24), wide_f32);
    const wide_f32 f = (wide_f32)((bits & 0x7fffff) + root_half) - 1.0f, s = f / (2.0f + f), square = s * s;
    const wide_f32 correction = s * pd_fma(square, pd_polynomial(square, series, 4), -f);
    const wide_f32 result =
        pd_fma(n, wide_f32_splat(PD_LN2_HIGH), f + pd_fma(n, wide_f32_splat(PD_LN2_LOW), correction));
    const wide_f32 not_positive = wide_f32_select(x == 0.0f, wide_f32_splat(-INFINITY), wide_f32_splat(NAN));
    return wide_f32_select(x > 0.0f, wide_f32_select(x < INFINITY, result, x), not_positive);
}

#include "maths_angles.h"
#include "maths_power.h"

/* The 16-bit floats are held as their bits. Both narrowings round to nearest, ties to even. */

PD_INLINE wide_f32 wide_f32_from_bf16(wide_i32 bits) { return (wide_f32)((wide_u32)bits << 16); }

PD_INLINE wide_i32 wide_f32_to_bf16(wide_f32 x) {
    const wide_u32 bits = (wide_u32)x, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return wide_i32_select(pd_magnitude(x) <= INFINITY, (wide_i32)rounded, (wide_i32)(bits >> 16 | 0x40));
}

/* The word that holds both, which are bf16 numbers, for pd_contract_pairs. */
PD_INLINE wide_f32 wide_f32_pair(wide_f32 x, wide_f32 y) { return (wide_f32)((wide_u32)x >> 16 | ((wide_u32)y & 0xffff0000)); }
PD_INLINE f32 f32_pair(f32 x, f32 y) { return wide_f32_pair(wide_f32_splat(x), wide_f32_splat(y))[0]; }
#define slim_f32_pair(x, y) PD_EACH_LANE2(f32_pair, x, y)

PD_INLINE wide_f32 wide_f32_from_f16(wide_i32 bits) {
    const wide_i32 size = bits & 0x7fff;
    const wide_i32 normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
    const wide_f32 result = wide_f32_select(size < 0x400, PD_CONVERT(size, wide_f32) * 0x1p-24f, (wide_f32)normal);
    return pd_with_sign_of(result, wide_f32_from_bf16(bits));
}

PD_INLINE wide_i32 wide_f32_to_f16(wide_f32 x) {
    const wide_f32 size = pd_at_most(pd_magnitude(x), 65536.0f);
    const wide_u32 bits = (wide_u32)size, normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    const wide_i32 subnormal = (wide_i32)(size + 0.5f) - 0x3f000000; /* the sum's last place is f16's smallest */
    const wide_i32 result = wide_i32_select(size < 0x1p-14f, subnormal, (wide_i32)normal);
    return wide_i32_select(size <= INFINITY, result, wide_i32_splat(0x7e00)) | ((wide_i32)x >> 16 & 0x8000);
}

/* The hash behind the primitive `uniform`. */

PD_INLINE wide_u32 pd_mix(wide_u32 x) {
    x = (x ^ x >> 16) * 0x21f0aaad;
    x = (x ^ x >> 15) * 0x735a2d97;
    return x ^ x >> 15;
}

PD_OUTLINE __attribute__((const)) u64 pd_random_key(i64 seed, i32 stream) {
    const u32 low = (u32)seed, high = (u32)((u64)seed >> 32);
    const wide_u32 first = pd_mix(pd_mix(pd_mix((wide_u32)wide_i32_splat(stream) + 0x9e3779b9) ^ low) ^ high);
    return (u64)pd_mix(first + low)[0] << 32 | first[0];
}

PD_INLINE wide_f32 wide_f32_uniform(u64 key, wide_i32 position) {
    const wide_u32 bits = pd_mix(pd_mix((wide_u32)position ^ (u32)key) + (u32)(key >> 32));
    return PD_CONVERT((wide_i32)(bits >> 8), wide_f32) * 0x1p-24f;
}

#define PD_NARROWER_FORMS(result, name, argument, parameters, ...)                         \
    PD_INLINE slim_##result slim_f32_##name parameters(slim_##argument x) {                \
        const wide_##argument twice = {PD_SLIM_ELEMENTS(x, 0), PD_SLIM_ELEMENTS(x, 0)};    \
        const wide_##result whole = wide_f32_##name(__VA_ARGS__ twice);                    \
        return PD_LOW_HALF(whole, slim_##result);                                          \
    }                                                                                      \
    PD_OUTLINE __attribute__((const)) result f32_##name parameters(argument x) {           \
        return wide_f32_##name(__VA_ARGS__ wide_##argument##_splat(x))[0];                 \
    }
#define PD_ALONE(x) (x)
#define PD_AFTER_KEY(x) (u64 key, x)

PD_NARROWER_FORMS(f32, exp, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, log, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, tanh, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, erf, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, sin, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, cos, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, atan, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, from_f16, i32, PD_ALONE, )
PD_NARROWER_FORMS(f32, from_bf16, i32, PD_ALONE, )
PD_NARROWER_FORMS(i32, to_f16, f32, PD_ALONE, )
PD_NARROWER_FORMS(i32, to_bf16, f32, PD_ALONE, )
PD_NARROWER_FORMS(f32, uniform, i32, PD_AFTER_KEY, key, )

#endif
