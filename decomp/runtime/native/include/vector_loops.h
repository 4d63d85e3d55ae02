/* The loops over vectors that kernels are made of. Part of vectors.h. */

/* Runs the statements for `i` from `start` to `stop`, a vector at a time. `live` has the lanes before `stop`. */
#define PD_FOR_VECTORS(lanes, i, start, stop, ...)                  \
    for (i64 i = (start); i < (stop); i += lanes) {                 \
        const pd_lanes live PD_UNUSED = pd_first((stop) - i, lanes);          \
        const int inside PD_UNUSED = 0;                             \
        __VA_ARGS__                                                 \
    }

/* The same, with a second copy of the statements for the vectors that lie wholly between `low` and `high`.
 * There `inside` is true and all lanes are live, so the masks fold away. */
#define PD_FOR_VECTORS_INSIDE(lanes, i, start, stop, low, high, ...)                               \
    for (i64 i = (start), first_inside = (low), last_inside = (high) - lanes;; i += lanes) {       \
        if (i >= first_inside)                                                                     \
            for (; i <= last_inside; i += lanes) {                                                 \
                const pd_lanes live PD_UNUSED = pd_first(lanes, lanes);                                      \
                const int inside PD_UNUSED = 1;                                                    \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        if (i >= (stop)) break;                                                                    \
        const pd_lanes live PD_UNUSED = pd_first((stop) - i, lanes);                                         \
        const int inside PD_UNUSED = 0;                                                            \
        __VA_ARGS__                                                                                \
    }

enum { PD_LINE_BYTES = 64, PD_BYTES_AHEAD = 6 * 1024 };

/* Asks for the `bytes` that a loop will touch soon. Processors do not foresee masked moves, nor look past a page. */
PD_INLINE void pd_prefetch(const void *now, size_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)now + PD_BYTES_AHEAD));
    if (bytes > PD_LINE_BYTES) __builtin_prefetch((const void *)((uintptr_t)now + PD_BYTES_AHEAD + PD_LINE_BYTES));
}

/* A streaming store passes the cache by, and so need not read the line that it overwrites. It needs aligned arrays,
 * which a standalone program is not promised. */
#if defined(PD_MASKED_MOVES) && !defined(PD_SERIAL)
#define PD_STREAMS 1
#else
#define PD_STREAMS 0
#endif

enum { PD_LINE = 16, PD_LEAST_STREAMED_ROW = 16 * PD_LINE, PD_LEAST_STREAMED_ARRAY = 2 << 20 }; /* in f32 */

PD_INLINE int pd_streams(i64 size, i64 row_length) {
    return PD_STREAMS && size >= PD_LEAST_STREAMED_ARRAY && row_length >= PD_LEAST_STREAMED_ROW;
}

PD_INLINE i64 pd_to_next_line(const f32 *at) { return (i64)(-(uintptr_t)at / sizeof *at % PD_LINE); }

#if !PD_STREAMS
#define PD_STREAM(to, x) wide_f32_store(to, 1, pd_first(PD_WIDE_LANES, PD_WIDE_LANES), x)
#elif defined(__clang__)
#define PD_STREAM(to, x) __builtin_nontemporal_store(x, (wide_f32 *)(to))
#elif defined(PD_MASK_REGISTERS)
#define PD_STREAM __builtin_ia32_movntps512
#else
#define PD_STREAM __builtin_ia32_movntps256
#endif

PD_INLINE void wide_f32_stream(f32 *to, int streaming, pd_lanes lanes, wide_f32 x) {
    if (PD_STREAMS && streaming && (uintptr_t)to % sizeof x == 0) {
        PD_STREAM(to, x);
    } else {
        pd_prefetch(to, sizeof x);
        wide_f32_store(to, 1, lanes, x);
    }
}

/* Ends a kernel that streams, so that other threads see what it wrote. */
PD_INLINE void pd_finish_streaming(void) {
#if PD_STREAMS
    __builtin_ia32_sfence();
#endif
}

/* The same, for a loop that fills `row` from `start` to `stop`, in an array of `size` elements. `streaming` is true
 * where it fills whole cache lines of an array that is too large to stay in the cache. */
#define PD_FOR_VECTORS_STREAMING(lanes, i, start, stop, row, size, ...)                            \
    for (i64 i = (start), streams = pd_streams(size, (stop) - i),                                  \
             head = i + (streams ? pd_to_next_line(row + i) : 0),                                  \
             tail = (stop) - (streams ? ((stop) - head) % PD_LINE : 0);;) {                        \
        if (i == head)                                                                             \
            for (; i + lanes <= tail; i += lanes) {                                                \
                const pd_lanes live PD_UNUSED = pd_first(lanes, lanes);                            \
                const int streaming = streams != 0;                                                \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        if (i >= (stop)) break;                                                                    \
        const i64 count = i64_min((i < head ? head : (stop)) - i, lanes);                          \
        const pd_lanes live PD_UNUSED = pd_first(count, lanes);                                    \
        const int streaming = 0;                                                                   \
        __VA_ARGS__                                                                                \
        i += count;                                                                                \
    }
