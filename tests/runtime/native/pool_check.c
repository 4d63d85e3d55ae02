/* Checks pd_parallel. Usage: pool_check CHECK */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "team.h"

enum { MAX_COUNT = 1000, MAX_THREADS = 6 };

static atomic_int threads_started, threads_asleep, threads_allowed = 1000;

/* Stands between the pool and the system, to count its threads and to refuse them. */
static int counted_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    if (threads_started >= threads_allowed) return EAGAIN;
    threads_started++;
    return pthread_create(thread, attributes, run, argument);
}

static int counted_wait(pthread_cond_t *bell, pthread_mutex_t *lock) {
    threads_asleep++;
    const int status = pthread_cond_wait(bell, lock);
    threads_asleep--;
    return status;
}

#define pthread_create counted_create
#define pthread_cond_wait counted_wait
#include "pool.h"
#undef pthread_cond_wait
#undef pthread_create

typedef struct {
    int64_t count, grain;
    int threads, visits[MAX_COUNT];
    atomic_int running[MAX_THREADS];
} tally;

static void visit(void *context, int64_t begin, int64_t end, int thread) {
    tally *t = context;
    assert(0 <= begin && begin < end && end <= t->count);
    assert(end - begin >= t->grain || end - begin == t->count);
    assert(0 <= thread && thread < t->threads);
    assert(atomic_fetch_add(&t->running[thread], 1) == 0);
    for (int64_t i = begin; i < end; i++) t->visits[i]++;
    t->running[thread]--;
}

static void *cover_ranges(void *unused) {
    for (int round = 0; round < 3000; round++) {
        tally t = {.count = round * 37 % MAX_COUNT, .grain = round % 23, .threads = 1 + round % 6};
        pd_parallel(&(pd_team){.threads = t.threads}, visit, &t, t.count, t.grain);
        for (int i = 0; i < t.count; i++) assert(t.visits[i] == 1);
    }
    return unused;
}

/* Returns only once two threads are inside it. The worker then outstays the caller's spinning. */
static void meet(void *context, int64_t begin, int64_t end, int thread) {
    atomic_int *arrived = context;
    *arrived += (int)(end - begin);
    while (*arrived < 2) usleep(100);
    if (thread) usleep(5000);
}

static void use_two_threads(void) {
    atomic_int arrived = 0;
    pd_parallel(&(pd_team){.threads = 2}, meet, &arrived, 2, 1);
    assert(threads_started > 0);
}

static void check_coverage(void) {
    cover_ranges(NULL);
    assert(threads_started == MAX_THREADS - 1);
}

static void check_laziness(void) {
    tally t = {.count = 19, .grain = 10, .threads = 4};
    pd_parallel(&(pd_team){.threads = 4}, visit, &t, t.count, t.grain);
    assert(t.visits[18] == 1 && threads_started == 0);
}

/* A worker that never stopped spinning would keep this from ending. */
static void check_sleep(void) {
    use_two_threads();
    while (!threads_asleep) usleep(1000);
    use_two_threads();
}

static void check_callers(void) {
    pthread_t callers[3];
    for (int i = 0; i < 3; i++) assert(pthread_create(&callers[i], NULL, cover_ranges, NULL) == 0);
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

static void nest_calls(void *context, int64_t begin, int64_t end, int thread) {
    (void)begin, (void)end, (void)thread;
    cover_ranges(context);
}

static void check_nesting(void) { pd_parallel(&(pd_team){.threads = 2}, nest_calls, NULL, 2, 1); }

/* Another thread keeps the pool busy, so some children are copied in the middle of a job. */
static void check_fork(void) {
    use_two_threads();
    pthread_t other;
    assert(pthread_create(&other, NULL, cover_ranges, NULL) == 0);
    for (int round = 0; round < 20; round++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(30);
            threads_started = 0;
            use_two_threads();
            _exit(0);
        }
        int status = -1;
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    pthread_join(other, NULL);
}

static void check_refusal(void) {
    for (threads_allowed = 0; threads_allowed < 3; threads_allowed++) {
        cover_ranges(NULL);
        assert(threads_started == threads_allowed);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {{"coverage", check_coverage}, {"laziness", check_laziness}, {"sleep", check_sleep},
                  {"callers", check_callers},   {"nesting", check_nesting},   {"fork", check_fork},
                  {"refusal", check_refusal}};
    for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++) {
        if (strcmp(argv[1], checks[i].name)) continue;
        checks[i].run();
        puts("ok");
        return 0;
    }
    return 2;
}
