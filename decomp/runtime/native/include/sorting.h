/* A stable sort of positions: rising, NaN last.
 *
 * Elements become integer keys, which a radix sort orders. Where only a few ranks at one end are wanted, it is given
 * only the keys that can reach those. */
#ifndef PD_SORTING_H
#define PD_SORTING_H

#include "program.h"
#include "vectors.h"

enum {
    PD_LONG_ROW = 1 << 18, /* sorting one takes long enough to look for an interrupt on the way */
    PD_SHORT_ROW = 32,     /* it is not worth counting digits */
    PD_DIGIT_BITS = 8,
    PD_DIGITS = 1 << PD_DIGIT_BITS,
};

typedef struct {
    i64 key, position;
} pd_entry;

/* Integers that order as the elements do. Both zeros have one key, and so have all NaN. */
PD_INLINE slim_i64 pd_sort_keys(pd_step_kind kind, const void *elements, i64 first, i64 step, pd_lanes live) {
    if (kind == PD_SORT_F32) {
        const slim_i32 bits = (slim_i32)slim_f32_load((const f32 *)elements + first, step, live);
        const slim_i32 size = bits & INT32_MAX, key = slim_i32_select(bits < 0, -size, size);
        return slim_i32_widen(slim_i32_select(size > 0x7f800000, slim_i32_splat(INT32_MAX), key));
    }
    if (kind == PD_SORT_I64) return slim_i64_load((const i64 *)elements + first, step, live);
    const slim_i64 bits = (slim_i64)slim_f64_load((const f64 *)elements + first, step, live);
    const slim_i64 size = bits & INT64_MAX, key = slim_i64_blend((slim_i64)(bits < 0), -size, size);
    return slim_i64_blend((slim_i64)(size > INT64_C(0x7ff0000000000000)), slim_i64_splat(INT64_MAX), key);
}

/* Each entry goes to the place that is the number of those before it in order, which takes no branch to find. */
PD_INLINE void pd_sort_by_counting(const pd_entry *from, pd_entry *to, i64 count) {
    i64 keys[PD_SHORT_ROW];
    for (i64 at = 0; at < count; at++) keys[at] = from[at].key;
    for (i64 first = 0; first < count; first += PD_SLIM_LANES) {
        const slim_i64 own = slim_i64_load(keys + first, 1, pd_first(count - first, PD_SLIM_LANES));
        const slim_i64 positions = slim_i64_ramp(first, 1);
        slim_i64 ranks = {0};
        for (i64 at = 0; at < count; at++)
            ranks -= (slim_i64)((own > keys[at]) | ((own == keys[at]) & (positions > at)));
        for (i64 at = first; at < i64_min(first + PD_SLIM_LANES, count); at++) to[ranks[at - first]] = from[at];
    }
}

