/* Checks pd_contract_f32 and pd_contract_f64 against plain loops. Usage: contract_check CHECK CASES */
#define _DEFAULT_SOURCE
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "contract.h"

enum { A, B, C, MAX_THREADS = 5, MAX_ELEMENTS = 1 << 22, UNTOUCHED = -12345 };

typedef struct {
    int count;
    pd_loop loops[PD_CONTRACT_MAX_LOOPS];
} nest;

/* Holds exactly the elements from the lowest addressed one to the highest, against a page that
 * faults. That also catches masked accesses, which AddressSanitizer does not see. */
typedef struct {
    char *mapping, *data;
    size_t mapped;
    int64_t size, origin;
    bool wide;
} array;

static uint64_t random_state = 1;
static char *scratch;

static int64_t between(int64_t low, int64_t high) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)(random_state >> 33) % (high - low + 1);
}

static bool one_in(int n) { return between(1, n) == 1; }

static int64_t *stride(pd_loop *loop, int which) {
    return which == A ? &loop->a : which == B ? &loop->b : &loop->c;
}

static bool moves(pd_role role, int which) {
    return role != (which == A ? PD_COLUMN : which == B ? PD_ROW : PD_SUM);
}

static void add(nest *n, pd_role role, int64_t extent, int64_t a, int64_t b, int64_t c) {
    n->loops[n->count++] = (pd_loop){role, extent, a, b, c};
}

static void shuffle(nest *n) {
    for (int i = n->count - 1; i > 0; i--) {
        const int64_t j = between(0, i);
        const pd_loop loop = n->loops[i];
        n->loops[i] = n->loops[j];
        n->loops[j] = loop;
    }
}

static int64_t any_extent(int64_t limit) { return between(1, one_in(2) ? limit : between(1, limit)); }

/* Lays each array out in an order of its own, with padding, steps, reversals and broadcasts. */
static void lay_out(nest *n) {
    for (int which = A; which <= C; which++) {
        shuffle(n);
        int64_t step = one_in(6) ? between(2, 3) : 1;
        for (pd_loop *loop = n->loops; loop < n->loops + n->count; loop++) {
            if (!moves(loop->role, which) || (which != C && one_in(12))) continue;
            *stride(loop, which) = which != C && one_in(8) ? -step : step;
            step = step * (loop->extent ? loop->extent : 1) + (one_in(3) ? between(1, 3) : 0);
        }
    }
}

static nest any_nest(void) {
    nest n = {0};
    const int count = (int)between(0, 7);
    for (int i = 0; i < count; i++)
        add(&n, (pd_role)between(0, 3), one_in(40) ? 0 : any_extent(one_in(3) ? 70 : 8), 0, 0, 0);
    while (one_in(2) && n.count < PD_CONTRACT_MAX_LOOPS) add(&n, (pd_role)between(0, 3), 1, 0, 0, 0);
    lay_out(&n);
    return n;
}

static nest deepest_nest(void) {
    nest n = {0};
    while (n.count < PD_CONTRACT_MAX_LOOPS) add(&n, (pd_role)between(0, 3), between(1, 2), 0, 0, 0);
    lay_out(&n);
    return n;
}

/* Each extent is either small or long enough to cross the strategies' block sizes. */
static nest matrix_product(void) {
    static const int64_t limits[] = {1, 4, 20, 70, 500, 2500, 40000};
    nest n = {0};
    add(&n, PD_BATCH, one_in(3) ? any_extent(40) : 1, 0, 0, 0);
    for (int role = PD_ROW; role <= PD_SUM; role++)
        add(&n, (pd_role)role, any_extent(limits[between(0, 6)]), 0, 0, 0);
    lay_out(&n);
    return n;
}

