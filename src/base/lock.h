/* The data path's lock: one atomic exchange to take, one plain store to release. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

struct lock {
    atomic_bool held;
    atomic_uint waiting;
};

void lock_acquire_contended(struct lock *lock);

/* Fails too while others wait, or a thread that polls in a loop would starve them. */
static inline bool lock_try(struct lock *lock)
{
    /* Acquire [lock], pairs with lock_release(). */
    return atomic_load_explicit(&lock->waiting, memory_order_relaxed) == 0 &&
           !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void lock_acquire(struct lock *lock)
{
    if (UNLIKELY(!lock_try(lock)))
        lock_acquire_contended(lock);
}

static inline void lock_release(struct lock *lock)
{
    /* Release [lock], pairs with lock_try() and lock_acquire_contended(). */
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

enum { BACK_OFF_SPINS = 128 };

/* Waits a little, and longer as `attempt` grows: spins, then yields, then sleeps. */
void back_off(unsigned attempt);