/* Returns whichever of the two arrays ends up holding the result. Digits that all keys share are skipped. */
PD_OUTLINE pd_entry *pd_sort_entries(pd_entry *from, pd_entry *to, i64 count, const pd_team *team, int thread) {
    if (count <= PD_SHORT_ROW) {
        pd_sort_by_counting(from, to, count);
        return to;
    }
    i64 least = from[0].key;
    for (i64 at = 0; at < count; at++) least = i64_min(least, from[at].key);
    u64 varying = 0;
    for (i64 at = 0; at < count; at++) varying |= (u64)from[at].key - (u64)least;
    while (varying && !(count > PD_LONG_ROW && pd_is_stopped(team, thread))) {
        const int shift = __builtin_ctzll(varying);
        i64 places[PD_DIGITS] = {0};
        for (i64 at = 0; at < count; at++) places[(((u64)from[at].key - (u64)least) >> shift) % PD_DIGITS]++;
        for (i64 digit = 0, before = 0; digit < PD_DIGITS; digit++) {
            const i64 with_digit = places[digit];
            places[digit] = before;
            before += with_digit;
        }
        for (i64 at = 0; at < count; at++) {
            const pd_entry entry = from[at];
            to[places[(((u64)entry.key - (u64)least) >> shift) % PD_DIGITS]++] = entry;
        }
        varying &= ~((u64)(PD_DIGITS - 1) << shift);
        pd_entry *const sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

/* Lists some of the keys, among them the `wanted` largest, or with `flip` all ones the smallest. Returns how many.
 *
 * The keys are dealt out into more groups than that. Of the groups' peaks, the `wanted` highest are as many keys,
 * so no key below those is needed. */
PD_INLINE i64 pd_shortlist(const i64 *keys, i64 count, i64 wanted, i64 flip, pd_entry *list, const pd_team *team,
                           int thread) {
    const i64 groups = (2 * wanted + 15) / 16 * 16;
    i64 listed = 0;
    if (2 * groups > count) {
        for (; listed < count; listed++) list[listed] = (pd_entry){keys[listed], listed};
        return listed;
    }
    for (i64 group = 0; group < groups; group += PD_SLIM_LANES) {
        slim_i64 peaks = slim_i64_splat(INT64_MIN);
        for (i64 at = group; at + PD_SLIM_LANES <= count; at += groups)
            peaks = slim_i64_max(peaks, slim_i64_load(keys + at, 1, pd_first(PD_SLIM_LANES, PD_SLIM_LANES)) ^ flip);
        for (int lane = 0; lane < PD_SLIM_LANES; lane++) list[group + lane] = (pd_entry){peaks[lane], 0};
    }
    const i64 lowest = pd_sort_entries(list, list + groups, groups, team, thread)[groups - wanted].key;
    PD_FOR_VECTORS_INSIDE(PD_SLIM_LANES, first, 0, count, 0, count,
        const slim_i64 reaches = (slim_i64)((slim_i64_load(keys + first, 1, live) ^ flip) >= lowest);
        for (pd_lanes lanes = live & pd_slim_lanes_of(reaches); lanes; lanes &= lanes - 1) {
            const i64 at = first + __builtin_ctz(lanes);
            list[listed++] = (pd_entry){keys[at], at};
        }
    )
    return listed;
}

/* The buffers are the elements, the result, and room for two entries per element. */
PD_INLINE void pd_sort_rows(const pd_call *call, i64 begin, i64 end, int thread, pd_step_kind kind) {
    const i64 count = call->sizes[1], after = call->sizes[2];
    const i64 start = i64_max(call->sizes[3], 0), stop = i64_min(call->sizes[4], count);
    const int wants_largest = count - start < stop;
    const void *const elements = call->buffers[0].data;
    i64 *const order = call->buffers[1].data;
    pd_entry *const entries = (pd_entry *)call->buffers[2].data + 2 * count * begin;
    i64 *const keys = (i64 *)(entries + count);
    for (i64 row = begin; row < end && start < stop; row++) {
        const i64 first = row / after * count * after + row % after;
        PD_FOR_VECTORS_INSIDE(PD_SLIM_LANES, at, 0, count, 0, count,
            slim_i64_store(keys + at, 1, live, pd_sort_keys(kind, elements, first + at * after, after, live));
        )
        const i64 wanted = wants_largest ? count - start : stop;
        const i64 listed = pd_shortlist(keys, count, wanted, wants_largest ? 0 : -1, entries, call->team, thread);
        if (count > PD_LONG_ROW && pd_is_stopped(call->team, thread)) return;
        const pd_entry *const sorted = pd_sort_entries(entries, entries + count, listed, call->team, thread);
        const i64 left_out = wants_largest ? count - listed : 0;
        for (i64 rank = start; rank < stop; rank++) order[first + rank * after] = sorted[rank - left_out].position;
    }
}

static void pd_sort_i64(void *call, i64 begin, i64 end, int thread) {
    pd_sort_rows(call, begin, end, thread, PD_SORT_I64);
}

static void pd_sort_f32(void *call, i64 begin, i64 end, int thread) {
    pd_sort_rows(call, begin, end, thread, PD_SORT_F32);
}

static void pd_sort_f64(void *call, i64 begin, i64 end, int thread) {
    pd_sort_rows(call, begin, end, thread, PD_SORT_F64);
}

#endif
