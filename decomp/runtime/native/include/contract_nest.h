/* A contraction's loops in a standard form, and the ways to walk them. */
#ifndef PD_CONTRACT_NEST_H
#define PD_CONTRACT_NEST_H

#include "contract.h"
#include "contract_machine.h"

/* What a stride steps through. PDC_FLAT is the position among the points of an axis. */
typedef enum { PDC_A, PDC_B, PDC_C, PDC_FLAT } pdc_array;

typedef struct {
    int64_t extent, stride[4];
} pdc_loop;

/* All the loops of one role, innermost first, seen as one range of `size` points. There is always
 * at least one loop. */
typedef struct {
    pdc_loop *loops;
    int count;
    int64_t size;
} pdc_axis;

/* Vectors are always read from b, whose strides are made positive. */
typedef struct {
    pdc_axis axes[4];  /* by pd_role */
    int64_t origin[3]; /* of the first point in a, b and c */
    bool swapped;      /* whether a is the caller's b */
    pdc_loop storage[PD_CONTRACT_MAX_LOOPS + 4];
} pdc_nest;

typedef struct {
    int64_t begin, end;
} pdc_range;

PDC_INLINE int64_t pdc_length(pdc_range range) { return range.end - range.begin; }

/* The first `length` points of `range` from `begin` on, or as many as there are. */
PDC_INLINE pdc_range pdc_block(pdc_range range, int64_t begin, int64_t length) {
    return (pdc_range){begin, pdc_min(begin + length, range.end)};
}

PDC_INLINE pdc_range pdc_whole(const pdc_axis *axis) { return (pdc_range){0, axis->size}; }

/* The length, at most `limit`, that cuts `range` into the fewest and most even blocks. */
static int64_t pdc_even_block(pdc_range range, int64_t limit, int64_t granule) {
    const int64_t length = pdc_length(range);
    if (length <= limit) return length;
    return pdc_round_up(pdc_ceil_div(length, pdc_ceil_div(length, limit)), granule);
}

/* A batch loop that one operand ignores is a row or column loop, which allows more reuse. */
static pd_role pdc_role_of(const pd_loop *loop, bool swapped) {
    pd_role role = loop->role;
    if (role == PD_BATCH && loop->b == 0) role = PD_ROW;
    if (role == PD_BATCH && loop->a == 0) role = PD_COLUMN;
    if (swapped && role == PD_ROW) return PD_COLUMN;
    if (swapped && role == PD_COLUMN) return PD_ROW;
    return role;
}

/* Small strides go inside; loops that do not move at all go outside. */
PDC_INLINE uint64_t pdc_rank(const pdc_loop *loop, pdc_array by) {
    return (uint64_t)pdc_abs(loop->stride[by]) - 1;
}

static void pdc_insert_loop(pdc_axis *axis, pdc_loop loop, pdc_array by) {
    int at = axis->count++;
    for (; at > 0 && pdc_rank(&axis->loops[at - 1], by) >= pdc_rank(&loop, by); at--)
        axis->loops[at] = axis->loops[at - 1];
    axis->loops[at] = loop;
}

static bool pdc_continues(const pdc_loop *inner, const pdc_loop *outer) {
    for (int array = PDC_A; array <= PDC_C; array++)
        if (outer->stride[array] != inner->stride[array] * inner->extent) return false;
    return true;
}

/* Joins the loops that step as one, and numbers the points. */
static void pdc_finish_axis(pdc_axis *axis) {
    if (axis->count == 0) axis->loops[axis->count++] = (pdc_loop){1, {0, 0, 0, 0}};
    int kept = 0;
    axis->size = 1;
    for (int i = 0; i < axis->count; i++) {
        pdc_loop loop = axis->loops[i];
        loop.stride[PDC_FLAT] = axis->size;
        axis->size *= loop.extent;
        if (kept > 0 && pdc_continues(&axis->loops[kept - 1], &loop))
            axis->loops[kept - 1].extent *= loop.extent;
        else
            axis->loops[kept++] = loop;
    }
    axis->count = kept;
}