/* A grouped convolution, one phase of its input gradient, or its weight gradient. */
static nest convolution(void) {
    const int64_t kind = between(0, 2), step = one_in(3) ? between(2, 3) : 1, dims = between(1, 3);
    int64_t weight = 1, image = 1, result = 1;
    nest n = {0};
    for (int d = 0; d < dims; d++) {
        const int64_t taps = between(1, 4), size = any_extent(dims == 1 ? 6000 : d ? 30 : 70);
        const int64_t dilation = one_in(5) ? 2 : 1;
        const int64_t image_step = kind == 1 ? 1 : step, result_step = kind == 1 ? step : 1;
        add(&n, PD_SUM, taps, weight, (kind == 1 ? -image : image) * dilation, 0);
        add(&n, PD_COLUMN, size, 0, image * image_step, result * result_step);
        weight *= taps;
        image *= (size - 1) * image_step + (taps - 1) * dilation + 1;
        result *= size * result_step;
    }
    const int64_t inputs = any_extent(one_in(2) ? 3 : 70), outputs = any_extent(one_in(2) ? 5 : 70);
    const int64_t groups = one_in(3) ? any_extent(9) : 1;
    add(&n, PD_SUM, inputs, weight, image, 0);
    add(&n, PD_ROW, outputs, weight * inputs, 0, result);
    add(&n, PD_BATCH, groups, weight * inputs * outputs, image * inputs, result * outputs);
    add(&n, PD_COLUMN, any_extent(3), 0, image * inputs * groups, result * outputs * groups);
    for (pd_loop *loop = n.loops; kind == 2 && loop < n.loops + n.count; loop++) {
        const pd_role role = loop->role == PD_SUM ? PD_COLUMN : loop->role == PD_COLUMN ? PD_SUM : loop->role;
        *loop = (pd_loop){role, loop->extent, loop->c, loop->b, loop->a};
    }
    shuffle(&n);
    return n;
}

/* A 3x3 convolution with enough channels for Winograd: forward, through a mirrored filter, or for the filter. */
static nest small_filter(void) {
    const int64_t kind = between(0, 2), sign = kind == 1 ? -1 : 1, is_long = one_in(6);
    const int64_t width = any_extent(is_long ? 300 : 22), height = any_extent(is_long ? 3 : 22);
    const int64_t pitch = width + between(2, 3), image = pitch * (height + 2), plane = width * height;
    const int64_t inputs = between(12, one_in(3) ? 90 : 40), outputs = between(12, one_in(3) ? 90 : 40);
    const int64_t groups = one_in(4) ? 2 : 1, images = any_extent(is_long ? 12 : 4);
    nest n = {0};
    add(&n, PD_SUM, 3, 1, sign, 0);
    add(&n, PD_SUM, 3, pitch, 3 * sign, 0);
    add(&n, PD_SUM, inputs, image, 9, 0);
    add(&n, PD_ROW, width, 1, 0, 1);
    add(&n, PD_ROW, height, pitch, 0, width);
    add(&n, PD_ROW, images, image * inputs * groups, 0, plane * outputs * groups);
    add(&n, PD_COLUMN, outputs, 0, 9 * inputs, plane);
    add(&n, PD_BATCH, groups, image * inputs, 9 * inputs * outputs, plane * outputs);
    for (pd_loop *loop = n.loops; kind == 2 && loop < n.loops + n.count; loop++) {
        const pd_role role = loop->role == PD_SUM ? PD_ROW : loop->role == PD_ROW ? PD_SUM : loop->role;
        *loop = (pd_loop){role, loop->extent, loop->a, loop->c, loop->b};
    }
    shuffle(&n);
    return n;
}

static array measure(nest *n, int which, bool wide) {
    array x = {.size = 1, .wide = wide};
    for (pd_loop *loop = n->loops; loop < n->loops + n->count; loop++) {
        if (!moves(loop->role, which)) continue;
        if (loop->extent == 0) return (array){.wide = wide};
        const int64_t reach = (loop->extent - 1) * *stride(loop, which);
        x.size += llabs(reach);
        if (reach < 0) x.origin -= reach;
    }
    return x;
}

static nest random_nest(void) {
    nest (*const family)(void) = one_in(20)  ? deepest_nest
                                 : one_in(3) ? any_nest
                                 : one_in(2) ? matrix_product
                                             : convolution;
    const double budget = one_in(10) ? 2e7 : 5e5;
    for (;;) {
        nest n = family();
        double products = 1;
        for (int i = 0; i < n.count; i++) products *= (double)n.loops[i].extent;
        bool fits = products <= budget;
        for (int which = A; which <= C; which++)
            fits = fits && (double)measure(&n, which, false).size <= budget / 10;
        if (fits) return n;
    }
}

