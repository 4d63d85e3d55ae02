/* x to the power y. Part of maths.h. */

PD_INLINE slim_f64 pd_fma_f64(slim_f64 a, slim_f64 b, slim_f64 c) {
#if defined(PD_MASK_REGISTERS)
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, PD_CURRENT_ROUNDING);
#elif defined(PD_FUSES_PRODUCTS)
    return __builtin_ia32_vfmaddpd256(a, b, c);
#else
    return a * b + c;
#endif
}

PD_INLINE slim_f64 pd_polynomial_f64(slim_f64 x, const f64 *coefficients, int count) {
    slim_f64 sum = slim_f64_splat(coefficients[count - 1]);
    PD_UNROLL for (int at = count - 2; at >= 0; at--) sum = pd_fma_f64(sum, x, slim_f64_splat(coefficients[at]));
    return sum;
}

/* 2^(y log2(x)), for x positive and finite. In f64 it is so near that a result which f32 can hold comes out exact. */
PD_INLINE slim_f32 pd_positive_power(slim_f32 x, slim_f32 y) {
    static const f64 log_fit[] = {2.88539008179011, 0.961796673279307, 0.577083597181908, 0.411671999309288,
                                  0.340743104987043};
    static const f64 exp_fit[] = {0.999999999961683,   0.693147180728452,   0.240226511981567,    0.0555041035343007,
                                  0.00961802725375958, 0.00133339225780416, 0.000154692911186971, 1.52019182477126e-05};
    const u64 root_half = 0x3fe6a09e667f3bcd, fraction = ((u64)1 << 52) - 1;
    const f64 rounder = 0x1.8p52 + 1023; /* a sum with it has a whole number, as an exponent, in its low bits */
    const slim_u64 bits = (slim_u64)slim_f32_widen(x) - root_half + ((u64)1023 << 52);
    const slim_f64 doublings = (slim_f64)(bits >> 52 | (slim_u64)slim_f64_splat(0x1.8p52)) - rounder;
    const slim_f64 near_one = (slim_f64)((bits & fraction) + root_half), s = (near_one - 1) / (near_one + 1);
    const slim_f64 exponent = slim_f32_widen(y) * pd_fma_f64(s, pd_polynomial_f64(s * s, log_fit, 5), doublings);
    const slim_f64 limit = slim_f64_splat(200);
    const slim_f64 above = slim_f64_blend((slim_i64)(exponent < -limit), -limit, exponent);
    const slim_f64 within = slim_f64_blend((slim_i64)(exponent > limit), limit, above), shifted = within + rounder;
    const slim_f64 power = pd_polynomial_f64(within - (shifted - rounder), exp_fit, 8);
    return PD_CONVERT(power * (slim_f64)((slim_u64)shifted << 52), slim_f32);
}

/* Zeros, infinities, NaN and negative bases count as in C. */
PD_INLINE wide_f32 wide_f32_pow(wide_f32 x, wide_f32 y) {
    const wide_f32 base = pd_magnitude(x), zero = {0};
    const slim_f32 low = pd_positive_power(PD_LOW_HALF(base, slim_f32), PD_LOW_HALF(y, slim_f32));
    const slim_f32 high = pd_positive_power(PD_HIGH_HALF(base, slim_f32), PD_HIGH_HALF(y, slim_f32));
    const wide_f32 ordinary = {PD_SLIM_ELEMENTS(low, 0), PD_SLIM_ELEMENTS(high, 0)};
    const wide_f32 extreme = wide_f32_select((base > 1.0f) ^ (y > 0.0f), zero, wide_f32_splat(INFINITY));
    wide_f32 size = wide_f32_select((base == 0.0f) | (base == INFINITY), extreme, ordinary);
    size = wide_f32_select(base == 1.0f, base, size);

    const wide_f32 times = wide_f32_select(pd_magnitude(y) < 0x1p24f, y, zero); /* larger numbers are all even */
    const wide_i32 whole = PD_CONVERT(times, wide_i32), is_whole = PD_CONVERT(whole, wide_f32) == times;
    const wide_f32 result = (wide_f32)((wide_u32)size | ((wide_u32)(whole & is_whole) << 31 & (wide_u32)x));
    const wide_i32 are_numbers = (base <= INFINITY) & (y <= INFINITY);
    const wide_i32 is_real = are_numbers & (is_whole | (x >= 0.0f) | (base == INFINITY));
    const wide_f32 checked = wide_f32_select(is_real, result, wide_f32_splat(NAN));
    return wide_f32_select((x == 1.0f) | (y == 0.0f), wide_f32_splat(1), checked);
}

PD_INLINE slim_f32 slim_f32_pow(slim_f32 x, slim_f32 y) {
    const wide_f32 whole = wide_f32_pow((wide_f32){PD_SLIM_ELEMENTS(x, 0), PD_SLIM_ELEMENTS(x, 0)},
                                        (wide_f32){PD_SLIM_ELEMENTS(y, 0), PD_SLIM_ELEMENTS(y, 0)});
    return PD_LOW_HALF(whole, slim_f32);
}

PD_OUTLINE __attribute__((const)) f32 f32_pow(f32 x, f32 y) {
    return wide_f32_pow(wide_f32_splat(x), wide_f32_splat(y))[0];
}
