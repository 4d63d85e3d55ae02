/* Computing a program's sizes from the named ones, exactly.
 *
 * A size is an expanded polynomial, so a small one can have huge parts: (N % 3)**4 has the term N**4. The steps are
 * first tried in 64 bits. If one overflows, they are all done again in long integers, and only the results must fit. */
#ifndef PD_SIZES_H
#define PD_SIZES_H

#include "long_integers.h"
#include "program.h"

/* In limbs. A step may fill half of them, which leaves room for any product: so up to 4096 bits. */
enum { PD_FIRST_LENGTH = 8, PD_LAST_LENGTH = 256 };

typedef enum { PD_SIZES_FIT, PD_STEP_OVERFLOWS, PD_SIZE_OVERFLOWS } pd_size_outcome;

PD_OUTLINE i64 pd_size_add(i64 a, i64 b, int *overflow) {
    *overflow |= __builtin_add_overflow(a, b, &a);
    return a;
}

PD_OUTLINE i64 pd_size_mul(i64 a, i64 b, int *overflow) {
    *overflow |= __builtin_mul_overflow(a, b, &a);
    return a;
}

static i64 pd_size_scale(i64 size, f64 scale, int *overflow) {
    const f64 scaled = floor((f64)size * scale);
    *overflow |= fabs(scaled) >= 0x1p63;
    return *overflow ? 0 : (i64)scaled;
}

static i64 pd_size_step_value(const pd_size_step *step, const i64 *named, const i64 *values, int *overflow) {
    switch (step->operation) {
    case PD_INTEGER_SIZE: return step->a;
    case PD_NAMED_SIZE: return named[step->a];
    case PD_ADD: return pd_size_add(values[step->a], values[step->b], overflow);
    case PD_MULTIPLY: return pd_size_mul(values[step->a], values[step->b], overflow);
    case PD_MINIMUM: return i64_min(values[step->a], values[step->b]);
    case PD_MAXIMUM: return i64_max(values[step->a], values[step->b]);
    case PD_FLOOR_SCALE: return pd_size_scale(values[step->a], step->scale, overflow);
    case PD_FLOOR_DIVIDE: break;
    }
    *overflow |= values[step->a] == INT64_MIN && values[step->b] == -1;
    return i64_div(values[step->a], values[step->b]);
}

static pd_size_outcome pd_sizes_in_64_bits(const pd_size_table *table, const i64 *named, i64 *sizes) {
    i64 values[table->step_count + 1];
    int overflow = 0;
    for (i32 at = 0; at < table->step_count; at++)
        values[at] = pd_size_step_value(&table->steps[at], named, values, &overflow);
    for (i32 at = 0; at < table->count; at++) sizes[at] = values[table->results[at]];
    return overflow ? PD_STEP_OVERFLOWS : PD_SIZES_FIT;
}

static PD_COLD pd_size_outcome pd_sizes_in_limbs(const pd_size_table *table, const i64 *named, i64 *sizes, int length) {
    u32 values[table->step_count + 1][length];
    int overflow = 0;
    for (i32 at = 0; at < table->step_count; at++) {
        const pd_size_step *const step = &table->steps[at];
        u32 *const value = values[at];
        switch (step->operation) {
        case PD_INTEGER_SIZE: pd_long_set(value, step->a, length); break;
        case PD_NAMED_SIZE: pd_long_set(value, named[step->a], length); break;
        case PD_ADD: pd_long_add(value, values[step->a], values[step->b], length); break;
        case PD_MULTIPLY: pd_long_multiply(value, values[step->a], values[step->b], length); break;
        case PD_FLOOR_DIVIDE: pd_long_divide(value, values[step->a], values[step->b], length); break;
        case PD_MINIMUM:
        case PD_MAXIMUM: {
            const int is_less = pd_long_less(values[step->a], values[step->b], length);
            const i32 chosen = is_less == (step->operation == PD_MINIMUM) ? step->a : step->b;
            __builtin_memcpy(value, values[chosen], sizeof values[0]);
            break;
        }
        case PD_FLOOR_SCALE: {
            const i64 size = pd_long_to_i64(values[step->a], length, &overflow);
            pd_long_set(value, pd_size_scale(size, step->scale, &overflow), length);
            break;
        }
        }
        if (!pd_long_fits(value, length / 2, length)) return PD_STEP_OVERFLOWS;
    }
    for (i32 at = 0; at < table->count; at++) sizes[at] = pd_long_to_i64(values[table->results[at]], length, &overflow);
    return overflow ? PD_SIZE_OVERFLOWS : PD_SIZES_FIT;
}

/* Fills `sizes`. Returns 0 if one of them does not fit in 64 bits. */
PD_OUTLINE int pd_compute_sizes(const pd_size_table *table, const i64 *named, i64 *sizes) {
    pd_size_outcome outcome = pd_sizes_in_64_bits(table, named, sizes);
    for (int length = PD_FIRST_LENGTH; outcome == PD_STEP_OVERFLOWS && length <= PD_LAST_LENGTH; length *= 2)
        outcome = pd_sizes_in_limbs(table, named, sizes, length);
    return outcome == PD_SIZES_FIT;
}

#endif