static size_t bytes(const array *x, int64_t elements) { return (size_t)elements * (x->wide ? 8 : 4); }

static array allocate(nest *n, int which, bool wide) {
    array x = measure(n, which, wide);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), used = bytes(&x, x.size);
    const size_t open = (used + page - 1) / page * page;
    x.mapped = open + 2 * page;
    x.mapping = mmap(NULL, x.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* QEMU refuses an mprotect of no bytes. */
    if (x.mapping == MAP_FAILED || (open && mprotect(x.mapping + page, open, PROT_READ | PROT_WRITE))) abort();
    x.data = x.mapping + page + (one_in(3) ? 0 : open - used);
    return x;
}

static void release(array x[3]) {
    for (int which = A; which <= C; which++) munmap(x[which].mapping, x[which].mapped);
}

static double get(const array *x, int64_t i) {
    return x->wide ? ((double *)(void *)x->data)[i] : ((float *)(void *)x->data)[i];
}

static void set(array *x, int64_t i, double value) {
    if (x->wide)
        ((double *)(void *)x->data)[i] = value;
    else
        ((float *)(void *)x->data)[i] = (float)value;
}

static void fill(array *x, double value) {
    for (int64_t i = 0; i < x->size; i++) set(x, i, value);
}

/* Sets the addressed elements alone, from the loop at `depth` inwards. */
static void fill_addressed(array *x, nest *n, int which, int depth, int64_t at, double (*value)(void)) {
    if (depth == n->count) {
        set(x, at, value());
        return;
    }
    const int64_t step = *stride(&n->loops[depth], which);
    for (int64_t i = 0; i < (step ? n->loops[depth].extent : x->size > 0); i++)
        fill_addressed(x, n, which, depth + 1, at + i * step, value);
}

static double zero(void) { return 0; }
static double small_integer(void) { return (double)between(-3, 3); }
static double fraction(void) { return (double)between(-999999, 999999) / 999983; }

static void accumulate(const nest *n, int depth, array x[3], int64_t a, int64_t b, int64_t c) {
    static const pd_loop once = {PD_SUM, 1, 0, 0, 0};
    const pd_loop *loop = n->count ? &n->loops[depth] : &once;
    for (int64_t i = 0; i < loop->extent; i++, a += loop->a, b += loop->b, c += loop->c) {
        if (depth + 1 < n->count)
            accumulate(n, depth + 1, x, a, b, c);
        else
            set(&x[C], c, get(&x[C], c) + get(&x[A], a) * get(&x[B], b));
    }
}

static void contract(const nest *n, array x[3], int threads) {
    const pd_team team = {.threads = threads, .scratch = scratch, .scratch_bytes = PD_CONTRACT_SCRATCH};
    void *at[3];
    for (int which = A; which <= C; which++) at[which] = x[which].data + bytes(&x[which], x[which].origin);
    fill(&x[C], UNTOUCHED);
    if (x[C].wide)
        pd_contract_f64(&team, n->count, n->loops, at[A], at[B], at[C]);
    else
        pd_contract_f32(&team, n->count, n->loops, at[A], at[B], at[C]);
}

/* The gaps in a and b hold NaN, which would show if it got into a result. */
static void prepare(array x[3], nest *n, bool wide, double (*value)(void)) {
    for (int which = A; which <= C; which++) {
        x[which] = allocate(n, which, wide);
        fill(&x[which], which == C ? UNTOUCHED : NAN);
        if (x[which].size) fill_addressed(&x[which], n, which, 0, x[which].origin, which == C ? zero : value);
    }
}

static double *snapshot(const array *x) {
    double *values = malloc(sizeof(double) * (size_t)(x->size + 1));
    for (int64_t i = 0; i < x->size; i++) values[i] = get(x, i);
    return values;
}

