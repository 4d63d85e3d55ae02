/* The sine, the cosine and the inverse tangent. Part of maths.h. */

/* The C library's sine or cosine of x in the given lanes, and `others` in the rest. */
PD_OUTLINE __attribute__((const)) wide_f32 pd_library_sine(wide_f32 x, int is_cosine, pd_lanes lanes, wide_f32 others) {
    for (; lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        others[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    }
    return others;
}

/* |x| is a whole number of right angles and a rest, whose sine or cosine is the result, but for its sign.
 * Three parts of pi/2 give the rest exactly enough if products are fused and x is not huge. */
PD_INLINE wide_f32 pd_sine(wide_f32 x, int is_cosine) {
#ifdef PD_FUSES_PRODUCTS
    static const f32 odd[] = {-0.166666538f, 0.00833213329f, -0.000195114582f};
    static const f32 even[] = {-0.5f, 0.0416666456f, -0.0013887278f, 2.44287858e-05f};
    static const f32 right_angle[] = {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
    const wide_f32 size = pd_magnitude(x), rounder = wide_f32_splat(PD_ROUNDER);
    const wide_f32 shifted = pd_fma(size, wide_f32_splat(0.636619772f), rounder), count = shifted - rounder;
    wide_f32 rest = size;
    PD_UNROLL for (int part = 0; part < 3; part++) rest = pd_fma(count, wide_f32_splat(-right_angle[part]), rest);
    const wide_f32 square = rest * rest;
    const wide_f32 sine = pd_fma(rest * square, pd_polynomial(square, odd, 3), rest);
    const wide_f32 cosine = pd_fma(square, pd_polynomial(square, even, 4), wide_f32_splat(1));
    const wide_u32 quadrant = (wide_u32)shifted + (u32)is_cosine;
    const wide_u32 sign = (is_cosine ? quadrant << 30 : quadrant << 30 ^ (wide_u32)x) & 0x80000000;
    const wide_f32 result = (wide_f32)((wide_u32)wide_f32_select((quadrant & 1) == 0, sine, cosine) ^ sign);
    const pd_lanes huge = pd_lanes_of(size > 0x1p17f);
    return __builtin_expect(huge != 0, 0) ? pd_library_sine(x, is_cosine, huge, result) : result;
#else
    return pd_library_sine(x, is_cosine, pd_first(PD_WIDE_LANES, PD_WIDE_LANES), x);
#endif
}

PD_INLINE wide_f32 wide_f32_sin(wide_f32 x) { return pd_sine(x, 0); }
PD_INLINE wide_f32 wide_f32_cos(wide_f32 x) { return pd_sine(x, 1); }

/* The angle is measured from whichever of 0, pi/4 and pi/2 leaves a small tangent. */
PD_INLINE wide_f32 wide_f32_atan(wide_f32 x) {
    static const f32 fit[] = {-0.333332688f, 0.199966744f, -0.142278656f, 0.106373586f, -0.0703248084f, 0.0275429562f};
    const wide_f32 size = pd_at_most(pd_magnitude(x), 0x1p30f), one = wide_f32_splat(1), zero = {0};
    const wide_i32 is_middling = size > 0.625f, is_steep = size > 2.0f;
    const wide_f32 top = wide_f32_select(is_steep, -one, wide_f32_select(is_middling, size - one, size));
    const wide_f32 bottom = wide_f32_select(is_steep, size, wide_f32_select(is_middling, size + one, one));
    const wide_f32 eighths = wide_f32_select(is_steep, one + one, wide_f32_select(is_middling, one, zero));
    const wide_f32 tangent = top / bottom, square = tangent * tangent;
    const wide_f32 small = pd_fma(tangent * square, pd_polynomial(square, fit, 6), eighths * -0x1.777a5cp-26f);
    return pd_with_sign_of(pd_fma(eighths, wide_f32_splat(0x1.921fb6p-1f), tangent + small), x);
}