static void pdc_build_nest(pdc_nest *nest, int count, const pd_loop *loops, bool swapped) {
    pdc_loop *free_storage = nest->storage;
    nest->swapped = swapped;
    memset(nest->origin, 0, sizeof nest->origin);
    for (int role = PD_BATCH; role <= PD_SUM; role++) {
        pdc_axis *axis = &nest->axes[role];
        const pdc_array by = role == PD_ROW ? PDC_A : PDC_B;
        *axis = (pdc_axis){free_storage, 0, 1};
        for (const pd_loop *given = loops; given < loops + count; given++) {
            if (given->extent == 1 || (int)pdc_role_of(given, swapped) != role) continue;
            pdc_loop loop = {given->extent,
                             {swapped ? given->b : given->a, swapped ? given->a : given->b, given->c}};
            if (loop.stride[PDC_B] < 0 && loop.extent > 0) {
                for (int array = PDC_A; array <= PDC_C; array++) {
                    nest->origin[array] += (loop.extent - 1) * loop.stride[array];
                    loop.stride[array] = -loop.stride[array];
                }
            }
            pdc_insert_loop(axis, loop, by);
        }
        pdc_finish_axis(axis);
        free_storage += axis->count;
    }
}

static int64_t pdc_count_outputs(const pdc_nest *nest) {
    return nest->axes[PD_BATCH].size * nest->axes[PD_ROW].size * nest->axes[PD_COLUMN].size;
}

/* Makes the nest write to a dense [batch][row][column] array instead of c. Returns an axis, kept in
 * `storage`, whose points are that array's elements, with their former offsets in c. */
static pdc_axis pdc_redirect_outputs(pdc_nest *nest, pdc_loop *storage) {
    pdc_axis outputs = {storage, 0, 1};
    for (int role = PD_COLUMN; role >= PD_BATCH; role--) {
        const pdc_axis *axis = &nest->axes[role];
        for (pdc_loop *loop = axis->loops; loop < axis->loops + axis->count; loop++) {
            if (loop->extent > 1)
                storage[outputs.count++] = (pdc_loop){loop->extent, {0, 0, loop->stride[PDC_C], 0}};
            loop->stride[PDC_C] = outputs.size;
            outputs.size *= loop->extent;
        }
    }
    pdc_finish_axis(&outputs);
    return outputs;
}

/* The distance from the lowest offset that an axis reaches in `array` to the highest, plus one. */
static int64_t pdc_span(const pdc_axis *axis, pdc_array array) {
    int64_t span = 1;
    for (int i = 0; i < axis->count; i++)
        span += (axis->loops[i].extent - 1) * pdc_abs(axis->loops[i].stride[array]);
    return span;
}

/* A point of an axis, with its offset in each array. */
typedef struct {
    const pdc_axis *axis;
    int64_t offset[4];
    int64_t index[PD_CONTRACT_MAX_LOOPS];
} pdc_cursor;

static void pdc_seek(pdc_cursor *cursor, const pdc_axis *axis, int64_t point) {
    cursor->axis = axis;
    memset(cursor->offset, 0, sizeof cursor->offset);
    for (int i = 0; i < axis->count; i++) {
        const pdc_loop *loop = &axis->loops[i];
        const int64_t outer = point < loop->extent ? 0 : point / loop->extent;
        cursor->index[i] = point - outer * loop->extent;
        for (int array = PDC_A; array <= PDC_FLAT; array++)
            cursor->offset[array] += cursor->index[i] * loop->stride[array];
        point = outer;
    }
}

/* How many points are left before the innermost loop starts over, or `end` comes. */
PDC_INLINE int64_t pdc_run(const pdc_cursor *cursor, int64_t end) {
    return pdc_min(cursor->axis->loops[0].extent - cursor->index[0], end - cursor->offset[PDC_FLAT]);
}

/* Moves on by `steps` points, at most to the end of the run. */
static inline void pdc_advance(pdc_cursor *cursor, int64_t steps) {
    for (int i = 0;; i++, steps = 1) {
        const pdc_loop *loop = &cursor->axis->loops[i];
        const bool wraps = cursor->index[i] + steps == loop->extent && i + 1 < cursor->axis->count;
        if (wraps) steps = -cursor->index[i];
        cursor->index[i] += steps;
        PDC_UNROLL
        for (int array = PDC_A; array <= PDC_FLAT; array++)
            cursor->offset[array] += steps * loop->stride[array];
        if (!wraps) return;
    }
}

/* Declares `cursor`, and runs the next statement with it at each point of `range`. */
#define PDC_EACH_POINT(cursor, axis, range)                                  \
    for (pdc_cursor cursor, *once = (pdc_seek(&cursor, axis, (range).begin), &cursor); \
         once->offset[PDC_FLAT] < (range).end; pdc_advance(once, 1))