static void expect(const nest *n, const array *c, const double *expected, double tolerance) {
    for (int64_t i = 0; i < c->size; i++) {
        const double got = get(c, i), want = expected[i];
        if (got == want || (isnan(got) && isnan(want)) || fabs(got - want) < tolerance * fmax(fabs(want), 1)) continue;
        printf("f%d: c[%lld] is %.17g, not %.17g, for\n", c->wide ? 64 : 32, (long long)i, got, want);
        for (const pd_loop *loop = n->loops; loop < n->loops + n->count; loop++)
            printf("  {%d, %lld, %lld, %lld, %lld}\n", (int)loop->role, (long long)loop->extent,
                   (long long)loop->a, (long long)loop->b, (long long)loop->c);
        exit(1);
    }
}

/* Sums of small integers, infinities and NaNs are exact in any order. */
static void check_values(void) {
    nest n = random_nest();
    array x[3];
    prepare(x, &n, one_in(3), small_integer);
    for (int which = A; which <= B; which++)
        while (x[which].size && one_in(4))
            set(&x[which], between(0, x[which].size - 1), one_in(3) ? NAN : INFINITY);
    accumulate(&n, 0, x, x[A].origin, x[B].origin, x[C].origin);
    double *expected = snapshot(&x[C]);
    contract(&n, x, (int)between(1, MAX_THREADS));
    expect(&n, &x[C], expected, 0);
    free(expected);
    release(x);
}

static void check_threads(void) {
    nest n = random_nest();
    array x[3];
    prepare(x, &n, one_in(3), fraction);
    contract(&n, x, 1);
    double *alone = snapshot(&x[C]);
    contract(&n, x, (int)between(2, MAX_THREADS));
    expect(&n, &x[C], alone, 0);
    free(alone);
    release(x);
}

/* The sums are whole numbers, so a wrong term would be off by far more than a rounding. */
static void check_small_filter(void) {
    nest n = small_filter();
    array x[3];
    prepare(x, &n, false, small_integer);
    const int spoiled = (int)between(A, 5);
    if (spoiled <= B) set(&x[spoiled], between(0, x[spoiled].size - 1), one_in(2) ? NAN : INFINITY);
    accumulate(&n, 0, x, x[A].origin, x[B].origin, x[C].origin);
    double *expected = snapshot(&x[C]);
    contract(&n, x, 1);
    expect(&n, &x[C], expected, 0.02);
    double *alone = snapshot(&x[C]);
    contract(&n, x, (int)between(2, MAX_THREADS));
    expect(&n, &x[C], alone, 0);
    free(alone);
    free(expected);
    release(x);
}

/* Millions of equal terms: added one by one in f32, they are off by several percent. */
static void check_long_sum(void) {
    const int64_t rows = any_extent(20), columns = any_extent(70), terms = MAX_ELEMENTS - between(0, 999);
    nest n = {0};
    add(&n, PD_ROW, rows, 1, 0, columns);
    add(&n, PD_COLUMN, columns, 0, 1, 1);
    add(&n, PD_SUM, terms, 1, 1, 0);
    array x[3] = {allocate(&n, A, false), allocate(&n, B, false), allocate(&n, C, false)};
    fill(&x[A], 0.1f);
    fill(&x[B], 1);
    fill(&x[C], (double)0.1f * (double)terms);
    double *expected = snapshot(&x[C]);
    contract(&n, x, 2);
    expect(&n, &x[C], expected, 1e-5);
    free(expected);
    release(x);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    void (*const check)(void) = !strcmp(argv[1], "values")     ? check_values
                                : !strcmp(argv[1], "threads")  ? check_threads
                                : !strcmp(argv[1], "filter")   ? check_small_filter
                                : !strcmp(argv[1], "long_sum") ? check_long_sum
                                                               : abort;
    scratch = aligned_alloc(64, MAX_THREADS * PD_CONTRACT_SCRATCH);
    memset(scratch, 0xff, MAX_THREADS * PD_CONTRACT_SCRATCH);
    for (int remaining = atoi(argv[2]); remaining > 0; remaining--) check();
    free(scratch);
    puts("ok");
    return 0;
}
