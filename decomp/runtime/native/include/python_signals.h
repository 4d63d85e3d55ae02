/* Letting Python's signal handlers run during a long call, so that Ctrl-C stops it. */
#ifndef PD_PYTHON_SIGNALS_H
#define PD_PYTHON_SIGNALS_H

#include "pool.h"

enum { PD_SIGNAL_NANOSECONDS = 100000000 }; /* each look takes Python's lock, so they are far apart */

/* Set by libraries.py: four functions of Python's stable interface, and the one thread that runs handlers. */
struct {
    int (*lock)(void);
    void (*unlock)(int state);
    int (*run_handlers)(void);
    void (*fetch_error)(void **type, void **value, void **traceback);
    pthread_t main_thread;
} pd_python;

typedef struct {
    pd_watch watch;
    atomic_int has_raised;
    int64_t last_look; /* 0 before the first */
    void **error;      /* receives what a handler raised: its type, value and traceback */
} pd_signal_watch;

/* It is asked after every step of every trip of a loop, so speed matters more than precision. */
static int64_t pd_rough_nanoseconds(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC_COARSE, &now) == 0) return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#endif
    return pd_nanoseconds();
}

static int pd_handler_has_raised(pd_watch *watch, int thread) {
    pd_signal_watch *const signals = (pd_signal_watch *)watch;
    if (atomic_load(&signals->has_raised)) return 1;
    if (thread != 0 || !pthread_equal(pthread_self(), pd_python.main_thread)) return 0;
    const int64_t now = pd_rough_nanoseconds();
    if (signals->last_look == 0) signals->last_look = now;
    if (now - signals->last_look < PD_SIGNAL_NANOSECONDS) return 0;
    const int state = pd_python.lock();
    if (pd_python.run_handlers() < 0) {
        pd_python.fetch_error(&signals->error[0], &signals->error[1], &signals->error[2]);
        atomic_store(&signals->has_raised, 1);
    }
    pd_python.unlock(state);
    signals->last_look = pd_rough_nanoseconds();
    return atomic_load(&signals->has_raised);
}

#endif
