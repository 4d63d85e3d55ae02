/* A stable merge sort of positions: rising, NaN last. */
#ifndef PD_SORTING_H
#define PD_SORTING_H

#include <string.h>

#include "program.h"

enum { PD_LONG_ROW = 1 << 18 }; /* sorting one takes long enough to look for an interrupt on the way */

typedef struct {
    u64 key;
    i64 position;
} pd_entry;

/* An unsigned number that orders as the element does. */
PD_INLINE u64 pd_sort_key(const void *element, int is_float) {
    const u64 sign = (u64)1 << 63;
    u64 bits;
    f64 number;
    memcpy(&bits, element, sizeof bits);
    memcpy(&number, element, sizeof number);
    if (!is_float) return bits ^ sign;
    return isnan(number) ? UINT64_MAX : number < 0 ? ~bits : bits | sign;
}

/* Returns whichever of the two arrays ends up holding the result. */
PD_INLINE pd_entry *pd_merge_sort(pd_entry *from, pd_entry *to, i64 count, const pd_team *team, int thread) {
    for (i64 width = 1; width < count; width *= 2) {
        if (count > PD_LONG_ROW && pd_is_stopped(team, thread)) break;
        for (i64 start = 0; start < count; start += 2 * width) {
            const i64 middle = i64_min(start + width, count), stop = i64_min(middle + width, count);
            for (i64 left = start, right = middle, at = start; at < stop; at++) {
                const int takes_right = left == middle || (right < stop && from[right].key < from[left].key);
                to[at] = from[takes_right ? right++ : left++];
            }
        }
        pd_entry *const merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/* The buffers are the keys, the result, and room for two entries per element. */
PD_INLINE void pd_sort_rows(const pd_call *call, i64 begin, i64 end, int thread, int is_float) {
    const i64 count = call->sizes[1], after = call->sizes[2];
    const u64 *const keys = call->buffers[0].data;
    i64 *const order = call->buffers[1].data;
    pd_entry *const entries = (pd_entry *)call->buffers[2].data + 2 * count * begin;
    for (i64 row = begin; row < end; row++) {
        const i64 first = row / after * count * after + row % after;
        for (i64 at = 0; at < count; at++) entries[at] = (pd_entry){pd_sort_key(keys + first + at * after, is_float), at};
        const pd_entry *const sorted = pd_merge_sort(entries, entries + count, count, call->team, thread);
        for (i64 at = 0; at < count; at++) order[first + at * after] = sorted[at].position;
    }
}

static void pd_sort_integers(void *call, i64 begin, i64 end, int thread) { pd_sort_rows(call, begin, end, thread, 0); }
static void pd_sort_floats(void *call, i64 begin, i64 end, int thread) { pd_sort_rows(call, begin, end, thread, 1); }

#endif