/* Lists the offset in `array` of each point of `range`. */
PDC_OUTLINE void pdc_list_offsets(int64_t *offsets, const pdc_axis *axis, pdc_range range,
                                  pdc_array array) {
    const int64_t stride = axis->loops[0].stride[array];
    pdc_cursor cursor;
    pdc_seek(&cursor, axis, range.begin);
    for (int64_t run; (run = pdc_run(&cursor, range.end)) > 0; pdc_advance(&cursor, run)) {
        const int64_t first = cursor.offset[array];
        for (int64_t i = 0; i < run; i++) *offsets++ = first + i * stride;
    }
}

/* Consecutive points of an axis that lie within one vector's reach in some array.
 *
 * Windows make every layout look alike: a contiguous run fills all the lanes, a stride of 2 fills
 * every other one, and the short lines of a padded image share a window, with gaps between them. */
typedef struct {
    int64_t at;      /* the offset of lane 0 */
    int64_t partner; /* the offset of the first point in a second array, where they are evenly spaced */
    pdc_lanes lanes; /* those that hold a point */
    int32_t count;   /* of points */
} pdc_window;

/* Covers `range` with windows of `width` lanes onto `array`, and returns how many it took: at most
 * one for each point. */
PDC_OUTLINE int pdc_list_windows(pdc_window *windows, const pdc_axis *axis, pdc_range range,
                                 pdc_array array, pdc_array partner, int width) {
    const int64_t partner_stride = axis->loops[0].stride[partner];
    const int64_t stride = axis->loops[0].stride[array];
    const int step = stride > 0 && stride < width ? (int)stride : width;
    pdc_lanes comb = 0;
    int teeth = 0;
    for (int lane = 0; lane < width; lane += step, teeth++) comb |= (pdc_lanes)1 << lane;

    pdc_window *next = windows;
    pdc_cursor cursor;
    pdc_seek(&cursor, axis, range.begin);
    for (int64_t run; (run = pdc_run(&cursor, range.end)) > 0; pdc_advance(&cursor, run)) {
        const int64_t at = cursor.offset[array], partner_at = cursor.offset[partner];
        int64_t done = 0;
        if (next > windows) { /* the run may start in the spare lanes of the last window */
            pdc_window *last = next - 1;
            const int64_t lane = at - last->at;
            if (lane > 0 && lane < width && last->lanes >> lane == 0 &&
                partner_at == last->partner + last->count * partner_stride) {
                done = pdc_min(run, step == 1 ? width - lane : pdc_ceil_div(width - lane, step));
                last->lanes |= (comb & pdc_first_lanes((done - 1) * step + 1)) << lane;
                last->count += (int32_t)done;
            }
        }
        for (; done < run; done += teeth) {
            const int64_t count = pdc_min(teeth, run - done);
            *next++ = (pdc_window){at + done * stride, partner_at + done * partner_stride,
                                   comb & pdc_first_lanes((count - 1) * step + 1), (int32_t)count};
        }
    }
    return (int)(next - windows);
}

/* Slides back the windows that overhang the `span` of their axis, which is at least `width`. All
 * their lanes can then be read, with no mask. */
static void pdc_confine_windows(pdc_window *windows, int count, int64_t span, int width) {
    for (pdc_window *window = windows; window < windows + count; window++) {
        const int64_t overhang = window->at + width - span;
        if (overhang <= 0) continue;
        window->at -= overhang;
        window->lanes <<= overhang;
    }
}

/* About how many windows `pdc_list_windows` needs for the whole axis. */
static double pdc_count_windows(const pdc_axis *axis, pdc_array array, pdc_array partner, int width) {
    const pdc_loop *line = &axis->loops[0];
    const int64_t stride = line->stride[array];
    if (stride <= 0 || stride >= width) return (double)axis->size;
    double per_line = (double)pdc_ceil_div(line->extent, pdc_ceil_div(width, stride));
    if (axis->count == 1) return per_line;
    const int64_t pitch = line[1].stride[array];
    if (pitch >= line->extent * stride && pitch < per_line * width &&
        line[1].stride[partner] == line->extent * line->stride[partner])
        per_line = (double)pdc_ceil_div(pitch * line[1].extent, width) / (double)line[1].extent;
    return per_line * (double)axis->size / (double)line->extent;
}

#endif
