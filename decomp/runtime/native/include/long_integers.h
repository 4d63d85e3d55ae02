/* Signed integers of `length` limbs of 32 bits, in two's complement, lowest limb first.
 * The arithmetic wraps, so operands should leave the upper half of their limbs to the sign. */
#ifndef PD_LONG_INTEGERS_H
#define PD_LONG_INTEGERS_H

#include "scalars.h"

/* Every bit is the sign bit. */
static u32 pd_long_sign(const u32 *x, int length) { return -(x[length - 1] >> 31); }

PD_OUTLINE PD_COLD void pd_long_set(u32 *x, i64 value, int length) {
    x[0] = (u32)value;
    x[1] = (u32)((u64)value >> 32);
    for (int at = 2; at < length; at++) x[at] = pd_long_sign(x, 2);
}

/* Whether the lowest `limbs` hold the whole of x. */
PD_OUTLINE PD_COLD int pd_long_fits(const u32 *x, int limbs, int length) {
    for (int at = limbs; at < length; at++)
        if (x[at] != pd_long_sign(x, limbs)) return 0;
    return 1;
}

PD_OUTLINE PD_COLD i64 pd_long_to_i64(const u32 *x, int length, int *overflow) {
    *overflow |= !pd_long_fits(x, 2, length);
    return (i64)((u64)x[1] << 32 | x[0]);
}

PD_OUTLINE PD_COLD int pd_long_less(const u32 *a, const u32 *b, int length) {
    if (pd_long_sign(a, length) != pd_long_sign(b, length)) return pd_long_sign(a, length) != 0;
    int at = length - 1;
    while (at > 0 && a[at] == b[at]) at--;
    return a[at] < b[at];
}

/* `sum` may be one of the operands. */
PD_OUTLINE PD_COLD void pd_long_add(u32 *sum, const u32 *a, const u32 *b, int length) {
    u64 carry = 0;
    for (int at = 0; at < length; at++, carry >>= 32) {
        carry += (u64)a[at] + b[at];
        sum[at] = (u32)carry;
    }
}

PD_OUTLINE PD_COLD void pd_long_multiply(u32 *product, const u32 *a, const u32 *b, int length) {
    pd_long_set(product, 0, length);
    for (int shift = 0; shift < length; shift++) {
        u64 carry = 0;
        for (int at = shift; at < length; at++, carry >>= 32) {
            carry += (u64)a[shift] * b[at - shift] + product[at];
            product[at] = (u32)carry;
        }
    }
}

PD_OUTLINE PD_COLD void pd_long_scale(u32 *product, const u32 *x, i64 factor, int length) {
    u32 long_factor[length];
    pd_long_set(long_factor, factor, length);
    pd_long_multiply(product, x, long_factor, length);
}

/* Rounds down, and is 0 where b is 0. It is long division, a bit at a time, by a divisor that is made positive.
 * A negative dividend is complemented before and after: floor(a / b) is ~(~a / b). */
PD_OUTLINE PD_COLD void pd_long_divide(u32 *quotient, const u32 *a, const u32 *b, int length) {
    u32 dividend[length], divisor[length], minus_divisor[length], rest[length];
    pd_long_set(quotient, 0, length);
    pd_long_set(rest, 0, length);
    const int direction = pd_long_less(rest, b, length) - pd_long_less(b, rest, length);
    if (!direction) return;
    pd_long_scale(dividend, a, direction, length);
    pd_long_scale(divisor, b, direction, length);
    pd_long_scale(minus_divisor, b, -direction, length);

    const u32 complement = pd_long_sign(dividend, length);
    for (int bit = 32 * length - 1; bit >= 0; bit--) {
        pd_long_add(rest, rest, rest, length);
        rest[0] |= (dividend[bit / 32] ^ complement) >> bit % 32 & 1;
        if (pd_long_less(rest, divisor, length)) continue;
        pd_long_add(rest, rest, minus_divisor, length);
        quotient[bit / 32] |= (u32)1 << bit % 32;
    }
    for (int at = 0; at < length; at++) quotient[at] ^= complement;
}

#endif
