/* `pd_parallel` on a pool of POSIX threads, started on first need and kept until the process ends.
 *
 * The caller publishes a job and works on it too. Chunks are claimed one at a time, so it only ever
 * waits for a chunk that is already running, never for a worker to wake up. */
#ifndef PD_POOL_H
#define PD_POOL_H

#include "team.h"

#ifndef PD_SERIAL

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
    PD_MAX_THREADS = 1024,
    PD_CHUNKS_PER_THREAD = 16,
    PD_SPIN_NANOSECONDS = 150000, /* longer than the usual gap between two kernels */
    PD_JOB_SPIN_NANOSECONDS = 10000000, /* for a job's last chunk: a thread that sleeps may wake on a busy core */
    PD_SPINS_PER_YIELD = 64,
};

/* The unclaimed chunks [front, back) and who may claim them. It is one word, so a successful
 * exchange proves that the claim belongs to the current job. */
typedef struct {
    _Alignas(8) uint16_t front;
    uint16_t back;
    uint32_t threads;
} pd_offer;

/* Where threads sleep once they have spun long enough. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t bell;
    atomic_int sleepers;
} pd_lounge;

static struct {
    _Alignas(64) _Atomic pd_offer offer;
    atomic_int unfinished;
    /* The job: written before the offer, and constant while any chunk is unfinished. */
    pd_task task;
    void *context;
    int64_t count, chunks;

    _Alignas(64) atomic_bool taken; /* by one caller, who owns the next two fields */
    int workers;
    bool fork_handled;
    pd_lounge idle_workers, waiting_caller;
} pd_pool = {
    .idle_workers = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
    .waiting_caller = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
};

static int64_t pd_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void pd_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Returns once `ready(thread)`: spins first, offering the core to others, and then sleeps. */
static void pd_await(pd_lounge *lounge, bool (*ready)(int), int thread) {
    if (ready(thread)) return;
    const int64_t start = pd_nanoseconds();
    for (int64_t now = start, last_busy = start; now - last_busy < PD_SPIN_NANOSECONDS; now = pd_nanoseconds()) {
        if (now - start < PD_JOB_SPIN_NANOSECONDS && atomic_load(&pd_pool.unfinished) > 0) last_busy = now;
        for (int spin = 0; spin < PD_SPINS_PER_YIELD; spin++) {
            if (ready(thread)) return;
            pd_relax();
        }
        sched_yield();
    }

    pthread_mutex_lock(&lounge->lock);
    atomic_fetch_add(&lounge->sleepers, 1);
    while (!ready(thread)) pthread_cond_wait(&lounge->bell, &lounge->lock);
    atomic_fetch_sub(&lounge->sleepers, 1);
    pthread_mutex_unlock(&lounge->lock);
}

static void pd_wake(pd_lounge *lounge) {
    if (atomic_load(&lounge->sleepers) == 0) return;
    /* Passing through the lock waits out a thread that is between its last check and its sleep. */
    pthread_mutex_lock(&lounge->lock);
    pthread_mutex_unlock(&lounge->lock);
    pthread_cond_broadcast(&lounge->bell);
}

static bool pd_open_to(pd_offer offer, int thread) {
    return offer.front < offer.back && (uint32_t)thread < offer.threads;
}

static bool pd_has_work(int thread) { return pd_open_to(atomic_load(&pd_pool.offer), thread); }

static bool pd_job_finished(int thread) {
    (void)thread;
    return atomic_load(&pd_pool.unfinished) == 0;
}

static int64_t pd_chunk_start(int64_t chunk) {
    const int64_t longer = pd_pool.count % pd_pool.chunks;
    return chunk * (pd_pool.count / pd_pool.chunks) + (chunk < longer ? chunk : longer);
}

/* Even threads claim from the front and odd ones from the back, so that from one kernel to the next
 * a thread tends to meet the data that is already in its cache. */
static void pd_work(int thread) {
    pd_offer offer = atomic_load(&pd_pool.offer);
    while (pd_open_to(offer, thread)) {
        pd_offer rest = offer;
        const int chunk = thread % 2 ? --rest.back : rest.front++;
        if (!atomic_compare_exchange_weak(&pd_pool.offer, &offer, rest)) continue;
        pd_pool.task(pd_pool.context, pd_chunk_start(chunk), pd_chunk_start(chunk + 1), thread);
        if (atomic_fetch_sub(&pd_pool.unfinished, 1) == 1) pd_wake(&pd_pool.waiting_caller);
        offer = atomic_load(&pd_pool.offer);
    }
}

static void *pd_worker(void *number) {
    const int thread = (int)(intptr_t)number;
    for (;;) {
        pd_await(&pd_pool.idle_workers, pd_has_work, thread);
        pd_work(thread);
    }
    return NULL;
}

static void pd_reset_lounge(pd_lounge *lounge) {
    pthread_mutex_init(&lounge->lock, NULL);
    pthread_cond_init(&lounge->bell, NULL);
    atomic_store(&lounge->sleepers, 0);
}

/* A forked child has none of the workers, and may have been copied in the middle of a job. */
static void pd_reset_pool(void) {
    const pd_offer nothing = {0, 0, 0};
    atomic_store(&pd_pool.offer, nothing);
    pd_pool.workers = 0;
    pd_reset_lounge(&pd_pool.idle_workers);
    pd_reset_lounge(&pd_pool.waiting_caller);
    atomic_store(&pd_pool.taken, false);
}

/* Starts as many of the missing workers as the system allows; the job runs with any number. */
static void pd_hire(int workers) {
    if (pd_pool.workers >= workers) return;
    if (!pd_pool.fork_handled && pthread_atfork(NULL, NULL, pd_reset_pool) != 0) return;
    pd_pool.fork_handled = true;

    /* Workers inherit this mask, which leaves signals to the application's own threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pd_pool.workers < workers) {
        pthread_t worker;
        if (pthread_create(&worker, NULL, pd_worker, (void *)(intptr_t)(pd_pool.workers + 1))) break;
        pthread_detach(worker);
        pd_pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

PD_API void pd_parallel(const pd_team *team, pd_task task, void *context, int64_t count,
                        int64_t grain) {
    if (count <= 0) return;
    int threads = team->threads < PD_MAX_THREADS ? team->threads : PD_MAX_THREADS;
    int64_t chunks = grain > 1 ? count / grain : count;
    if (threads < 2 || chunks < 2 || atomic_exchange(&pd_pool.taken, true)) {
        task(context, 0, count, 0);
        return;
    }
    if (chunks < threads) threads = (int)chunks;
    if (chunks > threads * PD_CHUNKS_PER_THREAD) chunks = threads * PD_CHUNKS_PER_THREAD;
    if (chunks < count) chunks -= chunks % threads; /* equal shares, where the cut is ours to make */
    pd_hire(threads - 1);

    pd_pool.task = task;
    pd_pool.context = context;
    pd_pool.count = count;
    pd_pool.chunks = chunks;
    atomic_store_explicit(&pd_pool.unfinished, (int)chunks, memory_order_relaxed);
    const pd_offer everything = {0, (uint16_t)chunks, (uint32_t)threads};
    atomic_store(&pd_pool.offer, everything);
    pd_wake(&pd_pool.idle_workers);

    pd_work(0);
    pd_await(&pd_pool.waiting_caller, pd_job_finished, 0);
    atomic_store_explicit(&pd_pool.taken, false, memory_order_release);
}

#endif
#endif
